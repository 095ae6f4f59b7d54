"""Find the mesh that a URDF names, without ROS and without the network."""

import os
import re
import sys
import sysconfig
from collections.abc import Iterable, Iterator
from pathlib import Path
from types import ModuleType
from urllib.parse import unquote

from torchrbd.errors import ArgumentError, ArgumentTypeError, RobotFileError

Folder = str | os.PathLike[str]
Folders = Folder | Iterable[Folder]

# A scheme has two letters or more, since `C://meshes` is a path.
_ADDRESS = re.compile(r"(?:([a-z][a-z\d+.-]+)://)?(.*)", re.IGNORECASE | re.DOTALL)
_PACKAGE_SCHEMES = ("package", "model")
_PACKAGE_NAME = re.compile(rb"<name>\s*([\w.-]+)\s*</name>")


def as_folders(package_dirs: Folders) -> list[Path]:
    """One folder or several, each of which must exist."""
    several = isinstance(package_dirs, Iterable) and not isinstance(package_dirs, str | bytes)
    folders = []
    for given in package_dirs if several else [package_dirs]:  # type: ignore[union-attr]
        if not isinstance(given, str | os.PathLike):
            raise ArgumentTypeError(f"package_dirs must be folders, not {given!r}.")
        folders.append(Path(given).expanduser().absolute())
        if not folders[-1].is_dir():
            raise ArgumentError(f"package_dirs names {str(given)!r}, which is not a folder.")
    return folders


class MeshFinder:
    """Looks for the meshes of the file at `path`, whose `names` are all that it mentions."""

    def __init__(
        self, source: object, path: Path | None, package_dirs: list[Path], names: Iterable[str]
    ) -> None:
        module = vars(source) if isinstance(source, ModuleType) else {}
        self._named = dict(module.get("XACRO_PACKAGE_PATHS", {}))
        self._given = package_dirs + [
            Path(module[key]) for key in ("PACKAGE_PATH", "REPOSITORY_PATH") if key in module
        ]
        # A file may be a link into a source tree, with its meshes at either end.
        files = [] if path is None else [Path(os.path.normpath(path.absolute())), path.resolve()]
        self._above = [folder for file in files for folder in file.parents]
        self._near = [folder for file in files for folder in file.parents[:2]] or [Path.cwd()]
        self._one_package = len({_split(name)[0] for name in names} - {""}) == 1
        self._roots: dict[str, list[Path]] = {}

    def find(self, name: str) -> Path:
        """The file that a `filename` attribute names."""
        scheme, _ = _parts(name)
        if scheme not in ("", "file", *_PACKAGE_SCHEMES):
            raise RobotFileError(
                f"the mesh {name!r} is not on this computer, and nothing is ever downloaded."
            )
        package, rest = _split(name)
        if package not in self._roots:
            roots = self._package_roots(package) if package else self._near + self._given
            self._roots[package] = list(dict.fromkeys(roots))
        paths = [root / text for text in (rest, unquote(rest)) for root in self._roots[package]]
        for path in paths:
            if os.path.exists(path):  # noqa: PTH110, since Path.exists raises on a long name
                return path
        # A file that was written on Windows may spell the name in another case.
        for path in paths:
            if len(alike := _in_any_case(path)) == 1:
                return alike[0]
        if Path(rest).is_absolute():
            raise RobotFileError(f"the mesh {name!r} is not in {Path(rest).parent}.")
        folders = ", ".join(map(str, self._roots[package]))
        wanted = f"the folder of the package {package!r}" if package else "the folder that has it"
        raise RobotFileError(
            f"the mesh {name!r} was not found. The folders searched for {rest!r}: {folders}. "
            f"Pass {wanted} in package_dirs, or as --package-dir to a command."
        )

    def _package_roots(self, package: str) -> Iterator[Path]:
        """The folders that may be the package, the likeliest first."""
        for folder in self._given:
            yield from _within(folder, package)
        if package in self._named:
            yield Path(self._named[package])
        for folder in self._above:
            if _package_in(folder) == package:
                yield folder
            if (folder / package).is_dir():
                yield folder / package
        for variable, below in (("ROS_PACKAGE_PATH", ""), ("AMENT_PREFIX_PATH", "share")):
            for entry in filter(None, os.environ.get(variable, "").split(os.pathsep)):
                yield from _within(Path(entry, below), package)
        # Where conda and pip install packages such as example-robot-data.
        for prefix in (Path(sys.prefix), Path(sysconfig.get_path("purelib"), "cmeel.prefix")):
            if (prefix / "share" / package).is_dir():
                yield prefix / "share" / package
        yield self._near[0] / package
        # A download is often renamed. Among several packages, that could give another's mesh.
        if self._one_package:
            yield from (x for x in self._given + self._near if _package_in(x) is None)


def _parts(name: str) -> tuple[str, str]:
    match = _ADDRESS.fullmatch(name.strip().replace("\\", "/"))
    assert match is not None
    # Windows would take `//host` for another computer, and writes a drive as `file:///C:`.
    rest = re.sub(r"^/(?=[a-zA-Z]:/)", "", re.sub("/+", "/", match[2]))
    return (match[1] or "").lower(), rest


def _split(name: str) -> tuple[str, str]:
    """The package, which may be empty, and the path within it."""
    scheme, rest = _parts(name)
    if scheme not in _PACKAGE_SCHEMES:
        return "", rest
    package, slash, path = rest.lstrip("/").partition("/")
    return (package, path) if slash else ("", package)


def _within(folder: Path, package: str) -> Iterator[Path]:
    """`folder` may be the package, its parent, or a workspace such as `src/REPOSITORY/PACKAGE`."""
    if package in (folder.name, _package_in(folder)):
        yield folder
    yield folder / package
    for pattern in ("*/", "*/*/"):
        yield from (x / package for x in sorted(folder.glob(pattern)) if (x / package).is_dir())


def _package_in(folder: Path) -> str | None:
    """The name in the folder's package.xml."""
    manifest = folder / "package.xml"
    found = _PACKAGE_NAME.search(manifest.read_bytes()) if manifest.is_file() else None
    return found[1].decode() if found else None


def _in_any_case(path: Path) -> list[Path]:
    try:
        return [x for x in path.parent.iterdir() if x.name.casefold() == path.name.casefold()]
    except (OSError, ValueError):
        return []
