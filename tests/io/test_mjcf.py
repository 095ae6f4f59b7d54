"""Reading MJCF: sources, names, limits, the warning and the errors."""

import math
import sys

import mujoco
import pytest

import torchrbd as rbd
from torchrbd.io import read

pytestmark = pytest.mark.filterwarnings("error::torchrbd.errors.ModelWarning")

INERTIAL = '<inertial pos="0.1 0 0" mass="1" diaginertia="1 1 1"/>'


def arm(more="", joint="", body="", inside=INERTIAL):
    return f"""<mujoco model="arm">
      <worldbody>
        <body name="upper" {body}>
          <joint name="shoulder" {joint}/>{inside}<site name="top"/>
          <body name="fore" pos="0 0 1"><joint name="elbow"/>{INERTIAL}<site name="tip"/></body>
        </body>
      </worldbody>{more}
    </mujoco>"""


def test_every_kind_of_source(tmp_path):
    expected = read(arm())
    for name in ("arm.xml", "arm.mjcf", "ARM.XML", "arm.urdf", "bras é"):
        (tmp_path / name).write_text(arm())
        assert read(tmp_path / name) == read(str(tmp_path / name)) == expected
    engine, spec = mujoco.MjModel.from_xml_string(arm()), mujoco.MjSpec.from_string(arm())
    assert read(engine) == read(spec) == read(arm().encode()) == expected


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
def test_files_as_editors_save_them(tmp_path, encoding):
    text = arm().replace("elbow", "épaule")
    saved = f'\n<!-- <robot> -- -->\n<?xml version="1.0"?>\n{text}'.replace("\n", "\r\n")
    (tmp_path / "arm.xml").write_bytes(saved.encode(encoding))
    assert rbd.load(tmp_path / "arm.xml").joint_names == ["shoulder", "épaule"]


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252"])
def test_an_included_file_loads_whatever_its_encoding(tmp_path, encoding):
    (tmp_path / "arm.xml").write_bytes(arm().replace("elbow", "épaule").encode(encoding))
    (tmp_path / "scene.xml").write_text('<mujoco><include file="arm.xml"/></mujoco>')
    assert rbd.load(tmp_path / "scene.xml").joint_names == ["shoulder", "épaule"]


def test_includes_and_meshes_are_found_beside_the_file(tmp_path, monkeypatch):
    folder = tmp_path / "robot"
    (folder / "assets").mkdir(parents=True)
    faces = "f 1 3 2\nf 1 2 4\nf 1 4 3\nf 2 3 4\n"
    (folder / "assets/part.obj").write_text(f"v 0 0 0\nv 1 0 0\nv 0 1 0\nv 0 0 1\n{faces}")
    assets = '<compiler meshdir="assets"/><asset><mesh file="part.obj"/></asset>'
    (folder / "arm.xml").write_text(arm(assets, inside='<geom type="mesh" mesh="part"/>'))
    (folder / "scene.xml").write_text('<mujoco><include file="arm.xml"/></mujoco>')
    monkeypatch.chdir(tmp_path)
    assert rbd.load("robot/scene.xml").mass[1].item() == pytest.approx(1000 / 6)
    assert sorted(path.name for path in folder.iterdir()) == ["arm.xml", "assets", "scene.xml"]


def test_absent_assets_matter_only_if_they_give_mass():
    assets = """<asset><mesh file="gone.stl"/><texture name="t" type="2d" file="gone.png"/>
        <material name="m" texture="t"/></asset>"""
    geom = '<geom type="mesh" mesh="gone" material="m"/>'
    assert read(arm(assets, inside=INERTIAL + geom)) == read(arm())
    from_geoms = '<compiler inertiafromgeom="true"/>'
    for text in (arm(assets, inside=geom), arm(assets + from_geoms, inside=INERTIAL + geom)):
        with pytest.raises(rbd.RobotFileError, match="gone.*pass the file's path"):
            read(text)


def test_a_model_is_read_as_it_stands_and_then_let_go():
    engine = mujoco.MjModel.from_xml_string(arm('<option><flag damper="disable"/></option>'))
    engine.body_mass[1], engine.dof_damping[:] = 5, 2
    model = rbd.load(engine)
    engine.body_mass[1] = 7
    assert model.mass.tolist() == [0, 5, 1]
    assert (model.damping.tolist(), engine.dof_damping.tolist()) == ([0, 0], [2, 2])


def test_nesting_deeper_than_a_urdfs():
    chain = f"<body><joint/>{INERTIAL}" * 120 + "</body>" * 120
    assert len(read(f"<mujoco><worldbody>{chain}</worldbody></mujoco>").joints) == 120


def test_names_that_are_absent_or_shared():
    model = rbd.load(f"""<mujoco><worldbody>
        <body pos="1 0 0">{INERTIAL}<joint/><site/><site name="x" pos="0 0 3"/>
          <body name="body#1"/>
          <body name="x" pos="0 1 0">{INERTIAL}<joint name="x" pos="0 0 2"/></body>
        </body></worldbody></mujoco>""")
    assert model.link_names == ["world", "body#1_", "body#1", "x"]
    assert model.frame_names[4:] == ["joint#0", "joint:x", "site#0", "site:x"]
    with rbd.backend("torch"):
        poses = rbd.forward_kinematics(model, model.neutral(), ["x", "joint:x", "site:x"])
    assert poses[:, :3, 3].tolist() == [[1, 1, 0], [1, 1, 2], [1, 0, 3]]


def test_limits_damping_and_friction():
    motor = '<actuator><motor joint="shoulder" gear="3" damping="2"/></actuator>'
    model = rbd.load(arm(motor, 'range="-90 45" ref="30" damping="0.5" frictionloss="0.25"'))
    assert model.lower_limit.tolist() == [-math.pi / 2, -math.inf]
    assert model.upper_limit.tolist() == [math.pi / 4, math.inf]
    assert model.neutral().tolist() == pytest.approx([math.pi / 6, 0])
    assert (model.damping.tolist(), model.friction.tolist()) == ([18.5, 0], [0.25, 0])


@pytest.mark.parametrize(
    ("joint", "actuators", "effort"),
    [
        ("", "", math.inf),
        ('actuatorfrcrange="-4 3"', "", 4),
        ("", '<motor joint="shoulder" gear="-5" ctrlrange="-2 2"/>', 10),
        ("", '<motor joint="shoulder" forcerange="-1 1" ctrlrange="-2 2"/>' * 3, 3),
        ("", '<position joint="shoulder" kp="9" ctrlrange="-2 2"/>', math.inf),
        ('actuatorfrcrange="-8 8"', '<position joint="shoulder" forcerange="-6 6"/>', 6),
    ],
)
def test_effort_limits(joint, actuators, effort):
    model = rbd.load(arm(f"<actuator>{actuators}</actuator>", joint))
    assert model.effort_limit.tolist() == [effort, math.inf]


def test_one_warning_names_all_that_is_left_out():
    more = """<option viscosity="0.1"/>
      <tendon><fixed name="belt" armature="1"><joint joint="elbow" coef="1"/></fixed></tendon>
      <equality><joint name="gears" joint1="elbow" joint2="shoulder"/>
        <connect name="loop" site1="top" site2="tip"/></equality>
      <worldbody><body name="cart" mocap="true"><body><joint/><geom size="1"/></body></body>
      </worldbody>"""
    with pytest.warns(rbd.ModelWarning) as caught:
        model = rbd.load(arm(more, 'stiffness="3"', 'gravcomp="1"'))
    assert (len(caught), caught[0].filename, model.nv) == (1, __file__, 3)
    for words in (
        "armature of the tendons 'belt'",
        "mocap bodies 'cart'",
        "fluid",
    ):
        assert words in str(caught[0].message)
    assert str(caught[0].message).count(";") == 2 and model.loop_names == ["gears", "loop"]


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (arm(joint='damping="1 2"'), "nonlinear damping of the joints 'shoulder'"),
        (arm(joint='stiffness="0 2"'), "springs"),
        (
            arm('<actuator><motor joint="elbow" damping="0 1"/></actuator>'),
            "damping of the actuators",
        ),
        (arm('<option density="1000"/>'), "fluid"),
    ],
    ids=range(4),
)
def test_other_forces_are_named(text, words):
    with pytest.warns(rbd.ModelWarning, match=words):
        read(text)


@pytest.mark.parametrize(
    "more",
    [
        '<equality><joint joint1="elbow" joint2="shoulder" active="false"/></equality>',
        '<equality><joint joint1="elbow"/></equality><option><flag equality="disable"/></option>',
        '<worldbody><body name="target" mocap="true"><geom size="1"/></body></worldbody>',
    ],
)
def test_what_has_no_effect_gives_no_warning(more):
    assert rbd.load(arm(more), mimic=True).nv == 2


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("<mujoco/>", "empty"),
        (arm()[:-30], "MuJoCo cannot compile"),
        (arm(joint='axes="0 0 1"'), "axes.*line 4"),
        (arm(joint='pos="0,5 0 0"'), "pos.*line 4"),
        (arm(body='pos="inf 0 0"'), "body_pos of 'upper' must be finite"),
        (arm('<include file="gone.xml"/>'), "gone.xml"),
    ],
    ids=range(6),
)
def test_bad_files(text, words, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)  # MuJoCo logs to the working directory
    with pytest.raises(rbd.RobotFileError, match=words):
        read(text)


def test_one_joints_axes_share_their_armature():
    engine = mujoco.MjModel.from_xml_string(arm(joint='type="ball"'))
    engine.dof_armature[1] = 1
    with pytest.raises(rbd.RobotFileError, match=r"'shoulder'.*replace\(armature"):
        read(engine)


def test_floating_base_does_not_guess():
    with pytest.raises(rbd.ArgumentError, match="'upper' has some.*<freejoint/>"):
        rbd.load(arm(), floating_base=True)
    robot = f"<body><body><joint/>{INERTIAL}</body></body>"
    with pytest.raises(rbd.ArgumentError, match="'body#1', 'body#3' could each be meant"):
        rbd.load(f"<mujoco><worldbody>{robot * 2}</worldbody></mujoco>", floating_base=True)


def test_without_mujoco(monkeypatch):
    monkeypatch.setitem(sys.modules, "mujoco", None)
    with pytest.raises(rbd.MissingExtraError, match=r"\.\[mujoco\]"):
        rbd.load(arm())
    assert rbd.load("arm7").nv == 7
