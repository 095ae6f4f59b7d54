import runpy

import pytest
import torch

import torchrbd as rbd
from torchrbd import sim

from support.compare import assert_matches, random_state
from support.robots import (
    ARM,
    BRANCHED,
    CONVENTIONS,
    EXAMPLE_ROBOTS,
    GEARED,
    ROOT,
    load_in,
    urdf_tree,
)

DT, G = 1e-3, 9.81
BALL = rbd.load(
    '<robot name="ball"><link name="ball"><inertial><mass value="1"/>'
    '<inertia ixx="0.004" iyy="0.004" izz="0.004" ixy="0" ixz="0" iyz="0"/>'
    "</inertial></link></robot>",
    floating_base=True,
)
HINGE = urdf_tree([(0, "revolute")])
TWO_BODIES = urdf_tree([(0, "floating"), (1, "revolute"), (0, "floating")], seed=3)


def doubles(values):
    return torch.tensor(values, dtype=torch.float64)


def run(model, q, v, steps, ground=None, dt=DT, tau=None):
    tau = torch.zeros_like(v) if tau is None else tau
    for _ in range(steps):
        q, v = sim.step(model, q, v, tau, dt, ground)
    return q, v


def balls(count, height, *velocity):
    q = BALL.neutral(count, dtype=torch.float64)
    q[:, 2] = height
    return q, doubles([*velocity, *[0] * (6 - len(velocity))]).repeat(count, 1)


def dense_step(model, q, v, tau, frames, radius, friction):
    """The documented equations, with dense matrices, for a base velocity in world axes."""

    def push(depth, rise, stiffness, damping):
        depth = depth.relu()
        viscosity, strength = damping + DT * stiffness, depth / (depth + 1e-4)
        viscosity = torch.where(
            rise > 0, (stiffness * depth / rise).clamp_max(viscosity), viscosity
        )
        return strength * (stiffness * depth - viscosity * rise), strength * viscosity

    # Each one-sided force: its Jacobian, its value at the start, and its viscosity.
    rows, normals, viscosities, slips, rubs = [], [], [], [], []
    hinges, eye = slice(model.nq - model.nv, None), torch.eye(model.nv).double()
    for sign, limit in ((1, model.lower_limit), (-1, model.upper_limit)):
        normal, viscosity = push((sign * (limit - q))[:, hinges].clamp_min(0), sign * v, 1e4, 1e2)
        rows += [sign * eye.expand(len(q), -1, -1)]
        normals, viscosities = [*normals, normal], [*viscosities, viscosity]
    for frame in frames:
        linear, angular = rbd.jacobian(model, q, frame).split(3, 1)
        lowest = linear + torch.linalg.cross(angular, doubles([[[0], [0], [-radius]]]), dim=1)
        velocity = (lowest @ v[..., None])[..., 0]
        depth = radius - rbd.forward_kinematics(model, q, frame)[:, 2:3, 3]
        assert (depth > 0).any() and (depth < 0).any()
        normal, viscosity = push(depth, velocity[:, 2:], 2e4, 2e2)
        rows, normals, viscosities = (
            [*rows, lowest[:, 2:]],
            [*normals, normal],
            [*viscosities, viscosity],
        )
        speed = velocity[:, :2].norm(dim=1, keepdim=True)
        slips += [lowest[:, :2].mT @ lowest[:, :2]]
        rubs += [friction * normal * (speed / rbd.FRICTION_SPEED).tanh() / speed]
    rows, normals, viscosities, rubs = (torch.cat(x, 1) for x in (rows, normals, viscosities, rubs))
    force = tau + rbd.passive_torque(model, q, v)
    diagonal = -rbd.passive_torque(model, q, v) / v

    def times(matrix, vector):
        return (matrix @ vector[..., None])[..., 0]

    def solve(coriolis, pushing=1, grip=1):
        drag = torch.einsum("bk,kbij->bij", grip * rubs, torch.stack(slips))
        total = force + times(rows.mT, pushing * normals) - times(drag, v)
        matrix = (
            diagonal.diag_embed() + drag + rows.mT @ (pushing * viscosities).diag_embed() @ rows
        )
        total = total - rbd.bias_forces(model, q, coriolis)
        return DT * torch.linalg.solve(rbd.crba(model, q) + DT * matrix, total)

    change = solve(v)
    turning = rbd.jacobian(model, q, model.link_names)[:, :, 3:].abs().amax((0, 1, 2)) > 0
    turn = DT * (v * turning).norm(dim=1, keepdim=True)
    halfway = v + change / (1 + (1 - turn**2).sqrt())
    rubbing, predicted = model.friction * (v / rbd.FRICTION_SPEED).tanh() / v, v + change
    capped = (rubbing * predicted).clamp(-model.friction, model.friction)
    kept = rubbing * (1 - 100 * ((rubbing * predicted / capped).nan_to_num(1) - 1)).relu()
    assert (kept < rubbing).any()
    force, diagonal = (
        force + rubbing * v - capped - kept * (v - predicted),
        diagonal + kept - rubbing,
    )

    ends = normals - viscosities * times(rows, solve(halfway))
    assert (ends < 0).any()
    grip = (100 * ends / (normals + 1e-10))[:, -len(frames) :].clamp(0, 1)
    for _ in range(4):
        change = solve(halfway, pushing := ends >= 0, grip)
        ends = normals - viscosities * times(rows, change)
    assert (pushing == (ends >= 0)).all()
    return rbd.integrate(model, q, DT * (v + change)), v + change


@pytest.mark.parametrize("source", [BRANCHED, GEARED], ids=["branched", "geared"])
def test_a_step_solves_the_documented_equations(backend, source):
    model = rbd.load(source, floating_base=True, convention="mujoco")
    q, v, tau = random_state(model, 64)
    q[:, 7:] *= 1.3  # some beyond their limits
    v = v * 10 ** torch.linspace(-5, 0.5, 64, dtype=torch.float64)[:, None]  # stuck to sliding
    tau[::2] *= 1e5  # enough to pull away from deep contacts
    frames = ["link2", "link4"]
    got = sim.step(model, q, v, tau, DT, sim.Ground(dict.fromkeys(frames, 0.1), friction=0.7))
    for ours, expected in zip(got, dense_step(model, q, v, tau, frames, 0.1, 0.7), strict=True):
        assert_matches(ours, expected, 1e-9)


@pytest.mark.parametrize("convention", [c for c in CONVENTIONS if c != "mujoco"])
def test_every_convention_takes_the_same_step(convention):
    first, other = load_in("mujoco", TWO_BODIES), load_in(convention, TWO_BODIES)
    ground, (q, v, tau) = sim.Ground({"link2": 0.3, "link3": 0.2}), random_state(first, 16)
    with rbd.backend("torch"):
        expected = rbd.convert(first, other, *sim.step(first, q, v, tau, 0.01, ground))
        q, v, tau = rbd.convert(first, other, q, v, tau=tau)
        got = sim.step(other, q, v, tau, 0.01, ground)
        assert rbd.difference(other, got[0], expected[0]).abs().max() < 1e-11
    assert_matches(got[1], expected[1], 1e-10)


@pytest.mark.parametrize("convention", CONVENTIONS)
def test_a_short_step_is_forward_dynamics_with_armature_on_the_base_too(convention):
    model = load_in(convention, ARM, floating_base=True)
    model = model.replace(armature=torch.rand(8), damping=torch.rand(8), friction=torch.rand(8))
    q, v, tau = random_state(model, 8)
    with rbd.backend("torch"):
        expected = rbd.aba(model, q, v, tau + rbd.passive_torque(model, q, v))
        assert_matches((sim.step(model, q, v, tau, 1e-8)[1] - v) / 1e-8, expected, 1e-5)


def test_a_ball_joint_steps_like_mujoco_with_the_coriolis_forces_of_half_way():
    mujoco = pytest.importorskip("mujoco")
    engine = mujoco.MjModel.from_xml_string(
        '<mujoco><option timestep="0.001"/><worldbody><body><freejoint/><geom size="0.1"/>'
        '<body pos="0.3 0 0"><joint type="ball" damping="0.2" armature="0.01"/>'
        '<geom type="box" size="0.1 0.05 0.02" pos="0.1 0 0"/></body></body></worldbody></mujoco>'
    )
    model, data = rbd.load(engine), mujoco.MjData(engine)
    q, v, tau = random_state(model)

    def mj_step(qpos, qvel, force):
        data.qpos, data.qvel, data.qfrc_applied = qpos, qvel, force
        mujoco.mj_step(engine, data)
        return data.qfrc_bias.copy()

    data.qpos, data.qvel = q.numpy(), v.numpy()
    for _ in range(10):
        qpos, qvel = data.qpos.copy(), data.qvel.copy()
        bias = mj_step(qpos, qvel, tau.numpy())
        share = 1 / (1 + (1 - DT**2 * qvel[3:] @ qvel[3:]) ** 0.5)
        halfway = mj_step(qpos, qvel + share * (data.qvel - qvel), 0)
        mj_step(qpos, qvel, tau.numpy() + bias - halfway)
    with rbd.backend("torch"):
        q, v = run(model, q, v, 10, tau=tau)
    assert_matches(q, data.qpos, 1e-10)
    assert_matches(v, data.qvel, 1e-10)


def test_free_flight_conserves_momentum_and_energy_to_first_order():
    model = rbd.load(urdf_tree([(0, "continuous"), (1, "continuous")]), floating_base=True)
    model = model.replace(gravity=[0, 0, 0], damping=[0] * 8, friction=[0] * 8)
    q, v, _ = random_state(model, 8)

    def conserved(q, v):
        with rbd.backend("torch"):
            return rbd.centroidal_momentum(model, q, v), rbd.kinetic_energy(model, q, v)

    start = conserved(q, v)
    coarse, fine = (conserved(*run(model, q, v, n, dt=0.25 / n)) for n in (250, 500))
    for before, rough, close in zip(start, coarse, fine, strict=True):
        assert_matches(rough, before, 2e-3)
        assert (rough - before).norm() / (close - before).norm() == pytest.approx(2, abs=0.05)


@pytest.mark.parametrize(
    "joints",
    [
        '<freejoint/><inertial pos="0 0 0" mass="0.05" diaginertia="9e-5 3e-6 9.1e-5"/>',
        '<freejoint/><geom type="box" size="0.1 0.02 0.05" pos="0.1 0.05 0"/>',
        '<joint type="ball"/><geom type="box" size="0.1 0.02 0.05" pos="0.02 0.05 0"/>',
        '<freejoint/><geom size="0.05"/><body pos="0.1 0 0"><joint/>'
        '<geom size="0.05" pos="0 0.1 0"/></body>',
    ],
    ids=["pen", "off centre", "top", "two bodies"],
)
def test_a_tumbling_body_keeps_its_energy_for_20_seconds(joints):
    pytest.importorskip("mujoco")
    model = rbd.load(
        f'<mujoco><option gravity="0 0 0"/><worldbody><body>{joints}</body></worldbody></mujoco>'
    )
    q, v = model.neutral(dtype=torch.float64), torch.zeros(model.nv).double()
    v[3 * model.floating_base :][:3] = doubles([25, 50, -15])

    @rbd.fuse
    def energies(q, v):
        def advance(state, _):
            return sim.step(model, *state, 0 * v, DT), rbd.kinetic_energy(model, *state)

        return rbd.scan(advance, (q, v), None, 20_000)[1]

    drift = (energies(q[None], v[None]) / rbd.kinetic_energy(model, q, v) - 1).abs().max()
    assert drift < (
        0.1 if model.nv <= 6 else 0.2
    )  # two bodies move chaotically, and theirs wanders


@pytest.mark.parametrize("dt", [1e-3, 5e-3, 2e-2])
def test_the_ground_lets_go_of_a_ball_that_is_lifted(backend, dt):
    ground, lift = sim.Ground({"ball": 0.1}), torch.linspace(0, 200, 401).double()
    q, v = balls(len(lift), 0.1 - 5.7e-4)
    tau = torch.zeros_like(v)
    tau[:, 0], tau[:, 2] = 3, lift
    a = rbd.frame_velocity(BALL, *sim.step(BALL, q, v, tau, dt, ground), "ball") / dt
    normal = a[:, 2] + G - lift
    assert normal[0] > 9 and normal.min() > -1e-3
    assert_matches(a[-1, :3], doubles([3, 0, 200 - G]), 1e-9)  # friction has let go too


def test_a_limit_lets_go_of_a_joint_that_is_driven_away(backend):
    model = rbd.load(HINGE).replace(gravity=[0, 0, 0], damping=[0], friction=[0])
    q, v, tau = doubles([2.001]), doubles([0]), doubles([-500])
    assert_matches(sim.step(model, q, v, tau, 5e-3)[1], 5e-3 * rbd.aba(model, q, v, tau), 1e-12)


def test_a_spinning_body_keeps_its_speed():
    q, v = run(BALL, *balls(1, 100, 1, 0, 0, 0, 0, 10), 1000, sim.Ground({"ball": 0.1}))
    velocity = rbd.frame_velocity(BALL, q, v, "ball")
    assert_matches(velocity[0], doubles([1, 0, -G, 0, 0, 10]))
    assert q[0, 0].item() == pytest.approx(1, abs=1e-12)


def test_a_sliding_ball_slows_by_its_friction_and_ends_up_rolling():
    friction = doubles([0, 0.1, 0.2])
    ground = sim.Ground({"ball": 0.1}, friction=friction)
    q, _ = run(BALL, *balls(3, 0.1), 200, ground)
    q, v = run(BALL, q, balls(3, 0.1, 2)[1], 200, ground)
    assert_matches(rbd.frame_velocity(BALL, q, v, "ball")[:, 0], 2 - friction * G * 0.2, 2e-3)
    q, v = run(BALL, q, v, 500, ground)
    speed = rbd.frame_velocity(BALL, q, v, "ball")[:, 0]
    assert_matches(speed, doubles([2, 2 * 5 / 7, 2 * 5 / 7]), 1e-6)


def test_a_gram_and_ten_kilograms_both_come_to_rest_with_the_defaults():
    mass = doubles([1e-3, 0.1, 1, 10])
    model = BALL.replace(mass=mass[:, None], inertia=mass[:, None, None, None] * BALL.inertia)
    q, v = run(model, *balls(4, 0.3, 0.5, 0, 0, 0, -12.5), 2000, sim.Ground({"ball": 0.1}))
    depth = 0.1 - q[:, 2]  # its spin was just enough to stop it
    assert v.abs().max() < 1e-5
    assert_matches(2e4 * depth**2 / (depth + 1e-4) / mass, doubles([G] * 4), 1e-4)


def test_a_light_joint_breaks_away_against_no_more_than_its_friction():
    model = rbd.load(HINGE)
    model = model.replace(
        mass=model.mass / 1e3,
        inertia=model.inertia / 1e3,
        gravity=[0, 0, 0],
        damping=[0],
        friction=[1],
    )
    tau, rest = doubles([[1.05], [1.2], [-2]]), doubles([[0]] * 3)
    expected = 20 * DT * (tau - tau.sign()) / rbd.crba(model, rest)[..., 0]
    assert_matches(run(model, rest, rest, 20, tau=tau)[1] / expected, torch.ones(3, 1), 1e-9)


def test_limits_hold_and_friction_sticks_on_a_link_a_thousand_times_lighter():
    model = rbd.load(HINGE)
    scale = doubles([1, 1e-3]).reshape(2, 1, 1)
    model = model.replace(
        mass=model.mass * scale,
        inertia=model.inertia * scale[..., None, None],
        gravity=[0, 0, 0],
        damping=[0],
        friction=[2],
    )
    tau = doubles([[52], [-52], [1]])
    q, v = run(model, torch.zeros_like(tau), torch.zeros_like(tau), 1500, tau=tau)
    assert ((q[:, :2].abs() - 2.005).abs() < 1e-3).all() and (q[:, 1] < 0).all()
    assert v[:, :2].abs().max() < 1e-4
    assert_matches(v[:, 2, 0], rbd.FRICTION_SPEED * doubles([0.5, 0.5]).atanh(), 1e-9)


def test_a_dropped_go2_comes_to_rest_at_mujocos_height():
    pytest.importorskip("mujoco")
    script = runpy.run_path(str(ROOT / "benchmarks" / "sim.py"))
    engine = script["mujoco_go2"](EXAMPLE_ROBOTS / "go2_description/urdf/go2.urdf")
    q, v, data = script["drop"](engine, script["pd_step"](rbd.load(engine)))
    assert data.ncon == 4 and v.abs().max() < 0.02
    assert q[0, 2].item() == pytest.approx(data.qpos[2], abs=0.01)


def test_gradients_through_100_steps_with_contact_match_finite_differences():
    model = rbd.load(HINGE, floating_base=True)
    q, v, tau = random_state(model)
    q[7] = 1.99
    q[2] += 0.105 - rbd.forward_kinematics(model, q, "link1")[2, 3]
    v, v[6] = 0.1 * v, 1.0
    inputs = [q, v, tau, model.mass.clone(), *doubles([DT, 0.1, 0.6, 2e4, 2e2]).unbind()]

    def loss(q, v, tau, mass, dt, radius, *material):
        names = ("friction", "stiffness", "damping")
        ground = sim.Ground({"link1": radius}, **dict(zip(names, material, strict=True)))
        q, v = run(model.replace(mass=mass), q, v, 100, ground, dt, tau)
        return q.sin().sum(-1) + v.sin().sum(-1)

    leaves = [x.clone().requires_grad_() for x in inputs]
    for k, gradient in enumerate(torch.autograd.grad(loss(*leaves), leaves)):
        size = 1e-6 * inputs[k].abs().max()
        steps = size * torch.eye(gradient.numel()).double().reshape(-1, *gradient.shape)
        ahead, behind = loss(
            *inputs[:k], inputs[k] + torch.stack([steps, -steps]), *inputs[k + 1 :]
        )
        assert gradient.abs().max() > 0
        assert_matches(gradient.flatten(), (ahead - behind) / (2 * size), 1e-5)
