"""Put a terrain into a scene, and find the pairs of geoms that may touch."""

import numpy as np
from numpy.typing import NDArray

from torchrbd.algorithms.simulation.bodies import row_of
from torchrbd.api.toolkit import KINDS, NO_LINK, Geom, ModelConstants, Pair, Scene
from torchrbd.collision.obstacles import HeightField, Obstacle, Solids
from torchrbd.collision.world import World
from torchrbd.errors import ArgumentError, ArgumentTypeError, ModelWarning, warn
from torchrbd.io.scene import Setting

MAX_PAIRS = 20_000
_KINDS = {
    "HeightField": "hfield",
    "Boxes": "box",
    "Spheres": "sphere",
    "Capsules": "capsule",
    "Cylinders": "cylinder",
}
_EVERY_BIT = -1


def as_world(terrain: object) -> World:
    if not isinstance(terrain, World | Obstacle):
        raise ArgumentTypeError(
            "terrain must come from sim.terrain, or be obstacles or a World of torchrbd.collision, "
            f"and cannot be a {type(terrain).__name__}."
        )
    world = terrain if isinstance(terrain, World) else World(terrain)
    for kind in (type(x).__name__ for x in world.obstacles):
        if kind not in _KINDS:
            raise ArgumentError(f"A terrain cannot hold a {kind}, only {', '.join(_KINDS)}.")
    return world


def check_same_layout(world: World, loaded: World, own_groups: int) -> None:
    """Raise unless `world` can replace all of the `loaded` terrain, or its first `own_groups`."""

    def layout(terrain: World) -> list[str]:
        return [
            f"{len(x)} {type(x).__name__}" if isinstance(x, Solids) else type(x).__name__
            for x in terrain.obstacles
        ]

    given, own = layout(world), layout(loaded)
    if given not in (own, own[:own_groups]):
        raise ArgumentError(
            f"This terrain has {given}, and this was loaded with {own}. Pass it to sim.load."
        )


def furnished(
    constants: ModelConstants, setting: Setting, terrain: World | None
) -> tuple[Scene, World]:
    """The whole scene, and all obstacles that its pieces of terrain come from.

    A terrain touches things as the file's floor does, and its height field takes the floor's place.
    """
    geoms, explicit = list(setting.scene.geoms), setting.scene.pairs
    paired = {k for pair in explicit for k in pair[:2]}
    floors = [
        x.owner
        for x in geoms
        if _is_floor(constants, x) and (x.contype or x.conaffinity or x.owner in paired)
    ]
    if terrain is not None and not floors:
        floors = [len(geoms)]
        geoms.append(
            Geom(
                "terrain", len(geoms), NO_LINK, "plane", contype=_EVERY_BIT, conaffinity=_EVERY_BIT
            )
        )
    groups = [(floors[0], x) for x in (terrain.obstacles if terrain is not None else ())]
    if groups:
        _check_level(constants, geoms[floors[0]])
    is_replaced = any(isinstance(x, HeightField) for _, x in groups)
    if not is_replaced:
        groups += [(x.geom, HeightField(*x[1:])) for x in setting.fields if x.geom in floors]
    is_absent = [x.kind == "hfield" or (is_replaced and x.owner in floors) for x in geoms]
    for number, (owner, obstacles) in enumerate(groups):
        piece = geoms[owner]._replace(kind=_KINDS[type(obstacles).__name__], size=(0.0, 0.0, 0.0))
        rows = len(obstacles) if isinstance(obstacles, Solids) else 1
        geoms += [piece._replace(source=(number, row)) for row in range(rows)]
    is_present = ~np.pad(is_absent, (0, len(geoms) - len(is_absent))).astype(bool)
    pairs = _pairs(constants, geoms, is_present, setting)
    if terrain is not None and not any(geoms[k].owner in floors for x in pairs for k in x[:2]):
        warn(
            "Nothing can touch the terrain: no moving link has a shape that collides with it.",
            ModelWarning,
        )
    return setting.scene._replace(geoms=tuple(geoms), pairs=pairs), World(*(x for _, x in groups))


def _is_floor(constants: ModelConstants, geom: Geom) -> bool:
    """A plane may be a wall or a ceiling too."""
    return geom.kind == "hfield" or (geom.kind == "plane" and _pose(constants, geom)[2, 2] > 0.5)


def _pose(constants: ModelConstants, geom: Geom) -> NDArray[np.float64]:
    """In the world, for a geom that is fixed to it."""
    pose, link, links = np.array(geom.pose), geom.link, constants.description.links
    while link != NO_LINK:
        pose, link = links[link].origin @ pose, links[link].parent
    return pose


def _check_level(constants: ModelConstants, floor: Geom) -> None:
    """Stairs from z = 0 would be buried in a higher floor, and hang above a lower one."""
    is_level = np.allclose(_pose(constants, floor)[2], (0, 0, 1, 0), atol=1e-6)
    if floor.kind == "plane" and not is_level:
        warn(
            f"The floor {floor.name!r} is not the plane z = 0. A terrain is placed in world "
            "coordinates and does not follow it, and those of sim.terrain start from z = 0.",
            ModelWarning,
        )


def _pairs(
    constants: ModelConstants, geoms: list[Geom], is_present: NDArray[np.bool_], setting: Setting
) -> tuple[Pair, ...]:
    """By the filters of MuJoCo's "Collision detection"."""
    columns = [
        (x.contype, x.conaffinity, x.link, x.owner, row_of(constants, x.link), KINDS.index(x.kind))
        for x in geoms
    ]
    contype, conaffinity, links, owners, rows, kinds = np.array(columns, dtype=int).reshape(-1, 6).T
    tested = ((contype[:, None] & conaffinity) != 0) & ~np.pad(setting.excluded, (0, 1))[
        np.ix_(links, links)
    ]
    explicit = {frozenset(x[:2]): x.surface for x in setting.scene.pairs}
    for first, second, _ in setting.scene.pairs:
        tested[np.ix_(owners == first, owners == second)] = True
    tested = (tested | tested.T) & (rows[:, None] != rows) & is_present[:, None] & is_present
    found = np.argwhere(np.triu(tested & (np.maximum(kinds[:, None], kinds) > 1)))
    if len(found) > MAX_PAIRS:
        raise ArgumentError(
            f"{len(found):,} pairs of geoms may touch, and the limit is {MAX_PAIRS:,}. Use contype "
            "and conaffinity to rule some out, or a height field in place of many boxes."
        )
    ordered = (sorted(pair, key=kinds.__getitem__) for pair in found.tolist())
    return tuple(Pair(a, b, explicit.get(frozenset(owners[[a, b]].tolist()))) for a, b in ordered)
