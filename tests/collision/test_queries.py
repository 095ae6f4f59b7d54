"""Distances to solids and between the robot's own spheres, against Pinocchio and coal."""

import math

import numpy as np
import pytest
import torch

import torchrbd as rbd
from torchrbd import collision
from torchrbd.compiler.codegen import llvm

from support.counting import count_calls
from support.obstacles import (
    KINDS,
    TWO_ARMS,
    centers_by_pinocchio,
    distances_by_coal,
    random_poses,
    random_shapes,
    random_tensors,
    random_world,
    small_robot,
    two_arms,
)
from support.robots import CONVENTIONS, GEARED, load_in

MARGIN, SELF_MARGIN = 0.08, 0.03


def assert_near(got, expected, tolerance=1e-9):
    np.testing.assert_allclose(got, expected, rtol=0, atol=tolerance)


def cost(d, margin):
    return np.where(d < 0, margin / 2 - d, np.maximum(margin - d, 0) ** 2 / (2 * margin)).sum()


def queries(model, q, shapes, world):
    return {
        "sphere_distances": collision.sphere_distances(model, q, shapes, world),
        "distance": collision.distance(model, q, shapes, world),
        "self_distance": collision.self_distance(model, q, shapes),
        "is_free": collision.is_free(model, q, shapes, world),
        "penalty": collision.penalty(
            model, q, shapes, world, margin=MARGIN, self_margin=SELF_MARGIN
        ),
    }


def by_coal(source, model, q, shapes, worlds):
    rows = []
    for centers, world in zip(centers_by_pinocchio(source, model, q, shapes), worlds, strict=True):
        outside, own = distances_by_coal(centers, shapes, world)
        each = outside.min(1, initial=math.inf)
        penalty = cost(outside, MARGIN) + cost(own, SELF_MARGIN)
        rows.append((each, each.min(), own.min(), min(each.min(), own.min()) > 0, penalty))
    return list(map(np.array, zip(*rows, strict=True)))


@pytest.mark.parametrize("batch", [(), (67,)], ids=["shared", "per environment"])
def test_against_coal(backend, batch):
    model, shapes = two_arms()
    q = model.sample(67, dtype=torch.float64)
    enabled = torch.rand(len(KINDS), *batch, 3) < 0.7
    world = collision.World(
        *(k(*random_tensors(k, *batch, 3), on) for k, on in zip(KINDS, enabled, strict=True))
    )
    expected = by_coal(
        TWO_ARMS, model, q, shapes, [world[k] if batch else world for k in range(67)]
    )
    for got, wanted in zip(queries(model, q, shapes, world).values(), expected, strict=True):
        assert_near(got.double(), wanted.astype(float))
    for signs in (expected[1] > 0, expected[2] > 0, expected[3]):
        assert 0 < signs.mean() < 1


def test_neighbouring_configurations_skip_nothing_that_matters():
    """Only where all samples of a block agree does a kernel really skip a test."""
    model, shapes = two_arms()
    q = model.sample(60, 1, dtype=torch.float64) + 1e-3 * torch.randn(16, model.nq)
    world = random_world(2, scale=0.2)
    got = queries(model, q, shapes, world)
    with rbd.backend("torch"):
        torch.testing.assert_close(got, queries(model, q, shapes, world), rtol=0, atol=1e-12)
    assert 0.1 < got["is_free"].double().mean() < 0.9


@pytest.mark.parametrize("kind", KINDS)
def test_spheres_deep_inside_a_solid(kind, backend):
    model, shapes = two_arms()
    q, world = model.sample(5, dtype=torch.float64), random_world(4, scale=2.0)
    parts = [
        x if isinstance(x, kind) else type(x)(*random_tensors(type(x), 0)) for x in world.obstacles
    ]
    expected = by_coal(TWO_ARMS, model, q, shapes, [world := collision.World(*parts)] * 5)
    assert (expected[0] < -shapes.radii.numpy()).any()
    assert_near(collision.sphere_distances(model, q, shapes, world), expected[0])
    assert_near(collision.distance(model, q, shapes, world), expected[1])


@pytest.mark.parametrize("convention", CONVENTIONS)
def test_a_floating_base_with_mimic_joints(convention):
    model, shapes = load_in(convention, GEARED, floating_base=True), random_shapes([1, 0, 1, 0, 1])
    q = model.sample(9, dtype=torch.float64)
    world = collision.World(collision.Boxes(*random_tensors(collision.Boxes, 2)))
    centers = centers_by_pinocchio(GEARED, model, q, shapes)
    assert_near(collision.sphere_centers(model, q, shapes), centers, 1e-12)
    expected = by_coal(GEARED, model, q, shapes, [world] * 9)[1]
    assert_near(collision.distance(model, q, shapes, world), expected)


def test_float32_keeps_its_accuracy_far_from_the_origin(backend):
    model, shapes = small_robot(floating_base=True)
    q, (pose, size) = model.sample(50), random_tensors(collision.Boxes, 4)
    q[:, :3] += 5000
    pose[:, :3, 3] += 5000
    world = collision.World(collision.Boxes(pose.float(), size.float()))
    got = collision.distance(model, q, shapes, world)
    with rbd.backend("torch"):
        assert_near(got, collision.distance(model, q.double(), shapes, world), 2e-6)
    assert got.dtype == torch.float32


def test_leading_dimensions_broadcast_and_numpy_stays_numpy(backend):
    model, shapes = two_arms()
    q, worlds = model.sample(3, 5, dtype=torch.float64), random_world(3, 2)
    together = queries(model, q, shapes, worlds[:, None])
    for k in range(3):
        for name, alone in queries(model, q[k, 1].numpy(), shapes, worlds[k]).items():
            assert isinstance(alone, np.ndarray)
            assert_near(alone.astype(float), together[name][k, 1].double(), 1e-12)
    assert collision.distance(model, q[0, 0], shapes, worlds).shape == (3,)
    assert collision.is_free(model, q[:, :0], shapes, worlds[0]).shape == (3, 0)
    with pytest.raises(rbd.ArgumentError, match=r"obstacles\[0\].pose"):
        collision.distance(model, q, shapes, worlds)


@pytest.mark.parametrize("value", [math.nan, math.inf])
def test_a_configuration_that_is_not_finite_is_never_free(value, backend):
    model, shapes = two_arms()
    world = random_world(1, scale=0.01)
    q = model.sample(40, dtype=torch.float64)
    q = q[collision.is_free(model, q, shapes, world)][: model.nq + 1]
    q[range(model.nq), range(model.nq)] = value
    for empty in (world, random_world(0)):
        results = queries(model, q, shapes, empty)
        assert results.pop("is_free").tolist() == [False] * model.nq + [True]
        for result in results.values():
            assert result[:-1].isnan().all() and not result[-1].isnan().any()


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("row", [0, 2])
def test_an_obstacle_that_becomes_nan_shows_unless_it_is_off(kind, row, backend):
    model, shapes = two_arms()
    q = model.sample(20, dtype=torch.float64)
    tensors = {k: random_tensors(k, 3, scale=0.05) for k in KINDS}
    on = {k: torch.ones(3, dtype=torch.bool) for k in KINDS}
    world = collision.World(*(k(*tensors[k], on[k]) for k in KINDS))
    on[kind][row] = False
    without = queries(model, q, shapes, world)
    assert without["is_free"].any()
    for tensor in tensors[kind]:
        kept, tensor[row] = tensor[row].clone(), math.nan
        on[kind][row] = False
        torch.testing.assert_close(queries(model, q, shapes, world), without, rtol=0, atol=0)
        on[kind][row] = True
        results = queries(model, q, shapes, world)
        assert not results["is_free"].any()
        for name in ("distance", "sphere_distances", "penalty"):
            assert results[name].isnan().all(), name
        tensor[row] = kept


def test_nothing_to_hit(backend):
    model, shapes = small_robot()
    alone = collision.Shapes(shapes.links, shapes.centers, shapes.radii)
    q = model.sample(3, dtype=torch.float64)
    off = collision.Boxes(random_poses(2), [1, 1, 1], enabled=False)
    for world in (
        collision.World(),
        collision.World(collision.Boxes([], [])),
        collision.World(off),
    ):
        results = queries(model, q, alone, world)
        assert results.pop("is_free").all() and (results.pop("penalty") == 0).all()
        assert all((x == math.inf).all() for x in results.values())


def test_touching_is_not_free(backend):
    model, _ = small_robot()
    shapes = collision.Shapes(["link0"], [[0, 0, 0]], [0.25])
    walls = collision.World(collision.Spheres([[[0.75, 0, 0]], [[0.7501, 0, 0]]], 0.5))
    assert collision.is_free(model, model.neutral(), shapes, walls).tolist() == [False, True]


def test_other_obstacles_compile_nothing(monkeypatch):
    model, shapes = small_robot()
    q = model.sample(9, dtype=torch.float64).requires_grad_()

    def run(count, *batch):
        pose, size = (x.requires_grad_() for x in random_tensors(collision.Boxes, *batch, count))
        world = collision.World(collision.Boxes(pose, size))
        total = collision.penalty(model, q, shapes, world, margin=0.5).sum()
        total = total + collision.distance(model, q, shapes, world).clamp(max=9).sum()
        return total, *torch.autograd.grad(total, [q, pose, size], materialize_grads=True)

    run(3), run(3, 9)
    compiled = count_calls(monkeypatch, llvm, "object_code")
    for counts in ([1], [2], [4], [16], [0], [300], [1, 9], [5, 9]):
        torch.manual_seed(1)
        got = run(*counts)
        torch.manual_seed(1)
        with rbd.backend("torch"):
            torch.testing.assert_close(got, run(*counts))
    assert not compiled


def test_a_replaced_origin_moves_the_robot(backend):
    model, shapes = small_robot()
    q, (pose, size) = model.sample(4, dtype=torch.float64), random_tensors(collision.Boxes, 2)
    origin, bases = model.origin.double().repeat(4, 1, 1, 1), random_poses(4)
    origin[:, 0] = bases
    moved = model.replace(origin=origin)
    got = collision.distance(moved, q, shapes, collision.Boxes(bases[:, None] @ pose, size))
    assert_near(got, collision.distance(model, q, shapes, collision.Boxes(pose, size)), 1e-12)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"shapes": "robot.urdf"}, "shapes must come from collision.load"),
        ({"world": [1]}, "world must be a collision.World"),
        ({"margin": 0}, "margin must be positive"),
        ({"self_margin": "wide"}, "self_margin must be a number"),
        ({"shapes": collision.Shapes(["hand"], [[0, 0, 0]], [1])}, "'hand'"),
        ({"q": torch.zeros(5)}, "q has shape"),
    ],
)
def test_bad_arguments(arguments, message):
    model, shapes = small_robot()
    with pytest.raises(rbd.ArgumentError, match=message):
        collision.penalty(model, **{"q": model.neutral(), "shapes": shapes} | arguments)


def test_each_pairs_distance_against_coal(backend):
    model, shapes = two_arms()
    q = model.sample(9, dtype=torch.float64)
    got, world = collision.pair_distances(model, q, shapes), collision.World()
    assert got.shape == (9, len(shapes.pairs))
    for row, centers in zip(got, centers_by_pinocchio(TWO_ARMS, model, q, shapes), strict=True):
        for found, pair in zip(row, shapes.pairs, strict=True):
            alone = collision.Shapes(shapes.links, shapes.centers, shapes.radii, [pair])
            assert_near(found, distances_by_coal(centers, alone, world)[1].min())
    q[0, 0] = math.nan
    assert collision.pair_distances(model, q, shapes)[0].isnan().all()


def test_pair_distances_have_gradients_and_may_be_none(backend):
    model, shapes = small_robot()
    q = model.sample(3, dtype=torch.float64).requires_grad_()
    assert torch.autograd.gradcheck(lambda q: collision.pair_distances(model, q, shapes), [q])
    unpaired = collision.Shapes(shapes.links, shapes.centers, shapes.radii)
    assert collision.pair_distances(model, q, unpaired).shape == (3, 0)
