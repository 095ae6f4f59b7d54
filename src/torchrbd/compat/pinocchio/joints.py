"""The kinds of joint. Each is one or more `Part`s in a row."""

import copy
from typing import Any, NamedTuple

import numpy as np
from typing_extensions import Self

from torchrbd.compat.pinocchio.arrays import Values, shaped
from torchrbd.compat.pinocchio.placement import SE3
from torchrbd.compat.uncovered import StandIn
from torchrbd.errors import ArgumentError, ArgumentTypeError

NO_ID = 2**64 - 1
X, Y, Z = (1.0, 0.0, 0.0), (0.0, 1.0, 0.0), (0.0, 0.0, 1.0)
_BOUNDED = {
    "revolute": ([True], [True]),
    "prismatic": ([True], [True]),
    "continuous": ([False] * 2, [False]),
    "ball": ([False] * 4, [False] * 3),
    "floating": ([True] * 3 + [False] * 4, [True] * 3 + [False] * 3),
    "planar": ([True] * 2 + [False] * 2, [True] * 2 + [False]),
}
"""For each kind, which entries of `q` and of `v` can have limits."""


class Part(NamedTuple):
    """One of torchrbd's kinds of joint, or a planar one, after a `placement` as 16 numbers."""

    kind: str
    axis: tuple[float, ...] = X
    placement: tuple[float, ...] = tuple(np.eye(4).ravel().tolist())

    @property
    def nq(self) -> int:
        return len(_BOUNDED[self.kind][0])

    @property
    def nv(self) -> int:
        return len(_BOUNDED[self.kind][1])


class JointModel(StandIn):
    """A kind of joint, and once it is in a model its `id` and its place in `q` and `v`."""

    id, idx_q, idx_v = NO_ID, -1, -1
    _parts: tuple[Part, ...] = (Part("revolute"),)

    def __new__(cls, *given: Any, **named: Any) -> Any:
        """`JointModel(joint)` is a copy of that joint."""
        return given[0].copy() if cls is JointModel and given else super().__new__(cls)

    def __init__(self, *given: Any) -> None:
        if given and not isinstance(given[0], JointModel):
            raise ArgumentTypeError(f"{type(self).__name__} takes no {given[0]!r}.")

    @property
    def nq(self) -> int:
        """Its entries of `q`."""
        return sum(part.nq for part in self._parts)

    @property
    def nv(self) -> int:
        """Its entries of `v`."""
        return sum(part.nv for part in self._parts)

    @property
    def hasConfigurationLimit(self) -> list[bool]:
        """For each of its entries of `q`, whether limits apply."""
        return [x for part in self._parts for x in _BOUNDED[part.kind][0]][: self.nq]

    @property
    def hasConfigurationLimitInTangent(self) -> list[bool]:
        """The same for its entries of `v`."""
        return [x for part in self._parts for x in _BOUNDED[part.kind][1]][: self.nv]

    def shortname(self) -> str:
        """The name of this kind of joint."""
        return type(self).__name__

    classname = shortname

    def extract(self) -> Self:
        """The joint itself, which already has its own class."""
        return self

    def copy(self) -> Self:
        """An independent joint."""
        return copy.copy(self)

    def setIndexes(self, joint_id: int, idx_q: int, idx_v: int, idx_vExtended: int = 0) -> None:
        """Set its place. `Model.addJoint` does so for its own copy."""
        self.id, self.idx_q, self.idx_v = joint_id, idx_q, idx_v

    def hasSameIndexes(self, other: "JointModel") -> bool:
        """Whether both have the same place."""
        return (self.id, self.idx_q, self.idx_v) == (other.id, other.idx_q, other.idx_v)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, JointModel) and self._identity() == other._identity()

    def __hash__(self) -> int:
        return hash(self._identity())

    def _identity(self) -> tuple[Any, ...]:
        return self.shortname(), self.id, self.idx_q, self.idx_v, self._parts

    def __repr__(self) -> str:
        places = f"index: {self.id}\n  index q: {self.idx_q}\n  index v: {self.idx_v}"
        return f"{self.shortname()}\n  {places}\n  nq: {self.nq}\n  nv: {self.nv}\n"


class _Unaligned(JointModel):
    _KIND: str

    def __init__(self, *axis: Any) -> None:
        """From an axis, as one vector or as three numbers."""
        if axis and isinstance(axis[0], JointModel):
            self._parts = axis[0]._parts
        else:
            self.axis = (axis[0] if len(axis) == 1 else axis) if axis else X

    @property
    def axis(self) -> Values:
        """`(3,)`, of unit length."""
        return np.array(self._parts[0].axis)

    @axis.setter
    def axis(self, value: Values) -> None:
        vector = shaped("axis", value, 3)
        if not 0 < (length := np.linalg.norm(vector)) < np.inf:
            raise ArgumentError(f"A joint's axis needs a direction, and cannot be {vector}.")
        self._parts = (Part(self._KIND, tuple((vector / length).tolist())),)


class JointModelRevoluteUnaligned(_Unaligned):
    """A hinge about any axis."""

    _KIND = "revolute"


class JointModelRevoluteUnboundedUnaligned(_Unaligned):
    """The same, with (cos, sin) for its angle."""

    _KIND = "continuous"


class JointModelPrismaticUnaligned(_Unaligned):
    """A slider along any axis."""

    _KIND = "prismatic"


class JointModelRX(JointModel):
    """A hinge about x."""

    _parts = (Part("revolute", X),)


class JointModelRY(JointModel):
    """A hinge about y."""

    _parts = (Part("revolute", Y),)


class JointModelRZ(JointModel):
    """A hinge about z."""

    _parts = (Part("revolute", Z),)


class JointModelPX(JointModel):
    """A slider along x."""

    _parts = (Part("prismatic", X),)


class JointModelPY(JointModel):
    """A slider along y."""

    _parts = (Part("prismatic", Y),)


class JointModelPZ(JointModel):
    """A slider along z."""

    _parts = (Part("prismatic", Z),)


class JointModelRUBX(JointModel):
    """A hinge about x, with (cos, sin) for its angle."""

    _parts = (Part("continuous", X),)


class JointModelRUBY(JointModel):
    """A hinge about y, with (cos, sin) for its angle."""

    _parts = (Part("continuous", Y),)


class JointModelRUBZ(JointModel):
    """A hinge about z, with (cos, sin) for its angle."""

    _parts = (Part("continuous", Z),)


class JointModelFreeFlyer(JointModel):
    """A position and a quaternion as xyzw, with a velocity in its own axes."""

    _parts = (Part("floating"),)


class JointModelSpherical(JointModel):
    """A quaternion as xyzw, with an angular velocity in its own axes."""

    _parts = (Part("ball"),)


class JointModelPlanar(JointModel):
    """x, y and the (cos, sin) of a turn about z, with a velocity in its own axes."""

    _parts = (Part("planar"),)


class JointModelTranslation(JointModel):
    """Sliders along x, y and z."""

    _parts = tuple(Part("prismatic", axis) for axis in (X, Y, Z))


class JointModelSphericalZYX(JointModel):
    """Hinges about z, y and x."""

    _parts = tuple(Part("revolute", axis) for axis in (Z, Y, X))


class JointModelComposite(JointModel):
    """Several joints in a row, with no body between them."""

    def __init__(self, joint_model: Any = 0, joint_placement: SE3 | None = None) -> None:
        """From its first joint. A number in its place gives an empty one."""
        self._parts, self.joints, self.jointPlacements = (), list[JointModel](), list[SE3]()
        if isinstance(joint_model, JointModel):
            self.addJoint(joint_model, joint_placement)

    @property
    def njoints(self) -> int:
        """How many it has."""
        return len(self.joints)

    def addJoint(self, joint_model: JointModel, joint_placement: SE3 | None = None) -> Self:
        """Add a joint at a placement in the last one."""
        if not isinstance(joint_model, JointModel) or isinstance(joint_model, JointModelMimic):
            raise ArgumentTypeError(f"A composite joint cannot hold {joint_model!r}.")
        placement, (first, *others) = SE3(joint_placement or 1), joint_model._parts
        pose = placement.homogeneous @ np.reshape(first.placement, (4, 4))
        self._parts += (first._replace(placement=tuple(pose.ravel().tolist())), *others)
        self.joints = [*self.joints, joint_model.copy()]
        self.jointPlacements = [*self.jointPlacements, placement]
        return self


class JointModelMimic(JointModel):
    """A hinge or slider at `scaling` times the position of another, plus `offset`."""

    nq = nv = 0

    def __init__(
        self, joint: JointModel, mimicked: JointModel, scaling: float, offset: float
    ) -> None:
        """`mimicked` is one of a model's `joints`."""
        if any(x.nv != 1 for x in (joint, mimicked)) or mimicked.id == NO_ID:
            raise ArgumentError("A hinge or slider can mimic only another that is in the model.")
        self._parts, self._leader = joint._parts, mimicked.id
        self.scaling, self.offset = float(scaling), float(offset)

    def _identity(self) -> tuple[Any, ...]:
        return *super()._identity(), self._leader, self.scaling, self.offset


def joint_along(kind: str, axis: tuple[float, ...]) -> JointModel:
    """Pinocchio's class for one of torchrbd's kinds of joint."""
    if kind in ("floating", "ball"):
        return JointModelFreeFlyer() if kind == "floating" else JointModelSpherical()
    aligned, oblique = {
        "revolute": ((JointModelRX, JointModelRY, JointModelRZ), JointModelRevoluteUnaligned),
        "continuous": (
            (JointModelRUBX, JointModelRUBY, JointModelRUBZ),
            JointModelRevoluteUnboundedUnaligned,
        ),
        "prismatic": ((JointModelPX, JointModelPY, JointModelPZ), JointModelPrismaticUnaligned),
    }[kind]
    is_along = np.abs(np.eye(3) - axis).max(1) < 1e-12
    joint: JointModel = aligned[is_along.argmax()]() if is_along.any() else oblique(axis)
    return joint
