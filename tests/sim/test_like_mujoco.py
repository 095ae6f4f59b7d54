"""`sim.load`, step for step beside MuJoCo."""

import copy
import warnings
from pathlib import Path

import numpy as np
import pytest
import torch

import torchrbd as rbd
from torchrbd import sim

from support.compare import assert_matches
from support.robots import MENAGERIE
from support.scenes import random_mechanism

mujoco = pytest.importorskip("mujoco", minversion="4.2")

from support.mujoco_rollouts import converged, recorded, state_of  # noqa: E402
from support.physics_scenes import EXACT, FLOOR, SENSING, free, scene  # noqa: E402

pytestmark = pytest.mark.filterwarnings("error::torchrbd.errors.ModelWarning")
HOPPING = scene(
    FLOOR
    + free(
        "trunk",
        "0 0 0.16",
        """<geom name="trunk" size="0.1"/><body name="leg" pos="0.1 0 -0.1">
        <joint name="hip" axis="0 1 0" range="-10 10" frictionloss="0.1" damping="0.2"
          armature="0.01"/>
        <geom name="leg" type="capsule" size="0.05 0.1" euler="0 80 0" friction="0.4"/></body>""",
    ).replace("<geom ", '<geom conaffinity="0" '),
    '<actuator><position joint="hip" kp="30"/></actuator>',
).replace('name="floor"', 'name="floor" friction="0.2"')


def assert_steps_alike(physics, record, tolerance=1e-7):
    state = physics.step(state_of(physics, record))
    assert record.rows.double().mean() > 1 and not state.dropped_contacts.any()
    assert (state.v - record.next_v).abs().max() < tolerance
    assert (state.q - record.next_q).abs().max() < tolerance


@pytest.mark.parametrize("name", EXACT)
def test_each_feature(backend, name):
    engine = converged(EXACT[name])
    assert_steps_alike(sim.load(engine), recorded(engine, 96, episode=32, every=3))


@pytest.mark.parametrize(
    ("name", "where"),
    [("half_cheetah", "torch"), ("hopper", "fused"), ("ant", "torch"), ("humanoid", "torch")],
)
def test_gymnasiums_robots(name, where):
    assets = Path(pytest.importorskip("gymnasium").__file__).parent / "envs/mujoco/assets"
    engine = converged(assets / f"{name}.xml")
    with rbd.backend(where):
        assert_steps_alike(sim.load(engine), recorded(engine, 48, episode=24, every=12))


@pytest.mark.parametrize("seed", [1, 8, 11, 19])
def test_implicitfast_takes_no_damping_from_a_clamped_actuator(seed):
    engine = converged(random_mechanism(seed))
    engine.opt.integrator = mujoco.mjtIntegrator.mjINT_IMPLICITFAST
    physics, record = sim.load(engine), recorded(engine, 16, episode=2)
    with rbd.backend("torch"):
        assert_matches(physics.step(state_of(physics, record)).v, record.next_v, 1e-11)


@pytest.mark.skipif(not MENAGERIE, reason="MUJOCO_MENAGERIE does not name a checkout")
@pytest.mark.parametrize(
    "path", sorted(Path(MENAGERIE).glob("*/scene*.xml")) if MENAGERIE else [None], ids=str
)
def test_menagerie_without_its_contacts(path):
    engine = converged(path)
    engine.opt.disableflags |= int(mujoco.mjtDisableBit.mjDSBL_CONTACT)
    engine.opt.noslip_iterations = 0
    warnings.filterwarnings("ignore", ".*the sensors")
    try:
        physics = sim.load(engine)
    except rbd.NotModelledError as error:
        pytest.skip(str(error))
    record = recorded(engine, 24, episode=12, every=20, shake=0.3, spread=0.3)
    with rbd.backend("torch"):
        assert (physics.step(state_of(physics, record)).v - record.next_v).abs().max() < 1e-7


def test_parallel_capsules_and_the_flags_that_switch_things_off():
    rods = "".join(
        free(
            f"rod{k}",
            f"{0.03 * k} {0.099 * k} 0",
            f'<geom type="capsule" size="0.05 {0.2 - 0.05 * k}" solref="0.001 1"/>',
            "0 90 0",
        )
        for k in range(2)
    )
    for flags in ('refsafe="disable"', 'gravity="disable"', 'contact="disable"'):
        engine = converged(scene(rods, flags=flags))
        record, physics = recorded(engine, 1, shake=0), sim.load(engine)
        assert record.contacts == 2 * ("contact" not in flags)
        with rbd.backend("torch"):
            assert_matches(physics.step(state_of(physics, record)).v, record.next_v, 1e-9)


def test_sensors_and_contact_forces(backend):
    engine = converged(SENSING)
    physics, record = sim.load(engine), recorded(engine, 256, episode=32, every=6, shake=2)
    state = state_of(physics, record)
    readings = physics.sensors(state)
    assert list(readings) == physics.sensor_names and len(readings) == engine.nsensor
    expected = record.sensors.split(engine.sensor_dim.tolist(), -1)
    for (name, got), wanted in zip(readings.items(), expected, strict=True):
        assert wanted.any(), name
        assert_matches(got, wanted, 1e-8)
    with rbd.backend("torch"):
        forces = physics.contact_forces(state, physics.model.link_names[1:])
    assert_matches(forces, record.forces[:, 1:], 1e-8)


def test_several_steps_with_a_wrench_in_both_dtypes(backend):
    engine = converged(HOPPING)
    physics, data, wrench = sim.load(engine), mujoco.MjData(engine), np.array([9.0, 0, 5, 0, 1, 2])
    data.xfrc_applied[1], data.ctrl = wrench, 0.5
    mujoco.mj_step(engine, data, 50)
    assert data.ncon
    for dtype, tolerance in ((torch.float64, 1e-10), (torch.float32, 1e-4)):
        ctrl, push = (torch.tensor(x, dtype=dtype) for x in (data.ctrl, wrench))
        state = physics.step(physics.reset(dtype=dtype), ctrl, 50, {"trunk": push})
        assert_matches(state.v.double(), data.qvel, tolerance)


def changed(engine, scales):
    """The model with a heavier leg, a rougher floor, a stiffer servo and more armature."""
    other = copy.copy(engine)
    other.body_mass[2] *= scales[0]
    other.geom_friction[0, 0] *= 3 * scales[1]
    other.actuator_gainprm[0, 0] *= scales[2]
    other.dof_armature[6] *= scales[3]
    mujoco.mj_setConst(other, mujoco.MjData(other))
    return other


def replaced(physics, scales):
    def scaled(values, place, scale):
        share = torch.zeros_like(values)
        share[place] = 1
        return values * (1 + share * (scale - 1)[(..., *[None] * values.dim())])

    mass, friction, gain, armature = scales.unbind(-1)
    model = physics.model
    return physics.replace(
        mass=scaled(model.mass, 2, mass),
        geom_friction=scaled(physics.geom_friction, (0, 0), 3 * friction),
        actuator_gain=scaled(model.actuator_gain, (0, 0), gain),
        armature=scaled(model.armature, 6, armature),
    )


def with_many_pairs(text):
    """Far-off boxes make the kernel keep lists of contacts."""
    boxes = "".join(f'<geom type="sphere" size="1" pos="9 {3 * k} 0"/>' for k in range(6))
    return text.replace("</worldbody>", f"{boxes}</worldbody>")


@pytest.mark.parametrize("text", [HOPPING, with_many_pairs(HOPPING)], ids=["unrolled", "listed"])
def test_replaced_parameters_and_gradients_match_mujocos_finite_differences(backend, text):
    engine = converged(text)
    physics, record = sim.load(engine), recorded(engine, 6, every=20, shake=0.3)
    scales = 1 + torch.rand(6, 4, dtype=torch.float64, generator=torch.Generator().manual_seed(0))
    inputs = torch.cat([0 * record.v, record.v, record.ctrl, scales], 1).requires_grad_()

    def theirs(q, x):
        shift, v, ctrl, scales = np.split(x, [7, 14, 15])
        other = changed(engine, scales)
        data = mujoco.MjData(other)
        data.qpos, data.qvel, data.ctrl = q, v, ctrl
        mujoco.mj_integratePos(other, data.qpos, shift, 1)
        mujoco.mj_step(other, data, 3)
        return np.sin(data.qvel).sum() + np.sin(10 * data.qpos).sum()

    shift, v, ctrl, scales = inputs.split([7, 7, 1, 4], 1)
    state = physics.state(rbd.integrate(physics.model, record.q, shift), v)
    state = replaced(physics, scales).step(state, ctrl, 3)
    ours = state.v.sin().sum(1) + (10 * state.q).sin().sum(1)
    (gradients,) = torch.autograd.grad(ours.sum(), inputs)
    assert record.contacts.sum() > 3 and gradients.abs().amax(0).min() > 1e-4
    for q, x, value, gradient in zip(
        record.q, inputs.detach().numpy(), ours, gradients, strict=True
    ):
        assert value.item() == pytest.approx(theirs(q, x), abs=1e-9)
        steps = 1e-6 * np.eye(len(x))
        assert_matches(
            gradient, [(theirs(q, x + h) - theirs(q, x - h)) / 2e-6 for h in steps], 1e-5
        )


@pytest.mark.parametrize("cone", ["pyramidal", "elliptic"])
def test_second_and_forward_derivatives(backend, cone):
    ball = free("ball", "0 0 0.099", '<geom size="0.1" friction="0.2"/>')
    physics = sim.load(
        scene(FLOOR.replace("/>", ' friction="0.2"/>') + ball, option=f'cone="{cone}"')
    )
    q, v = physics.reset(dtype=torch.float64).q, torch.tensor([0.3, 0.1, -0.1, 1, 2, 3]).double()

    def step(v):
        return physics.step(physics.state(q, v)).v

    assert torch.autograd.gradcheck(step, v.requires_grad_(), check_forward_ad=True, fast_mode=True)
    assert torch.autograd.gradgradcheck(step, v, fast_mode=True)
