"""What the URDF reader makes of links and joints, and what it refuses."""

import json
import math
import random
import re
from pathlib import Path

import numpy as np
import pytest

from torchrbd.errors import ModelWarning, RobotFileError
from torchrbd.io import read
from torchrbd.model.description import IDENTITY, Mimic

pytestmark = pytest.mark.filterwarnings("error::torchrbd.errors.ModelWarning")

REFUSE = Path(__file__).parents[1] / "cases/refuse"
XYZ, RPY, AXIS = "0.05 0.03 0.31", 'rpy="-0.4 0.25 0.6"', '<axis xyz="0 1 0"/>'
LIMITS, MASS = 'lower="-2.5" upper="2.5"', '<mass value="3.2"/>'


def joints(source, **options):
    return {joint.name: joint for joint in read(source, **options).joints}


@pytest.mark.parametrize(
    ("name", "words"), json.loads((REFUSE / "expected.json").read_text()).items()
)
def test_refused_files(name, words):
    with pytest.raises(RobotFileError, match=name) as caught:
        read(REFUSE / name)
    message = str(caught.value).replace(str(REFUSE / name), "").lower()
    assert any(word in message for word in words)


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        *[
            (XYZ, bad, f"line 41, <origin> of joint 'elbow'.*{re.escape(bad)}")
            for bad in ("0,5 0", "1,5, 2", "0,1 0,2 0,3", "1 2 3 4", "1_0 0 0", "0 inf 0", "1m 0 0")
        ],
        (XYZ, "", "expected a value for xyz"),
        (XYZ, "1e999 0 0", "finite"),
        (MASS, '<mass value="3,2"/>', "not a comma"),
        (MASS, "<mass>3.2</mass>", "not text"),
        (MASS, "", "expected a <mass>"),
        (MASS, MASS + '<mass value="1"/>', "expected one <mass>"),
        ('ixx="0.031"', "", "ixx"),
        *[
            (old, f"{xacro}{old}", "xacro_args")
            for old, xacro in [
                ("</robot>", '<xacro:include filename="hand.xacro"/>'),
                (
                    "</robot>",
                    '<xacro:macro name="leg"><link name="leg"/></xacro:macro><xacro:leg/>',
                ),
                ("</robot>", '<xacro:if value="1"><link name="leg"/></xacro:if>'),
                ("</robot>", '<xacro:mount/><link name="camera"/>'),
                ("</robot>", '<xacro:camera><origin xyz="0 0 1"/></xacro:camera>'),
                (AXIS, "<xacro:friction/>"),
                (MASS, "<xacro:centre/>"),
            ]
        ],
        (AXIS, "<axis>0 1 0</axis>", "not text"),
        ('name="elbow"', "", "value for name"),
        ('<link name="fore"', '<link name="base"', "line 3 has the same name"),
        ('<parent link="base"/>', '<parent link="world"/>', 'Add <link name="world"/>'),
        ('<parent link="base"/>', '<parent link="hand"/>', "cycle"),
        ('<parent link="base"/>', '<parent link="upper"/>', "cycle"),
        (AXIS, '<mimic joint="elbow"/>', "cycle.*mimic=False"),
    ],
)
def test_mistakes_are_named(edited, old, new, words):
    with pytest.raises(RobotFileError, match=words):
        read(edited(old, new))


@pytest.mark.parametrize(
    ("old", "new"),
    [
        (XYZ, "0.05,0.03,0.31"),
        (XYZ, "+.05\N{NO-BREAK SPACE}3E-2 0.310"),
        (RPY, RPY.replace("-", "\N{MINUS SIGN}")),
        (AXIS, '<axis xyz="0,1,0"/>'),
        (AXIS, '<axis xyz="0 1e-200 0"/>'),
        (AXIS, AXIS * 2 + '<safety_controller k_velocity="1"/><drake:gear_ratio value="9"/>'),
        ('ixy="0.002"', 'iyx="0.002"'),
    ],
)
def test_spellings_with_one_reading(arm, edited, old, new):
    assert read(edited(old, new)) == read(arm)


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ('ixx="0.031"', 'ixx="-0.031"', "'base' has a negative principal moment"),
        ('ixx="0.031"', 'ixx="31"', "'base' breaks the triangle"),
        ("<inertia ", "<x:inertia ", "point mass"),
        ("<inertial>", '<origin xyz="0 0 1"/><inertial>', "line 4.*ignored"),
        (AXIS, '<dynamics armature="0.1"/>', "armature"),
        ("</robot>", "<loop_joint/></robot>", "not modelled"),
        (MASS, MASS + '<centre xyz="0 0 1"/>', "<centre> of link 'base'.*'origin'"),
        ("<inertial>", '<inertial mass="1">', "not an attribute"),
        ("<inertial>", MASS + "<inertial>", "belongs in <inertial>, not in <link>"),
        ("<inertial>", "<Inertial/><inertial>", "'inertial'"),
        ("<inertial>", "<visual><inertial/></visual><inertial>", "ignored inside <visual>"),
        ('ixy="0.002"', 'ixy="0.002" iyx="1"', 'iyx="1" is ignored'),
        (RPY, 'ryp="0 0 1"', "ryp.*'rpy'"),
        (AXIS, '<axes xyz="0 1 0"/>', "'axis'"),
        (AXIS, "<axis><xyz>0 1 0</xyz></axis>", "attributes, not elements"),
        (AXIS, "<pose>0 0 1 0 0 0</pose>", "'origin'"),
        (AXIS, '<dynamics dampng="1"/>', "'damping'"),
        (AXIS, '<dynamics friction="-1"/>', "negative, and is read as 0"),
        ('name="elbow"', 'name="elbow" axis="0 0 1"', "not an attribute"),
        (LIMITS, 'min="-1" max="1"', "'lower'"),
        ("</robot>", '<Link name="a"/></robot>', "'link'"),
        ("</robot>", '<g><joint><child link="a"/></joint></g></robot>', "ignored inside <g>"),
        (AXIS, '<mimic joint="shoulder" multipler="2"/>', "'multiplier'"),
    ],
)
def test_doubts_are_one_warning_at_the_callers_line(edited, old, new, words):
    with pytest.warns(ModelWarning, match=words) as caught:
        read(edited(old, new))
    assert [warning.filename for warning in caught] == [__file__]


def test_absent_and_empty_limits(cases, edited):
    with pytest.warns(ModelWarning, match="unlimited"):
        empty = joints(edited(f'{LIMITS} effort="40"', 'lower="0" upper="-1" effort="-1"'))
    missing, continuous = (
        joints(cases / f"same/{name}.urdf") for name in ("limit_missing", "continuous_joint")
    )
    for joint in (empty["shoulder"], missing["elbow"], continuous["shoulder"]):
        assert (joint.lower, joint.upper, joint.effort) == (-math.inf, math.inf, math.inf)
    assert (continuous["elbow"].upper, continuous["elbow"].effort) == (math.inf, 40)


def test_only_rounding_is_snapped(edited):
    def rotation(attribute):
        text = edited(RPY, attribute).replace("<robot", '<robot version="1.1"')
        return np.array(read(text).links[2].origin)[:3, :3].tolist()

    quarter_turn = [[0, -1, 0], [1, 0, 0], [0, 0, 1]]
    assert rotation(f'rpy="0 0 {math.pi / 2}"') == rotation('quat_xyzw="0 0 2 2"') == quarter_turn
    assert rotation('rpy="0 0 1.5708"')[0][0] == math.cos(1.5708)


def test_the_root_and_fixed_links(cases):
    root, *others = read(cases / "same/fixed_link_in_chain.urdf").links
    assert (root.parent, root.joints, root.origin, root.mass) == (-1, (), IDENTITY, 3.2)
    (mount,) = next(link for link in others if link.name == "tool").joints
    assert (mount.name, mount.kind) == ("mount", "fixed")


def test_mimics_are_kept_as_written_or_dropped(cases):
    chain = cases / "same/mimic_chain.urdf"
    expected = [None, Mimic("shoulder", -1.5, 0.2), Mimic("elbow", 0.5, -0.3)]
    assert [joint.mimic for joint in read(chain).joints] == expected
    assert [joint.mimic for joint in read(chain, mimic=False).joints] == [None] * 3
    defaults = read(cases / "same/mimic_defaults.urdf").joints
    assert [(j.mimic.multiplier, j.mimic.offset) for j in defaults if j.mimic] == [(1, 0)]
    assert len(joints(REFUSE / "mimic_missing_leader.urdf", mimic=False)) == 3


def test_followers_of_a_fixed_joint_are_locked(cases):
    text = (cases / "same/mimic_chain.urdf").read_text().replace("revolute", "fixed", 1)
    _, elbow, wrist = read(text).joints
    assert (elbow.mimic, elbow.locked) == (None, (0.2,))
    assert (wrist.mimic, wrist.locked) == (None, (0.5 * 0.2 - 0.3,))


@pytest.mark.parametrize("kind", ["floating", "planar", "spherical"])
def test_a_mimic_needs_one_axis_at_both_ends(tree, kind):
    for leader, follower in ((kind, "revolute"), ("revolute", kind)):
        text = tree(("a", leader, "root", "a", ""), ("b", follower, "a", "b", '<mimic joint="a"/>'))
        with pytest.raises(RobotFileError, match=f"{kind}.*mimic=False"):
            read(text)


@pytest.mark.parametrize("axis", ["0 0 1", "0 0 -1", "0 1 0", "1 0 0", "1 2 -3"])
def test_a_planar_joint_has_mujocos_axes(tree, axis):
    mujoco = pytest.importorskip("mujoco")
    text = tree(("p", "planar", "root", "a", f'<axis xyz="{axis}"/>'))
    found = read(text).links[1].joints
    assert [joint.name for joint in found] == ["p_x", "p_y", "p_angle", "p"]
    assert [joint.kind for joint in found] == ["prismatic", "prismatic", "continuous", "fixed"]
    expected = mujoco.MjModel.from_xml_string(text).jnt_axis
    np.testing.assert_allclose([joint.axis for joint in found[:3]], expected, atol=1e-14)


def test_a_planar_joints_names_must_be_free(tree):
    with pytest.raises(RobotFileError, match="'p_x'.*planar joint 'p'"):
        read(tree(("p", "planar", "root", "a", ""), ("p_x", "fixed", "a", "b", "")))


@pytest.mark.parametrize("seed", range(10))
def test_joint_order_is_mujocos(tree, seed):
    mujoco = pytest.importorskip("mujoco")
    rng = random.Random(seed)
    links = ["root", *(f"l{n}" for n in rng.sample(range(100), 15))]
    rows = [
        (
            f"j{n}",
            rng.choice(["continuous", "continuous", "fixed"]),
            rng.choice(links[:i]),
            links[i],
            "",
        )
        for i, n in enumerate(rng.sample(range(100), 15), 1)
    ]
    text = tree(*rng.sample(rows, len(rows)))
    model = mujoco.MjModel.from_xml_string(text)
    ours = read(text, convention="mujoco")
    assert ours.joint_order == tuple(model.joint(i).name for i in range(model.njnt))
    assert (ours.convention, ours.links) == ("mujoco", read(text).links)
    assert (read(text).convention, read(text).joint_order) == ("pinocchio", ())
