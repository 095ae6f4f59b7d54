"""Time both backends on a GPU: python benchmarks/gpu.py [FOLDER with the paper's robots]

`call` is the wall-clock time per call when calls are queued back to back, Python included.
`replay` is the same work from a CUDA graph: the card's time alone. `gradient` is a call and its
backward pass, in float32.
"""

import math
import sys
import time
from functools import partial

import torch
from paper import BATCH, models

import torchrbd as rbd


def microseconds(call, repeats):
    def once():
        torch.cuda.synchronize()
        start = time.perf_counter()
        for _ in range(repeats):
            call()
        torch.cuda.synchronize()
        return (time.perf_counter() - start) / repeats * 1e6

    return sorted(once() for _ in range(5))[2]


def replayed(call, repeats=50):
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        for _ in range(repeats):
            call()
    return microseconds(graph.replay, 4) / repeats


def with_gradient(function, model, q, *arguments):
    q = q.detach().requires_grad_()
    seed = torch.ones_like(function(model, q, *arguments))
    return lambda: torch.autograd.grad(function(model, q, *arguments), q, seed)


def main(folder=None):
    print(f"{torch.cuda.get_device_name()}, batch {BATCH}, µs")
    print(f"{'':48}{'fused call':>12}{'replay':>10}{'gradient':>10}{'torch call':>12}")
    for name, (model, frame) in models(folder).items():
        for dtype in (torch.float32, torch.float64):
            q = model.sample(BATCH, dtype=dtype, device="cuda")
            v, a = (torch.randn(BATCH, model.nv, dtype=dtype, device="cuda") for _ in range(2))
            rest = {
                rbd.forward_kinematics: [frame],
                rbd.jacobian: [frame],
                rbd.rnea: [v, a],
                rbd.crba: [],
                rbd.aba: [v, a],
            }
            for function, arguments in rest.items():
                call = partial(function, model, q, *arguments)
                with rbd.backend("fused"):
                    fused, replay = microseconds(call, 200), replayed(call)
                    both = math.nan
                    if dtype == torch.float32:
                        both = microseconds(with_gradient(function, model, q, *arguments), 50)
                with rbd.backend("torch"):
                    plain = microseconds(call, 3)
                print(
                    f"{name:18}{function.__name__:20}{str(dtype)[6:]:10}{fused:12.1f}{replay:10.1f}"
                    f"{both:10.1f}{plain:12.0f}"
                )


if __name__ == "__main__":
    if not torch.cuda.is_available():
        sys.exit("This benchmark needs an NVIDIA GPU.")
    main(*sys.argv[1:2])
