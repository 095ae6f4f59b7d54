"""Choose the reader of a source's geometry."""

from collections.abc import Mapping
from functools import partial
from typing import Any

from torchrbd.errors import check_choice, require
from torchrbd.io import markup, xacro
from torchrbd.io.geometry import from_mjcf, from_urdf
from torchrbd.io.geometry.packages import Folders, MeshFinder, as_folders
from torchrbd.io.geometry.records import RobotGeometry, Role
from torchrbd.io.mjcf.compiler import is_mujoco_object, parse_document
from torchrbd.io.reader import check_xacro_args, document_of, warn_once
from torchrbd.io.source import RobotSource


def read_geometry(
    source: RobotSource,
    role: Role,
    *,
    package_dirs: Folders = (),
    xacro_args: Mapping[str, Any] | None = None,
    opens_meshes: bool = True,
) -> RobotGeometry:
    """The `"visual"` or `"collision"` geometry of any source that `load` takes.

    `package_dirs` are further folders in which to look for a URDF's meshes and for xacro's
    packages. A collision shape that cannot be read is an error. Visual ones are left out, with one
    `ModelWarning`. Unless it `opens_meshes`, a URDF's are only found, and have no `mesh` or `size`.
    """
    check_choice("role", role, ("visual", "collision"))
    check_xacro_args(source, xacro_args)
    folders = as_folders(package_dirs)
    notes: list[str] = []
    if is_mujoco_object(source):
        label = f"the {type(source).__name__}"
        found = from_mjcf.read_object(source, role, label, notes)
    else:
        # `load` has given the notes on the text itself.
        with xacro.finding_in(folders):
            document = document_of(source, xacro_args, [])
        label = document.label
        if markup.top_tag(document.text) == "mujoco":
            mujoco = require("mujoco", "mujoco", f"{label}: reading MJCF")
            parse = partial(parse_document, mujoco, document)
            found = from_mjcf.read_spec(parse, role, label, notes)
        else:
            robot = markup.parse(document.text, label)
            finder = MeshFinder(source, document.path, folders, from_urdf.mesh_names(robot))
            geometries = from_urdf.read(robot, role, finder, notes, opens_meshes)
            found = RobotGeometry(geometries, None, from_urdf.only_visual(robot))
    warn_once(label, notes)
    return found
