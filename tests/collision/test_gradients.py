"""Derivatives of the queries, against finite differences, and the queries within transforms."""

import pytest
import torch

import torchrbd as rbd
from torchrbd import collision

from support import differential
from support.counting import count_launches
from support.obstacles import KINDS, random_shapes, random_tensors, small_robot, two_arms


def penalty(model, q, shapes, world):
    return collision.penalty(model, q, shapes, world, margin=0.4)


def unchecked(world, tensors):
    """Finite differences bend poses, which a new obstacle would refuse."""
    leaves, structure = torch.utils._pytree.tree_flatten(world)
    return torch.utils._pytree.tree_unflatten([*tensors, *leaves[len(tensors) :]], structure)


@pytest.mark.parametrize("kind", KINDS)
def test_by_the_configuration_and_the_obstacles(kind, backend):
    model, shapes = small_robot()
    q, tensors = model.sample(6, dtype=torch.float64), random_tensors(kind, 8, scale=0.9)
    world = collision.World(kind(*tensors))
    signs = collision.sphere_distances(model, q, shapes, world) > 0
    assert signs.any() and not signs.all()

    def function(q, *tensors):
        calls = (collision.distance, collision.sphere_distances, penalty)
        return tuple(call(model, q, shapes, unchecked(world, tensors)) for call in calls)

    inputs = [x.requires_grad_() for x in (q, *tensors)]
    assert torch.autograd.gradcheck(function, inputs, fast_mode=True)


def test_through_every_level_of_the_hierarchy(backend):
    model, shapes = two_arms(floating_base=True)
    q = model.sample(3, 1, dtype=torch.float64) + 1e-3 * torch.randn(8, model.nq)
    q[..., :3] *= 0.1
    tensors = random_tensors(collision.Spheres, 3, 1, 6)
    margin = torch.tensor(0.15, dtype=torch.float64)

    def function(q, center, radius, margin):
        world = collision.World(collision.Spheres(center, radius))
        cost = collision.penalty(model, q, shapes, world, margin=margin)
        return cost, collision.self_distance(model, q, shapes)

    inputs = [x.requires_grad_() for x in (q, *tensors, margin)]
    assert (function(*inputs)[0] > 0).all()
    assert torch.autograd.gradcheck(function, inputs, fast_mode=True)


def test_second_and_forward_derivatives(backend):
    model, shapes = small_robot()
    q, tensors = model.sample(4, dtype=torch.float64), random_tensors(collision.Spheres, 3)

    def function(q, *tensors):
        world = collision.World(collision.Spheres(*tensors))
        return penalty(model, q, shapes, world), collision.distance(model, q, shapes, world)

    inputs = [x.requires_grad_() for x in (q, *tensors)]
    assert torch.autograd.gradcheck(function, inputs, fast_mode=True, check_forward_ad=True)
    assert torch.autograd.gradgradcheck(function, inputs, fast_mode=True)


@pytest.mark.parametrize("kind", KINDS)
def test_gradients_are_finite_where_a_distance_has_none(kind, backend):
    """At a solid's centre, on its axis, its faces and its corners, and where it has no size."""
    model, shapes = small_robot()
    q = model.neutral().double().requires_grad_()
    center = collision.sphere_centers(model, q.detach(), shapes)[shapes.links.index("link0")]
    steps = torch.cartesian_prod(*[torch.tensor([0.0, 0.125, 0.25])] * 3)
    pose = torch.eye(4, dtype=torch.float64).repeat(27, 1, 1, 1, 1)
    pose[:, 0, 0, :3, 3] = center + steps
    size = torch.tensor([[0.0], [0.25]], dtype=torch.float64)
    given = {
        collision.Boxes: (pose, size[..., None].repeat(1, 1, 3)),
        collision.Spheres: (pose[..., :3, 3], size),
    }.get(kind, (pose, size / 2, size))
    tensors = [x.clone().requires_grad_() for x in given]
    for call in (collision.distance, collision.sphere_distances, penalty):
        total = call(model, q, shapes, collision.World(kind(*tensors))).sum()
        assert all(x.isfinite().all() for x in torch.autograd.grad(total, [q, *tensors]))


def test_gradients_are_finite_between_spheres_with_one_centre_and_without_obstacles(backend):
    model, _ = small_robot()
    shapes = collision.Shapes(
        ["link2"] * 2, [[0, 0, 0.1]] * 2, [0.1, 0.2], [("a", "b")], parts=["a", "b"]
    )
    q = model.sample(2, dtype=torch.float64).requires_grad_()
    center = torch.zeros(1, 3, dtype=torch.float64, requires_grad=True)
    world = collision.World(collision.Spheres(center, 0.1, enabled=False))
    own = collision.self_distance(model, q, shapes)
    assert own.tolist() == pytest.approx([-0.3, -0.3])
    calls = (collision.distance, collision.sphere_distances, penalty)
    for result in (own, *(call(model, q, shapes, world) for call in calls)):
        gradients = torch.autograd.grad(result.sum(), [q, center], materialize_grads=True)
        assert all((x == 0).all() for x in gradients)


def test_within_fuse_the_queries_are_one_kernel(monkeypatch):
    model, shapes = small_robot()
    q, (center, radius) = model.sample(5, dtype=torch.float64), random_tensors(KINDS[1], 5, 2)
    pose, size = random_tensors(collision.Boxes, 3)
    boxes = collision.Boxes(pose, size.requires_grad_())

    def function(q, center, radius):
        world = collision.World(boxes, collision.Spheres(center, radius))
        cost = penalty(model, q, shapes, world) + collision.distance(model, q, shapes, world)
        return torch.where(collision.is_free(model, q, shapes, world), cost, 2 * cost)

    differential.check(function, q, center, radius, captured=[size])
    fused, launches = rbd.fuse(function), count_launches(monkeypatch)
    fused(q, center, radius)
    assert len(launches) == 1


def test_a_world_is_an_argument_of_fuse_and_vmap(backend):
    model, shapes = small_robot()
    q = model.sample(5, dtype=torch.float64)
    worlds = collision.World(collision.Boxes(*random_tensors(collision.Boxes, 5, 2)))

    def function(q, world):
        return collision.distance(model, q, shapes, world)

    for mapped in (rbd.fuse(function), torch.vmap(function)):
        torch.testing.assert_close(mapped(q, worlds), function(q, worlds))
    shared = rbd.fuse(function, in_dims=(0, None))
    torch.testing.assert_close(shared(q, worlds[1]), function(q, worlds[1]))


def test_a_fused_function_sees_its_world_change():
    model, shapes = small_robot()
    q, (pose, size) = model.sample(5, dtype=torch.float64), random_tensors(collision.Boxes, 2)
    world = collision.World(collision.Boxes(pose, size))

    def function(q):
        return collision.distance(model, q, shapes, world)

    fused = rbd.fuse(function)
    torch.testing.assert_close(fused(q), function(q))
    size *= 2
    torch.testing.assert_close(fused(q), function(q))
    world = collision.World(collision.Boxes(*random_tensors(collision.Boxes, 3)))
    torch.testing.assert_close(fused(q), function(q))
    shapes = random_shapes([1, 1, 1], seed=5)
    torch.testing.assert_close(fused(q), function(q))


def test_within_torch_compile():
    model, shapes = small_robot()
    q = model.sample(5, dtype=torch.float64).requires_grad_()
    world = collision.World(collision.Boxes(*random_tensors(collision.Boxes, 2)))

    def function(q):
        return 2 * penalty(model, q, shapes, world) + collision.distance(model, q, shapes, world)

    compiled = torch.compile(function, backend="aot_eager", fullgraph=True)
    got, expected = ([y := f(q), *torch.autograd.grad(y.sum(), q)] for f in (compiled, function))
    torch.testing.assert_close(got, expected)
