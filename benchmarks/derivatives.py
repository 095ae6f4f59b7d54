"""Time the dense derivatives of RNEA and ABA against a loop over Pinocchio's.

python benchmarks/derivatives.py go2.urdf --floating-base
"""

import argparse
from functools import partial
from pathlib import Path

import numpy as np
import pinocchio as pin
import torch

import torchrbd as rbd
from torchrbd.cli.bench import median_seconds

PEERS = {
    rbd.rnea_derivatives: pin.computeRNEADerivatives,
    rbd.aba_derivatives: pin.computeABADerivatives,
}
TOLERANCE = {torch.float32: 1e-3, torch.float64: 1e-10}


def loop(function, model, data, states, results):
    """Pinocchio has no batched call. Its results are views of `data`, so each is copied out."""
    first, second, third = results
    for row, state in enumerate(states):
        first[row], second[row], third[row] = function(model, data, *state)
    return results


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("urdf", type=Path)
    parser.add_argument("--floating-base", action="store_true")
    parser.add_argument("--batch", type=int, default=4096)
    parser.add_argument("--threads", type=int, default=torch.get_num_threads())
    options = parser.parse_args()
    torch.set_num_threads(options.threads)
    torch.manual_seed(0)

    model = rbd.load(options.urdf, floating_base=options.floating_base, mimic=False)
    base = [pin.JointModelFreeFlyer()] * options.floating_base
    peer = pin.buildModelFromUrdf(str(options.urdf), *base)
    if peer.nq != model.nq:
        parser.error("Pinocchio lays out q differently for this robot (a continuous joint?)")
    q = model.sample(options.batch, dtype=torch.float64)
    state = (q, *torch.randn(2, options.batch, model.nv, dtype=torch.float64))
    rows = list(zip(*(x.numpy() for x in state), strict=True))
    results = np.empty((3, options.batch, model.nv, model.nv))

    print(f"{model.name}, batch {options.batch}, {options.threads} threads")
    print("| function | dtype | torchrbd (ms) | Pinocchio's loop (ms) | speed-up |")
    print("|---|---|---|---|---|")
    for function, peer_function in PEERS.items():
        theirs = partial(loop, peer_function, peer, peer.createData(), rows, results)
        peer_seconds = median_seconds(theirs)
        for dtype, tolerance in TOLERANCE.items():
            ours = partial(function, model, *(x.to(dtype) for x in state))
            for got, expected in zip(ours(), results, strict=True):
                error = np.abs(got.numpy() - expected).max() / np.abs(expected).max()
                if not error <= tolerance:
                    raise SystemExit(f"{function.__name__} differs from Pinocchio by {error:.1e}")
            seconds = median_seconds(ours)
            print(
                f"| {function.__name__} | {str(dtype).removeprefix('torch.')} "
                f"| {1e3 * seconds:.2f} | {1e3 * peer_seconds:.1f} | {peer_seconds / seconds:.1f} |"
            )


if __name__ == "__main__":
    with rbd.backend("fused"):
        main()
