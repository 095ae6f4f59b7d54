"""`torchrbd calibrate`."""

from collections.abc import Mapping
from pathlib import Path
from typing import Annotated

import numpy as np
import torch
import typer
from numpy.typing import NDArray

from torchrbd import sysid
from torchrbd.api.toolkit import constants_of
from torchrbd.cli import fitting_options as shared
from torchrbd.cli.fitting_options import names, option, step
from torchrbd.cli.options import Choice, Mimic, Robot, print_table
from torchrbd.errors import LogFileError, require
from torchrbd.io.urdf.rewrite import rewritten
from torchrbd.sysid.calibration import MIN_POSES, moving_joints
from torchrbd.sysid.parameters import Floats
from torchrbd.sysid.reporting.summary import estimate_grid

_POOR = 0.05  # the error of a poor fit, as a share of how far the markers move
_STRAY, _MOST_STRAYS = 6.0, 8  # times the median error, and how many are named
_FEW = 200  # with fewer poses, each quarter is held out in turn

Flags = NDArray[np.bool_]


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
    model = shared.load_fixed(robot, mimic, lock)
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
        turns, only = np.arange(len(q)) % 4, names(joints, model.joint_names)

        def fitted(held: Flags) -> tuple[sysid.Calibration, Floats, Floats]:
            """A fit without the `held` poses, and errors `(poses, markers)` before and after."""
            data = (model, q[~held], {name: x[~held] for name, x in points.items()}, frame)
            nominal = sysid.calibrate(*data, ()).predict(q)
            _check_scale(markers, nominal, points)
            result = sysid.calibrate(*data, names(fit, []), joints=only, prior_width=prior_width)
            return result, _distances(nominal, points), _distances(result.predict(q), points)

        result, before, after = fitted(held := (turns == 0) & holdout)
        notes += _strays(after, [*points])
        scored = held if holdout else ~held
        scores = {"held-out poses" if holdout else "fitted poses": (before[scored], after[scored])}
        # With few poses, one quarter of them can be lucky.
        left = min(np.isfinite(after[turns != turn]).sum(0).min() for turn in range(4))
        if holdout and len(q) < _FEW and left >= MIN_POSES:
            errors = np.stack([before, after])
            for turn in (1, 2, 3):
                errors[:, turns == turn] = np.stack(fitted(turns == turn)[1:])[:, turns == turn]
            scores["all poses, each quarter held out in turn"] = (errors[0], errors[1])

    flaw = _flaw(*[*scores.values()][-1], points, shared.is_the_source(out, robot))
    if out and (force or not flaw):
        sysid.write_urdf(result.model, robot, out)
        step(f"Wrote {out}")
    _print_estimates(result, details)
    print(f"{len(q):,} poses, {held.sum():,} held out. Before: only base and markers fitted.\n")
    rows = [
        [
            scope,
            name,
            *(
                f"{1e3 * x:.2f}"
                for x in (_rms(was[:, k]), _rms(now[:, k]), np.fmax.reduce(now[:, k]))
            ),
        ]
        for scope, (was, now) in scores.items()
        for k, name in enumerate(points)
    ]
    print_table(["error in mm on", "marker", "rms before", "rms after", "largest after"], rows, 2)
    shared.report_flaw(flaw, out, robot, force)


def _strays(errors: Floats, markers: list[str]) -> list[str]:
    """A note on the largest of the `errors (poses, markers)`, if they are far above the rest."""
    far = np.argwhere(errors > _STRAY * max(np.nanmedian(errors), 1e-5)).tolist()
    listed = [
        f"{markers[k]!r} in pose {pose + 1} by {1e3 * errors[pose, k]:.3g} mm"
        for pose, k in sorted(far, key=lambda at: -errors[at[0], at[1]])[:_MOST_STRAYS]
    ]
    note = (
        f"{len(far)} of the markers' positions are missed far more than most: "
        f"{', '.join(listed)}. If they were mislabelled, empty those cells."
    )
    return [note] * bool(far)


def _flaw(before: Floats, after: Floats, points: Mapping[str, Floats], strict: bool) -> str | None:
    travel = np.array([np.linalg.norm(x - np.nanmean(x, 0), axis=1) for x in points.values()])
    if _rms(after) > _POOR * _rms(travel):
        return (
            f"it misses the markers by {1e3 * _rms(after):.3g} mm; check the frame, signs and units"
        )
    if _rms(after) > (1.0 if strict else 1.2) * _rms(before) + 1e-6:
        return "it predicts the markers worse than the robot's file does"
    return None


def _distances(predicted: Mapping[str, Floats], measured: Mapping[str, Floats]) -> Floats:
    """`(poses, markers)`."""
    return np.column_stack([np.linalg.norm(predicted[x] - measured[x], axis=1) for x in measured])


def _rms(distances: Floats) -> float:
    seen = distances[np.isfinite(distances)]
    return float(np.sqrt(np.square(seen).mean())) if len(seen) else np.nan


def _check_scale(
    path: Path, predicted: Mapping[str, Floats], measured: Mapping[str, Floats]
) -> None:
    ours, theirs = (
        sum(np.nanvar(x, 0).sum() for x in y.values()) ** 0.5 for y in (predicted, measured)
    )
    if theirs > 5 * ours or theirs > 20:
        raise LogFileError(
            f"{path}: the markers move by about {theirs:.3g} m, which this robot cannot explain. "
            "If they are not in metres, pass --length-unit."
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
    print("rx, ry and rz are a rotation vector (axis times angle), not roll, pitch and yaw.")
