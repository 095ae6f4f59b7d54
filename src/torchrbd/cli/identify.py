"""`torchrbd identify`."""

import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated

import numpy as np
import typer
from rich.console import Console
from rich.progress import Progress

from torchrbd import sysid
from torchrbd.api.load import load
from torchrbd.api.toolkit import constants_of
from torchrbd.cli.options import Choice, FloatingBase, Mimic, Robot, print_table, printable
from torchrbd.errors import ArgumentError, IdentificationWarning, require, warn
from torchrbd.io.atomic import check_destination, write_atomically
from torchrbd.io.urdf.rewrite import rewritten
from torchrbd.sysid.fitting.fit_diagnostics import with_times
from torchrbd.sysid.fitting.selection import select
from torchrbd.sysid.logs.reader import read_log
from torchrbd.sysid.parameters import values_of
from torchrbd.sysid.reporting.summary import STATUS_KEY, Summary


class AngleUnit(Choice):
    rad = "rad"
    deg = "deg"


class TimeUnit(Choice):
    s = "s"
    ms = "ms"
    us = "us"
    ns = "ns"


def _option(text: str, metavar: str | None = None) -> object:
    return typer.Option(help=text, metavar=metavar, show_default=False)


def identify(
    robot: Robot,
    log: Annotated[Path, typer.Argument(help="A CSV file with time, q_JOINT and tau_JOINT.")],
    out: Annotated[Path | None, _option("Write the fitted URDF here.")] = None,
    report: Annotated[Path | None, _option("Write an HTML report here.")] = None,
    fit: Annotated[
        list[str] | None,
        _option(f"Some of {', '.join(sysid.PARAMETERS)}. Default: all.", "NAME,..."),
    ] = None,
    links: Annotated[list[str] | None, _option("Fit only these links.", "LINK,...")] = None,
    joints: Annotated[list[str] | None, _option("Fit only these joints.", "JOINT,...")] = None,
    column: Annotated[
        list[str] | None, _option("Name a column, as in q_elbow=enc3.", "ROLE=HEADING")
    ] = None,
    lock: Annotated[
        list[str] | None, _option("Hold an unlogged joint, in rad or m.", "JOINT=POSITION")
    ] = None,
    angle_unit: Annotated[AngleUnit | None, _option("For headings without a unit.")] = None,
    time_unit: Annotated[TimeUnit | None, _option("For a heading without a unit.")] = None,
    cutoff: Annotated[float | None, _option("The filter's, in Hz. Default: up to 30.")] = None,
    rest_speed: Annotated[
        float | None, _option("Leave out slower joints' torques. Default: from the log.")
    ] = None,
    prior_width: Annotated[float, typer.Option(help="Above 1, trust the file less.")] = 1.0,
    holdout: Annotated[bool, typer.Option(help="Keep a quarter of the log for testing.")] = True,
    floating_base: FloatingBase = None,
    mimic: Mimic = None,
) -> None:
    """Fit a robot's inertias and friction to a log of its motion and torques."""
    require("scipy", "sysid", "Identification")
    from torchrbd.sysid.logs.signals import motion_of

    if report:
        require("matplotlib", "sysid", "The report")
    _check_outputs(Path(robot), log, out, report)
    model = load(robot, floating_base=floating_base, mimic=mimic, locked_joints=_positions(lock))
    chosen = _names(fit, []), _names(links, model.link_names), _names(joints, model.joint_names)
    # Whatever would fail at the end should fail before the work.
    select(model, values_of(model), *chosen)
    if out:
        rewritten(robot, constants_of(model).description)

    with _collected() as notes:
        _step(f"Reading {log}")
        recording = read_log(log, model, notes, _pairs("--column", column), angle_unit, time_unit)
        motion = motion_of(recording, cutoff, notes)
        del recording
        if rest_speed is not None:
            motion.rest_speed = np.full(model.nv, rest_speed)
        held = motion.held_out() & holdout
        q, v, a, tau = (x[~held] for x in (motion.q, motion.v, motion.a, motion.tau))
        _step(f"Fitting {len(q):,} samples")
        console = Console(stderr=True)
        with Progress(console=console, transient=True, disable=not console.is_terminal) as bar:
            task = bar.add_task("", total=1.0)
            result = sysid.identify(
                model,
                q,
                v,
                a,
                tau,
                chosen[0],
                links=chosen[1],
                joints=chosen[2],
                prior_width=prior_width,
                rest_speed=motion.slowest_to_fit() if rest_speed is None else rest_speed,
                progress=lambda share: bar.update(task, completed=share),
            )
        notes[:] = [with_times(note, motion.time[~held]) for note in notes]

    summary = Summary(model, result, motion, held)
    if out:
        sysid.write_urdf(result.model, robot, out)
        _step(f"Wrote {out}")
    if report:
        from torchrbd.sysid.reporting.report import report as page

        write_atomically(report, page(summary, log.name, notes).encode(errors="replace"))
        _step(f"Wrote {report}")
    print_table(*summary.parameters())
    print(f"\n{STATUS_KEY}\n", *summary.facts(), "", sep="\n")
    print_table(*summary.torque_errors())
    print(f"\n{summary.verdict()}")


@contextmanager
def _collected() -> Iterator[list[str]]:
    """Notes and warnings, kept for the report and shown at the end, after a failure too."""
    notes: list[str] = []
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("always", IdentificationWarning)
            warnings.showwarning = lambda message, *_, **__: notes.append(str(message))
            yield notes
    finally:
        for note in notes:
            warn(printable(note), IdentificationWarning)


def _check_outputs(robot: Path, log: Path, out: Path | None, report: Path | None) -> None:
    """`--out` may replace the robot's file. Nothing else may be overwritten by mistake."""
    taken = {log.resolve(): "the log"}
    for option, path in (("--out", out), ("--report", report)):
        if path:
            if (target := check_destination(path)) in taken:
                raise ArgumentError(f"{option} {path} would overwrite {taken[target]}.")
            taken[target] = "the fitted URDF"
        taken.setdefault(robot.expanduser().resolve(), "the robot's file")


def _names(given: list[str] | None, known: list[str]) -> list[str] | None:
    """Names from repeated options, or separated by commas."""
    groups = ([text] if text in known else map(str.strip, text.split(",")) for text in given or [])
    return [name for group in groups for name in group] or None


def _pairs(option: str, given: list[str] | None) -> dict[str, str]:
    pairs = {}
    for text in given or []:
        name, _, value = text.partition("=")
        if not value:
            raise ArgumentError(f"{option} takes NAME=VALUE, not {text!r}.")
        pairs[name.strip()] = value.strip()
    return pairs


def _positions(given: list[str] | None) -> dict[str, float]:
    try:
        return {name: float(value) for name, value in _pairs("--lock", given).items()}
    except ValueError:
        raise ArgumentError(f"--lock takes JOINT=NUMBER, not {' '.join(given or [])!r}.") from None


def _step(text: str) -> None:
    print(printable(text), file=sys.stderr, flush=True)
