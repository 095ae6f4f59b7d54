"""One state of a robot in the coordinates of another convention or joint order."""

from collections.abc import Mapping, Sequence

import numpy as np
from torch import Tensor

from torchrbd.model.coordinates import Coordinates, Slot
from torchrbd.model.tables import Tables
from torchrbd.model.tree import index
from torchrbd.spatial.algebra import apply, cross, join, transpose
from torchrbd.spatial.pose import matrix_from_xyzw


class Conversion:
    """From `source` to `target`. `pairs` holds each joint's slot in the one and in the other."""

    def __init__(
        self, source: Coordinates, target: Coordinates, pairs: Sequence[tuple[Slot, Slot]]
    ) -> None:
        self._source, self._target = source.convention, target.convention
        self._entries = np.zeros(target.nq, dtype=np.int64)
        self._columns = np.zeros(target.nv, dtype=np.int64)
        for old, new in pairs:
            self._entries[new.q : new.q + new.joint.nq] = old.q + np.arange(old.joint.nq)
            self._columns[new.v : new.v + new.joint.nv] = old.v + np.arange(old.joint.nv)
            if old.joint.nq > 1:
                self._entries[target.quaternion(new)] = source.quaternion(old)
        free = [old for old, _ in pairs if old.joint.kind == "floating"]
        self._quaternions = index(entry for slot in free for entry in source.quaternion(slot))
        self._free = index(slot.v + axis for slot in free for axis in range(6))
        # The free joints' converted rows are appended to the others, and picked from there.
        places = np.arange(source.nv)
        places[self._free] = source.nv + np.arange(len(self._free))
        self._columns = places[self._columns]

    def __call__(self, tables: Tables, q: Tensor, rates: Mapping[str, Tensor]) -> list[Tensor]:
        """`q (nq, B)`, then `rates`: any of `v`, `a` and `tau (nv, B)`. `a` needs `v`."""
        if len(self._free) and rates:
            rotation = matrix_from_xyzw(tables.take(q, self._quaternions).unflatten(0, (-1, 4)))
            free = {
                name: tables.take(x, self._free).unflatten(0, (-1, 2, 3)).unbind(1)
                for name, x in rates.items()
            }
            rates = {
                name: join([rates[name], self._free_joints(name, free, rotation)], 0)
                for name in rates
            }
        reordered = (tables.take(x, self._columns) for x in rates.values())
        return [tables.take(q, self._entries), *reordered]

    def _free_joints(
        self, name: str, free: Mapping[str, Sequence[Tensor]], rotation: Tensor
    ) -> Tensor:
        """The change of axes is a rotation, so forces, which are dual, turn as velocities do."""
        source, target = self._source, self._target
        linear, angular = free[name]
        if name == "a" and source.linear_in_world != target.linear_in_world:
            # d/dt (R v) = R (dv/dt + ω × v), where ω is taken in the same axes as v.
            velocity, spin = free["v"]
            spin = _turned(rotation, spin, source.angular_in_world, source.linear_in_world)
            drift = cross(spin, velocity)
            linear = linear + drift if target.linear_in_world else linear - drift
        linear = _turned(rotation, linear, source.linear_in_world, target.linear_in_world)
        angular = _turned(rotation, angular, source.angular_in_world, target.angular_in_world)
        return join([linear, angular], 1).flatten(0, 1)


def _turned(rotation: Tensor, vector: Tensor, from_world: bool, to_world: bool) -> Tensor:
    if from_world == to_world:
        return vector
    return apply(rotation if to_world else transpose(rotation), vector)
