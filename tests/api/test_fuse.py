import copy
import dataclasses
import pickle
import types
import weakref

import numpy as np
import pytest
import torch

import torchrbd as rbd

from support.compare import assert_matches, random_state
from support.counting import count_launches
from support.robots import ARM, BRANCHED

GAIN = 2.0


def controller(model, q, v, target):
    """Operational-space control of a position. It works on a batch as well as on one sample."""
    pose, jacobian = (
        rbd.forward_kinematics(model, q, "tool"),
        rbd.jacobian(model, q, "tool")[..., :3, :],
    )
    mobility = jacobian @ torch.linalg.solve(rbd.crba(model, q), jacobian.mT)
    wanted = 100 * (target - pose[..., :3, 3])[..., None] - 20 * jacobian @ v[..., None]
    force = torch.linalg.solve(mobility, wanted)
    return (jacobian.mT @ force)[..., 0] + rbd.rnea(model, q, v, torch.zeros_like(v))


def test_a_controller_is_one_kernel_forwards_and_one_backwards(monkeypatch):
    model = rbd.load("arm7")
    q, v, _ = random_state(model, 5)
    target = torch.randn(5, 3, dtype=torch.float64)
    q.requires_grad_()
    with rbd.backend("torch"):
        expected = controller(model, q, v, target)
    launches = count_launches(monkeypatch)
    got = rbd.fuse(controller)(model, q, v, target)
    assert_matches(got, expected, 1e-10)
    assert_matches(*(torch.autograd.grad(y.sum(), q)[0] for y in (got, expected)), 1e-9)
    assert len(launches) == 2


def test_nested_arguments_results_and_in_dims(backend):
    def function(state, pair, scale, *, shift):
        total = torch.zeros(3)
        total[:] = state["x"] * pair[0] + pair[1] + shift
        return {"total": scale * total, "flags": (total > 0, torch.where(state["on"], total, 0))}

    x, a, b, shift, on = (
        torch.randn(4, 3),
        torch.randn(3, 4),
        torch.randn(3),
        torch.randn(3),
        torch.rand(4) > 0.5,
    )
    got = rbd.fuse(in_dims=(0, (1, None), None))(function)(
        {"x": x, "on": on}, (a, b), 2.0, shift=shift
    )
    total = x * a.T + b + shift
    torch.testing.assert_close(got, {"total": 2 * total, "flags": (total > 0, total * on[:, None])})


def test_a_per_environment_model_is_an_argument(backend):
    model = rbd.load(BRANCHED)
    q, v, a = random_state(model, 4)
    mass = (model.mass * torch.rand(4, 1)).requires_grad_()
    varied = model.replace(mass=mass, gravity=torch.tensor([1.0, 0, -3]))
    got, expected = rbd.fuse(rbd.rnea)(varied, q, v, a), rbd.rnea(varied, q, v, a)
    assert_matches(got, expected)
    assert_matches(*(torch.autograd.grad(y.square().sum(), mass)[0] for y in (got, expected)))
    with pytest.raises(rbd.TraceError, match="per-environment mass.*argument"):
        rbd.fuse(lambda q: rbd.crba(varied, q))(q)
    with pytest.raises(rbd.ArgumentError, match="per-environment mass but is not mapped"):
        rbd.fuse(rbd.crba, (None, 0))(varied, q)


def test_a_model_argument_shows_its_constants(backend):
    model = rbd.load(ARM)
    clipped = rbd.fuse(lambda model, q: q.clamp(model.lower_limit, model.upper_limit))
    assert clipped(model, torch.tensor([[-5.0, 5.0]], dtype=torch.float64)).tolist() == [[-2, 2]]


def test_state_replace_and_inner_batches_work_inside(backend):
    model, home = rbd.load(ARM), torch.zeros(2, dtype=torch.float64)

    def function(q, scale):
        heavy = model.replace(mass=model.mass * scale)
        return rbd.State(heavy, torch.stack([q, 2 * q])).crba() - rbd.crba(model, home)

    q, scale = model.sample(3, dtype=torch.float64), torch.rand(3, dtype=torch.float64)
    assert_matches(rbd.fuse(function)(q, scale), torch.stack(list(map(function, q, scale))))


def test_captured_tensors_are_read_at_every_call_and_get_gradients(backend):
    gain, holder = (
        torch.tensor([1.0, 2.0], requires_grad=True),
        types.SimpleNamespace(bias=torch.zeros(2)),
    )
    fused, x = rbd.fuse(lambda x: gain * x + holder.bias), torch.randn(3, 2)
    fused(x).sum().backward()
    torch.testing.assert_close(gain.grad, x.sum(0))
    gain.data += 1
    holder.bias = torch.ones(2)
    torch.testing.assert_close(fused(x), gain * x + 1)
    gain = torch.tensor([5.0, 6.0])
    torch.testing.assert_close(fused(x), gain * x + 1)


def test_new_captured_tensors_and_models_do_not_retrace():
    traces, model = [], rbd.load(ARM)
    holder = types.SimpleNamespace(model=model.replace(mass=model.mass), target=torch.zeros(2))

    @rbd.fuse
    def function(q):
        traces.append(1)
        return rbd.crba(holder.model, q - holder.target)

    q = model.sample(3)
    for step in range(3):
        holder.model, holder.target = model.replace(mass=model.mass * (step + 1)), torch.randn(2)
        torch.testing.assert_close(function(q), rbd.crba(holder.model, q - holder.target))
    assert len(traces) == 1


def test_captured_numbers_arrays_indices_and_helpers_are_not_frozen(monkeypatch):
    class Tuned:
        offset = 1.0

        @property
        def shift(self):
            return self.offset

        def helper(self, x):
            return x * GAIN + self.shift

    tuned, table, array, order = (
        Tuned(),
        {"k": [3.0]},
        np.ones(2, dtype=np.float32),
        torch.tensor([0, 1]),
    )

    def function(x):
        return tuned.helper(x[order]) * table["k"][0] + torch.as_tensor(array)

    fused, x = rbd.fuse(function), torch.randn(3, 2)
    changes = [
        lambda: None,
        lambda: monkeypatch.setitem(globals(), "GAIN", 7.0),
        lambda: setattr(tuned, "offset", -4.0),
        lambda: table["k"].insert(0, 0.5),
        lambda: array.fill(9),
        lambda: order.copy_(torch.tensor([1, 0])),
        lambda: order.data.zero_(),
    ]
    for change in changes:
        change()
        torch.testing.assert_close(fused(x), torch.vmap(function)(x))


def test_a_method_is_fused_and_its_object_watched(backend):
    class Spring:
        def __init__(self, stiffness):
            self.stiffness, self.rest = stiffness, torch.zeros(2)

        @rbd.fuse
        def force(self, x):
            return self.stiffness * (self.rest - x)

    soft, stiff, x = Spring(1.0), Spring(5.0), torch.randn(3, 2)
    torch.testing.assert_close((soft.force(x), stiff.force(x)), (-x, -5 * x))
    soft.stiffness, stiff.rest = 2.0, torch.ones(2)
    torch.testing.assert_close((soft.force(x), stiff.force(x)), (-2 * x, 5 - 5 * x))


@dataclasses.dataclass
class Reward:
    sigma: float = 1.0

    def _reward_track(self, x):
        return x * self.sigma * GAIN

    def total(self, x):
        return self._reward_track(x)


class Task(Reward):
    def total(self, x):
        return super().total(x)


KEY = "track"
INDIRECT = {
    "super": lambda task: task.total,
    "computed name": lambda task: lambda x: getattr(task, f"_reward_{KEY}")(x),
    "vars": lambda task: lambda x: x * sum(vars(task).values()),
    "asdict": lambda task: lambda x: x * sum(dataclasses.asdict(task).values()),
    "weak reference": lambda task: lambda x, ref=weakref.ref(task): x * ref().sigma,  # noqa: B008
    "weak proxy": lambda task: lambda x, proxy=weakref.proxy(task): x * proxy.sigma,  # noqa: B008
    "inner fused function": lambda task: lambda x, inner=rbd.fuse(task.total): inner(x),  # noqa: B008
}


@pytest.mark.parametrize("name", INDIRECT)
def test_values_reached_indirectly_are_not_frozen(name, monkeypatch):
    task, x = Task(), torch.randn(3, 2)
    function = INDIRECT[name](task)
    function(x)
    fused = rbd.fuse(function)
    for change in (
        int,
        lambda: setattr(task, "sigma", 3.0),
        lambda: monkeypatch.setitem(globals(), "GAIN", 7.0),
    ):
        change()
        torch.testing.assert_close(fused(x), function(x))
    assert not {"getattr", "vars"} & globals().keys()


def test_storing_a_tensor_outside_is_refused_and_undone():
    holder = types.SimpleNamespace(previous=(previous := torch.zeros(2)), log={})

    def rate(x):
        holder.log["rate"], holder.previous = x - holder.previous, x
        return holder.log["rate"]

    with pytest.raises(rbd.TraceError, match="rate stores a tensor"):
        rbd.fuse(rate)(torch.ones(3, 2))
    assert holder.previous is previous and not holder.log


def test_a_trace_that_fails_leaves_no_traced_tensor_behind():
    holder = types.SimpleNamespace(previous=(previous := torch.zeros(2)))

    def remembering(x):
        holder.previous = x
        return branch(x)

    with pytest.raises(rbd.TraceError, match="branch"):
        rbd.fuse(remembering)(torch.ones(3, 2))
    assert holder.previous is previous


class Policy(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.weight, self.act = torch.nn.Parameter(torch.ones(1)), rbd.fuse(self.act_once)

    def act_once(self, x):
        return self.weight * x


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_a_copied_module_runs_its_own_parameters(clone):
    original, x = Policy(), torch.ones(2, 1)
    original.act(x)
    other = clone(original)
    other.weight.data.fill_(5)
    assert (other.act(x).sum(), original.act(x).sum()) == (10, 2)


def test_a_module_is_trained_through_a_fused_function():
    net = torch.nn.Sequential(torch.nn.Linear(2, 4), torch.nn.Tanh(), torch.nn.Linear(4, 1))
    fused, x, optimiser = rbd.fuse(net), torch.randn(5, 2), torch.optim.SGD(net.parameters(), 0.1)
    for _ in range(2):
        expected = torch.autograd.grad(net(x).sum(), list(net.parameters()))
        optimiser.zero_grad()
        fused(x).sum().backward()
        torch.testing.assert_close(tuple(p.grad for p in net.parameters()), expected)
        optimiser.step()


def test_a_tensor_that_cannot_be_watched_is_refused():
    hidden = iter([torch.ones(2)])
    with pytest.raises(rbd.TraceError, match="Pass it as an argument"):
        rbd.fuse(lambda x: x + next(hidden))(torch.ones(3, 2))


def test_a_value_that_keeps_changing_is_reported():
    fused, x = rbd.fuse(lambda x, step: x + 0 * step, in_dims=(0, None)), torch.ones(2)
    with pytest.warns(rbd.BackendWarning, match="again and again"):
        for step in range(20):
            fused(x, step)


class Doubled(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return 2 * x


def branch(x):
    if x.sum() > 0:
        return x
    return -x


@pytest.mark.parametrize(
    ("function", "words"),
    [
        (branch, r"__bool__ at .*test_fuse.py, line \d+: .*branch.*\n.*if x.sum\(\) > 0"),
        (lambda x: torch.linalg.eigh(x)[0], r"eigh at .*test_fuse.py, line \d+: it has no rule"),
        (lambda x: x * x[0, 0].item(), "item.*Python number"),
        (lambda x: x * float(x[0, 0]), "Python number"),
        (lambda x: x.tolist(), "tolist"),
        (lambda x: x[x > 0], "depends on a tensor's value"),
        (lambda x: x + torch.randn(2), "randn.*random"),
        (lambda x: torch.round(x, decimals=1), "decimals="),
        (lambda x: x.half(), "float16"),
        (lambda x: x.double().sum(), "float64 arguments"),
        (lambda x: torch.tensor([x[0, 0], x[0, 1]]), r"test_fuse.py, line \d+.*torch.stack"),
        (lambda x: x.mul_(2), "in place"),
        (lambda x: Doubled.apply(x), "autograd.Function"),
        (lambda x: torch.func.grad(torch.sum)(x), "not inside"),
        (lambda x: 1.0, "returns tensors"),
    ],
)
def test_what_cannot_be_fused_is_named(function, words):
    with pytest.raises(rbd.TraceError, match=words):
        rbd.fuse(function)(torch.ones(3, 2, 2))


@pytest.mark.parametrize(
    ("arguments", "in_dims", "words"),
    [
        ((torch.ones(3), torch.ones(1)), 0, r"sizes \[3, 1\]"),
        ((torch.ones(3), torch.ones(3)), None, "at least one"),
        ((torch.ones(3), torch.ones(3)), (0,), "in_dims"),
        ((torch.ones(3), torch.tensor(1.0)), 0, "argument 1 has shape"),
        ((torch.ones(3), torch.ones(3).double()), 0, "argument 1 has dtype"),
        ((torch.ones(3), 1j * torch.ones(3)), 0, "argument 1 has dtype"),
    ],
)
def test_bad_arguments(arguments, in_dims, words):
    with pytest.raises(rbd.ArgumentError, match=words):
        rbd.fuse(torch.add, in_dims)(*arguments)


def test_numpy_empty_batches_and_fresh_results(backend):
    fused = rbd.fuse(lambda x: (x, x.sin()))
    same, sine = fused(x := np.ones((3, 2)))
    np.testing.assert_allclose(sine, np.sin(x))
    assert not np.shares_memory(same, x)
    assert fused(torch.ones(0, 2))[1].shape == (0, 2)


def test_fused_functions_nest_and_take_transforms():
    scale = torch.tensor(3.0, dtype=torch.float64)
    inner = rbd.fuse(lambda x: scale * x.sin())
    outer, x = rbd.fuse(lambda x: inner(x).prod()), torch.randn(2, 3, dtype=torch.float64)

    def plain(x):
        return (scale * x.sin()).prod(-1)

    assert_matches(torch.func.hessian(outer)(x), torch.func.hessian(plain)(x))
    scale.fill_(2)
    assert_matches(torch.vmap(outer)(torch.stack([x, 2 * x])), plain(torch.stack([x, 2 * x])))
