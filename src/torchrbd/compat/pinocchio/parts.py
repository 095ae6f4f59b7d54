"""The joints, frames and inertias that a model lists."""

from dataclasses import dataclass
from typing import Any, NoReturn, TypeVar

import torch
from typing_extensions import Self

from torchrbd.compat.pinocchio.arrays import Values, blocks, hat, lift
from torchrbd.compat.pinocchio.enums import FrameType
from torchrbd.compat.pinocchio.placement import SE3
from torchrbd.compat.pinocchio.vectors import Force, Motion
from torchrbd.compat.uncovered import StandIn, not_covered
from torchrbd.errors import ArgumentTypeError

T = TypeVar("T")


def refuse_edit(what: str) -> NoReturn:
    raise not_covered(
        f"Editing {what}", "Change the file, or use torchrbd.load(...).replace(mass=..., ...)."
    )


class Listed(list[T]):
    """One of a model's lists, which cannot be edited."""

    def _refuse(self, *arguments: Any, **options: Any) -> NoReturn:
        refuse_edit("a model's lists")

    __setitem__ = __delitem__ = __iadd__ = __imul__ = _refuse
    append = extend = insert = pop = remove = clear = sort = reverse = _refuse

    def tolist(self) -> list[T]:
        return list(self)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (list(self),)


class JointModelFreeFlyer(StandIn):
    """Given to `buildModelFromUrdf`, it sets the root link free."""

    nq, nv = 7, 6

    def shortname(self) -> str:
        """The name of this kind of joint."""
        return "JointModelFreeFlyer"


@dataclass(frozen=True)
class JointModel(StandIn):
    """A joint's place in `q` and `v`."""

    id: int
    idx_q: int
    idx_v: int
    nq: int
    nv: int
    _shortname: str

    def shortname(self) -> str:
        return self._shortname


class Frame(StandIn):
    """A named `placement` in the joint `parentJoint`. Those of a model cannot be edited."""

    def __init__(self, name: str, parent_joint: int, *rest: Any) -> None:
        """After the joint come the parent frame, which may be left out, a placement and a type."""
        if len(rest) == 2:
            rest = (0, *rest)
        if len(rest) > 3:
            raise not_covered("A Frame with an inertia")
        if len(rest) < 3 or not isinstance(rest[1], SE3) or not isinstance(rest[2], FrameType):
            raise ArgumentTypeError("Expected Frame(name, joint id, frame id, SE3, FrameType).")
        self.name, self.parentJoint, self.parentFrame = name, parent_joint, rest[0]
        self.placement, self.type = rest[1].copy(), rest[2]

    @property
    def parent(self) -> int:
        """The older name of `parentJoint`."""
        return self.parentJoint

    @property
    def previousFrame(self) -> Any:
        """The older name of `parentFrame`."""
        return self.parentFrame

    def copy(self) -> "Frame":
        """An independent frame, which can be edited."""
        return Frame(self.name, self.parentJoint, self.parentFrame, self.placement, self.type)

    def _freeze(self) -> Self:
        self.placement._array.flags.writeable = False
        vars(self)["_frozen"] = True
        return self

    def __setattr__(self, name: str, value: Any) -> None:
        if "_frozen" in vars(self):
            raise not_covered("Editing a model's frame", "Give a new one to model.addFrame.")
        super().__setattr__(name, value)

    def __repr__(self) -> str:
        return f"<Frame {self.name!r}: {self.type.name} on joint {self.parentJoint}>"


class Inertia(StandIn):
    """A `mass` in kg at `lever (..., 3)` in m, with `inertia (..., 3, 3)` about that point."""

    mass: Values
    lever: Values
    inertia: Values

    def __init__(self, mass: Values, lever: Values, inertia: Values) -> None:
        vars(self).update(mass=mass, lever=lever, inertia=inertia)

    def matrix(self) -> Values:
        """The spatial inertia `(..., 6, 6)` about the frame's origin."""
        medium, (mass, lever, inertia) = lift(self.mass, self.lever, self.inertia)
        mass, arm = mass[..., None, None], hat(lever)
        identity = torch.eye(3, dtype=arm.dtype, device=arm.device)
        return medium.result(
            blocks(mass * identity, -mass * arm, mass * arm, inertia - mass * arm @ arm)
        )

    def __mul__(self, velocity: Motion) -> Force:
        medium, (matrix, vector) = lift(self.matrix(), Motion(velocity).vector)
        return Force(medium.result((matrix @ vector[..., None])[..., 0]))

    def __setattr__(self, name: str, value: Any) -> None:
        refuse_edit("an inertia")

    def __repr__(self) -> str:
        return f"Inertia({self.mass!r}, {self.lever!r}, {self.inertia!r})"

    np = property(matrix)
