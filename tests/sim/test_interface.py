import copy
import pickle

import numpy as np
import pytest
import torch
from torch.utils import _pytree as pytree

import torchrbd as rbd
from torchrbd import sim
from torchrbd.api.operation_program import OperationProgram

from support.compare import assert_matches, random_state
from support.counting import count_calls
from support.robots import urdf_tree

MODEL = rbd.load(urdf_tree([(0, "revolute")], seed=5))
SPHERES = {"link1": 2.0}  # large enough to touch the ground in every pose


def assert_same(got, expected):
    for ours, theirs in zip(got, expected, strict=True):
        assert_matches(ours, theirs, 1e-10)


def one_step(model, ground, q, v, tau):
    return sim.step(model, q, v, tau, 1e-3, ground)


@pytest.mark.parametrize("mapper", [rbd.fuse, torch.vmap])
def test_a_model_and_a_ground_are_mapped_per_environment(backend, mapper):
    state, friction = random_state(MODEL, 5), torch.rand(5, dtype=torch.float64)
    mass = MODEL.mass * (1 + torch.rand(5, 2))
    arguments = (MODEL.replace(mass=mass), sim.Ground(SPHERES, friction=friction), *state)
    mapped = mapper(one_step)
    mapped(*arguments)
    friction *= 1e-3  # read at every call
    got = mapped(*arguments)
    assert_same(got, one_step(*arguments))
    alone = (MODEL.replace(mass=mass[3]), sim.Ground(SPHERES, friction=friction[3].item()))
    assert_same([y[3] for y in got], one_step(*alone, *(x[3] for x in state)))


def test_a_captured_ground_is_read_at_every_call_unless_it_is_per_environment(backend):
    state, friction = random_state(MODEL, 3), torch.tensor(0.5, dtype=torch.float64)
    ground = sim.Ground(SPHERES, friction=friction)
    fused = rbd.fuse(lambda *state: one_step(MODEL, ground, *state))
    fused(*state)
    friction.zero_()
    assert_same(fused(*state), one_step(MODEL, sim.Ground(SPHERES, friction=0), *state))
    ground = sim.Ground(SPHERES, friction=torch.rand(3))
    with pytest.raises(rbd.TraceError, match="ground with a per-environment friction"):
        fused(*state)


def test_new_numbers_reuse_the_kernel(monkeypatch):
    state = random_state(MODEL, 4)
    first = sim.step(MODEL, *state, 1e-3, sim.Ground(SPHERES))
    plans = count_calls(monkeypatch, OperationProgram, "__init__")
    ground = sim.Ground({"link1": 3}, friction=torch.rand(4), stiffness=1e3, damping=0)
    assert not torch.allclose(sim.step(MODEL, *state, 2e-3, ground)[1], first[1])
    assert not plans


def test_torch_compile_takes_a_step_whole_and_follows_new_numbers():
    state = random_state(MODEL, 4)
    compiled = torch.compile(sim.step, fullgraph=True, backend="aot_eager")
    for k in (1, 2):
        arguments = (MODEL, *state, k * 1e-3, sim.Ground(SPHERES, friction=k * 0.01))
        assert_same(compiled(*arguments), sim.step(*arguments))


def test_numpy_in_gives_numpy_out():
    state, friction = random_state(MODEL, 4), np.linspace(0, 0.01, 4)
    ground = sim.Ground(SPHERES, friction=friction, damping=torch.tensor(5.0, requires_grad=True))
    got = one_step(MODEL, ground, *(x.numpy() for x in state))
    assert all(isinstance(y, np.ndarray) for y in got)
    assert_same(got, one_step(MODEL, ground, *state))


def test_gradients_are_finite_at_rest_and_in_the_air(backend):
    radius = torch.tensor([0.0, 2.0], dtype=torch.float64, requires_grad=True)
    model = rbd.load(urdf_tree([]), floating_base=True)
    q, v = model.neutral(2, dtype=torch.float64), torch.zeros(2, 6, dtype=torch.float64)
    leaves = (q.requires_grad_(), v.requires_grad_(), radius)
    total = sum(y.sum() for y in one_step(model, sim.Ground({"link0": radius}), q, v, 0 * v))
    assert all(x.isfinite().all() for x in torch.autograd.grad(total, leaves))


def test_no_spheres_and_spheres_on_the_world_do_nothing():
    state = random_state(MODEL, 4)
    with rbd.backend("torch"):
        for ground in (sim.Ground({}), sim.Ground({"link0": 1.0})):
            assert_same(one_step(MODEL, ground, *state), one_step(MODEL, None, *state))


def test_a_ground_is_a_pytree_of_its_tensors_and_can_be_copied():
    friction = torch.rand(3)
    ground = sim.Ground({"a": 0.1}, friction=friction)
    assert [x is friction for x in pytree.tree_leaves(ground)] == [True]
    half = pytree.tree_map(lambda x: x / 2, ground)
    for twin in (half, pickle.loads(pickle.dumps(half)), copy.deepcopy(half)):
        assert torch.equal(twin.friction, friction / 2)
        assert (twin.spheres, twin.stiffness, twin.damping) == ({"a": 0.1}, 2e4, 2e2)
    with pytest.raises(AttributeError):
        ground.friction = 0.5


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: (1e-3, sim.Ground(["link1"])), "spheres must map"),
        (lambda: (1e-3, sim.Ground({"link1": -1})), r"spheres\['link1'\] must be finite"),
        (lambda: (1e-3, sim.Ground({"link1": "big"})), "must be a number"),
        (lambda: (1e-3, sim.Ground({"lnk1": 1})), "link1"),
        (lambda: (1e-3, sim.Ground(SPHERES, friction=float("nan"))), "friction must be finite"),
        (lambda: (1e-3, sim.Ground(SPHERES, friction=torch.rand(3))), r"friction \(3,\)"),
        (lambda: (1e-3, SPHERES), "ground must be a sim.Ground"),
        (lambda: (-1e-3, None), "dt must be finite"),
        (lambda: (None, None), "dt must be a number"),
    ],
)
def test_bad_arguments_are_named(make, message):
    with pytest.raises(rbd.ArgumentError, match=message):
        sim.step(MODEL, *random_state(MODEL, 4), *make())


def test_torques_clamped_to_the_float64_limits_keep_the_states_dtype(backend):
    model = rbd.load("arm7")
    q, v, tau = model.sample(3), torch.zeros(3, 7), (1000 * torch.randn(3, 7)).requires_grad_()
    limit = model.effort_limit
    for call in (
        lambda tau: sim.step(model, q, v, tau, 0.01)[1],
        lambda tau: rbd.aba(model, q, v, tau),
    ):
        got, expected = (
            call(tau.clamp(-limit, limit)),
            call(tau.clamp(-limit.float(), limit.float())),
        )
        torch.testing.assert_close(got, expected, rtol=0, atol=0)
        torch.testing.assert_close(*(torch.autograd.grad(y.sum(), tau) for y in (got, expected)))


def test_the_torch_backend_needs_no_values_to_take_a_step():
    model = rbd.load("arm7")
    q = model.sample(3).to("meta")
    assert sim.step(model, q, q, q, 1e-3)[1].shape == (3, 7)
