"""Which of several solutions comes back: turns, straight arms, wide limits and largest steps."""

import json
import math

import pytest
import torch

import torchrbd as rbd

from support.compare import assert_matches
from support.motion import robot
from support.robots import CASES, GEARED

DOUBLE = torch.float64
CALLS = CASES / "calls"


def case(name):
    return rbd.load(CALLS / f"{name}.urdf"), json.loads((CALLS / f"{name}.json").read_text())


def test_no_answer_has_a_needless_turn():
    model, given = case("winding")
    found = rbd.solve_ik(model, {"tip": torch.tensor(given["target"])}, torch.tensor(given["q0"]))
    assert_matches(found.q, given["expected"], 1e-3)
    q0, goals = 5 * model.sample(200), model.sample(200)
    result = rbd.solve_ik(model, {"tip": rbd.forward_kinematics(model, goals, "tip")}, q0)
    assert result.success.all() and (result.q - q0).abs().max() <= math.pi + 1e-5


def test_a_turn_is_taken_only_within_the_limits():
    limited = 'type="revolute"><limit lower="-1" upper="7" effort="1" velocity="1"/>'
    model = rbd.load((CALLS / "winding.urdf").read_text().replace('type="continuous">', limited))
    q0, goals = model.sample(2, 100, dtype=DOUBLE)
    with rbd.backend("torch"):
        targets = {"tip": rbd.forward_kinematics(model, goals, "tip")}
        q = rbd.solve_ik(model, targets, q0, iterations=4, restarts=0).q
    assert ((q >= -1) & (q <= 7)).all() and ((q - q0).abs() > math.pi).any()
    for other in (q - 2 * math.pi, q + 2 * math.pi):
        assert not ((other >= -1) & (other <= 7) & ((other - q0).abs() < (q - q0).abs())).any()


def test_a_hinge_that_drives_a_gear_keeps_its_turns():
    model = rbd.load(GEARED.replace('type="revolute"', 'type="continuous"'))
    goal = torch.tensor([3.6, 0.1], dtype=DOUBLE)
    targets = {"link2": rbd.forward_kinematics(model, goal, "link2")}
    with rbd.backend("torch"):
        assert_matches(rbd.solve_ik(model, targets, 0 * goal).q[0], goal[0], 1e-4)


@pytest.mark.parametrize("dtype", [torch.float32, DOUBLE])
def test_a_straight_arm_bends_again_when_its_target_returns(dtype):
    model, given = case("stuck_straight")
    q, shoulder = torch.tensor(given["q0"], dtype=dtype), torch.tensor([0, 0, 0.2], dtype=dtype)
    for target in torch.tensor(given["targets"], dtype=dtype):
        result = rbd.solve_ik(model, {"tip": target}, q, restarts=0)
        beyond, q = (target - shoulder).norm() - 0.6, result.q
        assert result.position_error <= beyond.clamp(min=0) + 1e-4
    assert result.success


def test_an_arm_that_starts_straight_reaches_along_itself():
    model, _ = case("stuck_straight")
    q0 = model.sample(200) * torch.tensor([1, 0.5, 0])
    tip, shoulder = rbd.forward_kinematics(model, q0, ["tip", "l2"])[..., :3, 3].unbind(1)
    target = tip.lerp(shoulder, torch.logspace(-3, -0.5, 200)[:, None])
    assert rbd.solve_ik(model, {"tip": target}, q0, restarts=0).success.all()


def test_a_target_out_of_reach_leaves_the_arm_at_rest():
    model, _ = case("stuck_straight")
    targets = {"tip": 2 * torch.nn.functional.normalize(torch.rand(100, 3))}
    first = rbd.solve_ik(model, targets, restarts=0).q
    assert (rbd.solve_ik(model, targets, first, restarts=0).q - first).abs().max() < 5e-3


def test_limits_that_stand_for_none_lose_no_target():
    model = rbd.load(CALLS / "wide_limits.urdf")
    poses = rbd.forward_kinematics(model, 5 * torch.rand(500, 6) - 2.5, "tip")
    result = rbd.solve_ik(model, {"tip": poses})
    assert result.success.all() and result.q.abs().max() <= math.pi + 1e-5


@pytest.mark.parametrize(
    ("backend", "kind", "convention"),
    [
        ("fused", "ball", "mujoco"),
        ("torch", "floating", "pinocchio"),
        ("torch", "mixed", "isaaclab3"),
    ],
)
def test_max_step_bounds_every_kind_of_joint(backend, kind, convention):
    model, _ = robot(kind, convention)
    q0, goal = model.sample(2, 12, dtype=DOUBLE)
    max_step = 0.05 + 0.2 * torch.rand(12, model.nv, dtype=DOUBLE)
    near = rbd.integrate(model, q0, 0.3 * max_step).clamp(model.lower_limit, model.upper_limit)
    with rbd.backend(backend):
        poses = rbd.forward_kinematics(model, torch.stack([near, goal]), "link2")
        options = {"max_step": max_step, "restarts": 1, "iterations": 6}
        result = rbd.solve_ik(model, {"link2": poses}, q0, **options)
        shares = (rbd.difference(model, q0, result.q).abs() / max_step).amax(-1)
    assert result.success[0].all() and not result.success[1].any()
    assert shares.max() <= 1 + 1e-9 and shares[1].min() > 0.99


def test_max_step_by_name_leaves_the_other_joints_free():
    model, given = case("stuck_straight")
    q0 = torch.tensor(given["q0"])
    goal = q0 + torch.tensor([0, 0.5, -0.7])
    target = {"tip": rbd.forward_kinematics(model, goal, "tip")[:3, 3]}
    with rbd.backend("torch"):
        result = rbd.solve_ik(model, target, q0, max_step={"j1": 0})
    assert result.q[0] == q0[0]
    assert_matches(result.q, goal, 1e-3)
