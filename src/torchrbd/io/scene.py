"""A robot together with what its simulation needs, from any format."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from torchrbd.errors import NotModelledError
from torchrbd.io import markup
from torchrbd.io.geometry.packages import Folders
from torchrbd.io.geometry.reader import read_geometry
from torchrbd.io.geometry.records import Geometry
from torchrbd.io.hulls import hull_vertices
from torchrbd.io.mjcf import robot
from torchrbd.io.mjcf.compiler import compile_for_contact, compiled_model
from torchrbd.io.mjcf.frames import place_of
from torchrbd.io.mjcf.scene import excluded_links, not_simulated, read_scene
from torchrbd.io.reader import check_xacro_args, document_of, warn_once
from torchrbd.io.source import RobotSource
from torchrbd.model.description import Description, Vector
from torchrbd.model.placements import as_tuples, translation
from torchrbd.model.scene import Geom, Options, Resistance, Scene


class Field(NamedTuple):
    """The height field of a `geom`, as `collision.HeightField` takes it."""

    geom: int
    heights: NDArray[np.float64]
    spacing: NDArray[np.float64]
    pose: NDArray[np.float64]


class Setting(NamedTuple):
    """A `scene` with only its explicit pairs, and the links `(links, links)` that never collide."""

    scene: Scene
    excluded: NDArray[np.bool_]
    fields: tuple[Field, ...] = ()


def as_mujoco_model(source: RobotSource, xacro_args: Mapping[str, Any] | None) -> Any:
    """An MJCF, compiled with all the assets that its contacts need. None for a URDF."""
    check_xacro_args(source, xacro_args)
    if (model := compiled_model(source)) is not None:
        return model
    document = document_of(source, xacro_args, [])
    return compile_for_contact(document) if markup.top_tag(document.text) == "mujoco" else None


def simulated_robot(model: Any) -> Description:
    """The robot of an `MjModel`, unless a simulation would leave something out."""
    notes: list[str] = []
    description = robot.read(model, "the MJCF", "mujoco", False, False, notes)
    _refuse(description, not_simulated(model))
    # What is left is tendons' friction, which a simulation has, and mocap bodies.
    unmoved = [x.what for x in description.omissions if "mocap" in x.what]
    warn_once(repr(description.name), [f"Not modelled: {x}." for x in unmoved])
    return description


def _refuse(description: Description, others: list[str]) -> None:
    if lacking := [x.what for x in description.omissions if x.parts] + others:
        raise NotModelledError(
            f"The simulation of {description.name!r} would be wrong without what is not modelled: "
            f"{'; '.join(lacking)}. To do without, take it out of the file and load that."
        )


def from_mjcf(model: Any, description: Description) -> Setting:
    scene = read_scene(model, repr(description.name))
    fields = [_field(model, k) for k, geom in enumerate(scene.geoms) if geom.kind == "hfield"]
    return Setting(scene, excluded_links(model), tuple(fields))


def _field(model: Any, geom: int) -> Field:
    number, pose, body = (
        model.geom_dataid[geom],
        np.array(place_of(model, "geom", geom)),
        model.geom_bodyid[geom],
    )
    while body:
        pose, body = np.array(place_of(model, "xbody", body)) @ pose, model.body_parentid[body]
    rows, columns, (*half, height, _) = (
        model.hfield_nrow[number],
        model.hfield_ncol[number],
        model.hfield_size[number],
    )
    data = model.hfield_data[model.hfield_adr[number] :][: rows * columns].reshape(rows, columns)
    spacing = 2 * np.array(half) / (columns - 1, rows - 1)
    return Field(
        geom,
        np.ascontiguousarray(data.T, float) * height,
        spacing,
        pose @ translation((-half[0], -half[1], 0)),
    )


def from_urdf(
    source: RobotSource,
    description: Description,
    self_collision: bool,
    package_dirs: Folders,
    xacro_args: Mapping[str, Any] | None,
) -> Setting:
    """With MuJoCo's defaults, but for the integrator."""
    _refuse(description, [])
    shapes = read_geometry(source, "collision", package_dirs=package_dirs, xacro_args=xacro_args)
    links, geoms = [link.name for link in description.links], list[Geom]()
    for shape in shapes.geometries:
        link = links.index(shape.link)
        name = f"{shape.link}#{sum(x.link == link for x in geoms)}"
        geoms.append(_geom(shape, name, len(geoms), link)._replace(conaffinity=int(self_collision)))
    joints = [
        Resistance(
            x.name,
            (x.lower, x.upper) if x.nq == 1 and np.isfinite([x.lower, x.upper]).any() else (),
        )
        for x in description.joints
        if x.moves
    ]
    return Setting(Scene(Options(), tuple(geoms), (), tuple(joints)), _neighbours(description))


def _geom(shape: Geometry, name: str, number: int, link: int) -> Geom:
    (radius, _, half), pose, vertices = shape.size / 2, shape.pose, tuple[Vector, ...]()
    sizes = {"capsule": (radius, half - radius, 0), "cylinder": (radius, half, 0)}
    size = sizes.get(shape.kind, shape.size / 2)
    if shape.kind == "mesh":
        hull = hull_vertices(np.asarray(shape.mesh.vertices, dtype=float))[0]
        pose, hull = pose @ translation(hull.mean(0)), hull - hull.mean(0)
        size, vertices = np.abs(hull).max(0), as_tuples(hull)
    return Geom(name, number, link, shape.kind, tuple(map(float, size)), as_tuples(pose), vertices)


def _neighbours(description: Description) -> NDArray[np.bool_]:
    """The links on either side of a joint, with all that are fixed to them."""
    welds: list[int] = []
    for k, link in enumerate(description.links):
        welds.append(
            k if link.parent < 0 or any(x.moves for x in link.joints) else welds[link.parent]
        )
    parents = [welds[parent] if (parent := description.links[k].parent) >= 0 else -1 for k in welds]
    is_child = np.array(parents)[:, None] == welds
    return np.asarray(is_child | is_child.T)
