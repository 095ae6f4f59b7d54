"""Closed loops as constraints `c(q) = 0` on the tree (Featherstone, chapter 8).

The rows of a `Loop` are parts of its second frame's position and rotation vector in its first. They
are in the first frame's axes, so they depend only on the joints in the loop. A revolute loop has x
and y of the second frame's z axis in place of the rotation. A `Coupling` has one row.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from torchrbd.algorithms.kinematics_cache import KinematicsCache
from torchrbd.algorithms.relative_motion import Pairs, RelativeMotion, chains
from torchrbd.algorithms.tendons import Tendons, joint_as_tendon, tendon_paths
from torchrbd.model.constants import ModelConstants
from torchrbd.model.description import LOOP_ROWS, Coupling, Tendon
from torchrbd.model.tree import Index, Tree, index
from torchrbd.spatial.algebra import compose, join, transpose
from torchrbd.spatial.lie import RotationVector, log_rotation
from torchrbd.spatial.vectors import halves, spatial


class LoopLayout(NamedTuple):
    """Where the rows come from: six quantities for each pair of `frames`, one for each coupling,
    and a zero. A row is the quantity in `plus` less that in `minus`.

    `tendons` has the two sides of each coupling in turn. `moved (rows, nv)` flags the columns that
    a row depends on.
    """

    frames: Pairs
    couplings: tuple[Coupling, ...]
    tendons: tuple[Tendon, ...]
    plus: Index
    minus: Index
    groups: Index
    angular: NDArray[np.bool_]
    moved: NDArray[np.bool_]
    max_rank: int


class ClosedLoops:
    """The robot's loops at a configuration."""

    def __init__(self, data: KinematicsCache) -> None:
        self.data, self._tables, self._nv = data, data.tables, data.tree.coordinates.nv
        self.layout = layout = data.tree.table(loop_layout, data.model.constants)
        self._parts: list[_FramePairs | _Couplings] = []
        if layout.frames:
            self._parts.append(_FramePairs(data, layout))
        if layout.couplings:
            self._parts.append(_Couplings(data, layout))
        self.error: Tensor = self._rows_of([part.error for part in self._parts])
        """`c`, as `(rows, B)`."""

    def jacobian(self) -> Tensor:
        """`J`, as `(rows, nv, B)`: the rate of `error` is `J v`."""
        return self._rows_of([part.jacobian() for part in self._parts], self._nv)

    def drift(self, v: Tensor) -> Tensor:
        """`J̇ v` as `(rows, B)`."""
        return self._rows_of([part.drift(v) for part in self._parts])

    def hessian(self, forces: Tensor) -> Tensor:
        """The second derivative `(nv, nv, B)` of `forces · c` where the loops are closed."""
        tables, layout = self._tables, self.layout
        sizes = [len(part.error) for part in self._parts] + [1]
        plus, minus = (tables.add_up(forces, x, sum(sizes)) for x in (layout.plus, layout.minus))
        shares = zip(self._parts, (plus - minus).split(sizes), strict=False)
        return sum((part.hessian(x) for part, x in shares), tables.zeros(self._nv, self._nv))

    def _rows_of(self, parts: list[Tensor], *shape: int) -> Tensor:
        quantities = join([*parts, self._tables.zeros(1, *shape)], 0)
        take = self._tables.take
        return take(quantities, self.layout.plus) - take(quantities, self.layout.minus)


class _FramePairs:
    """The position and the rotation vector of each second frame in its first."""

    def __init__(self, data: KinematicsCache, layout: LoopLayout) -> None:
        self._take, self._motion = data.tables.take, RelativeMotion(data, layout.frames)
        self._turn = log_rotation(self._motion.pose.rotation)
        self.error = spatial(self._motion.pose.translation, self._turn).flatten(0, 1)

    def jacobian(self) -> Tensor:
        turns = self._take(self._turn, self._motion.chains.pairs)
        return self._motion.matrices(_rates(self._motion.columns, turns)).flatten(0, 1)

    def drift(self, v: Tensor) -> Tensor:
        linear, angular = halves(_rates(self._motion.drift(v), self._turn))
        twisting = RotationVector(self._turn).drift(halves(self._motion.velocity(v))[1])
        return spatial(linear, angular + twisting).flatten(0, 1)

    def hessian(self, forces: Tensor) -> Tensor:
        return self._motion.hessian(forces.unflatten(0, (-1, 6)))


def _rates(motions: Tensor, turns: Tensor) -> Tensor:
    linear, angular = halves(motions)
    return spatial(linear, RotationVector(turns).inverse_jacobian(angular))


class _Couplings:
    """`x - p(y)`, with both lengths measured from their rests."""

    def __init__(self, data: KinematicsCache, layout: LoopLayout) -> None:
        constant, self._tendons = data.tables.constant, Tendons(data, layout.tendons)
        rests = np.ravel([coupling.rests for coupling in layout.couplings])
        x, y = _sides(self._tendons.length - constant(rests))
        # Horner's scheme, with the first derivative and half the second.
        value = self._slope = self._bend = data.tables.zeros(len(x))
        for factor in np.array([coupling.polynomial for coupling in layout.couplings]).T[::-1]:
            self._bend, self._slope = self._bend * y + self._slope, self._slope * y + value
            value = value * y + constant(factor)
        self.error = x - value

    def jacobian(self) -> Tensor:
        first, second = _sides(self._tendons.jacobian.dense())
        return first - self._slope[:, None] * second

    def drift(self, v: Tensor) -> Tensor:
        first, second = _sides(self._tendons.drift(v))
        speed = _sides(self._tendons.jacobian.speeds(v))[1]
        return first - self._slope * second - 2 * self._bend * speed * speed

    def hessian(self, forces: Tensor) -> Tensor:
        on_tendons = join([forces[:, None], -(forces * self._slope)[:, None]], 1).flatten(0, 1)
        second = _sides(self._tendons.jacobian.dense())[1]
        bent = (2 * forces * self._bend)[:, None] * second
        return self._tendons.hessian(on_tendons) - compose(transpose(bent), second)


def _sides(x: Tensor) -> tuple[Tensor, Tensor]:
    return x[0::2], x[1::2]


def loop_layout(tree: Tree, constants: ModelConstants) -> LoopLayout:
    loops = constants.description.loops
    couplings = tuple(loop for loop in loops if isinstance(loop, Coupling))
    tendons = tuple(side for coupling in couplings for side in _tendons_of(constants, coupling))
    frames: list[tuple[int, int]] = []
    start = 6 * sum(1 + (loop.kind == "revolute") for loop in constants.loop_frames)
    rows: list[tuple[Any, ...]] = []
    zero, max_rank = start + len(couplings), 0
    for k, loop in enumerate(loops):
        if isinstance(loop, Coupling):
            paths = tendon_paths(tree, constants, _tendons_of(constants, loop))
            moved = _moved(tree, constants, paths.ends)
            moved[tree.axis_columns[paths.axes]] = True
            rows.append((start + couplings.index(loop), zero, 2 * k, False, moved))
        else:
            first, second, on_axis = constants.loop_frames[loop]
            here, moved = 6 * len(frames), _moved(tree, constants, ((first, second),))
            frames += [(first, second)] + [(first, on_axis)] * (loop.kind == "revolute")
            for row in LOOP_ROWS[loop.kind]:
                is_tilt = loop.kind == "revolute" and row >= 3
                ends = (here + 3 + row, here + row - 3) if is_tilt else (here + row, zero)
                rows.append((*ends, 2 * k + row // 3, row >= 3, moved))
        max_rank += min(loop.rows, int(moved.sum()))
    plus, minus, groups, angular = (index(row[k] for row in rows) for k in range(4))
    moved = np.array([row[4] for row in rows], dtype=bool).reshape(len(rows), constants.nv)
    max_rank = min(max_rank, int(moved.any(0).sum()))
    return LoopLayout(
        tuple(frames), couplings, tendons, plus, minus, groups, angular > 0, moved, max_rank
    )


def _tendons_of(constants: ModelConstants, coupling: Coupling) -> tuple[Tendon, ...]:
    named = {tendon.name: tendon for tendon in constants.description.tendons}
    find = joint_as_tendon if coupling.kind == "joint" else named.__getitem__
    return tuple(Tendon("") if x is None else find(x) for x in (coupling.first, coupling.second))


def _moved(tree: Tree, constants: ModelConstants, frames: Pairs) -> NDArray[np.bool_]:
    bodies = tuple((constants.frames[a].body, constants.frames[b].body) for a, b in frames)
    return np.isin(np.arange(constants.nv), tree.axis_columns[chains(tree, bodies).axes])
