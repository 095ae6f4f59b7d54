"""Random spheres on a robot, random obstacles, and their distances by Pinocchio and coal."""

import itertools

import coal
import numpy as np
import torch
from scipy.spatial.transform import Rotation

import torchrbd as rbd
from torchrbd import collision

from support.oracle import Oracle
from support.robots import urdf_tree

KINDS = (collision.Boxes, collision.Spheres, collision.Capsules, collision.Cylinders)
TWO_ARMS = urdf_tree(
    [(0, "revolute"), (1, "revolute"), (2, "prismatic"), (0, "revolute"), (4, "fixed")], seed=3
)


def random_shapes(counts, seed=0):
    """`counts[k]` spheres on `link{k}`. Links that are not neighbours by number are pairs."""
    rng = np.random.default_rng(seed)
    links = [f"link{k}" for k, count in enumerate(counts) for _ in range(count)]
    rng.shuffle(links)
    names = [f"link{k}" for k, count in enumerate(counts) if count]
    pairs = [(a, b) for (i, a), (j, b) in itertools.combinations(enumerate(names), 2) if j > i + 1]
    centers, radii = rng.uniform(-0.1, 0.1, (len(links), 3)), rng.uniform(0.01, 0.05, len(links))
    return collision.Shapes(links, centers, radii, pairs)


def two_arms(**options):
    """A model, and enough spheres for every level of the hierarchy."""
    return rbd.load(TWO_ARMS, **options), random_shapes([1, 3, 2, 9, 1, 4])


def small_robot(**options):
    model = rbd.load(urdf_tree([(0, "revolute"), (1, "revolute")]), **options)
    return model, random_shapes([2, 1, 2])


def random_poses(*shape, spread=0.7):
    pose = torch.eye(4, dtype=torch.float64).repeat(*shape, 1, 1)
    if pose.numel():
        turns = Rotation.from_quat(torch.randn(pose.numel() // 16, 4).double().numpy())
        pose[..., :3, :3] = torch.tensor(turns.as_matrix()).view(*shape, 3, 3)
    pose[..., :3, 3] = spread * (2 * torch.rand(*shape, 3) - 1)
    return pose


def random_tensors(kind, *shape, scale=0.3):
    """What `kind` takes. The last of `shape` counts the obstacles."""
    pose, size = random_poses(*shape), scale * (0.1 + torch.rand(*shape, 3, dtype=torch.float64))
    if kind is collision.Spheres:
        return pose[..., :3, 3].clone(), size[..., 0] / 2
    return (pose, size) if kind is collision.Boxes else (pose, size[..., 0] / 2, size[..., 1])


def random_world(*shape, scale=0.3):
    return collision.World(*(kind(*random_tensors(kind, *shape, scale=scale)) for kind in KINDS))


def centers_by_pinocchio(source, model, q, shapes):
    oracle = Oracle(source, model, add_base=model.floating_base)
    poses = oracle.over("forward_kinematics", q, frames=shapes.links)
    return (poses[..., :3, :3] @ shapes.centers.numpy()[..., None])[..., 0] + poses[..., :3, 3]


def _placed(pose):
    return coal.Transform3s(pose[:3, :3].numpy().copy(), pose[:3, 3].numpy().copy())


def _in_coal(obstacle):
    for k in obstacle.enabled.nonzero()[:, 0].tolist():
        if isinstance(obstacle, collision.Spheres):
            yield _ball(obstacle.center[k].numpy(), obstacle.radius[k])
        elif isinstance(obstacle, collision.Boxes):
            yield coal.Box(*obstacle.size[k].tolist()), _placed(obstacle.pose[k])
        else:
            kind = coal.Capsule if isinstance(obstacle, collision.Capsules) else coal.Cylinder
            sizes = float(obstacle.radius[k]), float(obstacle.length[k])
            yield kind(*sizes), _placed(obstacle.pose[k])


def _ball(center, radius):
    return coal.Sphere(float(radius)), coal.Transform3s(np.eye(3), center.copy())


def _distance(first, second):
    distance = coal.distance(*first, *second, coal.DistanceRequest(), coal.DistanceResult())
    if isinstance(solid := second[0], coal.Cylinder):
        # From inside, coal measures to the side even where an end is nearer. A box has those ends.
        around = coal.Box(2 * solid.radius, 2 * solid.radius, 2 * solid.halfLength)
        return max(distance, _distance(first, (around, second[1])))
    return distance


def distances_by_coal(centers, shapes, world):
    """For one sample: `(spheres, obstacles)`, and one for each pair of the robot's spheres."""
    balls = list(map(_ball, centers, shapes.radii))
    solids = [solid for obstacle in world.obstacles for solid in _in_coal(obstacle)]
    pairs, parts = set(shapes.pairs), shapes.parts
    own = [
        _distance(balls[i], balls[j])
        for i, j in itertools.product(range(len(balls)), repeat=2)
        if (parts[i], parts[j]) in pairs
    ]
    outside = [[_distance(ball, solid) for solid in solids] for ball in balls]
    return np.reshape(outside, (len(balls), -1)), np.array(own)
