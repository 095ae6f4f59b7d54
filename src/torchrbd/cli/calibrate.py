"""`torchrbd calibrate`."""

from collections.abc import Mapping
from pathlib import Path
from typing import Annotated

import numpy as np
import torch
import typer

from torchrbd import sysid
from torchrbd.api.load import load
from torchrbd.api.toolkit import constants_of
from torchrbd.cli import fitting_options as shared
from torchrbd.cli.fitting_options import names, option, step
from torchrbd.cli.options import Choice, Mimic, Robot, print_table, printable
from torchrbd.errors import LogFileError, require
from torchrbd.io.urdf.rewrite import rewritten
from torchrbd.sysid.calibration import moving_joints
from torchrbd.sysid.parameters import Floats
from torchrbd.sysid.reporting.summary import estimate_grid

_POOR = 0.05  # as a share of how far the markers move
_STRAY = 6.0  # times the median error


class LengthUnit(Choice):
    m = "m"
    cm = "cm"
    mm = "mm"


def calibrate(
    robot: Robot,
    markers: Annotated[
        Path, typer.Argument(help="A CSV file with a column for each joint, and x, y and z.")
    ],
    frame: Annotated[str, typer.Option(help="The link that carries the markers.", metavar="LINK")],
    out: shared.Out = None,
    details: shared.Details = False,
    force: shared.Force = False,
    marker: Annotated[list[str] | None, option("Use only these markers.", "NAME,...")] = None,
    fit: Annotated[list[str] | None, option("offset or placement. Default: both.", "NAME")] = None,
    joints: shared.Joints = None,
    column: shared.Columns = None,
    lock: shared.Lock = None,
    angle_unit: shared.Angles = None,
    length_unit: Annotated[LengthUnit | None, option("For markers without a unit.")] = None,
    prior_width: shared.PriorWidth = 1.0,
    holdout: shared.Holdout = True,
    mimic: Mimic = None,
) -> None:
    """Fit the joints' placements and offsets to measured positions of markers."""
    require("scipy", "sysid", "Calibration")
    from torchrbd.sysid.logs.markers import read_markers

    shared.check_outputs(robot, [markers], {"--out": out})
    model = load(
        robot, floating_base=False, mimic=mimic, locked_joints=shared.numbers("--lock", lock)
    )
    slots = [constants_of(model).coordinates.slots[name] for name in moving_joints(model, frame)]
    if wide := [slot.joint.name for slot in slots if slot.joint.nq > 1]:
        raise LogFileError(f"A column cannot describe {wide[0]!r}. Call torchrbd.sysid.calibrate.")
    if out:
        rewritten(robot, constants_of(model).description)

    with shared.collected() as notes:
        chosen, columns, units = (
            names(marker, []) or [],
            shared.pairs("--column", column),
            (angle_unit, length_unit),
        )
        logged, points = read_markers(
            markers, [x.joint for x in slots], chosen, columns, units, notes
        )
        q = model.neutral(len(logged), dtype=torch.float64).numpy()
        q[:, [slot.q for slot in slots]] = logged
        held = (np.arange(len(q)) % 4 == 3) & holdout
        data = (model, q[~held], {name: x[~held] for name, x in points.items()}, frame)
        nominal = sysid.calibrate(*data, ())
        _check_scale(markers, nominal.predict(q), points)
        only = names(joints, model.joint_names)
        result = sysid.calibrate(*data, names(fit, []), joints=only, prior_width=prior_width)
        before, after = (_distances(x.predict(q), points) for x in (nominal, result))
        if np.nanmax(after) > _STRAY * max(np.nanmedian(after), 1e-5):
            pose, name = divmod(int(np.nanargmax(after)), len(points))
            notes.append(
                f"The marker {[*points][name]!r} is {1e3 * np.nanmax(after):.3g} mm off in pose "
                f"{pose + 1}, far more than in most. If it was mislabelled there, empty those cells."
            )

    scope, scored = ("held-out", held) if held.any() else ("fitted", ~held)
    was, now = _rms(before[scored]), _rms(after[scored])
    travel = _rms(np.array([np.linalg.norm(x - np.nanmean(x, 0), axis=1) for x in points.values()]))
    flaw = None
    if now > _POOR * travel:
        flaw = (
            f"it misses the {scope} markers by {1e3 * now:.3g} mm; check the frame, signs and units"
        )
    elif now > (1.0 if shared.is_the_source(out, robot) else 1.2) * was + 1e-6:
        flaw = f"it predicts the {scope} markers worse than the robot's file does"
    if out and (force or not flaw):
        sysid.write_urdf(result.model, robot, out)
        step(f"Wrote {out}")

    _print_estimates(result, details)
    print(
        f"{len(q):,} poses, {held.sum():,} held out. The noise is about {1e3 * result.noise:.2g} mm on each axis."
    )
    print(
        f"Root mean square marker error on {scope} poses: {1e3 * now:.2f} mm, and at most "
        f"{1e3 * np.nanmax(after[scored]):.2f} mm (with only the base and markers fitted: {1e3 * was:.2f} mm)."
    )
    if flaw and out and not force:
        raise shared.refuse_to_write(out, robot, flaw)
    if flaw:
        print(printable(f"The fit is poor: {flaw}."))


def _distances(predicted: Mapping[str, Floats], measured: Mapping[str, Floats]) -> Floats:
    """`(poses, markers)`."""
    return np.column_stack([np.linalg.norm(predicted[x] - measured[x], axis=1) for x in measured])


def _rms(distances: Floats) -> float:
    return float(np.sqrt(np.nanmean(np.square(distances))))


def _check_scale(
    path: Path, predicted: Mapping[str, Floats], measured: Mapping[str, Floats]
) -> None:
    ours, theirs = (
        sum(np.nanvar(x, 0).sum() for x in y.values()) ** 0.5 for y in (predicted, measured)
    )
    if theirs > 5 * ours or theirs > 20:
        raise LogFileError(
            f"{path}: the markers move by about {theirs:.3g} m, which this robot cannot explain. If "
            "they are not in metres, pass --length-unit."
        )


def _print_estimates(result: sysid.Calibration, details: bool) -> None:
    if details:
        print_table(*estimate_grid(result.estimates, "base, marker or joint"))
        print()
        return
    cells: dict[tuple[str, bool], dict[str, str]] = {}
    for x in result.estimates:
        text = f"{1e3 * x.after:.1f} ± {1e3 * x.standard_error:.1f}"
        key = (x.owner, x.parameter == "position")
        cells.setdefault(key, {})[x.component] = "-" if x.status == "unseen" else text
    columns = ("x", "y", "z", "rx", "ry", "rz", "")
    rows = [
        [f"marker {owner}" if is_marker else owner, *(own.get(x, "") for x in columns)]
        for (owner, is_marker), own in cells.items()
    ]
    print_table(["mm or mrad", *columns[:-1], "offset"], rows)
    print("\nJoints show their change; a dash is one that the markers cannot see.")
