"""Make an arm follow a circle past an obstacle, by model-predictive path integral control (MPPI).

    python examples/mppi.py mppi.png

Each control step tries a batch of noisy plans, and keeps their mean, weighted by cost. All the
rollouts are one kernel.
"""

import argparse
import math
import time

import torch
from matplotlib.figure import Figure
from matplotlib.patches import Circle

import torchrbd as rbd

DT = 0.02
NOISE = torch.tensor([6.0, 6.0, 3.0, 3.0, 0.3, 0.3, 0.05])  # N m
DAMPING = 0.5 * NOISE  # N m s
TEMPERATURE = 0.2
CENTRE, RADIUS, PERIOD = torch.tensor([0.45, 0.0, 0.55]), 0.2, 6.0
OBSTACLE, CLEARANCE = CENTRE + torch.tensor([0.0, 0.0, RADIUS + 0.02]), 0.07

model = rbd.load("arm7")


def tool(q):
    return rbd.forward_kinematics(model, q, "tool")[..., :3, 3]


def advance(q, v, u):
    """One step under `u`, the torque beyond that which holds the arm up and damps it."""
    tau = u + rbd.gravity_torque(model, q) - DAMPING * v
    v = v + DT * rbd.aba(model, q, v, tau)
    return q + DT * v, v


@rbd.fuse(in_dims=(0, None, None, None))
def cost(plan, q, v, targets):
    """Of one `plan (steps, 7)`. The state and the `targets (steps, 3)` are shared."""

    def step(state, row):
        u, target = row
        q, v = advance(*state, u)
        depth = (CLEARANCE + 0.01 - (tool(q) - OBSTACLE).norm()).relu()
        return (q, v), 10 * (tool(q) - target).norm() + 100 * depth + 0.01 * v.square().sum()

    return rbd.scan(step, (q, v), (plan, targets))[1].mean()


def circle(times):
    angle = 2 * math.pi * times / PERIOD
    return CENTRE + RADIUS * torch.stack([0 * angle, angle.cos(), angle.sin()], -1)


def smooth_noise(rollouts, horizon):
    knots = torch.randn(rollouts, model.nv, 5)
    curves = torch.nn.functional.interpolate(knots, horizon, mode="linear", align_corners=True)
    return NOISE * curves.mT * torch.rand(rollouts, 1, 1)


def control(steps, rollouts, horizon):
    """The tool's path and its targets `(steps, 3)`, and the median time of a control step."""
    q, v = torch.tensor([0.0, 0.4, 0.0, -1.4, 0.0, 0.6, 0.0]), torch.zeros(model.nv)
    plan, targets = torch.zeros(horizon, model.nv), circle(DT * torch.arange(1, steps + horizon))
    path, seconds = [], []
    for k in range(steps):
        start = time.perf_counter()
        plans = plan + smooth_noise(rollouts, horizon)
        costs = cost(plans, q, v, targets[k : k + horizon]).nan_to_num(math.inf)
        weights = ((costs.min() - costs) / (TEMPERATURE * (costs.median() - costs.min()))).softmax(
            0
        )
        plan = torch.einsum("r,rtj->tj", weights, plans)
        seconds.append(time.perf_counter() - start)
        q, v = advance(q, v, plan[0])
        plan = torch.cat([plan[1:], 0 * plan[:1]])
        path.append(tool(q))
    return torch.stack(path), targets[:steps], torch.tensor(seconds).median()


def draw(file, path, targets):
    figure = Figure(figsize=(10, 4.5), layout="constrained")
    front, errors = figure.subplots(1, 2)
    front.plot(*targets[:, 1:].T, "--", color="grey", label="target")
    front.plot(*path[:, 1:].T, label="tool")
    front.add_patch(
        Circle(OBSTACLE[1:].tolist(), CLEARANCE, color="C3", alpha=0.3, label="obstacle")
    )
    front.set(xlabel="y (m)", ylabel="z (m)", aspect="equal")
    front.legend(loc="upper left")
    errors.semilogy(DT * torch.arange(len(path)), 1e3 * (path - targets).norm(dim=-1))
    errors.set(xlabel="time (s)", ylabel="distance from the target (mm)")
    figure.savefig(file)


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("plot", help="the image file to write")
    parser.add_argument("--steps", type=int, default=400)
    parser.add_argument("--rollouts", type=int, default=1024)
    parser.add_argument("--horizon", type=int, default=25)
    options = parser.parse_args(arguments)
    if min(options.steps, options.rollouts, options.horizon) < 3:
        parser.error("--steps, --rollouts and --horizon must be at least 3")

    torch.manual_seed(0)
    path, targets, seconds = control(options.steps, options.rollouts, options.horizon)
    draw(options.plot, path, targets)
    errors, gap = (path - targets).norm(dim=-1), (path - OBSTACLE).norm(dim=-1).min() - CLEARANCE
    print(
        f"The median error is {1e3 * errors.median():.1f} mm, at {1 / seconds:.0f} plans a second."
    )
    print(f"The tool passes the obstacle at {1e3 * gap:.1f} mm.")
    return errors, gap


if __name__ == "__main__":
    main()
