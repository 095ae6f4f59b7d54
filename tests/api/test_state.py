import pytest
import torch

import torchrbd as rbd
from torchrbd.algorithms import kinematics_cache

from support.compare import assert_matches, random_state
from support.counting import count_calls
from support.robots import BRANCHED


@pytest.fixture
def model():
    return rbd.load(BRANCHED, floating_base=True)


def test_a_state_keeps_its_meaning_when_its_inputs_are_edited(model, backend):
    q, v, a = random_state(model, 3)
    mass = model.mass.clone()
    varied = model.replace(mass=mass)
    expected = [rbd.rnea(varied, q, v, a), rbd.aba(varied, q, v, a), rbd.crba(varied, q)]
    expected += [
        rbd.forward_kinematics(varied, q),
        rbd.jacobian(varied, q, ["link3", "link4"], "local"),
    ]
    state = rbd.State(varied, q, v)
    state.forward_kinematics("link3").zero_()
    for edited in (q, v, mass):
        edited += 1
    got = [state.rnea(a), state.aba(a), state.crba()]
    got += [state.forward_kinematics(), state.jacobian(["link3", "link4"], "local")]
    torch.testing.assert_close(got, expected, rtol=1e-12, atol=1e-12)


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_gradients_survive_a_first_query_without_them(mode, model, backend):
    q, v, a = random_state(model, 3)
    state = rbd.State(model, q.requires_grad_(), v)
    with mode():
        state.rnea(a)
    results = (state.rnea(a), rbd.rnea(model, q, v, a))
    assert_matches(*(torch.autograd.grad(tau.sum(), q)[0] for tau in results))


def test_a_query_may_have_a_larger_batch_than_the_state(model, backend):
    q, v, a = random_state(model, 3)
    state = rbd.State(model, q, v)
    state.rnea(a)
    assert_matches(state.rnea(a[:, None]), rbd.rnea(model, q, v, a[:, None]))


def test_queries_share_their_tiers_on_the_torch_backend(model, monkeypatch):
    q, v, a = random_state(model, 3)
    rbd.aba(model, q, v, a)
    state, built = (
        rbd.State(model, q, v),
        count_calls(monkeypatch, kinematics_cache, "local_transforms"),
    )
    with rbd.backend("torch"):
        (
            state.rnea(a),
            state.crba(),
            state.aba(a),
            state.forward_kinematics(),
            state.jacobian("link3"),
        )
    assert len(built) == 1


def test_numpy_and_mistakes(model):
    q = model.sample(3)
    assert rbd.State(model, q.numpy()).crba().dtype == "float32"
    with pytest.raises(rbd.ArgumentError, match="needs velocities"):
        rbd.State(model, q).rnea(q)
    with pytest.raises(rbd.ArgumentError, match="v has shape"):
        rbd.State(model, q, q)
