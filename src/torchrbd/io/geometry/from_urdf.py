"""The <visual> and <collision> elements of a URDF."""

from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from torchrbd.errors import RobotFileError, quoted, suggest
from torchrbd.io import numbers
from torchrbd.io.geometry.meshes import read_mesh
from torchrbd.io.geometry.packages import MeshFinder
from torchrbd.io.geometry.records import Color, Geometry, Kind, Role
from torchrbd.io.markup import Element
from torchrbd.io.urdf.elements import origin
from torchrbd.model.description import Vector

_KINDS: dict[str, Kind] = {
    "sphere": "sphere",
    "capsule": "capsule",
    "box": "box",
    "cylinder": "cylinder",
    "ellipsoid": "ellipsoid",
    "mesh": "mesh",
    "drake:capsule": "capsule",
    "drake:ellipsoid": "ellipsoid",
}
_ONES: Vector = (1.0, 1.0, 1.0)


def mesh_names(robot: Element) -> list[str]:
    meshes = (x for link in robot.all("link") for x in link.walk() if x.tag == "mesh")
    return [mesh.attributes.get("filename", "") for mesh in meshes]


def only_visual(robot: Element) -> tuple[str, ...]:
    """The links that can be seen, but have nothing to collide with."""

    def has(link: Element, role: Role) -> bool:
        return any(x.children for x in link.all(role))

    links = robot.all("link")
    return tuple(x.attribute("name") for x in links if has(x, "visual") and not has(x, "collision"))


def read(
    robot: Element, role: Role, finder: MeshFinder, notes: list[str], opens_meshes: bool
) -> tuple[Geometry, ...]:
    """The geometry of a <robot>, in the file's order. Lost visuals are added to `notes`."""
    if robot.tag != "robot":
        raise robot.error("expected the top element <robot> (URDF) or <mujoco> (MJCF).")

    @cache
    def mesh(name: str, scale: Vector) -> tuple[Path, Any]:
        path = finder.find(name)
        if not opens_meshes:
            return path, None
        return path, read_mesh(path, colors=role == "visual").apply_scale(scale)

    palette = _palette(robot)
    geometries = []
    lost: list[tuple[str, RobotFileError]] = []
    for link in robot.all("link"):
        name = link.attribute("name")
        for element in (x for x in link.all(role) if x.children):
            try:
                geometries.append(_geometry(name, element, mesh, palette))
            except RobotFileError as error:
                if role == "collision":
                    raise
                lost.append((name, error))
    if lost:
        links = quoted(dict.fromkeys(name for name, _ in lost))
        first = str(lost[0][1]).removeprefix(f"{robot.label}, ")
        notes.append(f"Visual shapes of {links} are left out. The first is on {first}")
    return tuple(geometries)


def _geometry(
    link: str, element: Element, meshes: Callable[[str, Vector], Any], palette: dict[str, Color]
) -> Geometry:
    holder = element.child("geometry")
    shapes = [child for child in holder.children if child.tag in _KINDS]
    if len(shapes) != 1:
        found = quoted(child.tag for child in holder.children) or "none"
        raise holder.error(f"expected one shape, but found {found}. {suggest('', _KINDS)}")
    shape, pose = shapes[0], np.array(origin(element))
    kind, color = _KINDS[shape.tag], _color(element, palette)
    if kind == "cylinder" and _is_marked_as_capsule(element):
        kind = "capsule"
    if kind != "mesh":
        return Geometry(link, kind, pose, np.array(_size(shape, kind)), color=color)
    name, scale = shape.attribute("filename"), numbers.vector(shape, "scale", _ONES)
    if not all(scale):
        raise shape.error(f"{shape.show('scale')} flattens the mesh; expected no zero.")
    try:
        path, mesh = meshes(name, scale)
    except RobotFileError as error:
        raise shape.error(str(error)) from error
    size = np.full(3, np.nan) if mesh is None else np.array(mesh.extents)
    return Geometry(link, kind, pose, size, mesh, color, path, scale)


def _is_marked_as_capsule(element: Element) -> bool:
    """Pinocchio's extension: a link's <collision_checking> names cylinders that have caps."""
    assert element.parent is not None
    marks = (x for each in element.parent.all("collision_checking") for x in each.all("capsule"))
    names = {mark.attributes.get("name", "") for mark in marks}
    return element.tag == "collision" and element.attributes.get("name") in names


def _size(shape: Element, kind: Kind) -> Vector:
    if kind == "box":
        shape.attribute("size")
        size = numbers.vector(shape, "size", _ONES)
        if min(size) < 0:
            raise shape.error(f"{shape.show('size')} is negative; expected zero or more.")
        return size
    if kind == "ellipsoid":
        return tuple(2 * numbers.not_negative(shape, axis, None) for axis in "abc")
    diameter = 2 * numbers.not_negative(shape, "radius", None)
    between = 0.0 if kind == "sphere" else numbers.not_negative(shape, "length", None)
    return diameter, diameter, between if kind == "cylinder" else between + diameter


def _palette(robot: Element) -> dict[str, Color]:
    """The named materials. One that a link defines serves the others too."""
    visuals = (visual for link in robot.all("link") for visual in link.all("visual"))
    palette: dict[str, Color] = {}
    for material in (x for owner in (robot, *visuals) for x in owner.all("material")):
        if (name := material.attributes.get("name")) and (color := _own_color(material)):
            palette.setdefault(name, color)
    return palette


def _color(element: Element, palette: dict[str, Color]) -> Color | None:
    for material in element.all("material"):
        return _own_color(material) or palette.get(material.attributes.get("name", ""))
    return None


def _own_color(material: Element) -> Color | None:
    """A colour that cannot be read is no colour: it is not worth the shape."""
    try:
        rgba = numbers.vector(material.only("color"), "rgba", (-1.0,) * 4)
    except RobotFileError:
        return None
    return rgba if min(rgba) >= 0 and max(rgba) <= 1 else None
