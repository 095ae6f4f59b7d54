"""A model's frames and lists. 0.1.0's pickles also look here for `Inertia` and `JointModel`."""

from typing import Any, NoReturn, TypeVar

from torchrbd.compat.pinocchio.enums import FrameType
from torchrbd.compat.pinocchio.inertia import Inertia
from torchrbd.compat.pinocchio.joints import JointModel, JointModelFreeFlyer
from torchrbd.compat.pinocchio.placement import SE3
from torchrbd.compat.uncovered import StandIn, not_covered
from torchrbd.errors import ArgumentTypeError

__all__ = ["Frame", "Inertia", "JointModel", "JointModelFreeFlyer", "Listed", "StdVec"]
T = TypeVar("T")


class StdVec(list[T]):
    """A list, with the one method that Pinocchio's vectors have besides."""

    def tolist(self) -> list[T]:
        """The same entries in a plain list."""
        return list(self)


class Listed(StdVec[T]):
    """One of a model's lists that only its own methods can change."""

    def _refuse(self, *arguments: Any, **options: Any) -> NoReturn:
        raise not_covered(
            "Editing this list of a model", "Use addJoint, addFrame or buildReducedModel."
        )

    __setitem__ = __delitem__ = __iadd__ = __imul__ = _refuse
    append = extend = insert = pop = remove = clear = sort = reverse = _refuse

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (list(self),)


class Frames(Listed["Frame"]):
    """A model's frames. Assigning to an entry edits the frame that is there."""

    renamings = 0
    """How often any frame has been renamed, by which `named` knows when its index is stale."""
    _known: tuple[tuple[int, int], dict[str, list[int]]] = (0, 0), {}

    def named(self, name: str) -> list[int]:
        """The ids of the frames that have this name."""
        if self._known[0] != (now := (len(self), Frames.renamings)):
            ids: dict[str, list[int]] = {}
            for index, frame in enumerate(self):
                ids.setdefault(frame.name, []).append(index)
            self._known = now, ids
        return self._known[1].get(name, [])

    def __setitem__(self, index: Any, frame: Any) -> None:  # type: ignore[override]
        for name in _FIELDS:
            setattr(self[index], name, getattr(frame, name))


_FIELDS = ("name", "parentJoint", "parentFrame", "placement", "type", "inertia")


class Frame(StandIn):
    """A named `placement` in the joint `parentJoint`, with the `inertia` that it brought along."""

    name: str
    parentJoint: int
    parentFrame: int
    placement: SE3
    type: FrameType
    inertia: Inertia

    def __init__(self, name: str, parent_joint: int, *rest: Any) -> None:
        """Then come the parent frame, a placement, a type and an inertia; the ends are optional."""
        rest = (0, *rest) if rest and isinstance(rest[0], SE3) else rest
        rest = (*rest, Inertia.Zero()) if len(rest) == 3 else rest
        if len(rest) != 4 or not all(map(isinstance, rest[1:], (SE3, FrameType, Inertia))):
            raise ArgumentTypeError("Expected Frame(name, joint id, frame id, SE3, FrameType).")
        given = (name, parent_joint, rest[0], rest[1].copy(), rest[2], rest[3].copy())
        vars(self).update(zip(_FIELDS, given, strict=True))

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(
            {"inertia": Inertia.Zero()} | {x: state[x] for x in _FIELDS if x in state}
        )

    @property
    def parent(self) -> int:
        """The older name of `parentJoint`."""
        return self.parentJoint

    @property
    def previousFrame(self) -> Any:
        """The older name of `parentFrame`."""
        return self.parentFrame

    def copy(self) -> "Frame":
        """An independent frame."""
        return Frame(*(getattr(self, name) for name in _FIELDS))

    __copy__ = copy

    def __setattr__(self, name: str, value: Any) -> None:
        name = {"parent": "parentJoint", "previousFrame": "parentFrame"}.get(name, name)
        if name in ("placement", "inertia"):
            own = getattr(self, name)
            own._write((), own._like(value), *own._SHAPE)  # a placement may lie in a model's table
        else:
            super().__setattr__(name, value)
            Frames.renamings += name == "name"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Frame) and all(
            getattr(self, x) == getattr(other, x) for x in _FIELDS
        )

    __hash__ = object.__hash__

    def __repr__(self) -> str:
        return f"<Frame {self.name!r}: {self.type.name} on joint {self.parentJoint}>"
