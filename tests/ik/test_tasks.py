"""Postures, the centre of mass, relative and soft targets, loops and collisions."""

import mujoco
import numpy as np
import pinocchio as pin
import pytest
import torch
from scipy.optimize import least_squares, minimize

import torchrbd as rbd
from torchrbd import collision

from support.compare import assert_matches
from support.differential import check_along_a_line
from support.mechanisms import CRANK_AND_ROD, FOUR_BAR
from support.motion import robot
from support.obstacles import (
    TWO_ARMS,
    centers_by_pinocchio,
    distances_by_coal,
    random_world,
    two_arms,
)
from support.oracle import Oracle
from support.robots import CASES, chain_urdf, urdf_tree

DOUBLE = torch.float64
TIGHT = {"position_tolerance": 1e-9, "rotation_tolerance": 1e-9}
FOUR = rbd.load(chain_urdf(4))
ORACLE = Oracle(chain_urdf(4), FOUR)
ELBOW = rbd.load(CASES / "calls/stuck_straight.urdf")
BALL = collision.Shapes(["tip"], [[0.0, 0, 0]], [0.05])


def position(q, frame="link4"):
    return ORACLE.forward_kinematics(np.asarray(q), [frame])[0][:3, 3]


def points(q, frame="link4"):
    return torch.tensor(np.array([position(x, frame) for x in q]))


def test_a_posture_uses_the_freedom_that_the_target_leaves(backend):
    q0, posture = 0.8 * FOUR.sample(2, 6, dtype=DOUBLE)
    posture[:2] *= 3  # beyond the limits
    target, weight = points(q0), torch.tensor([1, 2, 0.5, 1.5], dtype=DOUBLE)
    options = {"posture": posture, "posture_weight": weight, "soft_iterations": 100, **TIGHT}
    result = rbd.solve_ik(FOUR, {"link4": target}, q0, **options)
    assert result.success.all() and (result.q - q0).abs().amax(-1).median() > 0.05
    for q, rest, point in zip(result.q.numpy(), posture.numpy(), target.numpy(), strict=True):
        best = minimize(
            lambda x, rest=rest: np.sum((weight.numpy() * (x - rest)) ** 2),
            q,
            bounds=[(-2, 2)] * 4,
            constraints={"type": "eq", "fun": lambda x, point=point: position(x) - point},
            options={"ftol": 1e-13},
        )
        assert_matches(q, best.x, 1e-4)


def test_no_weight_of_a_posture_costs_a_success():
    q0, posture = FOUR.sample(2, 200)
    weight = torch.logspace(-3, 3, 200)[:, None]
    targets = {"link4": points(q0.double()).float()}
    result = rbd.solve_ik(FOUR, targets, q0, posture=posture, posture_weight=weight, restarts=0)
    gain = (q0 - posture).norm(dim=-1) - (result.q - posture).norm(dim=-1)
    assert result.success.all() and gain.min() > -1e-4 and gain.mean() > 0.05


def test_a_missed_target_trades_its_distance_against_the_posture():
    target, posture = 3 * torch.randn(4, 3, dtype=DOUBLE), 0.5 * FOUR.sample(4, dtype=DOUBLE)
    options = {"posture": posture, "posture_weight": 0.5, "soft_iterations": 100, **TIGHT}
    result = rbd.solve_ik(FOUR, {"link4": target}, **options)
    assert not result.success.any()
    for q, rest, point in zip(result.q.numpy(), posture.numpy(), target.numpy(), strict=True):

        def cost(x, rest=rest, point=point):
            return np.linalg.norm(position(x) - point) + 0.5 * np.sum((0.5 * (x - rest)) ** 2)

        assert cost(q) <= minimize(cost, q, bounds=[(-2, 2)] * 4, tol=1e-12).fun + 1e-9


def test_soft_targets_alone_are_weighted_least_squares():
    targets = {"link2": torch.tensor([0.3, 0.1, 0.2]).double(), "link4": torch.ones(3).double()}
    options = {"soft": targets, "weights": {"link2": 2}, "soft_iterations": 200, **TIGHT}
    with rbd.backend("torch"):
        result = rbd.solve_ik(
            FOUR, targets, posture=FOUR.neutral().double(), posture_weight=0.2, **options
        )

    def errors(x):
        near, far = (position(x, name) - point.numpy() for name, point in targets.items())
        return np.r_[2 * near, far, 0.2 * x]

    best = least_squares(
        errors, result.q.numpy(), bounds=(-2, 2), xtol=1e-14, ftol=1e-14, gtol=1e-14
    )
    assert result.success and result.position_error > 0.1
    assert_matches(result.q, best.x, 1e-5)


def test_a_posture_turns_a_ball_joint_and_leaves_a_floating_base():
    for kind, kept in (("ball", 0), ("floating", 7)):
        model, _ = robot(kind, "mujoco")
        q0, posture = model.sample(2, 3, dtype=DOUBLE)
        with rbd.backend("torch"):
            q = rbd.solve_ik(model, {}, q0, posture=posture, **TIGHT).q
        posture[:, :kept] = q0[:, :kept]
        assert rbd.difference(model, q, posture).abs().max() < 1e-6


def test_the_centre_of_mass_with_a_relative_target(backend):
    model = rbd.load(TWO_ARMS, floating_base=True)
    oracle = Oracle(TWO_ARMS, model, add_base=True)

    def by_pinocchio(q):
        com = [pin.centerOfMass(oracle.pin, oracle.data, oracle.q(x)).copy() for x in q.numpy()]
        hand, other = oracle.over("forward_kinematics", q, frames=["link3", "link5"]).swapaxes(0, 1)
        return torch.tensor(np.array(com)), torch.tensor(np.linalg.inv(other) @ hand)

    com, grip = by_pinocchio(model.sample(6, dtype=DOUBLE))
    options = {"relative_to": "link5", "com": com, "weights": {"com": [1, 1, 0]}, **TIGHT}
    result = rbd.solve_ik(model, {"link3": grip}, **options)
    reached, held = by_pinocchio(result.q)
    assert result.success.all()
    assert_matches(reached[:, :2], com[:, :2], 1e-8)
    assert_matches(held, grip, 1e-8)


def opening(xml, q):
    """By MuJoCo."""
    peer = mujoco.MjModel.from_xml_string(xml)
    data, gaps = mujoco.MjData(peer), []
    for data.qpos[:] in q.numpy():
        mujoco.mj_forward(peer, data)
        gaps.append(np.abs(data.efc_pos[: data.ne]).max())
    return np.array(gaps)


def test_loops_close_even_where_the_target_is_missed(backend):
    model = rbd.load(FOUR_BAR).with_frame("tip", "rocker", (0, 0, 0.25))
    goal = rbd.close_loops(model, torch.tensor([[0.8, 0, 0]], dtype=DOUBLE), "motor").q
    near = rbd.forward_kinematics(model, goal, "tip")[0, :3, 3]
    # The rocker alone could reach the second, but the crank is too short.
    targets = {"tip": torch.stack([near, torch.tensor([0.55, 0, 0], dtype=DOUBLE)])}
    result = rbd.solve_ik(model, targets, restarts=1, iterations=15)
    assert result.success.tolist() == [True, False] and opening(FOUR_BAR, result.q).max() < 1e-4
    cranks = torch.linspace(0, 2, 400, dtype=DOUBLE)[:, None] * torch.tensor([1, 0, 0])
    with rbd.backend("torch"):
        swept = rbd.forward_kinematics(model, rbd.close_loops(model, cranks, "motor").q, "tip")
        cut = rbd.solve_ik(model, targets, loops=False, restarts=0)
    assert (
        result.position_error[1] < (swept[:, :3, 3] - targets["tip"][1]).norm(dim=-1).min() + 1e-4
    )
    assert cut.success.all() and opening(FOUR_BAR, cut.q).min() > 1e-2


def test_a_loop_through_a_ball_joint_on_a_floating_base():
    model = rbd.load(CRANK_AND_ROD, convention="mujoco")
    with rbd.backend("torch"):
        goal = rbd.close_loops(
            model, model.neutral(4, dtype=DOUBLE) + 0.1 * torch.randn(4, model.nq)
        ).q
        poses = rbd.forward_kinematics(model, goal, ["shin", "toe"])
        result = rbd.solve_ik(model, {"shin": poses[:, 0], "toe": poses[:, 1, :3, 3]}, restarts=0)
    assert result.success.all() and opening(CRANK_AND_ROD, result.q).max() < 1e-4


def test_answers_keep_their_margins_by_coal(backend):
    model, shapes = two_arms()
    count = 40 if backend == "fused" else 6
    world = collision.World(random_world(count, 3, scale=0.4).obstacles[0])
    q0, goals = model.sample(count, dtype=DOUBLE), model.sample(200, count, dtype=DOUBLE)
    with rbd.backend("torch"):
        room = collision.distance(model, goals, shapes, world) - 0.02
        room = room.minimum(collision.self_distance(model, goals, shapes) - 0.01)
    goal = goals[(room - 0.005).abs().argmin(0), torch.arange(count)]
    target = rbd.forward_kinematics(model, goal, "link3")[:, :3, 3]
    options = {"margin": 0.02, "self_margin": 0.01, "restarts": 28 * (backend == "fused")}
    options |= {} if backend == "fused" else {"iterations": 2, "soft_iterations": 1}
    start = q0 if backend == "fused" else goal + 0.1 * q0
    result = rbd.solve_ik(model, {"link3": target}, start, avoid=(shapes, world), **options)
    centers = centers_by_pinocchio(TWO_ARMS, model, result.q, shapes)
    assert result.success[room.amax(0) > 0.005].double().mean() > 0.8
    for k in result.success.nonzero()[:, 0]:
        outside, own = distances_by_coal(centers[k], shapes, world[k])
        assert outside.min() > 0.02 and own.min() > 0.01


def test_a_miss_from_a_free_start_stays_free():
    (model, shapes), count = two_arms(), 300
    world = collision.World(random_world(count, 3, scale=0.4).obstacles[0])
    q0, target = model.sample(count, dtype=DOUBLE), 0.3 * torch.randn(count, 3, dtype=DOUBLE)
    options = {"avoid": (shapes, world), "margin": 0.02, "self_margin": 0.01, "iterations": 1}
    result = rbd.solve_ik(model, {"link3": target}, q0, restarts=12, **options)
    with rbd.backend("torch"):
        q = torch.stack([q0, result.q])
        room = collision.distance(model, q, shapes, world) - 0.02
        before, after = room.minimum(collision.self_distance(model, q, shapes) - 0.01)
    assert result.feasible[before > 1e-3].all() and not result.success[before > 1e-3].all()
    assert (after[result.feasible] > 0).all() and not result.feasible.all()


def table(kind):
    """All that lies below z = 0.3, for x > 0.2."""
    pose = torch.eye(4, dtype=DOUBLE)
    if kind == "box":
        pose[:3, 3] = torch.tensor([0.7, 0, -0.2])
        return collision.Boxes(pose[None], torch.ones(1, 3, dtype=DOUBLE))
    pose[:3, 3] = torch.tensor([0.2, -0.5, 0.3])
    if kind == "grid":
        return collision.Grid(torch.tensor([0.0, 1], dtype=DOUBLE).repeat(2, 2, 1), 1.0, pose)
    return collision.HeightField(torch.zeros(2, 2, dtype=DOUBLE), 1.0, pose)


@pytest.mark.parametrize("kind", ["box", "height field"])
def test_a_hand_that_is_sent_into_a_table_slides_on_it(kind):
    avoid, q = (BALL, collision.World(table(kind))), torch.tensor([0, 0.3, 1.5], dtype=DOUBLE)
    for height in torch.linspace(0.45, 0.2, 6).tolist():
        target = torch.tensor([0.4, 0.45 - height, height], dtype=DOUBLE)
        result = rbd.solve_ik(ELBOW, {"tip": target}, q, avoid=avoid, margin=0.01, restarts=0)
        q, reached = result.q, rbd.forward_kinematics(ELBOW, result.q, "tip")[:3, 3]
        assert result.success == (height > 0.36) and reached[2] > 0.36
        assert_matches(reached, [0.4, 0.45 - height, max(height, 0.36)], 5e-4)


def test_a_hand_comes_to_rest_on_an_obstacle():
    world = collision.World(table("box"))
    q, targets = torch.tensor([0, 0.3, 1.0], dtype=DOUBLE), torch.rand(256, 3, dtype=DOUBLE)
    targets = targets * torch.tensor([0.6, 0.8, 0.7]) + torch.tensor([0.25, -0.4, -0.45])
    options = {"avoid": (BALL, world), "restarts": 0, "max_step": 0.2, "soft_iterations": 1}
    errors = []
    for _ in range(80):
        result = rbd.solve_ik(ELBOW, {"tip": targets}, q, **options)
        before, q, errors = q, result.q, [*errors, result.error]
    assert torch.stack(errors).diff(dim=0).max() < 1e-4
    assert ((q - before).abs().amax(-1) < 5e-3).sum() > 250
    assert collision.distance(ELBOW, q, BALL, world).min() > 0


@pytest.mark.parametrize("kind", ["height field", "grid"])
def test_tables_serve_restarts_gradients_and_clips(kind):
    avoid, q0 = (BALL, collision.World(table(kind))), torch.tensor([0, 0.3, 1.5], dtype=DOUBLE)
    target = torch.tensor([[0.4, 0.1, 0.34]] * 2, dtype=DOUBLE, requires_grad=True)
    with rbd.backend("torch"):
        found = rbd.solve_ik(ELBOW, {"tip": target}, q0, avoid=avoid, restarts=1, iterations=2)
        clip = rbd.solve_ik_trajectory(ELBOW, {"tip": target}, 1, q0, avoid=avoid, iterations=9)
        heights = rbd.forward_kinematics(ELBOW, torch.stack([found.q, clip.q]), "tip")[..., 2, 3]
    assert (heights > 0.35).all() and (heights < 0.36).all()
    assert torch.autograd.grad(heights[0].sum(), target)[0].abs().max() < 1e-3


def test_gradients_on_an_obstacle_reach_the_target_and_the_obstacle():
    q0, box = torch.tensor([0, 0.3, 1.5], dtype=DOUBLE), table("box")
    target, size = torch.tensor([0.4, 0.1, 0.2], dtype=DOUBLE), box.size.clone()

    def reached(target, size):
        world = collision.World(collision.Boxes(box.pose, size))
        q = rbd.solve_ik(ELBOW, {"tip": target}, q0, avoid=(BALL, world), margin=0.01, restarts=0).q
        return rbd.forward_kinematics(ELBOW, q, "tip")[:3, 3]

    with rbd.backend("torch"):
        by_target, by_size = torch.autograd.functional.jacobian(reached, (target, size))
    assert_matches(by_target, np.diag([1.0, 1, 0]), 1e-4)
    assert_matches(by_size[:, 0], np.diag([0, 0, 0.5]), 1e-4)


@pytest.mark.parametrize("varied", ["target", "posture", "posture_weight"])
def test_gradients_with_a_posture(varied):
    q0, posture = 0.6 * FOUR.sample(2, 8, dtype=DOUBLE)
    target = points(q0) + 3 * (torch.arange(8) > 4)[:, None]
    given = {
        "target": target,
        "posture": posture,
        "posture_weight": 0.3 + torch.rand(8, 4).double(),
    }

    def solve(target, start, **options):
        return rbd.solve_ik(
            FOUR, {"link4": target}, start, restarts=0, soft_iterations=300, **options, **TIGHT
        )

    found = solve(start=q0, **given)
    assert found.success.tolist() == [True] * 5 + [False] * 3
    check_along_a_line(
        lambda x: solve(start=found.q, **given | {varied: x}).q, given[varied], 1e-4, 2e-3
    )


def test_tracking_inside_fuse_gives_the_same_values_and_gradients(backend):
    q0 = torch.tensor([0.2, 0.3, 1.5], dtype=DOUBLE) + 0.1 * torch.randn(5, 3, dtype=DOUBLE)
    target = rbd.forward_kinematics(ELBOW, q0 + 0.02, "tip")[:, :3, 3].clone()
    target[3], target[4] = 5.0, torch.nan
    target.requires_grad_()

    def track(target, q):
        return rbd.solve_ik(ELBOW, {"tip": target}, q, restarts=0, max_step=0.1, iterations=4)

    inside, outside = rbd.fuse(track)(target, q0), track(target[:4], q0[:4])
    assert inside.success.tolist() == [True] * 3 + [False] * 2 and torch.equal(inside.q[4], q0[4])
    assert_matches(inside.q[:4], outside.q, 1e-9)
    fused, plain = (torch.autograd.grad(x.q[:4].sum(), target)[0] for x in (inside, outside))
    assert_matches(fused[:3], plain[:3], 1e-8)
    assert not fused[3].any()
    with pytest.raises((rbd.ArgumentError, rbd.TraceError), match="needs restarts=0"):
        rbd.fuse(lambda x: rbd.solve_ik(ELBOW, {"tip": x}).q)(target)


def test_inside_vmap_a_soft_task_gives_no_wrong_gradient():
    target, rest = torch.tensor([[0.3, 0.1, 0.5]], requires_grad=True), torch.ones(3)
    with rbd.backend("torch"):
        q = torch.vmap(lambda x: rbd.solve_ik(ELBOW, {"tip": x}, rest, posture=rest, restarts=0).q)(
            target
        )
    assert q.isfinite().all() and torch.autograd.grad(q.sum(), target)[0].isnan().all()


def test_restarts_keep_the_limbs_that_have_succeeded():
    limbs = [(5 * k + j if j else 0, "revolute") for k in range(4) for j in range(5)]
    model, tips = rbd.load(urdf_tree(limbs)), [f"link{5 * k + 5}" for k in range(4)]
    q0, goals = model.sample(2, 30)
    with rbd.backend("torch"):
        targets = dict(zip(tips, rbd.forward_kinematics(model, goals, tips).unbind(1), strict=True))
        result = rbd.solve_ik(model, targets, q0, iterations=8, restarts=28)
    assert result.success.float().mean() > 0.6  # 0.4 if each restart begins anew


POINT = {"link4": torch.ones(3)}
BAD = [
    ("soft names 'lnik4'", {"soft": "lnik4"}),
    ("weights names 'com'", {"weights": {"com": 1}}),
    ("relative_to names 'link1'", {"relative_to": {"link1": "link0"}}),
    ("No frame is named 'lnik0'", {"relative_to": "lnik0"}),
    ("com target has shape", {"com": torch.ones(2)}),
    ("posture has shape", {"posture": torch.ones(3)}),
    ("posture holds NaN", {"posture": torch.full((4,), torch.nan)}),
    ("posture_weight is negative", {"posture": torch.ones(4), "posture_weight": -1}),
    (
        "no independent joint is named 'jiont1'",
        {"posture": torch.ones(4), "posture_weight": {"jiont1": 1}},
    ),
    ("needs one", {"max_step": 0.1}),
    ("max_step is negative", {"max_step": -0.1, "q0": torch.ones(4)}),
    ("one per entry of v", {"max_step": [1, 2], "q0": torch.ones(4)}),
    ("need avoid", {"margin": 0.1}),
    ("Use self_margin", {"margin": 0.1, "avoid": BALL}),
    ("needs a posture", {"posture_weight": 0.1}),
    ("shapes must come from", {"avoid": (collision.World(), BALL)}),
    ("loops must be True or False", {"loops": "pin"}),
]


@pytest.mark.parametrize(("words", "options"), BAD, ids=[case[0] for case in BAD])
def test_bad_arguments(words, options):
    with rbd.backend("torch"), pytest.raises(rbd.ArgumentError, match=words):
        rbd.solve_ik(FOUR, POINT, iterations=1, **options)
