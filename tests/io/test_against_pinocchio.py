"""The numbers that we read are those that Pinocchio reads, in odd files and in real ones."""

import re
import warnings
from importlib import metadata
from pathlib import Path

import numpy as np
import pinocchio as pin
import pytest

from torchrbd import robots
from torchrbd.errors import ModelWarning, RobotFileError
from torchrbd.io import read

SAME = Path(__file__).parents[1] / "cases/same"
CASES = sorted(path.name.removesuffix(".clean.urdf") for path in SAME.glob("*.clean.urdf"))
REAL = {
    "/".join(file.parts[-3:]): Path(file.locate())
    for file in metadata.files("example-robot-data")
    if file.suffix == ".urdf"
}
AXIS, RPY = '<axis xyz="0 1 0"/>', 'rpy="-0.4 0.25 0.6"'
WARNED = {
    "xacro_leftover": "'xacro:paint_blue'.*ignored",
    "stray_inertial": "line 3, <inertial>: ignored",
    "inertia_lower_triangle": 'izx="-2e-6" is ignored',
}
EMPTY = "ur_description/urdf/ur3.urdf"
NO_LEADER = "alex_description/urdf/alex_psyonic_hands.urdf"


def close(ours, theirs):
    np.testing.assert_allclose(ours, theirs, rtol=1e-13, atol=1e-14)


def check_numbers(description, path, *, limits=True, turned=()):
    """Merge fixed links as Pinocchio does, and compare. `turned` joints have other frames."""
    model = pin.buildModelFromUrdf(str(path))
    data = model.createData()
    pin.framesForwardKinematics(model, data, pin.neutral(model))
    pin.computeJointJacobians(model, data, pin.neutral(model))
    assert [j.name for j in description.joints if j.moves] == list(model.names)[1:]
    poses, bodies, inertias = [], [], np.zeros((model.njoints, 6, 6))
    for link in description.links:
        above, body = (poses[link.parent], bodies[link.parent]) if poses else (np.eye(4), 0)
        pose = above @ np.array(link.origin)
        for joint in (j for j in link.joints if j.moves):
            body = model.getJointId(joint.name)
            close(pose[:3, 3], data.oMi[body].translation)
            if joint.nv == 1:
                check_joint(joint, pose, model, data, limits)
        poses.append(pose)
        bodies.append(body)
        # The constructor would refuse the real files' negative moments.
        own = pin.Inertia(link.mass, np.array(link.com), np.eye(3))
        own.inertia = np.array(link.inertia)
        inertias[body] += pin.SE3(pose).act(own).matrix()
        if model.existBodyName(link.name) and link.name not in turned:
            close(pose, data.oMf[model.getBodyId(link.name)].homogeneous)
    for body in range(1, model.njoints):
        close(inertias[body], data.oMi[body].act(model.inertias[body]).matrix())


def check_joint(joint, pose, model, data, limits):
    theirs = model.joints[model.getJointId(joint.name)]
    q, v = theirs.idx_q, theirs.idx_v
    linear, angular = data.J.reshape(6, -1)[:, v].reshape(2, 3)
    close(pose[:3, :3] @ joint.axis, linear if joint.kind == "prismatic" else angular)
    assert (joint.damping, joint.friction) == (model.damping[v], model.friction[v])
    if limits:
        ratings = np.array([model.effortLimit[v], model.velocityLimit[v]])
        close([joint.effort, joint.velocity], np.where(ratings > 1e300, np.inf, ratings))
        span = (model.lowerPositionLimit[q], model.upperPositionLimit[q])
        assert (joint.lower, joint.upper) == ((-np.inf, np.inf) if theirs.nq == 2 else span)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("name", [name for name in CASES if name not in WARNED])
def test_an_odd_file_reads_as_its_clean_twin(name):
    check_numbers(
        read(SAME / f"{name}.urdf"),
        SAME / f"{name}.clean.urdf",
        limits=name not in ("continuous_joint", "limit_missing"),
        turned=("fore", "hand") if name == "axis_negative" else (),
    )


@pytest.mark.parametrize(("name", "words"), WARNED.items())
def test_a_vendors_file_reads_as_its_clean_twin_with_one_warning(name, words):
    with pytest.warns(ModelWarning, match=words) as caught:
        check_numbers(read(SAME / f"{name}.urdf"), SAME / f"{name}.clean.urdf")
    assert len(caught) == 1


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        (AXIS, '<axis xyz="0 1 0" rpy="0 0 1"/>', 'rpy="0 0 1"'),
        (AXIS, '<axes xyz="0 1 0"/>', "'axis'"),
        (AXIS, AXIS + '<dynamics damping="1" stiffness="high"/>', "stiffness"),
        (RPY, 'ryp="0 0 1"', "'rpy'"),
        (RPY, RPY + ' quat_xyzw="0 1 0 0"', "quat_xyzw is ignored"),
        ('value="3.2"', 'value="3.2" unit="kg"', "unit"),
        ('ixy="0.002"', 'ixy="0.002" iyx="same"', "iyx"),
        ("<inertial>", '<origin xyz="0 0 1"/><origin xyz="here"/><inertial>', "ignored"),
        ("<inertial>", "<xacro:paint/><inertial>", "xacro:paint"),
        ("</robot>", '<xacro:sensors port="none"/></robot>', "xacro:sensors"),
        ("</robot>", '<Link name="a"/><gazebo>a & b&nbsp;</gazebo></robot>', "'link'"),
    ],
)
def test_what_pinocchio_ignores_is_ignored_with_one_warning(edited, tmp_path, old, new, words):
    path = tmp_path / "arm.urdf"
    path.write_text(edited(old, new))
    with pytest.warns(ModelWarning, match=words) as caught:
        check_numbers(read(path), path)
    assert len(caught) == 1


def test_a_macro_in_place_of_an_inertial_is_refused(arm):
    text = re.sub("<inertial>.*?</inertial>", '<xacro:box mass="3"/>', arm, count=1, flags=re.S)
    with pytest.raises(RobotFileError, match="<xacro:box> of link 'base'.*xacro_args"):
        read(text)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("version", ["1.1", "1.2"])
def test_a_quaternion_needs_a_version(edited, tmp_path, version):
    plain, path = edited(RPY, 'quat_xyzw="0.1 -0.2 0.3 0.9"'), tmp_path / "arm.urdf"
    path.write_text(plain.replace("<robot", f'<robot version="{version}"'))
    check_numbers(read(path), path)
    with pytest.warns(ModelWarning, match='quat_xyzw is used.*version="1.1"'):
        check_numbers(read(plain), path)
    with pytest.raises(RobotFileError, match="not both"):
        read(path.read_text().replace("quat_xyzw", f"{RPY} quat_xyzw"))


@pytest.mark.filterwarnings("error")
def test_version_1_2_needs_both_limits(edited, tmp_path):
    path = tmp_path / "arm.urdf"
    path.write_text(edited('lower="-2.5" ', ""))
    check_numbers(read(path), path)
    newer = path.read_text().replace("<robot", '<robot version="1.2"')
    with pytest.raises(ValueError):
        pin.buildModelFromXML(newer)
    with pytest.warns(ModelWarning, match="'shoulder'.*1.2 requires both"):
        check_numbers(read(newer), path)


def test_a_range_of_zero_is_kept_and_named(cases):
    path = cases / "calls/zero_range.urdf"
    with pytest.warns(ModelWarning, match="'j1', 'j2', 'j3' are both zero") as caught:
        check_numbers(read(path), path)
    assert len(caught) == 1


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("name", robots.NAMES)
def test_built_in_robots(name):
    check_numbers(read(robots.path(name)), robots.path(name))


def test_example_robot_data():
    assert len(REAL) == 69 and len(CASES) == 27
    messages = []
    for name, path in REAL.items():
        if name == EMPTY:
            continue
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            description = read(path, mimic=name != NO_LEADER)
        assert [(w.category, w.filename) for w in caught] in ([], [(ModelWarning, __file__)])
        messages += [str(w.message) for w in caught]
        check_numbers(description, path)
    assert sum("negative principal" in message for message in messages) == 4
    assert sum("inertia of" in message for message in messages) == 16
    assert len(messages) == 20
    assert all("inertia of" in message or "both zero" in message for message in messages)


@pytest.mark.parametrize(("name", "words"), [(EMPTY, "empty"), (NO_LEADER, "mimic=False")])
def test_the_real_files_that_are_refused(name, words):
    with pytest.raises(RobotFileError, match=words):
        read(REAL[name])
