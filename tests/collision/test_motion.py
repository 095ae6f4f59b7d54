"""Checks of the motion between two configurations, against a much denser one."""

import math

import pytest
import torch

import torchrbd as rbd
from torchrbd import collision

from support.obstacles import random_shapes, random_tensors, small_robot
from support.robots import random_urdf, urdf_tree


def along(model, q0, q1, steps):
    t = torch.linspace(0, 1, steps, dtype=q0.dtype)
    return rbd.interpolate(model, q0[:, None], q1[:, None], t)


def test_against_a_dense_check(backend):
    model, shapes = small_robot()
    q0, q1 = model.sample(2, 100, dtype=torch.float64)
    world = collision.World(collision.Boxes(*random_tensors(collision.Boxes, 12, scale=0.2)))
    q = along(model, q0, q1, 500)
    distance = collision.distance(model, q, shapes, world)
    least = torch.minimum(distance, collision.self_distance(model, q, shapes)).amin(1)
    free = collision.is_motion_free(model, q0, q1, shapes, world, resolution=0.02)
    assert free[least > 0.003].all() and not free[least < -0.01].any()
    ends = collision.is_free(model, q[:, [0, -1]], shapes, world).all(1)
    assert free.sum() > 5 and (ends & ~free).sum() > 5 and not (free & ~ends).any()


@pytest.mark.parametrize("seed", range(8))
def test_no_sphere_steps_over_a_point_in_its_way(seed):
    """Whatever the joints, so the bound on a sphere's path must hold."""
    kinds = ("revolute", "continuous", "prismatic", "floating", "fixed")
    urdf = (
        random_urdf(seed, 5, kinds) if seed else urdf_tree([(0, "revolute"), (1, "prismatic", 1)])
    )
    convention = ("pinocchio", "mujoco")[seed // 2 % 2]
    model = rbd.load(urdf, floating_base=seed % 2 == 1, convention=convention)
    count = len(model.link_names)
    far = random_shapes([1] * count, seed)
    shapes = collision.Shapes(far.links, 5 * far.centers, [0.051] * count)
    q0, q1 = model.sample(2, 40, dtype=torch.float64)
    with rbd.backend("torch"):
        between = rbd.interpolate(model, q0, q1, torch.rand(40, dtype=torch.float64))
        points = collision.sphere_centers(model, between, shapes)[
            range(40), torch.arange(40) % count
        ]
        world = collision.World(collision.Spheres(points[:, None], 0.0))
        assert not collision.is_motion_free(model, q0, q1, shapes, world, resolution=0.1).any()


def test_rest_nan_and_endless_motions(backend):
    model, shapes = small_robot()
    world = collision.World(collision.Boxes([], []))
    q = model.sample(20, dtype=torch.float64)
    q = q[collision.is_free(model, q, shapes)][0]
    ends = q + torch.tensor([[0, 0], [math.nan, 0], [0, math.inf], [1e9, 0]])
    for pair in ((q, ends), (ends, q)):
        free = collision.is_motion_free(model, *pair, shapes, world)
        assert free.tolist() == [True, False, False, False]
    with pytest.raises(rbd.ArgumentError, match="resolution must be positive"):
        collision.is_motion_free(model, q, q, shapes, resolution=0)
