import numpy as np
import pytest
import torch
import trimesh
from scipy.spatial.distance import cdist

import torchrbd as rbd
from torchrbd import collision

from support.obstacles import random_poses
from support.robots import urdf_tree

SPACING, SIZE = 0.02, np.array([0.2, 0.32, 0.12])
pytestmark = pytest.mark.filterwarnings("error::torchrbd.errors.ModelWarning")


def nodes_and_values(grid):
    nodes = np.indices(grid.distances.shape).reshape(3, -1).T * SPACING + grid.pose[:3, 3].numpy()
    return nodes, grid.distances.numpy().ravel()


def to_box(points, size):
    beyond = np.abs(points) - size / 2
    return np.linalg.norm(beyond.clip(0), axis=1) + beyond.max(1).clip(max=0)


def assert_close(values, exact):
    errors = (np.abs(values) - np.abs(exact)) / SPACING
    assert errors.min() > -1e-4 and errors.max() < 0.5 and errors.mean() < 0.05
    assert (np.sign(values) == np.sign(exact))[np.abs(exact) > 1e-6].all()


@pytest.mark.parametrize("angles", [(0, 0, 0), (0.3, 0.5, 0.7)])
@pytest.mark.parametrize("flipped", [0, 5, 12])
def test_a_box_has_its_exact_distances_however_its_faces_turn(angles, flipped, tmp_path):
    pose = trimesh.transformations.compose_matrix(angles=angles, translate=[1, -2, 0.5])
    mesh = trimesh.creation.box(SIZE, pose)
    mesh.faces = np.concatenate([mesh.faces[:flipped, ::-1], mesh.faces[flipped:]])
    mesh.export(path := tmp_path / "box.stl")
    nodes, values = nodes_and_values(collision.distance_grid(path, SPACING))
    assert_close(values, to_box((nodes - pose[:3, 3]) @ pose[:3, :3], SIZE))
    assert (nodes.min(0) <= mesh.bounds[0] - 0.0999).all()
    assert (nodes.max(0) >= mesh.bounds[1] + 0.0999).all()


def test_a_hollow_is_outside():
    hollow = trimesh.creation.box(SIZE / 2)
    hollow.invert()
    grid = collision.distance_grid(trimesh.creation.box(SIZE) + hollow, SPACING)
    nodes, values = nodes_and_values(grid)
    assert_close(values, np.maximum(to_box(nodes, SIZE), -to_box(nodes, SIZE / 2)))


def test_an_open_mesh_is_a_shell_and_warns():
    sheet = trimesh.Trimesh(
        [[-1, -1, 0], [1, -1, 0], [1, 1, 0], [-1, 1, 0]], [[0, 1, 2], [0, 2, 3]]
    )
    with pytest.warns(rbd.ModelWarning, match="not closed"):
        nodes, values = nodes_and_values(collision.distance_grid(sheet.apply_scale(0.1), SPACING))
    assert_close(values, to_box(nodes, np.array([0.2, 0.2, 0])))


@pytest.mark.parametrize("count", [1, 300])
def test_points_have_their_exact_distances_and_gaps_are_left_out(count):
    points = 0.3 * torch.rand(count, 3, dtype=torch.float64)
    image = torch.stack([points, torch.full_like(points, torch.nan)])
    nodes, values = nodes_and_values(collision.distance_grid(image, SPACING))
    assert_close(values, cdist(nodes, points).min(1))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (([[0, 0, 0], [900, 900, 900]], 0.01), "check that it is in metres"),
        (([[0, 0, 0]], 0), "spacing must be"),
        (([[0, 0, 0]], 0.1, -1), "padding must be"),
        (([[0, 0]], 0.1), r"expected \(..., 3\)"),
        (([[np.nan, 0, 0]], 0.1), "no finite point"),
        (({}, 0.1), "not dict"),
    ],
)
def test_bad_input_is_named(arguments, message):
    with pytest.raises(rbd.ArgumentError, match=message):
        collision.distance_grid(*arguments)


def measured(grid, points):
    """The distances of a large sphere at `points`, with its radius added back."""
    model = rbd.load(urdf_tree([(0, "fixed")]), floating_base=True)
    q = model.neutral(len(points), dtype=torch.float64)
    q[:, :3] = points
    return collision.distance(model, q, collision.Shapes(["link0"], [[0, 0, 0]], [0.3]), grid) + 0.3


def test_beyond_the_grid_the_distance_lies_between_the_bounding_boxs_and_the_true_one(backend):
    points = 1.6 * torch.rand(500, 3, dtype=torch.float64) - 0.8
    points = points[(points.abs().numpy() > SIZE / 2 + 0.11).any(1)]
    got = measured(collision.distance_grid(trimesh.creation.box(SIZE), SPACING), points)
    np.testing.assert_allclose(got, to_box(points.numpy(), SIZE), atol=SPACING / 10)
    cloud = (torch.rand(30, 3, dtype=torch.float64) - 0.5) * torch.tensor(SIZE)
    got = measured(collision.distance_grid(cloud, SPACING), points).numpy()
    low, high = cloud.amin(0), cloud.amax(0)
    assert (got < cdist(points, cloud).min(1) + SPACING / 4).all()
    assert (got > to_box((points - (low + high) / 2).numpy(), (high - low).numpy()) - 1e-6).all()


@pytest.mark.parametrize("batch", [(), (20,)])
def test_a_pose_places_the_source(batch, backend):
    pose, local = random_poses(*batch), 0.8 * torch.rand(20, 3, dtype=torch.float64) - 0.4
    points = (pose[..., :3, :3] @ local[..., None])[..., 0] + pose[..., :3, 3]
    grid = collision.distance_grid(trimesh.creation.box(SIZE), SPACING, pose=pose)
    assert grid.distances.dim() == 3
    np.testing.assert_allclose(
        measured(grid, points), to_box(local.numpy(), SIZE), atol=SPACING / 2
    )
    with pytest.raises(rbd.ArgumentError, match="pose.* is not rigid"):
        collision.distance_grid(local, SPACING, pose=2 * pose)
