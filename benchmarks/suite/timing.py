"""The time of a call. Unlike `torchrbd.cli.bench`, this loads no PyTorch into a peer's process."""

import statistics
import time

FEWEST_TIMINGS = 3
_SHORTEST_TIMING = 1e-4


def timed(call):
    """The seconds that one call takes, and its result."""
    start = time.perf_counter()
    result = call()
    return time.perf_counter() - start, result


def median_call(call, budget):
    """The median seconds per call over `budget` seconds, and the number of calls made.

    Short calls are timed in groups, so that the clock's own cost does not count.
    """
    times, calls, group = [], 0, 1
    end = time.perf_counter() + budget
    while len(times) < FEWEST_TIMINGS or time.perf_counter() < end:
        start = time.perf_counter()
        for _ in range(group):
            call()
        times.append((time.perf_counter() - start) / group)
        calls += group
        group = max(1, int(_SHORTEST_TIMING / times[-1]))
    return statistics.median(times), calls
