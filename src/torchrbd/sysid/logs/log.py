"""One run of a robot, joined by time from the tables that hold its signals."""

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray
from scipy.interpolate import CubicSpline

from torchrbd.api.toolkit import Joint
from torchrbd.errors import LogFileError
from torchrbd.sysid import faults
from torchrbd.sysid.logs.columns import TIME, Column, kind_of
from torchrbd.sysid.logs.table import Table
from torchrbd.sysid.parameters import Floats
from torchrbd.sysid.samples import MIN_SAMPLES


@dataclass
class Log:
    """Columns `(samples,)` by role, such as `q_elbow`, at increasing `time` in s from the start.

    `sources` has each role's table, without its numbers and with a row for each sample.
    """

    label: str
    joints: list[Joint]
    time: Floats
    signals: dict[str, Floats]
    sources: dict[str, Table]

    def column(self, role: str) -> Column:
        return self.sources[role].columns[role]

    def where(self, role: str, sample: int | None = None) -> str:
        return self.sources[role].where(role, sample)

    def only(self, kept: NDArray[np.bool_]) -> "Log":
        return replace(
            self,
            time=self.time[kept],
            signals={role: signal[kept] for role, signal in self.signals.items()},
            sources={role: table.only(kept) for role, table in self.sources.items()},
        )


def runs_of(tables: list[Table]) -> list[list[Table]]:
    """A table that repeats a signal of the run so far starts the next one."""
    runs: list[list[Table]] = []
    for table in tables:
        if not runs or any((table.columns.keys() & x.columns.keys()) - {TIME} for x in runs[-1]):
            runs.append([])
        runs[-1].append(table)
    return runs


def joined(tables: list[Table], joints: list[Joint], notes: list[str]) -> Log:
    """At the times of the table with the most positions, where all have samples. Units are SI."""
    label = " + ".join(dict.fromkeys(table.label for table in tables))
    main = max(tables, key=lambda x: [*map(kind_of, x.columns)].count("q"))
    time = main.column(TIME)
    shared = np.logical_and.reduce([_covers(table.column(TIME), time) for table in tables])
    if shared.sum() < max(MIN_SAMPLES, len(time) / 10):
        spans = "; ".join(
            f"{x.label} from {x.column(TIME)[0]:.3f} to {x.column(TIME)[-1]:.3f} s" for x in tables
        )
        raise LogFileError(
            f"These hold different signals, but share too little time to be joined: {spans}. They "
            "need one clock, and the files of one run must follow each other."
        )
    if shared.mean() < 0.95:
        notes.append(
            f"{label}: {1 - shared.mean():.0%} of the samples lack a signal and are left out."
        )
    time, signals, sources = time[shared], {}, {}
    kinds = {f"q_{joint.name}": joint for joint in joints}
    for table in tables:
        own = table.column(TIME)
        nearest = np.searchsorted(own, time)
        source = table._replace(numbers=np.zeros((len(own), 0))).only(nearest)
        is_synchronous = np.array_equal(own[nearest], time)
        # A spline through two samples almost at one time would magnify their noise.
        spaced = np.diff(own, prepend=-np.inf) > faults.usual_step(own) / 4
        for role in table.columns.keys() - {TIME}:
            signal, sources[role] = table.column(role), source
            if is_synchronous:
                signals[role] = signal[nearest]
            elif kind_of(role) == "tau":
                signals[role] = np.interp(time, own, signal)
            else:
                signal = faults.unwrapped(signal, kinds[role]) if role in kinds else signal
                signals[role] = CubicSpline(own[spaced], signal[spaced])(time)
    return Log(label, joints, time - time[0], signals, sources)


def _covers(own: Floats, time: Floats) -> NDArray[np.bool_]:
    """Whether each `time` is one of `own`, or lies between two of them without a gap."""
    after = np.searchsorted(own, time)
    is_bridged = np.concatenate([[False], ~faults.gaps_in(own), [False]])
    covered: NDArray[np.bool_] = is_bridged[after] | (own[after.clip(max=len(own) - 1)] == time)
    return covered
