"""Closed loops, against Pinocchio's constraintDynamics and MuJoCo's equality constraints."""

import math
import pickle
import runpy
from pathlib import Path

import mujoco
import numpy as np
import pytest
import torch

import torchrbd as rbd

from support import mujoco_oracle as oracle
from support.compare import assert_matches, random_state
from support.mechanisms import (
    CALLS,
    CRANK_AND_ROD,
    FOUR_BAR,
    SPRUNG_FOUR_BAR,
    TENDONS,
    delta,
    tangle,
)
from support.robots import MENAGERIE, ROOT

pytestmark = pytest.mark.filterwarnings("error::torchrbd.errors.ModelWarning")
BENCHMARK = runpy.run_path(ROOT / "benchmarks/loops.py")
Peer, closed_states = BENCHMARK["Peer"], BENCHMARK["closed_states"]
EQUALITIES = {
    "connect": '<connect body1="b3" body2="b5" anchor="0.1 0.2 -0.1"/>',
    "weld": '<weld body1="b3" body2="b5" anchor="0.1 0.2 -0.1"/>',
    "weld to a pose": '<weld body1="b4" anchor="0.1 0 0.2" relpose="0.1 -0.1 0 0.9 0.2 0.1 -0.3"/>',
    "sites": '<connect site1="s0" site2="s4"/><weld site1="s2" site2="s5" active="false"/>',
    "welded sites": '<weld site1="s2" site2="s5"/>',
    "couplings": '<joint joint1="a" joint2="f" polycoef="0.1 0.5 0.3 -0.2 0.1"/><joint joint1="b"/>'
    '<tendon tendon1="rope" tendon2="string" polycoef="0.05 0.7 0.4"/>',
}


@pytest.fixture(autouse=True)
def without_compiling():
    with rbd.backend("torch"):
        yield


def times(matrix, vector):
    return (matrix @ vector[..., None])[..., 0]


def tangled(*names):
    return tangle(f"{TENDONS}<equality>{''.join(EQUALITIES[x] for x in names)}</equality>")


def rate(function, model, q, v, step=1e-5):
    ahead, behind = (function(rbd.integrate(model, q, x * v)) for x in (step, -step))
    return (ahead - behind) / (2 * step)


def check_against_pinocchio(model, frames=()):
    q, v, tau = closed_states(model, 3)
    if frames:
        rows = [rbd.loop_jacobian(model, q), rbd.jacobian(model, q, frames)[:, :, :3].flatten(1, 2)]
        v = v - times(torch.linalg.pinv(torch.cat(rows, 1), 1e-10) @ torch.cat(rows, 1), v)
    a, forces, *contacts = rbd.loop_dynamics(model, q, v, tau, frames or None)
    pushed = BENCHMARK["with_coupling_forces"](model, q, tau, forces)
    states = zip(q.numpy(), v.numpy(), pushed.numpy(), strict=True)
    assert_matches(a, Peer(model, frames).accelerations(states, np.empty(a.shape)), 1e-9)
    wrenches = dict(zip(frames, contacts[0].unbind(1), strict=True)) if frames else None
    on_joints = tau + times(rbd.loop_jacobian(model, q).mT, forces)
    assert_matches(rbd.rnea(model, q, v, a, wrenches), on_joints, 1e-10)


def test_a_four_bar_matches_pinocchio(without_compiling, backend):
    check_against_pinocchio(rbd.load(FOUR_BAR, convention="pinocchio"))


@pytest.mark.parametrize(
    ("text", "frames"),
    [(delta(), []), (tangled("weld"), []), (CRANK_AND_ROD, ["toe"])],
    ids=["delta", "weld", "contact"],
)
def test_other_mechanisms_match_pinocchio(text, frames):
    check_against_pinocchio(rbd.load(text, convention="pinocchio"), frames)


@pytest.mark.skipif(not MENAGERIE, reason="MUJOCO_MENAGERIE does not name a checkout")
@pytest.mark.parametrize("file", ["agility_cassie/cassie.xml", "robotiq_2f85/2f85.xml"])
def test_menagerie_matches_pinocchio(file):
    check_against_pinocchio(rbd.load(Path(MENAGERIE, file), convention="pinocchio"))


@pytest.mark.parametrize("name", EQUALITIES)
def test_equalities_are_mujocos_but_rigid(name):
    model, engine = rbd.load(tangled(name)), mujoco.MjModel.from_xml_string(tangled(name))
    engine.opt.jacobian = mujoco.mjtJacobian.mjJAC_DENSE
    q, v, tau = (x[0] for x in closed_states(model, 1))

    def rows(q):
        data = oracle.at(engine, q)
        return torch.tensor(data.efc_J.reshape(-1, engine.nv)[: data.ne])

    data, J = oracle.at(engine, q, v), rows(q)
    assert (
        data.ne == len(rbd.loop_error(model, q)) and np.abs(data.efc_pos[: data.ne]).max() < 1e-12
    )
    assert (J @ v).abs().max() < 1e-12
    free = torch.tensor(oracle.acceleration(engine, data, tau.numpy()))
    response = torch.linalg.solve(torch.tensor(oracle.mass_matrix(engine, data)), J.T)
    expected = free - response @ torch.linalg.solve(
        J @ response, J @ free + rate(rows, model, q, v) @ v
    )
    assert_matches(rbd.loop_dynamics(model, q, v, tau)[0], expected, 1e-9)


@pytest.mark.parametrize(
    ("kind", "convention"),
    [
        ("point", "mujoco"),
        ("6d", "pinocchio"),
        ("revolute", "isaaclab3"),
        ("prismatic", "isaaclab2"),
    ],
)
def test_open_loops_follow_baumgartes_equation(kind, convention):
    model = rbd.load(tangled("couplings"), convention=convention, joint_order=list("fedcba"))
    model = model.with_loop("s3", "s5", kind, name="new")
    (q, v, tau), kd = random_state(model, 3), torch.tensor([0.0, 2.0, 5.0]).double()
    error, J = rbd.loop_error(model, q), rbd.loop_jacobian(model, q)
    assert model.loop_rows["new"] == slice(3, 3 + {"point": 3, "6d": 6}.get(kind, 5))
    assert_matches(times(J, v), rate(lambda q: rbd.loop_error(model, q), model, q, v), 1e-8)
    a, _ = rbd.loop_dynamics(model, q, v, tau, kp=30.0, kd=kd)
    drift = times(rate(lambda q: rbd.loop_jacobian(model, q), model, q, v), v)
    assert_matches(times(J, a) + drift, -30 * error - kd[:, None] * times(J, v), 1e-8)


@pytest.mark.parametrize(("kind", "free"), [("revolute", 5), ("prismatic", 2)])
def test_a_revolute_or_prismatic_loop_leaves_one_motion(kind, free):
    model = rbd.load(tangle("")).with_loop("s3", "s4", kind)
    q, v, _ = closed_states(model, 2)
    relative = times(rbd.jacobian(model, q, "s4", "local", relative_to="s3"), v)
    assert (relative.abs() > 1e-10).tolist() == [[row == free for row in range(6)]] * 2


def test_redundant_loops_share_their_load():
    again = '<connect body1="coupler" body2="rocker" anchor="0.3 0 0.15"/></equality>'
    twice = FOUR_BAR.replace("</equality>", again)
    state = closed_states(once := rbd.load(FOUR_BAR), 3)
    a, forces = rbd.loop_dynamics(once, *state)
    got = rbd.loop_dynamics(rbd.load(twice), *state)
    assert_matches(torch.cat(got, 1), torch.cat([a, forces / 2, forces / 2], 1))


def test_two_points_make_a_hinge():
    tree, tip = rbd.load(tangle("")), [0, 0, 0.2]
    pinned = tree.with_frame("p3", "s3", tip).with_frame("p4", "s4", tip)
    hinged = tree.with_loop("s3", "s4", "revolute")
    pinned = pinned.with_loop("s3", "s4").with_loop("p3", "p4")
    q = rbd.close_loops(pinned, tree.neutral(dtype=torch.float64)).q
    v = rbd.project_velocity(pinned, q, torch.randn(tree.nv).double())
    assert_matches(*(rbd.loop_dynamics(x, q, v, v)[0] for x in (pinned, hinged)), 1e-10)


def test_a_replaced_origin_can_tilt_a_linkage_out_of_its_plane():
    text = FOUR_BAR.replace('pos="0.3 0 0"', 'pos="0.3 0 0" euler="0 0 30"')
    tilted, flat = rbd.load(text), rbd.load(FOUR_BAR)
    state = random_state(flat, 2)
    got = rbd.loop_dynamics(flat.replace(origin=tilted.origin), *state)
    assert_matches(torch.cat(got, 1), torch.cat(rbd.loop_dynamics(tilted, *state), 1), 1e-9)


def test_the_forces_are_minus_pinocchios():
    model = rbd.load(CRANK_AND_ROD, convention="pinocchio")
    state, peer = closed_states(model, 1), Peer(model, ())
    peer.accelerations([[x[0].numpy() for x in state]], np.empty((1, model.nv)))
    assert_matches(rbd.loop_dynamics(model, *state)[1][0], -peer.data.lambda_c, 1e-9)


def test_the_motors_accelerations_are_completed_or_refused():
    model = rbd.load(FOUR_BAR)
    q, v, tau = closed_states(model, 3)
    a, only_motor = rbd.loop_dynamics(model, q, v, tau)[0], torch.tensor([1, 0, 0])
    assert_matches(rbd.project_acceleration(model, q, v, a * only_motor, "motor"), a, 1e-10)
    assert rbd.project_acceleration(model, q, v, a * only_motor, ["motor", "pivot"]).isnan().all()
    a[1] *= only_motor
    found = rbd.loop_inverse_dynamics(model, q, v, a, "motor")
    assert found.isnan().tolist() == [[False] * 3, [True] * 3, [False] * 3]


def test_a_hopeless_kernel_is_not_traced(monkeypatch):
    pins = '<connect body1="coupler" body2="rocker" anchor="0.3 0 0.15"/>' * 300
    model, zero = rbd.load(FOUR_BAR.replace("</equality>", pins + "</equality>")), torch.zeros(3)
    monkeypatch.setattr("torchrbd.api.operation_program.trace", None)
    with rbd.backend("fused"), pytest.raises(rbd.BackendError, match="operations per sample"):
        rbd.project_velocity(model.replace(origin=model.origin), zero, zero)


def test_an_actuator_is_not_taken_for_a_joint():
    model, q = rbd.load(SPRUNG_FOUR_BAR), torch.zeros(3)
    with pytest.raises(rbd.ArgumentError, match="an actuator: give its joint, 'motor'"):
        rbd.loop_inverse_dynamics(model, q, q, q, "servo")
    with pytest.raises(rbd.ArgumentError, match="an actuator, and it does not act on a joint"):
        rbd.close_loops(model, q, "winch")


def rocker_angle(motor, branch):
    """Where the circles about the crank's tip and the rocker's pivot meet."""
    x, z = 0.1 * motor.sin() - 0.3, 0.1 * motor.cos()
    reach = torch.hypot(x, z)
    return torch.atan2(x, z) + branch * torch.acos((reach**2 + 0.25**2 - 0.1125) / (0.5 * reach))


@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float64, 1e-10), (torch.float32, 1e-5)])
def test_assembly_keeps_the_fixed_joint_and_the_branch(
    dtype, tolerance, without_compiling, backend
):
    model, motor = rbd.load(SPRUNG_FOUR_BAR), torch.linspace(-3, 3, 20, dtype=torch.float64)
    rocker = rocker_angle(motor, torch.tensor([[1], [-1]]))
    across = 0.3 + 0.25 * rocker.sin() - 0.1 * motor.sin(), 0.25 * rocker.cos() - 0.1 * motor.cos()
    elbow = torch.atan2(*across) - math.atan2(0.3, 0.15) - motor
    exact = torch.stack([motor.expand(2, -1), elbow, rocker], -1)
    q0 = (exact + torch.tensor([0, 1.0, 1.0]) * (torch.rand_like(exact) - 0.5)).to(dtype)
    found = rbd.close_loops(model, q0, fixed=["motor"])
    assert found.success.all() and torch.equal(found.q[..., 0], q0[..., 0])
    assert rbd.loop_error(model, found.q).abs().max() <= tolerance >= found.error.max()
    assert_matches(found.q, exact, tolerance)


def test_a_free_mechanism_moves_as_little_as_it_can():
    model = rbd.load(tangled("weld", "couplings"))
    q0 = rbd.integrate(model, model.neutral(), 0.15 * torch.randn(3, model.nv)).double()
    found = rbd.close_loops(model, q0, "d")
    assert found.success.all()
    moved = rbd.difference(model, found.q, q0)
    assert rbd.project_velocity(model, found.q, moved, "d").abs().max() < 1e-8 < moved.abs().max()


def test_failure_is_reported_without_nan(without_compiling, backend):
    model = rbd.load(SPRUNG_FOUR_BAR)
    origin = model.origin.repeat(2, 1, 1, 1)
    origin[1, 3, 0, 3] = 2.0  # out of reach
    q0 = torch.full((2, 3), 0.1, dtype=torch.float64)
    if backend == "torch":  # the same graph, without the time to compile its derivative
        q0.requires_grad_(), origin.requires_grad_()
    found = rbd.close_loops(model.replace(origin=origin), q0, "motor")
    assert found.success.tolist() == [True, False] and found.q.isfinite().all()
    assert found.error[1] > 0.5
    if backend == "torch":
        by_q, by_origin = torch.autograd.grad(found.q.sum(), (q0, origin))
        assert by_q[1].tolist() == [1, 0, 0] and not by_origin[1].any() and by_origin[0].any()


def test_assembly_leaves_a_start_with_all_links_in_line():
    model = rbd.load(FOUR_BAR)
    q0 = torch.tensor([math.pi / 2, -math.atan2(0.3, 0.15), math.pi / 2], dtype=torch.float64)
    assert rbd.close_loops(model, q0, "motor").success
    assert not rbd.close_loops(model, q0, model.joint_names).success


def test_implicit_gradients_are_the_transmission_ratio(without_compiling, backend):
    model, q0 = rbd.load(SPRUNG_FOUR_BAR), 0.3 * torch.randn(4, 3).double()
    q = rbd.close_loops(model, q0.requires_grad_(), ["motor"]).q
    (got,), (expected,) = (
        torch.autograd.grad(x.sum(), q0) for x in (q[:, 2], rocker_angle(q0[:, 0], 1))
    )
    assert_matches(got, expected, 1e-10)


@pytest.mark.parametrize(
    ("text", "fixed"),
    [(CRANK_AND_ROD, "motor"), (tangled("weld", "couplings"), ())],
    ids=["rod", "tangle"],
)
def test_implicit_gradients_where_the_mechanism_stays_free(text, fixed):
    model = rbd.load(text, convention="pinocchio")
    step = 0.1 * torch.randn(model.nv).double()
    inputs = [
        step.requires_grad_(),
        torch.zeros(len(model.link_names), 3).double().requires_grad_(),
    ]

    def closed(step, shifts):
        origin = model.origin + torch.nn.functional.pad(shifts[..., None], (3, 0, 0, 1))
        q0 = rbd.integrate(model, model.neutral(dtype=step.dtype), step)
        return rbd.close_loops(model.replace(origin=origin), q0, fixed).q

    assert torch.autograd.gradcheck(closed, inputs, fast_mode=True, rtol=1e-6, atol=1e-8)
    if fixed:
        assert torch.autograd.gradgradcheck(closed, inputs, fast_mode=True)


def test_projection_keeps_fixed_speeds_or_says_that_it_cannot():
    model = rbd.load(FOUR_BAR)
    q, v = closed_states(model, 3)[0], torch.randn(3, 3).double()
    J, kept = rbd.loop_jacobian(model, q), rbd.project_velocity(model, q, v, "motor")
    assert_matches(rbd.project_velocity(model, q, v), v - times(torch.linalg.pinv(J, 1e-10) @ J, v))
    assert torch.equal(kept[:, 0], v[:, 0]) and times(J, kept).abs().max() < 1e-14
    assert rbd.project_velocity(model, q, v, ["motor", "pivot"]).isnan().all()


@pytest.mark.parametrize("motors", [["motor"], ["motor", "pivot"], []])
def test_motor_torques_give_the_motion(motors):
    model = rbd.load(FOUR_BAR)
    q, v, tau = closed_states(model, 3)
    push = {"coupler": torch.randn(6).double()}
    a, _ = rbd.loop_dynamics(model, q, v, tau, wrenches=push)
    found = rbd.loop_inverse_dynamics(model, q, v, a, motors, push)
    assert_matches(rbd.loop_dynamics(model, q, v, found, wrenches=push)[0], a, 1e-10)
    # With one freedom, the least torques are in proportion to the motors' speeds.
    speeds = v * torch.tensor([name in (motors or name) for name in model.joint_names])
    power = (tau * v).sum(1, keepdim=True)
    assert_matches(found, speeds * power / speeds.square().sum(1, keepdim=True), 1e-10)


@pytest.mark.parametrize("call", CALLS.values(), ids=CALLS)
def test_any_leading_dimensions_numpy_float32_and_gradients(call):
    model = rbd.load(SPRUNG_FOUR_BAR)
    q, v = 0.3 * torch.randn(2, 2, 1, 3).double()
    expected = call(model, q, v)
    assert_matches(call(model, q[1, 0], v[1, 0]), expected[1, 0])
    assert call(model, q[:0], v[:0]).shape == (0, *expected.shape[1:])
    single = call(model, q.float().numpy(), v.float().numpy())
    assert single.dtype == np.float32
    assert_matches(single, expected, 1e-4)
    inputs = [x.requires_grad_() for x in (q, v)]
    assert torch.autograd.gradcheck(lambda *x: call(model, *x), inputs, fast_mode=True)


def test_all_of_them_in_one_kernel():
    model, (q, v) = rbd.load(SPRUNG_FOUR_BAR), 0.3 * torch.randn(2, 5, 3).double()

    def everything(q, v):
        return [call(model, q, v) for call in CALLS.values()], rbd.close_loops(model, q, "motor")

    with rbd.backend("fused"):
        results, found = rbd.fuse(everything)(q, v)
    assert found.success.dtype == torch.bool and found.success.all()
    for got, call in zip(results, CALLS.values(), strict=True):
        assert_matches(got, call(model, q, v), 1e-10)


def test_copies_of_a_model_keep_its_mechanism():
    model = rbd.load(SPRUNG_FOUR_BAR).replace(tendon_stiffness=[4.0]).with_loop("a", "b", name="x")
    q, v = 0.1 * torch.randn(2, 3).double()
    for other in (pickle.loads(pickle.dumps(model)), model.with_frame("tip", "rocker")):
        assert other.loop_names == ["pin", "x"] and other.actuator_names == ["servo", "winch"]
        for name in ("loop_error", "spring_torque", "actuator_torque"):
            assert torch.equal(CALLS[name](other, q, v), CALLS[name](model, q, v))
    locked = rbd.load(FOUR_BAR, locked_joints={"motor": 0.4})
    assert_matches(rbd.close_loops(locked, q[1:], "motor").q[1], rocker_angle(0.4 + 0 * q[0], 1))


@pytest.mark.parametrize(
    ("mistake", "words"),
    [
        (lambda m, q: rbd.close_loops(m, q, ["motr"]), "fixed: no moving joint.*'motor'"),
        (lambda m, q: rbd.close_loops(m, q, [0]), "list of names"),
        (lambda m, q: rbd.close_loops(m, q[:2]), "q0"),
        (lambda m, q: rbd.close_loops(m, q, tolerance=0), "positive"),
        (lambda m, q: rbd.close_loops(m, q, iterations=1001), "from 1 to 1,000"),
        (lambda m, q: rbd.loop_dynamics(m, q, q, q, kp=-1), "kp must be finite"),
        (lambda m, q: rbd.loop_dynamics(m, q, q, q, active=q > 0), "need frames"),
        (lambda m, q: rbd.actuator_torque(m, q, q, q), "ctrl"),
        (lambda m, q: m.with_loop_rounding(1), "from 0 to 0.02 rad"),
        (lambda m, q: m.with_loop("rocker", "pivot"), "no loop"),
        (lambda m, q: m.with_loop("rocker", "crnk"), "'crank'"),
        (lambda m, q: m.with_loop("rocker", "crank", "weld"), "kind"),
        (lambda m, q: m.with_loop("rocker", "crank", name="pin"), "exists already"),
    ],
)
def test_mistakes_are_named(mistake, words):
    with pytest.raises(rbd.Error, match=words):
        mistake(rbd.load(FOUR_BAR), torch.zeros(3))
