"""Several queries on one state."""

from collections.abc import Mapping
from typing import Any, Generic

import torch

from torchrbd.api import dynamics, frame_motion, kinematics
from torchrbd.api.evaluate import Array, Snapshot, as_tensor, check_model
from torchrbd.api.frames import Frames
from torchrbd.errors import ArgumentError, check_shape
from torchrbd.model.model import Model


class State(Generic[Array]):
    """A model at the configurations `q (..., nq)`, with velocities `v (..., nv)` for dynamics.

    A state copies `q`, `v` and the model's replaced parameters, so later edits of those do not
    reach it; gradients still reach them. On the torch backend, queries share the transforms that
    they have in common.
    """

    def __init__(self, model: Model, q: Array, v: Array | None = None) -> None:
        check_model(model)
        self._model = Snapshot(model)
        self._q: Array = _copy("q", q, model.nq)
        self._v: Array | None = None if v is None else _copy("v", v, model.nv)

    def forward_kinematics(
        self, frames: Frames = None, *, relative_to: str | None = None, out: Array | None = None
    ) -> Array:
        """[`forward_kinematics`][torchrbd.forward_kinematics] at this state."""
        return kinematics.forward_kinematics(
            self._model, self._q, frames, relative_to=relative_to, out=out
        )

    def jacobian(
        self,
        frames: Frames = None,
        reference: str = "world_aligned",
        *,
        relative_to: str | None = None,
        out: Array | None = None,
    ) -> Array:
        """[`jacobian`][torchrbd.jacobian] at this state."""
        return kinematics.jacobian(
            self._model, self._q, frames, reference, relative_to=relative_to, out=out
        )

    def frame_velocity(
        self, frames: Frames = None, reference: str = "world_aligned", *, out: Array | None = None
    ) -> Array:
        """[`frame_velocity`][torchrbd.frame_velocity] at this state."""
        return frame_motion.frame_velocity(
            self._model, self._q, self._velocity(), frames, reference, out=out
        )

    def frame_acceleration(
        self,
        a: Array,
        frames: Frames = None,
        reference: str = "world_aligned",
        *,
        spatial: bool = False,
        out: Array | None = None,
    ) -> Array:
        """[`frame_acceleration`][torchrbd.frame_acceleration] at this state."""
        return frame_motion.frame_acceleration(
            self._model, self._q, self._velocity(), a, frames, reference, spatial=spatial, out=out
        )

    def jacobian_dot(
        self, frames: Frames = None, reference: str = "world_aligned", *, out: Array | None = None
    ) -> Array:
        """[`jacobian_dot`][torchrbd.jacobian_dot] at this state."""
        return frame_motion.jacobian_dot(
            self._model, self._q, self._velocity(), frames, reference, out=out
        )

    def rnea(
        self, a: Array, wrenches: Mapping[str, Array] | None = None, *, out: Array | None = None
    ) -> Array:
        """[`rnea`][torchrbd.rnea] at this state."""
        return dynamics.rnea(self._model, self._q, self._velocity(), a, wrenches, out=out)

    def aba(
        self, tau: Array, wrenches: Mapping[str, Array] | None = None, *, out: Array | None = None
    ) -> Array:
        """[`aba`][torchrbd.aba] at this state."""
        return dynamics.aba(self._model, self._q, self._velocity(), tau, wrenches, out=out)

    def crba(self, *, out: Array | None = None) -> Array:
        """[`crba`][torchrbd.crba] at this state."""
        return dynamics.crba(self._model, self._q, out=out)

    def _velocity(self) -> Array:
        if self._v is None:
            raise ArgumentError("This query needs velocities: use State(model, q, v).")
        return self._v


def _copy(name: str, value: Any, width: int) -> Any:
    check_shape(name, as_tensor(name, value), width)
    return value.clone() if isinstance(value, torch.Tensor) else value.copy()
