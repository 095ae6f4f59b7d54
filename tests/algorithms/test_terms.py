import numpy as np
import pinocchio as pin
import pytest
import torch

import torchrbd as rbd

from support.compare import assert_matches, random_state
from support.robots import ARM, BRANCHED, GEARED, paper_robot, urdf_tree
from support.terms import case, every_case, oracle_for

ARGUMENTS = {
    "bias_forces": 2,
    "gravity_torque": 1,
    "coriolis_matrix": 2,
    "mass_matrix_inverse": 1,
    "kinetic_energy": 2,
    "potential_energy": 1,
    "center_of_mass": 1,
    "com_jacobian": 1,
    "centroidal_map": 1,
    "centroidal_momentum": 2,
}
ALL = ARGUMENTS | {"passive_torque": 2, "regressor": 3, "rnea_derivatives": 3, "aba_derivatives": 3}
CENTROIDAL = ["center_of_mass", "com_jacobian", "centroidal_map", "centroidal_momentum"]


def call(name, model, *state):
    result = getattr(rbd, name)(model, *state[: ALL[name]])
    return torch.stack(result, -1) if isinstance(result, tuple) else result


def check_terms(model, oracle):
    state = random_state(model, 3)
    for name, count in ARGUMENTS.items():
        assert_matches(call(name, model, *state), oracle.over(name, *state[:count]), 1e-11)


@every_case
def test_terms_match_pinocchio(kind, convention, backend):
    check_terms(*case(kind, convention))


@pytest.mark.parametrize("name", ["xarm7", "go2", "g1_23dof"])
@rbd.backend("torch")
def test_terms_of_real_robots(name):
    path, floating = paper_robot(name)
    model = rbd.load(path, floating_base=floating)
    check_terms(model, oracle_for(path.read_text(), model, floating))


@pytest.mark.parametrize("convention", ["pinocchio", "mujoco", "isaaclab3"])
@rbd.backend("torch")
def test_coriolis_matrix_has_its_two_defining_properties(convention):
    model, _ = case("mixed", convention)
    q, v, _ = random_state(model, 4)
    coriolis = rbd.coriolis_matrix(model, q, v)
    expected = rbd.bias_forces(model, q, v) - rbd.gravity_torque(model, q)
    assert_matches((coriolis @ v[..., None])[..., 0], expected)
    _, rate = torch.func.jvp(
        lambda dq: rbd.crba(model, rbd.integrate(model, q, dq)), (0 * v,), (v,)
    )
    assert_matches(coriolis + coriolis.mT, rate)


def test_passive_torque_opposes_motion(backend):
    model = rbd.load(ARM).replace(damping=[0.5, 2.0], friction=[[3.0, 0.0], [1.0, 4.0]])
    v = np.array([[0.01, -2.0], [0.0, 5.0]])
    expected = [[-0.005 - 3 * np.tanh(1), 4.0], [0.0, -14.0]]
    assert rbd.FRICTION_SPEED == 0.01
    assert_matches(rbd.passive_torque(model, np.zeros(2), v), np.array(expected))


def test_passive_torque_of_mimic_joints_takes_the_power_that_they_lose(backend):
    coupled, free = rbd.load(GEARED), rbd.load(GEARED, mimic=False)
    gear = oracle_for(GEARED, coupled, False)._gear
    v = np.array([30.0, -20.0])  # fast enough to saturate friction behind any gear
    expected = gear.T @ rbd.passive_torque(free, np.zeros(4), gear @ v)
    assert_matches(rbd.passive_torque(coupled, np.zeros(2), v), expected)


@pytest.mark.parametrize("name", ALL)
def test_gradients(name, backend):
    model = rbd.load(ARM)
    inputs = [x.requires_grad_() for x in (model.mass.clone(), *random_state(model, 2))]
    assert torch.autograd.gradcheck(
        lambda mass, *state: call(name, model.replace(mass=mass), *state), inputs, fast_mode=True
    )


def test_every_term_runs_inside_fuse():
    model = rbd.load(ARM)

    def everything(*state):
        return [call(name, model, *state) for name in ALL]

    state = random_state(model, 3)
    for got, expected in zip(rbd.fuse(everything)(*state), everything(*state), strict=True):
        assert_matches(got, expected)


@pytest.mark.parametrize("name", ALL)
@rbd.backend("torch")
def test_arguments_and_parameters_broadcast(name):
    model = rbd.load(BRANCHED, floating_base=True, convention="mujoco")
    (q, _, a), v = random_state(model), torch.randn(3, model.nv, dtype=torch.float64)
    mass = model.mass * torch.tensor([1.0, 2.0], dtype=torch.float64)[:, None, None]
    got = call(name, model.replace(mass=mass), q, v, a)
    expected = call(name, model.replace(mass=mass[1, 0]), q, v[-1], a)
    assert got.shape == (2, 3 if ALL[name] > 1 else 1, *expected.shape)
    assert_matches(got[1, -1], expected)
    assert call(name, model, *random_state(model, 0)).shape == (0, *expected.shape)


@pytest.mark.parametrize("name", [*CENTROIDAL[1:], "rnea_derivatives"])
@rbd.backend("torch")
def test_float32_keeps_its_precision_a_kilometre_away(name):
    model = rbd.load(BRANCHED, floating_base=True)
    q, v, a = random_state(model, 8, dtype=torch.float32)
    q[:, :3] += 1000
    expected = call(name, model, q.double(), v.double(), a.double())
    assert_matches(call(name, model, q, v, a), expected, 2e-6)


@pytest.mark.parametrize("name", ALL)
def test_a_robot_with_no_joints(name, backend):
    model = rbd.load(urdf_tree([(0, "fixed")]))
    state = random_state(model, 2)
    if name in CENTROIDAL:
        with pytest.raises(rbd.SingularModelError, match="no link that moves has mass"):
            call(name, model, *state)
    else:
        result = call(name, model, *state)
        assert result.tolist() == ([0, 0] if name.endswith("energy") else [[], []])


@rbd.backend("torch")
def test_a_single_free_body():
    urdf = urdf_tree([])
    model = rbd.load(urdf, floating_base=True)
    oracle = oracle_for(urdf, model, True)
    check_terms(model, oracle)
    state = [x.numpy() for x in random_state(model)]
    expected = pin.computeRNEADerivatives(oracle.pin, oracle.free.data, *state)
    assert_matches(np.array(rbd.rnea_derivatives(model, *state)), np.array(expected))


MASSLESS = """<robot name="r"><link name="a"/><link name="b"/>
<joint name="j" type="continuous"><parent link="a"/><child link="b"/></joint></robot>"""


@pytest.mark.filterwarnings("ignore::torchrbd.errors.ModelWarning")
@pytest.mark.parametrize("name", [*CENTROIDAL, "mass_matrix_inverse", "aba_derivatives"])
def test_what_needs_mass_refuses_a_robot_without_any(name):
    model = rbd.load(MASSLESS)
    with pytest.raises(rbd.SingularModelError):
        call(name, model, *random_state(model))
