"""Kinematic calibration: the joints' placements, from where markers on a link were measured."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from torchrbd.api.backend import backend
from torchrbd.api.kinematics import forward_kinematics
from torchrbd.api.toolkit import Array, Model, as_tensor, check_model, constants_of
from torchrbd.errors import ArgumentError, IdentificationWarning, check_shape, require, warn
from torchrbd.sysid.fitting.selection import Names, names_among
from torchrbd.sysid.parameters import Floats, values_of, with_values
from torchrbd.sysid.result import Estimate, Status

MIN_POSES, MAX_POSES = 6, 20_000
KINDS = ("placement", "offset")
# The prior's standard deviations, in m and in rad.
_SPREADS = {"placement": (2e-3, 5e-3), "offset": (5e-3, 2e-2), "free": (10.0, 10.0)}
_COMPONENTS = ("x", "y", "z", "rx", "ry", "rz")
_LEAST_NOISE = 1e-8  # in m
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


class _Change(NamedTuple):
    """One number that moves a `link` along the `twist (6,)`, in its own frame."""

    label: tuple[str, str, str, str]
    link: int
    twist: Floats
    spread: float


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
        prior_width: Multiplies the prior's standard deviations; from 0.001 to 1000. They are 2 mm
            and 0.005 rad for a placement, and 5 mm or 0.02 rad for an offset.
    """
    optimize = require("scipy.optimize", "sysid", "Calibration")
    check_model(model)
    if not isinstance(prior_width, Real) or not 1e-3 <= prior_width <= 1e3:
        raise ArgumentError(f"prior_width must lie from 0.001 to 1000, not {prior_width!r}.")
    with torch.inference_mode(False), torch.no_grad(), backend("torch"):
        values = values_of(model)
        model = with_values(model, values)
        changes = _changes(model, frame, fit, joints)
        poses, measured = _samples(model, q, markers)
        base, points = _first_guess(forward_kinematics(model, poses, frame).numpy(), measured)
        problem = _Problem(model, frame, poses, measured, changes, base, points)
        free = 6 + points.size
        spread = np.array(
            [*[_SPREADS["free"][0]] * free, *(prior_width * x.spread for x in changes)]
        )
        x, count = np.zeros(len(spread)), np.isfinite(measured).sum()
        noise = max(float(np.sqrt(np.square(problem.residuals(x)).mean())), _LEAST_NOISE)
        # Parameters and noise in turn, with the noise of the samples that the fit leaves free.
        for _ in range(30):
            x = optimize.least_squares(
                lambda x, noise=noise: np.r_[problem.residuals(x * spread) / noise, x],
                x,
                lambda x, noise=noise: np.r_[
                    problem.slopes(x * spread) * spread / noise, np.eye(len(x))
                ],
                method="lm",
                ftol=1e-6,
            ).x
            slopes = np.r_[problem.slopes(x * spread) * spread / noise, np.eye(len(x))]
            shares = np.linalg.norm(np.linalg.inv(np.linalg.qr(slopes, mode="r")), axis=1)
            freedom = count - len(x) + np.square(shares).sum()
            squares = np.square(problem.residuals(x * spread)).sum()
            last, noise = noise, max(float(np.sqrt(squares / max(freedom, 1))), _LEAST_NOISE)
            if abs(noise / last - 1) < 0.02:
                break
        origin, base_pose, positions = problem.unpack(torch.from_numpy(x * spread))
    if freedom < 10:
        warn("There are too few poses for reliable standard errors.", IdentificationWarning)

    turn = require("scipy.spatial.transform", "sysid", "Calibration").Rotation
    rotation = turn.from_matrix(base_pose[:3, :3].numpy()).as_rotvec()
    after = np.r_[base_pose[:3, 3], rotation, positions.ravel(), (x * spread)[free:]]
    labels = [("base", "pose", x, "rad" if x[0] == "r" else "m") for x in _COMPONENTS]
    labels += [(name, "position", x, "m") for name in markers for x in "xyz"]
    labels += [change.label for change in changes]
    estimates = tuple(
        Estimate(
            *label, 0.0, float(after[k]), float(shares[k] * spread[k]), _status(shares[k], k < free)
        )
        for k, label in enumerate(labels)
    )
    fitted = with_values(model, values | {"origin": origin.numpy()})
    return Calibration(
        fitted, frame, base_pose, dict(zip(markers, positions, strict=True)), noise, estimates
    )


def moving_joints(model: Model, frame: str) -> list[str]:
    """The independent joints that move `frame`."""
    constants = constants_of(model)
    tree, body = constants.tree, constants.frames[constants.frame_id(frame)].body
    names = {tree.slots[tree.row[x]].joint.name for x in tree.path(body)}
    return [name for name in constants.coordinates.slots if name in names]


def _status(share: float, is_free: bool) -> Status:
    if is_free:
        return "determined" if share < 0.01 else "partial"
    return "determined" if share < _DETERMINED else "partial" if share < _UNSEEN else "unseen"


def _changes(model: Model, frame: str, fit: Names, joints: Names) -> list[_Change]:
    constants = constants_of(model)
    path = constants.tree.path(constants.frames[constants.frame_id(frame)].body)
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
                changes.append(_Change(label, link, twist, _SPREADS[kind][k >= 3]))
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


def _first_guess(poses: Floats, measured: Floats) -> tuple[Floats, Floats]:
    """The base `(4, 4)` and the markers `(markers, 3)`, each solved for the other in turn."""
    rotations, is_seen = poses[:, :3, :3], np.isfinite(measured[..., 0])
    points, targets, base = np.zeros(measured.shape[1:]), measured[is_seen], np.eye(4)
    for _ in range(50):
        model = (points @ rotations.swapaxes(1, 2) + poses[:, None, :3, 3])[is_seen]
        u, _, vt = np.linalg.svd((targets - targets.mean(0)).T @ (model - model.mean(0)))
        base[:3, :3] = u * [1, 1, np.linalg.det(u @ vt)] @ vt
        base[:3, 3] = targets.mean(0) - base[:3, :3] @ model.mean(0)
        offsets = (measured - base[:3, 3]) @ base[:3, :3] - poses[:, None, :3, 3]
        points = np.nanmean(offsets @ rotations, 0)
    return base, points


class _Problem(NamedTuple):
    """The unknowns shift and turn the `base`, move the `points`, and make the `changes`."""

    model: Model
    frame: str
    q: Tensor
    measured: Floats
    changes: list[_Change]
    base: Floats
    points: Floats

    def unpack(self, x: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The links' origins, the base and the markers, each with the leading dimensions of `x`."""
        free, origin = 6 + self.points.size, self.model.origin
        twists = np.zeros((len(self.changes), len(origin), 6))
        for row, change in zip(twists, self.changes, strict=True):
            row[change.link] = change.twist
        moved = _exp(torch.tensordot(x[..., free:], torch.from_numpy(twists), 1))
        base = torch.from_numpy(self.base) @ _exp(torch.nn.functional.pad(x[..., 3:6], (3, 0)))
        base[..., :3, 3] += x[..., :3]
        return (
            origin @ moved,
            base,
            torch.from_numpy(self.points) + x[..., 6:free].unflatten(-1, (-1, 3)),
        )

    def residuals(self, x: Floats) -> Floats:
        """Predicted less measured coordinates `(..., coordinates)`, for `x (..., unknowns)`."""
        origin, base, points = self.unpack(torch.from_numpy(x)[..., None, :])
        pose = base @ forward_kinematics(self.model.replace(origin=origin), self.q, self.frame)
        predicted = (points @ pose[..., :3, :3].mT + pose[..., None, :3, 3]).numpy()
        errors: Floats = (predicted - self.measured)[..., np.isfinite(self.measured)]
        return errors

    def slopes(self, x: Floats) -> Floats:
        """By central differences, which leave an error of about 1e-10."""
        steps = np.array_split(1e-5 * np.eye(len(x)), -(-len(x) * len(self.q) // 20_000))
        return (
            np.concatenate([self.residuals(x + d) - self.residuals(x - d) for d in steps]).T / 2e-5
        )


def _exp(twist: Tensor) -> Tensor:
    """Poses `(..., 4, 4)` from twists `(..., 6)`, with the linear part first."""
    matrix = twist.new_zeros(*twist.shape[:-1], 4, 4)
    matrix[..., :3, 3] = twist[..., :3]
    matrix[..., [2, 0, 1], [1, 2, 0]], matrix[..., [1, 2, 0], [2, 0, 1]] = (
        twist[..., 3:],
        -twist[..., 3:],
    )
    return torch.linalg.matrix_exp(matrix)
