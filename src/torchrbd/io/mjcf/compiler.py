"""From text, a file or one of MuJoCo's objects to an `MjModel`, and its names and flags."""

import sys
from collections.abc import Callable, Collection
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np

from torchrbd.errors import RobotFileError, require
from torchrbd.io import markup
from torchrbd.io.source import Document
from torchrbd.model.options import unused_name

# MuJoCo chooses its parser by a file's extension, so the text gets a name that it knows.
_STAND_IN_NAME = "torchrbd-source.xml"
_ADDRESSES = {"joint": "jnt", "equality": "eq"}
_STAND_IN_RADII = (0.1, 10.0)
_SHAPED_BY_GEOMS = ("body_mass", "body_inertia", "body_ipos", "body_iquat", "body_pos", "body_quat")


def is_mujoco_object(source: object) -> bool:
    mujoco = sys.modules.get("mujoco")
    return mujoco is not None and isinstance(source, mujoco.MjModel | mujoco.MjSpec)


def compiled_model(source: Any) -> Any:
    """`source` as an `MjModel` if it is one or an `MjSpec`, and otherwise None."""
    if not is_mujoco_object(source):
        return None
    mujoco = sys.modules["mujoco"]
    if isinstance(source, mujoco.MjModel):
        return source
    # Compiling changes a spec: it can fuse bodies and discard geoms.
    return _compile(mujoco, source.copy, "the MjSpec", "")


def compile_document(document: Document) -> Any:
    """Compile MJCF text. Includes and assets are found beside its file, if it has one."""
    mujoco = require("mujoco", "mujoco", f"{document.label}: reading MJCF")
    hint = "" if document.path else " Text has no folder of its own, so pass the file's path."
    return _compile(mujoco, partial(parse_document, mujoco, document), document.label, hint)


def compile_for_contact(document: Document) -> Any:
    """`compile_document`, but the meshes and height fields that can collide must be there."""
    mujoco = require("mujoco", "mujoco", f"{document.label}: reading MJCF")
    with suppress(ValueError, mujoco.FatalError):
        return parse_document(mujoco, document).compile()
    compile_document(document)  # it explains any fault that is not an asset's
    spec = parse_document(mujoco, document)
    paired = {name for pair in spec.pairs for name in (pair.geomname1, pair.geomname2)}
    solid = (x for x in spec.geoms if x.contype or x.conaffinity or x.name in paired)
    kept = {name for x in solid for name in (x.meshname, x.hfieldname)}
    try:
        return with_spheres(mujoco, spec, _STAND_IN_RADII[0], kept).compile()
    except (ValueError, mujoco.FatalError) as error:
        raise RobotFileError(
            f"{document.label}: a shape that collides cannot be read: {reason_of(error)}."
        ) from None


def parse_document(mujoco: Any, document: Document) -> Any:
    """MJCF text as an `MjSpec`."""
    text = markup.without_asides(document.text).encode(errors="replace")
    if document.path is None:
        return mujoco.MjSpec.from_string(text.decode())
    name = str(document.path.absolute().with_name(_STAND_IN_NAME))
    return mujoco.MjSpec.from_file(name, {name: text})


def _compile(mujoco: Any, parse: Callable[[], Any], label: str, hint: str) -> Any:
    try:
        return parse().compile()
    except (ValueError, mujoco.FatalError) as error:
        reason = reason_of(error)
    if (model := _without_assets(mujoco, parse)) is not None:
        return model
    hint = hint if "opening file" in reason else ""
    raise RobotFileError(f"{label}: MuJoCo cannot compile it: {reason}.{hint}")


def reason_of(error: Exception) -> str:
    """MuJoCo's message on one line, without its full stop."""
    return "; ".join(str(error).strip().splitlines()).rstrip(".")


def _without_assets(mujoco: Any, parse: Callable[[], Any]) -> Any:
    """The model without its meshes and textures, or None if its dynamics depend on them.

    Many settings decide which geoms have mass. Rather than repeat those rules, put small and
    then large spheres in the meshes' places, and see whether MuJoCo's result changes.
    """
    try:
        small, large = (with_spheres(mujoco, parse(), r).compile() for r in _STAND_IN_RADII)
    except (ValueError, AttributeError, mujoco.FatalError):
        return None
    same = all(np.array_equal(getattr(small, x), getattr(large, x)) for x in _SHAPED_BY_GEOMS)
    return small if same else None


def with_spheres(mujoco: Any, spec: Any, radius: float, kept: Collection[str] = ()) -> Any:
    """`spec` without assets, but for those `kept`. Spheres take the places of the others."""
    for geom in spec.geoms:
        if (asset := geom.hfieldname or geom.meshname) and asset not in kept:
            geom.type, geom.size = mujoco.mjtGeom.mjGEOM_SPHERE, [radius, 0, 0]
            geom.meshname = geom.hfieldname = ""
    for material in spec.materials:
        material.textures = [""] * len(material.textures)
    # In older MuJoCos, an element deletes itself.
    delete = getattr(spec, "delete", lambda asset: asset.delete())
    shapes = [x for x in (*spec.meshes, *spec.hfields) if x.name not in kept]
    for unused in (*spec.skins, *shapes, *spec.textures):
        delete(unused)
    return spec


def model_name(model: Any) -> str:
    return _name_at(model.names, 0) or "robot"


def names_of(model: Any, kind: str) -> list[str]:
    """The name of each body, joint, geom or other `kind`. Unnamed ones are like `body#3`."""
    text, addresses = model.names, getattr(model, f"name_{_ADDRESSES.get(kind, kind)}adr")
    names = [_name_at(text, address) for address in addresses]
    taken = set(names)
    return [name or unused_name(f"{kind}#{number}", taken) for number, name in enumerate(names)]


def site_frames(model: Any) -> list[str]:
    """Each site's name as a frame. The prefix tells it from a body or a joint of the same name."""
    return [f"site:{name}" for name in names_of(model, "site")]


def is_disabled(model: Any, *features: str) -> bool:
    """Whether <flag> turns off any of `features`. Not every MuJoCo knows each of them."""
    import mujoco

    bits = (int(getattr(mujoco.mjtDisableBit, f"mjDSBL_{name}", 0)) for name in features)
    return any(model.opt.disableflags & bit for bit in bits)


def _name_at(text: bytes, address: int) -> str:
    # MuJoCo reads included files itself, and one name is too short for its encoding to be detected.
    name = text[address : text.index(b"\0", address)]
    try:
        return name.decode()
    except UnicodeDecodeError:
        return name.decode("latin-1")
