"""The arguments of one call, kept so that whatever it leaves in `Data` is computed when read."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from torchrbd.api.dynamics import aba, crba, rnea
from torchrbd.api.frame_motion import frame_acceleration, frame_velocity
from torchrbd.api.kinematics import forward_kinematics
from torchrbd.compat.pinocchio.arrays import Values, cloned, inverted, lift, shaped, stacked, times
from torchrbd.compat.pinocchio.model_builder import ModelBuilder
from torchrbd.compat.pinocchio.model_fields import ModelFields
from torchrbd.compat.pinocchio.vectors import Force
from torchrbd.errors import ArgumentError, ArgumentTypeError

_VECTORS = ("v", "a", "tau")


class State:
    """Copies of `q`, `v`, `a`, `tau` and `fext`, all NumPy or all tensors, and the parameters.

    `given` has the first four in Pinocchio's coordinates, and the attributes are in torchrbd's.
    `placed` is the robot with the model's placements, and `robot` the one with all its numbers.
    """

    _forces: Values = None
    _records: bool | None = None
    """Whether gradients were on, if these are tensors."""

    def __init__(
        self,
        model: ModelFields,
        q: Any,
        v: Any = None,
        a: Any = None,
        tau: Any = None,
        fext: Any = None,
    ) -> None:
        layout, self.placed, self.robot, self.numbers, like = model._parameters()
        self.layout, nv = layout, layout.nv
        q = shaped("q", q, layout.nq)
        v = v if v is None else shaped("v", v, nv)
        a = a if a is None else shaped("a", a, nv)
        tau = tau if tau is None else shaped("tau", tau, nv)
        if fext is not None:
            self._forces = _forces(model, fext)
        if (
            like is not None
            or Tensor in (type(q), type(v), type(a), type(tau), type(self._forces))
            or type(q) is not np.ndarray
        ):
            given = [q, v, a, tau, self._forces, like]
            tensors = iter(lift(*(x for x in given if x is not None))[1])
            q, v, a, tau, self._forces, _ = (x if x is None else next(tensors) for x in given)
            self._records = torch.is_grad_enabled()
        self.given, self.q = (q, v, a, tau), layout.to_robot(q)
        if layout.is_planar:
            v, a, tau = (x if x is None else layout.embedded(x) for x in (v, a, tau))
        self.v, self._a, self.tau = v, a, tau
        self._known: dict[Any, Any] = {}

    def __setstate__(self, state: dict[str, Any]) -> None:
        if "medium" not in state:
            vars(self).update(state)
            return
        # 0.1.0 kept tensors in torchrbd's coordinates, with gravity and armature in `robot`.
        model, robot = object.__new__(ModelBuilder), state["robot"]
        model._migrate(state["geometry"], state["layout"])
        given = [
            robot.gravity,
            robot.armature,
            state["q"],
            *map(state["vectors"].get, _VECTORS),
            *state["_forces"],
        ]
        gravity, model.armature, q, v, a, tau, *forces = (
            x.detach().numpy() if x is not None and state["medium"].numpy else x for x in given
        )
        model.gravity.linear, fext = gravity, [Force(), *map(Force, forces)] if forces else None
        State.__init__(self, model, model._structure().from_robot(q), v, a, tau, fext)
        self.frames = [frame.parentJoint for frame in model.frames], model._frame_placements.array

    def run(self, compute: Callable[..., Any], *arguments: Any) -> Any:
        """`compute(self, ...)`. What is first read under `no_grad` still gets its gradient."""
        if self._records is None or self._records == torch.is_grad_enabled():
            return compute(self, *arguments)
        with torch.inference_mode(False), torch.set_grad_enabled(self._records):
            return compute(self, *arguments)

    def once(self, compute: Callable[["State"], Any]) -> Any:
        """`compute(self)`, remembered. Only copies of it may reach the user."""
        if compute not in self._known:
            self._known[compute] = self.run(compute)
        return self._known[compute]

    @property
    def is_batch(self) -> bool:
        return bool(self.q.ndim > 1)

    @property
    def a(self) -> Values:
        """The given acceleration, or else the one under `tau`, or else zero."""
        if self._a is not None:
            return self._a
        return 0 * self.v if self.tau is None else self.once(_forward_dynamics)

    @property
    def wrenches(self) -> dict[str, Values] | None:
        """`fext`, which is in each joint's own axes, turned to the world's."""
        return None if self._forces is None else self.once(_wrenches)

    def has_forces(self, fext: Any) -> bool:
        """Whether `fext` is what this call was given."""
        if fext is None or self._forces is None:
            return fext is self._forces
        if not isinstance(fext, Sequence) or len(fext) != self._forces.shape[-2]:
            return False
        return all(Force._of(self._forces[..., j, :]) == fext[j] for j in range(1, len(fext)))

    def entry(self, field: str, joint: int) -> Values:
        """A fresh copy of a joint's `oMi`, `v` or `a`."""
        if self.is_batch:
            return self.run(_OF_JOINTS[field], self.layout.names[joint])
        # Scripts loop over joints. For one sample, all cost no more than one, and compile once.
        return cloned(
            self.once(_OF_JOINTS[field])[(..., joint, *[slice(None)] * (1 + (field == "oMi")))]
        )

    def site(self, joint: int, placement: Values) -> str | None:
        """For a batch, torchrbd's name for a placement in a joint, if it has one."""
        is_named = self.is_batch and isinstance(placement, np.ndarray)
        site = is_named and self.layout.sites.get((joint, placement.tobytes()))
        return site.name if site else None


def poses(s: State, frames: str | None = None) -> Values:
    """`(..., njoints, 4, 4)`, or those of one of torchrbd's `frames`."""
    return forward_kinematics(s.placed, s.q, frames or s.layout.names)


def velocities(s: State, frames: str | None = None, reference: str = "local") -> Values:
    return frame_velocity(s.placed, s.q, s.v, frames or s.layout.names, reference)


def accelerations(s: State, frames: str | None = None, reference: str = "local") -> Values:
    return frame_acceleration(
        s.placed, s.q, s.v, s.a, frames or s.layout.names, reference, spatial=True
    )


_OF_JOINTS: dict[str, Callable[..., Values]] = {"oMi": poses, "v": velocities, "a": accelerations}


def planar_inverse(s: State) -> Values:
    """`M⁻¹` with planar joints. torchrbd's own would let them leave their planes."""
    return inverted(s.layout.selected(crba(s.robot, s.q), -1, -2))


def _forward_dynamics(s: State) -> Values:
    if not s.layout.is_planar:
        return aba(s.robot, s.q, s.v, s.tau, s.wrenches)
    spare = s.layout.selected(s.tau - rnea(s.robot, s.q, s.v, 0 * s.v, s.wrenches), -1)
    return s.layout.embedded(times(s.once(planar_inverse), spare))


def _wrenches(s: State) -> dict[str, Values]:
    halves = s._forces.reshape(*s._forces.shape[:-1], 2, 3)
    turned = times(s.once(poses)[..., None, :3, :3], halves)
    turned = turned.reshape(*turned.shape[:-2], 6)
    return {name: turned[..., j, :] for j, name in enumerate(s.layout.names) if j}


def _forces(model: ModelFields, fext: Any) -> Values:
    if not isinstance(fext, Sequence) or not all(isinstance(force, Force) for force in fext):
        raise ArgumentTypeError("fext is a list with a Force for each joint, the universe first.")
    if len(fext) != model.njoints:
        raise ArgumentError(f"fext has {len(fext)} forces; expected njoints, {model.njoints}.")
    return stacked([force._array for force in fext], 1)
