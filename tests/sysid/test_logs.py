import re

import numpy as np
import pytest

import torchrbd as rbd
from torchrbd.sysid import LogFileError
from torchrbd.sysid.logs.columns import parse_layout
from torchrbd.sysid.logs.signals import motion_of

from support.logs import as_csv, read_log, smooth_log, waves
from support.robots import ARM

COLUMNS = smooth_log(ARM, np.arange(100) / 100)
TEXT = as_csv(COLUMNS)
HEADER, *ROWS = TEXT.splitlines()


@pytest.fixture
def read(tmp_path):
    def read(content, notes=None, source=ARM, **options):
        path = tmp_path / "log.csv"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return read_log(path, rbd.load(source), [] if notes is None else notes, **options)

    return read


def scaled(prefix, factor, suffix=""):
    return as_csv(
        {
            name + suffix * name.startswith(prefix): x * (factor if name.startswith(prefix) else 1)
            for name, x in COLUMNS.items()
        }
    )


def with_cell(row, place, cell):
    lines = [line.split(",") for line in TEXT.splitlines()]
    lines[row - 1][place] = cell
    return "\n".join(map(",".join, lines))


def assert_same(log):
    np.testing.assert_allclose(log.time, COLUMNS["time"], atol=1e-6)
    assert log.signals.keys() == COLUMNS.keys() - {"time"}
    for role, signal in log.signals.items():
        np.testing.assert_allclose(signal, COLUMNS[role], atol=1e-6)


SAVED = {
    "semicolons": TEXT.replace(",", ";").replace(".", ","),
    "quoted decimal commas": re.sub(r"(-?\d+)\.(\d+)", r'"\1,\2"', TEXT),
    "tabs in utf-16": TEXT.replace(",", "\t").encode("utf-16"),
    **{each: TEXT.encode(each) for each in ("utf-16-le", "utf-16-be", "utf-32")},
    **{
        f"degree signs in {each}": scaled("q_", 180 / np.pi, " [°]").encode(each)
        for each in ("cp1252", "utf-8", "utf-16")
    },
    "long utf-16": (TEXT + f"\n# {'-' * 80}" * 1000).encode("utf-16"),
    "padded with zeros": TEXT + "\0" * 4096,
    "spaces": "# " + TEXT.replace(",", "  "),
    "bom and crlf": TEXT.replace("\n", "\r\n").encode("utf-8-sig"),
    "title and empty rows": "Run 3, time trial\n\n" + TEXT.replace("\n", "\n,,,,\n\n"),
    "upper case": TEXT.upper(),
    "suffixes": re.sub(
        r"tau_(\w+)", r"/states/\1/effort", re.sub(r"q_(\w+)", r"\1_position", TEXT)
    ),
    "other order": as_csv(dict(reversed(COLUMNS.items()))),
    "backwards": "\n".join([HEADER, *ROWS[::-1]]),
    "other columns": "\n".join([f"note,{HEADER},", *(f"ok,{row}," for row in ROWS)]),
    "stated degrees": scaled("q_", 180 / np.pi, " [deg]"),
    "stated milliseconds": scaled("time", 1000, " (ms)"),
    "units as suffixes": re.sub(r"tau_(\w+)", r"\1_torque_Nm", scaled("q_", 180 / np.pi, "_deg")),
    "time_ms": scaled("time", 1000, "_ms"),
    "millinewton metres": scaled("tau_", 1000, " [mNm]"),
    "a suffix beside the plain name": as_csv(COLUMNS | {"t_ms": COLUMNS["time"] * 0}),
    "a row of units": scaled("time", 1000).replace("\n", "\nms,rad,rad,Nm,N·m\n", 1),
    "dates in UTC": re.sub(r"(?m)^0\.(\d+)", r"2024-03-01T10:00:00.\g<1>0Z", TEXT),
    "dates": re.sub(r"(?m)^0\.", "2024-03-01T10:00:00.", TEXT),
}


@pytest.mark.parametrize("form", SAVED)
def test_logs_as_people_save_them(read, form):
    notes = []
    assert_same(read(SAVED[form], notes))
    assert not notes


@pytest.mark.parametrize("form", ["semicolons", "spaces", "title and empty rows", "bom and crlf"])
def test_a_layout_names_the_columns_of_a_file_without_headings(read, form):
    layout = parse_layout(
        "time=1,q=2-3,tau_joint2=5,tau_joint1=4", ["joint1", "joint2"], [*COLUMNS]
    )
    text = SAVED[form] if isinstance(SAVED[form], str) else SAVED[form].decode()
    assert_same(read(text, layout=layout))
    assert_same(read(re.sub("time.q.*\n|# time.*\n", "", text), layout=layout))


def test_currents_are_read_where_there_is_a_gain(read):
    assert_same(read(scaled("tau_", 1000, " [mA]"), with_gain=["joint1", "joint2"]))
    assert_same(read(TEXT.replace("tau_", "current_"), with_gain=["joint1", "joint2"]))
    assert_same(read(as_csv(COLUMNS | {"current_joint1": COLUMNS["time"]})))


def test_a_missing_torque_is_named_and_an_ignored_one_is_not_read(read):
    notes = []
    assert "tau_joint2" not in read(TEXT.replace("tau_joint2", "load"), notes).signals
    assert "no column for 'tau_joint2'. Headings that were not recognised: 'load'" in notes.pop()
    assert "tau_joint2" not in read(scaled("tau_joint2", 0), notes, ignored=["joint2"]).signals
    assert not notes


def test_a_time_that_a_spreadsheet_lost_is_no_comment(read):
    notes = []
    assert len(read(with_cell(6, 0, "#N/A") + f"\n#{ROWS[3]}\n# a, b, c, d, e", notes).time) == 99
    assert len(notes) == 1 and "row 6, column 'time'" in notes[0]


def test_rows_of_zeros_are_left_out_unless_the_robot_is_there(read):
    notes, rows = [], [*ROWS]
    rows[50:50], rows[20:20] = ["0.495,0,0,0,0"], ["0.195,0,0,,"]
    assert_same(read("\n".join([HEADER, *rows]), notes))
    assert len(notes) == 1 and "row 22: all zeros" in notes[0] and " 2 such" in notes[0]
    ramp = np.maximum(COLUMNS["time"] - 0.3, 0) ** 2
    assert len(read(as_csv(dict.fromkeys(COLUMNS, ramp) | {"time": COLUMNS["time"]})).time) == 100


def test_options_name_columns_and_units(read):
    assert_same(read(TEXT.replace("q_joint1", "Enc 1"), columns={"q_joint1": "enc 1"}))
    assert_same(read(scaled("q_", 180 / np.pi), angle_unit="deg"))
    assert_same(read(scaled("time", 1000), time_unit="ms"))
    assert_same(read(scaled("time", 1000, "r_ms"), columns={"time": "timer_ms"}))
    assert (
        not read(scaled("tau_joint1", 0), columns={"tau_joint1": "tau_joint1"})
        .signals["tau_joint1"]
        .any()
    )


@pytest.mark.parametrize("heading", ["v_joint1_deg_s", "joint1_vel_degps", "a_joint1_deg_per_s2"])
def test_rates_with_a_unit_as_suffix(read, heading):
    kind = "a" if heading[0] == "a" else "v"
    rate = waves(COLUMNS["time"], 1)["qva".index(kind)][:, 0]
    log = read(as_csv(COLUMNS | {heading: np.degrees(rate)}))
    np.testing.assert_allclose(log.signals[f"{kind}_joint1"], rate, atol=1e-6)


FAULTY = {
    "saved web page": "\n<!DOCTYPE html>\n<html><body>log.csv",
    "no column for 'tau_joint1', 'tau_joint2'": TEXT.replace("tau_", "load_"),
    "not recognised: 'encoder'. Name.*--lock-unlogged": TEXT.replace("q_joint2", "encoder"),
    "row 1: there is no column for 'time'": TEXT.replace("time", "clock"),
    "no headings.*--layout time=1,q=2-3,tau=4-5": "\n".join(ROWS),
    "row 5, column 'time': expected a number, not '#VALUE!'": with_cell(5, 0, "#VALUE!"),
    "--gain joint2=NUMBER": TEXT.replace("tau_joint2", "joint2_current"),
    "'tau_joint1': it never changes": scaled("tau_", 0),
    "'q_joint1': it never changes": as_csv(
        smooth_log(ARM, COLUMNS["time"], ("q", "v", "tau")) | {"q_joint1": np.zeros(100)}
    ),
    "row 6, column 'q_joint2': expected a number, not 'oops'": with_cell(6, 2, "oops"),
    "row 7, column 'q_joint2': expected a number": with_cell(7, 2, "inf"),
    "row 2, column 'q_joint1'.*look like degrees": scaled("q_", 180 / np.pi),
    "row 9, column 'time': time runs backwards": with_cell(9, 0, "0.001"),
    "row 5.*another decimal mark": with_cell(5, 3, '"1,234"'),
    "row 4: 6 cells under 5 headings": with_cell(4, 3, "1,5"),
    "row 3: 2 cells": "\n".join([HEADER, ROWS[0], "1,2", *ROWS[1:]]),
    "--time-unit": scaled("time", 1000),
    "expected a unit.*'A'": scaled("tau_", 1, " [A]"),
    "unclear": as_csv(COLUMNS | {"x": COLUMNS["time"]}).replace(",x", ",q_joint1"),
    "'v_joint1': it is 57.3 times": as_csv(
        COLUMNS | {"v_joint1": np.degrees(waves(COLUMNS["time"], 1)[1][:, 0])}
    ),
    "is empty": "",
    "no samples": HEADER,
    "Save the log as CSV": b"PK\x03\x04",
}


@pytest.mark.parametrize("message", FAULTY)
def test_faults_are_named(read, message):
    with pytest.raises(LogFileError, match=message):
        read(FAULTY[message])


def test_degrees_show_in_the_speed_of_a_joint_without_limits(read):
    with pytest.raises(LogFileError, match="look like degrees"):
        read(scaled("q_", 180 / np.pi), source=ARM.replace("revolute", "continuous"))


def test_dropouts_are_left_out_and_reported(read):
    notes = []
    log = read(with_cell(6, 2, "") + f"\n{ROWS[-1]}\n1.0,0.3", notes)
    assert len(log.time) == 99
    assert len(notes) == 3 and "row 6, column 'q_joint2'" in notes[1]


def test_derivatives_across_jitter_a_gap_and_a_wrapped_angle(read):
    time = np.arange(1500) / 500 + np.random.default_rng(0).uniform(0, 0.001, 1500)
    time = np.delete(time - time[0], slice(600, 800))
    columns = smooth_log(ARM, time)
    columns["q_joint1"] = (columns["q_joint1"] + 3 + np.pi) % (2 * np.pi) - np.pi
    motion = motion_of(
        read(as_csv(columns), source=ARM.replace("revolute", "continuous")), None, []
    )
    _, v, a = waves(motion.time, 2)
    assert (motion.cutoff, motion.stretches) == (30, 2)
    assert not ((motion.time > time[599]) & (motion.time < time[600])).any()
    assert np.abs(motion.v - v).max() < 2e-3 and np.abs(motion.a - a).max() < 0.3


def test_noisy_positions_lower_the_cutoff(read):
    columns = smooth_log(ARM, np.arange(2000) / 500)
    for role in ("q_joint1", "q_joint2"):
        columns[role] = columns[role] + np.random.default_rng(0).normal(0, 1e-3, 2000)
    motion = motion_of(read(as_csv(columns)), None, [])
    a = waves(motion.time, 2)[2]
    assert motion.cutoff < 30 and (motion.rest_speed > 0.01).all()
    assert np.linalg.norm(motion.a - a) < 0.06 * np.linalg.norm(a)


def test_a_complete_log_is_not_filtered(read):
    columns = smooth_log(ARM, np.arange(50.0), ("q", "v", "a", "tau"))
    motion = motion_of(read(as_csv(columns)), None, [])
    assert motion.cutoff is None
    np.testing.assert_allclose(motion.a[:, 1], columns["a_joint2"], atol=1e-7)
