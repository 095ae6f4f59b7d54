import numpy as np
import pytest
import torch
from scipy.optimize import least_squares

import torchrbd as rbd
from torchrbd import collision

from support.compare import assert_matches
from support.differential import check_along_a_line
from support.mechanisms import FOUR_BAR
from support.oracle import Oracle
from support.robots import CASES, urdf_tree

DOUBLE, DT = torch.float64, 1 / 30
PATH = CASES / "calls/stuck_straight.urdf"
ELBOW = rbd.load(PATH)
LEG = urdf_tree(
    [(0, "revolute"), (1, "revolute"), (2, "fixed"), (0, "fixed"), (0, "fixed")], seed=7
)
WALKER = rbd.load(LEG, floating_base=True, convention="mujoco")
MARKERS = ["link0", "link2", "link3", "link4", "link5"]


def wave(frames, *batch):
    t = DT * torch.arange(frames, dtype=DOUBLE)[:, None]
    return torch.tensor([0, 0.4, 1.3]) + 0.5 * (2 * t + 6 * torch.rand(*batch, 1, 3)).sin()


def points(model, q, frame="tip"):
    return rbd.forward_kinematics(model, q, frame)[..., :3, 3].contiguous()


def walk(frames):
    """A motion that turns round, far from the origin, and its markers."""
    t = DT * torch.arange(frames, dtype=DOUBLE)[:, None]
    q = WALKER.neutral(frames, dtype=DOUBLE)
    q[:, :3], q[:, 7:] = 30 + t * torch.tensor([0.2, 0, 0]), 0.5 * (t * torch.tensor([2, 3])).sin()
    q[:, 3:4], q[:, 6:7] = (np.pi / 2 + 0.2 * t).cos(), (np.pi / 2 + 0.2 * t).sin()
    return q, {name: points(WALKER, q, name) for name in MARKERS}


def test_it_finds_the_minimum_that_scipy_finds(backend):
    oracle, rest = Oracle(PATH, ELBOW), torch.tensor([0, 0, 3.5], dtype=DOUBLE)
    target = points(ELBOW, wave(8) + torch.tensor([0, 0, 1.3])) + 0.01 * torch.randn(8, 3)
    weight = 0.5 + torch.rand(8, dtype=DOUBLE)
    options = {"posture": rest, "posture_weight": 0.1, "smoothness": 0.004, "huber": 0.02}
    q = rbd.solve_ik_trajectory(ELBOW, {"tip": target}, DT, weights={"tip": weight}, **options).q

    def errors(x):
        x = x.reshape(8, 3)
        miss = oracle.over("forward_kinematics", torch.tensor(x), frames=["tip"])[:, 0, :3, 3]
        miss = weight.numpy()[:, None] * (miss - target.numpy())
        miss *= np.sqrt(2 / (1 + np.hypot(1, np.linalg.norm(miss, axis=1, keepdims=True) / 0.02)))
        return np.concatenate(
            [miss, 0.1 * (x - rest.numpy()), 0.004 / DT * np.diff(x, axis=0)]
        ).ravel()

    best = least_squares(errors, q.numpy().ravel(), bounds=(-2.6, 2.6))
    assert (q == 2.6).any() and 0.5 * np.sum(errors(q.numpy()) ** 2) < 1.001 * best.cost
    assert_matches(q.flatten(), best.x, 5e-3)


def test_clips_broadcast_and_do_not_affect_each_other():
    truth = wave(40, 2, 3)
    target = points(ELBOW, truth)
    target[0, 0] += 0.05 * torch.randn(40, 3)  # it settles sooner than the rest
    result = rbd.solve_ik_trajectory(ELBOW, {"tip": target}, DT, truth[..., 0, :])
    assert result.q.shape == (2, 3, 40, 3) and result.success[1, :, 1:-1].all()
    assert_matches(result.q[1], truth[1], 2e-2)
    for k in ((0, 0), (1, 2)):
        alone = rbd.solve_ik_trajectory(ELBOW, {"tip": target[k].numpy()}, DT, truth[k][0].numpy())
        assert isinstance(alone.q, np.ndarray) and np.array_equal(alone.q, result.q[k])
    assert rbd.solve_ik_trajectory(ELBOW, {"tip": target[:0]}, DT).q.shape == (0, 3, 40, 3)
    assert rbd.solve_ik_trajectory(ELBOW, {"tip": target[1, 0, :1]}, DT).success.all()


def test_a_joint_without_limits_winds_on():
    model = rbd.load(PATH.read_text().replace('"j1" type="revolute"', '"j1" type="continuous"'))
    truth = wave(200) + DT * torch.arange(200)[:, None] * torch.tensor([1.5, 0, 0])
    with rbd.backend("torch"):
        q = rbd.solve_ik_trajectory(
            model, {"tip": points(model, truth)}, DT, truth[0], iterations=12
        ).q
    assert (q - truth).abs().max() < 0.05


@pytest.mark.parametrize("dtype", [torch.float32, DOUBLE])
def test_a_jump_becomes_a_centred_ramp_within_the_speed_limits(dtype):
    truth = torch.tensor([[-1, 0.4, 1.3]] * 30 + [[1, 0.4, 1.3]] * 30, dtype=dtype)
    limits = torch.tensor([[9.0], [2.0]])
    targets = {"tip": points(ELBOW, truth).expand(2, 60, 3)}
    q = rbd.solve_ik_trajectory(ELBOW, targets, DT, truth[0], max_velocity=limits).q
    fastest = (q.double().diff(dim=1).abs() / DT).amax((1, 2))
    assert (fastest <= torch.tensor([3, 2])).all() and (fastest > torch.tensor([2.9, 1.9])).all()
    assert (q[:, 29, 0] + q[:, 30, 0]).abs().max() < 0.2
    assert_matches(q[:, [0, -1]], truth[[0, -1]].expand(2, 2, 3), 2e-2)


@pytest.mark.parametrize("posture", [None, torch.tensor([0.5, 0, 2], dtype=DOUBLE)])
def test_frames_of_weight_zero_are_bridged_and_may_hold_nan(posture):
    truth, seen = wave(150), torch.ones(150, dtype=torch.bool)
    seen[:20] = seen[50:110] = seen[-15:] = False
    target = torch.where(seen[:, None], points(ELBOW, truth), torch.nan)
    options = {"weights": {"tip": seen}, "posture": posture}
    result = rbd.solve_ik_trajectory(ELBOW, {"tip": target}, DT, truth[20], **options)
    assert result.position_error.max() < 3e-3 and not result.error[~seen].any()
    line = result.q[49].lerp(result.q[110], torch.linspace(0, 1, 62, dtype=DOUBLE)[:, None])
    assert (result.q[49:111] - line).abs().max() < 0.1
    assert (result.q[:20] - result.q[20]).abs().max() < 0.1


def test_contacts_hold_still_above_the_floor(backend):
    truth, markers = walk(30)
    heights, mask = markers["link3"][:, 2], torch.zeros(30, dtype=torch.bool)
    mask[3:9] = mask[18:26] = True
    floor = float(heights.median())
    if backend == "fused":
        free = rbd.solve_ik_trajectory(WALKER, markers, DT)
        assert rbd.difference(WALKER, free.q, truth).abs().max() < 0.05
    result = rbd.solve_ik_trajectory(WALKER, markers, DT, contacts={"link3": mask}, floor=floor)
    oracle = Oracle(LEG, WALKER, add_base=True)
    foot = oracle.over("forward_kinematics", result.q, frames=["link3"])[:, 0, :3, 3]
    assert result.feasible.all() and floor <= foot[:, 2].min() < floor + 1e-3
    assert max(np.ptp(foot[3:9], axis=0).max(), np.ptp(foot[18:26], axis=0).max()) < 1e-4
    assert np.linalg.norm(foot[3] - foot[18]) > 0.02 and result.position_error.max() < 0.2


def test_a_contact_with_pose_targets_keeps_its_rotation():
    poses = rbd.forward_kinematics(WALKER, walk(8)[0], "link3")
    with rbd.backend("torch"):
        q = rbd.solve_ik_trajectory(WALKER, {"link3": poses[:, :3]}, DT, contacts={"link3": True}).q
    held = rbd.forward_kinematics(WALKER, q, "link3")
    assert (held - held[0]).abs().max() < 1e-4 < 0.05 < (poses - poses[0]).abs().max()


def test_a_floor_that_cannot_be_kept_is_reported():
    floor = torch.tensor([0.0, 0, 0, 2, 2, 2])
    with rbd.backend("torch"):
        result = rbd.solve_ik_trajectory(
            ELBOW, {"tip": points(ELBOW, wave(6))}, 1.0, floor={"tip": floor}
        )
    assert result.feasible.tolist() == [True] * 3 + [False] * 3 and not result.success[3:].any()


def test_loops_and_obstacles():
    model = rbd.load(FOUR_BAR).with_frame("tip", "crank", (0, 0, 0.1))
    angles = torch.linspace(0, 1.5, 20, dtype=DOUBLE)[:, None] * torch.tensor([1, 0, 0])
    shapes = collision.Shapes(["tip"], [[0.0, 0, 0]], [0.01])
    world = collision.World(collision.Spheres([[0.1, 0, 0]], 0.02))
    with rbd.backend("torch"):
        targets = {"tip": points(model, angles)}
        result = rbd.solve_ik_trajectory(
            model, targets, DT, angles[0], avoid=(shapes, world), iterations=24
        )
        assert result.feasible.all() and rbd.loop_error(model, result.q).abs().max() < 1e-4
        assert 0 < collision.distance(model, result.q, shapes, world).min() < 0.012
    assert result.position_error[:8].max() < 0.01


def test_huber_keeps_a_far_target_from_pulling_through_an_obstacle():
    shapes, q0 = collision.Shapes(["tip"], [[0.0, 0, 0]], [0.05]), wave(1)[0]
    world = collision.World(collision.Spheres([[0.0, 0, 3.3]], 2.7))
    targets = {"tip": torch.tensor([[0.05, 0, 5.0]] * 2, dtype=DOUBLE)}
    with rbd.backend("torch"):
        result = rbd.solve_ik_trajectory(ELBOW, targets, DT, q0, avoid=(shapes, world), huber=0.05)
        assert result.feasible.all()
        assert 0 < collision.distance(ELBOW, result.q, shapes, world).min() < 0.012


def test_gradients_match_finite_differences():
    truth = wave(6, 2)
    target = points(ELBOW, truth) + 0.01 * torch.randn(2, 6, 3)
    options = {"contacts": {"tip": torch.arange(6) > 3}, "floor": float(target[..., 2].median())}

    def solve(x):
        return rbd.solve_ik_trajectory(
            ELBOW, {"tip": x}, DT, truth[:, 0], iterations=4, **options
        ).q

    check_along_a_line(solve, target, 1e-7, 1e-5)


LINE = torch.ones(5, 3)
BAD = [
    ("dt must be positive", {"tip": LINE}, {"dt": 0}),
    ("one number of frames", {"tip": LINE[0]}, {}),
    ("one number of frames", {"tip": LINE, "l2": LINE[:4]}, {}),
    ("posture has shape", {"tip": LINE}, {"posture": torch.ones(4)}),
    ("holds NaN.*weight of zero", {"tip": LINE * torch.nan}, {}),
    ("one weight per frame", {"tip": LINE}, {"weights": {"tip": torch.ones(4)}}),
    ("may mean frames or axes", {"tip": LINE[:3]}, {"weights": {"tip": torch.ones(3)}}),
    ("does not broadcast", {"tip": LINE}, {"contacts": {"tip": torch.ones(4)}}),
    ("must hold booleans", {"tip": LINE}, {"contacts": {"tip": 0.5}}),
    ("No frame is named 'toe'", {"tip": LINE}, {"floor": {"toe": 0}}),
    ("there are none", {"tip": LINE}, {"floor": 0.0}),
    ("q0 .* a whole clip", {"tip": LINE}, {"q0": LINE}),
    ("posture .* a whole clip", {"tip": LINE}, {"posture": LINE}),
    ("smoothness must be", {"tip": LINE}, {"smoothness": -1}),
    ("max_velocity is negative", {"tip": LINE}, {"max_velocity": -1}),
]


@pytest.mark.parametrize(("words", "targets", "options"), BAD, ids=[case[0] for case in BAD])
def test_bad_arguments(words, targets, options):
    with pytest.raises(rbd.ArgumentError, match=words):
        rbd.solve_ik_trajectory(ELBOW, targets, **{"dt": DT} | options)
