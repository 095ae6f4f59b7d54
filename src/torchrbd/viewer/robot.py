"""The ways to draw a robot: its file's geometry, its skeleton, its inertias and its spheres."""

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from torchrbd.api.toolkit import Model, constants_of
from torchrbd.collision import Shapes
from torchrbd.errors import ArgumentError, suggest
from torchrbd.io.geometry import Geometry
from torchrbd.viewer.instances import Instances, Rgb, as_floats, poses_at, primitives

_GREY, _ORANGE, _BLUE, _RED = (190, 194, 200), (240, 150, 50), (70, 140, 230), (220, 70, 90)
# Faces are grouped by colour, in this many levels of red, green and blue.
_LEVELS = 6


def visuals(model: Model, geometries: Iterable[Geometry]) -> list[Instances]:
    """As in RViz, a mesh's own colours win over those in the robot's file."""
    drawn = []
    for geometry in geometries:
        *rgb, opacity = geometry.color or (*np.divide(_GREY, 255), 1.0)
        mesh, color = geometry.to_mesh(), tuple(round(255 * x) for x in rgb)
        parts = _by_color(mesh) if mesh.visual.defined else [(mesh, color)]
        drawn += [_single(model, geometry, *part, opacity) for part in parts]
    return drawn


def collisions(model: Model, geometries: Iterable[Geometry], opacity: float) -> list[Instances]:
    return [_single(model, x, x.to_mesh(), _ORANGE, opacity) for x in geometries]


def spheres(model: Model, shapes: Shapes) -> list[Instances]:
    frames = [_frame(model, link) for link in shapes.links]
    diameters = 2 * as_floats(shapes.radii)[:, None]
    return [
        primitives("sphere", frames, poses_at(as_floats(shapes.centers)), diameters, _BLUE, 0.3)
    ]


def inertias(model: Model) -> list[Instances]:
    """For each link, the solid ellipsoid that has its mass and inertia."""
    mass, (moments, axes) = as_floats(model.mass), np.linalg.eigh(as_floats(model.inertia))
    axes[..., 2] *= np.linalg.det(axes)[..., None]
    # An ellipsoid has Iy + Iz - Ix = 2/5 m a².
    spread = np.maximum(moments.sum(-1, keepdims=True) - 2 * moments, 0)
    halves = np.sqrt(2.5 * spread / np.where(mass > 0, mass, np.inf)[..., None])
    # A point mass, a rod or a plate would vanish.
    sizes = np.maximum(2 * halves, reach(model) / 100) * (mass > 0)[..., None]
    poses = poses_at(as_floats(model.com), axes)
    return [primitives("sphere", np.arange(mass.shape[-1]), poses, sizes, _RED, 0.6)]


def skeleton(model: Model) -> list[Instances]:
    """A ball at each link's origin, and rods from there to its children, or else to its mass."""
    parents = np.array([link.parent for link in constants_of(model).description.links])
    links, width = np.arange(len(parents)), reach(model) / 40
    leaves = np.setdiff1d(links, parents)
    balls = primitives(
        "sphere", links, poses_at(np.zeros((len(links), 3))), np.full(3, 2 * width), _BLUE
    )
    to_children = as_floats(model.origin)[..., :3, 3]
    to_masses = as_floats(model.com)[..., leaves, :]
    return [balls, _rods(parents, to_children, width), _rods(leaves, to_masses, width)]


def drawn_frames(model: Model) -> list[int]:
    """The numbers of the links and the sites. A joint's frame would only hide its link's."""
    count, sites = len(model.frame_names), len(constants_of(model).description.sites)
    return [*range(len(model.link_names)), *range(count - sites, count)]


def _rods(frames: Any, ends: Any, width: float) -> Instances:
    length = np.linalg.norm(ends, axis=-1, keepdims=True)
    # A complete QR factor has its first column along the rod, and z must be that one.
    axes = np.linalg.qr(ends[..., None], "complete")[0][..., ::-1].copy()
    axes[..., 0] *= np.linalg.det(axes)[..., None]
    sizes = np.where(length > 0, [width, width, 0] + length * [0, 0, 1], 0)
    return primitives("cylinder", frames, poses_at(ends / 2, axes), sizes, _GREY)


def reach(model: Model) -> float:
    """About the robot's size in m: its longest chain, from a top link to a centre of mass."""
    links = constants_of(model).description.links
    chain = {-1: 0.0}
    for number, link in enumerate(links):
        on_the_world = link.parent < 0 or links[link.parent].name == "world"
        step = 0.0 if on_the_world else float(np.linalg.norm(np.array(link.origin)[:3, 3]))
        chain[number] = chain[link.parent] + step
    return max(chain[k] + float(np.linalg.norm(x.com)) for k, x in enumerate(links)) or 1.0


def _single(model: Model, geometry: Geometry, mesh: Any, color: Rgb, opacity: float) -> Instances:
    frames = np.array([_frame(model, geometry.link)])
    smooth = geometry.kind in ("sphere", "capsule", "ellipsoid")
    return Instances(mesh, frames, geometry.pose[None], np.ones(3), color, opacity, smooth)


def _by_color(mesh: Any) -> Iterator[tuple[Any, Rgb]]:
    colors = np.array(mesh.visual.face_colors[:, :3], int)
    groups = (colors * _LEVELS // 256) @ _LEVELS ** np.arange(3)
    for group in np.unique(groups):
        used, faces = np.unique(mesh.faces[groups == group], return_inverse=True)
        part = type(mesh)(mesh.vertices[used], faces.reshape(-1, 3), process=False)
        yield part, tuple(colors[groups == group].mean(0).astype(int).tolist())


def _frame(model: Model, name: str) -> int:
    """The place of a frame in `model.frame_names`. It may have been given by another name."""
    ids, names = constants_of(model).frame_ids, model.frame_names
    if name not in ids:
        raise ArgumentError(
            f"A shape lies on {name!r}, which is no frame of the model. {suggest(name, names)}"
        )
    return names.index(name if name in names else name.partition(":")[2])
