"""The report's summary: how torchrbd's times compare with other libraries'."""

from suite.cells import UNBATCHED, Cell
from suite.report.text import NAMES, pair, table, times

# Pinocchio's fastest Python call for each algorithm. It has float64 only.
PINOCCHIO = {
    "fk": "loop",
    "jacobian": "loop",
    "rnea": "threaded",
    "crba": "loop",
    "aba": "threaded",
}
SMALLEST_COMPARED_BATCH = 8


def summary(results):
    dtypes = results.settings.dtypes

    def row(algorithm):
        def cells(peer, dtype):
            return results.row(peer, algorithm, dtype)

        pinocchio = cells(f"pinocchio_{PINOCCHIO[algorithm]}", "float64")
        generated = cells("pinocchio_generated", "float64")
        return [
            NAMES[algorithm],
            PINOCCHIO[algorithm],
            pair(times(results.ratio(pinocchio, cells("fused", d))) for d in dtypes),
            pair(times(results.ratio(generated, cells("fused", d))) for d in dtypes),
            pair(times(results.ratio(cells("bard", d), cells("torch", d))) for d in dtypes),
        ]

    introduction = (
        f"How many times as fast torchrbd is at a batch of {results.batch:,}, in "
        f"{' / '.join(dtypes)}: geometric means over the robots. Pinocchio always runs in float64, "
        "and bard in the same precision as torchrbd."
    )
    headings = ["", "Pinocchio's call", "fused backend over that"]
    headings += ["over generated Pinocchio", "torch backend over bard"]
    rows = [row(algorithm) for algorithm in results.settings.algorithms if algorithm in PINOCCHIO]
    parts = [introduction, table(headings, rows), _single_call(results), _least_speedup(results)]
    return "\n\n".join(filter(None, parts))


def _single_call(results):
    ours = Cell("go2", "fused", "rnea", "float64", UNBATCHED)
    ratio = results.ratio([ours], [ours._replace(peer="pinocchio_loop")])
    return ratio and f"One unbatched RNEA call on go2 takes {times(ratio)} as long as Pinocchio's."


def _least_speedup(results):
    """Against other libraries at equal precision. It is zero where only they have a time."""
    speedups = {}
    for cell in results.cells:
        ours, seconds = cell._replace(peer="fused"), results.value(cell)
        is_rival = not results.peers[cell.peer]["ours"] and cell.batch >= SMALLEST_COMPARED_BATCH
        if seconds and is_rival and ours in results.cells:
            speedups[cell] = seconds / (results.value(ours) or float("inf"))
    if not speedups:
        return None
    cell = min(speedups, key=speedups.get)
    mode = " backward" if cell.mode == "backward" else ""
    return (
        f"At equal precision and batches of {SMALLEST_COMPARED_BATCH} or more, the fused backend "
        f"has at worst {times(speedups[cell])} the speed of another library "
        f"({results.label(cell.peer)}: {cell.robot} {NAMES[cell.algorithm]}{mode}, {cell.dtype}, "
        f"batch {cell.batch:,})."
    )
