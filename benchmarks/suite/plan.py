"""The cells of a run in their order, and the rules that leave some out."""

import importlib.util

from suite.cells import (
    LARGEST_PAPER_BATCH,
    NOT_INSTALLED,
    OVER_BUDGET,
    UNBATCHED,
    UNSUPPORTED,
    Cell,
    left_out,
)

LARGEST_RESULT_BYTES = 2 * 2**30
COMPILED_ALGORITHMS = ("fk", "jacobian", "rnea")
JAX_SMALL_BATCH = 8
RETIMED_PEERS = ("fused", "pinocchio_generated", "pinocchio_threaded", "pinocchio_loop")
RETIMED_SMALL_BATCH = 8


def cells_of(robot, peers, settings):
    """The peers vary fastest, so that the times in a ratio are taken seconds apart."""
    main, largest = settings.main_batch, settings.batches[-1]
    for algorithm in settings.algorithms:
        for dtype in settings.dtypes:
            for batch in (*settings.batches, UNBATCHED):
                for name, entry in peers.items():
                    if batch != UNBATCHED or entry.unbatched:
                        yield Cell(robot.name, name, algorithm, dtype, batch)
                    if name == "fused" and batch in (main, largest):
                        yield Cell(robot.name, name, algorithm, dtype, batch, "floor")
            for name in peers:
                yield Cell(robot.name, name, algorithm, dtype, main, "backward")


def later_rounds(measured, settings):
    """The cells of the main comparison, again: a shared host's speed drifts within seconds."""
    batches = (RETIMED_SMALL_BATCH, settings.main_batch)
    chosen = [
        cell._replace(mode="again")
        for cell in measured
        if cell.mode == "forward" and cell.peer in RETIMED_PEERS and cell.batch in batches
    ]
    return chosen * (settings.rounds - 1)


def cached_cells(robot, settings):
    """The cells in which the fused backend first met each algorithm, for a second process."""
    return [
        Cell(robot.name, "fused", algorithm, settings.dtypes[0], settings.batches[0], "cached")
        for algorithm in settings.algorithms
    ]


def rules(settings):
    """`later_rounds` and `_over_budget` in words."""
    stated = [
        f"The fused backend and Pinocchio are timed in {settings.rounds} rounds at "
        f"{RETIMED_SMALL_BATCH} and {settings.main_batch:,}, and the median round counts.",
        f"No result is larger than {LARGEST_RESULT_BYTES >> 30} GiB.",
    ]
    if settings.full:
        return stated
    main = f"{settings.main_batch:,}"
    return [
        *stated,
        f"Batches above {LARGEST_PAPER_BATCH:,} are for the fused backend only.",
        f"Another peer's batch above {main} is left out if its last batch predicts a call of more "
        f"than {settings.slowest_call:g} s.",
        f"`torch.compile` runs on {settings.compiled_robot} in {settings.dtypes[-1]} at {main}, "
        f"forward, for {', '.join(COMPILED_ALGORITHMS)}.",
        f"JAX compiles again for each batch, so it runs at {JAX_SMALL_BATCH} and {main} only.",
        f"Other libraries' backward passes run in {settings.dtypes[-1]}.",
    ]


def refusal(cell, entry, robot, settings, previous):
    """Why a cell is not tried, or None. `previous` is the series' last timed batch and seconds."""
    if entry.cuda_only and settings.device == "cpu":
        return left_out(UNSUPPORTED, "CUDA only")
    if importlib.util.find_spec(entry.module) is None:
        return left_out(NOT_INSTALLED, f"no module {entry.module}")
    if cell.algorithm not in entry.algorithms:
        return left_out(UNSUPPORTED, "no such call")
    if cell.mode == "backward" and cell.algorithm not in entry.backward:
        return left_out(UNSUPPORTED, "no comparable backward pass")
    if cell.dtype not in entry.dtypes:
        return left_out(UNSUPPORTED, f"no {cell.dtype}")
    reason = _over_budget(cell, entry, robot, settings, previous)
    return left_out(OVER_BUDGET, reason) if reason else None


def _over_budget(cell, entry, robot, settings, previous):
    main, last_dtype = settings.main_batch, settings.dtypes[-1]
    numbers = robot.nv**2 if cell.algorithm == "crba" else 16 + 7 * robot.nv
    if cell.batch * numbers * (8 if cell.dtype == "float64" else 4) > LARGEST_RESULT_BYTES:
        return "the result is too large"
    if settings.full or cell.peer == "fused":
        return None
    if cell.batch > LARGEST_PAPER_BATCH:
        return "this batch is for the fused backend"
    if entry.compiler == "torch" and not (
        (cell.robot, cell.dtype, cell.batch) == (settings.compiled_robot, last_dtype, main)
        and cell.mode == "forward"
        and cell.algorithm in COMPILED_ALGORITHMS
    ):
        return "compiled only with --full"
    if entry.compiler == "jax" and cell.batch not in (JAX_SMALL_BATCH, main):
        return "compiled only with --full"
    if cell.mode == "backward" and not entry.ours and cell.dtype != last_dtype:
        return "only with --full"
    if cell.batch > main and previous:
        batch, seconds = previous
        if seconds * cell.batch / batch > settings.slowest_call:
            return f"a call would take over {settings.slowest_call:g} s"
    return None
