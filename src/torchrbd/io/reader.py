"""Choose the reader for a source, and apply the checks that all formats share."""

from collections.abc import Mapping
from types import ModuleType
from typing import Any

from torchrbd import robots
from torchrbd.errors import ArgumentError, ArgumentTypeError
from torchrbd.io import diagnostics, markup, mjcf, urdf, xacro
from torchrbd.io.descriptions import described_by
from torchrbd.io.source import Document, RobotSource, fetch
from torchrbd.model.description import Description
from torchrbd.model.options import with_base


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
    if xacro_args is not None and not isinstance(xacro_args, Mapping):
        raise ArgumentTypeError(
            f"xacro_args maps names to values, such as {{'hand': True}}, not {xacro_args!r}."
        )
    notes: list[str] = []
    if (compiled := mjcf.compiled_model(source)) is not None:
        label = f"the {type(source).__name__}"
        if xacro_args is not None:
            raise ArgumentError(f"xacro_args needs a file or text to expand, not {label}.")
    else:
        document = _document(source, xacro_args, notes)
        label = document.label
        if markup.top_tag(document.text) == "mujoco":
            compiled = mjcf.compile_document(document)
        else:
            description = _urdf(document, convention or "pinocchio", mimic is not False, notes)
    if compiled is not None:
        options = (convention or "mujoco", bool(mimic), bool(floating_base))
        description = mjcf.read(compiled, label, *options, notes)
    diagnostics.report(label, diagnostics.about_inertias(description.links) + notes)

    if floating_base is None and isinstance(source, str) and source in robots.FLOATING:
        floating_base = True
    return description if floating_base is None else with_base(description, floating_base)


def _document(
    source: RobotSource, arguments: Mapping[str, Any] | None, notes: list[str]
) -> Document:
    """The source's text, expanded if it is named as xacro or has `arguments`."""
    packages: Mapping[str, str] = {}
    if isinstance(source, ModuleType):
        source, defaults, packages = described_by(source)
        if defaults is not None:
            arguments = {**defaults, **(arguments or {})}
    document = fetch(source)
    if arguments is None and not xacro.is_named_xacro(document):
        return document
    return xacro.expand(document, arguments or {}, packages, notes)


def _urdf(document: Document, convention: str, mimic: bool, notes: list[str]) -> Description:
    root = markup.parse(document.text, document.label)
    if root.tag != "robot":
        raise root.error(
            f"expected the top element <robot> (URDF) or <mujoco> (MJCF), not <{root.tag}>."
        )
    return urdf.read(root, convention, mimic, notes)
