"""Choose the reader for a source, and apply the checks that all formats share."""

from collections.abc import Mapping, Sequence
from itertools import compress
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np

from torchrbd import robots
from torchrbd.errors import ArgumentError, ArgumentTypeError, ModelWarning, quoted, warn
from torchrbd.io import markup, xacro
from torchrbd.io.mjcf import robot as mjcf
from torchrbd.io.mjcf.compiler import compile_document, compiled_model, is_mujoco_object
from torchrbd.io.source import Document, RobotSource, fetch
from torchrbd.io.urdf import robot as urdf
from torchrbd.model.description import Description, Link
from torchrbd.model.options import with_base

# Where a module of `robot_descriptions` names its files.
_PATHS = ("URDF_PATH", "XACRO_PATH", "MJCF_PATH")
# Relative to the largest moment. A rod or a plate lies on the boundary, and files are rounded.
_SLACK = 1e-6
# kg m². CAD exporters write noise of either sign where they mean zero.
_NOISE = 1e-15
_MOST_NOTES = 8


def read(
    source: RobotSource,
    *,
    convention: str | None = None,
    mimic: bool | None = None,
    floating_base: bool | None = None,
    xacro_args: Mapping[str, Any] | None = None,
) -> Description:
    """Read a robot from any source that `load` takes, with those of its options that a format
    has a say in. Whatever is doubtful or not modelled goes into one `ModelWarning`.
    """
    check_xacro_args(source, xacro_args)
    notes: list[str] = []
    if (compiled := compiled_model(source)) is not None:
        label = f"the {type(source).__name__}"
    else:
        document = document_of(source, xacro_args, notes)
        label = document.label
        if markup.top_tag(document.text) == "mujoco":
            compiled = compile_document(document)
        else:
            root = markup.parse(document.text, label)
            description = urdf.read(root, convention or "pinocchio", mimic is not False, notes)
    if compiled is not None:
        options = (convention or "mujoco", bool(mimic), bool(floating_base))
        description = mjcf.read(compiled, label, *options, notes)
    warn_once(label, _about_inertias(description.links) + notes)

    if floating_base is None and isinstance(source, str) and source in robots.FLOATING:
        floating_base = True
    return description if floating_base is None else with_base(description, floating_base)


def warn_once(label: str, notes: Sequence[str]) -> None:
    """One `ModelWarning` for all the notes on a file, if there are any."""
    if notes:
        more = f" And {len(notes) - _MOST_NOTES} more." if len(notes) > _MOST_NOTES else ""
        warn(f"{label}: {' '.join(notes[:_MOST_NOTES])}{more}", ModelWarning)


def check_xacro_args(source: RobotSource, xacro_args: object) -> None:
    if xacro_args is not None and not isinstance(xacro_args, Mapping):
        raise ArgumentTypeError(
            f"xacro_args maps names to values, such as {{'hand': True}}, not {xacro_args!r}."
        )
    if xacro_args is not None and is_mujoco_object(source):
        kind = type(source).__name__
        raise ArgumentError(f"xacro_args needs a file or text to expand, not the {kind}.")


def document_of(
    source: RobotSource, arguments: Mapping[str, Any] | None, notes: list[str]
) -> Document:
    """The source's text, expanded if it is named as xacro or has `arguments`."""
    packages: Mapping[str, str] = {}
    if isinstance(source, ModuleType):
        attribute = next((name for name in _PATHS if hasattr(source, name)), None)
        if attribute is None:
            raise ArgumentError(
                f"The module {source.__name__} names no robot: it has none of {', '.join(_PATHS)}. "
                "Pass one like robot_descriptions.go2_description."
            )
        if attribute == "XACRO_PATH":
            arguments = {**getattr(source, "XACRO_ARGS", {}), **(arguments or {})}
        packages = getattr(source, "XACRO_PACKAGE_PATHS", {})
        source = Path(getattr(source, attribute))
    document = fetch(source)
    if arguments is None and not xacro.is_named_xacro(document):
        return document
    return xacro.expand(document, arguments or {}, packages, notes)


def _about_inertias(links: Sequence[Link]) -> list[str]:
    """A sentence for each way in which some links' inertias belong to no real body."""
    least, middle, most = np.linalg.eigvalsh(np.array([link.inertia for link in links])).T
    slack = _SLACK * np.abs(most) + _NOISE
    negative = least < -slack
    lopsided = ~negative & (least + middle < most - slack)
    faults = {"has a negative principal moment": negative}
    faults["breaks the triangle inequality"] = lopsided
    return [
        f"The inertia of {quoted(link.name for link in compress(links, found))} {fault}, "
        "as no real body's does; it is used as written."
        for fault, found in faults.items()
        if found.any()
    ]
