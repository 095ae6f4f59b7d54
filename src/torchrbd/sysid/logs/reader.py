"""From files to checked logs in SI units. Warnings go to a list of `notes`."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from torchrbd.api.toolkit import Joint, Model, constants_of
from torchrbd.errors import LogFileError, quoted
from torchrbd.sysid.logs import checks, joint_states, rows
from torchrbd.sysid.logs.columns import (
    AMPERES,
    SECONDS,
    TIME,
    Headings,
    kind_of,
    log_spellings,
    plain_unit,
    unit_size,
    units_of,
)
from torchrbd.sysid.logs.log import Log, joined, runs_of
from torchrbd.sysid.logs.sheet import opened
from torchrbd.sysid.logs.table import (
    Table,
    named_columns,
    numbered_columns,
    read_table,
    unrecognised,
)
from torchrbd.sysid.samples import MIN_SAMPLES


@dataclass(frozen=True)
class Format:
    """What the user says about the files. The units apply to columns that state none.

    `columns` has headings by role, and `layout` column numbers. Joints in `with_gain` may have
    currents for torques, and those in `ignored` need neither.
    """

    columns: Mapping[str, str] = field(default_factory=dict)
    angle_unit: str | None = None
    time_unit: str | None = None
    layout: Mapping[str, int] = field(default_factory=dict)
    topics: Sequence[str] = ()
    with_gain: Collection[str] = ()
    ignored: Collection[str] = ()


def read_tables(path: Path, model: Model, form: Format, notes: list[str]) -> list[Table]:
    """The usable rows of a file: one table, or one for each ROS publisher."""
    names = model.joint_names
    if joint_states.is_bag(path):
        return _published(joint_states.read_bag(path, names, form.topics), form, notes)
    headings = Headings(log_spellings(names), form.columns)

    def recognised(cells: list[str]) -> int:
        return len(headings.match(cells)) + joint_states.is_rostopic(cells)

    with opened(path, None if form.layout else recognised) as sheet:
        if joint_states.is_rostopic(sheet.header):
            return _published(joint_states.read_rostopic(sheet, names), form, notes)
        if not (form.layout or sheet.has_headings):
            raise LogFileError(
                f"{path} has no headings. Say what its {len(sheet.header)} columns hold, as in "
                f"--layout time=1,q=2-{1 + len(names)},tau={2 + len(names)}-{1 + 2 * len(names)}."
            )
        found = (
            numbered_columns(sheet, form.layout) if form.layout else named_columns(sheet, headings)
        )
        # A current stands in only for a torque that is not there.
        columns = {
            role: column
            for role, column in found.items()
            if not (kind_of(role) == "current" and f"tau{role.removeprefix('current')}" in found)
        }
        if TIME not in columns or len(columns) < 2:
            role = TIME if TIME not in columns else f"q_{names[0]}"
            unread = [x.strip()[:80] for x in sheet.header if x.strip() and sheet.has_headings]
            unread = [x for x in unread if x not in {y.heading for y in found.values()}]
            raise LogFileError(f"{path}, row {sheet.start}: {_missing([role], unread, form)}")
        return [rows.usable(_without_ignored(read_table(sheet, columns, notes), form), notes)]


def unlogged(tables: list[Table], model: Model) -> list[str]:
    """The joints whose position is in none of the `tables`."""
    return [x for x in model.joint_names if not any(f"q_{x}" in y.columns for y in tables)]


def logs_of(tables: list[Table], model: Model, form: Format, notes: list[str]) -> list[Log]:
    """One for each run."""
    joints = [slot.joint for slot in constants_of(model).coordinates.slots.values()]
    if wide := [joint.name for joint in joints if joint.nv > 1]:
        raise LogFileError(
            f"A log has one column per joint, which cannot describe {quoted(wide)}. For a robot "
            "on a stand, pass --fixed-base; otherwise call torchrbd.sysid.identify."
        )
    logs = []
    for run in runs_of([_in_si_units(table, joints, form) for table in tables]):
        _check_roles(run, joints, form, notes)
        logs.append(_checked(joined(run, joints, notes), run, form, notes))
    return logs


def _published(tables: list[Table], form: Format, notes: list[str]) -> list[Table]:
    """A joint's signals come from the publisher with the most messages that is not all zeros."""
    kept: list[Table] = []
    for table in sorted(tables, key=rows.is_zero):
        taken = {role for other in kept for role in other.columns} - {TIME}
        if repeated := [role for role in table.columns if role in taken]:
            names = quoted(table.columns[role].heading for role in repeated)
            what = "zeros" if rows.is_zero(table) else "values"
            notes.append(
                f"{table.where(None, 0)}: a second publisher has {what} for {names}. Those of "
                f"{len(table.rows):,} such {table.row_name}s are left out."
            )
        table = _without_ignored(table.without(repeated), form)
        if len(table.columns) > 1 and (len(table.rows) >= MIN_SAMPLES or not kept):
            kept.append(rows.usable(table, notes))
    return kept


def _without_ignored(table: Table, form: Format) -> Table:
    return table.without([f"{kind}_{x}" for x in form.ignored for kind in ("tau", "current")])


def _in_si_units(table: Table, joints: list[Joint], form: Format) -> Table:
    """Without the columns of other joints, and with currents in A under the role of torques."""
    by_name = {joint.name: joint for joint in joints}
    table = table.without(
        [x for x in table.columns if x != TIME and x.partition("_")[2] not in by_name]
    )
    columns, sizes = {}, []
    for role, column in table.columns.items():
        kind, _, name = role.partition("_")
        if role == TIME:
            units, default = SECONDS, SECONDS[form.time_unit or "s"]
        elif kind == "current" or (kind == "tau" and plain_unit(column.unit) in AMPERES):
            if name not in form.with_gain:
                raise LogFileError(
                    f"{table.where(role)}: expected a unit of torque, not 'A'. For a current, give "
                    f"the torque per ampere with --gain {name}=NUMBER, or fit it with --payload."
                )
            kind, units, default = "tau", AMPERES, 1.0
        else:
            turns = kind != "tau" and by_name[name].kind != "prismatic"
            units = units_of(kind, by_name[name].kind)
            default = np.pi / 180 if turns and form.angle_unit == "deg" else 1.0
        sizes.append(unit_size(table.where(role), column.unit, units, default))
        columns[f"{kind}_{name}" if name else role] = column
    return table._replace(columns=columns, numbers=table.numbers * sizes)


def _missing(roles: list[str], unread: list[str], form: Format) -> str:
    names = [form.columns.get(role, role) for role in roles]
    option = "--layout" if form.layout else f"--column {roles[0]}=HEADING"
    advice = ""
    if kind_of(roles[0]) == "q":
        advice = ", or hold unlogged joints with --lock JOINT=POSITION or --lock-unlogged"
    return (
        f"there is no column for {quoted(names)}.{unrecognised(unread, names[0])} Name one with "
        f"{option}{advice}."
    )


def _check_roles(run: list[Table], joints: list[Joint], form: Format, notes: list[str]) -> None:
    label = " + ".join(dict.fromkeys(table.label for table in run))
    present = {role.replace("tau_", "current_", 1) for table in run for role in table.columns}
    present |= {role for table in run for role in table.columns}
    unread = [*dict.fromkeys(heading for table in run for heading in table.unread)]
    torques = [f"tau_{joint.name}" for joint in joints if joint.name not in form.ignored]
    absent = [role for role in torques if role not in present]
    chosen = [role for role in form.columns if role.partition("_")[2] not in form.ignored]
    needed = [*chosen, *(f"q_{joint.name}" for joint in joints), *absent * (absent == torques)]
    if missing := [role for role in dict.fromkeys(needed) if role not in present]:
        raise LogFileError(f"{label}: {_missing(missing, unread, form)}")
    if absent:
        notes.append(
            f"{label}: {_missing(absent, unread, form)} Until then, only the motion of such a "
            "joint is used; --ignore-torque says so without this warning."
        )


def _checked(log: Log, run: list[Table], form: Format, notes: list[str]) -> Log:
    for joint in log.joints:
        checks.drop_dead_rates(log, joint, notes)
        if (role := f"tau_{joint.name}") in log.signals and role not in form.columns:
            checks.check_torque(log, joint)
    step = float(np.median(np.diff(log.time)))
    derived = any(f"{kind}_{j.name}" not in log.signals for j in log.joints for kind in "va")
    if derived and step > 0.2:
        raise LogFileError(
            f"{run[0].where(TIME)}: samples are {step:g} s apart, too far to differentiate. If "
            "the times are not in seconds, pass --time-unit."
        )
    for joint in log.joints:
        if not (form.angle_unit and joint.kind != "prismatic"):
            checks.check_range(log, joint, derived)
        if joint.kind != "prismatic" and derived:
            log.signals[f"q_{joint.name}"] = np.unwrap(log.signals[f"q_{joint.name}"])
        checks.check_rates(log, joint)
    log = checks.without_freezes(log, notes)
    checks.drop_late_rates(log, notes)
    return log
