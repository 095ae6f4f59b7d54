import math

import numpy as np
import pinocchio as pin
import pytest
import torch
from torch.autograd import gradcheck, gradgradcheck

import torchrbd as rbd

from support.compare import assert_matches, random_state
from support.motion import exp6, robot
from support.oracle import REFERENCES
from support.robots import BRANCHED, CONVENTIONS, urdf_tree

DOUBLE = torch.float64
# Both sides of each switch between a series and a closed form, and up to a half turn.
SWITCHES = [2 * math.atan(0.1) + side for side in (-1e-9, 1e-9)] + [1 - 1e-9, 1 + 1e-9]
ANGLES = [0, 1e-30, 1e-12, 1e-6, 1e-3, *SWITCHES, 2.5, math.pi - 1e-4, math.pi - 1e-9]


def twists(angles):
    linear, axis = torch.randn(2, len(angles), 3, dtype=DOUBLE)
    angular = axis / axis.norm(dim=-1, keepdim=True) * torch.tensor(angles, dtype=DOUBLE)[:, None]
    return torch.cat([linear, angular], -1)


def free_body(convention="pinocchio"):
    return rbd.load(urdf_tree([]), floating_base=True, convention=convention, joint_order=[])


@pytest.mark.parametrize("convention", CONVENTIONS)
@pytest.mark.parametrize("kind", ["mixed", "ball"])
def test_against_pinocchio(kind, convention, backend):
    model, oracle = robot(kind, convention)
    q0, v, _ = random_state(model, 16)
    q0, v, q1 = 1.3 * q0, 2 * v, 0.8 * model.sample(16, dtype=DOUBLE)
    moved = rbd.integrate(model, q0, v)
    assert_matches(oracle.over("q", moved), oracle.over("integrate", q0, v))
    way = oracle.over("difference", q0, q1)
    assert_matches(rbd.difference(model, q0, q1), way)
    t = torch.linspace(-0.5, 1.5, 16, dtype=DOUBLE)
    expected = oracle.over("integrate", q0, t[:, None] * torch.from_numpy(way))
    assert_matches(oracle.over("q", rbd.interpolate(model, q0, q1, t)), expected)


@pytest.mark.parametrize("convention", CONVENTIONS)
def test_integrate_moves_frames_as_the_jacobian_says(convention):
    model, _ = robot("floating", convention)
    q, v, _ = random_state(model, 3)
    with rbd.backend("torch"):
        ends = [rbd.integrate(model, q, h * v) for h in (-5e-6, 5e-6)]
        moved = rbd.pose_error(*(rbd.forward_kinematics(model, x, "link2") for x in ends))
        assert_matches(moved / 1e-5, (rbd.jacobian(model, q, "link2") @ v[..., None])[..., 0], 1e-9)


@pytest.mark.parametrize("convention", CONVENTIONS[:3])
def test_difference_undoes_integrate_at_every_angle(convention, backend):
    model, v = free_body(convention), twists(ANGLES)
    q = model.sample(len(v), dtype=DOUBLE)
    moved = rbd.integrate(model, 1.5 * q, v)
    assert_matches(moved[:, 3:].norm(dim=-1), np.ones(len(v)), 1e-15)
    assert_matches(rbd.difference(model, 1.5 * q, moved), v, 1e-14)
    moved[:, 3:] *= -1
    assert_matches(rbd.difference(model, 1.5 * q, moved), v, 1e-14)
    assert not rbd.difference(model, q, q).any()


def test_integrate_is_the_matrix_exponential(backend):
    model, v = free_body(), twists([*ANGLES, math.pi, 2 * math.pi, 20.0])
    moved = rbd.integrate(model, model.neutral(dtype=DOUBLE), v)
    assert_matches(rbd.forward_kinematics(model, moved, "link0"), exp6(v), 1e-14)


@pytest.mark.parametrize("reference", REFERENCES)
def test_pose_error_against_pinocchio(reference, backend):
    poses, targets = exp6(2 * torch.randn(2, 32, 6, dtype=DOUBLE))
    expected = []
    for pose, target in zip(*(map(pin.SE3, x.numpy()) for x in (poses, targets)), strict=True):
        turn = pin.log3(target.rotation @ pose.rotation.T)
        expected.append(
            {
                "world_aligned": np.r_[target.translation - pose.translation, turn],
                "local": pin.log6(pose.inverse() * target).vector,
                "world": pin.log6(target * pose.inverse()).vector,
            }[reference]
        )
    assert_matches(rbd.pose_error(poses, targets, reference), np.array(expected), 1e-11)


def test_pose_error_at_every_angle(backend):
    v = twists(ANGLES * 4)
    pose = exp6(torch.randn(6, dtype=DOUBLE))
    assert_matches(rbd.pose_error(pose, pose @ exp6(v), "local"), v, 1e-14)
    assert_matches(rbd.pose_error(pose, exp6(v) @ pose, "world"), v, 1e-14)


def test_exact_half_turns(backend):
    signs = [[1, -1, -1, 1], [-1, 1, -1, 1], [-1, -1, 1, 1]]
    targets = torch.tensor(signs, dtype=DOUBLE).diag_embed()
    expected = math.pi * torch.eye(6, dtype=DOUBLE)[3:]
    assert_matches(rbd.pose_error(torch.eye(4, dtype=DOUBLE), targets, "local").abs(), expected)
    model, turned = free_body(), torch.eye(7, dtype=DOUBLE)[3:6]
    assert_matches(rbd.difference(model, model.neutral(dtype=DOUBLE), turned), expected)


def test_float32_keeps_its_relative_precision_at_small_angles(backend):
    model, v = free_body(), twists([1e-7, 1e-5, 1e-3, 1e-2, 0.1, 0.3, 1.01])
    origin, q = model.neutral(), model.sample(len(v))
    moved, pose = rbd.integrate(model, q, v.float()), exp6(v).float()
    cases = [
        (lambda *x: rbd.integrate(model, *x)[:, :6], origin, v.float()),
        (lambda *x: rbd.difference(model, *x), q, moved),
        (lambda *x: rbd.pose_error(*x, "local"), torch.eye(4), pose),
    ]
    for function, *inputs in cases:
        got, exact = function(*inputs), function(*(x.double() for x in inputs))
        error, size = (x.unflatten(-1, (2, 3)).norm(dim=-1) for x in (got - exact, exact))
        assert (error < 1e-6 * size).all()


@pytest.mark.parametrize("name", ["integrate", "difference", "pose_error"])
def test_two_derivatives_at_zero_rotation_and_at_the_switches(name, backend):
    model, v = free_body(), twists([0, *SWITCHES[::2], 3.0])
    q, pose = model.sample(dtype=DOUBLE), exp6(torch.randn(6, dtype=DOUBLE))
    function, *inputs = {
        "integrate": (lambda *x: rbd.integrate(model, *x), q, v),
        "difference": (lambda *x: rbd.difference(model, *x), q, rbd.integrate(model, q, v)),
        "pose_error": (lambda *x: rbd.pose_error(*x, "local"), pose, pose @ exp6(v)),
    }[name]
    inputs = [x.requires_grad_() for x in inputs]
    assert gradcheck(function, inputs, atol=1e-8, rtol=1e-7, fast_mode=True)
    assert gradgradcheck(function, inputs, atol=1e-8, rtol=1e-7, fast_mode=True)


def test_interpolate_takes_numbers_arrays_and_paths(backend):
    model = rbd.load(BRANCHED)
    q0, q1 = model.sample(2, dtype=DOUBLE) * 5  # the continuous joint goes past a full turn
    t = torch.linspace(0, 1, 5, dtype=DOUBLE)
    assert_matches(rbd.interpolate(model, q0, q1, t), torch.lerp(q0, q1, t[:, None]))
    assert_matches(rbd.interpolate(model, q0, q1, 1), q1)
    result = rbd.interpolate(model, q0.numpy(), q1.numpy(), 0.1)
    assert isinstance(result, np.ndarray)
    assert_matches(result, torch.lerp(q0, q1, 0.1))


def test_a_robot_without_joints(backend):
    model, empty = rbd.load(urdf_tree([(0, "fixed")])), torch.zeros(3, 0)
    assert rbd.integrate(model, empty, empty).shape == (3, 0)
    assert rbd.interpolate(model, empty, empty, 0.5).shape == (3, 0)


def test_errors_name_the_argument():
    model, q, pose = free_body(), torch.ones(7), torch.eye(4)
    for words, call in [
        ("v has shape", lambda: rbd.integrate(model, q, q)),
        ("q0 has shape", lambda: rbd.difference(model, q[1:], q)),
        ("t must be a tensor", lambda: rbd.interpolate(model, q, q, "half")),
        ("pose has shape", lambda: rbd.pose_error(q, pose)),
        ("but pose has torch.float32", lambda: rbd.pose_error(pose, pose.double())),
        ("Unknown reference", lambda: rbd.pose_error(pose, pose, "body")),
    ]:
        with pytest.raises(rbd.ArgumentError, match=words):
            call()
