"""What can be counted of the CUDA path without a GPU: python benchmarks/launch.py [FOLDER]

It runs on the tests' stand-in. FOLDER has the paper's robots; the default is the built-in ones.
"""

import sys
import time
from functools import partial
from pathlib import Path

import torch
from cuda.bindings import driver as bindings
from paper import BATCH, models

import torchrbd as rbd
from torchrbd.cli.kernel import program_of
from torchrbd.cli.options import Algorithm

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from support import stand_in_gpu
from support.sectors import sector_ratio

ROUNDS, CALLS = 41, 500


def microseconds(calls):
    """The median time of each call. They take turns, since the clock's speed drifts."""

    def once(call):
        start = time.perf_counter()
        for _ in range(CALLS):
            call()
        return (time.perf_counter() - start) / CALLS * 1e6

    return torch.tensor([[*map(once, calls)] for _ in range(ROUNDS)]).median(0).values.tolist()


def host_times(model, driver):
    def rnea(count, device, gradient=False):
        q, v, a = (torch.rand(count, n).to(device) for n in (model.nq, model.nv, model.nv))
        call = partial(rbd.rnea, model, q.requires_grad_(gradient), v, a)
        call()
        return call

    calls = [
        rnea(n, device, gradient)
        for gradient in (False, True)
        for n, device in ((BATCH, stand_in_gpu.DEVICE), (1, "cpu"))
    ]
    driver.is_idle = True
    times = microseconds(calls)
    driver.is_idle = False
    return [f"{gpu:.1f} / {cpu:.1f}" for gpu, cpu in (times[:2], times[2:])]


def main(folder=None):
    driver, robots = stand_in_gpu.install(), models(folder)
    # PyTorch's first operation on a real card leaves its context current.
    bindings.cuCtxPushCurrent(bindings.cuDevicePrimaryCtxRetain(0)[1])
    print("sectors touched, over the least possible: float32 / float64\n")
    print("| | " + " | ".join(Algorithm) + " |")
    for name, (model, frame) in robots.items():
        programs = [program_of(model, algorithm, frame) for algorithm in Algorithm]
        ratios = [
            [sector_ratio(p, x, driver) for x in (torch.float32, torch.float64)] for p in programs
        ]
        print(f"| {name} | " + " | ".join(f"{a:.2f} / {b:.2f}" for a, b in ratios) + " |")

    print(f"\nµs for rnea: {BATCH} samples with a driver that does nothing / one on the CPU\n")
    print("| | plain | recorded by autograd |")
    for name, (model, _) in robots.items():
        print(f"| {name} | {' | '.join(host_times(model, driver))} |")


if __name__ == "__main__":
    with rbd.backend("fused"):
        main(*sys.argv[1:2])
