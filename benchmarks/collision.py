"""The Panda's collision queries in float32, beside brute force and beside Pinocchio.

    python benchmarks/collision.py PANDA

Brute force is one fused kernel that tests every pair. It knows only boxes, so each world is the
boxes of one scene's first problem. The paths are planned ones, in steps of 1/32 rad.
"""

import itertools
import sys
from functools import partial
from pathlib import Path

import coal
import numpy as np
import pinocchio as pin
import torch
from planning import plan
from scenes import ends, panda, world_of

import torchrbd as rbd
from torchrbd import collision
from torchrbd.cli.bench import median_seconds

BATCH, PINOCCHIO_BATCH = 16384, 512


def brute_force(model, shapes, boxes):
    links, centers, radii = shapes.links, shapes.centers.float(), shapes.radii.float()
    tested = set(map(frozenset, shapes.pairs))
    pairs = itertools.combinations(range(len(links)), 2)
    first, second = torch.tensor([(i, j) for i, j in pairs if {links[i], links[j]} in tested]).T

    @rbd.fuse(in_dims=(0, None, None, None))
    def margin(q, to_box, shift, half):
        poses = rbd.forward_kinematics(model, q, links)
        points = (poses[:, :3, :3] @ centers[..., None])[..., 0] + poses[:, :3, 3]
        apart = (points[first] - points[second]).square().sum(-1)
        own = apart - (radii[first] + radii[second]) ** 2
        outside = ((torch.einsum("bij,sj->sbi", to_box, points) - shift).abs() - half).clamp(min=0)
        return torch.minimum(own.amin(), (outside.square().sum(-1).amin(1) - radii**2).amin())

    to_box = boxes.pose[:, :3, :3].mT.contiguous()
    shift, half = (to_box @ boxes.pose[:, :3, 3:])[..., 0], boxes.size / 2
    return lambda q: margin(q, to_box, shift, half) > 0


def pinocchio_check(folder, urdf, boxes):
    """`computeCollisionsInParallel`, which stops at a configuration's first collision."""
    path = str(Path(folder, urdf))
    model = pin.buildModelFromUrdf(path)
    geometry = pin.buildGeomFromUrdf(model, path, pin.COLLISION, package_dirs=str(folder))
    geometry.addAllCollisionPairs()
    pin.removeCollisionPairs(model, geometry, str(Path(folder, "panda.srdf")))
    own = geometry.ngeoms
    for k, (pose, size) in enumerate(zip(boxes.pose.double(), boxes.size.tolist(), strict=True)):
        geometry.addGeometryObject(
            pin.GeometryObject(f"box{k}", 0, pin.SE3(pose.numpy()), coal.Box(*size))
        )
        for number in range(own):
            geometry.addCollisionPair(pin.CollisionPair(number, own + k))
    threads = torch.get_num_threads()
    pool = pin.GeometryPool(model, geometry, threads)
    return lambda q: ~pin.computeCollisionsInParallel(threads, pool, q, True)


def paths(model, shapes, problem):
    """Free paths, end to end."""
    found = []
    for _ in range(8):
        q = plan(model, shapes, world_of(problem), *ends(problem)).q
        length = q.diff(dim=0).norm(dim=1).cumsum(0)
        found.append(q[torch.searchsorted(length, torch.arange(0, length[-1], 1 / 32))])
    q = torch.cat(found)
    return q.repeat(BATCH // len(q) + 1, 1)[:BATCH]


def calls(folder, model, shapes, boxes, q):
    """Each with the number of configurations that it takes."""

    def gradient(query, *world):
        x = q.detach().requires_grad_()
        return torch.autograd.grad(query(model, x, shapes, *world).sum(), x)

    world, few = collision.World(boxes), q[:: BATCH // PINOCCHIO_BATCH].double().numpy().T
    found = {"brute force": partial(brute_force(model, shapes, boxes), q)}
    for query in ("is_free", "distance", "self_distance", "sphere_distances", "penalty"):
        given = (getattr(collision, query), *[world] * (query != "self_distance"))
        found[query] = partial(given[0], model, q, shapes, *given[1:])
        if query in ("distance", "penalty"):
            found[f"{query} and gradient"] = partial(gradient, *given)
    for name, urdf in (("spheres", "panda_spherized.urdf"), ("meshes", "panda.urdf")):
        found[f"Pinocchio, {name}"] = partial(pinocchio_check(folder, urdf, boxes), few)
    free = found["is_free"]()
    assert (free != found["brute force"]()).sum() <= 2  # rounding decides at the very edge
    assert (free[:: BATCH // PINOCCHIO_BATCH].numpy() != found["Pinocchio, spheres"]()).sum() <= 1
    return found


def main(folder):
    torch.manual_seed(0)
    model, shapes, problems = panda(folder)
    seconds = {}
    for _, (problem, *_) in itertools.groupby(problems, lambda x: x["scene"]):
        boxes = world_of(problem).obstacles[0]
        batches = {"paths": paths(model, shapes, problem), "unrelated": model.sample(BATCH)}
        for kind, q in batches.items():
            found = calls(folder, model, shapes, boxes, q)
            for call in found.values():
                call()
            rounds = [[median_seconds(call, 0.05) for call in found.values()] for _ in range(3)]
            counts = [PINOCCHIO_BATCH if "Pinocchio" in name else BATCH for name in found]
            each = np.median(rounds, 0) / counts
            seconds.setdefault(kind, []).append(each)
            print(f"{problem['scene']}, {len(boxes)} boxes, {kind}: {each[0] / each[1]:.1f}x")
    print(f"\nMeans over the scenes, on {torch.get_num_threads()} threads:")
    for kind, rows in seconds.items():
        mean = np.mean(rows, 0)
        for name, value in zip(found, mean, strict=True):
            print(f"{kind}, {name}: {1e9 * value:,.0f} ns, {mean[0] / value:.3g}x brute force")


if __name__ == "__main__":
    main(*sys.argv[1:])
