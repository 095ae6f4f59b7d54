import numpy as np
import pinocchio as pin
import pytest
import torch

import torchrbd as rbd
from torchrbd.api.operation_program import program_for

from support.compare import assert_matches, random_state
from support.oracle import Oracle
from support.robots import BRANCHED, load_in, paper_robot
from support.terms import case, every_case

TOLERANCE = 1e-10
PINOCCHIO = {
    "rnea_derivatives": pin.computeRNEADerivatives,
    "aba_derivatives": pin.computeABADerivatives,
}


@every_case
@pytest.mark.parametrize("of", ["rnea", "aba"])
def test_derivatives_match_differences_of_pinocchio(of, kind, convention, backend):
    model, oracle = case(kind, convention)
    frames = ["link3", "link2"] + ["link0"] * (kind != "ball")
    state, wrenches = random_state(model, 1), torch.randn(len(frames), 1, 6, dtype=torch.float64)
    got = getattr(rbd, f"{of}_derivatives")(model, *state, dict(zip(frames, wrenches, strict=True)))
    expected = oracle.over("derivatives", *state, *wrenches, of=of, frames=frames)
    for k, matrix in enumerate(got):
        assert_matches(matrix, expected[:, k], TOLERANCE)


@pytest.mark.parametrize("name", PINOCCHIO)
@pytest.mark.parametrize(
    ("robot", "backend"),
    [("go2", "fused"), ("xarm7", "torch"), ("h1", "torch"), ("g1_23dof", "torch")],
    indirect=["backend"],
)
def test_derivatives_of_real_robots_match_pinocchio(robot, name, backend):
    path, floating = paper_robot(robot)
    model = rbd.load(path, floating_base=floating)
    oracle, state = Oracle(path, model, floating), [x.numpy() for x in random_state(model)]
    expected = PINOCCHIO[name](oracle.pin, oracle.data, *state)
    for got, matrix in zip(getattr(rbd, name)(model, *state), expected, strict=True):
        assert_matches(got, matrix, TOLERANCE)


def test_a_humanoids_derivatives_fit_in_a_kernel_in_any_joint_order():
    model = load_in("isaaclab3", paper_robot("g1_23dof")[0], floating_base=True)
    listing = program_for(model._constants, "aba_derivatives", ((),), ()).listing
    assert listing.operations() < 75_000


@every_case
def test_regressor(kind, convention, backend):
    model, oracle = case(kind, convention)
    q, v, a = random_state(model, 3)
    regressor = rbd.regressor(model, q, v, a)
    tau = regressor @ rbd.inertial_parameters(model) + model.armature * a
    assert_matches(tau, oracle.over("rnea", q, v, a))
    if kind != "ball":  # whose twin in Pinocchio has no frame for the root link
        assert_matches(regressor, oracle.over("regressor", q, v, a))


def test_inertial_parameters_are_in_pinocchios_order():
    model = rbd.load(BRANCHED)
    links = zip(model.mass.tolist(), model.com.numpy(), model.inertia.numpy(), strict=True)
    expected = np.concatenate([pin.Inertia(*link).toDynamicParameters() for link in links])
    assert_matches(rbd.inertial_parameters(model), expected)


@pytest.mark.parametrize("name", ["mass", "com", "inertia"])
def test_inertial_parameters_follow_replaced_ones(name):
    model = rbd.load(BRANCHED)
    value = getattr(model, name)
    values = torch.stack([value, 2 * value]).float().requires_grad_()
    got = rbd.inertial_parameters(model.replace(**{name: values}))
    assert (got.shape, got.dtype, got.requires_grad) == ((2, 50), torch.float32, True)
    assert_matches(got[1], rbd.inertial_parameters(model.replace(**{name: 2 * value})), 1e-6)
    assert rbd.inertial_parameters(model, dtype=torch.float32).dtype == torch.float32


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize("scale", [None, 2.0])
def test_inertial_parameters_of_a_captured_model_work_inside_fuse(scale, dtype, backend):
    model = rbd.load(BRANCHED)
    model = model.replace(mass=scale * model.mass) if scale else model
    q, v, a = random_state(model, 5, dtype=dtype)

    def torque(q, v, a):
        return rbd.regressor(model, q, v, a) @ rbd.inertial_parameters(model, dtype=q.dtype)

    assert_matches(
        rbd.fuse(torque)(q, v, a), rbd.rnea(model, q, v, a), 100 * torch.finfo(dtype).eps
    )


def test_inertial_parameters_refuse_leading_dimensions_that_disagree():
    model = rbd.load(BRANCHED).replace(mass=torch.ones(2, 5), com=torch.ones(3, 5, 3))
    with pytest.raises(rbd.ArgumentError, match="do not broadcast"):
        rbd.inertial_parameters(model)
