"""A log of any length, reduced in one pass to triangular factors that lose nothing.

Torques are linear in ten numbers per link and in the joints' terms, and `regressor` is their
derivative by the former. So a QR factor of `[derivatives | residual]` gives the squared error of
any parameters. There is one per joint, to weigh the joints afterwards, and one per block of
consecutive samples, to see how the blocks disagree.
"""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from torchrbd.api.derivatives import inertial_parameters, regressor
from torchrbd.api.toolkit import Model, constants_of, index, moved_by
from torchrbd.errors import ArgumentError
from torchrbd.sysid.fitting.selection import Selection
from torchrbd.sysid.parameters import Floats, Values, joint_slopes
from torchrbd.sysid.samples import Samples

BLOCKS = 32
_RANK_TOLERANCE = 1e-9
_EXTRA = 2
"""After the parameters' columns come the prior's passive torque and its residual."""


def triangular(matrix: Floats) -> Floats:
    """The `R` of a QR factorisation: `R x` is as long as `matrix x`, for every `x`."""
    return np.asarray(np.linalg.qr(matrix, mode="r"))


@dataclass
class JointStatistics:
    """What one column of `tau` says about the linear parameters `columns`."""

    columns: NDArray[np.intp]
    blocks: Floats
    """`(blocks, rows, columns + 2)`."""
    count: int
    torque: float
    """The root mean square of the measured torque."""

    def __post_init__(self) -> None:
        stacked = self.blocks.reshape(-1, self.blocks.shape[-1])
        self.factor = triangular(stacked)
        self.slopes, self.passive = self.factor[:, :-_EXTRA], self.factor[:, -2]
        _, sizes, directions = np.linalg.svd(self.slopes, full_matrices=False)
        seen = sizes > _RANK_TOLERANCE * sizes.max(initial=0)
        self._whitening = directions[seen].T / sizes[seen]

    def residual(self, change: Floats) -> Floats:
        """A vector as long as the residuals after a `change` of all linear parameters."""
        return self.factor[:, -1] - self.slopes @ change[self.columns]

    def scores(self, change: Floats) -> Floats:
        """Each block's pull on the parameters, `(blocks, columns)`."""
        slopes = self.blocks[..., :-_EXTRA]
        residuals = self.blocks[..., -1] - slopes @ change[self.columns]
        scores: Floats = np.einsum("brc,br->bc", slopes, residuals)
        return scores

    def redundancy(self, change: Floats) -> float:
        """How many samples are worth one independent sample, as their errors are correlated."""
        scores = self.scores(change) @ self._whitening
        expected = np.square(self.residual(change)).sum() / max(self.count, 1) * scores.shape[1]
        return max(1.0, np.square(scores - scores.mean(0)).sum() / expected) if expected else 1.0


def gather(
    model: Model,
    values: Values,
    selection: Selection,
    samples: Samples,
    rest_speed: Floats,
    progress: Callable[[float], None] | None,
) -> list[JointStatistics]:
    """The statistics of each column of `tau`. A joint's samples below `rest_speed` are left out."""
    inertial = inertial_parameters(model).numpy()
    link_columns = selection.link_columns()
    own = [
        [k for k, term in enumerate(selection.terms) if joint in term.columns]
        for joint in range(model.nv)
    ]
    seen = [np.flatnonzero(mask) for mask in _carried(model, selection.links).repeat(10, 1)]
    widths = [len(links) + len(terms) + _EXTRA for links, terms in zip(seen, own, strict=True)]
    edges = np.linspace(0, samples.count, min(BLOCKS, samples.count) + 1).astype(int)
    longest = int(np.diff(edges).max())
    factors = [np.zeros((len(edges) - 1, min(width, longest), width)) for width in widths]
    counts, squares = np.zeros(model.nv, dtype=int), np.zeros(model.nv)

    for block, (start, stop) in enumerate(pairwise(edges.tolist())):
        running = [np.zeros((0, width)) for width in widths]
        for rows, (q, v, a, measured) in samples.pieces(start, stop):
            slopes, tau = regressor(model, q, v, a).numpy(), measured.numpy()
            drive = {name: x.numpy() for name, x in joint_slopes(v, a).items()}
            parts = {name: x * values[name] for name, x in drive.items()}
            residual = tau - slopes @ inertial - sum(parts.values())
            if not np.abs(residual).max() < 1e100:
                raise ArgumentError(
                    f"The torques of samples {rows.start} to {rows.stop - 1} cannot be predicted: "
                    "a value is huge, or a quaternion is zero."
                )
            passive = parts["damping"] + parts["friction"]
            used = (np.abs(drive["damping"]) >= rest_speed) & samples.measured[rows]
            for j, moving in enumerate(used.T):
                columns = [
                    slopes[:, j, link_columns[seen[j]]],
                    *(drive[selection.terms[k].parameter][:, j] for k in own[j]),
                    passive[:, j],
                    residual[:, j],
                ]
                if moving.any():
                    stacked = np.concatenate([running[j], np.column_stack(columns)[moving]])
                    running[j] = triangular(stacked)
                counts[j] += moving.sum()
                squares[j] += np.square(tau[moving, j]).sum()
            if progress:
                progress(rows.stop / samples.count)
        for factor, part in zip(factors, running, strict=True):
            factor[block, : len(part)] = part

    if not counts.any():
        raise ArgumentError(
            "No joint moves in any sample, according to v. If the robot did move, check v. At "
            "rest friction can take any value up to its limit; to fit static poses regardless, "
            "set the rest speed to 0."
        )
    torques = np.sqrt(squares / np.maximum(counts, 1))
    places = [np.append(seen[j], len(link_columns) + index(own[j])) for j in range(model.nv)]
    return list(map(JointStatistics, places, factors, counts.tolist(), torques.tolist()))


def _carried(model: Model, links: list[int]) -> NDArray[np.bool_]:
    """`(nv, links)`: whether a column of `v` moves a link."""
    constants, tree = constants_of(model), constants_of(model).tree
    rows = [tree.row[constants.frames[constants.link_frames[link]].body] for link in links]
    carried = np.zeros((model.nv, len(links)), dtype=bool)
    np.logical_or.at(carried, tree.axis_columns, tree.table(moved_by)[rows].T)
    return carried
