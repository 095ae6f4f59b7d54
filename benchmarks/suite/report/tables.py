"""The report's sections, each a function from results to Markdown."""

from itertools import pairwise
from textwrap import shorten

from suite.cells import ERROR, NOT_INSTALLED, OK, OVER_BUDGET, UNBATCHED, UNSUPPORTED, WRONG
from suite.measure import TOLERANCES
from suite.report.text import NAMES, NONE, number, pair, scaled, table, times
from suite.settings import LONGER_FOR_TABLES
from suite.timing import FEWEST_TIMINGS

# A kernel counts as limited by bandwidth if moving its data alone takes this share of its time.
BANDWIDTH_BOUND = 0.5
_MARKS = {UNSUPPORTED: NONE, NOT_INSTALLED: NONE, OVER_BUDGET: "·", WRONG: "wrong", ERROR: "error"}
_LEGEND = f"{NONE} is a case that the peer cannot run, and · one left out to save time."


def method(results):
    machine, settings = results.machine, results.settings
    versions = ", ".join(f"{name} {version}" for name, version in machine["versions"].items())
    gpu = f" and {machine['gpu']}, with Pinocchio and MuJoCo on the CPU" if machine["gpu"] else ""
    robots = ", ".join(
        f"{name} (nv = {r['nv']}, {'floating' if r['floating'] else 'fixed'}, `{r['frame']}`)"
        for name, r in results.robots.items()
    )
    limits = " and ".join(f"{TOLERANCES[dtype]:g} in {dtype}" for dtype in settings.dtypes)
    points = [
        f"{machine['cpu']} with {machine['vector_bits']}-bit vectors{gpu}. "
        f"Threads: {settings.threads}. {machine['system']}, {versions}.",
        f"Robots: {robots}. FK and the Jacobian are of that frame; the combined call is both and "
        "RNEA.",
        f"A time is the median call over {settings.seconds:g} s "
        f"({settings.seconds * LONGER_FOR_TABLES:g} s forward at {results.batch:,} and "
        f"unbatched), and over at least {FEWEST_TIMINGS} calls. Each peer has its own "
        "process, and its inputs and results stay in its own convention; for "
        "Pinocchio's loop they are lists of rows.",
        f"A case is timed only if its answer is Pinocchio's to within {limits}.",
        " ".join(results.rules),
    ]
    return "\n".join(f"- {point}" for point in points)


def _times_of(results, algorithm):
    rows = []
    for peer in results.peers:
        by_dtype = [results.row(peer, algorithm, dtype) for dtype in results.settings.dtypes]
        if _was_tried(results, by_dtype):
            ratios = [_over_fused(results, cells) for cells in by_dtype]
            cells = [_entry(results, cells, 1e6) for cells in zip(*by_dtype, strict=True)]
            rows.append([results.label(peer), *cells, pair(map(times, ratios))])
    return table([NAMES[algorithm], *results.robots, "over fused"], rows)


def per_algorithm(results):
    introduction = (
        f"In µs, {_dtypes(results)}. The last column is the geometric mean of the peer's time over "
        f"the fused backend's at equal precision, on the robots that it ran. {_LEGEND}"
    )
    return "\n\n".join(
        [introduction, *(_times_of(results, a) for a in results.settings.algorithms)]
    )


def unbatched(results):
    def entry(peer, algorithm):
        rows = (results.row(peer, algorithm, d, UNBATCHED) for d in results.settings.dtypes)
        return pair(scaled(results.mean(row), 1e6) for row in rows)

    introduction = f"In µs, {_dtypes(results)}: geometric means, with `q` of shape `(nq,)`."
    return f"{introduction}\n\n{_by_peer(results, entry)}"


def accuracy(results):
    worst = {}
    for cell in results.cells:
        if cell.mode == "forward" and (error := results.value(cell, "error")) is not None:
            key = (cell.peer, cell.algorithm, cell.dtype)
            worst[key] = max(worst.get(key, 0), error)

    def entry(peer, algorithm):
        if peer.startswith("pinocchio"):
            return NONE
        errors = (worst.get((peer, algorithm, dtype)) for dtype in results.settings.dtypes)
        return pair(NONE if error is None else f"{error:.0e}" for error in errors)

    introduction = (
        "The largest difference from Pinocchio's float64 over the largest value, in any timed "
        f"case, {_dtypes(results)}. Gradients are checked against central differences of its "
        "answers."
    )
    return f"{introduction}\n\n{_by_peer(results, entry)}"


def backward(results):
    def entry(peer, algorithm):
        rows = (results.row(peer, algorithm, d, mode="backward") for d in results.settings.dtypes)
        return pair(_mean_or_mark(results, row, 1e6) for row in rows)

    def cost(algorithm, dtype):
        rows = (results.row("fused", algorithm, dtype, mode=m) for m in ("backward", "forward"))
        return times(results.ratio(*rows))

    costs = [pair(cost(a, d) for d in results.settings.dtypes) for a in results.settings.algorithms]
    introduction = (
        f"A call and its gradient by every input at a batch of {results.batch:,}, in µs, "
        f"{_dtypes(results)}: geometric means, for peers that ran every robot."
    )
    return f"{introduction}\n\n{_by_peer(results, entry, ['fused, over its forward', *costs])}"


def first_call(results):
    first = {}
    for cell in results.cells:  # in the order in which they were measured
        if seconds := results.value(cell, "first_seconds"):
            first.setdefault((cell.peer, cell.algorithm, cell.mode), {}).setdefault(
                cell.robot, seconds
            )

    def entry(peer, algorithm, mode="forward"):
        seconds = first.get((peer, algorithm, mode), {}).values()
        return scaled(max(seconds, default=None), 1e3)

    extra = [
        [label, *(entry("fused", algorithm, mode) for algorithm in results.settings.algorithms)]
        for label, mode in (("fused, from disk", "cached"), ("fused, first backward", "backward"))
    ]
    introduction = (
        "In ms, for the slowest robot: each algorithm's first call in the peer's process, with "
        "empty caches. The first column includes the library's own start-up. From disk is a second "
        "process that finds the first one's kernels."
    )
    return f"{introduction}\n\n{_by_peer(results, entry, *extra)}"


def memory(results):
    def entry(peer, algorithm, mode="forward"):
        def largest(dtype):
            cells = results.row(peer, algorithm, dtype, mode=mode)
            peaks = [results.value(cell, "peak_bytes") for cell in cells]
            return None if None in peaks else max(peaks)

        return pair(scaled(largest(dtype), 1e-6) for dtype in results.settings.dtypes)

    algorithms = results.settings.algorithms
    extra = [
        [
            f"{peer}, with backward",
            *(entry(peer, algorithm, "backward") for algorithm in algorithms),
        ]
        for peer in ("fused", "torch")
    ]
    introduction = (
        f"In MB, {_dtypes(results)}, at a batch of {results.batch:,}: the most that one call adds "
        "to the memory in use, with its workspace and results, for peers that ran every robot."
    )
    return f"{introduction}\n\n{_by_peer(results, entry, *extra)}"


def scaling(results):
    largest = results.settings.batches[-1]
    if largest == results.batch:
        return "No larger batch was measured."

    def entry(cell):
        ratio = results.ratio([cell], [cell._replace(batch=results.batch)])
        if ratio is None:
            return NONE
        floor = results.value(cell._replace(mode="floor"), "memory_seconds") or 0
        bound = floor >= BANDWIDTH_BOUND * results.value(cell)
        return times(ratio * results.batch / largest) + "†" * bound

    introduction = (
        f"The fused backend's time per sample at {largest:,} over that at {results.batch:,}, "
        f"{_dtypes(results)}. † is bandwidth-bound: reading the inputs and filling fresh results "
        f"alone takes at least {BANDWIDTH_BOUND:.0%} of the call's time."
    )
    return f"{introduction}\n\n{_by_robot(results, entry, largest)}"


def floors(results):
    def entry(cell):
        floor = cell._replace(mode="floor")
        seconds, kind = max(
            (results.value(floor, field) or 0, kind)
            for field, kind in (("arithmetic_seconds", "a"), ("memory_seconds", "m"))
        )
        taken = results.value(cell)
        return f"{times(taken / seconds)} {kind}" if taken and seconds else NONE

    rates = {c.dtype: results.value(c, "peak_rate") for c in results.cells if c.mode == "floor"}
    rates = pair(scaled(rates.get(dtype), 1e-9) for dtype in results.settings.dtypes)
    arithmetic = (
        "The arithmetic floor (a) is the kernel's instructions, with a sine and cosine as 25, at "
        f"the measured peak of {rates} billion multiply-adds a second."
        if results.settings.device == "cpu"
        else "A GPU's arithmetic floor is not measured."
    )
    introduction = (
        f"Each fused call's time at {results.batch:,} over the higher of its two floors, "
        f"{_dtypes(results)}. {arithmetic} The memory floor (m) is PyTorch's time to read the "
        "inputs and fill fresh results."
    )
    return f"{introduction}\n\n{_by_robot(results, entry, results.batch)}"


def growth(results):
    def slope(a, b):
        return number((b["count"] - a["count"]) / (b["joints"] - a["joints"]))

    series = {}
    for count in results.operations:
        series.setdefault((count["algorithm"], count["shape"]), []).append(count)
    rows = [
        [
            f"{NAMES[algorithm]}, {shape}",
            *(f"{count['count']:,}" for count in counts),
            ", ".join(slope(a, b) for a, b in pairwise(counts)),
        ]
        for (algorithm, shape), counts in series.items()
    ]
    return table(["joints", *map(str, results.settings.joints), "per added joint"], rows)


def omissions(results):
    """Every reason but the rules that the method states."""
    reasons = {peer: {} for peer in results.peers}
    for cell, record in results.cells.items():
        status = record["status"]
        if status not in (OK, OVER_BUDGET):
            why = status if status == WRONG else f"{status}, {shorten(record['reason'], 90)}"
            why += " in the backward pass" * (status in (WRONG, ERROR) and cell.mode == "backward")
            reasons[cell.peer].setdefault(why, []).append(cell)
    lines = [
        f"- {results.label(peer)}: "
        + "; ".join(why + _where(results, cells) for why, cells in found.items())
        for peer, found in reasons.items()
        if found
    ]
    return "\n".join(["`results.json` gives the reason for every case that has no time.\n", *lines])


def _where(results, cells):
    """The algorithms and the robots of one peer's cells, unless they are all that it runs."""
    algorithms = dict.fromkeys(cell.algorithm for cell in cells)
    robots = dict.fromkeys(cell.robot for cell in cells)
    timed = {c.algorithm for c in results.cells if c.peer == cells[0].peer and results.value(c)}
    parts = []
    if algorithms.keys() != timed and len(algorithms) < len(results.settings.algorithms):
        parts.append(", ".join(map(NAMES.get, algorithms)))
    if len(robots) < len(results.robots):
        parts.append(", ".join(robots))
    return f" ({': '.join(parts)})" if parts else ""


def _dtypes(results):
    return " / ".join(results.settings.dtypes)


def _status(results, cell):
    return results.cells.get(cell, {}).get("status", OVER_BUDGET)


def _was_tried(results, rows):
    return any(_status(results, cell) in (OK, WRONG, ERROR) for row in rows for cell in row)


def _entry(results, cells, factor):
    return pair(_mean_or_mark(results, [cell], factor) for cell in cells)


def _mean_or_mark(results, cells, factor):
    if (mean := results.mean(cells)) is not None:
        return number(mean * factor)
    statuses = {_status(results, cell) for cell in cells}
    return next(_MARKS[s] for s in (WRONG, ERROR, *_MARKS) if s in statuses)


def _over_fused(results, cells):
    cells = [cell for cell in cells if results.value(cell)]
    return results.ratio(cells, [cell._replace(peer="fused") for cell in cells])


def _by_peer(results, entry, *extra_rows):
    algorithms = results.settings.algorithms
    rows = [[results.label(peer), *(entry(peer, a) for a in algorithms)] for peer in results.peers]
    rows = [row for row in (*rows, *extra_rows) if set("".join(row[1:])) - set(f"{NONE}· /")]
    return table(["", *(NAMES[algorithm] for algorithm in algorithms)], rows)


def _by_robot(results, entry, batch):
    def entries(algorithm):
        rows = (results.row("fused", algorithm, dtype, batch) for dtype in results.settings.dtypes)
        return [pair(map(entry, cells)) for cells in zip(*rows, strict=True)]

    rows = [[NAMES[algorithm], *entries(algorithm)] for algorithm in results.settings.algorithms]
    return table(["", *results.robots], rows)
