"""Kinematic calibration: the joints' placements, from where markers on a link were measured."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from torch import Tensor

from torchrbd.api.backend import backend
from torchrbd.api.kinematics import forward_kinematics
from torchrbd.api.toolkit import Array, Model, as_tensor, check_model, constants_of
from torchrbd.errors import ArgumentError, IdentificationWarning, check_shape, require, warn
from torchrbd.sysid.fitting.selection import Names, checked_prior_width, names_among
from torchrbd.sysid.parameters import Floats, values_of, with_values
from torchrbd.sysid.result import Estimate, Status

MIN_POSES, MAX_POSES = 6, 20_000
KINDS = ("placement", "offset")
# The prior's standard deviations, in m and in rad.
_SPREADS = {"placement": (0.01, 0.02), "offset": (0.02, 0.1)}
_COMPONENTS = ("x", "y", "z", "rx", "ry", "rz")
_DETERMINED, _UNSEEN = 0.5, 0.95  # shares of the prior's standard deviation


@dataclass(frozen=True, eq=False)
class Calibration:
    """A calibrated model, and how far to trust it. Tensors are float64 and on the CPU."""

    model: Model
    """The robot with the fitted placements. They hold the offsets, so it takes `q` as logged."""
    frame: str
    """The frame that carries the markers."""
    base: Tensor
    """`(4, 4)`: the pose of the model's world in the frame in which the markers were measured."""
    markers: dict[str, Tensor]
    """Each marker's position `(3,)` in `frame`, in m."""
    noise: float
    """The standard deviation of one measured coordinate, in m."""
    estimates: tuple[Estimate, ...] = field(repr=False)
    """The base, the markers, then the joints. A joint's are changes, in its link's axes. Here
    `"determined"` means that the data halve the prior's standard deviation."""

    def predict(self, q: Array) -> dict[str, Array]:
        """Where each marker `(..., 3)` would be measured at `q (..., nq)`."""
        with backend("torch"):  # a few poses do not repay a kernel for each fitted model
            pose = forward_kinematics(self.model, as_tensor("q", q), self.frame)
        pose = self.base.to(pose) @ pose
        points: dict[str, Any] = {
            name: pose[..., :3, :3] @ x.to(pose) + pose[..., :3, 3]
            for name, x in self.markers.items()
        }
        return points if isinstance(q, Tensor) else {name: x.numpy() for name, x in points.items()}


def calibrate(
    model: Model,
    q: Array,
    markers: Mapping[str, Array],
    frame: str,
    fit: Names = None,
    *,
    joints: Names = None,
    prior_width: float = 1.0,
) -> Calibration:
    """Fit the placements of the joints that move `frame` to measured positions of markers on it.

    Where the robot stands in the measuring frame, and where each marker sits, are always fitted.

    Args:
        q: The poses, `(..., nq)`.
        markers: For each marker's name, its positions `(..., 3)` in m; NaN where it was not seen.
        fit: Any of `offset`, a joint's zero position, and `placement`, its five other errors. The
            default is both.
        joints: The joints to fit. The default is all hinges and sliders that move `frame`.
        prior_width: Multiplies the prior's standard deviations; from 0.001 to 1000. They are 10 mm
            and 0.02 rad for a placement, and 20 mm or 0.1 rad for an offset.
    """
    require("scipy", "sysid", "Calibration")
    from torchrbd.sysid.fitting.placements import Change, fit_placements

    check_model(model)
    width = checked_prior_width(prior_width)
    with torch.inference_mode(False), torch.no_grad(), backend("torch"):
        values = values_of(model)
        model = with_values(model, values)
        changes = [
            Change(x, y, z, width * spread)
            for x, y, z, spread in _changes(model, frame, fit, joints)
        ]
        found = fit_placements(model, frame, *_samples(model, q, markers), changes)
    if found.freedom < 10:
        warn("There are too few poses for reliable standard errors.", IdentificationWarning)

    labels = [("base", "pose", x, "rad" if x[0] == "r" else "m") for x in _COMPONENTS]
    labels += [(name, "position", x, "m") for name in markers for x in "xyz"]
    statuses = [_status(share, k < len(labels)) for k, share in enumerate(found.shares)]
    labels += [change.label for change in changes]
    rows = zip(labels, found.values.tolist(), found.errors.tolist(), statuses, strict=True)
    estimates = tuple(
        Estimate(*label, 0.0, value, error, status) for label, value, error, status in rows
    )
    fitted = with_values(model, values | {"origin": found.origin.numpy()})
    positions = dict(zip(markers, found.markers, strict=True))
    return Calibration(fitted, frame, found.base, positions, found.noise, estimates)


def moving_joints(model: Model, frame: str) -> list[str]:
    """The independent joints that move `frame`."""
    constants = constants_of(model)
    tree, body = constants.tree, constants.body_of(frame)
    names = {tree.slots[tree.row[x]].joint.name for x in tree.path(body)}
    return [name for name in constants.coordinates.slots if name in names]


def _status(share: float, is_free: bool) -> Status:
    if is_free:
        return "determined" if share < 1e-3 else "partial"
    return "determined" if share < _DETERMINED else "partial" if share < _UNSEEN else "unseen"


def _changes(model: Model, frame: str, fit: Names, joints: Names) -> list[tuple[Any, ...]]:
    """The fields of each `placements.Change`."""
    constants = constants_of(model)
    path = constants.tree.path(constants.body_of(frame))
    chain = {
        link.joints[0].name: (k, link.joints[0])
        for k, link in enumerate(constants.description.links)
        if len(link.joints) == 1 and link.joints[0].moves and link.joints[0].nv == 1
        if constants.body_of(link.name) in path
    }
    if not path:
        raise ArgumentError(f"No joint moves the frame {frame!r}.")
    kinds = KINDS if fit is None else names_among("fit", "parameter", fit, KINDS)
    kind_of_joint = f"hinge or slider that moves {frame!r}"
    changes = []
    for name in chain if joints is None else names_among("joints", kind_of_joint, joints, [*chain]):
        link, joint = chain[name]
        axis, slides = np.array(joint.axis), joint.kind == "prismatic"
        own = np.r_[axis, 0, 0, 0] if slides else np.r_[np.cross(joint.anchor, axis), axis]
        # The offset takes the place of the component that is most like it.
        replaced = 3 * (not slides) + int(np.abs(axis).argmax())
        for k, component in enumerate(_COMPONENTS):
            kind, twist = ("offset", own) if k == replaced else ("placement", np.eye(6)[k])
            if kind in kinds:
                label = (name, kind, component * (k != replaced), "rad" if k >= 3 else "m")
                changes.append((label, link, twist, _SPREADS[kind][k >= 3]))
    return changes


def _samples(model: Model, q: Any, markers: Mapping[str, Any]) -> tuple[Tensor, Floats]:
    """`(poses, nq)`, and `(poses, markers, 3)` with a marker's three coordinates NaN or none."""
    if not isinstance(markers, Mapping) or not markers:
        raise ArgumentError("markers maps one or more names to positions, as {'tip': positions}.")
    poses = as_tensor("q", q).detach().to("cpu", torch.float64)
    check_shape("q", poses, model.nq)
    if not poses.isfinite().all():
        raise ArgumentError("q holds NaN or infinity.")
    if (count := poses[..., 0].numel()) > MAX_POSES:
        raise ArgumentError(f"{count:,} poses are more than the limit of {MAX_POSES:,}.")
    columns = []
    for name, given in markers.items():
        x = as_tensor(label := f"markers[{name!r}]", given).detach().to("cpu", torch.float64)
        if x.shape != (shape := (*poses.shape[:-1], 3)):
            raise ArgumentError(f"{label} has shape {tuple(x.shape)}; expected {shape}.")
        is_seen = x.isfinite().all(-1, keepdim=True)
        if is_seen.sum() < MIN_POSES:
            raise ArgumentError(
                f"{label} is seen in {int(is_seen.sum())} poses, and needs {MIN_POSES}."
            )
        columns.append(x.where(is_seen, torch.nan).reshape(-1, 3).numpy())
    return poses.reshape(count, -1), np.stack(columns, 1)
