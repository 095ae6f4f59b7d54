import itertools

import numpy as np
import pinocchio as pin
import pytest
import torch
from torch import func
from torch.autograd import forward_ad, gradcheck, gradgradcheck
from torch.utils.checkpoint import checkpoint

import torchrbd as rbd
from torchrbd.api.operation_program import program_for
from torchrbd.compiler import graph, runnable
from torchrbd.compiler.dispatch import Fused, fused, register
from torchrbd.compiler.program import Program

from support.calls import CORE
from support.compare import assert_matches, random_state
from support.counting import Operations, count_calls
from support.oracle import Oracle
from support.robots import ARM, BRANCHED, GEARED, chain_urdf, random_urdf

UNSEEN_SEEDS = itertools.count(1000)


def tracked(*tensors):
    return [x.clone().requires_grad_() for x in tensors]


@pytest.mark.parametrize("name", CORE)
def test_first_and_second_derivatives_at_special_states(name, backend):
    model = rbd.load(chain_urdf(1), floating_base=True)
    q, v, a = random_state(model, 3)
    q[:2], v[:2] = model.neutral(), 0
    q[1, 3:7] *= -1
    inputs = tracked(q, v, a)

    def function(*state):
        return CORE[name](model, *state)

    options = {"fast_mode": True, "check_batched_grad": True}
    assert gradcheck(
        function, inputs, check_forward_ad=True, check_batched_forward_grad=True, **options
    )
    assert gradgradcheck(function, inputs, check_fwd_over_rev=True, **options)


@pytest.mark.parametrize("function", [rbd.rnea, rbd.aba])
def test_derivatives_with_mimic_joints_wrenches_and_broadcasting(function, backend):
    model = rbd.load(GEARED)
    q, v, a = random_state(model, 2)
    inputs = tracked(q[:, None], v, a[0], torch.randn(6, dtype=torch.float64))
    assert gradcheck(
        lambda q, v, a, w: function(model, q, v, a, {"link4": w}),
        inputs,
        fast_mode=True,
        check_forward_ad=True,
    )


@pytest.mark.parametrize("mode", [func.jacrev, func.jacfwd])
@pytest.mark.parametrize(
    ("ours", "theirs"),
    [(rbd.rnea, pin.computeRNEADerivatives), (rbd.aba, pin.computeABADerivatives)],
)
def test_derivatives_match_pinocchios(ours, theirs, mode, backend):
    model = rbd.load(BRANCHED, floating_base=True)
    oracle, (q, v, a) = Oracle(BRANCHED, model, add_base=True), random_state(model)
    by_q, by_v, by_a = mode(lambda *state: ours(model, *state), (0, 1, 2))(q, v, a)
    expected = theirs(oracle.pin, oracle.data, *oracle.state(q.numpy(), v.numpy(), a.numpy()))

    # The rate of q along each direction of Pinocchio's tangent space.
    lift, (x, y, z, w) = np.eye(model.nq, model.nv, k=-1), q[3:7].tolist()
    lift[:7] = 0
    lift[:3, :3] = pin.Quaternion(w, x, y, z).matrix()
    lift[3:7, 3:6] = 0.5 * np.array([[w, -z, y], [z, w, -x], [-y, x, w], [-x, -y, -z]])
    assert_matches(by_q.numpy() @ lift, expected[0], 1e-11)
    assert_matches(by_v, expected[1], 1e-11)
    assert_matches(by_a.triu(), np.triu(expected[2]), 1e-11)


def dual(f, q):
    with forward_ad.dual_level():
        return forward_ad.unpack_dual(f(forward_ad.make_dual(q, torch.ones_like(q)))).tangent


def checkpointed(f, q, reentrant):
    (q,) = tracked(q)
    checkpoint(lambda q: f(q) * f(2 * q), q, use_reentrant=reentrant).backward()
    return q.grad


TRANSFORMS = {
    "vmap": lambda f, q: func.vmap(f, 1)(torch.stack([q, 2 * q], 1)),
    "nested vmap": lambda f, q: func.vmap(func.vmap(f))(torch.stack([q, 2 * q])),
    "grad": lambda f, q: func.grad(f)(q),
    "vmap of grad": lambda f, q: func.vmap(func.grad(f))(q),
    "grad of vmap": lambda f, q: func.grad(lambda q: func.vmap(f)(q).sum())(q),
    "hessian": lambda f, q: func.hessian(f)(q),
    "jacrev of jacfwd": lambda f, q: func.jacrev(func.jacfwd(f))(q),
    "jacfwd of jacfwd": lambda f, q: func.jacfwd(func.jacfwd(f))(q),
    "third order": lambda f, q: func.jacfwd(func.jacrev(func.jacrev(f)))(q[0]),
    "dual numbers": dual,
    "linearize": lambda f, q: func.linearize(f, q)[1](torch.ones_like(q)),
    "vectorised hessian": lambda f, q: torch.autograd.functional.hessian(f, q, vectorize=True),
    "checkpoint": lambda f, q: checkpointed(f, q, reentrant=False),
    "reentrant checkpoint": lambda f, q: checkpointed(f, q, reentrant=True),
}


@pytest.mark.parametrize("name", TRANSFORMS)
def test_transforms_agree_between_backends(name):
    model = rbd.load(ARM)
    q, v, tau = random_state(model, 3)

    def run(backend):
        with rbd.backend(backend):
            return TRANSFORMS[name](lambda q: rbd.aba(model, q, v[0], tau[0]).square().sum(), q)

    expected = run("torch")
    assert expected.abs().max() > 0
    assert_matches(run("fused"), expected, 1e-11)


@pytest.mark.parametrize(
    "mode", [lambda f, q: func.vmap(func.grad(f))(q), lambda f, q: torch.inference_mode()(f)(q)]
)
def test_a_first_call_in_a_special_mode_leaves_nothing_behind(mode, backend):
    model = rbd.load(random_urdf(next(UNSEEN_SEEDS), 2, ["revolute"]))
    q = model.sample(2, dtype=torch.float64)
    mode(lambda q: rbd.crba(model, q).sum(), q)
    assert gradcheck(lambda q: rbd.crba(model, q), tracked(q), fast_mode=True)


def test_a_dispatch_mode_may_watch_the_backward_pass_alone():
    model = rbd.load(random_urdf(next(UNSEEN_SEEDS), 2, ["revolute"]))
    (q,) = tracked(model.sample(2))
    loss = rbd.crba(model, q).sum()
    expected = torch.autograd.grad(loss, q, retain_graph=True)
    with Operations() as operations:
        torch.testing.assert_close(torch.autograd.grad(loss, q), expected)
    assert operations.names.count("fused") == 1


def test_opcheck():
    model = rbd.load(ARM)
    key = register(program_for(model._constants, "rnea", ((),), ()))
    q, v, a = random_state(model, 3)
    assert set(torch.library.opcheck(fused, (key, "fused", tracked(q, v[0], a))).values()) == {
        "SUCCESS"
    }


def test_without_gradients_autograd_is_not_involved(monkeypatch):
    model, applied = rbd.load(ARM), count_calls(monkeypatch, Fused, "setup_context")
    q = model.sample(3)
    rbd.crba(model, q)
    with torch.no_grad():
        rbd.crba(model, *tracked(q))
    assert not applied
    rbd.crba(model, *tracked(q))
    assert len(applied) == 1


def test_only_inputs_and_solutions_are_saved_and_only_wanted_gradients_computed(monkeypatch):
    model, saved = rbd.load(ARM), []
    q, v, tau = random_state(model, 3)
    v.requires_grad_()
    with torch.autograd.graph.saved_tensors_hooks(lambda x: saved.append(x) or x, lambda x: x):
        a = rbd.aba(model, q, v, tau)
    assert [x.data_ptr() for x in saved[:-1]] == [x.data_ptr() for x in (q, v, tau)]
    assert torch.equal(saved[-1], a)
    runs = count_calls(monkeypatch, Program, "run")
    a.sum().backward()
    assert [run[0].graph().shapes for run in runs] == [[(model.nv,)]]


def test_each_kernel_past_the_size_limit_falls_back_by_itself(monkeypatch):
    model = rbd.load(random_urdf(77, 3, ["revolute"]))
    q, v, a = random_state(model, 2)

    def f(q):
        return rbd.rnea(model, q, v, a).square().sum()

    with rbd.backend("torch"):
        expected = func.hessian(f)(q)
    size = program_for(model._constants, "rnea", ((),), ()).graph().operations()
    monkeypatch.setattr(graph, "MAX_OPERATIONS", size)
    monkeypatch.setattr(runnable, "_reported", set())
    with rbd.backend("fused"):
        loss = f(*tracked(q))
    with pytest.raises(rbd.BackendError, match="backward pass of rnea.*operations"):
        loss.backward()
    with pytest.warns(rbd.BackendWarning, match="operations") as warned:
        assert_matches(func.hessian(f)(q), expected)
        assert_matches(func.jacfwd(func.jacfwd(f))(q), expected)
        rbd.aba(model, q, v, a)
    assert len(warned) == 1
    with rbd.backend("fused"), pytest.raises(rbd.BackendError, match="cannot run aba"):
        rbd.aba(model, q, v, a)


@pytest.mark.parametrize("function", [rbd.forward_kinematics, rbd.jacobian])
def test_a_constant_result_has_a_gradient_of_zero(function, backend):
    model = rbd.load("arm7")
    q = model.sample(3).requires_grad_()
    function(model, q, "base").sum().backward()
    assert torch.equal(q.grad, torch.zeros_like(q))
