"""Spatial inertias."""

from typing import Any

import numpy as np
from torch import Tensor
from typing_extensions import Self

from torchrbd.algorithms.regressor import ROTATIONAL
from torchrbd.compat.pinocchio.arrays import (
    RANDOM,
    Values,
    blocks,
    cloned,
    hat,
    joined,
    lift,
    shaped,
    times,
    transposed,
)
from torchrbd.compat.pinocchio.placement import SE3
from torchrbd.compat.pinocchio.value import PRECISION, Value, part
from torchrbd.compat.pinocchio.vectors import Force, Motion

_EYE = np.eye(3)


class Inertia(Value):
    """A `mass` in kg at `lever (..., 3)` in m, with `inertia (..., 3, 3)` about that point."""

    _SHAPE = (13,)
    lever = part(slice(1, 4), shape=(3,), doc="`(..., 3)`: the centre of mass, in m.")

    def __init__(self, mass: Values, lever: Values, inertia: Values) -> None:
        parts = [shaped("mass", mass)[..., None], shaped("lever", lever, 3), _flat(inertia)]
        self._hold(joined(parts, -1))

    def __setstate__(self, state: dict[str, Any]) -> None:
        Inertia.__init__(self, state["mass"], state["lever"], state["inertia"])  # as in 0.1.0

    @property
    def mass(self) -> Values:
        """`(...)`, in kg."""
        mass = self._array[..., 0]
        return mass if isinstance(mass, Tensor) or mass.ndim else float(mass)

    @mass.setter
    def mass(self, value: Values) -> None:
        self._write((0,), value)

    @property
    def inertia(self) -> Values:
        """`(..., 3, 3)`, in kg m². As in Pinocchio it is a copy, so assign it to change it."""
        return cloned(self._array[..., 4:]).reshape(*self._array.shape[:-1], 3, 3)

    @inertia.setter
    def inertia(self, value: Values) -> None:
        self._write((slice(4, 13),), _flat(value), 9)

    @classmethod
    def Zero(cls) -> Self:
        """No mass at all."""
        return cls._of(np.zeros(13))

    @classmethod
    def Identity(cls) -> Self:
        """1 kg at the origin, with 1 kg m² about each axis."""
        return cls(1.0, np.zeros(3), _EYE)

    @classmethod
    def Random(cls) -> Self:
        """Up to 2 kg within ±1 m, with a physical inertia."""
        spread = RANDOM.uniform(-1, 1, (3, 3))
        moment = spread @ spread.T
        return cls(RANDOM.uniform(0, 2), RANDOM.uniform(-1, 1, 3), moment.trace() * _EYE - moment)

    @classmethod
    def FromEllipsoid(
        cls, mass: Values, length_x: Values, length_y: Values, length_z: Values
    ) -> Self:
        """A solid with these half axes, in m."""
        return cls._solid(mass, length_x**2 / 5, length_y**2 / 5, length_z**2 / 5)

    @classmethod
    def FromSphere(cls, mass: Values, radius: Values) -> Self:
        """A solid ball."""
        return cls.FromEllipsoid(mass, radius, radius, radius)

    @classmethod
    def FromBox(cls, mass: Values, length_x: Values, length_y: Values, length_z: Values) -> Self:
        """A solid with these whole edges, in m."""
        return cls._solid(mass, length_x**2 / 12, length_y**2 / 12, length_z**2 / 12)

    @classmethod
    def FromCylinder(cls, mass: Values, radius: Values, length: Values) -> Self:
        """A solid along z."""
        return cls._solid(mass, radius**2 / 4, radius**2 / 4, length**2 / 12)

    @classmethod
    def FromCapsule(cls, mass: Values, radius: Values, height: Values) -> Self:
        """A solid along z, with `height` between its caps."""
        caps = 4 * radius / (4 * radius + 3 * height)  # their share of the mass
        across = radius**2 * (caps / 5 + (1 - caps) / 4)
        along = caps * (radius**2 / 5 + 3 * radius * height / 8 + height**2 / 4)
        return cls._solid(mass, across, across, along + (1 - caps) * height**2 / 12)

    @classmethod
    def FromDynamicParameters(cls, dynamic_parameters: Values) -> Self:
        """The inverse of `toDynamicParameters`."""
        numbers = shaped("dynamic_parameters", dynamic_parameters, 10)
        mass, lever = numbers[..., 0], numbers[..., 1:4] / numbers[..., :1]
        return cls(
            mass, lever, numbers[..., ROTATIONAL] + mass[..., None, None] * hat(lever) @ hat(lever)
        )

    @classmethod
    def _solid(cls, mass: Values, *squares: Values) -> Self:
        """From the mean squares of x, y and z."""
        given = joined([shaped("A size", x)[..., None] for x in squares], -1)
        _, (means, weight, eye) = lift(given, shaped("mass", mass)[..., None], _EYE)
        return cls(
            mass, np.zeros(3), (weight * (means.sum(-1)[..., None] - means))[..., None] * eye
        )

    def setZero(self) -> None:
        """Become `Zero`, in place."""
        self._write((), self.Zero()._array, 13)

    def setIdentity(self) -> None:
        """Become `Identity`, in place."""
        self._write((), self.Identity()._array, 13)

    def setRandom(self) -> None:
        """Become `Random`, in place."""
        self._write((), self.Random()._array, 13)

    def isZero(self, prec: float = PRECISION) -> bool:
        """Whether all its numbers are within `prec` of zero."""
        return bool((abs(self._array) <= prec).all())

    def matrix(self) -> Values:
        """The spatial inertia `(..., 6, 6)` about the frame's origin."""
        _, (mass, arm, eye) = lift(self._array[..., :1, None], hat(self.lever), _EYE)
        return blocks(mass * eye, -mass * arm, mass * arm, self.inertia - mass * arm @ arm)

    def toDynamicParameters(self) -> Values:
        """`(..., 10)`: m, its first moment, and Ixx, Ixy, Iyy, Ixz, Iyz, Izz about the origin."""
        mass, (rows, columns) = self._array[..., :1], np.tril_indices(3)
        return joined([mass, mass * self.lever, self.matrix()[..., 3 + rows, 3 + columns]], -1)

    def se3Action(self, placement: SE3) -> Self:
        """This body of the child frame of `placement`, in its parent."""
        _, (turn, inertia) = lift(placement.rotation, self.inertia)
        turned = _flat(turn @ inertia @ transposed(turn))
        return self._of(joined([self._array[..., :1], placement.act(self.lever), turned], -1))

    def se3ActionInverse(self, placement: SE3) -> Self:
        """This body of the parent of `placement`, in its child frame."""
        return self.se3Action(placement.inverse())

    def vxiv(self, v: Motion) -> Force:
        """`v ×* (I v)`."""
        force: Force = v.cross(self * v)
        return force

    def vtiv(self, v: Motion) -> Values:
        """Twice the kinetic energy, in J."""
        return v.dot(self * v)

    def __mul__(self, velocity: Motion) -> Force:
        return Force._of(times(self.matrix(), Motion(velocity).vector))

    def __add__(self, other: Self) -> Self:
        xp, (a, b) = lift(self._array, self._like(other))
        mass = a[..., :1] + b[..., :1]
        share, gap = b[..., :1] / xp.where(mass == 0, 1.0, mass), b[..., 1:4] - a[..., 1:4]
        apart = a[..., :1] * share * _flat(hat(gap) @ hat(gap))
        return self._of(
            joined([mass, a[..., 1:4] + share * gap, a[..., 4:] + b[..., 4:] - apart], -1)
        )

    def __iadd__(self, other: Self) -> Self:
        self._write((), (self + other)._array, 13)
        return self

    def __repr__(self) -> str:
        return f"Inertia({self.mass!r}, {self.lever!r}, {self.inertia!r})"

    np = property(matrix)


def _flat(inertia: Values) -> Values:
    """Pinocchio keeps only the lower triangle. Both count here, which is the same if they agree."""
    matrix = shaped("inertia", inertia, 3, 3)
    return (0.5 * (matrix + transposed(matrix))).reshape(*matrix.shape[:-2], 9)
