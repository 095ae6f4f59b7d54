"""Very long chains, as kernels and on the torch backend, at a batch of 256 in float64.

    python benchmarks/chains.py

It starts with an empty kernel cache, and takes several minutes.
"""

import os
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import torch

import torchrbd as rbd
from torchrbd.cli.bench import median_seconds

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from support.robots import chain_urdf


def measure(function, joints):
    model = rbd.load(chain_urdf(joints))
    q = model.sample(256, dtype=torch.float64)
    call = partial(function, model, q, *([] if function is rbd.crba else [0 * q, q]))
    with rbd.backend("fused"):
        start, got = time.perf_counter(), call()
        first, fused = time.perf_counter() - start, median_seconds(call)
    with rbd.backend("torch"):
        expected, plain = call(), median_seconds(call)
    print(
        f"{function.__name__}, {joints:,} joints: first call {first:.0f} s, then "
        f"{1e3 * fused:.1f} ms; torch backend {1e3 * plain:.0f} ms ({plain / fused:.0f}x); "
        f"they differ by {(got - expected).abs().max() / expected.abs().max():.0e}"
    )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as os.environ["TORCHRBD_CACHE_DIR"]:
        for case in ((rbd.rnea, 1000), (rbd.aba, 1000), (rbd.crba, 100)):
            measure(*case)
