"""The constraints other than contacts: friction loss, limits and equalities."""

from collections.abc import Iterator, Sequence

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from torchrbd.algorithms.frame_motion import frame_acceleration, frame_velocity
from torchrbd.algorithms.joints import q_entries
from torchrbd.algorithms.simulation import softness
from torchrbd.algorithms.simulation.bodies import Bodies, padded
from torchrbd.algorithms.simulation.laws import EQUALITY, FRICTION_LOSS, ONE_SIDED, Law
from torchrbd.algorithms.simulation.narrow_phase.shapes import unit
from torchrbd.algorithms.simulation.solver import Rows
from torchrbd.algorithms.simulation.weights import InverseWeights
from torchrbd.algorithms.tendons import Tendons, joint_as_tendon
from torchrbd.model.description import Coupling, Loop, Tendon
from torchrbd.model.scene import Equality, Resistance, Scene, Softness
from torchrbd.model.tree import Index, index, moved_by
from torchrbd.spatial import lie
from torchrbd.spatial.algebra import apply, compose, cross, dot, join, transpose
from torchrbd.spatial.vectors import halves, motion_at

_FAR = 1e9  # stands for an infinite limit, whose gradients would be NaN


class JointRows:
    def __init__(self, bodies: Bodies, v: Tensor, scene: Scene, weights: InverseWeights) -> None:
        self._bodies, self._v, self._scene, self._weights = bodies, v, scene, weights
        self._data, self._tables = bodies.data, bodies.tables
        self._constants = constants = bodies.data.model.constants
        self._slots, self._drives = constants.coordinates.slots, constants.coordinates.drives
        self._tendons = {x.name: x for x in constants.description.tendons}

    def __iter__(self) -> Iterator[Rows]:
        scene, kinds = self._scene, {x.name: x.kind for x in self._constants.description.joints}
        if self._data.may_be_nonzero("friction").any():
            yield self._joint_friction()
        if rubbing := [x for x in scene.tendons if x.friction_loss]:
            yield self._tendon_friction(rubbing)
        limited = [x for x in scene.joints if x.limits]
        if hinges := [x for x in limited if kinds[x.name] != "ball"]:
            yield self._limits("joint", hinges)
        if balls := [x for x in limited if kinds[x.name] == "ball"]:
            yield self._ball_limits(balls)
        if tendons := [x for x in scene.tendons if x.limits]:
            yield self._limits("tendon", tendons)
        for loop, equality in zip(self._constants.description.loops, scene.equalities, strict=True):
            yield (
                self._loop(loop, equality)
                if isinstance(loop, Loop)
                else self._coupling(loop, equality)
            )

    def _rows(
        self,
        law: Law,
        given: Sequence[Softness],
        columns: Index,
        J: Tensor,
        violation: Tensor,
        weight: Tensor,
    ) -> Rows:
        """`violation` and `weight` are `(n, d, B)`. A limit's violation counts from its margin."""
        tables, known = self._tables, softness.coefficients(given, self._scene.options)

        def of(name: str) -> Tensor:
            return tables.constant(known[name])

        size = violation[:, 0] if violation.shape[1] == 1 else unit(violation, violation)[1]
        d = softness.impedance(of, known, size)[:, None]
        speed = apply(J, tables.take(self._v, columns.ravel()).unflatten(0, columns.shape))
        reference = -of("b")[:, None] * speed - of("k")[:, None] * d * violation
        D = softness.stiffness(d, weight)
        D = torch.where(violation < 0, D, 0.0) if law is ONE_SIDED else D
        return Rows(law, columns, J, reference, D, tables.zeros(len(J), 1))

    def _joint_friction(self) -> Rows:
        tables, columns = self._tables, np.flatnonzero(self._data.may_be_nonzero("friction"))
        by_name = {x.name: x.friction for x in self._scene.joints}
        given = [by_name[self._constants.coordinates.joint_at(k).name] for k in columns.tolist()]
        zeros = tables.zeros(len(columns), 1)
        weight = tables.take(self._weights.columns, columns)[:, None]
        rows = self._rows(FRICTION_LOSS, given, columns[:, None], 1 + zeros[:, None], zeros, weight)
        return rows._replace(
            bound=tables.take(self._data.model.parameter("friction"), columns)[:, None]
        )

    def _tendon_friction(self, tendons: list[Resistance]) -> Rows:
        _, J, reach, weight = self._lengths("tendon", [x.name for x in tendons])
        given, zeros = [x.friction for x in tendons], self._tables.zeros(len(tendons), 1)
        rows = self._rows(FRICTION_LOSS, given, *self._packed(J, reach), zeros, weight[:, None])
        return rows._replace(
            bound=self._tables.constant(np.array([[x.friction_loss] for x in tendons]))
        )

    def _limits(self, kind: str, limited: list[Resistance]) -> Rows:
        """One row for the nearer limit, or one for each where both can act at once."""
        ranges = [(x, ends) for x in limited for ends in _ranges(x)]
        length, J, reach, weight = self._lengths(kind, [x.name for x, _ in ranges])
        inner = [np.add(ends, [x.limit.margin, -x.limit.margin]) for x, ends in ranges]
        lower, upper = map(self._tables.constant, np.clip(inner, -_FAR, _FAR).T)
        below, above = length - lower, upper - length
        is_low = below < above
        columns, J = self._packed(J, reach)
        J, violation = torch.where(is_low[:, None, None], J, -J), torch.where(is_low, below, above)
        given = [x.limit for x, _ in ranges]
        return self._rows(ONE_SIDED, given, columns, J, violation[:, None], weight[:, None])

    def _ball_limits(self, balls: list[Resistance]) -> Rows:
        tables, slots = self._tables, [self._slots[x.name] for x in balls]
        entries = index(k for slot in slots for k in q_entries(self._data.tree, slot))
        turn = lie.log_quaternion(tables.take(self._data.q, entries).unflatten(0, (-1, 4)))
        axis, angle = unit(turn, turn)
        violation = (
            tables.constant(np.array([max(x.limits) - x.limit.margin for x in balls])) - angle
        )
        columns = index(slot.v for slot in slots)[:, None] + np.arange(3)
        weight = tables.take(self._weights.columns, columns[:, 0])
        given = [x.limit for x in balls]
        return self._rows(
            ONE_SIDED, given, columns, -axis[:, None], violation[:, None], weight[:, None]
        )

    def _coupling(self, coupling: Coupling, equality: Equality) -> Rows:
        names = [coupling.first, *filter(None, [coupling.second])]
        length, J, reach, weight = self._lengths(coupling.kind, names)
        violation, row = length[0] - (coupling.rests[0] + coupling.polynomial[0]), J[0]
        if coupling.second:
            y, value, slope = length[1] - coupling.rests[1], 0 * length[1], 0 * length[1]
            for factor in coupling.polynomial[:0:-1]:
                value, slope = (value + factor) * y, slope * y + value + factor
            violation, row = violation - value, row - slope * J[1]
        packed = self._packed(row[None], np.atleast_2d(reach.any(0)))
        return self._rows(
            EQUALITY, [equality.softness], *packed, violation[None, None], weight.sum(0)[None, None]
        )

    def _loop(self, loop: Loop, equality: Equality) -> Rows:
        """The first frame less the second, in world axes. A weld's turn is a quaternion's."""
        data, tables, frames = self._data, self._tables, self._constants.loop_frames[loop][:2]
        rotation, position = self._bodies.frames(frames)
        moved = data.tree.table(moved_by)[data.rows_of(frames)]
        axes = np.flatnonzero(moved.any(0)) if moved.any() else index([0])
        motions = motion_at(position[:, None], tables.take(self._bodies.axes, axes)[None])
        first, second = motions * tables.constant(moved[:, axes, None].astype(float))
        drifts = frame_acceleration(data, self._v, 0 * self._v, frames, "world_aligned", True)
        (J, turning), (drift, spin_drift) = halves(first - second), halves(drifts[0] - drifts[1])
        violation, links = (
            position[0] - position[1],
            index(equality.links) % len(self._weights.links),
        )
        weight = tables.take(self._weights.links, links).sum(0).expand(3, -1)
        if loop.kind == "6d":
            back, scale = transpose(rotation[1]), equality.torque_scale
            u, w = (
                lie.RotationVector(lie.log_rotation(compose(back, rotation[0])))
                .quaternion()
                .split(3)
            )

            def rate(spin: Tensor) -> Tensor:
                own = 0.5 * scale * apply(back, spin)
                return cross(own, u).addcmul(w, own)

            spins = halves(frame_velocity(data, self._v, frames, "world_aligned"))[1]
            spin = spins[0] - spins[1]
            turn_drift = (
                rate(spin_drift - cross(spins[1], spin)) - 0.25 * scale * dot(spin, spin) * u
            )
            J, drift = join([J, rate(turning)], 1), join([drift, turn_drift], 0)
            turn_weight = tables.take(self._weights.turns, links).sum(0).expand(3, -1)
            violation, weight = join([violation, scale * u], 0), join([weight, turn_weight], 0)
        columns, given = data.tree.axis_columns[axes][None], [equality.softness]
        rows = self._rows(
            EQUALITY, given, columns, transpose(J)[None], violation[None], weight[None]
        )
        return rows._replace(reference=rows.reference - drift)

    def _lengths(
        self, kind: str, names: list[str]
    ) -> tuple[Tensor, Tensor, NDArray[np.bool_], Tensor]:
        """Of joints or tendons: lengths, their Jacobian `(n, nv, B)`, its pattern, and weights."""
        tables, tree, paths = self._tables, self._data.tree, list[Tendon]()
        if kind == "joint":
            drives, paths = [self._drives[x] for x in names], list(map(joint_as_tendon, names))
            weight = tables.take(
                self._weights.columns, index(self._slots[x.leader].v for x in drives)
            )
            weight = weight * tables.constant(np.array([x.multiplier**2 for x in drives]))
        else:
            paths = [self._tendons[x] for x in names]
            weight = tables.take(
                self._weights.tendons, index(map(list(self._tendons).index, names))
            )
        tendons, reach = (
            Tendons(self._data, tuple(paths)),
            np.zeros((len(names), len(self._v)), bool),
        )
        reach[tendons.jacobian.rows, tree.axis_columns[tendons.jacobian.axes]] = True
        return tendons.length, tendons.jacobian.dense(), reach, weight

    def _packed(self, J: Tensor, reach: NDArray[np.bool_]) -> tuple[Index, Tensor]:
        """The columns `(n, k)` that count, and the Jacobian `(n, 1, k, B)` in them."""
        columns = padded(reach)[0]
        places = columns + reach.shape[1] * np.arange(len(reach))[:, None]
        return columns, self._tables.take(J.flatten(0, 1), places.ravel()).unflatten(
            0, (len(reach), 1, -1)
        )


def _ranges(limited: Resistance) -> list[tuple[float, float]]:
    lower, upper = limited.limits
    is_narrow = upper - lower < 2 * limited.limit.margin
    return [(lower, np.inf), (-np.inf, upper)] if is_narrow else [(lower, upper)]
