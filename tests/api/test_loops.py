"""`scan` and `while_loop`, against loops written out in Python."""

import numpy as np
import pinocchio as pin
import pytest
import torch

import torchrbd as rbd
from torchrbd import robots
from torchrbd.compiler import program, runnable
from torchrbd.compiler.codegen import llvm
from torchrbd.compiler.runtime import cpu

from support.compare import assert_matches, random_state
from support.counting import count_calls
from support.differential import check, derivatives, randn, rollout_on_terrain
from support.robots import ARM


def plain_scan(body, carry, xs, length=None):
    ys = []
    for x in [None] * length if xs is None else xs:
        carry, y = body(carry, x)
        ys.append(y)
    return carry, None if ys[0] is None else torch.stack(ys)


def plain_while(condition, body, value, max_iterations=100):
    for _ in range(max_iterations):
        if not condition(value):
            break
        value = body(value)
    return value


def compare(function, *inputs, **options):
    """`function(scan, while_loop, *inputs)`, with our loops and with the plain ones."""
    check(
        lambda *xs: function(rbd.scan, rbd.while_loop, *xs),
        *inputs,
        reference=lambda *xs: function(plain_scan, plain_while, *xs),
        **options,
    )


def pendulum(scan, _, state, torques, gain):
    def step(carry, torque):
        angle, speed = carry
        speed = speed + 0.1 * (gain * torque.sum() - angle.sin())
        return (angle + 0.1 * speed, speed), torch.stack([angle, speed * torque[0]])

    return scan(step, tuple(state), torques)


def nested(scan, _, x, table, gain):
    def outer(total, rows):
        total, inner = scan(lambda c, row: ((c * gain + row).tanh(), c * row), total, rows)
        return total.flip(0) + inner[-1], inner

    return scan(outer, x, table)


def newton(_, while_loop, a, scale):
    def step(value):
        root, count = value
        return (root + scale * a / root) / 2, count + 1

    far = lambda value: (value[0] ** 2 - scale * a).abs() > 1e-3  # noqa: E731
    return while_loop(far, step, (a, torch.tensor(0)))


def mixed(scan, while_loop, x, xs):
    def shrink(y):
        return scan(lambda c, u: (0.8 * c + 0.01 * u.sin() * c, None), y, xs[:2])[0]

    def step(carry, u):
        carry = while_loop(lambda y: y.norm() > 0.5, shrink, carry + u, 4)
        return carry, carry.sum()

    return scan(step, x, xs)


def test_a_scan_and_its_derivatives(backend):
    inputs = randn(11, 2), randn(11, 6, 3), randn(())
    compare(pendulum, *inputs, in_dims=(0, 0, None), order=2, forward=True)


def test_nested_scans_over_a_shared_sequence(backend):
    inputs = randn(5, 2), randn(4, 3, 2), randn(5)
    compare(nested, *inputs, in_dims=(0, None, 0), order=2, forward=True)


def test_each_sample_takes_its_own_number_of_iterations(backend):
    a = torch.tensor([1.0, 2.0, 1e4, 0.01, 7.0, 1.0, 300.0], dtype=torch.float64)
    compare(newton, a, torch.ones((), dtype=a.dtype), in_dims=(0, None), order=2, forward=True)


def test_loops_of_both_kinds_within_each_other(backend):
    compare(mixed, randn(7, 2), 0.3 * randn(7, 5, 2), forward=True)


AFTERWARDS = {
    "elementwise": lambda ys, x: (torch.where(ys > 0, ys * x, ys.exp()), (ys > x).long()),
    "reductions": lambda ys, x: (ys.sum(), ys.mean(0), ys.norm(dim=1), ys.T.sum(0), (ys > 0).any()),
    "extremes": lambda ys, x: (ys.clamp(max=0.5).max(), ys.amin(0, keepdim=True), ys.softmax(1)),
    "views": lambda ys, x: (ys[-1], ys.flip(0), ys[1:] - ys[:-1], ys[::2, 1], ys.detach()),
    "joins": lambda ys, x: (torch.cat([x[None], ys]), torch.cat([ys, ys * 2], 1)),
    "products": lambda ys, x: (ys @ torch.outer(x, x), ys @ x, ys[:, 0] @ ys[:, 1]),
    "again": lambda ys, x: rbd.scan(lambda c, y: (c.sin() + y, c), x, ys.flip(0)),
}


def then(name):
    def function(x, xs):
        ys = rbd.scan(lambda c, u: (c.cos() + u, c - u), x, xs)[1]
        return AFTERWARDS[name](ys, x)

    return function


@pytest.mark.parametrize("name", AFTERWARDS)
def test_another_length_needs_no_new_code(name, monkeypatch):
    with rbd.backend("fused"):
        check(then(name), randn(5, 3), randn(5, 50, 3))
        compilations = count_calls(monkeypatch, llvm, "object_code")
        check(then(name), randn(5, 3), randn(5, 77, 3))
    assert not compilations


def test_nor_does_arithmetic_on_the_steps_before_a_scan(monkeypatch):
    def function(x, plan, noise):
        inputs = (plan + noise).clamp(-1, 1)
        return rbd.scan(lambda c, u: (c.cos() + u, None), x, inputs)[0], noise.square().sum()

    compilations = count_calls(monkeypatch, llvm, "object_code")
    for length in (5, 31):
        compilations.clear()
        with rbd.backend("fused"):
            check(
                function, randn(4, 2), randn(length, 2), randn(4, length, 2), in_dims=(0, None, 0)
            )
    assert not compilations


def test_the_mean_of_booleans_over_a_long_axis(backend):
    def shares(xs):
        steps = rbd.scan(lambda carry, x: (carry, x > 0), xs[0], xs[:8])[1]
        return torch.stack([flags.mean(dtype=xs.dtype) for flags in (steps, xs > 0)])

    xs = torch.tensor([[1.0, -1, -1, -1], [1, 1, 1, -1]]).repeat(1, 1250)
    assert rbd.fuse(shares)(xs).tolist() == [[0.25, 0.25], [0.75, 0.75]]


def test_many_lengths_bring_no_warning():
    countdown = rbd.fuse(
        lambda x, n: rbd.scan(lambda c, t: (c + t, None), x, torch.arange(n))[0], (0, None)
    )
    with rbd.backend("fused"):
        for n in range(2, 22):
            assert countdown(torch.zeros(3), n).tolist() == [n * (n - 1) / 2] * 3


def test_a_rollout_matches_pinocchio(backend):
    model, peer = rbd.load("arm7"), pin.buildModelFromUrdf(str(robots.path("arm7")))

    def step(state, tau):
        q, v = state
        v = v + 0.002 * rbd.aba(model, q, v, tau)
        return (q + 0.002 * v, v), q

    @rbd.fuse
    def rollout(q, v, taus):
        (q, v), qs = rbd.scan(step, (q, v), taus)
        return q, rbd.forward_kinematics(model, qs, "tool")[:, :3, 3]

    (q, v, _), taus, data = random_state(model, 3), 0.1 * randn(3, 40, 7), peer.createData()
    last, path = rollout(q, v, taus)
    for k in range(3):
        x, dx = q[k].numpy(), v[k].numpy()
        for t in range(40):
            pin.framesForwardKinematics(peer, data, x)
            assert_matches(path[k, t], data.oMf[peer.getFrameId("tool")].translation)
            dx = dx + 0.002 * pin.aba(peer, data, x, dx, taus[k, t].numpy())
            x = x + 0.002 * dx
        assert_matches(last[k], x)


def test_a_result_never_depends_on_the_neighbours(backend):
    gain = torch.tensor(1.0, requires_grad=True)

    @rbd.fuse
    def function(x):  # one more step would take the logarithm of a negative number
        return rbd.while_loop(lambda y: ~(y < 0), lambda y: gain * y.sqrt().log(), x, 30)

    x = torch.tensor([0.5, 1e30, torch.nan, 3.0, -2.0, torch.inf, 50.0, 0.9, 2.0])
    (slopes,) = torch.autograd.grad((together := function(x.requires_grad_())).sum(), x)
    for k in range(len(x)):
        (slope,) = torch.autograd.grad(alone := function(x[k : k + 1]), x)
        pairs = (together[k], slopes[k]), (alone[0], slope[k])
        torch.testing.assert_close(*pairs, rtol=0, atol=0, equal_nan=True)
    assert slopes[[0, 1, 3, 4, 6]].isfinite().all()


def test_a_while_loop_always_ends(backend):
    def forever(x, most):
        return rbd.while_loop(lambda y: True, lambda y: y + 1, x, most)

    for most in (0, 1, 37):
        assert rbd.fuse(forever, (0, None))(torch.zeros(3), most).tolist() == [most] * 3


def test_a_carry_that_nothing_needs_does_not_spoil_derivatives():
    def function(scan, _, x):
        def step(carry, _):
            y, time, _ = carry
            return (y * (1 + time.sqrt()), time + 1, (y - y.detach()).abs().sqrt()), None

        return scan(step, (x, x.new_zeros(()), x), None, 3)[0][0]

    with rbd.backend("fused"):
        compare(function, randn(3), forward=True)


def test_transforms_see_through_the_gradient_of_a_shared_sequence():
    def function(x, xs):
        return rbd.scan(lambda c, u: (c * u.sin() + 1, c), x, xs)[1]

    fused, plain = rbd.fuse(function, (0, None)), torch.vmap(function, (0, None))
    x, xs = randn(3), randn(4)
    for transform in (
        lambda f: torch.func.jacrev(f, 1)(x, xs),
        lambda f: torch.func.hessian(lambda xs: f(x, xs).square().sum())(xs),
        lambda f: torch.vmap(torch.func.grad(lambda xs: f(x, xs).sum()))(torch.stack([xs, 2 * xs])),
        lambda f: torch.autograd.functional.jacobian(f, (x, xs), vectorize=True),
    ):
        with rbd.backend("fused"):
            torch.testing.assert_close(transform(fused), transform(plain))


def test_nests_numbers_and_edits_in_place(backend):
    def function(x, xs):
        def step(carry, u):
            carry["x"] += u["push"]
            carry = {"time": carry["time"] + 0.1, "count": carry["count"] + 1, "x": carry["x"]}
            return carry, [carry["x"], None, u["flag"] & (carry["count"] > 1)]

        start = {"x": x, "count": 0, "time": 0.0}
        last, (path, _, flags) = rbd.scan(step, start, {"push": xs, "flag": xs > 0})
        return last, path, flags, x

    x, xs = randn(4), randn(4, 3)
    last, path, flags, same = rbd.fuse(function)(x, xs)
    assert_matches(path, x[:, None] + xs.cumsum(1))
    assert_matches(last["time"], torch.full_like(x, 0.3))
    assert last["count"].tolist() == [3] * 4
    assert torch.equal(flags, (xs > 0) & torch.tensor([False, True, True]))
    assert torch.equal(same, x)


@pytest.mark.parametrize("length", [0, 1])
def test_the_shortest_scans(backend, length):
    x, xs = randn(3, 2), randn(3, length, 2)
    last, ys = rbd.fuse(lambda x, xs: rbd.scan(lambda c, u: (c + u, 2 * u), x, xs))(x, xs)
    assert_matches(last, x + xs.sum(1))
    assert torch.equal(ys, 2 * xs)


def test_outside_fuse_they_take_batches_and_numpy():
    last, ys = rbd.scan(lambda c, x: (c + x, c), np.zeros(2), np.ones((3, 2)))
    assert (last.tolist(), ys[:, 0].tolist(), type(ys)) == ([3, 3], [0, 1, 2], np.ndarray)
    x = torch.tensor([[8.0, 8.0], [0.5, 0.5], [3.0, 1.0]])
    halved = rbd.while_loop(lambda y: y[:, 0] > 1, lambda y: y / 2, x)
    assert halved.tolist() == [[1, 1], [0.5, 0.5], [0.75, 0.25]]


def test_a_fused_scan_within_another_fused_function():
    inner = rbd.fuse(lambda x, xs: rbd.scan(lambda c, u: (c * u.cos(), c), x, xs))
    with rbd.backend("fused"):
        check(lambda x, xs: inner(x, xs)[1].sum(1), randn(3, 2), randn(3, 2, 5))


def counts_in_python(x):
    steps = iter(range(10))
    return rbd.scan(lambda c, _: (c + next(steps), None), x, None, 3)[0]


def counts_for_later(x):
    count = 0

    def body(carry, _):
        nonlocal count
        count += 1
        return carry * 2, None

    return rbd.scan(body, x, None, 4)[0] / count


def counts_in_a_list(x):
    seen = []
    return rbd.while_loop(lambda c: c < 9, lambda c: seen.append(1) or c + 1, x) / len(seen)


def counts_in_a_tensor(x):
    count = torch.zeros(())
    return rbd.scan(lambda c, _: (c * 2, count.add_(1)[None][:0]), x, None, 3)[0] + count


def keeps_a_value(x):
    kept = []
    rbd.scan(lambda c, _: (c * 2, kept.append(c)), x, None, 3)
    return kept[-1]


@pytest.mark.parametrize(
    "function",
    [counts_in_python, counts_for_later, counts_in_a_list, counts_in_a_tensor, keeps_a_value],
)
def test_a_body_with_side_effects_is_refused(function):
    with rbd.backend("fused"), pytest.raises(rbd.TraceError, match="carry"):
        rbd.fuse(function)(randn(2))


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda x: rbd.scan(lambda c, u: (c, u), x, None), "neither"),
        (lambda x: rbd.scan(lambda c, u: (c, u), x, x, 2), r"lengths \[2, 3\]"),
        (lambda x: rbd.scan(lambda c, u: (c, u), x, None, 2**24), "expected 0 to"),
        (lambda x: rbd.scan(lambda c, u: c, x, x), "returns a pair"),
        (lambda x: rbd.scan(lambda c, u: (c[:2], u), x, x), r"shape, from \(3,\) to \(2,\)"),
        (lambda x: rbd.scan(lambda c, u: ((c, c), u), x, x), "structure"),
        (lambda x: rbd.scan(lambda c, u: (c + u, u), 0, x), "write 0.0"),
        (lambda x: rbd.scan(lambda c, u: (c, u), "x", x), "holds a str"),
        (lambda x: rbd.while_loop(lambda y: y.sum(), torch.sin, x), "expected a boolean"),
        (lambda x: rbd.while_loop(lambda y: y[:2] > 0, torch.sin, x), "one boolean"),
        (lambda x: rbd.while_loop(lambda y: True, torch.sin, x, 1.5), "must be an int"),
    ],
)
def test_mistakes_are_named(backend, function, message):
    with pytest.raises(rbd.Error, match=message):
        rbd.fuse(function)(randn(2, 3))


def test_torchrbd_and_loops_within_an_inner_vmap(backend):
    model = rbd.load(ARM)

    def one(q):
        q = rbd.scan(lambda c, _: (c + 0.1 * rbd.gravity_torque(model, c), None), q, None, 2)[0]
        return rbd.while_loop(lambda y: y.norm() > 1, lambda y: y / 2, q, 3)

    def plain(qs):
        return torch.stack([one(q) for q in qs])

    check(torch.vmap(one), 2 * randn(3, 2, 2), reference=plain)


def test_the_first_use_check_accepts_loops_and_tables(monkeypatch):
    monkeypatch.setattr(cpu, "is_tested", lambda target: False)
    function, inputs = rollout_on_terrain(9)
    with rbd.backend("fused"):
        got = derivatives(function, inputs)
    with rbd.backend("torch"):
        torch.testing.assert_close(got, derivatives(function, inputs))


def test_a_backward_pass_that_is_too_large_runs_in_pytorch(monkeypatch):
    function, inputs = rollout_on_terrain(3)
    with rbd.backend("torch"):
        expected = derivatives(function, inputs)
    monkeypatch.setattr(program._Derivative, "listing", None)
    monkeypatch.setattr(runnable, "_reported", set())
    with rbd.backend("auto"), pytest.warns(rbd.BackendWarning, match="backward pass"):
        torch.testing.assert_close(derivatives(function, inputs), expected)


def test_under_torch_compile():
    function, inputs = rollout_on_terrain(3)
    compiled = torch.compile(lambda *xs: function(*xs), backend="aot_eager")
    torch.testing.assert_close(derivatives(compiled, inputs), derivatives(function, inputs))
