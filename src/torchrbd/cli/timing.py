"""Wall-clock timing for the benchmarks."""

import statistics
import time
from collections.abc import Callable


def median_seconds(call: Callable[[], object], budget: float = 0.5) -> float:
    """The median time of a call, over at least three calls or `budget` seconds, after a warm-up."""
    call()
    times: list[float] = []
    end = time.perf_counter() + budget
    while len(times) < 3 or time.perf_counter() < end:
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return statistics.median(times)
