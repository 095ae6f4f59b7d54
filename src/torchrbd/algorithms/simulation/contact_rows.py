"""Contacts as constraints.

A contact's rows are the relative motion of its geoms along its normal and two tangents, and then
about them. They are scaled by the friction coefficients, so that all cones have the same shape.
"""

import numpy as np
import torch
from torch import Tensor

from torchrbd.algorithms.simulation import softness
from torchrbd.algorithms.simulation.bodies import Bodies, padded
from torchrbd.algorithms.simulation.detection import Found, column
from torchrbd.algorithms.simulation.laws import ELLIPSE, ONE_SIDED, PYRAMID, Law
from torchrbd.algorithms.simulation.narrow_phase.shapes import stacked, unit
from torchrbd.algorithms.simulation.pair_table import PairTable
from torchrbd.algorithms.simulation.solver import Rows
from torchrbd.algorithms.simulation.weights import InverseWeights
from torchrbd.control import Tensors, control_for
from torchrbd.model.scene import Options
from torchrbd.spatial.algebra import apply, cross, dot, join
from torchrbd.spatial.choices import look_up
from torchrbd.spatial.vectors import halves, motion_at

_LEAST_FRICTION = 1e-5
_LEAST_TANGENT = 1e-12  # of its square


class Contacts:
    """One list of contacts. `friction` is the named geoms' `(geoms, 3, B)`, if it is replaced."""

    def __init__(
        self,
        bodies: Bodies,
        table: PairTable,
        options: Options,
        found: Found,
        friction: Tensor | None,
    ) -> None:
        self._bodies, self._tables, self._control = (
            bodies,
            bodies.tables,
            control_for(bodies.data.q),
        )
        self._table, self._options, self.found, self._friction = table, options, found, friction
        self._size = int(table.columns["condim"][found.pairs].max())
        self._law: Law = ELLIPSE if options.cone == "elliptic" else PYRAMID
        self._law = ONE_SIDED if self._size == 1 else self._law

    def setting(self, records: Tensor, name: str) -> Tensor:
        """`(n, B)`: one of `PairTable.columns`, for some of the records."""
        values, found = self._table.columns[name], self.found
        return column(self._bodies, values, found.pairs, records[:, 10], found.used is None)

    def rows(self, v: Tensor, weights: InverseWeights) -> Rows:
        tables, found, reach = self._tables, self.found, self._table.reach[self.found.pairs]
        axes = padded(reach if found.used is None else np.atleast_2d(reach.any(0)))[0]
        motions = tables.take(self._bodies.axes, axes.ravel()).unflatten(0, axes.shape)
        columns = self._bodies.data.tree.axis_columns[axes]
        rates = tables.take(v, columns.ravel()).unflatten(0, axes.shape)
        first, last = (tables.constant(self._table.spans[axes, k]) for k in (0, 1))
        known = {name: x[found.pairs] for name, x in self._table.columns.items()}
        link_weights = weights.links if found.used is None else self._control.table(weights.links)

        def build(records: Tensor) -> Tensors:
            def of(name: str) -> Tensor:
                return self.setting(records, name)

            moved = [
                ((of(x)[:, None] >= first) & (of(x)[:, None] <= last)).to(v.dtype)
                for x in ("rank0", "rank1")
            ]
            relative = motion_at(records[:, None, 1:4], motions)
            scales = self.scales(records)
            directions = join([frames(records)] * 2, 1)[:, : self._size] * scales[:, :, None]
            linear, angular = halves(relative)
            parts = [dot(directions[:, :3, None], linear[:, None])]
            parts += [dot(directions[:, 3:, None], angular[:, None])] * (self._size > 3)
            J = join(parts, 1) * (moved[1] - moved[0])[:, None]

            violation, speed = records[:, 0] - of("margin"), apply(J, rates)
            d = softness.impedance(of, known, violation)
            normal = -of("b") * speed[:, 0] - of("k") * d * violation * scales[:, 0]
            friction = -of("b_friction" if self._law is ELLIPSE else "b")[:, None] * speed[:, 1:]
            weight = sum(self._gathered(link_weights, records, f"link{side}") for side in (0, 1))
            D = torch.where(violation < 0, softness.stiffness(d, torch.as_tensor(weight)), 0.0)
            return J, join([normal[:, None], friction], 1), self._cone(records, D), scales[:, :1]

        J, reference, D, bound = self._control.map_list(found.used, build, found.records)
        return Rows(self._law, columns, J, reference, D, bound, found.used, found.couples)

    def scales(self, records: Tensor) -> Tensor:
        """`(n, rows, B)`. A row that a contact's `condim` leaves out has none."""
        condim, friction = self.setting(records, "condim"), self._coefficients(records)
        normal = torch.ones_like(condim)
        if self._law is ELLIPSE:
            normal = friction[0] * self._options.impratio**-0.5
        others = [torch.where(condim > k, friction[k - 1], 0.0) for k in range(1, self._size)]
        return stacked([normal, *others]).expand(len(records), -1, -1)

    def _cone(self, records: Tensor, D: Tensor) -> Tensor:
        """The `D` of the law, from that of a contact without friction."""
        if self._law is ONE_SIDED:
            return D[:, None]
        square = self._coefficients(records)[0].square()
        if self._law is ELLIPSE:
            return (D * (self._options.impratio / square))[:, None]
        condim = self.setting(records, "condim")
        edge = 0.5 * self._options.impratio / (square * (1 + square))
        # Without friction two edges coincide, and share the work.
        shares = [torch.where(condim > k, edge, 0.5 * (k == 1)) for k in range(1, self._size)]
        return D[:, None] * stacked(shares)

    def _coefficients(self, records: Tensor) -> list[Tensor]:
        values = [self.setting(records, f"friction{k}") for k in range(5)]
        if self._friction is not None:
            a, b = (self._gathered(self._friction, records, f"owner{side}") for side in (0, 1))
            winner, is_explicit = (self.setting(records, x) for x in ("winner", "is_explicit"))
            mixed = _MIXES[self._options.fricmix](a, b)
            mixed = torch.where(winner[:, None] < 0, a, torch.where(winner[:, None] > 0, b, mixed))
            pairs = zip(values, (0, 0, 1, 2, 2), strict=True)
            values = [torch.where(is_explicit > 0, x, mixed[:, k]) for x, k in pairs]
        return [torch.where(x < _LEAST_FRICTION, _LEAST_FRICTION, x) for x in values]

    def _gathered(self, values: Tensor, records: Tensor, name: str) -> Tensor:
        """The rows of `values` that a column names."""
        rows = self._table.columns[name][self.found.pairs].astype(int)
        if self.found.used is None or (rows == rows[0]).all():
            return self._tables.take(values, rows if self.found.used is None else rows[:1])
        return look_up(values, self.setting(records, name))


_MIXES = {
    "max": torch.maximum,
    "min": torch.minimum,
    "geometric": lambda a, b: (a * b).clamp(min=_LEAST_FRICTION**2).sqrt(),
}


def frames(records: Tensor) -> Tensor:
    """`(n, 3, 3, B)`: the normal and the two tangents, as rows."""
    normal, hint = records[:, 4:7], records[:, 7:10]
    is_level = (normal[:, 1:2].abs() < 0.5).to(normal.dtype)
    usual = cross(normal, join([torch.zeros_like(is_level), is_level, 1 - is_level], 1))
    hinted = cross(normal, hint)
    side = torch.where(dot(hinted, hinted)[:, None] > _LEAST_TANGENT, hinted, usual)
    side = unit(side, side)[0]
    return stacked([normal, cross(side, normal), side])
