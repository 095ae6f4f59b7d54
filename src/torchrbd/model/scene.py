"""What a simulation needs beside the robot, as plain data. Names and meanings are MuJoCo's."""

import json
from typing import Any, NamedTuple

from torchrbd.model.description import IDENTITY, ZERO, Matrix, Vector

KINDS = ("plane", "hfield", "sphere", "capsule", "ellipsoid", "cylinder", "box", "mesh")
"""The kinds of geom. A contact's normal points from the earlier kind to the later."""
NO_LINK = -1
"""The link of what is fixed in the world."""


class Softness(NamedTuple):
    """How a constraint yields, and the distance `margin` from which it acts."""

    solref: Vector = (0.02, 1.0)
    solimp: Vector = (0.9, 0.95, 0.001, 0.5, 2.0)
    margin: float = 0.0


class Surface(NamedTuple):
    """A contact's settings. `friction` is for sliding twice, spinning, and rolling twice."""

    condim: int = 3
    friction: Vector = (1.0, 1.0, 0.005, 0.0001, 0.0001)
    softness: Softness = Softness()
    gap: float = 0.0
    solreffriction: Vector = (0.0, 0.0)


class Geom(NamedTuple):
    """A shape at `pose` in a link. `size` has radii and half lengths, and `vertices` a mesh's hull.

    A piece of terrain has its pose and size in a `source`: a group of obstacles and a row of it.
    Its `owner` is the named geom that it is a piece of. Any other geom is its own `owner`.
    """

    name: str
    owner: int
    link: int
    kind: str
    size: Vector = ZERO
    pose: Matrix = IDENTITY
    vertices: Matrix = ()
    source: tuple[int, ...] = ()
    surface: Surface = Surface()
    priority: int = 0
    solmix: float = 1.0
    contype: int = 1
    conaffinity: int = 1


class Pair(NamedTuple):
    """Two geoms that may touch. Without a `surface` of its own, theirs are mixed."""

    first: int
    second: int
    surface: Surface | None = None


class Resistance(NamedTuple):
    """The limit and the friction of a joint or a tendon. A ball joint's limit is one angle."""

    name: str
    limits: Vector = ()
    limit: Softness = Softness()
    friction: Softness = Softness()
    friction_loss: float = 0.0
    """A tendon's. That of a joint is the model's `friction`."""


class Equality(NamedTuple):
    """The softness of one of the robot's loops, between two `links` if it is no coupling."""

    softness: Softness = Softness()
    links: tuple[int, ...] = ()
    torque_scale: float = 1.0


class Place(NamedTuple):
    """A frame at `pose` in a link, or in its centre of mass. A site also has a shape.

    `turns` has the file's quaternions as xyzw: its own, then those of the links up to the world.
    """

    link: int = NO_LINK
    pose: Matrix = IDENTITY
    at_com: bool = False
    kind: str = "sphere"
    size: Vector = ZERO
    turns: Matrix = ()


class Sensor(NamedTuple):
    """`width` numbers, about some `places` or the joint, tendon or actuator `target`.

    A contact sensor has the `geoms` that each side must be among, or None for any, the `fields` of
    each contact that it gives, and how it would `reduce` them.
    """

    name: str
    kind: str
    width: int
    cutoff: float = 0.0
    places: tuple[Place, ...] = ()
    target: str = ""
    geoms: tuple[tuple[int, ...] | None, ...] = ()
    fields: tuple[str, ...] = ()
    reduce: str = "none"


class Weights(NamedTuple):
    """The inverse inertias by which softness is scaled: `invweight0`."""

    links: Matrix
    joints: tuple[tuple[str, Vector], ...]
    tendons: Vector


class Options(NamedTuple):
    timestep: float = 0.002
    integrator: str = "implicitfast"
    cone: str = "pyramidal"
    impratio: float = 1.0
    fricmix: str = "max"
    refsafe: bool = True
    eulerdamp: bool = True
    iterations: int = 100
    max_contacts: int = 16


class Scene(NamedTuple):
    """The first geoms have names, and the pieces of terrain follow."""

    options: Options
    geoms: tuple[Geom, ...]
    pairs: tuple[Pair, ...]
    joints: tuple[Resistance, ...]
    tendons: tuple[Resistance, ...] = ()
    equalities: tuple[Equality, ...] = ()
    sensors: tuple[Sensor, ...] = ()
    weights: Weights | None = None

    @property
    def named_geoms(self) -> tuple[Geom, ...]:
        return tuple(geom for k, geom in enumerate(self.geoms) if geom.owner == k)

    def surface_of(self, pair: Pair) -> Surface:
        first, second = self.geoms[pair.first], self.geoms[pair.second]
        return pair.surface or _mixed(first, second, self.options.fricmix)


def _mixed(first: Geom, second: Geom, fricmix: str) -> Surface:
    """The geom of higher priority decides. Margins and gaps add up in any case."""
    a, b = first.surface, second.surface
    margin, gap = a.softness.margin + b.softness.margin, a.gap + b.gap
    if first.priority != second.priority:
        winner = a if first.priority > second.priority else b
        return winner._replace(softness=winner.softness._replace(margin=margin), gap=gap)
    total = first.solmix + second.solmix
    share = first.solmix / total if total else 0.5

    def mean(x: Vector, y: Vector) -> Vector:
        return tuple(share * u + (1 - share) * v for u, v in zip(x, y, strict=True))

    solrefs = a.softness.solref, b.softness.solref
    solref = mean(*solrefs) if min(x[0] for x in solrefs) > 0 else tuple(map(min, *solrefs))
    mix: Any = {"max": max, "min": min, "geometric": lambda x, y: (x * y) ** 0.5}[fricmix]
    softness = Softness(solref, mean(a.softness.solimp, b.softness.solimp), margin)
    return Surface(max(a.condim, b.condim), tuple(map(mix, a.friction, b.friction)), softness, gap)


_PARTS = (
    Softness,
    Surface,
    Geom,
    Pair,
    Resistance,
    Equality,
    Place,
    Sensor,
    Weights,
    Options,
    Scene,
)


def scene_to_text(scene: Scene) -> str:
    """A compiled graph can name a scene only by a string. The text is no stored format."""

    def tagged(x: Any) -> Any:
        if not isinstance(x, tuple):
            return x
        items = list(map(tagged, x))
        return {type(x).__name__: items} if isinstance(x, _PARTS) else items

    return json.dumps(tagged(scene))


def scene_from_text(text: str) -> Scene:
    kinds: dict[str, Any] = {kind.__name__: kind for kind in _PARTS}

    def untagged(x: Any) -> Any:
        if isinstance(x, dict):
            ((name, items),) = x.items()
            return kinds[name](*map(untagged, items))
        return tuple(map(untagged, x)) if isinstance(x, list) else x

    scene: Scene = untagged(json.loads(text))
    return scene
