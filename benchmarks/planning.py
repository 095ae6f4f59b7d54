"""How many of the Panda's problems examples/motion_planning.py solves, and how quickly.

    python benchmarks/planning.py PANDA [EVERY]

Each solution is checked again in float64, at 20,000 points. EVERY = 10 runs every tenth problem.
"""

import runpy
import sys
import time
from collections import defaultdict
from pathlib import Path

import numpy as np
import torch
from scenes import ends, panda, world_of
from scipy.interpolate import CubicHermiteSpline

import torchrbd as rbd
from torchrbd import collision

plan = runpy.run_path(str(Path(__file__).parents[1] / "examples/motion_planning.py"))["plan"]


def is_valid(model, shapes, world, problem, trajectory):
    q, v, a = (x.double() for x in trajectory[:3])
    spline = CubicHermiteSpline(np.linspace(0, trajectory.duration, len(q)), q, v)
    dense = torch.tensor(spline(np.linspace(0, trajectory.duration, 20_000)))
    return bool(
        collision.is_free(model, dense, shapes, world).all()
        and torch.allclose(q[[0, -1]].float(), ends(problem), atol=1e-5)
        and (dense >= model.lower_limit - 1e-5).all()
        and (dense <= model.upper_limit + 1e-5).all()
        and (v.abs() <= model.velocity_limit).all()
        and (rbd.rnea(model, q, v, a).abs() <= model.effort_limit).all()
    )


def main(folder, every=1):
    model, shapes, problems = panda(folder)
    free = [x for x in problems if collision.is_free(model, ends(x), shapes, world_of(x)).all()]
    print(f"{len(free)} of {len(problems)} problems have a free start and goal.")
    plan(model, shapes, world_of(free[0]), *ends(free[0]))  # compiles
    torch.manual_seed(0)
    rows = defaultdict(list)
    for problem in free[:: int(every)]:
        world, began = world_of(problem), time.perf_counter()
        trajectory = plan(model, shapes, world, *ends(problem))
        seconds = time.perf_counter() - began
        solved = trajectory is not None and is_valid(model, shapes, world, problem, trajectory)
        rows[problem["scene"]].append((solved, trajectory is not None and not solved, seconds))
    rows["all"] = [x for found in rows.values() for x in found]
    for scene, found in rows.items():
        solved, refuted, seconds = np.transpose(found)
        print(
            f"{scene}: {solved.sum():.0f} of {len(found)} solved, {refuted.sum():.0f} failed the "
            f"second check; median {1e3 * np.median(seconds):.0f} ms, {seconds.sum():.0f} s in all"
        )


if __name__ == "__main__":
    main(*sys.argv[1:])
