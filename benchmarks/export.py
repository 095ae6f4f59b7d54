"""Time one call of exported C beside Pinocchio's, as CasADi generates it.

CASADI_PYTHON=... python benchmarks/export.py go2.urdf --floating-base
"""

import argparse
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import torch
from suite.peers.generated import CASADI_CALL, batched, generate
from suite.timing import median_call

import torchrbd as rbd

SAMPLES, ROUNDS = 1024, 15


def exported(function, example):
    with tempfile.TemporaryDirectory() as folder:
        stem = Path(folder, "ours")
        rbd.export_c(function, example, stem)
        header, source = (stem.with_suffix(x).read_text() for x in (".h", ".c"))
    return source.replace('#include "ours.h"', header)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("urdf")
    parser.add_argument("--floating-base", action="store_true")
    options = parser.parse_args()
    torch.manual_seed(0)
    model = rbd.load(options.urdf, floating_base=options.floating_base, mimic=False)
    q = model.sample(SAMPLES, dtype=torch.float64)
    state = [x.numpy() for x in (q, *torch.randn(2, SAMPLES, model.nv, dtype=q.dtype))]
    sizes = [x.shape[1] for x in state], [(model.nv,)]

    print("| | exported (µs) | generated Pinocchio (µs) | speed-up |\n|---|---|---|---|")
    for name in ("rnea", "aba"):
        ours = exported(partial(getattr(rbd, name), model), [x[0] for x in state])
        theirs = generate(options.urdf, name, model.link_names[0], options.floating_base)
        calls = [
            partial(batched(source, call, *sizes, threads=1), *state)
            for source, call in (
                (ours, "ours(inputs[0], inputs[1], inputs[2], results[0])"),
                (theirs, CASADI_CALL),
            )
        ]
        (got,), (expected,) = (call() for call in calls)
        if not (error := np.abs(got - expected).max() / np.abs(expected).max()) < 1e-10:
            raise SystemExit(f"{name} differs from Pinocchio by {error:.1e}")
        rounds = [[median_call(call, 0.05)[0] for call in calls] for _ in range(ROUNDS)]
        a, b = np.median(rounds, 0) / SAMPLES * 1e6
        print(f"| {name} | {a:.2f} | {b:.2f} | {b / a:.2f} |")


if __name__ == "__main__":
    main()
