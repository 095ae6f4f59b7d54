"""Read a mesh's file with trimesh, as one surface in metres."""

import io
import os
import stat
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import numpy as np

from torchrbd.errors import ArgumentTypeError, RobotFileError, require
from torchrbd.io.geometry.mesh_formats import declared_faces, plain_obj, unpadded_stl

MAX_MESH_BYTES = 128 * 2**20
MAX_TRIANGLES = 2_000_000

_FORMATS = ("stl", "obj", "dae", "ply", "glb", "gltf", "off")
# The parts of a COLLADA file that have no say in its shape.
_APPEARANCE = {
    *("library_images", "library_effects", "library_materials", "bind_material"),
    *("library_cameras", "instance_camera", "library_lights", "instance_light"),
    "library_animations",
}


def read_mesh(path: str | os.PathLike[str], *, colors: bool = False) -> Any:
    """An STL, OBJ, DAE, PLY, GLB, glTF or OFF file as one `trimesh.Trimesh`.

    The transforms of its nodes and a DAE's unit are applied. As in ROS, its up axis is not.
    With `colors`, its materials and textures become the colours of its faces.
    """
    if not isinstance(path, str | os.PathLike):
        raise ArgumentTypeError(f"path must name a mesh's file, not {path!r}.")
    path = Path(path).expanduser()
    kind = path.suffix[1:].lower()
    if kind not in _FORMATS:
        raise RobotFileError(f"{path}: expected a mesh whose name ends in {', '.join(_FORMATS)}.")
    content = _content(path)
    trimesh = require("trimesh", "collision", f"{path}: reading a mesh")
    if kind == "dae":
        require("collada", "collision", f"{path}: reading COLLADA")
    try:
        if kind == "obj":
            content = plain_obj(trimesh.util.decode_text(content))
        elif kind == "stl":
            content = unpadded_stl(content)
        options = {"resolver": _Beside(path), "skip_materials": not colors, "process": False}
        load = partial(trimesh.load_scene, file_type=kind, **options)
        scene = _collada(load, content) if kind == "dae" else load(io.BytesIO(content))
        nodes = [scene.graph[node] for node in scene.graph.nodes_geometry]
        parts = [(pose, scene.geometry[name]) for pose, name in nodes]
        parts = [(pose, x) for pose, x in parts if isinstance(x, trimesh.Trimesh) and len(x.faces)]
        # Nodes can repeat one part, so count before they are copied.
        check_triangles(count := sum(len(part.faces) for _, part in parts), str(path))
        if not parts:
            raise RobotFileError(
                f"{path}: it has no triangles. It may be cut short or damaged, or only points."
            )
        if count < declared_faces(kind, content):
            raise RobotFileError(f"{path}: some of its faces are missing. It may be cut short.")
        mesh = _joined(trimesh, parts, colors)
    except RobotFileError:
        raise
    except Exception as error:  # each parser raises what it meets
        reason = " ".join(str(error).split())[:200].rstrip(".") or type(error).__name__
        raise RobotFileError(f"{path}: cannot be read as {kind.upper()}: {reason}.") from error
    if not np.isfinite(mesh.triangles).all():
        raise RobotFileError(f"{path}: some of its vertices are not finite.")
    mesh.merge_vertices()
    return mesh


def check_triangles(count: int, label: str) -> None:
    if count > MAX_TRIANGLES:
        raise RobotFileError(
            f"{label}: {count:,} triangles are more than the limit of {MAX_TRIANGLES:,}."
        )


def _collada(load: Callable[..., Any], content: bytes) -> Any:
    """Left to ignore what is broken, trimesh drops a whole part for one bad material."""
    if b"<instance_controller" in content:
        raise ValueError("it has a skinned or morphed part. Export that as a plain mesh")
    try:
        return load(io.BytesIO(content), ignore_broken=False)
    except Exception:
        root = ElementTree.fromstring(content)
        for parent in root.iter():
            parent[:] = [x for x in parent if x.tag.rpartition("}")[2] not in _APPEARANCE]
        return load(io.BytesIO(ElementTree.tostring(root)), ignore_broken=False)


def _joined(trimesh: Any, parts: list[tuple[Any, Any]], colors: bool) -> Any:
    colors = colors and any(part.visual.defined for _, part in parts)
    placed = []
    for pose, part in parts:
        piece = trimesh.Trimesh(part.vertices, part.faces, process=False).apply_transform(pose)
        if part.units:
            piece.apply_scale(trimesh.units.unit_conversion(part.units, "meters"))
        if colors:
            piece.visual.face_colors = _face_colors(part)
        placed.append(piece)
    return trimesh.util.concatenate(placed)


def _face_colors(part: Any) -> Any:
    if part.visual.kind != "texture":
        return part.visual.face_colors
    material, uv = part.visual.material, part.visual.uv
    sampled = None if uv is None else material.to_color(uv[part.faces].mean(1))
    return material.main_color if sampled is None else sampled


def _content(path: Path) -> bytes:
    try:
        status = path.stat()
        # Opening a pipe or a device could block for ever.
        if not stat.S_ISREG(status.st_mode):
            raise RobotFileError(f"{path}: expected a regular file.")
        if status.st_size > MAX_MESH_BYTES:
            raise RobotFileError(
                f"{path}: larger than the size limit of {MAX_MESH_BYTES >> 20} MiB."
            )
        content = path.read_bytes()
    except OSError as error:
        raise RobotFileError(f"{path}: cannot be read: {error.strerror}.") from None
    if content.startswith(b"version https://git-lfs"):
        raise RobotFileError(
            f"{path}: this is a Git LFS pointer, not the mesh. Run `git lfs pull` to fetch it."
        )
    return content


class _Beside:
    """Gives trimesh the materials, textures and buffers that a mesh names: local files only."""

    def __init__(self, mesh: Path) -> None:
        self._folder = mesh.parent

    def get(self, name: str) -> bytes:
        return _content(self._folder / name.strip().replace("\\", "/").lstrip("/"))

    __getitem__ = get
