"""The geoms of an MJCF, and the pairs of bodies that MuJoCo would test."""

import sys
from collections.abc import Callable, Collection
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from torchrbd.errors import RobotFileError, quoted, require
from torchrbd.io.geometry.meshes import check_triangles
from torchrbd.io.geometry.records import Geometry, Kind, RobotGeometry, Role
from torchrbd.io.mjcf.compiler import names_of, reason_of, with_spheres
from torchrbd.io.mjcf.scene import can_collide, excluded_links
from torchrbd.model.placements import pose_from_xyzw

# By mjtGeom. Planes and height fields are 0 and 1, and a signed distance field, 8, has a mesh.
_KINDS: dict[int, Kind] = {
    2: "sphere",
    3: "capsule",
    4: "ellipsoid",
    5: "cylinder",
    6: "box",
    7: "mesh",
    8: "mesh",
}
_LAST_GROUP_SHOWN = 2
_DEFAULT_RGBA = (0.5, 0.5, 0.5, 1.0)
_STAND_IN_RADIUS = 0.1


def read_object(source: Any, role: Role, label: str, notes: list[str]) -> RobotGeometry:
    """The geometry of an `MjModel` or an `MjSpec`."""
    if isinstance(source, sys.modules["mujoco"].MjSpec):
        return read_spec(source.copy, role, label, notes)
    return _read_model(source, role, label)


def read_spec(parse: Callable[[], Any], role: Role, label: str, notes: list[str]) -> RobotGeometry:
    """The geometry of the `MjSpec` that `parse` makes. Lost visuals are added to `notes`."""
    mujoco = sys.modules["mujoco"]
    failures = (ValueError, mujoco.FatalError)

    def compiled(meshes: Collection[str] | None = None) -> tuple[Any, dict[int, str]]:
        """The model with all its assets or only `meshes`, and the mesh that each stand-in lacks."""
        spec = parse()
        if role == "visual":
            spec.compiler.discardvisual = False
        if meshes is None:
            return spec.compile(), {}
        lacking = {}
        for number, geom in enumerate(spec.geoms):
            if geom.hfieldname:
                geom.contype = geom.conaffinity = 0
            if geom.hfieldname or (geom.meshname and geom.meshname not in meshes):
                geom.name = geom.name or f"torchrbd stand-in {number}"
                lacking[geom.name] = geom.meshname
        model = with_spheres(mujoco, spec, _STAND_IN_RADIUS, meshes).compile()
        names = names_of(model, "geom")
        return model, {k: lacking[name] for k, name in enumerate(names) if name in lacking}

    try:
        model, _ = compiled()
    except failures as error:
        reason = reason_of(error)
    else:
        return _read_model(model, role, label)
    try:
        model, lacking = compiled(())
    except failures:
        raise RobotFileError(f"{label}: MuJoCo cannot compile it: {reason}.") from None

    # Only MuJoCo knows where it looks for each mesh, so let it try them one by one.
    needed = dict.fromkeys(filter(None, map(lacking.get, _chosen(model, role).tolist())))
    lost = {}
    for name in needed:
        try:
            compiled([name])
        except failures as error:
            spec = parse()
            folder = Path(spec.modelfiledir, spec.meshdir).absolute()
            lost[name] = f"{reason_of(error)}. The folder of its meshes is {folder}."
            if role == "collision":
                raise RobotFileError(
                    f"{label}: MuJoCo cannot read the mesh {name!r}: {lost[name]}"
                ) from None
    if lost:
        first = next(iter(lost.values()))
        notes.append(f"The visual meshes {quoted(lost)} are left out. For the first: {first}")
    model, lacking = compiled(needed.keys() - lost.keys())
    return _read_model(model, role, label, lacking)


def _read_model(
    model: Any, role: Role, label: str, stand_ins: Collection[int] = ()
) -> RobotGeometry:
    @cache
    def mesh(number: int) -> Any:
        check_triangles(model.mesh_facenum[number], f"{label}, {names_of(model, 'mesh')[number]}")
        trimesh = require("trimesh", "collision", f"{label}: reading a mesh")
        vertices = model.mesh_vert[model.mesh_vertadr[number] :][: model.mesh_vertnum[number]]
        faces = model.mesh_face[model.mesh_faceadr[number] :][: model.mesh_facenum[number]]
        return trimesh.Trimesh(vertices, faces)

    bodies, colors, geometries = names_of(model, "body"), _rgba(model), []
    for geom in (x for x in _chosen(model, role).tolist() if x not in stand_ins):
        link, kind = bodies[model.geom_bodyid[geom]], _KINDS[model.geom_type[geom]]
        position, (w, *vector) = model.geom_pos[geom], model.geom_quat[geom]
        if not np.isfinite([*position, w, *vector, *model.geom_size[geom]]).all():
            raise RobotFileError(
                f"{label}: the size and pose of a geom of {link!r} must be finite."
            )
        surface = mesh(model.geom_dataid[geom]) if kind == "mesh" else None
        size = _size(kind, *model.geom_size[geom]) if surface is None else surface.extents
        pose = pose_from_xyzw(position, (*vector, w))
        color = tuple(colors[geom].tolist())
        geometries.append(Geometry(link, kind, pose, np.array(size), surface, color))
    pairs = frozenset((bodies[a], bodies[b]) for a, b in _pairs(model))
    return RobotGeometry(tuple(geometries), pairs)


def _size(kind: Kind, a: float, b: float, c: float) -> NDArray[np.float64]:
    halves = {"sphere": (a, a, a), "capsule": (a, a, a + b), "cylinder": (a, a, b)}
    return np.array([2 * half for half in halves.get(kind, (a, b, c))])


def _rgba(model: Any) -> Any:
    """A geom's own colour wins over its material's, unless it is the default."""
    rgba = model.geom_rgba.copy()
    from_material = (model.geom_matid >= 0) & (rgba == _DEFAULT_RGBA).all(-1)
    rgba[from_material] = model.mat_rgba[model.geom_matid[from_material]]
    return rgba


def _chosen(model: Any, role: Role) -> NDArray[np.intp]:
    """The geoms that MuJoCo's viewer shows at first, or the robot's that can collide."""
    if role == "visual":
        chosen = (model.geom_group <= _LAST_GROUP_SHOWN) & (_rgba(model)[:, 3] > 0)
    else:
        chosen = can_collide(model) & (model.geom_bodyid > 0)
    return np.flatnonzero(chosen & np.isin(model.geom_type, [*_KINDS]))


def _pairs(model: Any) -> set[tuple[int, int]]:
    """The bodies that pass the filters of MuJoCo's "Collision detection", the lower one first."""
    geoms = _chosen(model, "collision")
    # Two bodies have geoms whose masks match exactly when the unions of their masks match.
    contype, conaffinity = np.zeros((2, model.nbody), np.int32)
    np.bitwise_or.at(contype, model.geom_bodyid[geoms], model.geom_contype[geoms])
    np.bitwise_or.at(conaffinity, model.geom_bodyid[geoms], model.geom_conaffinity[geoms])
    tested = (contype[:, None] & conaffinity) != 0
    tested |= tested.T

    weld = model.body_weldid
    tested &= (weld[:, None] != weld) & ~excluded_links(model)
    listed = np.isin(model.pair_geom1, geoms) & np.isin(model.pair_geom2, geoms)
    first, second = (model.geom_bodyid[x[listed]] for x in (model.pair_geom1, model.pair_geom2))
    tested[first, second] = tested[second, first] = True
    return {(a, b) for a, b in np.argwhere(np.triu(tested, 1)).tolist()}
