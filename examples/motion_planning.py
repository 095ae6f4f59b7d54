"""Move an arm from one shelf to another, free of collision and within its torque limits.

    python examples/motion_planning.py [--view]

Many splines are optimised at once, each from its own random bend. The best of those that pass a
dense check is then run as fast as the joints' speed and torque limits allow.
"""

import argparse
import time
from typing import NamedTuple

import numpy as np
import torch
from scipy.interpolate import BSpline

import torchrbd as rbd
from torchrbd import collision

POINTS, SAMPLES, DENSE = 14, 48, 1000
MARGIN, SELF_MARGIN, RESOLUTION = 0.02, 0.005, 0.001  # m
STEP, SMOOTHNESS, STEPS_PER_CHECK = 0.03, 2e-4, 20


class Trajectory(NamedTuple):
    """`q`, `v` and `a` are `(DENSE, nq)`, at even times from 0 to `duration` s."""

    q: torch.Tensor
    v: torch.Tensor
    a: torch.Tensor
    duration: float


def basis(samples, derivative=0):
    """What turns the control points of a cubic B-spline over unit time into its samples."""
    knots = np.pad(np.linspace(0, 1, POINTS - 2), 3, "edge")
    times = np.linspace(0, 1, samples)
    return torch.tensor(BSpline(knots, np.eye(POINTS), 3)(times, derivative)).float()


COARSE, FINE = basis(SAMPLES), [basis(DENSE, derivative) for derivative in range(3)]
ROUGHNESS = FINE[2].T @ FINE[2] / DENSE
# Two points at each end stay, so that the arm starts and ends at rest. The others move in the
# smooth ways that the inverse of the roughness gives, as in CHOMP.
BENDS = torch.linalg.cholesky(torch.linalg.inv(ROUGHNESS[2:-2, 2:-2] + 300 * torch.eye(POINTS - 4)))
BENDS = torch.nn.functional.pad(BENDS / BENDS.norm(dim=1).max(), (0, 0, 2, 2))


def optimise(model, shapes, world, start, goal, seeds, spread, iterations):
    """Yields control points `(seeds, POINTS, nq)` and their costs, now and then."""
    line = torch.lerp(start, goal, torch.linspace(0, 1, POINTS - 2)[:, None])
    line = torch.cat([start[None], line, goal[None]])
    # A spline stays between its control points, so their limits are its own.
    lower = torch.minimum(model.lower_limit.float(), line)
    upper = torch.maximum(model.upper_limit.float(), line)
    bends = (
        spread
        * torch.linspace(0, 1, seeds)[:, None, None]
        * torch.randn(seeds, POINTS - 4, model.nq)
    )
    optimiser = torch.optim.Adam([bends.requires_grad_()], STEP, betas=(0.8, 0.9))
    for iteration in range(1, iterations + 1):
        points = (line + BENDS @ bends).clamp(lower, upper)
        q = COARSE @ points
        # Weighted by the length of each step, or it would pay to rush through an obstacle.
        lengths = (q[:, 2:] - q[:, :-2]).norm(dim=-1) / 2
        near = collision.penalty(
            model, q[:, 1:-1], shapes, world, margin=MARGIN, self_margin=SELF_MARGIN
        )
        cost = (near * lengths).sum(1) + SMOOTHNESS * (points * (ROUGHNESS @ points)).mean((1, 2))
        optimiser.zero_grad()
        cost.sum().backward()
        optimiser.step()
        if iteration % STEPS_PER_CHECK == 0:
            yield points.detach(), cost.detach()


def known(limit):
    """Exporters write a limit of zero where they know none."""
    return torch.where(limit > 0, limit, torch.inf).float()


def timed(model, points):
    """The spline in its shortest duration T, or None if the arm cannot hold itself up on it.

    Speeds scale with 1 / T, and all torque but that of gravity with 1 / T².
    """
    q, v, a = (matrix @ points for matrix in FINE)
    gravity, limit = rbd.gravity_torque(model, q), known(model.effort_limit)
    moving = rbd.rnea(model, q, v, a) - gravity
    if (gravity.abs() >= limit).any():
        return None
    by_torque = (moving.abs() / (limit - moving.sign() * gravity)).max().sqrt()
    duration = 1.001 * max(by_torque, (v.abs() / known(model.velocity_limit)).max(), 1e-3)
    return Trajectory(q, v / duration, a / duration**2, float(duration))


def plan(model, shapes, world, start, goal, seeds=16, attempts=8, iterations=100):
    """A `Trajectory` from `start` to `goal`, or None."""
    for attempt in range(attempts):
        spread = min(0.7 + 0.3 * attempt, 1.5)
        for points, cost in optimise(model, shapes, world, start, goal, seeds, spread, iterations):
            may_be_free = collision.is_free(model, COARSE @ points, shapes, world).all(1)
            for candidate in points[may_be_free][cost[may_be_free].argsort()]:
                q = FINE[0] @ candidate
                steps = collision.is_motion_free(
                    model, q[:-1], q[1:], shapes, world, resolution=RESOLUTION
                )
                if steps.all() and (trajectory := timed(model, candidate)):
                    return trajectory
    return None


def shelves():
    """A floor, and three boards between two sides."""
    centers = [
        [0, 0, -0.06],
        *([0.7, 0, z] for z in (0.2, 0.5, 0.8)),
        [0.7, 0.4, 0.4],
        [0.7, -0.4, 0.4],
    ]
    sizes = [[2, 2, 0.04], *[[0.35, 0.8, 0.02]] * 3, *[[0.35, 0.02, 0.8]] * 2]
    pose = torch.eye(4).repeat(len(centers), 1, 1)
    pose[:, :3, 3] = torch.tensor(centers)
    return collision.World(collision.Boxes(pose, torch.tensor(sizes)))


def reach(model, shapes, world, position):
    """A free configuration in which the tool is at `position`, and points along x."""
    target = torch.tensor([[0.0, 0, 1, 0], [0, 1, 0, 0], [-1, 0, 0, 0], [0, 0, 0, 1]])
    target[:3, 3] = torch.tensor(position)
    found = rbd.solve_ik(model, {"tool": target}, model.sample(64))
    q = found.q[found.success & collision.is_free(model, found.q, shapes, world)]
    return q[q.norm(dim=1).argmin()]


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--view", action="store_true", help="show the motion in a browser")
    parser.add_argument(
        "--spheres", type=int, default=40, help="more fit closer, and compile longer"
    )
    options = parser.parse_args(arguments)

    torch.manual_seed(0)
    model, world = rbd.load("arm7"), shelves()
    shapes = collision.load("arm7", model, max_spheres=options.spheres)
    start, goal = (reach(model, shapes, world, x) for x in ([0.68, 0.2, 0.35], [0.68, -0.2, 0.65]))
    began = time.perf_counter()
    if (trajectory := plan(model, shapes, world, start, goal)) is None:
        raise SystemExit("No free trajectory was found.")
    seconds = time.perf_counter() - began
    clearance = collision.distance(model, trajectory.q, shapes, world).min()
    effort = (rbd.rnea(model, *trajectory[:3]).abs() / known(model.effort_limit)).max()
    print(
        f"Planned in {seconds:.2f} s, with any compiling. The motion takes "
        f"{trajectory.duration:.2f} s, clears the shelves by {1e3 * clearance:.0f} mm, and needs "
        f"{effort:.0%} of a torque limit."
    )
    if options.view:
        from torchrbd import viewer

        dt = trajectory.duration / (DENSE - 1)
        viewer.show("arm7", trajectory.q, dt=dt, world=world, shapes=shapes).wait()
    return model, shapes, world, trajectory


if __name__ == "__main__":
    main()
