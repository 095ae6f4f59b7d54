"""Read poses of a robot, and where markers on it were measured, from a CSV file."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from torchrbd.api.toolkit import Joint
from torchrbd.errors import LogFileError, quoted, suggest
from torchrbd.sysid.logs import checks
from torchrbd.sysid.logs.columns import Headings, log_spellings, unit_size, units_of
from torchrbd.sysid.logs.log import Log
from torchrbd.sysid.logs.sheet import opened
from torchrbd.sysid.logs.table import Table, named_columns, read_table, unrecognised
from torchrbd.sysid.parameters import Floats

UNNAMED = "marker"
_UNIT = r"(?:\s*[\[(].*[\])]|[_ ](?:m|cm|mm))?"
_X_HEADINGS = (rf"x{_UNIT}", rf"x(?:[\W_]+|(?=\d))(.+?){_UNIT}", rf"(.+?)[\W_]+x{_UNIT}")


def read_markers(
    path: Path,
    joints: list[Joint],
    chosen: Sequence[str],
    columns: Mapping[str, str],
    units: tuple[str | None, str | None],
    notes: list[str],
) -> tuple[Floats, dict[str, Floats]]:
    """The `joints`' positions `(poses, joints)`, and each marker's `(poses, 3)`, NaN where lost.

    `units` are those of angles and of the markers, for columns that state none.
    """

    def headings_for(cells: list[str]) -> Headings:
        every = log_spellings([joint.name for joint in joints])
        spellings = {f"q_{x.name}": [*every[f"q_{x.name}"], x.name] for x in joints}
        named = [role[2:] for role in columns if role.startswith("x_")]
        for name in dict.fromkeys([*_names_in(cells, joints), *named]):
            for axis in "xyz":
                forms = [f"{axis}{name}", f"{axis}_{name}", f"{name}_{axis}"]
                spellings[f"{axis}_{name}"] = forms + [axis] * (name == UNNAMED)
        return Headings(spellings, columns)

    with opened(path, lambda cells: len(headings_for(cells).match(cells))) as sheet:
        found = named_columns(sheet, headings_for(sheet.header))
        present = [x[2:] for x in found if x[0] == "x" and {f"y{x[1:]}", f"z{x[1:]}"} <= {*found}]
        if unknown := [name for name in chosen if name not in present]:
            raise LogFileError(
                f"{path}: no marker is named {unknown[0]!r}. {suggest(unknown[0], present)}"
            )
        names = list(dict.fromkeys(chosen)) or present or [UNNAMED]
        roles = [
            *(f"q_{x.name}" for x in joints),
            *(f"{x}_{name}" for name in names for x in "xyz"),
        ]
        if missing := [role for role in roles if role not in found]:
            taken = {column.heading for column in found.values()}
            unread = [x.strip()[:80] for x in sheet.header if x.strip() and x.strip() not in taken]
            advice = ", or hold a joint with --lock JOINT=POSITION" * (missing[0][0] == "q")
            raise LogFileError(
                f"{path}, row {sheet.start}: there is no column for {quoted(missing)}."
                f"{unrecognised(unread, missing[0])} Name one with "
                f"--column {missing[0]}=HEADING{advice}."
            )
        table = read_table(sheet, {role: found[role] for role in roles}, notes)

    table = _in_si_units(table, joints, *units)
    if (lacking := np.isnan(table.numbers[:, : len(joints)]).any(1)).any():
        where = table.where(None, int(lacking.argmax()))
        notes.append(
            f"{where}: a joint's position is missing. {lacking.sum():,} such rows are left out."
        )
        if lacking.all():
            raise LogFileError(f"{path}: every row lacks the position of some joint.")
        table = table.only(~lacking)
    q, points = table.numbers[:, : len(joints)], table.numbers[:, len(joints) :]
    signals = {f"q_{joint.name}": x for joint, x in zip(joints, q.T, strict=True)}
    log = Log(
        table.label, joints, np.arange(len(q), dtype=float), signals, dict.fromkeys(signals, table)
    )
    for joint in joints:
        if not (units[0] and joint.kind != "prismatic"):
            checks.check_range(log, joint, smooth=False)
    return q, _markers(table, names, points.reshape(len(q), len(names), 3), notes)


def _names_in(cells: list[str], joints: list[Joint]) -> list[str]:
    known = {joint.name for joint in joints}
    matches = (
        next(filter(None, (re.fullmatch(x, cell.strip()[:200], re.I) for x in _X_HEADINGS)), None)
        for cell in cells
        if cell.strip() not in known
    )
    return [found[1] if found.groups() else UNNAMED for found in matches if found]


def _in_si_units(
    table: Table, joints: list[Joint], angles: str | None, lengths: str | None
) -> Table:
    kinds, sizes = [joint.kind for joint in joints], []
    for k, (role, column) in enumerate(table.columns.items()):
        kind = kinds[k] if k < len(kinds) else "prismatic"
        units = units_of("q", kind)
        default = lengths if k >= len(kinds) else None if kind == "prismatic" else angles
        sizes.append(
            unit_size(table.where(role), column.unit, units, units[default] if default else 1.0)
        )
    return table._replace(numbers=table.numbers * sizes)


def _markers(table: Table, names: list[str], points: Floats, notes: list[str]) -> dict[str, Floats]:
    """Without copies, which would count twice. Motion capture writes zeros for a lost marker."""
    markers: dict[str, Floats] = {}
    for name, x in zip(names, points.swapaxes(0, 1), strict=True):
        is_lost = np.isnan(x).any(1) | ~x.any(1)
        x = np.where(is_lost[:, None], np.nan, x)
        if twin := next(
            (y for y in markers if np.array_equal(markers[y], x, equal_nan=True)), None
        ):
            notes.append(
                f"{table.label}: the marker {name!r} is a copy of {twin!r}, and is left out."
            )
            continue
        if is_lost.any():
            notes.append(
                f"{table.where(None, int(is_lost.argmax()))}: the marker {name!r} is empty or "
                f"zero. It counts as lost in {is_lost.sum():,} such rows."
            )
        markers[name] = x
    return markers
