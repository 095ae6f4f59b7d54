"""Put spheres in the place of a URDF's other collision shapes, and change nothing else."""

import os
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from torchrbd.errors import ArgumentError, RobotFileError
from torchrbd.io import markup, xacro
from torchrbd.io.editing import Editor, empty_element, nested
from torchrbd.io.geometry.from_urdf import mesh_names
from torchrbd.io.geometry.packages import MeshFinder
from torchrbd.io.markup import Element
from torchrbd.io.source import Document, decoded_for_editing, fetch


def check_urdf(document: Document, out: Path) -> None:
    """Raise unless the spheres of `document` can be saved as `out` with nothing lost."""
    if markup.top_tag(document.text) == "mujoco":
        raise ArgumentError(
            f"{document.label} is MJCF, whose joints and contact filters a URDF cannot hold. Leave "
            "out --out: collision.load reads MJCF itself, and keeps the fit in the cache."
        )
    if document.path and out.exists() and out.samefile(document.path):
        raise ArgumentError(f"Writing {out} would lose its own collision shapes. Name a new file.")


def with_spheres(
    document: Document,
    spheres: Mapping[str, Iterable[Sequence[float]]],
    out: Path,
    package_dirs: list[Path],
) -> bytes:
    """The URDF to store at `out`. Each link's `spheres` are rows of a centre and a radius.

    They begin with those that the link has already. `document` may be an expanded xacro file.
    """
    root = markup.parse(document.text, document.label)
    text, encoding = _as_stored(document)
    editor = Editor(text, root)
    for link in root.all("link"):
        collisions = [x for x in link.all("collision") if x.children]
        others = [x for x in collisions if not x.child("geometry").all("sphere")]
        fitted = list(spheres.get(link.attribute("name"), ()))[len(collisions) - len(others) :]
        lines = [line for sphere in fitted for line in _collision(*sphere)]
        # Where the last shape is replaced, the order of the spheres survives.
        last = collisions[-1] if others and others[-1] is collisions[-1] else None
        for element in others:
            editor.replace(element, lines if element is last else [])
        if lines and last is None:
            editor.append(link, lines)
        link.children = [x for x in link.children if x not in others]

    original = mesh_names(markup.parse(document.text, document.label))
    before = MeshFinder(None, document.path, package_dirs, original)
    after = MeshFinder(None, out, package_dirs, mesh_names(root))
    for element in root.walk():
        if element.tag in ("mesh", "texture") and element.attributes.get("filename"):
            _keep_in_reach(editor, element, before, after, document.path, out)
    return editor.result().encode(encoding, "xmlcharrefreplace")


def _as_stored(document: Document) -> tuple[str, str]:
    """The text with its byte order mark and its last line's end, and its encoding."""
    path = document.path
    if path is None or xacro.is_named_xacro(document) or fetch(path).text != document.text:
        return document.text + "\n", "utf-8"
    return decoded_for_editing(path.read_bytes())


def _collision(x: float, y: float, z: float, radius: float) -> list[str]:
    origin = empty_element("origin", {"xyz": f"{x!r} {y!r} {z!r}", "rpy": "0 0 0"})
    sphere = empty_element("sphere", {"radius": repr(radius)})
    return nested("<collision>", [origin, f"<geometry>{sphere}</geometry>"], "</collision>")


def _keep_in_reach(
    editor: Editor,
    element: Element,
    before: MeshFinder,
    after: MeshFinder,
    source: Path | None,
    out: Path,
) -> None:
    """Make a file's name relative to `out`, if it would no longer lead to that file."""
    name = element.attributes["filename"]
    target = _found(before, name)
    is_relative = "://" not in name and not Path(name).is_absolute()
    if target is None and is_relative and source:
        target = source.parent / name  # it may be fetched later
    if target is None:
        return
    # Other readers try fewer folders for a relative name.
    reached = out.parent / name if is_relative else _found(after, name)
    if is_relative and source and source.parent.resolve() == out.parent:
        return
    if reached is None or reached.resolve() != target.resolve():
        path = target.parent.resolve() / target.name
        if path.drive == out.drive:
            path = Path(os.path.relpath(path, out.parent))
        editor.set(element, {"filename": path.as_posix()})


def _found(finder: MeshFinder, name: str) -> Path | None:
    try:
        return finder.find(name)
    except RobotFileError:
        return None
