"""`torchrbd bench`."""

import statistics
import time
from collections.abc import Callable
from functools import partial
from typing import Annotated, NamedTuple

import numpy as np
import torch
import typer
from torch import Tensor

from torchrbd.api.load import load
from torchrbd.api.toolkit import Model, constants_of
from torchrbd.cli.options import (
    Algorithm,
    Dtype,
    FloatingBase,
    Frame,
    Mimic,
    Precision,
    Robot,
    as_call,
    deepest_link,
    print_table,
    printable,
)
from torchrbd.cli.pinocchio_peer import NoPeer, PinocchioPeer
from torchrbd.errors import ArgumentError, SingularModelError

MAX_RESULT_BYTES = 4 * 2**30
_HEADINGS = [
    "algorithm",
    "µs/call",
    "samples/s",
    "Pinocchio µs",
    "run as",
    "speed-up",
    "rel. error",
]


class Comparison(NamedTuple):
    method: str
    seconds: float
    error: float


def bench(
    robot: Robot,
    floating_base: FloatingBase = None,
    mimic: Mimic = None,
    frame: Frame = None,
    batch: Annotated[int, typer.Option(min=1, help="Samples per call.")] = 4096,
    dtype: Precision = Dtype.float64,
    seconds: Annotated[
        float, typer.Option(min=0, max=600, help="Time spent on each figure.")
    ] = 0.5,
) -> None:
    """Time the five core algorithms on the CPU, beside Pinocchio where it is installed."""
    model, threads = load(robot, floating_base=floating_base, mimic=mimic), torch.get_num_threads()
    if 8 * batch * max(model.nv, 6) ** 2 > MAX_RESULT_BYTES:
        raise ArgumentError(
            f"--batch {batch} would need over {MAX_RESULT_BYTES >> 30} GiB for one result."
        )
    frame, state = frame or deepest_link(model), random_state(model, batch, dtype.to_torch())
    constants_of(model).frame_id(frame)
    setting = f"nv = {model.nv}, batch {batch}, {dtype}, {threads} threads, frame {frame}"
    print(printable(f"{model.name}: {setting}"), flush=True)
    rows, notes = [], []
    try:
        peer = PinocchioPeer(robot, model, mimic, threads)
    except NoPeer as reason:
        peer, notes = None, [f"{reason}."]
    for algorithm in Algorithm:
        try:
            ours = median_seconds(partial(as_call(algorithm, model, frame), *state), seconds)
            rows.append([str(algorithm), f"{ours * 1e6:,.0f}", f"{batch / ours:,.0f}"])
            if peer:
                method, theirs, error = compare(peer, algorithm, model, frame, state, seconds)
                rows[-1] += [
                    f"{theirs * 1e6:,.0f}",
                    method,
                    f"{theirs / ours:.1f}×",
                    f"{error:.0e}",
                ]
        except (NoPeer, SingularModelError) as reason:
            notes.append(f"{algorithm}: {reason}")
    print_table(_HEADINGS if peer else _HEADINGS[:3], rows)
    for note in notes:
        print(printable(note))


def random_state(model: Model, batch: int, dtype: torch.dtype) -> list[Tensor]:
    """`q`, `v` and `a`, the same every time."""
    generator = torch.Generator().manual_seed(0)
    rates = torch.randn(2, batch, model.nv, dtype=dtype, generator=generator)
    return [model.sample(batch, dtype=dtype, generator=generator), *rates]


def compare(
    peer: PinocchioPeer,
    algorithm: Algorithm,
    model: Model,
    frame: str,
    state: list[Tensor],
    seconds: float,
) -> Comparison:
    """Pinocchio's time in float64, and our largest error relative to its largest value."""
    method, call = peer.call(algorithm, frame, *(x.double().numpy() for x in state))
    got = as_call(algorithm, model, frame)(*state).numpy()
    expected = call().reshape(got.shape)
    error = np.abs(got - expected).max(initial=0) / (np.abs(expected).max(initial=0) or 1)
    return Comparison(method, median_seconds(call, seconds), float(error))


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
