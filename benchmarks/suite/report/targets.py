"""The project's speed targets, beside what was measured."""

import itertools

import paper

from suite.cells import MAIN_BATCH, UNBATCHED, Cell
from suite.report import text
from suite.report.text import NAMES, times

# Speed-ups over Pinocchio's float64 with AVX-512, for ours in float64 and in float32.
OVER_PINOCCHIO = {
    "rnea": ("pinocchio_threaded", 45, 90),
    "aba": ("pinocchio_threaded", 35, 70),
    "fk": ("pinocchio_loop", 150, 250),
    "jacobian": ("pinocchio_loop", 64, 120),
    "crba": ("pinocchio_loop", 35, 70),
}
OVER_BARD = {"rnea": 2, "crba": 2, "aba": 2, "fk": 1, "jacobian": 1}
SINGLE_CALL = 5
FASTEST_FROM = 8
SCALING, LARGE_BATCH = 2, 262144
# A kernel counts as limited by bandwidth if moving its data alone takes this share of its time.
BANDWIDTH_BOUND = 0.5
LINEAR_WITHIN = 1.1
_EXAMPLES = 4


def table(results):
    rows = [
        [name, wanted, measured or text.NONE, _verdict(met)]
        for name, wanted, measured, met in checks(results)
    ]
    settings, notes = results.settings, []
    if results.machine["vector_bits"] < 512:
        notes.append("The targets against Pinocchio are halved, since this CPU has no AVX-512.")
    if (set(results.robots), settings.threads, settings.device) != (set(paper.ROBOTS), 2, "cpu"):
        notes.append(
            "The targets are set for the paper's five robots on two CPU threads, unlike this run."
        )
    introduction = f"Ratios are geometric means over the robots at a batch of {MAIN_BATCH:,}."
    return f"{' '.join([introduction, *notes])}\n\n" + text.table(
        ["target", "wanted", "measured", ""], rows
    )


def checks(results):
    """Each target's name, wanted and measured value, and whether it is met (None: unknown)."""
    yield from _over_pinocchio(results)
    yield _single_call(results)
    yield _fastest(results)
    yield from _over_bard(results)
    yield _scaling(results)
    yield _linearity(results)


def growth_per_sample(results, cell):
    """A large batch's time per sample over the main batch's, and whether bandwidth limits it."""
    ratio = results.ratio([cell], [cell._replace(batch=results.batch)])
    if ratio is None:
        return None, False
    floor = results.value(cell._replace(mode="floor"), "memory_seconds") or 0
    return ratio * results.batch / cell.batch, floor >= BANDWIDTH_BOUND * results.value(cell)


def slopes(counts):
    """Operations per added joint, between neighbouring sizes."""
    return [
        (b["count"] - a["count"]) / (b["joints"] - a["joints"])
        for a, b in itertools.pairwise(counts)
    ]


def counts_by_series(results):
    series = {}
    for count in results.operations:
        series.setdefault((count["algorithm"], count["shape"]), []).append(count)
    return series


def _verdict(met):
    return "not measured" if met is None else "met" if met else "**missed**"


def _at_least(name, ratio, wanted):
    return name, f"≥ {wanted:g}×", times(ratio), None if ratio is None else ratio >= wanted


def _over_pinocchio(results):
    share = 1 if results.machine["vector_bits"] >= 512 else 0.5
    for algorithm, (peer, *wanted) in OVER_PINOCCHIO.items():
        theirs = results.row(peer, algorithm, "float64", MAIN_BATCH)
        for dtype, factor in zip(("float64", "float32"), wanted, strict=True):
            ratio = results.ratio(theirs, results.row("fused", algorithm, dtype, MAIN_BATCH))
            how = "threaded call" if peer == "pinocchio_threaded" else "loop"
            name = f"{NAMES[algorithm]} in {dtype} over Pinocchio's {how} in float64"
            yield _at_least(name, ratio, factor * share)


def _single_call(results):
    ours = Cell("go2", "fused", "rnea", "float64", UNBATCHED)
    ratio = results.ratio([ours], [ours._replace(peer="pinocchio_loop")])
    met = None if ratio is None else ratio <= SINGLE_CALL
    return "One Go2 RNEA call's time over Pinocchio's", f"≤ {SINGLE_CALL}×", times(ratio), met


def _fastest(results):
    """Against other libraries at equal precision. A cell where only they have a time is lost."""
    best = {}
    for cell in results.cells:
        ours, seconds = cell._replace(peer="fused"), results.value(cell)
        rival = seconds and not results.peers[cell.peer]["ours"] and cell.batch >= FASTEST_FROM
        if rival and ours in results.cells:
            best[ours] = min(best.get(ours, (seconds, cell.peer)), (seconds, cell.peer))
    leads = {cell: s / (results.value(cell) or float("inf")) for cell, (s, _) in best.items()}
    lost = sorted((cell for cell in leads if leads[cell] < 1), key=leads.get)
    measured = leads and f"{len(leads) - len(lost)} of {len(leads)}"
    if leads:
        worst = min(leads, key=leads.get)
        measured += (
            f"; at worst {times(leads[worst])} the speed of {results.label(best[worst][1])} "
            f"({_named(worst)}, batch {worst.batch:,})"
        )
    name = f"Fastest at equal precision, from a batch of {FASTEST_FROM}"
    return name, "every cell", measured, not lost if leads else None


def _over_bard(results):
    for algorithm, wanted in OVER_BARD.items():
        ratios = [
            results.ratio(*(results.row(p, algorithm, d, MAIN_BATCH) for p in ("bard", "torch")))
            for d in results.settings.dtypes
        ]
        name = (
            f"Torch backend's {NAMES[algorithm]} over bard, {' / '.join(results.settings.dtypes)}"
        )
        met = min(ratios) >= wanted if all(ratios) else None
        yield name, f"≥ {wanted}×", text.pair(map(times, ratios)), met


def _scaling(results):
    cells = [
        cell
        for cell in results.cells
        if (cell.peer, cell.batch, cell.mode) == ("fused", LARGE_BATCH, "forward")
    ]
    found = {cell: growth_per_sample(results, cell) for cell in cells}
    found = {cell: value for cell, value in found.items() if value[0] is not None}
    name = f"Time per sample from {MAIN_BATCH:,} to {LARGE_BATCH:,}"
    wanted = f"≤ {SCALING}×, or bandwidth-bound"
    if not found or results.batch != MAIN_BATCH:
        return name, wanted, None, None
    over = [cell for cell, (ratio, _) in found.items() if ratio > SCALING]
    missed = [cell for cell in over if not found[cell][1]]
    measured = f"{len(found) - len(over)} of {len(found)} within {SCALING}×"
    measured += f", {len(over) - len(missed)} more bandwidth-bound" if over else ""
    measured += "".join(f"; {times(found[c][0])} for {_named(c)}" for c in missed[:_EXAMPLES])
    return name, wanted, measured, not missed if missed or len(found) == len(cells) else None


def _linearity(results):
    series = [s for s in map(slopes, counts_by_series(results).values()) if len(s) > 1]
    ratio = max((max(s) / s[0] for s in series), default=None)
    return (
        "RNEA's and ABA's operations per added joint, largest over first",
        f"≤ {LINEAR_WITHIN}×",
        ratio and f"{ratio:.2f}×",
        None if ratio is None else ratio <= LINEAR_WITHIN,
    )


def _named(cell):
    mode = " backward" if cell.mode == "backward" else ""
    return f"{cell.robot} {NAMES[cell.algorithm]}{mode}, {cell.dtype}"
