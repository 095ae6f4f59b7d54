"""Plan an arm's motion to many goals at once, by the iterative linear-quadratic regulator (iLQR).

    python examples/ilqr.py ilqr.png

The backward pass, with its linearisation, is one kernel, and so is the line search. A state is
`x = (q, v)`, and the input `u` is the torque.
"""

import argparse
import time

import torch
from matplotlib.figure import Figure

import torchrbd as rbd

DT, STEPS = 0.02, 60
# The cost is half of each weight times a square. The effort is the torque beyond gravity's.
EFFORT, SPEED, FINAL_MISS, FINAL_SPEED = 1e-3, 1e-2, 1e4, 1e2
STEP_SIZES = torch.tensor([1.0, 0.5, 0.25, 0.1, 0.01, 0.0], dtype=torch.float64)

model = rbd.load("arm7")
N = model.nv


def tool(x):
    return rbd.forward_kinematics(model, x[..., :N], "tool")[..., :3, 3]


def advance(x, u):
    q, v = x.split(N)
    v = v + DT * rbd.aba(model, q, v, u + rbd.gravity_torque(model, q))
    return torch.cat([q + DT * v, v])


def linearised(x, u):
    """The derivatives `A` and `B` of `advance`."""
    (q, v), zero, eye = x.split(N), torch.zeros_like(u), torch.eye(N, dtype=x.dtype)
    by_q, by_v, by_tau = rbd.aba_derivatives(model, q, v, u + rbd.gravity_torque(model, q))
    by_q = by_q + by_tau @ rbd.rnea_derivatives(model, q, zero, zero)[0]
    speeds = torch.cat([DT * by_q, eye + DT * by_v, DT * by_tau], 1)
    angles = torch.cat([eye, 0 * eye, 0 * eye], 1) + DT * speeds
    return torch.cat([angles, speeds]).split(2 * N, 1)


@rbd.fuse
def roll_out(size, goal, xs, us, steps, gains):
    """Follow a trajectory with feedback, and `size` times the feed-forward `steps`."""

    def step(x, row):
        x_before, u_before, change, gain = row
        u = u_before + size * change + gain @ (x - x_before)
        return advance(x, u), (x, u, EFFORT * u @ u + SPEED * x[N:] @ x[N:])

    last, (xs, us, costs) = rbd.scan(step, xs[0], (xs, us, steps, gains))
    final = FINAL_MISS * (tool(last) - goal).square().sum() + FINAL_SPEED * last[N:] @ last[N:]
    return xs, us, last, (costs.sum() + final) / 2


@rbd.fuse
def backward_pass(goal, xs, us, last):
    """The Riccati recursion, from the last step to the first."""
    speeds, eye = torch.cat([torch.zeros(N), torch.ones(N)]).to(last), torch.eye(N).to(last)

    def step(value, row):
        (slope, curvature), (x, u) = value, row
        A, B = linearised(x, u)
        Qx, Qu = SPEED * speeds * x + A.T @ slope, EFFORT * u + B.T @ slope
        Qxx = SPEED * speeds.diag() + A.T @ curvature @ A
        Qux, Quu = B.T @ curvature @ A, EFFORT * eye + B.T @ curvature @ B
        solved = -torch.cholesky_solve(torch.cat([Qu[:, None], Qux], 1), torch.linalg.cholesky(Quu))
        change, gain = solved[:, 0], solved[:, 1:]
        curvature = Qxx + Qux.T @ gain
        return (Qx + Qux.T @ change, (curvature + curvature.T) / 2), (change, gain)

    J = torch.cat([rbd.jacobian(model, last[:N], "tool")[:3], last.new_zeros(3, N)], 1)
    slope = FINAL_MISS * J.T @ (tool(last) - goal) + FINAL_SPEED * speeds * last
    curvature = FINAL_MISS * J.T @ J + FINAL_SPEED * speeds.diag()
    steps, gains = rbd.scan(step, (slope, curvature), (xs.flip(0), us.flip(0)))[1]
    return steps.flip(0), gains.flip(0)


def optimise(start, goals, iterations):
    """The states `(goals, steps + 1, 2 nv)`, and each goal's cost at each iteration."""
    count, sizes = len(goals), len(STEP_SIZES)
    xs, us = start.repeat(count, STEPS, 1), start.new_zeros(count, STEPS, N)
    last, history = xs[:, -1], []
    for _ in range(iterations):
        given = (goals, xs, us, *backward_pass(goals, xs, us, last))
        tries = roll_out(STEP_SIZES.repeat(count), *(x.repeat_interleave(sizes, 0) for x in given))
        best = tries[-1].nan_to_num(torch.inf).view(count, sizes).argmin(1)
        xs, us, last, costs = (x[sizes * torch.arange(count) + best] for x in tries)
        history.append(costs)
    return torch.cat([xs, last[:, None]], 1), torch.stack(history)


def draw(file, paths, goals, history):
    figure = Figure(figsize=(10, 4.5), layout="constrained")
    space, costs = figure.add_subplot(121, projection="3d"), figure.add_subplot(122)
    for path in paths:
        space.plot(*path.T, linewidth=0.8)
    space.scatter(*goals.T, color="black", s=6)
    space.set(title="The tool's paths", xlabel="x (m)", ylabel="y (m)", zlabel="z (m)")
    costs.semilogy(range(1, len(history) + 1), history, linewidth=0.8)
    costs.set(xlabel="iteration", ylabel="cost")
    figure.savefig(file)


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("plot", help="the image file to write")
    parser.add_argument("--goals", type=int, default=64)
    parser.add_argument("--iterations", type=int, default=20)
    options = parser.parse_args(arguments)
    if min(options.goals, options.iterations) < 1:
        parser.error("--goals and --iterations must be at least 1")

    torch.manual_seed(0)
    start = torch.tensor([0.0, 0.4, 0.0, -1.4, 0.0, 0.6, 0.0] + [0.0] * N, dtype=torch.float64)
    goals = tool(start + 0.5 * torch.randn(options.goals, 2 * N))
    optimise(start, goals, 1)  # compiles
    began = time.perf_counter()
    xs, history = optimise(start, goals, options.iterations)
    seconds, misses = time.perf_counter() - began, (tool(xs[:, -1]) - goals).norm(dim=-1)
    draw(options.plot, tool(xs), goals, history)
    print(
        f"{len(goals)} plans take {seconds:.2f} s. The worst misses by {1e3 * misses.max():.2f} mm."
    )
    return misses


if __name__ == "__main__":
    main()
