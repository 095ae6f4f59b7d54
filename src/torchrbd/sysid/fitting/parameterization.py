"""Coordinates in which every point is a physical robot, and the prior is a unit Gaussian.

A link has ten: the logarithm of its mass, its centre of mass, and the log-Cholesky factor of the
second moment of its mass about that centre. That is the log-Cholesky form of the pseudo-inertia
(Rucker and Wensing, 2022), pivoted so that mass, centre and inertia can be fitted separately.
A joint's terms are their own coordinates, with a lower bound.

*Natural* parameters are a link's mass, centre and inertia about the centre. *Linear* ones are
those that `regressor` multiplies. Both vectors have ten per link, then the joints' terms.
"""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from torchrbd.algorithms.regressor import ROTATIONAL, inertial_parameters
from torchrbd.sysid.fitting.selection import Selection
from torchrbd.sysid.fitting.sufficient_statistics import JointStatistics
from torchrbd.sysid.parameters import Floats, Values

KINDS = ("mass", *["com"] * 3, *["inertia"] * 6)
ROWS, COLUMNS = np.tril_indices(3)
_DIAGONAL = ROWS == COLUMNS

# Standard deviations of the logarithms: for a link that the file describes, and for a payload.
_KNOWN, _UNKNOWN = 0.5, 2.0
_SMALLEST_LINK, _SMALLEST_PAYLOAD = 0.02, 0.1  # m
# A body is kept this far from flat, relative to its longest extent, so that any reader accepts it.
_FLATTEST = 1e-9
_SLOWEST = 0.1


class Parameterization:
    """The map from the free coordinates `x` to parameters. `x = 0` is the prior."""

    def __init__(
        self, values: Values, selection: Selection, statistics: list[JointStatistics], width: float
    ) -> None:
        links, terms = selection.links, selection.terms
        self.split = 10 * len(links)
        mass, com, inertia = (values[name][links] for name in ("mass", "com", "inertia"))
        self._given = np.column_stack([mass, com, inertia[:, ROWS, COLUMNS]])
        self._terms = np.array([values[term.parameter][term.columns[0]] for term in terms])
        self.prior = np.concatenate([self._given.ravel(), self._terms])
        self._fitted = np.isin(KINDS, selection.inertial)
        self.free = np.concatenate([np.tile(self._fitted, len(links)), np.ones(len(terms), bool)])

        # Logarithms need a start inside the physical set, which a file's values may not be.
        self._mass = np.where(mass > 0, mass, 0.01 * values["mass"].sum() or 1.0)
        moments, axes = np.linalg.eigh(second_moment(inertia))
        point = moments[:, 2] <= 0
        moments[point] = self._mass[point, None] * (_SMALLEST_LINK / 2) ** 2
        flat = moments[:, 0] < 1e-6 * moments[:, 2]
        moments[flat] = np.maximum(moments[flat], 1e-3 * moments[flat, 2:])
        self._root = np.linalg.cholesky(axes * moments[:, None] @ axes.swapaxes(1, 2))

        size = np.maximum(np.sqrt(moments.sum(1) / self._mass), np.linalg.norm(com, axis=1) / 2)
        spread = np.full((len(links), 10), _UNKNOWN if selection.named else _KNOWN)
        spread[point | flat, 4:] = _UNKNOWN
        smallest = _SMALLEST_PAYLOAD if selection.named else _SMALLEST_LINK
        spread[:, 1:4] = np.maximum(size, smallest)[:, None]
        term_spread = self._term_spreads(statistics)
        self._spread = width * np.concatenate([spread.ravel(), term_spread])
        signed = np.array([term.parameter == "offset" for term in terms], dtype=bool)
        lower = np.where(signed, -np.inf, -self._terms / self._spread[self.split :])
        self.lower = np.concatenate([np.full(self.split, -np.inf), lower])[self.free]
        self._floor = np.where(signed, -np.inf, 0.0)
        self._linear_prior = self.to_linear(self.prior)

    def natural(self, x: Floats) -> Floats:
        links, terms = self._unpack(x)
        natural = self._natural(torch.from_numpy(links)).numpy()
        return np.concatenate([natural.ravel(), np.maximum(terms, self._floor)])

    def to_linear(self, natural: Floats) -> Floats:
        links = _linear(torch.from_numpy(natural[: self.split].reshape(-1, 10)))
        return np.concatenate([links.numpy().ravel(), natural[self.split :]])

    def change(self, natural: Floats) -> Floats:
        """How far the linear parameters lie from the prior's."""
        return self.to_linear(natural) - self._linear_prior

    def natural_slopes(self, x: Floats) -> Floats:
        return self._slopes(self._natural, x)

    def linear_slopes(self, x: Floats) -> Floats:
        return self._slopes(lambda links: _linear(self._natural(links)), x)

    def linear_by_natural(self, natural: Floats) -> Floats:
        return self._jacobian(_linear, natural[: self.split].reshape(-1, 10))

    def locate(self, linear: Floats) -> Floats | None:
        """The coordinates of linear parameters, or None if those are not physical."""
        links, given = linear[: self.split].reshape(-1, 10), self._given
        mass = links[:, 0] if self._fitted[0] else self._mass
        if not (mass > 0).all():
            return None
        com = links[:, 1:4] / mass[:, None] if self._fitted[1] else given[:, 1:4]
        x = np.zeros_like(given)
        x[:, 0], x[:, 1:4] = np.log(mass / self._mass), com - given[:, 1:4]
        if self._fitted[4]:
            shift = mass[:, None, None] * com[:, :, None] * com[:, None]
            try:
                root = np.linalg.cholesky(second_moment(links[:, ROTATIONAL]) - shift)
            except np.linalg.LinAlgError:
                return None
            factor = np.linalg.solve(self._root, root)[:, ROWS, COLUMNS]
            x[:, 4:] = np.where(_DIAGONAL, np.log(np.where(_DIAGONAL, factor, 1)), factor)
        scaled = np.concatenate([x.ravel(), linear[self.split :] - self._terms]) / self._spread
        return np.asarray(np.maximum(scaled[self.free], self.lower))

    def is_physical(self, natural: Floats) -> bool:
        """Whether every fitted inertia, of a link with mass, is clear of the physical limits."""
        links = natural[: self.split].reshape(-1, 10)
        if not np.isfinite(natural).all():
            return False
        moments = np.linalg.eigvalsh(second_moment(links[links[:, 0] > 0][:, ROTATIONAL]))
        return not self._fitted[4] or bool((moments[:, 0] > _FLATTEST * moments[:, 2]).all())

    def _term_spreads(self, statistics: list[JointStatistics]) -> Floats:
        """For each term, the value at which it alone would explain its joint's torque."""
        spreads = np.concatenate([np.zeros(self.split), np.abs(self._terms)])
        largest = max((joint.torque for joint in statistics), default=0) or 1.0
        for joint in statistics:
            typical = np.linalg.norm(joint.slopes, axis=0) / np.sqrt(max(joint.count, 1))
            whole = max(joint.torque, 1e-3 * largest) / np.maximum(typical, _SLOWEST)
            spreads[joint.columns] = np.maximum(spreads[joint.columns], whole)
        return spreads[self.split :]

    def _unpack(self, x: Floats) -> tuple[Floats, Floats]:
        scaled = np.zeros(len(self.free))
        scaled[self.free] = x * self._spread[self.free]
        return scaled[: self.split].reshape(-1, 10), self._terms + scaled[self.split :]

    def _natural(self, x: Tensor) -> Tensor:
        """From `(..., links, 10)` to the same."""
        given, root = torch.from_numpy(self._given), torch.from_numpy(self._root)
        entries = x[..., ROTATIONAL]
        factor = root @ (entries.tril(-1) + entries.diagonal(0, -2, -1).exp().diag_embed())
        second = factor @ factor.mT
        trace = second.diagonal(0, -2, -1).sum(-1, keepdim=True)
        inertia = trace * torch.from_numpy(_DIAGONAL) - second[..., ROWS, COLUMNS]
        mass = torch.from_numpy(self._mass)[:, None] * x[..., :1].exp()
        moved = torch.cat([mass, given[:, 1:4] + x[..., 1:4], inertia], -1)
        return torch.where(torch.from_numpy(self._fitted), moved, given)

    def _slopes(self, function: Callable[[Tensor], Tensor], x: Floats) -> Floats:
        slopes: Floats = self._jacobian(function, self._unpack(x)[0]) * self._spread
        return slopes[:, self.free]

    def _jacobian(self, function: Callable[[Tensor], Tensor], links: Floats) -> Floats:
        # Links do not affect each other, so ten copies give every derivative in one backward pass.
        with torch.enable_grad():
            copies = torch.from_numpy(links).repeat(10, 1, 1).requires_grad_()
            (blocks,) = torch.autograd.grad(function(copies).diagonal(0, 0, 2).sum(), copies)
        jacobian = np.eye(len(self.free))
        for k, block in enumerate(blocks.numpy().swapaxes(0, 1)):
            jacobian[10 * k : 10 * k + 10, 10 * k : 10 * k + 10] = block
        return jacobian


def second_moment(inertia: Floats) -> Floats:
    """`∫ r rᵀ dm` of inertias `(..., 3, 3)`. It is positive definite for real bodies only."""
    moment: Floats = np.trace(inertia, 0, -2, -1)[..., None, None] / 2 * np.eye(3) - inertia
    return moment


def _linear(natural: Tensor) -> Tensor:
    if not natural.numel():
        return natural
    parts = (natural[..., :1], natural[..., 1:4], natural[..., ROTATIONAL])
    return inertial_parameters(*(part[..., None] for part in parts))[..., 0]
