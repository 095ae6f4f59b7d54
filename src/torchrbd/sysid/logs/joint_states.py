"""ROS `JointState` messages, from a bag or from the output of `rostopic echo -p`, as tables."""

import math
import re
from array import array
from collections.abc import Collection, Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from torchrbd.errors import LogFileError, quoted, require, suggest
from torchrbd.sysid.logs.cells import Cells
from torchrbd.sysid.logs.columns import TIME, Column
from torchrbd.sysid.logs.sheet import Sheet
from torchrbd.sysid.logs.table import Table, check_size

_TYPE = "sensor_msgs/msg/JointState"
_FIELDS = {"q": "position", "v": "velocity", "tau": "effort"}
_FIRST_NAME = "field.name0"
_BAG_SUFFIXES = (".bag", ".mcap", ".db3")
_BAG_STARTS = (b"#ROSBAG V", b"\x89MCAP")
_NO_NAME = re.compile(r"\s*[-+\u2212]?(?:[\d.,]+(?:e[-+]?\d+)?|nan|inf|#.*|)\s*", re.IGNORECASE)


class Message(NamedTuple):
    """`time` is in ns. Each of the `fields`, as in `_FIELDS`, is empty or as long as `names`."""

    row: int
    time: float
    names: Sequence[str]
    fields: Sequence[Sequence[float]]


def is_bag(path: Path) -> bool:
    if not path.is_file():
        return (path / "metadata.yaml").is_file()
    with path.open("rb") as file:
        is_marked = file.read(16).startswith(_BAG_STARTS)
    return is_marked or path.suffix in _BAG_SUFFIXES or path.name == "metadata.yaml"


def read_bag(path: Path, joints: Collection[str], topics: Sequence[str]) -> list[Table]:
    """The `topics`, or else the only one that names some of the `joints`."""
    purpose = f"{path} is a ROS bag. Reading it"
    highlevel, types = (require(f"rosbags.{x}", "ros", purpose) for x in ("highlevel", "typesys"))
    store = types.get_typestore(types.Stores.LATEST)
    place = path.parent if path.name == "metadata.yaml" else path

    def messages(topic: str) -> Iterator[Message]:
        chosen = [x for x in reader.connections if (x.topic, x.msgtype) == (topic, _TYPE)]
        for row, (_, received, raw) in enumerate(reader.messages(chosen), 1):
            state = reader.deserialize(raw, _TYPE)
            stamp = state.header.stamp.sec * 10**9 + state.header.stamp.nanosec
            fields = [getattr(state, name).tolist() for name in _FIELDS.values()]
            yield Message(row, stamp or received, state.name, fields)

    try:
        with highlevel.AnyReader([place], default_typestore=store) as reader:
            present = sorted({x.topic for x in reader.connections if x.msgtype == _TYPE})
            if not present:
                raise LogFileError(f"{path}: no topic of this bag has JointState messages.")
            for topic in topics:
                if topic not in present:
                    hint = suggest(topic, present)
                    raise LogFileError(f"{path}: no JointState topic is named {topic!r}. {hint}")
            found = {x: _tables(f"{path}:{x}", messages(x), "message") for x in topics or present}
    except LogFileError:
        raise
    except Exception as error:  # the library lets those of its decompressors and of SQLite through
        raise LogFileError(f"{path}: this ROS bag cannot be read: {error}") from error
    useful = [x for x, tables in found.items() if any(_named(y) & {*joints} for y in tables)]
    if len(useful) > 1 and not topics:
        raise LogFileError(
            f"{path}: the topics {quoted(useful)} all have states of the robot's joints. Choose "
            "with --topic, which may be repeated."
        )
    return _for_joints(path, [table for tables in found.values() for table in tables], joints)


def is_rostopic(header: Sequence[str]) -> bool:
    return any(cell.strip().casefold() == _FIRST_NAME for cell in header)


def read_rostopic(sheet: Sheet, joints: Collection[str]) -> list[Table]:
    """The headings are those of the first message. Others may have other joints and fields."""
    header, cells = [cell.strip().casefold() for cell in sheet.header], Cells(sheet.path)
    start = header.index(_FIRST_NAME)
    clocks = [header.index(x) for x in ("field.header.stamp", "time", "%time") if x in header]
    if not clocks:
        raise LogFileError(f"{sheet.path}, row {sheet.start}: there is no column '%time'.")
    count = sum(cell.startswith("field.name") for cell in header)
    name_places, *field_places = (
        [header.index(x) for k in range(count) if (x := f"field.{name}{k}") in header]
        for name in ("name", *_FIELDS.values())
    )

    def places_in(own: list[str]) -> Sequence[Sequence[int]]:
        """Those of the names, and of each field."""
        is_name = [not _NO_NAME.fullmatch(cell) for cell in own]
        is_like_the_first = len(own) == len(header) and all(is_name[k] for k in name_places)
        if is_like_the_first and not any(is_name[k] for k in field_places[0][:1]):
            return name_places, *field_places
        size = [*is_name[start:], False].index(False)
        end = max(k for k, cell in enumerate(own) if cell.strip()) + 1
        ranges = [range(k, k + size) for k in range(start, end, size or 1)]
        if not size or (end - start) % size or len(ranges) > 4:  # it is cut short
            return range(start, start + size), (), (), ()
        # Of two fields, only the headings could say what the second is.
        return (*ranges, (), (), ())[:4] if len(ranges) != 3 else (*ranges[:2], (), ())

    def messages() -> Iterator[Message]:
        for row, own in sheet.rows:
            names, *fields = places_in(own)
            if not names or len(own) <= max(clocks):
                continue
            picked = [*clocks, *(k for field in fields for k in field)]
            labels = [sheet.header[k] if k < len(header) else str(k + 1) for k in picked]
            numbers = iter(
                cells.numbers([(row, [own[k] for k in picked])], labels, None)[0].tolist()
            )
            time = next(filter(None, [next(numbers) for _ in clocks]), 0.0)
            values = [[next(numbers) for _ in field] for field in fields]
            yield Message(row, time, [own[k].strip() for k in names], values)

    return _for_joints(sheet.path, _tables(str(sheet.path), messages(), "row"), joints)


def _tables(label: str, messages: Iterable[Message], row_name: str) -> list[Table]:
    """One for each set of joints, since each publisher of a topic has its own."""
    groups: dict[frozenset[str], tuple[list[str], array[float]]] = {}
    count = 0
    for message in messages:
        key, own = frozenset(message.names), list(message.names)
        if len(key) < len(own) or any(len(x) not in (0, len(own)) for x in message.fields):
            raise LogFileError(
                f"{label}, {row_name} {message.row}: expected each joint once, with one position, "
                "velocity and effort or none."
            )
        names, numbers = groups.setdefault(key, (own, array("d")))
        numbers.extend((message.row, message.time))
        for field in message.fields:
            if field and own != names:
                field = [field[own.index(name)] for name in names]
            numbers.extend(field or [math.nan] * len(names))
        check_size(label, count := count + 3 * len(names))
    tables = []
    for names, numbers in groups.values():
        columns = {TIME: Column(0, "time", "ns")} | {
            f"{kind}_{name}": Column(0, f"{name}/{field}", "")
            for kind, field in _FIELDS.items()
            for name in names
        }
        block = np.frombuffer(numbers).reshape(-1, 1 + len(columns))
        block = np.where(np.isinf(block), np.nan, block)
        tables.append(
            Table(label, columns, block[:, 1:], block[:, 0].astype(np.int64), (), row_name)
        )
    return tables


def _named(table: Table) -> set[str]:
    return {role[2:] for role in table.columns if role.startswith("q_")}


def _for_joints(path: Path, tables: list[Table], joints: Collection[str]) -> list[Table]:
    """Without other joints, and without the fields that no message fills. The longest is first."""
    others, kept = sorted({x for table in tables for x in _named(table)} - {*joints}), []
    for table in sorted(tables, key=lambda x: -len(x.rows)):
        empty = [np.isnan(column).all() for column in table.numbers.T]
        unused = [
            role
            for role, is_empty in zip(table.columns, empty, strict=True)
            if role != TIME and (is_empty or role.partition("_")[2] not in joints)
        ]
        if len(unused) + 1 < len(table.columns):
            kept.append(table.without(unused)._replace(unread=tuple(others)))
    if not kept:
        found = f" Its messages name {quoted(others)}." if others else ""
        raise LogFileError(f"{path}: there are no states of the joints {quoted(joints)}.{found}")
    return kept
