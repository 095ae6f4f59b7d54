"""The five algorithms beside Pinocchio on the paper's robots: python benchmarks/core.py FOLDER"""

import statistics
import sys
from functools import partial
from pathlib import Path

import torch
from paper import BATCH, ROBOTS, load

from torchrbd.cli.bench import compare, random_state
from torchrbd.cli.options import Algorithm, as_call
from torchrbd.cli.pinocchio_peer import PinocchioPeer
from torchrbd.cli.timing import median_seconds

SECONDS = 0.5


def main(folder):
    threads = torch.get_num_threads()
    print(f"batch {BATCH}, float64, {threads} threads: µs per call (speed-up over Pinocchio)\n")
    print("| | " + " | ".join(Algorithm) + " |")
    ratios, errors = ({algorithm: [] for algorithm in Algorithm} for _ in range(2))
    for name, frame in ROBOTS.items():
        model, cells = load(folder, name), []
        state = random_state(model, BATCH, torch.float64)
        peer = PinocchioPeer(str(folder / f"{name}.urdf"), model, None, threads)
        for algorithm in Algorithm:
            ours = median_seconds(partial(as_call(algorithm, model, frame), *state), SECONDS)
            theirs = compare(peer, algorithm, model, frame, state, SECONDS)
            ratios[algorithm].append(theirs.seconds / ours)
            errors[algorithm].append(theirs.error)
            cells.append(f"{ours * 1e6:,.0f} ({theirs.seconds / ours:.0f}×)")
        print(f"| {name} | {' | '.join(cells)} |")
    print(
        "| geometric mean | "
        + " | ".join(f"{statistics.geometric_mean(r):.0f}×" for r in ratios.values())
        + " |"
    )
    print(
        "| largest relative error | " + " | ".join(f"{max(e):.0e}" for e in errors.values()) + " |"
    )


if __name__ == "__main__":
    main(Path(sys.argv[1]))
