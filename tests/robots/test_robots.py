import numpy as np
import pytest

from torchrbd import robots
from torchrbd.errors import ArgumentError
from torchrbd.io import read
from torchrbd.model.description import Joint

FEET = ["FL_foot", "FR_foot", "RL_foot", "RR_foot"]


def test_arm7():
    arm = read("arm7")
    assert [link.name for link in arm.links] == ["base", *(f"link{i}" for i in range(1, 8)), "tool"]
    assert [j.name for j in arm.joints if j.moves] == [f"joint{i}" for i in range(1, 8)]


def test_the_quadruped_floats_by_name_but_not_in_its_file():
    named, plain = read("spined_quadruped"), read(robots.path("spined_quadruped"))
    assert named.joints == [Joint("root_joint", "floating"), *plain.joints]
    assert named.links[0].joints == (Joint("root_joint", "floating"),)
    assert [j.axis for j in plain.joints if j.moves] == [(0, 1, 0)] * 11
    assert sum(link.mass for link in plain.links) == pytest.approx(6)
    assert set(FEET) < {link.name for link in plain.links}


@pytest.mark.parametrize("name", robots.NAMES)
def test_limits_damping_and_centres_of_mass(name):
    robot = read(robots.path(name))
    for joint in (j for j in robot.joints if j.moves):
        assert joint.lower < 0 < joint.upper
        assert all(0 < value < np.inf for value in (joint.effort, joint.velocity, joint.damping))
    assert all(any(link.com) for link in robot.links if link.name not in ("tool", *FEET))


def test_a_wrong_name_is_answered_with_the_right_ones():
    with pytest.raises(ArgumentError, match="'arm7'"):
        robots.path("arm")


def test_the_quadruped_stands_on_its_feet_in_mujoco():
    mujoco = pytest.importorskip("mujoco")
    spec = mujoco.MjSpec.from_file(str(robots.path("spined_quadruped")))
    spec.body("rear_body").add_freejoint()
    spec.worldbody.add_geom(type=mujoco.mjtGeom.mjGEOM_PLANE, size=[0, 0, 1])
    spec.option.timestep = 0.001
    model = spec.compile()
    data = mujoco.MjData(model)
    data.qpos[2] = 0.25
    for _ in range(2000):
        data.qfrc_applied[6:] = -40 * data.qpos[7:] - 0.3 * data.qvel[6:]
        mujoco.mj_step(model, data)
    assert data.qpos[2] == pytest.approx(0.23, abs=0.01)
    assert np.abs(data.qvel).max() < 0.05
    assert list(model.geom_type[data.contact.geom2]) == [mujoco.mjtGeom.mjGEOM_SPHERE] * 4
