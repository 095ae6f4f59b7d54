"""The ground, and the spheres with which a robot touches it."""

import math
from collections.abc import Iterable, Mapping
from numbers import Real
from typing import Any

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from torchrbd import torch_internals
from torchrbd.api.toolkit import Parameters, as_tensor
from torchrbd.errors import ArgumentError, ArgumentTypeError

Scalar = float | Tensor | NDArray[Any]
"""A number, or a tensor `(...)` that broadcasts against the state's leading dimensions."""

MATERIAL = ("friction", "stiffness", "damping")


class Ground(Parameters):
    """The plane z = 0, touched by spheres that are centred on a robot's frames.

    `spheres` maps frame names to radii in m. `friction` is Coulomb's coefficient. `stiffness` in
    N/m and `damping` in N s/m are per sphere. Each value, radii included, is a number or a tensor
    `(...)` with one value per environment. Tensors are kept by reference, read at every step, and
    receive gradients; their values are not checked.

    A ground is immutable. It is a pytree whose leaves are the values that were given as tensors.
    """

    __slots__ = ("_frames", "_plain", "_replaced")

    def __init__(
        self,
        spheres: Mapping[str, Scalar],
        *,
        friction: Scalar = 1.0,
        stiffness: Scalar = 2e4,
        damping: Scalar = 2e2,
    ) -> None:
        if not isinstance(spheres, Mapping) or not all(isinstance(name, str) for name in spheres):
            raise ArgumentTypeError(f"spheres must map frame names to radii, not be {spheres!r}.")
        self._frames = tuple(spheres)
        given = (friction, stiffness, damping, *spheres.values())
        values = {
            name: checked_scalar(name, value)
            for name, value in zip(value_names(self._frames), given, strict=True)
        }
        self._plain = {name: x for name, x in values.items() if not isinstance(x, Tensor)}
        self._replaced = {name: x for name, x in values.items() if isinstance(x, Tensor)}

    @property
    def spheres(self) -> dict[str, float | Tensor]:
        """Each frame's radius in m."""
        return dict(zip(self._frames, list(self._values().values())[len(MATERIAL) :], strict=True))

    @property
    def friction(self) -> float | Tensor:
        """Coulomb's coefficient: a number, or `(...)`."""
        return self._values()["friction"]

    @property
    def stiffness(self) -> float | Tensor:
        """Each sphere's, in N/m: a number, or `(...)`."""
        return self._values()["stiffness"]

    @property
    def damping(self) -> float | Tensor:
        """Each sphere's, in N s/m: a number, or `(...)`."""
        return self._values()["damping"]

    def __repr__(self) -> str:
        material = ", ".join(f"{name}={self._values()[name]!r}" for name in MATERIAL)
        return f"Ground({self.spheres!r}, {material})"

    def _values(self) -> dict[str, float | Tensor]:
        values: dict[str, float | Tensor] = {**self._plain, **self._replaced}
        return {name: values[name] for name in value_names(self._frames)}


def value_names(frames: Iterable[str]) -> list[str]:
    """What a ground's values are called in messages, in the order that the kernel takes them."""
    return [*MATERIAL, *(f"spheres[{frame!r}]" for frame in frames)]


def checked_scalar(name: str, value: object) -> float | Tensor:
    """A real tensor, or a finite number from zero up."""
    if isinstance(value, (Tensor, np.ndarray)):
        tensor = as_tensor(name, value)
        if not tensor.is_floating_point():
            raise ArgumentTypeError(f"{name} has dtype {tensor.dtype}; expected a floating one.")
        return tensor
    if isinstance(value, bool) or not isinstance(value, (float, int, Real)):
        raise ArgumentTypeError(f"{name} must be a number or a tensor, not {value!r}.")
    number = float(value)
    if not 0 <= number < math.inf:
        raise ArgumentError(f"{name} must be finite and not negative, and is {value!r}.")
    return number


def _flatten(ground: Ground) -> tuple[dict[str, Tensor], Any]:
    context = (ground._frames, tuple(ground._plain.items()), tuple(ground._replaced))
    return ground._replaced, context


def _unflatten(leaves: Iterable[Tensor], context: Any) -> Ground:
    ground = Ground({})
    ground._frames, ground._plain = context[0], dict(context[1])
    ground._replaced = dict(zip(context[2], leaves, strict=True))
    return ground


torch_internals.register_pytree(Ground, _flatten, _unflatten)
