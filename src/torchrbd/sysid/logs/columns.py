"""Recognise a log's columns by their headings."""

import math
import re
from collections.abc import Mapping, Sequence
from itertools import chain
from typing import NamedTuple

from torchrbd.errors import ArgumentError, LogFileError, quoted, suggest

TIME = "time"
_SPELLINGS = {
    "q": ("q", "pos", "position", "angle"),
    "v": ("v", "qd", "dq", "qdot", "vel", "velocity", "speed"),
    "a": ("a", "qdd", "ddq", "qddot", "acc", "accel", "acceleration"),
    "tau": ("tau", "torque", "effort", "force"),
    "current": ("current",),
}
_TIMES = ("time", "t", "timestamp", "time_stamp", "stamp", "seconds")
_DEGREE = math.pi / 180
SECONDS = {"s": 1.0, "sec": 1.0, "seconds": 1.0, "ms": 1e-3, "us": 1e-6, "μs": 1e-6, "ns": 1e-9}
_LENGTHS = {
    "revolute": {"rad": 1.0, "radians": 1.0, "deg": _DEGREE, "degrees": _DEGREE, "°": _DEGREE},
    "prismatic": {"m": 1.0, "cm": 1e-2, "mm": 1e-3},
}
_EFFORTS = {
    "revolute": {"nm": 1.0, "mnm": 1e-3, "nmm": 1e-3, "ncm": 1e-2, "knm": 1e3},
    "prismatic": {"n": 1.0, "kn": 1e3},
}
AMPERES = {"a": 1.0, "ma": 1e-3}
_RATES = {"q": ("",), "v": ("/s",), "a": ("/s2", "/s²", "/s/s")}
_UNIT = re.compile(r"(.+?)\s*[\[(]([^\[\]()]*)[\])]")
_SUFFIX = re.compile(
    r"(?P<name>.+?)[\s_./-]+(?P<unit>{})(?P<rate>(?:[_/]|_per_|p)s\^?(?P<squared>[2²])?)?".format(
        "|".join(chain(SECONDS, AMPERES, *_LENGTHS.values(), *_EFFORTS.values()))
    ),
    re.IGNORECASE,
)


class Column(NamedTuple):
    """The column at `place`, and the `unit` that the file gives it, if any."""

    place: int
    heading: str
    unit: str


class Headings:
    """Finds columns by role: `time`, or a quantity and a joint, such as `tau_elbow`."""

    def __init__(self, spellings: Mapping[str, Sequence[str]], chosen: Mapping[str, str]) -> None:
        for role in chosen:
            if role not in spellings:
                hint = suggest(role, spellings)
                raise ArgumentError(f"--column: {role!r} is not a column that is read. {hint}")
        self.chosen = chosen
        self._roles: dict[str, set[str]] = {}
        for role, names in spellings.items():
            for name in names:
                self._roles.setdefault(_folded(name), set()).add(role)
        self._named = {_folded(heading): role for role, heading in chosen.items()}

    def match(self, cells: Sequence[str]) -> dict[str, list[Column]]:
        """For each role, the cells of a row that could head its column."""
        found: dict[str, list[Column]] = {}
        suffixed: dict[str, list[Column]] = {}
        for place, cell in enumerate(cells):
            heading = cell.strip()
            split = _UNIT.fullmatch(heading[:500])
            readings = [(split[1], split[2]), (heading, "")] if split else [(heading, "")]
            stem, suffix = _without_suffix(heading)
            if len(suffix) > 1 and not split and _folded(heading) in self._named:
                readings = [(heading, suffix)]  # one letter, as in enc_m, may well be no unit
            for name, unit in readings:
                if roles := self._roles_of(name, heading):
                    for role in roles:
                        found.setdefault(role, []).append(Column(place, heading, unit))
                    break
            else:
                for role in self._roles_of(stem, heading) if suffix else ():
                    suffixed.setdefault(role, []).append(Column(place, heading, suffix))
        return suffixed | found

    def _roles_of(self, name: str, heading: str) -> set[str]:
        for key in (_folded(heading), _folded(name)):
            if key in self._named:
                return {self._named[key]}
        # Exports of ROS topics put a path before the joint's name.
        tail = "/".join(name.split("/")[-2:])
        roles = self._roles.get(_folded(name)) or self._roles.get(_folded(tail), set())
        return ({name} if name in roles else roles) - self.chosen.keys()


def log_spellings(joints: Sequence[str]) -> dict[str, Sequence[str]]:
    """The headings that each role of a log may have."""
    return {TIME: _TIMES} | {
        f"{kind}_{joint}": [x for word in words for x in (f"{word}_{joint}", f"{joint}_{word}")]
        for kind, words in _SPELLINGS.items()
        for joint in joints
    }


def kind_of(role: str) -> str:
    """`time`, `q`, `v`, `a`, `tau` or `current`."""
    return role.partition("_")[0]


def parse_layout(text: str, joints: Sequence[str], known: Sequence[str]) -> dict[str, int]:
    """Column numbers by role, from text such as `time=1,q=2-7`. A range is for all `joints`."""
    layout: dict[str, int] = {}
    for part in text.split(","):
        found = re.fullmatch(r"\s*(.+?)\s*=\s*([1-9]\d{0,5})(?:\s*-\s*([1-9]\d{0,5}))?\s*", part)
        if not found:
            raise ArgumentError(
                f"--layout takes columns counted from 1, as time=1,q=2-7,tau=8-13, not {part!r}."
            )
        name, numbers = found[1], range(int(found[2]), int(found[3] or found[2]) + 1)
        roles = [f"{name}_{joint}" for joint in joints] if name in _SPELLINGS else [name]
        if roles[0] not in known:
            hint = suggest(name, [*dict.fromkeys(map(kind_of, known)), *known])
            raise ArgumentError(f"--layout: {name!r} is not a column that is read. {hint}")
        if len(numbers) != len(roles):
            raise ArgumentError(
                f"--layout: {part.strip()!r} has {len(numbers)} columns for {quoted(roles)}. To "
                "say which joints a range holds, pass --order JOINT,..."
            )
        layout |= zip(roles, numbers, strict=True)
    if len(set(layout.values())) < len(layout):
        raise ArgumentError(f"--layout {text} uses a column twice.")
    return layout


def units_of(quantity: str, kind: str) -> dict[str, float]:
    """The units that a quantity of a joint of some kind can have, each in SI."""
    kind = kind if kind == "prismatic" else "revolute"
    if quantity == "tau":
        return _EFFORTS[kind]
    return {u + rate: size for u, size in _LENGTHS[kind].items() for rate in _RATES[quantity]}


def unit_size(where: str, unit: str, units: Mapping[str, float], default: float) -> float:
    """The size in SI of a column's `unit`, which must be among `units` if it is stated."""
    if plain_unit(unit) and plain_unit(unit) not in units:
        raise LogFileError(f"{where}: expected a unit among {quoted(units)}, not {unit!r}.")
    return units.get(plain_unit(unit), default)


def plain_unit(unit: str) -> str:
    return re.sub(r"[\s.*·^\[\]()-]", "", unit).casefold()


def _without_suffix(heading: str) -> tuple[str, str]:
    """A heading such as `j1_vel_deg_s` as its name and its unit, `deg/s`; or with no unit."""
    found = _SUFFIX.fullmatch(heading[:500])
    if not found:
        return heading, ""
    return found["name"], found["unit"] + (f"/s{found['squared'] or ''}" if found["rate"] else "")


def _folded(heading: str) -> str:
    return "_".join(re.findall(r"[^\W_]+", heading.casefold()))
