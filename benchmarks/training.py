"""What gradients, parameters, `fuse` and a first call cost: python benchmarks/training.py FOLDER"""

import os
import subprocess
import sys
import tempfile
import timeit
from functools import partial
from pathlib import Path

import torch
from paper import BATCH, load

import torchrbd as rbd
from torchrbd.cli.bench import median_seconds, random_state

FIRST_CALLS = """
import sys, time, torch, torchrbd as rbd
model = rbd.load(sys.argv[1], floating_base=True)
q, v = model.sample(4096, dtype=torch.float64), torch.zeros(4096, model.nv, dtype=torch.float64)
start = time.perf_counter()
rbd.aba(model, q, v, v)
print(time.perf_counter() - start)
"""


def report(label, call, baseline):
    ours, theirs = median_seconds(call, 1), median_seconds(baseline, 1)
    print(f"{label}: {ours * 1e6:,.0f} µs / {theirs * 1e6:,.0f} µs = {ours / theirs:.2f}")


def gradients(model, dtype):
    state = random_state(model, BATCH, dtype)
    tracked, seed = [x.clone().requires_grad_() for x in state], torch.randn_like(state[1])
    report(
        f"Go2 aba, {dtype}, forward and backward / forward",
        lambda: torch.autograd.grad(rbd.aba(model, *tracked), tracked, seed),
        partial(rbd.aba, model, *state),
    )


def masses(model, dtype):
    state = random_state(model, BATCH, dtype)
    mass = (model.mass * (0.5 + torch.rand(BATCH, len(model.mass)))).to(dtype)
    for function in (rbd.rnea, rbd.aba):
        report(
            f"Go2 {function.__name__}, {dtype}, replace with per-environment masses / constant",
            lambda function=function: function(model.replace(mass=mass), *state),
            partial(function, model, *state),
        )


def controller(model, q, v, target):
    """Operational-space control of a pose. It works on a batch as well as on one sample."""
    pose, jacobian = rbd.forward_kinematics(model, q, "link7"), rbd.jacobian(model, q, "link7")
    turn = 0.5 * torch.linalg.cross(pose[..., :3, :3], target[..., :3, :3], dim=-2).sum(-1)
    error = torch.cat([target[..., :3, 3] - pose[..., :3, 3], turn], -1)
    mobility = jacobian @ torch.linalg.solve(rbd.crba(model, q), jacobian.mT)
    damped = mobility + 1e-2 * torch.eye(6, dtype=q.dtype)
    force = torch.linalg.solve(damped, 100 * error[..., None] - 20 * jacobian @ v[..., None])
    return (jacobian.mT @ force)[..., 0] + rbd.rnea(model, q, v, torch.zeros_like(v))


def fusion(model, dtype):
    q, v, _ = random_state(model, BATCH, torch.float64)
    state, kernel = (q, v, rbd.forward_kinematics(model, q.flip(0), "link7")), rbd.fuse(controller)
    # Compared in float64: near singular poses, float32 blurs both versions alike.
    torch.testing.assert_close(kernel(model, *state), controller(model, *state))
    unfused, fused = (
        partial(f, model, *(x.to(dtype) for x in state)) for f in (controller, kernel)
    )
    report(f"xArm7 operational-space controller, {dtype}, unfused / fused", unfused, fused)


def small_call(model, dtype):
    state = random_state(model, 8, dtype)
    fused = rbd.fuse(lambda q, v, a: rbd.rnea(model, q, v, a))
    label = f"xArm7 rnea at 8, {dtype}, fused / plain"
    report(label, partial(fused, *state), partial(rbd.rnea, model, *state))


def busy_machine(model):
    """Another process keeps one core busy."""
    call = partial(rbd.aba, model, *random_state(model, BATCH, torch.float64))
    with subprocess.Popen([sys.executable, "-c", "while True: pass"]) as rival:
        try:
            times = torch.tensor(timeit.repeat(call, number=1, repeat=10_000))
        finally:
            rival.kill()
    mean, rare = 1e3 * times.mean(), 1e3 * times.quantile(0.99)
    print(f"Go2 aba beside a busy process: {mean:.2f} ms, and {rare:.2f} ms at the 99th percentile")


def first_calls(path):
    with tempfile.TemporaryDirectory() as cache:
        command, environment = (
            [sys.executable, "-c", FIRST_CALLS, path],
            os.environ | {"TORCHRBD_CACHE_DIR": cache},
        )
        cold, warm = (float(subprocess.check_output(command, env=environment)) for _ in range(2))
    print(f"G1 aba, first call: {cold:.2f} s, and {warm:.2f} s from the disk cache")


def main(folder):
    print(f"batch {BATCH}, {torch.get_num_threads()} threads")
    for dtype in (torch.float32, torch.float64):
        gradients(load(folder, "go2"), dtype)
        masses(load(folder, "go2"), dtype)
        fusion(load(folder, "xarm7"), dtype)
        small_call(load(folder, "xarm7"), dtype)
    first_calls(folder / "g1_23dof.urdf")
    busy_machine(load(folder, "go2"))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
