"""The modules of the `robot_descriptions` package, which name their files in attributes."""

from collections.abc import Mapping
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple

from torchrbd.errors import ArgumentError

_PATHS = ("URDF_PATH", "XACRO_PATH", "MJCF_PATH")


class Described(NamedTuple):
    """A module's file. `xacro_args` is None unless the file is xacro."""

    path: Path
    xacro_args: Mapping[str, Any] | None
    packages: Mapping[str, str]


def described_by(module: ModuleType) -> Described:
    attribute = next((name for name in _PATHS if hasattr(module, name)), None)
    if attribute is None:
        raise ArgumentError(
            f"The module {module.__name__} names no robot: it has none of {', '.join(_PATHS)}. "
            "Pass one like robot_descriptions.go2_description."
        )
    arguments = getattr(module, "XACRO_ARGS", {}) if attribute == "XACRO_PATH" else None
    packages = getattr(module, "XACRO_PACKAGE_PATHS", {})
    return Described(Path(getattr(module, attribute)), arguments, packages)
