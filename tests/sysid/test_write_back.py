import os
import re
from pathlib import Path

import mujoco
import numpy as np
import pinocchio as pin
import pytest
import torch

import torchrbd as rbd
from torchrbd import sysid
from torchrbd.errors import ArgumentError, RobotFileError

from support.robots import ARM, GEARED, urdf_tree

STORED = Path(__file__).with_name("format_1.urdf")
TEXT = STORED.read_text()
WIDE = ("utf-16-le", "utf-16-be", "utf-32-le", "utf-32-be")
NAMES = ("mass", "com", "inertia", "armature", "damping", "friction")


def changed(model):
    return model.replace(
        mass=model.mass + 1,
        com=model.com + 0.01,
        inertia=model.inertia + 0.01 * torch.eye(3) + 0.001,
        **{name: 0.25 * getattr(model, name) + 0.01 for name in NAMES[3:]},
    )


def test_format_1_is_read():
    model = rbd.load(STORED, joint_order=["elbow & co", "shoulder"])
    assert model.armature.tolist() == [0, 0.25]
    assert sysid.torque_offset(model).tolist() == [0, -0.5]


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('version="1">', 'version="2" more="x">', "line 23.*format 2.*Upgrade torchrbd"),
        (' version="1">', ">", "version"),
        ('joint="shoulder"', 'joint="sholder"', "not defined.*'shoulder'"),
        ('armature="0.25"', 'armature="-1"', "negative"),
        ("armature=", "armatur=", "'armature'"),
        ("<drive", '<drive joint="shoulder"/><drive', "same joint"),
        ('<dynamics damping="0.10"/>', '<torchrbd version="1"/>', "belongs in <robot>"),
    ],
)
def test_a_faulty_element_is_refused(old, new, message):
    with pytest.raises(RobotFileError, match=message):
        rbd.load(TEXT.replace(old, new))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252", *WIDE])
def test_only_the_changed_values_change(tmp_path, encoding):
    text, path = TEXT.replace("weighed", "pesé").replace("\n", "\r\n"), tmp_path / "robot.urdf"
    text = "\ufeff" * (encoding in WIDE) + text
    path.write_bytes(text.encode(encoding))
    path.chmod(0o640)
    sysid.write_urdf(rbd.load(path).replace(mass=[0, 3.5, 0], armature=[0.75, 0]), path, path)
    expected = text.replace('"2.50"', '"3.5"').replace('"0.25"', '"0.75"')
    assert path.read_bytes() == expected.encode(encoding)
    assert os.name == "nt" or path.stat().st_mode & 0o777 == 0o640


@pytest.mark.parametrize("source", [TEXT, ARM, GEARED], ids=["absent parts", "arm", "mimics"])
def test_every_reader_gets_the_same_robot(tmp_path, source):
    wanted, path = changed(rbd.load(source)), tmp_path / "fitted.urdf"
    sysid.write_urdf(wanted, source, path)
    loaded = rbd.load(path)
    for name in NAMES:
        torch.testing.assert_close(getattr(loaded, name), getattr(wanted, name), rtol=1e-14, atol=0)
    assert torch.equal(sysid.torque_offset(loaded), sysid.torque_offset(wanted))

    peer, engine = pin.buildModelFromUrdf(str(path)), mujoco.MjModel.from_xml_path(str(path))
    for k, name in list(enumerate(wanted.link_names))[1:]:
        ours = np.r_[wanted.mass[k], wanted.com[k], wanted.inertia[k].ravel()]
        part = peer.inertias[peer.frames[peer.getFrameId(name, pin.BODY)].parentJoint]
        np.testing.assert_allclose(np.r_[part.mass, part.lever, part.inertia.ravel()], ours)
        body, turn = engine.body(name), np.zeros(9)
        mujoco.mju_quat2Mat(turn, body.iquat)
        inertia = turn.reshape(3, 3) * body.inertia @ turn.reshape(3, 3).T
        np.testing.assert_allclose(np.r_[body.mass, body.ipos, inertia.ravel()], ours, atol=1e-7)


@pytest.mark.parametrize("pitch", [0.3, np.pi / 2])
def test_placements_are_written(tmp_path, pitch):
    source = re.sub(
        r'(<joint name="joint2".*?<origin [^>]*?)rpy="[^"]*"',
        r'\1quat_xyzw="0 1 0 1"',
        ARM,
        flags=re.S,
    )
    model, path = rbd.load(source), tmp_path / "placed.urdf"
    origin = model.origin.clone()
    origin[1, :3, 3] += 0.01
    origin[2, :3, :3] = torch.tensor(pin.rpy.rpyToMatrix(0.4, pitch, -2.0))
    sysid.write_urdf(model.replace(origin=origin), source, path)
    placements = [x.homogeneous for x in pin.buildModelFromUrdf(str(path)).jointPlacements]
    np.testing.assert_allclose(placements[1:], origin[1:3], atol=1e-12)
    np.testing.assert_allclose(rbd.load(path).origin, origin, atol=1e-14)
    assert "quat_xyzw" in source and "quat_xyzw" not in path.read_text()
    origin[0, 0, 3] = 1
    with pytest.raises(ArgumentError, match="root link"):
        sysid.write_urdf(model.replace(origin=origin), source, path)


def test_load_options_do_not_leak_into_the_file(tmp_path):
    model = rbd.load(STORED, floating_base=True, locked_joints={"shoulder": 0.3})
    sysid.write_urdf(model, STORED, tmp_path / "same.urdf")
    assert (tmp_path / "same.urdf").read_bytes() == STORED.read_bytes()


def test_a_failed_write_leaves_the_old_file(tmp_path, monkeypatch):
    def full(_):
        raise OSError("No space left on device")

    path = tmp_path / "robot.urdf"
    path.write_text(ARM)
    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(OSError, match="No space"):
        sysid.write_urdf(changed(rbd.load(path)), path, path)
    assert path.read_text() == ARM and list(tmp_path.iterdir()) == [path]


def test_what_cannot_be_written_is_refused(tmp_path):
    model, planar = rbd.load(ARM), urdf_tree([(0, "planar")]).replace("dynamics", "vendor:x")
    for wanted, source, message in [
        (model, TEXT, "not loaded from"),
        (model, "<mujoco/>", "plain URDF"),
        (model.replace(origin=2 * model.origin), ARM, "origin"),
        (model.replace(mass=-model.mass), ARM, "negative"),
        (rbd.load(planar).replace(damping=[1, 1, 1]), planar, "planar"),
    ]:
        with pytest.raises(ArgumentError, match=message):
            sysid.write_urdf(wanted, source, tmp_path / "out.urdf")
    assert not list(tmp_path.iterdir())
