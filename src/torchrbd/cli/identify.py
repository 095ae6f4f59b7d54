"""`torchrbd identify`."""

from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import numpy as np
import typer

from torchrbd import sysid
from torchrbd.api.load import load
from torchrbd.api.toolkit import constants_of
from torchrbd.cli import fitting_options as shared
from torchrbd.cli.fitting_options import names, option, step
from torchrbd.cli.options import Choice, FloatingBase, Mimic, Robot, print_table, printable
from torchrbd.errors import IdentificationWarning, require, warn
from torchrbd.io.atomic import write_atomically
from torchrbd.io.urdf.rewrite import rewritten
from torchrbd.sysid.fitting.fit_diagnostics import with_times
from torchrbd.sysid.fitting.selection import select
from torchrbd.sysid.parameters import values_of
from torchrbd.sysid.reporting.summary import STATUS_KEY, Run, Summary

if TYPE_CHECKING:
    from torchrbd.sysid.logs.motion import Motion

_MOST_ROWS = 14  # of the tables, so that the summary fits on one screen
_READING, _TORQUES = "Reading the logs", "Torques"


class TimeUnit(Choice):
    s = "s"
    ms = "ms"
    us = "us"
    ns = "ns"


def identify(
    robot: Robot,
    log: Annotated[
        list[Path], typer.Argument(help="CSV files with time, q_JOINT and tau_JOINT, or ROS bags.")
    ],
    out: shared.Out = None,
    report: Annotated[Path | None, option("Write an HTML report here.")] = None,
    validate: Annotated[list[Path] | None, option("Also score the model on this.", "LOG")] = None,
    details: shared.Details = False,
    force: shared.Force = False,
    fit: Annotated[
        list[str] | None,
        option(f"Some of {', '.join(sysid.PARAMETERS)}. Default: all.", "NAME,..."),
    ] = None,
    links: Annotated[list[str] | None, option("Fit only these links.", "LINK,...")] = None,
    joints: shared.Joints = None,
    column: shared.Columns = None,
    layout: Annotated[
        list[str] | None,
        option("The columns of files without headings.", "time=1,q=2-7,...", _READING),
    ] = None,
    order: Annotated[
        list[str] | None, option("The joints of ranges and lists of gains.", "JOINT,...", _READING)
    ] = None,
    topic: Annotated[list[str] | None, option("A bag's JointState topic.", None, _READING)] = None,
    lock: shared.Lock = None,
    lock_unlogged: Annotated[
        bool, typer.Option("--lock-unlogged", help="Hold all other unlogged joints at zero.")
    ] = False,
    angle_unit: shared.Angles = None,
    time_unit: Annotated[TimeUnit | None, option("For a heading without a unit.")] = None,
    gain: Annotated[
        list[str] | None,
        option("Torque per logged unit: by joint, one for all, or a list.", "JOINT=GAIN", _TORQUES),
    ] = None,
    payload: Annotated[
        list[Path] | None, option("Fit the other gains to this run with a load.", "LOG", _TORQUES)
    ] = None,
    payload_mass: Annotated[float | None, option("That load's mass.", "KG", _TORQUES)] = None,
    payload_link: Annotated[
        str | None, option("Where it is. Default: the deepest link.", "LINK", _TORQUES)
    ] = None,
    ignore_torque: Annotated[
        list[str] | None, option("Use only the motion of these.", "JOINT,...", _TORQUES)
    ] = None,
    lag: Annotated[
        float | None, option("How late they were logged. Default: estimated.", "SECONDS", _TORQUES)
    ] = None,
    cutoff: Annotated[float | None, option("The filter's, in Hz. Default: up to 30.")] = None,
    rest_speed: Annotated[
        float | None, option("Leave out slower joints' torques. Default: from the log.")
    ] = None,
    prior_width: shared.PriorWidth = 1.0,
    holdout: shared.Holdout = True,
    floating_base: FloatingBase = None,
    mimic: Mimic = None,
) -> None:
    """Fit a robot's inertias and friction to logs of its motion and torques."""
    require("scipy", "sysid", "Identification")
    from torchrbd.cli.recordings import Payload, Recordings, Torques, format_of

    if report:
        require("matplotlib", "sysid", "The report")
    groups = [log, payload or [], validate or []]
    shared.check_outputs(
        robot, [x for paths in groups for x in paths], {"--out": out, "--report": report}
    )
    locked: dict[str, Any] = shared.numbers("--lock", lock)
    model = load(robot, floating_base=floating_base, mimic=mimic, locked_joints=locked)
    chosen = names(fit, []), names(links, model.link_names), names(joints, model.joint_names)
    # Whatever would fail at the end should fail before the work.
    if not lock_unlogged:
        select(model, values_of(model), *chosen)
    if out:
        rewritten(robot, constants_of(model).description)
    torques = Torques.of(
        model,
        gain,
        order,
        ignore_torque,
        lag,
        Payload.of(model, payload, payload_mass, payload_link),
    )
    form = replace(format_of(torques), columns=shared.pairs("--column", column), topics=topic or ())
    form = replace(form, angle_unit=angle_unit, time_unit=time_unit)

    with shared.collected() as notes:
        notes += shared.locks_beyond_limits(model)
        recordings = Recordings(model, groups, form, layout, order, notes)
        if lock_unlogged:
            locked |= recordings.unlogged()
            with shared.collected() as repeats:  # the file's warnings have been shown
                model = load(robot, floating_base=floating_base, mimic=mimic, locked_joints=locked)
                repeats.clear()
        runs, others = recordings.motions(model, torques, cutoff, rest_speed)
        held = [motion.held_out() & holdout for motion in runs]
        q, v, a, tau = (
            np.concatenate([getattr(x, name)[~own] for x, own in zip(runs, held, strict=True)])
            for name in ("q", "v", "a", "tau")
        )
        slowest = np.max([motion.slowest_to_fit() for motion in runs], 0)
        step(f"Fitting {len(q):,} samples")
        with shared.progress_bar() as progress:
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
                rest_speed=slowest if rest_speed is None else rest_speed,
                measured=np.isfinite(tau),
                progress=progress,
            )
        notes[:] = [with_times(note, lambda k: _moment(runs, held, k)) for note in notes]

    scored = [Run.of(x, own, model, result.model) for x, own in zip(runs, held, strict=True)]
    validation = [Run.of(x, np.ones(len(x.time), bool), model, result.model) for x in others]
    summary = Summary(model, result, scored, validation, recordings.remarks)
    is_source = shared.is_the_source(out, robot)
    flaw = summary.flaw(is_source) or (recordings.flaw if is_source or payload else None)
    if not links and (odd := summary.odd_mass()):
        notes.append(
            f"In the fit, {odd}. Check the gains, or name a link that carries a load with --links."
        )
        warn(printable(notes[-1]), IdentificationWarning)
        flaw = flaw or (odd if is_source else None)
    if report:
        from torchrbd.sysid.reporting.report import report as page

        write_atomically(report, page(summary, notes).encode(errors="replace"))
        step(f"Wrote {report}")
    if out and (force or not flaw):
        sysid.write_urdf(result.model, robot, out)
        step(f"Wrote {out}")
    _print(summary, details)
    shared.report_flaw(flaw, out, robot, force)


def _moment(runs: "list[Motion]", held: list[np.ndarray], sample: int) -> str:
    """When one of the fitted samples was logged."""
    times = [(t, x.label) for x, own in zip(runs, held, strict=True) for t in x.time[~own]]
    time, label = times[sample]
    return f"{time:.3f} s into {label if len(runs) > 1 else 'the log'}"


def _print(summary: Summary, details: bool) -> None:
    errors, parameters = (
        summary.torque_errors(None if details else _MOST_ROWS),
        summary.parameters(),
    )
    if is_whole := details or len(errors.rows) + len(parameters.rows) < _MOST_ROWS:
        print_table(*parameters)
        print(f"\n{STATUS_KEY}\n" * details, end="" if details else "\n")
    if details:
        print()
        print_table(*summary.base_parameters())
        print(
            "\nEach is named for its first term:",
            *map(printable, summary.regroupings()),
            "",
            sep="\n",
        )
    print(
        *map(printable, summary.facts()),
        sep="\n",
        end="\n" if is_whole else " --details lists them.\n",
    )
    if not details and (hidden := summary.prior.nv - _MOST_ROWS) > 0:
        print(f"{hidden} joints with smaller errors are not shown.")
    print()
    print_table(*errors)
    print("", *map(printable, summary.verdicts()), sep="\n")
