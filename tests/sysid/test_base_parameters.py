import numpy as np
import pinocchio as pin
import pytest
import torch

import torchrbd as rbd
from torchrbd import robots, sysid

from support.compare import assert_matches
from support.logs import measured, scattered_log
from support.robots import ARM, GEARED, urdf_tree

PLANAR = """<robot name="r"><link name="base"/>{}{}</robot>""".format(
    *(
        f'<link name="{link}"><inertial><mass value="1"/><inertia ixx="1" iyy="1" izz="1" ixy="0" '
        f'ixz="0" iyz="0"/></inertial></link><joint name="to_{link}" type="continuous">'
        f'<origin xyz="0.3 0 0"/><parent link="{parent}"/><child link="{link}"/><axis xyz="0 0 1"/>'
        "</joint>"
        for parent, link in (("base", "upper"), ("upper", "lower"))
    )
)


def test_a_horizontal_arm_has_the_textbook_ones():
    base = sysid.base_parameters(rbd.load(PLANAR))
    assert base.expressions == ("upper.Izz + 0.09 lower.m", "lower.Izz", "lower.mx", "lower.my")
    assert base.values.tolist() == pytest.approx([1.09, 1, 0, 0]) and base.units[2] == "kg m"
    with_motors = sysid.base_parameters(rbd.load(PLANAR), ["inertia", "armature"])
    assert with_motors.names == ("upper.Izz", "lower.Izz", "to_lower.armature")
    assert with_motors.expressions[0].endswith("+ to_upper.armature")


def test_their_number_is_the_rank_of_pinocchio_s_regressor():
    peer = pin.buildModelFromUrdf(str(robots.path("arm7")))
    data, states = peer.createData(), np.random.default_rng(0).normal(0, 2, (40, 3, 7))
    slopes = np.concatenate(
        [pin.computeJointTorqueRegressor(peer, data, *x).copy() for x in states]
    )
    assert len(sysid.base_parameters(rbd.load("arm7")).names) == np.linalg.matrix_rank(slopes, 1e-6)


@pytest.mark.parametrize(
    "source",
    [GEARED, urdf_tree([(0, "floating"), (1, "prismatic"), (1, "fixed"), (3, "revolute")])],
    ids=["mimics", "floating"],
)
def test_they_give_the_torques_and_are_independent(source, backend):
    model = rbd.load(source)
    base = sysid.base_parameters(model, sysid.PARAMETERS)
    q, (v, a) = model.sample(60, dtype=torch.float64), torch.randn(2, 60, model.nv).double()
    slopes = base.regressor(q, v, a)
    assert_matches(slopes @ base.values, sysid.predict_torque(model, q, v, a), 1e-9)
    assert (
        torch.linalg.matrix_rank(slopes.flatten(0, 1), 1e-6)
        == len(base.names)
        < len(base.standard_names)
    )
    assert isinstance(base.regressor(q.numpy(), v.numpy(), a.numpy()), np.ndarray)


def test_a_fit_finds_them_within_their_standard_errors():
    model = rbd.load(ARM)
    q, v, a, _ = scattered_log(ARM, model, 1000)
    tau = measured(ARM, model, q, v, a) + 0.05 * torch.randn(1000, 2)
    found = sysid.identify(model.replace(mass=1.4 * model.mass), q, v, a, tau).base_estimates
    truth = sysid.base_parameters(model, sysid.PARAMETERS)
    assert tuple(x.name for x in found) == truth.names
    misses = np.array(
        [(x.after - y) / x.standard_error for x, y in zip(found, truth.values, strict=True)]
    )
    assert np.abs(misses).max() < 4 and misses.std() > 0.4
    assert max(abs(x.before - x.after) / x.standard_error for x in found) > 20
