"""Implicit derivatives, and what a long compilation says."""

import time

import torch

import torchrbd as rbd
from torchrbd.compiler import progress
from torchrbd.implicit import implicit

from support.compare import assert_matches, random_state
from support.differential import check, randn
from support.robots import BRANCHED


def test_an_iterative_solver_is_differentiated_by_its_equation():
    def cube_root(a):
        fixed = a.detach()
        x = rbd.while_loop(
            lambda x: (x**3 - fixed).abs() > 1e-14, lambda x: (2 * x + fixed / x**2) / 3, fixed
        )
        return implicit(torch.zeros_like(a), lambda z: z**3 - a, lambda y: x + y / (3 * x**2))

    with rbd.backend("fused"):
        a = torch.rand(9, dtype=torch.float64) + 0.5
        check(cube_root, a, reference=lambda a: a ** (1 / 3), forward=True)


def test_linear_solves_to_third_order_and_within_a_loop():
    def function(m, b):
        step = lambda x, _: (torch.linalg.solve(m + x.diag(), b), None)  # noqa: E731
        return rbd.scan(step, b, None, 2)[0], torch.linalg.inv(m)

    with rbd.backend("fused"):
        check(function, randn(5, 2, 2) + 4 * torch.eye(2), randn(5, 2), order=3, forward=True)


def test_editing_an_acceleration_leaves_its_gradient_right(backend):
    model = rbd.load(BRANCHED)
    state = [x.requires_grad_() for x in random_state(model, 5)]
    expected = torch.autograd.grad(2 * rbd.aba(model, *state).sum(), state, create_graph=True)
    got = torch.autograd.grad(rbd.aba(model, *state).mul_(2).sum(), state)
    assert_matches(torch.cat(got, 1), torch.cat(expected, 1))


def test_a_long_compilation_is_announced(monkeypatch, caplog):
    def slow(x):
        time.sleep(0.3)
        return 2 * x

    with rbd.backend("fused"):
        rbd.fuse(lambda x: slow(x))(torch.ones(2))
        assert not caplog.messages
        monkeypatch.setattr(progress, "QUIET_SECONDS", 0.1)
        rbd.fuse(slow)(torch.ones(2))
    assert caplog.messages[0] == "torchrbd is tracing slow."
