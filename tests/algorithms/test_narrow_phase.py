"""The simulator's contact points, against `mj_collision`, known shapes and finite differences."""

import runpy
from itertools import product
from pathlib import Path

import numpy as np
import pytest
import torch
from scipy.spatial import ConvexHull
from scipy.spatial.transform import Rotation

from torchrbd.algorithms.collision.fields import HeightField
from torchrbd.algorithms.simulation.narrow_phase.closed_forms import BETWEEN
from torchrbd.algorithms.simulation.narrow_phase.pairs import contact_points, point_count
from torchrbd.algorithms.simulation.narrow_phase.shapes import Geoms
from torchrbd.compiler.dispatch import dispatch
from torchrbd.compiler.program import Program
from torchrbd.compiler.signature import Signature
from torchrbd.compiler.tracing.trace import trace
from torchrbd.compiler.verification import SAMPLES
from torchrbd.control import control_for
from torchrbd.io.hulls import hull_vertices

BENCHMARK = runpy.run_path(str(Path(__file__).parents[2] / "benchmarks/contacts.py"))
Pair, APPROXIMATE = BENCHMARK["Pair"], BENCHMARK["APPROXIMATE"]
EXACT = [*(("plane", kind) for kind in BENCHMARK["SOLIDS"][:-1]), *BETWEEN]
OTHERWISE_IN_MUJOCO_3 = "hfield-box", "hfield-mesh", "capsule-mesh", "cylinder-box", "cylinder-mesh"
CORNERS = np.array(list(product((-1.0, 1.0), repeat=3)))


def rows_of(points):
    """`(n, p, 7, B)`: the distance, position and normal."""
    distance = points.distance[:, :, None]
    return torch.cat([distance, *torch.broadcast_tensors(distance, *points[1:3])[1:]], 2)


def samples_last(poses, dtype=torch.float64):
    return torch.tensor(np.array(poses), dtype=dtype).movedim(0, -1)


def assert_same_contacts(pair, poses, contacts):
    rows = rows_of(pair.points(samples_last(poses)))[0].movedim(-1, 0).numpy()
    assert rows.shape[1] == point_count(*pair.kinds)
    assert sum(map(len, contacts)) > len(contacts) / 4
    for ours, theirs in zip(rows, contacts, strict=True):
        ours = ours[ours[:, 0] <= pair.margin]
        assert len(ours) == len(theirs)
        if len(ours):
            errors = np.abs(ours[:, None] - theirs).max(-1)
            assert max(errors.min(0).max(), errors.min(1).max()) < 1e-12


@pytest.mark.parametrize("margin", [0.0, 0.02])
@pytest.mark.parametrize("kinds", EXACT, ids="-".join)
def test_closed_forms_are_mujocos_at_any_depth(kinds, margin):
    pair, rng, poses, contacts = Pair(kinds, margin), np.random.default_rng(0), [], []
    for k in range(400):
        pair.data.mocap_quat[0], pair.data.qpos[3:] = rng.normal(size=(2, 4))
        if k % 4 == 0:  # parallel capsules, and level boxes and cylinders
            pair.data.mocap_quat[0] = pair.data.qpos[3:] = [1, 0, 0, 0]
        if k % 8 == 0 and kinds == ("capsule", "capsule"):  # either side of MuJoCo's threshold
            pair.data.qpos[4] = rng.choice([4e-5, 6e-5])
        contacts.append(pair.collide(rng.normal(size=3) * rng.choice([0.02, 0.07])))
        poses.append(pair.pose())
    assert_same_contacts(pair, poses, contacts)


@pytest.mark.parametrize("kinds", APPROXIMATE, ids="-".join)
def test_approximations_are_near_mujoco(kinds):
    if "-".join(kinds) in OTHERWISE_IN_MUJOCO_3:
        pytest.importorskip("mujoco", minversion="4.2")
    share, distance, angle = BENCHMARK["compare"](kinds, 40, torch.float32)
    # MuJoCo gives neighbouring faces of a mesh one normal, and a cylinder's rim is a polygon here.
    is_exact = not {"mesh", "hfield"} & set(kinds) or kinds[0] in ("plane", "sphere", "ellipsoid")
    assert share > 0.9
    assert np.percentile(distance, 90) < (5e-4 if kinds == ("hfield", "cylinder") else 5e-5)
    if kinds not in (("box", "mesh"), ("mesh", "mesh")):  # the next test has their exact normals
        assert np.percentile(angle, 90 if is_exact else 50) < 5e-3


@pytest.mark.parametrize("kinds", [("box", "box"), ("box", "mesh"), ("mesh", "mesh")], ids="-".join)
def test_polytopes_part_along_the_nearest_face_of_their_minkowski_difference(kinds):
    pair = Pair(kinds)
    poses = samples_last(pair.shallow(40)[0])
    shapes = [pair.shape(k, poses[k, None]) for k in range(2)]
    corners = torch.tensor(CORNERS)[None, :, :, None]
    a, b = (x.to_world(corners * x.size if x.vertices is None else x.vertices)[0] for x in shapes)
    errors = []
    for k, ours in enumerate(rows_of(pair.points(poses))[0, 0].T.numpy()):
        faces = ConvexHull((a[:, None, :, k] - b[..., k]).flatten(0, 1)).equations
        nearest = faces[faces[:, 3].argmax()]
        assert (ours[0] < 0) == (nearest[3] < 0)
        if ours[0] < 0:
            errors.append(np.abs(ours[[4, 5, 6, 0]] - nearest).max())
    assert np.percentile(errors, 90 if "mesh" in kinds else 100) < 1e-12


@pytest.mark.parametrize("kinds", EXACT + APPROXIMATE, ids="-".join)
def test_gradients_match_finite_differences(kinds):
    pair, rng, count, step = Pair(kinds), np.random.default_rng(1), 16, 1e-6
    poses = samples_last(pair.shallow(count)[0])
    turn, shift = torch.tensor(rng.normal(size=(2, 2, 3, count)))
    spin = torch.linalg.cross(turn[:, :, None], poses[:, :9].unflatten(1, (3, 3)), dim=1)
    way = torch.cat([spin.flatten(1, 2), 0.1 * shift], 1)
    both = torch.cat([poses + step * way, poses - step * way], -1)
    ahead, behind = rows_of(pair.points(both))[0].split(count, -1)
    rows = rows_of(pair.points(poses.requires_grad_()))[0]
    touches = rows[:, :1] < 0
    weights = touches * torch.tensor(rng.normal(size=(7, count)))
    (gradient,) = torch.autograd.grad((rows * weights).sum(), poses)
    expected = ((ahead - behind) * weights).sum((0, 1)) / (2 * step)
    errors = ((gradient * way).sum((0, 1)) - expected).abs() / (1 + expected.abs())
    assert gradient.isfinite().all()
    assert errors[touches.any(0)[0]].quantile(0.9) < 1e-3


@pytest.mark.parametrize("kinds", EXACT + APPROXIMATE, ids="-".join)
def test_aligned_and_coincident_shapes_give_finite_values_and_gradients(kinds):
    places = [
        (0, 0, 0),
        (0, 0, 0.05),
        (0.05, 0, 0),
        (0, 0, 0.115),
        (0.08, 0, 0),
        (9, 9, 0),
        (0, 0, 9),
    ]
    poses = [[[*np.eye(3).ravel(), *x] for x in ((0, 0, 0), place)] for place in places]
    poses = samples_last(poses, torch.float32).requires_grad_()
    rows = rows_of(Pair(kinds).points(poses))
    assert rows.isfinite().all()
    assert torch.autograd.grad(rows.sum(), poses)[0].isfinite().all()
    assert torch.allclose(rows[:, :, 4:].norm(dim=2), torch.ones(()), atol=1e-5)
    assert rows[0, :, 0, 0].min() < 0 < rows[0, :, 0, -1].min()


@pytest.mark.parametrize("kinds", [x for x in APPROXIMATE if "mesh" not in x], ids="-".join)
def test_gradients_by_size_when_the_samples_share_one_pose(kinds):
    pair = Pair(kinds)
    poses = samples_last(pair.shallow(6)[0]).movedim(-1, 1)[..., None]
    a, b = (pair.shape(k, poses[k]) for k in range(2))
    growth = torch.tensor([-1e-6, 0, 1e-6], dtype=torch.float64, requires_grad=True)
    b = b._replace(size=b.size + growth * b.size.new_tensor([[0.1], [0.3], [0.2]]))
    rows = rows_of(contact_points(control_for(poses), kinds, a, b, poses.new_zeros(1, 1)))
    totals = (rows * (rows[:, :, :1, 1:2] < 0)).sum((0, 1, 2))
    expected = ((totals[2] - totals[0]) / 2e-6).item()
    assert abs(expected) > 1e-3
    assert torch.autograd.grad(totals[1], growth)[0][1] == pytest.approx(expected, rel=1e-4)


@pytest.mark.parametrize("kind", BENCHMARK["SOLIDS"])
def test_contacts_move_with_the_height_field(kind):
    pair = Pair(("hfield", kind))
    poses = samples_last(pair.shallow(8)[0])
    a, b = (pair.shape(k, poses[k, None]) for k in range(2))
    motion = torch.eye(4, dtype=torch.float64)
    motion[:3, :3] = turn = torch.tensor(Rotation.from_rotvec([0.3, -0.5, 2.0]).as_matrix())
    motion[:3, 3], origin = motion.new_tensor([1, 2, 3]), motion.new_tensor([[4], [0], [-1]])
    shift, control, margin = motion[:3, 3:] - origin, control_for(poses), poses.new_zeros(1, 1)
    pose = (motion @ a._pose[..., 0])[..., None]
    moved = HeightField(control, origin, a._values, a.shape, a.spacing, pose)
    rotation = torch.einsum("ij,njkb->nikb", turn, b.rotation)
    shapes = b._replace(rotation=rotation, position=turn @ b.position + shift)
    old = contact_points(control, pair.kinds, a, b, margin)
    old = rows_of(old._replace(position=turn @ old.position + shift, normal=turn @ old.normal))
    new = rows_of(contact_points(control, pair.kinds, moved, shapes, margin))
    assert (old[:, :, 0] < 0).any()
    assert torch.allclose(old * (old[:, :, :1] < 0), new * (new[:, :, :1] < 0), atol=1e-9)


def shape(kind, size, position, rotations=None):
    """In float32. A mesh is a box."""
    rotations = np.eye(3)[None] if rotations is None else rotations.as_matrix()
    vertices = np.resize(CORNERS * size, (1, 11, 3)) if kind == "mesh" else None
    given = (rotations, [position], [size], vertices)
    return Geoms(*(x if x is None else samples_last(x, torch.float32)[None] for x in given))


def field(heights, cell):
    """Centred on the origin."""
    pose = np.eye(4)
    pose[:2, 3] = -0.5 * cell * (np.array(heights.shape) - 1)
    given = ([0, 0, 0], heights.ravel(), heights.shape, [cell, cell], pose)
    tensors = [samples_last([x], torch.float32) for x in given]
    return HeightField(control_for(tensors[0]), *tensors)


def touching(kinds, a, b):
    """For each sample, the rows of the points that touch."""
    rows = rows_of(contact_points(control_for(b.size), kinds, a, b, torch.zeros(1, 1)))
    return [x[x[:, 0] < 0] for x in rows[0].movedim(-1, 0).numpy()]


def rocked(lying=False, count=60):
    """Turns by up to a few thousandths of a radian, the first of which is none."""
    sizes = np.r_[0, np.logspace(-8, -2.7, count - 1)][:, None]
    turns = Rotation.from_rotvec(sizes * np.random.default_rng(0).normal(size=(count, 3)))
    return turns * Rotation.from_rotvec([0, np.pi / 2 * lying, 0])


def base(kind, size):
    """Its top is at z = 0. A height field falls by a step of 10 cm at x = 0."""
    if kind == "hfield":
        return field(np.where(np.arange(21) > 10, -0.1, 0.0)[:, None] * np.ones(21), size)
    return shape(kind, size, (0, 0, {"plane": 0, "cylinder": -size[1]}.get(kind, -size[2])))


CUBE, PLATE, FOOT = (0.05, 0.05, 0.05), (2.0, 2.0, 0.005), (0.1, 0.03, 0.01)


@pytest.mark.parametrize(
    ("kinds", "below", "size", "x", "area"),
    [
        (("box", "box"), CUBE, CUBE, 0.0, 0.01),
        (("box", "box"), PLATE, (0.01, 0.01, 0.01), 1.9, 4e-4),
        (("box", "box"), (0.5, 0.5, 0.1), FOOT, 0.48, 0.12 * 0.06),
        (("box", "mesh"), PLATE, FOOT, 1.0, 0.012),
        (("mesh", "mesh"), CUBE, CUBE, 0.02, 0.008),
        (("plane", "mesh"), CUBE, FOOT, 0.0, 0.012),
        (("cylinder", "box"), (0.5, 0.02, 0), CUBE, 0.4, 0.01),
        (("cylinder", "box"), (0.05, 0.1, 0), (0.3, 0.3, 0.01), 0.1, 0.005),
        (("hfield", "box"), 0.02, FOOT, -0.03, 0.13 * 0.06),
        (("hfield", "box"), 0.1, FOOT, -0.03, 0.13 * 0.06),
        (("hfield", "mesh"), 0.05, FOOT, -0.03, 0.13 * 0.06),
    ],
)
def test_the_points_of_a_rocking_face_span_it(kinds, below, size, x, area):
    above = shape(kinds[1], size, (x, 0, size[2] - 2e-3), rocked())
    for rows in touching(kinds, base(kinds[0], below), above):
        assert ConvexHull(rows[:, 1:3]).volume > 0.9 * area
        assert np.allclose(rows[:, 0], -2e-3, atol=1.5e-3)
        assert np.allclose(rows[:, 4:], [0, 0, 1], atol=0.01)


@pytest.mark.parametrize(
    ("kinds", "x", "ends"),
    [(pair, 0.0, (-0.1, 0.1)) for pair in product(("capsule", "cylinder"), ("box", "mesh"))]
    + [(("capsule", "box"), 0.45, (-0.05, 0.1)), (("cylinder", "box"), 0.45, (-0.05, 0.1))],
)
def test_a_lying_rod_touches_at_both_ends(kinds, x, ends):
    rod = shape(kinds[0], (0.02, 0.1, 0), (0, 0, 0.018), rocked(lying=True))
    for rows in touching(kinds, rod, shape(kinds[1], (0.5, 0.5, 0.1), (x, 0, -0.1))):
        assert np.allclose([rows[:, 1].min(), rows[:, 1].max()], ends, atol=1e-3)
        assert np.allclose(rows[:, 4:], [0, 0, -1], atol=0.01)


def test_a_bevel_that_sinks_in_does_not_replace_the_sole():
    vertices = np.r_[CORNERS * (0.1, 0.03, 0.008), CORNERS * (0.09, 0.025, 0.01)]
    foot = shape("mesh", FOOT, (0, 0, 0.0075), rocked())
    foot = foot._replace(vertices=samples_last([vertices], torch.float32)[None])
    for rows in touching(("plane", "mesh"), base("plane", CUBE), foot):
        assert np.allclose(np.abs(rows[:, 1:3]), [[0.09, 0.025]] * 4, atol=1e-3)


def test_a_ball_at_the_foot_of_a_stair_touches_the_tread_and_the_riser():
    riser = np.array([0.1, 0, 0.02]) / np.hypot(0.1, 0.02)
    x = 0.02 + (0.028 - 0.029 * riser[2]) / riser[0]
    ball = shape("sphere", (0.03, 0, 0), (x, 0.003, -0.071))
    (rows,) = touching(("hfield", "sphere"), base("hfield", 0.02), ball)
    assert np.allclose(rows[:, [0, 4, 5, 6]], [[-2e-3, *riser], [-1e-3, 0, 0, 1]], atol=1e-4)


def test_a_corner_in_a_riser_leaves_through_it_and_not_through_the_tread():
    riser = np.array([0.1, 0, 0.02]) / np.hypot(0.1, 0.02)
    corner = np.array([-0.001, 0.003, -0.015])
    turn = Rotation.align_vectors([riser], [[1, 1, 1]])[0]
    box = shape(
        "box", (0.01,) * 3, corner + 0.01 * np.sqrt(3) * riser, Rotation.concatenate([turn])
    )
    (rows,) = touching(("hfield", "box"), base("hfield", 0.02), box)
    assert rows[:, 0].min() == pytest.approx(corner @ riser, abs=1e-5)
    assert np.allclose(rows[:, 4:], riser, atol=1e-3)


class Contacts(Program):
    """The points that touch, for `poses (2, n, 12)`."""

    def __init__(self, pair, poses):
        super().__init__("contacts", Signature(["poses"], [poses.shape[1:]]))
        self.pair, self.poses = pair, poses.detach()

    def rows(self, poses):
        rows = rows_of(self.pair.points(poses))
        return torch.where(rows[:, :, :1] < 0, rows, 0.0)

    def build(self):
        return trace(lambda x: [self.rows(x[..., None])[..., 0]], self.signature.shapes)

    def reference(self, poses):
        return [self.rows(poses.movedim(0, -1)).movedim(-1, 0)]

    def examples(self):
        return [self.poses[:SAMPLES]]


@pytest.mark.parametrize("kinds", [("hfield", "capsule"), ("cylinder", "mesh")], ids="-".join)
def test_a_kernel_for_two_pairs_agrees_with_torch(kinds):
    pair = Pair(kinds)
    poses = torch.tensor(pair.shallow(32)[0]).unflatten(0, (-1, 2)).transpose(1, 2)
    program = Contacts(pair, poses := poses.contiguous().requires_grad_())
    (fused,), (plain,) = dispatch(program, [poses], "fused"), program.reference(poses)
    assert (plain[..., 0] < 0).sum() > 16
    assert torch.allclose(fused, plain, atol=1e-9)
    assert torch.allclose(*(torch.autograd.grad(x.sum(), poses)[0] for x in (fused, plain)))


def test_a_hull_keeps_the_corners_and_reports_the_depth_that_it_loses():
    rng = np.random.default_rng(0)
    grid = np.array(list(product(np.linspace(-1, 1, 9), repeat=3))) * FOOT
    for points, count in ((grid, 8), (grid[grid[:, 2] == 0], 4), (grid[:9], 2), (grid[:1], 1)):
        vertices, lost = hull_vertices(rng.permutation(points))
        assert (len(vertices), lost) == (count, 0.0)
    points = rng.normal(size=(5000, 3))
    points *= CUBE / np.linalg.norm(points, axis=1)[:, None]
    vertices, lost = hull_vertices(points)
    faces = ConvexHull(vertices).equations
    assert len(vertices) == 64
    assert lost == pytest.approx((points @ faces[:, :3].T + faces[:, 3]).max(), rel=0.02)
    assert lost < 0.07 * CUBE[0]
    with pytest.raises(ValueError, match="finite vertices"):
        hull_vertices(np.full((5, 3), np.nan))
