"""The forms of mesh file that trimesh would refuse, or misread without a word."""

import re

_STL_HEADER, _STL_TRIANGLE = 84, 50
_FACE_COUNT = {
    "ply": re.compile(rb"^element\s+face\s+(\d+)", re.MULTILINE),
    "off": re.compile(rb"OFF(?:\s|#[^\n]*\n)+\d+\s+(\d+)"),
}


def plain_obj(text: str) -> bytes:
    """An OBJ with single spaces and absolute indices.

    A negative index counts back from its own line, but trimesh counts from the file's end. It also
    skips an indented vertex, which shifts all later ones.
    """
    counts = {"v": 0, "vt": 0, "vn": 0}

    lines = []
    for line in re.sub(r"\\\r?\n", " ", text.removeprefix("\ufeff")).splitlines():
        keyword, *values = line.partition("#")[0].split() or [""]
        if keyword in counts:
            counts[keyword] += 1
        elif keyword != "f":
            lines.append(line.strip())  # a material's name may have a # or spaces
            continue
        elif "-" in line:
            values = ["/".join(map(_absolute, x.split("/"), counts.values())) for x in values]
        lines.append(" ".join([keyword, *values]))
    return "\n".join(lines).encode()


def _absolute(index: str, count: int) -> str:
    if not index.startswith("-"):
        return index
    if -int(index) > count:
        raise ValueError(f"the index {index} points before its first vertex")
    return str(count + 1 + int(index))


def unpadded_stl(content: bytes) -> bytes:
    """A binary STL without the few bytes that some programs add after its last triangle."""
    size = _STL_HEADER + _STL_TRIANGLE * int.from_bytes(content[80:_STL_HEADER], "little")
    return content[:size] if len(content) - size < _STL_TRIANGLE else content


def declared_faces(kind: str, content: bytes) -> int:
    """How many faces a text file says that it has, or 0. Fewer are read if it was cut short."""
    if kind == "stl":
        return content.lower().count(b"outer loop")
    found = _FACE_COUNT[kind].search(content) if kind in _FACE_COUNT else None
    return int(found[1]) if found else 0
