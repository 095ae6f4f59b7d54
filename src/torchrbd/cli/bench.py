"""`torchrbd bench`."""

import statistics
import time
from collections.abc import Callable
from functools import partial
from typing import Annotated

import numpy as np
import torch
import typer
from torch import Tensor

from torchrbd.api.load import load
from torchrbd.api.toolkit import Model, constants_of
from torchrbd.cli import options
from torchrbd.cli.pinocchio_peer import Floats, NoPeer, PinocchioPeer
from torchrbd.errors import ArgumentError, SingularModelError

MAX_RESULT_BYTES = 4 * 2**30
_HEADINGS = ["algorithm", "µs/call", "samples/s"]
_PEER_HEADINGS = ["Pinocchio µs", "run as", "speed-up", "rel. error"]


def bench(
    robot: options.Robot,
    floating_base: options.FloatingBase = None,
    mimic: options.Mimic = None,
    frame: options.Frame = None,
    batch: Annotated[int, typer.Option(min=1, help="Samples per call.")] = 4096,
    dtype: options.Precision = options.Dtype.float64,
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
    frame = frame or options.deepest_link(model)
    constants_of(model).frame_id(frame)
    setting = f"nv = {model.nv}, batch {batch}, {dtype}, {threads} threads, frame {frame}"
    print(options.printable(f"{model.name}: {setting}"), flush=True)
    state, rows, notes = random_state(model, batch, dtype.to_torch()), [], []
    try:
        peer = PinocchioPeer(robot, model, mimic, threads)
    except NoPeer as reason:
        peer, notes = None, [f"{reason}."]
    for algorithm in options.Algorithm:
        try:
            ours = partial(options.as_call(algorithm, model, frame), *state)
            our_time = median_seconds(ours, seconds)
            rows.append([str(algorithm), f"{our_time * 1e6:,.0f}", f"{batch / our_time:,.0f}"])
            if peer:
                method, theirs = peer.call(algorithm, frame, *(x.double().numpy() for x in state))
                error = _relative_error(ours().numpy(), theirs())
                their_time = median_seconds(theirs, seconds)
                speed_up = f"{their_time / our_time:.1f}×"
                rows[-1] += [f"{their_time * 1e6:,.0f}", method, speed_up, f"{error:.0e}"]
        except (NoPeer, SingularModelError) as reason:
            notes.append(f"{algorithm}: {reason}")
    options.print_table(_HEADINGS + _PEER_HEADINGS if peer else _HEADINGS, rows)
    for note in notes:
        print(options.printable(note))


def random_state(model: Model, batch: int, dtype: torch.dtype) -> list[Tensor]:
    """`q`, `v` and `a`, the same every time."""
    generator = torch.Generator().manual_seed(0)
    rates = torch.randn(2, batch, model.nv, dtype=dtype, generator=generator)
    return [model.sample(batch, dtype=dtype, generator=generator), *rates]


def _relative_error(got: Floats, expected: Floats) -> float:
    """Our largest error, relative to Pinocchio's largest value."""
    error = np.abs(got - expected.reshape(got.shape)).max(initial=0)
    return float(error / (np.abs(expected).max(initial=0) or 1))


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
