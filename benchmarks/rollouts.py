"""Rollouts with `scan`, MPPI beside pytorch-mppi, tables, and a policy in the loop, in float32.

    pip install pytorch-mppi
    python benchmarks/rollouts.py ROBOTS

A first call is timed with an empty kernel cache.
"""

import os
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import torch
from paper import load
from pytorch_mppi import MPPI
from torch import nn

import torchrbd as rbd
from torchrbd.cli.bench import median_seconds

DT = 0.002


def first_call(call):
    start = time.perf_counter()
    call()
    return f"{time.perf_counter() - start:.2f} s"


def compare(label, ours, theirs, peer):
    first = first_call(ours)
    theirs()
    rounds = [(median_seconds(ours, 0.4), median_seconds(theirs, 0.4)) for _ in range(5)]
    own, other = sorted(rounds, key=lambda pair: pair[1] / pair[0])[2]
    print(
        f"{label}: first call {first}, then {1e3 * own:.1f} ms; "
        f"{peer} {1e3 * other:.1f} ms ({other / own:.1f}x)"
    )


def advance(model, q, v, tau):
    v = v + DT * rbd.aba(model, q, v, tau)
    return q + DT * v, v


def rollouts(model):
    def plain(q, v, taus):
        path = []
        for tau in taus.unbind(1):
            q, v = advance(model, q, v, tau)
            path.append(q)
        return torch.stack(path, 1)

    @rbd.fuse
    def scanned(q, v, taus):
        def step(state, tau):
            q, v = advance(model, *state, tau)
            return (q, v), q

        return rbd.scan(step, (q, v), taus)[1]

    q, v, taus = model.sample(256), torch.zeros(256, 7), 0.01 * torch.randn(256, 500, 7)
    both = [partial(function, q, v, taus) for function in (scanned, plain)]
    compare("256 xArm7 rollouts of 500 steps", *both, "a loop of kernels")
    torch.testing.assert_close(*(call()[:, :100] for call in both), atol=1e-3, rtol=0)
    print(f"the first call with 400 steps: {first_call(partial(scanned, q, v, taus[:, :400]))}")
    taus.requires_grad_()
    both = [lambda call=call: torch.autograd.grad(call().sum(), taus) for call in both]
    compare("the same with gradients", *both, "a loop of kernels")


def mppi(model, rollouts=1024, steps=100, spread=0.05):
    goal = torch.tensor([0.4, 0.2, 0.4])

    def dynamics(x, u):
        q, v = x.split(7, -1)
        return torch.cat(advance(model, q, v, u + rbd.gravity_torque(model, q)), -1)

    def running_cost(x, u):
        miss = rbd.forward_kinematics(model, x[..., :7], "link7")[..., :3, 3] - goal
        return miss.square().sum(-1) + 1e-3 * x[..., 7:].square().sum(-1)

    @rbd.fuse(in_dims=(0, None, None))
    def cost(noise, plan, x):
        def step(x, u):
            return (x := dynamics(x, u)), running_cost(x, u)

        return rbd.scan(step, x, plan + noise)[1].sum() + (plan * noise).sum() / spread**2

    def ours():
        plan[:] = torch.cat([plan[1:], 0 * plan[:1]])
        noise = spread * torch.randn(rollouts, steps, 7)
        plan.add_(torch.einsum("r,rtj->tj", (-cost(noise, plan, x)).softmax(0), noise))
        return plan[0]

    x, plan = torch.cat([model.sample(), torch.zeros(7)]), torch.zeros(steps, 7)
    peer = MPPI(dynamics, running_cost, 14, spread**2 * torch.eye(7), rollouts, steps, lambda_=1.0)
    label = f"MPPI with {rollouts:,} rollouts of {steps} steps"
    compare(label, ours, partial(peer.command, x), "pytorch-mppi over plain calls")
    noise = torch.zeros_like(peer.noise)
    torch.testing.assert_close(
        cost(noise, plan, x)[0], _cost_of(dynamics, running_cost, x, plan), rtol=1e-3, atol=0
    )


def _cost_of(dynamics, running_cost, x, plan):
    return sum(running_cost(x := dynamics(x, u), u) for u in plan)


def tables():
    for shape in ((2, 5), (1000, 1000)):
        heights, points = torch.rand(1, 1, *shape), 2 * torch.rand(4096, 1, 1, 4, 2) - 1
        look_up = rbd.fuse(partial(nn.functional.grid_sample, align_corners=True), (None, 0))
        seconds = first_call(partial(look_up, heights, points))
        print(f"four bilinear look-ups in {heights.numel():,} entries: first call {seconds}")


def policy(model):
    sizes = zip((48, 512, 256, 128), (512, 256, 128, 12), strict=True)
    network = nn.Sequential(*(x for pair in sizes for x in (nn.Linear(*pair), nn.SiLU())))[:-1]

    def step(state, _):
        q, v, action = state
        action = network(torch.cat([q[..., 1:], v, action], -1))
        v = v + DT * rbd.aba(model, q, v, nn.functional.pad(action, (6, 0)))
        return (rbd.integrate(model, q, DT * v), v, action), None

    def plain(*state):
        return rbd.scan(step, state, None, 20)[0][0]

    state = model.sample(256), torch.zeros(256, 18), torch.zeros(256, 12)
    both = [partial(function, *state) for function in (rbd.fuse(plain), plain)]
    with torch.no_grad():
        compare("256 Go2s under a 48-512-256-128-12 policy, 20 steps", *both, "unfused")
        torch.testing.assert_close(*(call() for call in both), atol=1e-4, rtol=0)
    both = [lambda call=call: call().sum().backward() for call in both]
    compare("the same with the weights' gradients", *both, "unfused")


def main(folder):
    torch.manual_seed(0)
    print(f"{torch.get_num_threads()} threads")
    with tempfile.TemporaryDirectory() as os.environ["TORCHRBD_CACHE_DIR"]:
        arm = load(Path(folder), "xarm7")
        rollouts(arm)
        mppi(arm)
        tables()
        policy(load(Path(folder), "go2"))


if __name__ == "__main__":
    main(*sys.argv[1:])
