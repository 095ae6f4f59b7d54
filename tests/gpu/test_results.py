"""The CUDA backend's results. The oracle is the CPU, which other tests hold to Pinocchio."""

import math
import os
import subprocess
import sys

import numpy as np
import pytest
import torch

import torchrbd as rbd
from torchrbd import collision, sim

from support.calls import CORE, TOOLBOX
from support.compare import assert_matches, random_state
from support.differential import rollout_on_terrain
from support.gpu import GPU, IS_REAL, on_the_cpu, on_the_gpu, unseen
from support.mechanisms import CALLS, SPRUNG_FOUR_BAR
from support.obstacles import random_tensors, small_robot
from support.robots import ARM, BRANCHED, GEARED, PAPER_ROBOTS, ROOT, chain_urdf, paper_robot

every_dtype = pytest.mark.parametrize("dtype", [torch.float32, torch.float64])


@pytest.fixture
def model():
    return rbd.load("spined_quadruped")


def assert_as_on_the_cpu(function, *tensors, tolerance=1e-11):
    """The results, and their gradients by every argument."""

    def differentiated(*tensors):
        tensors = [x.detach().requires_grad_() for x in tensors]
        results = function(*tensors)
        loss = sum(y.square().sum() for y in results)
        return *results, *torch.autograd.grad(loss, tensors, materialize_grads=True)

    expected = on_the_cpu(differentiated, *(x.double() for x in tensors))
    for got, wanted in zip(differentiated(*on_the_gpu(tensors)), expected, strict=True):
        assert got.device.type == GPU
        assert_matches(got, wanted, tolerance)


@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float32, 1e-4), (torch.float64, 1e-11)])
@pytest.mark.parametrize("name", ["arm7", "spined_quadruped", *PAPER_ROBOTS])
def test_accuracy(name, dtype, tolerance):
    source, floating = paper_robot(name) if name in PAPER_ROBOTS else (name, None)
    model = rbd.load(source, floating_base=floating)
    state = random_state(model, 1001, dtype=dtype)
    for call in CORE.values():
        expected = on_the_cpu(call, model, *(x.double() for x in state))
        assert_matches(call(model, *on_the_gpu(state)), expected, tolerance)


@pytest.mark.parametrize("call", CORE.values(), ids=CORE)
@pytest.mark.parametrize("urdf", [BRANCHED, GEARED], ids=["branched", "geared"])
def test_first_and_second_derivatives(urdf, call):
    model = rbd.load(urdf, floating_base=True)
    inputs = [x.requires_grad_() for x in on_the_gpu((*random_state(model, 3), model.mass.clone()))]

    def function(q, v, a, mass):
        return call(model.replace(mass=mass), q, v, a)

    assert torch.autograd.gradcheck(function, inputs, fast_mode=True, check_forward_ad=True)
    if urdf is BRANCHED:
        assert torch.autograd.gradgradcheck(function, inputs, fast_mode=True)


def test_collision_queries():
    model, shapes = small_robot()
    pose, size = random_tensors(collision.Boxes, 40, 3)
    heights, values = torch.rand(4, 5).double() - 1.2, torch.rand(3, 3, 3).double()
    q = model.sample(40, dtype=torch.float64)

    def queries(q, pose, size, heights, values):
        world = collision.World(collision.Boxes(pose, size), collision.Grid(values, 0.5))
        terrain = collision.HeightField(heights, 0.3)
        free = collision.is_motion_free(model, q, 0.9 * q, shapes, world)
        cost = collision.penalty(model, q, shapes, world, margin=0.3)
        return cost, collision.distance(model, q, shapes, terrain), free * cost

    assert_as_on_the_cpu(queries, q, pose, size, heights, values)


def test_misaligned_shared_and_huge_inputs(model):
    q, v, a = random_state(model, 100, dtype=torch.float32)
    q[0, -1], packed = 1e30, torch.zeros(100, 1 + model.nq + model.nv)
    packed[:, 1:] = torch.cat([q, v], 1)
    views = packed.to(GPU)[:, 1:].split([model.nq, model.nv], 1)
    assert_matches(
        rbd.rnea(model, *views, a[0].to(GPU)), on_the_cpu(rbd.rnea, model, q, v, a[0]), 1e-4
    )


@pytest.mark.parametrize("call", TOOLBOX.values(), ids=TOOLBOX)
def test_the_other_functions(call):
    model = rbd.load(chain_urdf(1), floating_base=True)
    state = random_state(model, 3, dtype=torch.float32)
    expected = on_the_cpu(call, model, *(x.double() for x in state))
    assert_matches(call(model, *on_the_gpu(state)), expected, 1e-4)


@pytest.mark.parametrize("call", CALLS.values(), ids=CALLS)
def test_loops_tendons_springs_and_actuators(call):
    pytest.importorskip("mujoco")
    model, state = rbd.load(SPRUNG_FOUR_BAR), 0.3 * torch.randn(2, 3, 3).double()
    assert_as_on_the_cpu(lambda *state: [call(model, *state)], *state, tolerance=1e-9)


def test_rows_that_conflict_under_most_motions_pass_the_first_use_check():
    model = rbd.load(chain_urdf(1), floating_base=True).with_frame("end", "link0", [0.1, 0, 0])
    q, _, tau = random_state(model, 3)
    assert_as_on_the_cpu(
        lambda q, tau: rbd.constrained_dynamics(model, q, 0 * tau, tau, ["link0", "end"]), q, tau
    )


@pytest.mark.parametrize("call", CORE.values(), ids=CORE)
def test_the_torch_backend_keeps_its_accuracy_under_tf32(call, model):
    state = random_state(model, 40, dtype=torch.float32)
    with rbd.backend("torch"):
        assert_as_on_the_cpu(lambda *state: [call(model, *state)], *state, tolerance=1e-4)


@every_dtype
@pytest.mark.parametrize("width", [1, 2, 3, 8, 12, 24, 32, 33, 63, 64, 65, 100, 130, 300])
def test_rows_of_every_width_in_batches_of_every_length(width, dtype):
    function = rbd.fuse(lambda x: (2 * x.flip(0), x[-1]))
    for count in (1, 5, 31, 32, 33, 64, 95):
        memory = torch.randn(count + 1, width + 1, dtype=dtype).to(GPU)
        packed, shifted = (memory.view(-1)[k : k + count * width].view(-1, width) for k in (0, 1))
        for x in (packed, shifted, memory[1:, 1:], memory[0, 1:].expand(count, width)):
            flipped, last = function(x)
            assert torch.equal(flipped, 2 * x.flip(1)) and torch.equal(last, x[:, -1])


def test_a_repeated_call_gives_a_fresh_result_in_the_callers_mode(model):
    q = model.sample(dtype=torch.float64).to(GPU)
    with torch.inference_mode():
        first = rbd.potential_energy(model, q)
    again = rbd.potential_energy(model, q)
    assert first.is_inference() and not again.is_inference()
    assert again.shape == () and again == first and again.data_ptr() != first.data_ptr()


def test_nothing_is_written_past_the_last_sample(model):
    q = model.sample(45).to(GPU)
    padded = torch.full((64, model.nv, model.nv), 7.0, device=GPU)
    rbd.crba(model, q, out=padded[:45])
    assert torch.equal(padded[:45], rbd.crba(model, q)) and (padded[45:] == 7).all()


@every_dtype
def test_sine_and_cosine_at_any_angle(dtype):
    def function(x):
        return torch.cat([x.sin(), (-x).cos(), (x * x.sin().sign()).sin()])

    info = torch.finfo(dtype)
    sizes = torch.logspace(-3, math.log10(info.max) - 0.01, 2096, dtype=torch.float64)
    x = torch.cat([sizes, -sizes, torch.tensor([0, math.pi, 1e6, 1e15] * 2)]).to(dtype)
    x = x[torch.randperm(len(x))].view(-1, 70)  # more angles than one test takes
    x[0, :3] = torch.tensor([math.inf, -math.inf, math.nan])
    got, expected = rbd.fuse(function)(x.to(GPU)).cpu(), torch.vmap(function)(x.double())
    torch.testing.assert_close(got.double(), expected, rtol=0, atol=2 * info.eps, equal_nan=True)


def test_every_instruction():
    @rbd.fuse
    def function(x):
        names = ("asin", "acos", "exp", "expm1", "log", "log1p", "tanh", "floor", "round", "sqrt")
        return [x**x, torch.atan2(x, x - 0.5), *(getattr(x, name)() for name in names)]

    assert_as_on_the_cpu(function, torch.rand(50, dtype=torch.float64))
    assert_as_on_the_cpu(function, 0.9 * torch.rand(50), tolerance=1e-5)


def test_fuse_with_models_masks_and_captured_tensors():
    model = unseen(ARM)

    def results(q, gain, mass):
        @rbd.fuse
        def function(model, q, on):
            push = torch.zeros(2, dtype=q.dtype, device=q.device)
            push[0] = (2.0**70 * q[0].detach()).sin() + torch.atan2(q[0], q[1]).exp().log1p()
            pull = torch.linalg.solve(rbd.crba(model, q), q[order].tanh())
            return rbd.aba(model, q, gain * q, push * on + pull)

        order, varied = torch.tensor([1, 0], device=q.device), model.replace(mass=mass)
        return (
            function(varied, q, torch.arange(5, device=q.device) > 1),
            torch.func.jacfwd(lambda q: rbd.crba(varied, q))(q),
        )

    q, gain = model.sample(5, dtype=torch.float64), torch.tensor([2.0, 3.0], dtype=torch.float64)
    assert_as_on_the_cpu(results, q, gain, model.mass * torch.linspace(1, 2, 5)[:, None])


@every_dtype
def test_special_functions(dtype):
    @rbd.fuse
    def function(x, y):
        results = [x.erf(), x.erfc(), x.sinh(), x.cosh(), x.asinh(), (y + 1).acosh()]
        return [*results, (x / 4).atanh(), x.hypot(y), (2.0**70 * x).detach() % y.detach()]

    x, y = torch.linspace(-3, 3, 40, dtype=dtype), torch.linspace(0.3, 2, 40, dtype=dtype)
    assert_as_on_the_cpu(function, x, y, tolerance=1e-5 if dtype == torch.float32 else 1e-11)


@pytest.mark.parametrize("seed", range(10))
def test_tf32_does_not_fail_a_correct_kernel(seed):
    torch.manual_seed(seed)
    function = rbd.fuse(lambda a, b: [(a @ b @ a.T @ b).tanh()])
    assert_as_on_the_cpu(function, *torch.randn(2, 8, 6, 6), tolerance=1e-3)


def test_solve_ik():
    model = rbd.load("arm7")
    goal = model.sample(20, dtype=torch.float64)

    def solve(position):
        result = rbd.solve_ik(model, {"tool": position}, goal.to(position.device) * 0.9)
        assert result.success.all()
        return [result.q]

    position = rbd.forward_kinematics(model, goal, "tool")[:, :3, 3]
    assert_as_on_the_cpu(solve, position, tolerance=1e-7)
    result = rbd.solve_ik(model, {"tool": torch.cat([position, 9 * position[:1]]).float().to(GPU)})
    assert result.success.tolist() == [True] * 20 + [False]


def test_a_tracking_step_with_every_task_reads_nothing_back(monkeypatch):
    model, shapes = small_robot()
    q0 = model.sample(6, dtype=torch.float64)
    target = rbd.forward_kinematics(model, 0.95 * q0, "link2")[:, :3, 3]
    world = collision.World(collision.Spheres(*random_tensors(collision.Spheres, 2)))
    options = {"restarts": 0, "iterations": 2, "soft_iterations": 1, "max_step": 0.2}

    def track(target, q0, world):
        tasks = {"posture": 0 * q0, "avoid": (shapes, world), "weights": {"link2": [1, 0, 0]}}
        return rbd.solve_ik(model, {"link2": target}, q0, **tasks, **options).q

    expected, given = on_the_cpu(track, target, q0, world), on_the_gpu([target, q0, world])
    track(*given)
    with monkeypatch.context() as patch:
        for name in ("__bool__", "item", "nonzero", "cpu", "tolist", "new_tensor"):
            patch.setattr(torch.Tensor, name, None)
        found = track(*given)
    assert_matches(found, expected, 1e-6)


def test_solve_ik_trajectory():
    model = rbd.load(ARM)
    q = torch.linspace(0, 0.5, 9, dtype=torch.float64)[:, None].expand(9, 2)
    target = rbd.forward_kinematics(model, q, "link2")

    def solve(target):
        options = {"contacts": {"link2": np.arange(9) > 6}, "max_velocity": 1.5, "iterations": 6}
        return rbd.solve_ik_trajectory(model, {"link2": target}, 0.03, q[0].to(target), **options).q

    assert_matches(solve(target.to(GPU)), on_the_cpu(solve, target), 1e-8)


def test_sim_step(model):
    def rollout(q, v, tau, friction):
        ground = sim.Ground({"FL_foot": 0.02, "FR_foot": 0.02}, friction=friction)
        for _ in range(3):
            q, v = sim.step(model, q, v, tau, 0.002, ground)
        return q, v

    q, v, tau = random_state(model, 40)
    q[:, 2] = 0
    assert_as_on_the_cpu(rollout, q, v, tau, torch.rand(40, dtype=torch.float64), tolerance=1e-9)


@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float32, 1e-4), (torch.float64, 1e-11)])
def test_loops_and_tables(dtype, tolerance):
    function, inputs = rollout_on_terrain(45)
    assert_as_on_the_cpu(function, *(x.to(dtype) for x in inputs), tolerance=tolerance)


def test_no_index_reaches_outside_its_table():
    x = torch.tensor([math.nan, math.inf, -math.inf, 1e30, 2.0**31, -(2.0**31), 2.0**32, 128, -129])
    look_up = rbd.fuse(lambda x, table: (table[x.long()],), (0, None))
    assert_as_on_the_cpu(lambda table: look_up(x.to(table), table), torch.rand(128).double())


@pytest.mark.skipif(IS_REAL and torch.cuda.device_count() < 2, reason="needs two GPUs")
def test_a_card_that_is_not_the_current_one(model):
    q = model.sample(10, dtype=torch.float64).requires_grad_()
    mass_matrix, expected = rbd.crba(model, q.to(f"{GPU}:1")), on_the_cpu(rbd.crba, model, q)
    assert_matches(mass_matrix, expected)
    assert_matches(*(torch.autograd.grad(y.sum(), q)[0] for y in (mass_matrix, expected)))
    assert (mass_matrix.device.index, torch.empty(0, device=GPU).device.index) == (1, 0)


# PyTorch's backward thread frees a copy of the context after `backward` has returned, and aborts
# if Python is exiting by then, with or without torchrbd. The script waits for that alone.
SCRIPT = """
import contextvars, queue, weakref
import torch, torchrbd as rbd
from support import gpu, stand_in_gpu
driver = gpu.IS_REAL or stand_in_gpu.install()
model = rbd.load("arm7")
q = model.sample(4).to(gpu.GPU).requires_grad_()
variable, freed = contextvars.ContextVar("marker"), queue.SimpleQueue()
token = variable.set(set())
marker = weakref.ref(variable.get(), freed.put)
rbd.fuse(lambda q: rbd.crba(model, q).trace())(q).sum().backward()
rbd.gravity_torque(model, q).sum().backward()
variable.reset(token)
freed.get(timeout=30)
"""


def test_a_program_that_ends_with_its_first_backward_pass_exits_cleanly():
    paths = os.pathsep.join([str(ROOT / "tests"), *sys.path])
    variables = os.environ | {"PYTHONPATH": paths, "TORCHRBD_BACKEND": "fused"}
    command = [sys.executable, "-c", SCRIPT]
    run = subprocess.run(command, env=variables, capture_output=True, text=True, timeout=100)
    assert run.returncode == 0, run.stderr


@pytest.mark.parametrize("steps", [0, 9], ids=["unrolled", "listed"])
def test_physics(steps):
    ball = (
        '<robot name="ball"><link name="ball"><inertial><mass value="1"/>'
        '<inertia ixx="0.01" iyy="0.01" izz="0.01" ixy="0" ixz="0" iyz="0"/></inertial>'
        + "".join(
            f'<collision><origin xyz="{x} 0 0"/>'
            '<geometry><sphere radius="0.2"/></geometry></collision>'
            for x in (0, 0.1)
        )
        + "</link></robot>"
    )
    stairs = sim.terrain.stairs(0.1, count=steps, start=0) if steps else sim.terrain.flat()
    physics = sim.load(ball, terrain=stairs)

    def rollout(q, v):
        state = physics.step(physics.state(q, v), steps=2)
        return state.q, state.v

    q, v, _ = random_state(physics.model, 40)
    q[:, 2] = 0.15 + physics.height(q[:, :2])
    assert_as_on_the_cpu(rollout, q, v, tolerance=1e-9)
