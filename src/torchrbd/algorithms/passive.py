"""Damping and friction in the joints."""

from torch import Tensor

from torchrbd.model.tensors import ModelTensors

FRICTION_SPEED = 0.01
"""The ε of Coulomb friction `friction · tanh(v / ε)`, in rad/s or m/s."""


def friction_direction(v: Tensor) -> Tensor:
    """The sign of `v`, smoothed so that it has a gradient."""
    return (v * (1 / FRICTION_SPEED)).tanh()


def passive_torque(model: ModelTensors, v: Tensor) -> Tensor:
    """The generalised forces `(nv, B)` that damping and friction apply. They oppose `v`."""
    return -(model.parameter("damping") * v + model.parameter("friction") * friction_direction(v))
