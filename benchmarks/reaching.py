"""Inverse kinematics that avoids collisions: how often it succeeds, and how quickly.

    python benchmarks/reaching.py PANDA

The Panda goes from each valid problem's start to its goal's hand pose. The G1, with a fixed pelvis,
puts both hands and both feet where they are in 100 random configurations that are free of
self-collision. Each answer is checked again in float64.
"""

import runpy
import sys
import time
import warnings
from pathlib import Path

import numpy as np
import torch
from scenes import ends, panda, world_of

import torchrbd as rbd
from torchrbd import collision
from torchrbd.cli.bench import median_seconds

G1 = runpy.run_path(str(Path(__file__).parents[1] / "examples/whole_body_ik.py"))["G1"]
TIPS = [f"{side}_{x}" for side in ("left", "right") for x in ("rubber_hand", "ankle_roll_link")]


def is_valid(model, q, targets, shapes, world=None):
    poses = rbd.forward_kinematics(model, q := q.double(), list(targets))
    error = rbd.pose_error(poses, torch.stack([*targets.values()], -3).double())
    is_met = (error.unflatten(-1, (2, 3)).norm(dim=-1) < 1e-4).all(-1).all(-1)
    within = ((q >= model.lower_limit) & (q <= model.upper_limit)).all(-1)
    return is_met & within & collision.is_free(model, q, shapes, world)


def among_obstacles(folder):
    model, shapes, problems = panda(folder)
    cases = [(ends(x), world_of(x)) for x in problems]
    cases = [(q, world) for q, world in cases if collision.is_free(model, q, shapes, world).all()]
    for _ in range(2):  # the first pass compiles
        rows = []
        for (start, goal), world in cases:
            targets, began = (
                {"panda_hand": rbd.forward_kinematics(model, goal, "panda_hand")},
                time.perf_counter(),
            )
            q = rbd.solve_ik(model, targets, start, avoid=(shapes, world)).q
            seconds, blind = time.perf_counter() - began, rbd.solve_ik(model, targets, start).q
            rows.append(
                [*(is_valid(model, x, targets, shapes, world) for x in (q, blind)), seconds]
            )
    solved, blind, seconds = np.transpose(rows)
    print(
        f"Panda: {solved.sum():.0f} of {len(cases)} goals, one at a time in "
        f"{1e3 * seconds.mean():.1f} ms on average. Without avoid, {blind.sum():.0f} are free."
    )


def whole_body():
    model = rbd.load(G1)
    with warnings.catch_warnings():  # of how well the spheres fit, which is printed below
        warnings.simplefilter("ignore", rbd.ModelWarning)
        shapes, q = collision.load(G1, model), model.sample(100_000)
    is_free = collision.is_free(model, q, shapes)
    print(f"G1: {shapes}, free in {is_free.float().mean():.1%} of random configurations")
    poses = rbd.forward_kinematics(model, q[is_free][:100], TIPS)
    targets = dict(zip(TIPS, poses.unbind(1), strict=True))
    for label, options in (("without", {}), ("with", {"avoid": shapes})):
        q = rbd.solve_ik(model, targets, **options).q
        seconds = median_seconds(lambda options=options: rbd.solve_ik(model, targets, **options))
        solved = int(is_valid(model, q, targets, shapes).sum())
        print(
            f"G1 {label} avoid: {solved} of {len(q)} poses met and free in {1e3 * seconds:.0f} ms"
        )


if __name__ == "__main__":
    torch.manual_seed(0)
    among_obstacles(sys.argv[1])
    whole_body()
