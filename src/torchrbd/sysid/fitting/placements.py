"""Least squares for the placements of links, the base and markers, with a Gaussian prior."""

from typing import NamedTuple

import numpy as np
import torch
from scipy.optimize import least_squares
from scipy.spatial.transform import Rotation
from torch import Tensor

from torchrbd.api.kinematics import forward_kinematics
from torchrbd.api.toolkit import Model
from torchrbd.sysid.parameters import Floats

_FREE = 1e3  # in m and rad: the prior's standard deviation of the base and the markers
_LEAST_NOISE = 1e-8  # in m
_NEGLIGIBLE = 1e-8  # in m and rad: what is left where the base or a marker does the same


class Change(NamedTuple):
    """One number that moves a `link` along the `twist (6,)`, in its own frame."""

    label: tuple[str, str, str, str]
    link: int
    twist: Floats
    spread: float


class Fit(NamedTuple):
    """The `changes`' `values` follow the base's position and rotation vector, and the markers'.

    `shares` are their modelled standard errors as shares of the prior's. `freedom` counts the
    coordinates that the fit leaves over.
    """

    origin: Tensor
    base: Tensor
    markers: Tensor
    values: Floats
    errors: Floats
    shares: Floats
    noise: float
    freedom: float


def fit_placements(
    model: Model, frame: str, q: Tensor, measured: Floats, changes: list[Change]
) -> Fit:
    """To `measured (poses, markers, 3)`. Parameters and noise are fitted in turn."""
    base, points = _first_guess(forward_kinematics(model, q, frame).numpy(), measured)
    problem, free = _Problem(model, frame, q, measured, changes, base, points), 6 + points.size
    spread = np.array([_FREE] * free + [change.spread for change in changes])

    def residuals(x: Floats) -> Floats:
        return np.concatenate([problem.residuals(x * spread) / noise, x])

    def slopes(x: Floats) -> Floats:
        return np.concatenate([problem.slopes(x * spread) * spread / noise, np.eye(len(x))])

    x, count = np.zeros(len(spread)), int(np.isfinite(measured).sum())
    noise = max(float(np.sqrt(np.square(problem.residuals(x)).mean())), _LEAST_NOISE)
    for _ in range(30):
        x = least_squares(residuals, x, slopes, method="lm", ftol=1e-6).x
        matrix, errors = slopes(x), residuals(x)[:count]
        root = np.linalg.inv(np.linalg.qr(matrix, mode="r"))
        freedom = count - len(x) + float(np.square(root).sum())
        last, noise = (
            noise,
            max(noise * float(np.sqrt(errors @ errors / max(freedom, 1))), _LEAST_NOISE),
        )
        if abs(noise / last - 1) < 0.02:
            break

    # Backlash moves all markers of a pose alike, so their errors may not be independent.
    pulls = np.zeros((len(q), len(x)))
    np.add.at(pulls, np.nonzero(np.isfinite(measured))[0], errors[:, None] * matrix[:count])
    covariance, shares = root @ root.T, np.linalg.norm(root, axis=1)
    by_pose = np.square(pulls @ covariance).sum(0) * count / max(freedom, 1)
    errors = spread * np.maximum(shares, np.sqrt(by_pose + np.square(covariance).sum(0)))
    x[np.abs(x * spread) < _NEGLIGIBLE] = 0
    origin, pose, markers = problem.unpack(torch.from_numpy(x * spread))
    turn = Rotation.from_matrix(pose[:3, :3].numpy()).as_rotvec()
    values = np.r_[pose[:3, 3], turn, markers.ravel(), (x * spread)[free:]]
    return Fit(origin, pose, markers, values, errors, shares, noise, freedom)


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
    changes: list[Change]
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
    pose: Tensor = torch.linalg.matrix_exp(matrix)
    return pose
