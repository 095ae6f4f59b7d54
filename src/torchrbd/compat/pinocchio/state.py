"""The arguments of one call, kept so that whatever it leaves in `Data` is computed when read."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor

from torchrbd.api.dynamics import aba
from torchrbd.api.kinematics import forward_kinematics
from torchrbd.compat.pinocchio.arrays import Medium, times
from torchrbd.compat.pinocchio.model_fields import ModelFields
from torchrbd.compat.pinocchio.vectors import Force
from torchrbd.errors import ArgumentError, ArgumentTypeError


class State:
    """Copies of `q`, the named `vectors` (`v`, `a` or `tau`), `fext` and the parameters."""

    def __init__(self, model: ModelFields, q: Any, fext: Any = None, **vectors: Any) -> None:
        forces, edits = _forces(model, fext), model._edits()
        self.medium = medium = Medium([q, *vectors.values(), *forces, *edits.values()])
        self.layout, self.geometry = model._layout, model._robot
        self.robot = self.geometry
        """`geometry` with the model's present gravity and armature."""
        if edits:
            copies = {
                name: medium.tensor(x).to(medium.device, copy=True) for name, x in edits.items()
            }
            self.robot = self.geometry.replace(**copies)
        self.q = self.layout.to_angles(medium.copy("q", q, model.nq))
        self.vectors = {name: medium.copy(name, x, model.nv) for name, x in vectors.items()}
        self._forces = [medium.copy("fext", force, 6) for force in forces]
        self._records = torch.is_grad_enabled()
        self._known: dict[Any, Any] = {}

    @contextmanager
    def as_called(self) -> Iterator[None]:
        """A value that is first read under `no_grad` must keep the gradient that it was owed."""
        if self._records == torch.is_grad_enabled():
            yield
        else:
            with torch.inference_mode(False), torch.set_grad_enabled(self._records):
                yield

    def once(self, compute: Callable[["State"], Any]) -> Any:
        """`compute(self)`, remembered. Only copies of it may reach the user."""
        if compute not in self._known:
            with self.as_called():
                self._known[compute] = compute(self)
        return self._known[compute]

    @property
    def v(self) -> Tensor:
        return self.vectors["v"]

    @property
    def a(self) -> Tensor:
        """The given acceleration, or else the one under `tau`, or else zero."""
        if "tau" in self.vectors:
            result: Tensor = self.once(_forward_dynamics)
            return result
        return self.vectors["a"] if "a" in self.vectors else torch.zeros_like(self.v)

    @property
    def wrenches(self) -> dict[str, Tensor] | None:
        """`fext`, which is in each joint's own axes, turned to the world's."""
        return self.once(_wrenches) if self._forces else None

    def has_forces(self, fext: Any) -> bool:
        """Whether `fext` is what this call was given."""
        if fext is None:
            return not self._forces
        if not isinstance(fext, Sequence) or len(fext) != len(self._forces) + 1:
            return False
        pairs = zip(fext[1:], self._forces, strict=True)
        return all(Force._of(own) == given for given, own in pairs)

    def joint_poses(self) -> Tensor:
        """`(..., njoints - 1, 4, 4)`."""
        return forward_kinematics(self.geometry, self.q, self.layout.joint_sources)

    def pose(self, frame: int) -> Tensor:
        """The pose `(..., 4, 4)` of one of Pinocchio's frames."""
        source = self.layout.sources[frame]
        if source is None:
            pose = self.medium.tensor(self.layout.frames[frame].placement._array)
            return pose.expand(*self.q.shape[:-1], 4, 4).clone()
        if self.q.ndim > 1:
            return forward_kinematics(self.geometry, self.q, source)
        # Scripts loop over frames. For one sample, all cost no more than one, and compile once.
        poses: dict[str, Tensor] = self.once(_every_pose)
        return poses[source].clone()


def _every_pose(state: State) -> dict[str, Tensor]:
    poses = forward_kinematics(state.geometry, state.q)
    return dict(zip(state.geometry.frame_names, poses.unbind(), strict=True))


def _forward_dynamics(state: State) -> Tensor:
    return aba(state.robot, state.q, state.v, state.vectors["tau"], state.wrenches)


def _wrenches(state: State) -> dict[str, Tensor]:
    forces = torch.stack(torch.broadcast_tensors(*state._forces), -2).unflatten(-1, (2, 3))
    turned = times(state.joint_poses()[..., None, :3, :3], forces).flatten(-2)
    return dict(zip(state.layout.joint_sources, turned.unbind(-2), strict=True))


def _forces(model: ModelFields, fext: Any) -> list[Any]:
    if fext is None:
        return []
    if not isinstance(fext, Sequence) or not all(isinstance(force, Force) for force in fext):
        raise ArgumentTypeError("fext is a list with a Force for each joint, the universe first.")
    if len(fext) != model.njoints:
        raise ArgumentError(f"fext has {len(fext)} forces; expected njoints, {model.njoints}.")
    return [force.vector for force in fext[1:]]
