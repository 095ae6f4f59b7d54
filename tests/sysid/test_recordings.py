"""Logs in several files, ROS recordings, and gains."""

import re
import sys

import numpy as np
import pytest
from rosbags import rosbag1, rosbag2
from rosbags.typesys import Stores, get_typestore

import torchrbd as rbd
from torchrbd import sysid
from torchrbd.cli import main
from torchrbd.sysid import LogFileError
from torchrbd.sysid.logs.reader import Format, logs_of, read_tables

from support.logs import as_csv, read_log, smooth_log
from support.robots import ARM, EXAMPLE_ROBOTS, ROOT, urdf_tree

MODEL, TIME = rbd.load(ARM), np.arange(300) / 100
COLUMNS = smooth_log(ARM, TIME, ("q", "v", "tau"))
START = 1_700_000_000 * 10**9
TYPE = "sensor_msgs/msg/JointState"


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return tmp_path


def part(time, *kinds, shift=0.0):
    columns = smooth_log(ARM, time, kinds)
    return columns | {"time": time + shift}


def read(folder, *files):
    notes, tables = [], []
    for k, columns in enumerate(files):
        (folder / f"{k}.csv").write_text(as_csv(columns))
        tables += read_tables(folder / f"{k}.csv", MODEL, Format(), notes)
    return logs_of(tables, MODEL, Format(), notes), notes


def assert_same(log):
    np.testing.assert_allclose(log.time, TIME, atol=1e-6)
    assert log.signals.keys() == COLUMNS.keys() - {"time"}
    for role, signal in log.signals.items():
        np.testing.assert_allclose(signal, COLUMNS[role], atol=1e-6)


def test_other_signals_are_joined_and_the_same_ones_are_another_run(folder):
    files = [part(TIME, kind, shift=1e9) for kind in ("tau", "q", "v")]
    (first, second), notes = read(folder, *files, COLUMNS)
    assert_same(first)
    assert_same(second)
    assert not notes


def test_another_clock_rate_is_interpolated_but_not_across_a_gap(folder):
    other = np.delete(np.arange(0.5, 3.2, 0.0013), slice(800, 1200))
    (log,), notes = read(folder, part(TIME, "q"), part(other, "v", "tau"))
    kept = TIME[(TIME >= 0.5) & ((other[799] >= TIME) | (other[800] <= TIME))]
    np.testing.assert_allclose(log.time, kept - 0.5, atol=1e-6)
    truth = smooth_log(ARM, kept, ("v", "tau"))
    np.testing.assert_allclose(log.signals["v_joint1"], truth["v_joint1"], atol=1e-5)
    assert np.median(np.abs(log.signals["tau_joint2"] - truth["tau_joint2"])) < 1e-4
    assert "34% of the samples lack a signal" in notes[0]
    with pytest.raises(LogFileError, match="need one clock"):
        read(folder, part(TIME, "q"), part(TIME, "tau", shift=100))


def messages():
    """The arm's, in changing order and with another joint, a gripper's, and some zeros."""
    for k in range(len(TIME)):
        names = ["joint1", "wheel", "joint2"][:: 1 if k % 2 == 0 else -1]
        fields = [[COLUMNS.get(f"{x}_{y}", TIME)[k] for y in names] for x in ("q", "v", "tau")]
        yield START + k * 10**7, names, fields
        if k % 10 == 5:
            yield START + k * 10**7 + 10**6, ["finger"], [[0.01], [], []]
            yield START + k * 10**7 + 2 * 10**6, ["joint1", "joint2"], [[0.0, 0.0], [], []]


def write_bag(path, topics=("/joint_states",)):
    is_old = path.suffix == ".bag"
    store = get_typestore(Stores.ROS1_NOETIC if is_old else Stores.ROS2_HUMBLE)
    plugin = rosbag2.StoragePlugin["MCAP" if path.name == "mcap" else "SQLITE3"]
    writer = (
        rosbag1.Writer(path) if is_old else rosbag2.Writer(path, version=8, storage_plugin=plugin)
    )
    serialise, types = store.serialize_ros1 if is_old else store.serialize_cdr, store.types
    with writer:
        connections = [writer.add_connection(topic, TYPE, typestore=store) for topic in topics]
        for k, (time, names, fields) in enumerate(messages()):
            stamp = types["builtin_interfaces/msg/Time"](*divmod(time, 10**9))
            header = types["std_msgs/msg/Header"](*[k] * is_old, stamp, "")
            raw = serialise(types[TYPE](header, names, *map(np.array, fields)), TYPE)
            for connection in connections:
                writer.write(connection, time + 10**5 * (k % 7), raw)  # received with jitter


@pytest.mark.parametrize(
    ("written", "named"),
    [("a.bag", "a.bag"), ("db", "db"), ("db", "db/db.db3"), ("mcap", "mcap/mcap.mcap")],
)
def test_bags(folder, written, named):
    write_bag(folder / written)
    notes = []
    assert_same(read_log(folder / named, MODEL, notes))
    assert len(notes) == 1 and "a second publisher has zeros" in notes[0]


def test_faults_of_bags_are_named(folder, monkeypatch):
    write_bag(path := folder / "a.bag", ["/measured", "/commanded"])
    assert_same(read_log(path, MODEL, [], topics=["/measured"]))
    with pytest.raises(LogFileError, match="'/commanded', '/measured' all have.*--topic"):
        read_log(path, MODEL, [])
    with pytest.raises(LogFileError, match="no JointState topic is named '/x'"):
        read_log(path, MODEL, [], topics=["/x"])
    with pytest.raises(LogFileError, match="Its messages name 'finger', 'joint1'"):
        read_log(path, rbd.load(ARM.replace("joint1", "a").replace("joint2", "b")), [])
    path.write_bytes(path.read_bytes()[:9000])
    with pytest.raises(LogFileError, match="this ROS bag cannot be read"):
        read_log(path, MODEL, [])
    monkeypatch.setitem(sys.modules, "rosbags.highlevel", None)
    with pytest.raises(ImportError, match=r"a.bag is a ROS bag.*\.\[ros\]"):
        read_log(path, MODEL, [])


@pytest.mark.parametrize("spreadsheet", [False, True])
def test_rostopic_echo(folder, spreadsheet):
    header = ["%time", "field.header.seq", "field.header.stamp", "field.header.frame_id"]
    header += [
        f"field.{x}{k}" for x in ("name", "position", "velocity", "effort") for k in range(3)
    ]
    rows = [
        [time + 10**5 * (k % 7), k, time, "", *names, *(x for field in fields for x in field)]
        for k, (time, names, fields) in enumerate(messages())
    ]
    text = "\n".join([",".join(header), *(",".join(map(str, row)) for row in rows)])
    if spreadsheet:
        lines = (line + "," * (15 - line.count(",")) for line in text.splitlines())
        text = re.sub(r"(\d)\.(\d)", r"\1,\2", "\r\n".join(lines).replace(",", ";"))
    (folder / "log.csv").write_text(text)
    assert_same(read_log(folder / "log.csv", MODEL, []))


def test_runs_are_fitted_together_with_the_torques_that_each_has(folder, capsys):
    (folder / "arm.urdf").write_text(re.sub("<dynamics[^>]*>", "", ARM))
    for name, shift, lacking in (("a", 0, "tau_joint1"), ("b", 5, "tau_joint2"), ("c", 9, "")):
        columns = part(TIME + shift, "q", "v", "a", "tau")
        columns = {
            x: y / (4 if x == "tau_joint2" else 1) for x, y in columns.items() if x != lacking
        }
        (folder / f"{name}.csv").write_text(as_csv(columns))
    words = ["a.csv", "b.csv", "--validate", "c.csv", "--gain", "joint2=4", "--out", "fit.urdf"]
    assert main(["identify", "arm.urdf", *words, "--fit", "damping,friction"]) == 0
    np.testing.assert_allclose(rbd.load("fit.urdf").damping, MODEL.damping, atol=1e-5)
    out = capsys.readouterr().out
    assert "validation data: 0.0% for the median" in out and "a.csv 0.0%, b.csv 0.0%" in out


def test_gains_from_a_payload(folder, capsys):
    source = urdf_tree([(0, "revolute"), (1, "revolute"), (2, "revolute")])
    model, gains, rng = rbd.load(source), [12, -7, 0.5], np.random.default_rng(0)
    sysid.write_urdf(model.replace(mass=1.3 * model.mass), source, "arm.urdf")
    inertial = (
        '<origin xyz="0.05 0.1 0"/><mass value="2"/><inertia ixx="0.01" iyy="0.01" izz="0.01" '
    )
    inertial += 'ixy="0" ixz="0" iyz="0"/>'
    joint = '<joint name="weld" type="fixed"><parent link="link3"/><child link="load"/></joint>'
    load = f'<link name="load"><inertial>{inertial}</inertial></link>{joint}</robot>'
    for name, robot in (("free", source), ("loaded", source.replace("</robot>", load))):
        columns = smooth_log(robot, np.arange(600) / 50, ("q", "v", "a", "tau"))
        for j, gain in enumerate(gains, 1):
            columns[f"tau_joint{j}"] = (columns[f"tau_joint{j}"] + rng.normal(0, 0.02, 600)) / gain
        (folder / f"{name}.csv").write_text(as_csv(columns))
    words = ["identify", "arm.urdf", "free.csv", "--payload", "loaded.csv", "--payload-mass", "2"]
    assert main([*words, "--fit", "mass"]) == 0
    found = np.array(re.findall(r"joint\d (\S+) ± ([\d.e-]*\d)", capsys.readouterr().out), float)
    np.testing.assert_allclose(found[:, 0], gains, rtol=0.01)
    assert (np.abs(found[:, 0] - gains) < 4 * found[:, 1] + 1e-3).all()
    swapped = [{"free.csv": "loaded.csv", "loaded.csv": "free.csv"}.get(x, x) for x in words]
    assert main([*swapped, "--fit", "mass", "--out", "fit.urdf"]) == 1
    assert "with the load in the other runs" in capsys.readouterr().err
    assert main([*words, "--payload-link", "link0"]) == 1
    assert "does not determine the gains" in capsys.readouterr().err


def test_a_real_tiago_from_its_three_files(capsys):
    logs = sorted((ROOT.parent / "shared/logs/tiago").glob("tiago_*.csv"))
    if not logs:
        pytest.skip("the TIAGo's recording is not at hand")
    gains = "arm_1_joint=13.6,arm_2_joint=13.6,arm_3_joint=-8.7,arm_4_joint=-8.7"
    ignored = "torso_lift_joint,arm_5_joint,arm_6_joint,arm_7_joint"
    words = [*map(str, logs), "--lock-unlogged", "--gain", gains, "--ignore-torque", ignored]
    robot = EXAMPLE_ROBOTS / "tiago_description/robots/tiago.urdf"
    with rbd.backend("fused"):
        assert main(["identify", str(robot), *words]) == 0
    assert float(re.search(r"([\d.]+)% for the worst", capsys.readouterr().out)[1]) < 21
