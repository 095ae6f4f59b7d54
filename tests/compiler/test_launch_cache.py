"""The short cut for repeated calls must be taken, and must notice every change that matters."""

import pytest
import torch
from torch.autograd import forward_ad
from torch.fx.experimental.proxy_tensor import make_fx

import torchrbd as rbd
from torchrbd import torch_internals
from torchrbd.compiler.signature import Signature

from support.compare import assert_matches, random_state
from support.counting import JIT_TRACE, count_calls, count_launches
from support.robots import BRANCHED


@pytest.fixture
def model():
    return rbd.load(BRANCHED)


@pytest.fixture
def state(model):
    """Arguments with which the function has just been called."""
    state = random_state(model, model.nv)
    rbd.rnea(model, *state)
    return state


@rbd.backend("torch")
def expected(*arguments):
    return rbd.rnea(*arguments)


def test_a_repeated_call_skips_the_checks_and_gives_a_fresh_result(model, state, monkeypatch):
    first, other = rbd.rnea(model, *state), random_state(model, model.nv)
    wanted = [expected(model, *arguments) for arguments in (state, other)]
    checks = count_calls(monkeypatch, Signature, "check")
    second = rbd.rnea(model, *other)
    assert not checks
    assert_matches(first, wanted[0])
    assert_matches(second, wanted[1])


@pytest.mark.parametrize(
    "change",
    [
        lambda v: v.T,
        lambda v: v[:1].expand_as(v),
        lambda v: v[0],
        lambda v: v[:, None],
        lambda v: torch.cat([v, v], 1)[:, 1 : 1 + len(v)],
        lambda v: v._neg_view(),
        lambda v: torch._efficientzerotensor(v.shape, dtype=v.dtype),
        torch.nn.Parameter,
    ],
)
def test_another_layout_is_noticed_every_time(model, state, change):
    q, _, a = state
    for _ in range(3):
        v = change(torch.randn_like(a))
        assert_matches(rbd.rnea(model, q, v, a), expected(model, q, v.clone(), a))


@pytest.mark.parametrize(
    "change", [lambda v: v.float(), lambda v: v[:, 1:], lambda v: v[1:], lambda v: v.to("meta")]
)
def test_a_wrong_argument_is_still_refused(model, state, change):
    q, v, a = state
    with pytest.raises(rbd.Error, match=r"\bv\b"):
        rbd.rnea(model, q, change(v), a)


def test_freed_storage_is_still_refused(model, state):
    state[0].untyped_storage().resize_(0)
    with pytest.raises(rbd.ArgumentError, match="freed"):
        rbd.rnea(model, *state)


def test_gradients_follow_a_call_without_them(model, state):
    q, v, a = state
    a.requires_grad_()
    with torch.no_grad():
        assert not rbd.rnea(model, q, v, a).requires_grad
    for _ in range(2):
        (gradient,) = torch.autograd.grad(rbd.rnea(model, q, v, a).sum(), a)
        assert_matches(gradient, rbd.crba(model, q).sum(-1))


def test_tangents_follow_a_call_without_them(model, state):
    q, v, a = state
    with forward_ad.dual_level():
        tau = rbd.rnea(model, q, v, forward_ad.make_dual(a, torch.ones_like(a)))
        assert_matches(forward_ad.unpack_dual(tau).tangent, rbd.crba(model, q).sum(-1))


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore:.*might cause the trace")
@pytest.mark.parametrize(
    "trace",
    [
        lambda f, x: make_fx(f)(*x),
        lambda f, x: make_fx(f, pre_dispatch=True)(*x),
        *JIT_TRACE,
    ],
)
def test_a_tracer_sees_the_call(model, state, trace):
    traced, other = trace(lambda *x: rbd.rnea(model, *x), state), random_state(model, model.nv)
    assert_matches(traced(*other), expected(model, *other))


def test_the_torch_backend_launches_nothing(model, state, monkeypatch):
    launches = count_launches(monkeypatch)
    expected(model, *state)
    assert not launches


def test_inference_mode_marks_only_its_own_results(model, state):
    for _ in range(2):
        with torch.inference_mode():
            assert rbd.rnea(model, *state).is_inference()
        assert not rbd.rnea(model, *state).is_inference()


def test_calls_work_where_pytorch_has_no_such_guard(model, monkeypatch):
    monkeypatch.setattr(torch_internals, "TensorGuards", None)
    for _ in range(2):
        state = random_state(model, 41)
        assert_matches(rbd.rnea(model, *state), expected(model, *state))


def test_replaced_parameters_are_read_at_every_call(model, state):
    mass = model.mass.clone()
    for _ in range(3):
        heavier = model.replace(mass=mass.mul_(2))
        assert_matches(rbd.rnea(heavier, *state), expected(heavier, *state))


def test_an_edited_constant_is_still_reported(model, state):
    model.mass.mul_(2)
    with pytest.raises(rbd.ArgumentError, match="changed in place"):
        rbd.rnea(model, *state)


def test_a_fused_function_notices_other_arguments_and_captured_values():
    gain = [2.0]
    function = rbd.fuse(lambda x, y: gain[0] * x.sum() + y)
    for x in (torch.ones(3, 2), torch.ones(3, 2, 2), torch.ones(3, 2).double(), torch.ones(5, 2)):
        for gain[0] in (2.0, 2.0, 3.0):
            y = torch.rand(len(x), dtype=x.dtype)
            torch.testing.assert_close(function(x, y), gain[0] * x.flatten(1).sum(1) + y)
    with pytest.raises(rbd.ArgumentError, match="mapped dimensions"):
        function(x, y[:1])
