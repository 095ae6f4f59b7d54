import math

import numpy as np
import pinocchio as pin
import pytest
import torch
from scipy.optimize import minimize

import torchrbd as rbd
from torchrbd.compiler.launch_cache import LaunchCache
from torchrbd.compiler.program import Program

from support.compare import assert_matches
from support.motion import exp6, robot
from support.oracle import Oracle
from support.robots import CONVENTIONS, GEARED, chain_urdf, paper_robot, urdf_tree

DOUBLE = torch.float64
TIGHT = {"position_tolerance": 1e-11, "rotation_tolerance": 1e-11}
# Robots live as long as the module, so that their kernels are compiled once.
ARM7, TWO, FOUR = rbd.load("arm7"), rbd.load(chain_urdf(2)), rbd.load(chain_urdf(4))


def reachable(model, frame, *batch, dtype=DOUBLE):
    return rbd.forward_kinematics(model, model.sample(*batch, dtype=dtype), frame)


def position(model, q, frame):
    return rbd.forward_kinematics(model, q, frame)[..., :3, 3]


def within_limits(model, q):
    return ((q >= model.lower_limit) & (q <= model.upper_limit)).all()


def misses(oracle, q, frame, targets):
    """Distances and angles, by Pinocchio."""
    poses, targets = oracle.over("forward_kinematics", q, frames=[frame])[:, 0], targets.double()
    turns = poses[:, :3, :3].swapaxes(1, 2) @ targets[:, :3, :3].numpy()
    angles = np.array([np.linalg.norm(pin.log3(turn)) for turn in turns])
    return np.linalg.norm(poses[:, :3, 3] - targets[:, :3, 3].numpy(), axis=-1), angles


@pytest.mark.parametrize("name", ["arm7", "xarm7"])
def test_the_defaults_solve_reachable_poses(name):
    path, frame = (
        (rbd.robots.path(name), "tool") if name == "arm7" else (paper_robot(name)[0], "link7")
    )
    model = rbd.load(path)
    targets = reachable(model, frame, 1024, dtype=torch.float32)
    result = rbd.solve_ik(model, {frame: targets})
    distances, angles = misses(Oracle(path, model), result.q, frame, targets)
    assert result.success.double().mean() >= 0.99
    assert np.array_equal(result.success, (distances <= 1e-4) & (angles <= 1e-4))
    assert within_limits(model, result.q)
    np.testing.assert_allclose(result.position_error, distances, atol=2e-6)
    np.testing.assert_allclose(result.rotation_error, angles, atol=2e-6)
    np.testing.assert_allclose(result.error, np.hypot(distances, angles), atol=2e-6)


@pytest.mark.parametrize(
    ("backend", "kind", "convention"),
    [("torch", "floating", convention) for convention in CONVENTIONS]
    + [
        ("torch", "mixed", "isaaclab3"),
        ("fused", "floating", "mujoco"),
        ("fused", "ball", "mujoco"),
    ],
)
def test_two_targets_with_every_kind_of_joint(backend, kind, convention):
    model, oracle = robot(kind, convention)
    frames = {"floating": ["link2", "link0"], "mixed": ["link3", "link5"]}.get(
        kind, ["link3", "link2"]
    )
    with rbd.backend(backend):
        poses = reachable(model, frames, 8)
        if kind == "floating":
            poses[..., :3, 3] += 100
        targets = {frames[0]: poses[:, 0], frames[1]: poses[:, 1, :3, 3]}
        result = rbd.solve_ik(model, targets, **TIGHT)
    assert result.success.all() and within_limits(model, result.q)
    reached = oracle.over("forward_kinematics", result.q, frames=frames)
    assert_matches(reached[:, 0], poses[:, 0], 1e-10)
    assert_matches(reached[:, 1, :3, 3], poses[:, 1, :3, 3], 1e-10)


def test_without_a_start_the_base_begins_beside_its_targets(backend):
    model, _ = robot("floating", "pinocchio")
    q = model.neutral(dtype=DOUBLE)
    q[:3] = torch.tensor([300.0, -200, 5])
    result = rbd.solve_ik(model, {"link2": position(model, q, "link2")}, **TIGHT)
    assert result.success and (result.q - q).abs().max() < 1e-3


def test_mimic_joints(backend):
    model = rbd.load(GEARED)
    targets = reachable(model, "link4", 8)
    result = rbd.solve_ik(model, {"link4": targets}, **TIGHT)
    assert result.success.all()
    assert np.max(misses(Oracle(GEARED, model), result.q, "link4", targets)) < 1e-10


@pytest.mark.parametrize("shape", ["pose", "position"])
def test_an_unreachable_target_gives_the_closest_pose(shape):
    urdf = urdf_tree([(0, "revolute"), (1, "revolute"), (2, "fixed")])
    model = rbd.load(urdf)
    oracle, targets = Oracle(urdf, model), exp6(1.5 * torch.randn(12, 6, dtype=DOUBLE))
    weights = np.array([1, 2, 0.5, 0.3, 0.1, 0.6] if shape == "pose" else [1, 2, 0.5, 0, 0, 0])
    given = (targets, weights) if shape == "pose" else (targets[:, :3, 3], weights[:3])
    result = rbd.solve_ik(model, {"link3": given[0]}, weights={"link3": given[1]})
    assert not result.success.any() and within_limits(model, result.q)
    assert (result.q.abs() == 2).any()

    def error(q, target):
        pose = oracle.forward_kinematics(q, ["link3"])[0]
        turn = pin.log3(target[:3, :3] @ pose[:3, :3].T)
        return np.linalg.norm(weights * np.r_[target[:3, 3] - pose[:3, 3], turn])

    grid = [np.array([x, y]) for x in np.linspace(-2, 2, 15) for y in np.linspace(-2, 2, 15)]
    for q, reported, target in zip(result.q.numpy(), result.error, targets.numpy(), strict=True):
        start = min(grid, key=lambda x, target=target: error(x, target))
        assert (
            error(q, target) <= minimize(error, start, (target,), bounds=[(-2, 2)] * 2).fun + 1e-7
        )
        assert reported == pytest.approx(error(q, target), abs=1e-12)


def test_hopeless_targets_give_no_nan(backend):
    targets = torch.eye(4).repeat(5, 1, 1)
    targets[:, 2, 3] = torch.tensor([0, 10, 1e6, 1e18, 1e30])  # along the stretched arm
    result = rbd.solve_ik(ARM7, {"tool": targets}, iterations=5, restarts=2)
    assert not result.success.any() and within_limits(ARM7, result.q)
    assert not (result.error + result.position_error + result.rotation_error).isnan().any()


def test_a_frame_that_nothing_moves(backend):
    targets = torch.tensor([[0.0, 0, 0], [3, 4, 0]])
    for model in (TWO, rbd.load(urdf_tree([(0, "fixed")]))):
        result = rbd.solve_ik(model, {"link0": targets}, restarts=1)
        assert result.success.tolist() == [True, False] and result.error.tolist() == [0, 5]
        assert torch.equal(result.q, model.neutral(2))


def test_weights_for_each_sample_choose_between_targets():
    first, second = (reachable(FOUR, frame)[:3, 3] for frame in ("link3", "link4"))
    share = torch.tensor([[1.0], [0.0]])
    weights = {"link3": 1e-6 * share, "link4": 1e6 * (1 - share)}
    result = rbd.solve_ik(FOUR, {"link3": first, "link4": second}, weights=weights, **TIGHT)
    assert result.success.all()
    assert_matches(position(FOUR, result.q[0], "link3"), first, 1e-10)
    assert_matches(position(FOUR, result.q[1], "link4"), second, 1e-10)
    assert result.q[0, 3] == 0


def test_restarts_rescue_failures_and_follow_the_seed():
    targets, state = reachable(FOUR, "link4", 64), torch.get_rng_state()
    once, first, again, other = (
        rbd.solve_ik(FOUR, {"link4": targets[:, :3, 3]}, **options)
        for options in ({"restarts": 0}, {}, {}, {"seed": 1})
    )
    assert torch.equal(state, torch.get_rng_state())
    assert first.success.all() and other.success.all() and not once.success.all()
    assert torch.equal(first.q, again.q) and not torch.equal(first.q, other.q)
    hard = int(once.success.int().argmin())
    assert torch.equal(rbd.solve_ik(FOUR, {"link4": targets[hard, :3, 3]}).q, first.q[hard])


def test_a_warm_start_stays_on_its_branch_and_is_not_edited():
    q = 0.8 * ARM7.sample(16)
    targets, start = {"tool": rbd.forward_kinematics(ARM7, q, "tool")}, q + 1e-3
    assert torch.equal(rbd.solve_ik(ARM7, targets, q).q, q)
    assert (rbd.solve_ik(ARM7, targets, start).q - q).abs().max() < 0.02
    assert torch.equal(start, q + 1e-3)
    assert within_limits(ARM7, rbd.solve_ik(ARM7, targets, q + 100).q)


def test_without_restarts_the_search_is_one_kernel(monkeypatch):
    launched, run = [], Program.run
    monkeypatch.setattr(LaunchCache, "find", lambda *_: None)  # so that every launch has a name
    monkeypatch.setattr(
        Program, "run", lambda self, *a: launched.append(self.name) or run(self, *a)
    )
    with rbd.backend("fused"):
        rbd.solve_ik(TWO, {"link2": torch.ones(3, dtype=DOUBLE)}, restarts=0)
    assert launched == ["ik_solve"]


def test_shapes_broadcast_and_origins_may_differ(backend):
    origin = TWO.origin.repeat(3, 1, 1, 1)
    origin[..., :3, 3] *= torch.tensor([0.5, 1, 2])[:, None, None]
    model = TWO.replace(origin=origin, mass=TWO.mass.repeat(2, 1, 1, 1))
    targets = position(model, TWO.sample(4, 1, dtype=DOUBLE), "link2")[0]
    result = rbd.solve_ik(model, {"link2": targets}, **TIGHT)
    assert result.q.shape == (2, 4, 3, 2) and result.success.shape == (2, 4, 3)
    assert_matches(position(model, result.q, "link2")[1], targets, 1e-10)
    assert rbd.solve_ik(TWO, {"link2": targets[:0]}).q.shape == (0, 3, 2)


def test_numpy_in_gives_numpy_out():
    target = reachable(TWO, "link2")
    result = rbd.solve_ik(TWO, {"link2": target.numpy()}, np.zeros(2), weights={"link2": 2})
    assert all(isinstance(x, np.ndarray) for x in vars(result).values())
    assert result.success and result.error.shape == ()
    assert_matches(result.q, rbd.solve_ik(TWO, {"link2": target}).q)


EYE, POINT = torch.eye(4), torch.ones(3)
SHIFTED = EYE + torch.tensor([1.0, 2, 3, 0])[:, None] * EYE[3]
BAD = [
    ("cannot be a Tensor", EYE, {}),
    ("targets is empty", {}, {}),
    ("No frame is named 'lnik2'", {"lnik2": EYE}, {}),
    ("must be a tensor or a NumPy array", {"link2": "here"}, {}),
    ("expected a pose", {"link2": torch.ones(7)}, {}),
    ("has dtype torch.int64", {"link2": POINT.long()}, {}),
    ("NaN or infinity", {"link2": POINT * math.nan}, {}),
    ("not a rigid transform", {"link2": SHIFTED.T}, {}),
    ("not a rigid transform", {"link2": 0 * EYE}, {}),
    ("not a rigid transform", {"link2": EYE[[1, 0, 2, 3]]}, {}),
    ("do not broadcast", {"link1": torch.ones(2, 3), "link2": torch.ones(5, 3)}, {}),
    ("q0 has shape", {"link2": EYE}, {"q0": POINT}),
    ("q0 has dtype", {"link2": EYE}, {"q0": torch.ones(2, dtype=DOUBLE)}),
    ("q0 holds NaN", {"link2": EYE}, {"q0": torch.full((2,), math.inf)}),
    ("has no target", {"link2": EYE}, {"weights": {"link1": 1}}),
    ("is negative", {"link2": EYE}, {"weights": {"link2": -1}}),
    ("one weight per sample", {"link2": EYE}, {"weights": {"link2": POINT}}),
    ("must be a tensor or numbers", {"link2": EYE}, {"weights": {"link2": "much"}}),
    ("iterations is 0", {"link2": EYE}, {"iterations": 0}),
    ("restarts must be a whole number", {"link2": EYE}, {"restarts": 1.5}),
    ("expected 0 to 10,000", {"link2": EYE}, {"restarts": 10**9}),
    ("must be positive", {"link2": EYE}, {"position_tolerance": math.nan}),
]


@pytest.mark.parametrize(("words", "targets", "options"), BAD, ids=[case[0] for case in BAD])
def test_bad_arguments(words, targets, options):
    with pytest.raises(rbd.ArgumentError, match=words):
        rbd.solve_ik(TWO, targets, **options)


def test_a_zero_quaternion_is_refused():
    model, _ = robot("floating", "pinocchio")
    with pytest.raises(rbd.ArgumentError, match="zero quaternion"):
        rbd.solve_ik(model, {"link2": EYE}, torch.zeros(model.nq))
