"""Tendons, springs and actuators, against MuJoCo."""

import warnings

import mujoco
import pytest
import torch

import torchrbd as rbd

from support.compare import assert_matches, random_state
from support.mechanisms import ACTUATORS, SPRUNG_FOUR_BAR, TENDONS, tangle
from support.mujoco_oracle import check_forces
from support.robots import GEARED
from support.scenes import random_mechanism

pytestmark = pytest.mark.filterwarnings("error::torchrbd.errors.ModelWarning")
compiled = mujoco.MjModel.from_xml_string
SPRINGS = 'stiffness="2.5" springref="0.3" damping="0.2"'
WHOLE = tangle(TENDONS + ACTUATORS, SPRINGS, 'gravcomp="0.7"')


@pytest.fixture(autouse=True)
def without_compiling():
    with rbd.backend("torch"):
        yield


def test_every_kind_at_once(without_compiling, backend):
    model = rbd.load(WHOLE)
    assert model.tendon_names == ["belt", "rope", "string"]
    assert model.actuator_names[:3] == ["plain", "servo", "actuator#2"]
    check_forces(model, compiled(WHOLE))


@pytest.mark.parametrize(
    ("old", "new"),
    [
        *(
            ("</mujoco>", f"<option><flag {flags}/></option></mujoco>")
            for flags in (
                *(
                    f'{x}="disable"'
                    for x in ("spring", "damper", "gravity", "clampctrl", "actuation")
                ),
                'spring="disable" damper="disable"',
            )
        ),
        ("</mujoco>", '<option actuatorgroupdisable="2"/></mujoco>'),
        ("<joint name", '<joint actuatorgravcomp="true" name'),
        ('<joint name="a"', '<joint name="a" actuatorgravcomp="true" actuatorfrcrange="-2 1"'),
        ('name="rope"', 'name="rope" actuatorfrclimited="true" actuatorfrcrange="-0.3 0.6"'),
        ('<motor tendon="rope"', '<motor damping="0.3" tendon="rope"'),
        ('<position joint="c"', '<position ctrlrange="-0.2 0.1" joint="c"'),
    ],
)
def test_settings(old, new):
    assert old in WHOLE
    check_forces(rbd.load(WHOLE.replace(old, new)), compiled(WHOLE.replace(old, new)))


@pytest.mark.parametrize("seed", range(8))
def test_random_mechanisms(seed):
    text = random_mechanism(seed)
    check_forces(rbd.load(text), compiled(text))


@pytest.mark.parametrize("convention", ["pinocchio", "isaaclab2", "isaaclab3"])
def test_other_conventions_and_orders_give_the_same_power(convention):
    native = rbd.load(WHOLE)
    model = rbd.load(WHOLE, convention=convention, joint_order=native.joint_names[::-1])
    (q, v, probe), ctrl = random_state(native, 3), torch.randn(3, 14).double()
    other_q, other_v = rbd.convert(native, model, q=q, v=v)
    other_probe = rbd.convert(native, model, q=q, v=probe)[1]
    for force in (rbd.spring_torque, lambda *x: rbd.actuator_torque(*x, ctrl)):
        power = (force(model, other_q, other_v) * other_probe).sum(-1)
        assert_matches(power, (force(native, q, v) * probe).sum(-1))


def test_mimic_and_locked_joints_pass_their_forces_on():
    tie = '<equality><joint joint1="a" joint2="d" polycoef="0.2 -1.5"/></equality></mujoco>'
    text = WHOLE.replace("</mujoco>", tie).replace('name="a"', 'name="a" actuatorfrcrange="-2 1"')
    full, model = rbd.load(text), rbd.load(text, mimic=True, locked_joints={"b": 0.4})
    (q, v, _), ctrl = random_state(model, 3), torch.randn(3, 14).double()
    rest, gears = full.neutral(dtype=q.dtype), torch.eye(full.nv).double()[:, 2:]
    gears[0, 3] = -1.5
    follower = rest[0] + 0.2 - 1.5 * (q[:, 4:5] - rest[6])
    full_q = torch.cat([follower, torch.full_like(follower, 0.4), q], 1)
    for force in (rbd.spring_torque, lambda *x: rbd.actuator_torque(*x, ctrl)):
        assert_matches(force(model, q, v), force(full, full_q, v @ gears.T) @ gears)


@pytest.mark.parametrize("wxyz", [(1, 0, 0, 0), (0.5, 0.5, -0.5, 0.5)])
def test_a_servo_on_a_locked_ball_joint_still_strains(wxyz):
    full, model = rbd.load(WHOLE), rbd.load(WHOLE, locked_joints={"c": wxyz})
    (q, v, _), ctrl = random_state(model), torch.randn(14).double()
    full_q = torch.cat([q[:2], q.new_tensor(wxyz), q[2:]])
    full_v = torch.cat([v[:2], v.new_zeros(3), v[2:]])
    expected = rbd.actuator_force(full, full_q, full_v, ctrl)
    assert_matches(rbd.actuator_force(model, q, v, ctrl), expected)


FIELDS = {
    "stiffness": "jnt_stiffness",
    "rest_position": "qpos_spring",
    "gravity_compensation": "body_gravcomp",
    "tendon_stiffness": "tendon_stiffness",
    "tendon_damping": "tendon_damping",
    "tendon_rest_length": "tendon_lengthspring",
    "actuator_gain": "actuator_gainprm",
    "actuator_bias": "actuator_biasprm",
}


def both_torques(model, q, v):
    return rbd.spring_torque(model, q, v) + rbd.actuator_torque(model, q, v, v[..., :2])


def test_parameters_are_per_environment_and_learnable(without_compiling, backend):
    model, engine = rbd.load(SPRUNG_FOUR_BAR), compiled(SPRUNG_FOUR_BAR)
    values = {name: torch.rand(2, *getattr(model, name).shape).double() for name in FIELDS}
    values["tendon_rest_length"] = 0.1 * values["tendon_rest_length"].sort().values
    q, v, _ = random_state(model, 2)
    engine.actuator_gaintype[:] = engine.actuator_biastype[:] = 1
    for k, torque in enumerate(both_torques(model.replace(**values), q, v)):
        for name, field in FIELDS.items():
            value = values[name][k]
            getattr(engine, field)[..., : value.shape[-1]] = value
        data = mujoco.MjData(engine)
        data.qpos, data.qvel, data.ctrl = q[k], v[k], v[k, :2]
        mujoco.mj_forward(engine, data)
        assert_matches(torque, data.qfrc_passive + data.qfrc_actuator, 1e-10)
    assert torch.autograd.gradcheck(
        lambda q, v, *x: both_torques(model.replace(**dict(zip(FIELDS, x, strict=True))), q, v),
        [x.requires_grad_() for x in (q, v, *values.values())],
        fast_mode=True,
    )


def test_gradients_are_right_where_springs_are_at_rest():
    model = rbd.load(tangle(TENDONS, 'stiffness="2"'))
    q, v = model.rest_position.clone().requires_grad_(), torch.zeros(model.nv).double()
    assert torch.autograd.gradcheck(lambda q: rbd.spring_torque(model, q, v), q, fast_mode=True)


def test_a_urdf_has_a_motor_for_each_joint():
    model = rbd.load("spined_quadruped")
    (q, v, _), ctrl = random_state(model, 2), 100 * torch.randn(2, model.nv - 6).double()
    assert model.actuator_names == model.joint_names and model.tendon_names == []
    tau, most = rbd.actuator_torque(model, q, v, ctrl), model.effort_limit[6:]
    assert not tau[:, :6].any() and torch.equal(tau[:, 6:], ctrl.clamp(-most, most))
    assert not rbd.spring_torque(model, q, v).any()
    assert rbd.load(GEARED).actuator_names == rbd.load(GEARED).joint_names


def test_a_robot_without_these_parts_has_empty_results(without_compiling, backend):
    model = rbd.load(
        '<mujoco><worldbody><body><joint/><geom size="1"/></body></worldbody></mujoco>'
    )
    q, v, tau = random_state(model, 2)
    assert rbd.tendon_length(model, q).shape == rbd.loop_error(model, q).shape == (2, 0)
    assert rbd.tendon_jacobian(model, q).shape == rbd.loop_jacobian(model, q).shape == (2, 0, 1)
    assert rbd.actuator_force(model, q, v, v[:, :0]).shape == (2, 0)
    assert torch.equal(rbd.actuator_torque(model, q, v, v[:, :0]), 0 * v)
    found, (a, forces) = rbd.close_loops(model, q), rbd.loop_dynamics(model, q, v, tau, kp=1.0)
    assert found.success.all() and torch.equal(found.q, q) and forces.shape == (2, 0)
    assert torch.equal(rbd.project_velocity(model, q, v), v)
    assert_matches(a, rbd.aba(model, q, v, tau))
    assert_matches(rbd.loop_inverse_dynamics(model, q, v, a, []), tau)


WRAPPED = """<worldbody><geom name="pulley" size="0.1"/></worldbody>
  <tendon><spatial name="cable" {}>
  <site site="s1"/><geom geom="pulley"/><site site="s3"/></spatial></tendon>"""
USES = {
    "tendon_length": lambda m, q, v: rbd.tendon_length(m, q),
    "spring_torque": rbd.spring_torque,
    "actuator_torque": lambda m, q, v: rbd.actuator_torque(m, q, v, v[: len(m.actuator_names)]),
    "loop_dynamics": lambda m, q, v: rbd.loop_dynamics(m, q, v, v),
}


@pytest.mark.parametrize(
    ("more", "words", "refusing"),
    [
        (
            '<actuator><muscle name="m" joint="a" lengthrange="0 1"/></actuator>',
            "muscles 'm'",
            "actuator",
        ),
        ('<actuator><intvelocity joint="a" actrange="0 1"/></actuator>', "dyntype", "actuator"),
        ('<actuator><motor site="s3" refsite="s1"/></actuator>', "refsite", "actuator"),
        ('<actuator><adhesion body="b1" ctrlrange="0 1"/></actuator>', "adhesion", "actuator"),
        ('<option viscosity="0.1"/>', "fluid", "spring"),
        (WRAPPED.format(""), "wrapping tendons 'cable'", "tendon"),
        (WRAPPED.format('damping="1"'), "wrapping tendons 'cable'", "tendon spring"),
        (
            WRAPPED.format("") + '<actuator><motor tendon="cable"/></actuator>',
            "'cable'",
            "tendon actuator",
        ),
        (
            WRAPPED.format("") + '<equality><tendon tendon1="cable"/></equality>',
            "'cable'",
            "tendon loop",
        ),
        (TENDONS.replace('"belt"', '"belt" armature="1"'), "armature", "loop"),
        (TENDONS.replace('stiffness="3"', 'stiffness="3 1"'), "nonlinear", "spring"),
    ],
    ids=range(11),
)
def test_only_the_functions_that_need_what_is_not_modelled_refuse(more, words, refusing):
    with pytest.warns(rbd.ModelWarning, match=words):
        model = rbd.load(tangle(more))
    q, v, _ = random_state(model)
    for name, use in USES.items():
        if name.partition("_")[0] in refusing:
            with pytest.raises(rbd.NotModelledError, match=f"{name} .*{words}"):
                use(model, q, v)
        else:
            use(model, q, v)


def test_a_wrapping_tendon_cannot_be_given_a_spring():
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        model = rbd.load(tangle(WRAPPED.format("")))
    with pytest.raises(rbd.NotModelledError, match="cable"):
        rbd.spring_torque(model.replace(tendon_stiffness=[1.0]), *random_state(model)[:2])
