"""Height fields against trimesh's nearest points, and grids against SciPy's interpolation."""

import math

import numpy as np
import pytest
import torch
import trimesh
from scipy.interpolate import RegularGridInterpolator

import torchrbd as rbd
from torchrbd import collision
from torchrbd.compiler.codegen import llvm

from support.counting import Operations, count_calls
from support.obstacles import random_poses
from support.robots import urdf_tree

RADII = [0.05, 0.11]
OFFSETS = [[0.0, 0.0, 0.0], [0.1, -0.05, 0.02]]
SPACING = [0.2, 0.15]


@pytest.fixture(scope="module")
def model():
    return rbd.load(urdf_tree([(0, "fixed")]), floating_base=True)


@pytest.fixture(scope="module")
def shapes():
    return collision.Shapes(["link0"] * 2, OFFSETS, RADII)


def at(points):
    """Configurations that put the first sphere there."""
    points = torch.as_tensor(points, dtype=torch.float64)
    return torch.cat([points, torch.tensor([0.0, 0, 0, 1]).expand(len(points), 4)], 1)


def local_centers(model, q, shapes, pose):
    centers = collision.sphere_centers(model, q, shapes)
    return ((centers - pose[:3, 3]) @ pose[:3, :3]).flatten(0, 1).numpy()


def terrain_distances(points, heights, spacing):
    """From a closed mesh, whose walls reach far down."""
    corners = np.stack([*np.indices(heights.shape) * np.reshape(spacing, (2, 1, 1)), heights], -1)
    quads = [(corners[:-1, :-1], corners[1:, :-1], corners[1:, 1:], corners[:-1, 1:])]
    for rim in (corners[0], corners[-1], corners[:, 0], corners[:, -1]):
        quads.append((rim[:-1], rim[1:], rim[1:] - [0, 0, 50], rim[:-1] - [0, 0, 50]))
    halves = [np.stack(x, -2) for a, b, c, d in quads for x in ((a, b, c), (a, c, d))]
    triangles = np.concatenate([x.reshape(-1, 3, 3) for x in halves])
    top = triangles[: 2 * quads[0][0].size // 3]
    distances = []
    for point in points:
        nearest = trimesh.triangles.closest_point(triangles, np.tile(point, (len(triangles), 1)))
        flat = np.concatenate([top[..., :2], np.ones((len(top), 3, 1))], -1)
        weights = np.linalg.solve(flat.transpose(0, 2, 1), np.r_[point[:2], 1][None, :, None])[
            ..., 0
        ]
        is_below = (weights.min(1) >= 0) & ((weights * top[..., 2]).sum(1) > point[2])
        distances.append(np.linalg.norm(nearest - point, axis=1).min() * (1 - 2 * is_below.any()))
    return np.array(distances)


def assert_queries(model, q, shapes, world, each):
    each = each.reshape(len(q), 2) - RADII
    assert 0.1 < (each.min(1) > 0).mean() < 0.9
    cost = np.where(each < 0, 0.05 - each, np.maximum(0.1 - each, 0) ** 2 / 0.2).sum(1)
    for got, expected in (
        (collision.sphere_distances(model, q, shapes, world), each),
        (collision.distance(model, q, shapes, world), each.min(1)),
        (collision.penalty(model, q, shapes, world, margin=0.1), cost),
    ):
        np.testing.assert_allclose(got, expected, rtol=0, atol=1e-9)
    assert collision.is_free(model, q, shapes, world).tolist() == (each.min(1) > 0).tolist()


def around(pose, count, low, high):
    points = torch.tensor(low) + torch.rand(count, 3).double() * (
        torch.tensor(high) - torch.tensor(low)
    )
    return at(points @ pose[:3, :3].T + pose[:3, 3])


@pytest.mark.parametrize("roughness", [0.05, 0.8])
def test_a_height_field_above_below_and_beside(model, shapes, roughness, backend):
    heights, pose = roughness * torch.rand(6, 5, dtype=torch.float64), random_poses()
    q = around(pose, 150, [-0.4, -0.4, -0.5], [1.4, 1.0, 1.0])
    world = collision.World(collision.HeightField(heights, SPACING, pose))
    points = local_centers(model, q, shapes, pose)
    assert_queries(model, q, shapes, world, terrain_distances(points, heights.numpy(), SPACING))


def test_a_grid_within_its_bounds(model, shapes, backend):
    values, pose = torch.rand(7, 8, 9, dtype=torch.float64) - 0.35, random_poses()
    q = around(pose, 100, [0.15] * 3, [1.0, 0.9, 0.6])
    spacing = [0.2, 0.15, 0.1]
    axes = [step * np.arange(size) for step, size in zip(spacing, values.shape, strict=True)]
    expected = RegularGridInterpolator(axes, values.numpy())(local_centers(model, q, shapes, pose))
    world = collision.World(collision.Grid(values, spacing, pose))
    assert_queries(model, q, shapes, world, expected)


def test_beyond_a_grid_the_distance_is_a_close_lower_bound(model, shapes, backend):
    points = 0.05 * torch.cartesian_prod(*[torch.arange(21.0).double()] * 3).view(21, 21, 21, 3)
    world = collision.World(collision.Grid((points - 0.5).norm(dim=-1) - 0.3, 0.05, torch.eye(4)))
    q = at(6 * torch.rand(200, 3) - 2.5)
    got = collision.sphere_distances(model, q, shapes, world)[:, 0] + RADII[0]
    exact = (q[:, :3] - 0.5).norm(dim=-1) - 0.3
    assert (got <= exact + 2e-3).all() and (got >= 0.7 * exact - 2e-3)[exact > 0].all()


def tables():
    heights, values = (torch.rand(4, *x, dtype=torch.float64) for x in ((4, 3), (3, 4, 3)))
    return [(collision.HeightField, 0.3 * heights), (collision.Grid, values - 0.3)]


@pytest.mark.parametrize("which", [0, 1], ids=["height field", "grid"])
def test_per_environment_and_switched_off(model, shapes, which, backend):
    (kind, table), q = tables()[which], at(0.4 * torch.rand(4, 3))
    pose, enabled = random_poses(4, spread=0.1), [True, True, False, True]
    got = collision.distance(model, q, shapes, collision.World(kind(table, 0.25, pose, enabled)))
    for k, is_on in enumerate(enabled):
        alone = collision.distance(model, q[k], shapes, kind(table[k], 0.25, pose[k]))
        assert got[k] == (pytest.approx(float(alone), abs=1e-12) if is_on else math.inf)


def test_large_tables_are_not_copied_for_each_time_step(model, shapes, backend):
    heights = torch.rand(3, 1, 20, 20, dtype=torch.float64)
    world, q = collision.World(collision.HeightField(0.1 * heights, 0.3)), at(torch.rand(24, 3))
    q, margin = q.view(2, 3, 4, 7), 0.1 + torch.rand(4, dtype=torch.float64)
    collision.penalty(model, q, shapes, world, margin=margin)  # compiles
    with Operations() as operations:
        got = collision.penalty(model, q, shapes, world, margin=margin)
    sizes = [x.numel() for _, given in operations.calls for x in given if torch.is_tensor(x)]
    assert max(sizes) == heights.numel()
    heavier = model.replace(mass=model.mass.repeat(2, 1, 1, 1))
    each = collision.sphere_distances(heavier, q, shapes, world)
    for k in range(3):
        alone = (model, q[:, k], shapes, world[k, 0])
        torch.testing.assert_close(got[:, k], collision.penalty(*alone, margin=margin))
        torch.testing.assert_close(each[:, k], collision.sphere_distances(*alone))


@pytest.mark.parametrize("which", [0, 1], ids=["height field", "grid"])
def test_gradients(model, shapes, which, backend):
    (kind, table), q = tables()[which], at(torch.rand(12, 3) - 0.25)
    spacing = torch.full((table.dim() - 1,), 0.25, dtype=torch.float64)

    def function(q, table, spacing, shift):
        pose = torch.eye(4, dtype=torch.float64) + torch.nn.functional.pad(shift, (3, 0, 0, 1))
        world = collision.World(kind(table, spacing, pose))
        cost = collision.penalty(model, q, shapes, world, margin=0.3)
        return cost, collision.distance(model, q, shapes, world)

    inputs = [x.clone().requires_grad_() for x in (q, table[0], spacing, 0.1 * q[:3, :1])]
    assert torch.autograd.gradcheck(function, inputs, fast_mode=True)


def test_on_the_surface_the_gradient_is_the_normal(model, shapes, backend):
    world = collision.World(collision.HeightField(torch.zeros(3, 3), 1.0))
    tops, walls = [[0.5, 0.25, 0], [1, 1, 0], [0.5, 0.5, 0]], [[0, 0.5, -0.5], [1.5, 2, -0.5]]
    walls += [[2, 0.5, -0.5], [0.5, 0, -0.25]]
    q = at(tops + walls).requires_grad_()
    distance = collision.sphere_distances(model, q, shapes, world)[:, 0]
    assert distance.tolist() == [-RADII[0]] * 7
    normals = [[0, 0, 1]] * 3 + [[-1, 0, 0], [0, 1, 0], [1, 0, 0], [0, -1, 0]]
    assert torch.autograd.grad(distance.sum(), q)[0][:, :3].tolist() == normals


@pytest.mark.parametrize("which", [0, 1], ids=["height field", "grid"])
def test_nan_is_never_free(model, shapes, which, backend):
    kind, table = tables()[which]
    table = table[0] + (1 if which else -1)
    world = collision.World(kind(table, 0.25, torch.eye(4)))
    q = at([[0.1, 0.1, 0.2], [math.nan, 0.1, 0.2], [0.1, 0.1, -math.inf], [1e30, 0, 0]])
    assert collision.is_free(model, q, shapes, world).tolist() == [True, False, False, True]
    table[0, 0] = math.nan
    assert not collision.is_free(model, q[0], shapes, world)
    for query in (collision.distance, collision.penalty):
        assert query(model, q[:3], shapes, world).isnan().all()


def test_the_size_of_a_table_compiles_nothing(model, shapes, monkeypatch):
    def distance(nx, ny):
        heights = torch.full((nx, ny), 0.25, dtype=torch.float64)
        world = collision.World(collision.HeightField(heights, 0.5, torch.eye(4)))
        return collision.distance(model, at([[0.2, 0.2, 1.0]]), shapes, world).item()

    distance(3, 3)
    compiled = count_calls(monkeypatch, llvm, "object_code")
    assert [distance(2, 2), distance(5, 9), distance(1000, 1000)] == pytest.approx([0.66] * 3)
    assert not compiled
