"""A robot as plain data: what a file reader produces and a `Model` is built from.

Units are SI, and matrices are tuples of rows. A pickled model holds it as versioned JSON.
"""

import json
import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass, fields, replace
from typing import Any, Literal

from torchrbd.errors import RobotFileError

Vector = tuple[float, ...]
Matrix = tuple[Vector, ...]
JointKind = Literal["fixed", "revolute", "continuous", "prismatic", "ball", "floating"]
LoopKind = Literal["point", "6d", "revolute", "prismatic"]
Part = Literal["loops", "inertia", "tendons", "springs", "actuators"]

FORMAT_VERSION = 2
MAX_LINKS = 10_000
ZERO: Vector = (0.0, 0.0, 0.0)
IDENTITY: Matrix = tuple(tuple(float(i == j) for j in range(4)) for i in range(4))
UNLIMITED: Vector = (-math.inf, math.inf)
LOOP_ROWS: dict[str, tuple[int, ...]] = {
    "point": (0, 1, 2),
    "6d": (0, 1, 2, 3, 4, 5),
    "revolute": (0, 1, 2, 3, 4),
    "prismatic": (0, 1, 3, 4, 5),
}
"""Which of three translations and three rotations each kind of `Loop` holds."""

_WIDTHS = {"fixed": (0, 0), "ball": (4, 3), "floating": (7, 6)}


@dataclass(frozen=True)
class Mimic:
    """A joint's position as `multiplier * leader + offset`. The leader may itself follow."""

    leader: str
    multiplier: float = 1.0
    offset: float = 0.0

    def through(self, inner: "Mimic") -> "Mimic":
        """This rule in terms of the leader of `inner`, the rule that its own leader follows."""
        offset = self.multiplier * inner.offset + self.offset
        return Mimic(inner.leader, self.multiplier * inner.multiplier, offset)


@dataclass(frozen=True)
class Joint:
    """One motion of a link, about or along the unit `axis` through `anchor`, in the link's axes.

    `rest` is the neutral position, with any quaternion as xyzw; empty means zero or the identity.
    A one-axis joint moves its link by `q - rest`. `locked` holds the joint at a position laid out
    like `rest`. Limits on position apply to one-axis joints only.
    """

    name: str
    kind: JointKind
    axis: Vector = (1.0, 0.0, 0.0)
    anchor: Vector = ZERO
    rest: Vector = ()
    lower: float = -math.inf
    upper: float = math.inf
    velocity: float = math.inf
    effort: float = math.inf
    armature: float = 0.0
    damping: float = 0.0
    friction: float = 0.0
    mimic: Mimic | None = None
    locked: Vector | None = None
    torque_offset: float = 0.0
    """What the joint's sensor reads in excess of the true torque. The dynamics ignore it."""
    stiffness: float = 0.0
    spring_rest: Vector = ()
    """Where the spring is slack, laid out like `rest`. Empty means `neutral`."""
    force_range: Vector = UNLIMITED
    """Bounds on the sum of all actuators' forces on a one-axis joint."""
    actuators_compensate: bool = False
    """Whether this joint's gravity compensation counts as an actuator's force."""

    @property
    def nq(self) -> int:
        return _WIDTHS.get(self.kind, (1, 1))[0]

    @property
    def nv(self) -> int:
        return _WIDTHS.get(self.kind, (1, 1))[1]

    @property
    def moves(self) -> bool:
        return self.kind != "fixed" and self.locked is None

    @property
    def neutral(self) -> Vector:
        if self.rest or not self.nq:
            return self.rest
        return (0.0,) * (self.nq - 1) + (float(self.nq > 1),)


@dataclass(frozen=True)
class Link:
    """A rigid part. Its pose in its parent is `origin` followed by each of `joints` in turn.

    `parent` indexes `Description.links`, and is -1 for the world. `inertia` is about `com`, in
    the link's axes. `gravity_compensation` is the share of its weight that is held up.
    """

    name: str
    parent: int
    origin: Matrix = IDENTITY
    joints: tuple[Joint, ...] = ()
    mass: float = 0.0
    com: Vector = ZERO
    inertia: Matrix = (ZERO, ZERO, ZERO)
    gravity_compensation: float = 0.0


@dataclass(frozen=True)
class Site:
    """A named 4x4 `pose` in the frame `parent`: a link, a joint or an earlier site."""

    name: str
    parent: str
    pose: Matrix = IDENTITY


@dataclass(frozen=True)
class Loop:
    """A joint outside the tree, between a pose in the frame `first` and one in `second`.

    A revolute or prismatic one moves about or along their z axes.
    """

    name: str
    kind: LoopKind
    first: str
    second: str
    first_pose: Matrix = IDENTITY
    second_pose: Matrix = IDENTITY

    @property
    def rows(self) -> int:
        return len(LOOP_ROWS[self.kind])


@dataclass(frozen=True)
class Coupling:
    """`x - rests[0] = polynomial(y - rests[1])`, with coefficients from the constant up.

    `x` and `y` are the positions of two joints or the lengths of two tendons. Without a `second`,
    `y` is zero.
    """

    name: str
    kind: Literal["joint", "tendon"]
    first: str
    second: str | None
    polynomial: Vector
    rests: Vector

    @property
    def rows(self) -> int:
        return 1


@dataclass(frozen=True)
class Tendon:
    """A length: the weighted sum of some `joints`' positions, and of distances between frames.

    Its spring is slack between the two ends of `rest_length`.
    """

    name: str
    joints: tuple[tuple[str, float], ...] = ()
    segments: tuple[tuple[str, str, float], ...] = ()
    stiffness: float = 0.0
    damping: float = 0.0
    rest_length: Vector = (0.0, 0.0)
    length_range: Vector = UNLIMITED
    force_range: Vector = UNLIMITED
    """Bounds on the sum of its actuators' forces."""


@dataclass(frozen=True)
class Actuator:
    """A force `gain · x * control + bias · x`, where `x` is 1, its length and its speed.

    It acts on the joint, tendon or frame `target`. On a tendon or a one-axis joint, `gear[0]` is
    the ratio. Otherwise `gear` is the wrench of a unit force, as MuJoCo defines it for each kind of
    `transmission`. With a `period`, the control is the equivalent angle nearest to the length.
    An `"unknown"` one keeps the place of an `Omission`.
    """

    name: str
    transmission: Literal["joint", "jointinparent", "tendon", "site", "unknown"]
    target: str
    gear: Vector = (1.0, 0.0, 0.0, 0.0, 0.0, 0.0)
    gain: Vector = (1.0, 0.0, 0.0)
    bias: Vector = ZERO
    control_range: Vector = UNLIMITED
    force_range: Vector = UNLIMITED
    period: float = 0.0


@dataclass(frozen=True)
class Omission:
    """`what` a file has and the model lacks. Functions that need those `parts` refuse to run."""

    what: str
    parts: tuple[Part, ...] = ()


@dataclass(frozen=True)
class Description:
    """A whole robot. Parents precede their children in `links`.

    `joint_order` ranks joints for `q` and `v`; empty means the order of `links`. Names in it that
    have no coordinate of their own are passed over. A floating base always comes first.
    """

    name: str
    links: tuple[Link, ...]
    sites: tuple[Site, ...] = ()
    gravity: Vector = (0.0, 0.0, -9.81)
    convention: str = "pinocchio"
    joint_order: tuple[str, ...] = ()
    loops: tuple[Loop | Coupling, ...] = ()
    tendons: tuple[Tendon, ...] = ()
    actuators: tuple[Actuator, ...] | None = None
    """None stands for a motor on each independent one-axis joint, in the order of `v`."""
    actuation: bool = True
    """False where the file switches all actuators' forces off."""
    omissions: tuple[Omission, ...] = ()
    loop_rounding: float | None = None
    """The tilt, in rad, up to which the loops' hinges count as aligned. None means estimate it."""

    @property
    def joints(self) -> list[Joint]:
        return [joint for link in self.links for joint in link.joints]

    def with_joints(self, change: Callable[[Joint], Joint]) -> "Description":
        return replace(self, links=change_joints(self.links, change))


def change_joints(links: Iterable[Link], change: Callable[[Joint], Joint]) -> tuple[Link, ...]:
    return tuple(replace(link, joints=tuple(map(change, link.joints))) for link in links)


def to_json(description: Description) -> str:
    return json.dumps({"version": FORMAT_VERSION, "robot": description}, default=_fields)


def from_json(text: str) -> Description:
    stored = json.loads(text, object_hook=lambda entry: {k: _tuples(v) for k, v in entry.items()})
    if stored["version"] > FORMAT_VERSION:
        raise RobotFileError(
            f"This model was stored in format {stored['version']}, and this torchrbd reads "
            f"formats up to {FORMAT_VERSION}. Upgrade torchrbd."
        )
    robot = stored["robot"]
    links = tuple(
        Link(**link | {"joints": tuple(map(_joint, link["joints"]))}) for link in robot["links"]
    )
    sites = tuple(Site(**site) for site in robot["sites"])
    robot |= {"links": links, "sites": sites}
    if stored["version"] == 1:
        return Description(**robot | (_LOST_IN_FORMAT_1 if _is_from_mjcf(links) else {}))
    robot["loops"] = tuple(
        (Loop if x["kind"] in LOOP_ROWS else Coupling)(**x) for x in robot["loops"]
    )
    for name, kind in (("tendons", Tendon), ("actuators", Actuator), ("omissions", Omission)):
        robot[name] = robot[name] and tuple(kind(**x) for x in robot[name])
    return Description(**robot)


def _is_from_mjcf(links: tuple[Link, ...]) -> bool:
    """A URDF's root may be called world too, but its joints have no `rest`."""
    joints = (joint for link in links for joint in link.joints)
    return links[0].name == "world" and all(x.rest or x.kind == "ball" for x in joints)


_LOST_IN_FORMAT_1 = {
    "actuators": (),
    "omissions": (
        Omission(
            "whatever loops, tendons, springs and actuators its file has, since it was stored in "
            "format 1 (load the file again)",
            ("loops", "tendons", "springs", "actuators"),
        ),
    ),
}


def _fields(part: Any) -> dict[str, Any]:
    return {field.name: getattr(part, field.name) for field in fields(part)}


def _tuples(value: Any) -> Any:
    return tuple(map(_tuples, value)) if isinstance(value, list) else value


def _joint(stored: dict[str, Any]) -> Joint:
    mimic = stored.pop("mimic")
    return Joint(**stored, mimic=mimic and Mimic(**mimic))
