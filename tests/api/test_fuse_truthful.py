"""A fused function gives what PyTorch gives, or is refused."""

import colorsys
import copy
import cProfile
import dataclasses
import functools
import operator
import signal
import subprocess
import sys
import threading
import time
import types

import pytest
import torch
from torch._subclasses import FakeTensorMode

import torchrbd as rbd
from torchrbd import sim
from torchrbd.api.fusion import captures
from torchrbd.compiler import graph, runnable
from torchrbd.model.tables import Tables

from support.counting import count_calls, count_launches
from support.robots import ARM, urdf_tree

X = torch.tensor([[3.0, -3.0], [0.5, 2.0]], dtype=torch.float64)


def assert_like_pytorch(fused, function):
    results = []
    for call in (fused, lambda xs: torch.stack([function(x.clone()) for x in xs])):
        x = X.clone().requires_grad_()
        y = call(x) + 0 * x.sum()
        results.append((y, torch.autograd.grad(y.square().sum(), x)[0]))
    torch.testing.assert_close(*results)


def edited(edit):
    def function(x):
        z = x * 2
        result = edit(z, x)
        return z if result is None else result + z

    return function


def written_after_detaching(z, x):
    frozen = z.detach()
    z.mul_(3)
    return frozen * x


def through_a_view_without_gradients(z, x):
    with torch.no_grad():
        z[:1].add_(x[1])


def reshaped_copy(z, x):
    matrix = torch.outer(z, x).T * 2
    matrix.reshape(-1).zero_(), matrix.detach().contiguous().zero_()
    return matrix[0]


ALIASES = {
    "detach": lambda z, x: z.detach().clamp_(-1, 1) * 0,
    "data": lambda z, x: z.data.mul_(5) * 0,
    "a detached view": lambda z, x: z[1:].detach().detach().fill_(7) * 0,
    "gradient of the alias": lambda z, x: z.detach().add_(x * x),
    "detach_": lambda z, x: z.detach_() * x,
    "source written": written_after_detaching,
    "no_grad": through_a_view_without_gradients,
    "reshape": reshaped_copy,
}


@pytest.mark.parametrize("edit", ALIASES.values(), ids=ALIASES)
def test_tensors_share_memory_as_in_pytorch(edit):
    assert_like_pytorch(rbd.fuse(edited(edit)), edited(edit))


WEIGHT = torch.nn.Parameter(torch.ones(2))
PLAIN = torch.ones(2)


@pytest.mark.parametrize(
    ("function", "words"),
    [
        (lambda x: x.detach().zero_(), "in place"),
        (lambda x: x * WEIGHT.data.mul_(2), "in place"),
        (lambda x: setattr(z := x * 1, "data", x * 2) or z, "other memory"),
        (lambda x: x * WEIGHT.grad, "Cannot fuse grad"),
        (lambda x: x * copy.deepcopy(WEIGHT), "Cannot fuse"),
        (lambda x: x * copy.deepcopy(PLAIN), "Cannot fuse"),
    ],
)
def test_what_a_kernel_cannot_follow_is_refused(function, words):
    with pytest.raises(rbd.TraceError, match=words):
        rbd.fuse(function)(X)
    assert (WEIGHT == 1).all()


def hooked(x):
    z = x * 1
    if z.requires_grad:
        z.register_hook(torch.zeros_like)
    return z


@pytest.mark.filterwarnings("ignore::FutureWarning")
@pytest.mark.parametrize(
    "register",
    [
        lambda layer: layer.register_forward_hook(lambda module, xs, y: hooked(y)),
        lambda layer: layer.register_forward_hook(lambda _, xs, y: rbd.fuse(hooked)(y[None])[0]),
        lambda layer: layer.register_full_backward_hook(print),
        lambda layer: layer.register_full_backward_pre_hook(print),
        lambda layer: layer.register_backward_hook(print),
        lambda layer: torch.nn.modules.module.register_module_full_backward_pre_hook(print),
    ],
)
def test_hooks_are_refused_where_they_would_act(register):
    layer, x = torch.nn.Identity(), X.clone().requires_grad_()
    fused = rbd.fuse(lambda x: layer(x * 1))
    assert fused(x).requires_grad
    with register(layer):
        assert torch.equal(fused(X), X)
        with pytest.raises(rbd.TraceError, match=r"test_fuse_truthful.py, line \d+.*hooks"):
            fused(x)


def imports_inside(x):
    from colorsys import ONE_THIRD

    return x * ONE_THIRD


KEY, PATH, READ_GAIN = "ai", ["gain"], operator.attrgetter("gain")
READERS = {
    "attrgetter": lambda owner: READ_GAIN(owner),
    "new attrgetter": lambda owner: operator.attrgetter(f"g{KEY}n")(owner),
    "joined name": lambda owner: getattr(owner, "g" + KEY + "n"),
    "formatted name": lambda owner: getattr(owner, ("G%sN" % KEY).lower()),  # noqa: UP031
    "format": lambda owner: float("{0.gain}".format(owner)),  # noqa: UP030, UP032
    "unknown name": lambda owner: getattr(owner, "niag"[::-1]),
    "unknown owner": lambda owner: getattr((owner, None)[len(PATH) - 1], "niag"[::-1]),
    "branch": lambda owner: getattr(owner, f"g{KEY}n" if PATH else ""),
    "reduce": lambda owner: functools.reduce(getattr, ["niag"[::-1]], owner),
    "partial": lambda owner, read=functools.partial(getattr): read(owner, "niag"[::-1]),  # noqa: B008
    "vars": lambda owner: sum(vars(owner).values()),
}
OWNERS = {
    "object": types.SimpleNamespace,
    "thread-local": threading.local,
    "tensor": lambda: torch.ones(2),
    "function": lambda: lambda: None,
}


@pytest.mark.parametrize("make", OWNERS.values(), ids=OWNERS)
@pytest.mark.parametrize("read", READERS.values(), ids=READERS)
def test_attributes_are_watched_however_they_are_reached(read, make):
    owner = make()
    fused = rbd.fuse(lambda x: x * read(owner))
    for owner.gain in (2.0, 3.0):
        assert torch.equal(fused(X), X * owner.gain)


@pytest.mark.parametrize("name", [lambda: "boost", lambda: "tsoob"[::-1]])
def test_hasattr_notices_a_new_attribute(name):
    owner = types.SimpleNamespace()
    fused = rbd.fuse(lambda x: x * (3 if hasattr(owner, name()) else 2))
    assert torch.equal(fused(X), 2 * X)
    owner.boost = None
    assert torch.equal(fused(X), 3 * X)


def test_a_name_that_can_be_worked_out_watches_that_attribute_only():
    class Task:
        gain_left, steps, sides, traces = 2.0, 0, ("left",), []

        def reward(self, x):
            self.traces.append(0)
            scale = getattr(self, "gain_%s" % self.sides[0]) / getattr(self, "GAIN_LEFT".lower())  # noqa: UP031
            return scale * sum(x * getattr(self, f"gain_{side}") for side in self.sides)

    fused = rbd.fuse((task := Task()).reward)
    for task.steps in range(3):
        assert torch.equal(fused(X), 2 * X)
    assert len(task.traces) == 1


def test_the_users_module_is_not_written_to():
    owner, seen = types.SimpleNamespace(gain=2.0), []

    def function(x):
        seen.append(sys._getframe().f_globals.keys() & {"getattr", "vars"})
        return x * getattr(owner, PATH[0]) * len(vars(owner))

    assert torch.equal(rbd.fuse(function)(X), 2 * X) and seen == [set()]


@pytest.mark.parametrize(
    "function",
    [
        imports_inside,
        lambda x: x * colorsys.ONE_THIRD,
        lambda x: x * __import__("colorsys").ONE_THIRD,
        lambda x: x * __import__("importlib").import_module("COLORSYS".lower()).ONE_THIRD,
    ],
)
def test_modules_are_watched_however_they_are_imported(function, monkeypatch):
    fused = rbd.fuse(function)
    for gain in (2.0, 3.0):
        monkeypatch.setattr(colorsys, "ONE_THIRD", gain)
        assert torch.equal(fused(X), gain * X)


def test_each_thread_gets_its_own_thread_local_values():
    settings, results = threading.local(), {}
    fused = rbd.fuse(lambda x: x * settings.gain)

    def work(gain):
        settings.gain = gain
        results[gain] = fused(X)

    for gain in (2.0, 3.0):
        (thread := threading.Thread(target=work, args=[gain])).start()
        thread.join()
    torch.testing.assert_close(results, {2.0: 2 * X, 3.0: 3 * X})


def test_the_function_sees_the_callers_grad_mode():
    fused = rbd.fuse(lambda x: x * 2 if torch.is_grad_enabled() else x)
    for mode, gain in ((torch.no_grad, 1), (torch.enable_grad, 2), (torch.inference_mode, 1)) * 2:
        with mode():
            assert torch.equal(fused(X), gain * X)


def test_asking_for_a_mode_that_tracing_hides_is_refused_while_it_is_on():
    fused = rbd.fuse(lambda x: x * 2 if torch.is_inference_mode_enabled() else x)
    assert torch.equal(fused(X), X)
    with torch.inference_mode(), pytest.raises(rbd.TraceError, match="inference mode"):
        fused(X)


@pytest.mark.parametrize("make", [float, torch.tensor, lambda k: types.SimpleNamespace(real=k)])
def test_one_key_of_a_large_dict_costs_one_key(make, monkeypatch):
    table, traces = {f"k{k}": make(float(k)) for k in range(5000)}, []
    fused = rbd.fuse(lambda x: traces.append(0) or x * table["k7"].real)
    fused(X)
    reads = count_calls(monkeypatch, captures.Captures, "read")
    table["k8"], table["new"] = make(0.0), None
    assert torch.equal(fused(X), 7 * X) and len(traces) == 1 and len(reads[0][0].read()) < 30
    table["k7"] = make(2.0)
    assert torch.equal(fused(X), 2 * X)


@pytest.mark.parametrize("make", [float, torch.tensor])
def test_an_unchanged_dict_is_not_read_again_whatever_the_key(make, monkeypatch):
    table, key = {f"k{k}": make(float(k)) for k in range(5000)}, "k7"
    fused = rbd.fuse(lambda x: x * table[key])
    fused(X)
    walks = count_calls(monkeypatch, captures, "_items_of")
    assert torch.equal(fused(X), 7 * X) and not any(items is table for *_, items in walks)
    table["k7"] = make(2.0)
    assert torch.equal(fused(X), 2 * X)


def test_a_dict_that_is_also_read_whole_is_watched_whole():
    table = {"a": 1.0, "b": 2.0}
    alias = [table]
    for function in (lambda x: x * table["a"] * len(table), lambda x: x * table["a"] * len(*alias)):
        fused = rbd.fuse(function)
        for _ in range(2):
            table[len(table)] = 0.0
            assert torch.equal(fused(X), len(table) * X)


def test_past_the_size_limit_each_torchrbd_call_is_still_a_kernel(monkeypatch):
    model = rbd.load(urdf_tree([(0, "revolute")], seed=496))

    def rollout(q, v):
        for _ in range(20):
            q, v = sim.step(model, q, v, -q, 0.01)
        return q

    q, v = torch.rand(2, 5, 1, dtype=torch.float64)
    expected = torch.autograd.grad(rollout(q.requires_grad_(), v).sum(), q)
    monkeypatch.setattr(graph, "MAX_FUSED_OPERATIONS", 500)
    monkeypatch.setattr(runnable, "_reported", set())
    launches = count_launches(monkeypatch)
    with pytest.warns(rbd.BackendWarning, match="rollout.*operations"):
        result = rbd.fuse(rollout)(q, v)
    assert len(launches) == 20
    torch.testing.assert_close(torch.autograd.grad(result.sum(), q), expected)


def test_captured_tensors_take_the_arguments_dtype_on_both_backends(backend):
    model, gain = rbd.load(ARM), torch.tensor([2.0, 3.0], dtype=torch.float64)
    fused = rbd.fuse(lambda other, q: gain * q / model.effort_limit * other.effort_limit)
    torch.testing.assert_close(fused(rbd.load(ARM), X.float()), (gain * X).float())


def test_fake_tensor_modes_do_not_pile_up():
    model = rbd.load(urdf_tree([(0, "revolute")], seed=28))
    for _ in range(3):
        with FakeTensorMode(), rbd.backend("torch"):
            rbd.crba(model, torch.zeros(2, 1))
    assert sum(isinstance(key, tuple) and key[0] is Tables for key in model._constants.cache) == 1


def test_a_profiler_survives_a_trace():
    with cProfile.Profile() as profile:
        rbd.fuse(lambda x: x + 1)(X)
        colorsys.rgb_to_hls(0, 0, 0)
    assert any("rgb_to_hls" in str(entry.code) for entry in profile.getstats())


@pytest.mark.parametrize("in_a_robots_trace", [False, True])
def test_ctrl_c_ends_a_trace(in_a_robots_trace, monkeypatch):
    finished = []

    def endless(*_):
        signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
        for _ in range(2000):
            time.sleep(0.01)
        finished.append(True)

    model, threads = rbd.load(urdf_tree([(0, "revolute")], seed=6)), threading.active_count()
    monkeypatch.setattr(graph.Graph, "finish", endless)
    function = (lambda q: rbd.crba(model, q)) if in_a_robots_trace else endless
    with pytest.raises(KeyboardInterrupt):
        rbd.fuse(function)(X[:, :1])
    assert not finished and threading.active_count() == threads and sys.getprofile() is None


LATE = """
import threading, torch, torchrbd as rbd
def work():
    threading.main_thread().join()
    model = rbd.load("arm7")
    q = model.sample(5000).requires_grad_()
    rbd.fuse(lambda q: rbd.potential_energy(model, q))(q).sum().backward()
    print(torch.allclose(q.grad, rbd.gravity_torque(model, q), atol=1e-3))
threading.Thread(target=work).start()
"""


def test_a_first_call_works_in_a_thread_that_outlives_the_main_one():
    run = subprocess.run([sys.executable, "-c", LATE], capture_output=True, text=True)
    assert run.stdout == "True\n", run.stderr


def test_a_fused_function_that_it_can_reach_does_not_look_like_a_change():
    owner, traces = types.SimpleNamespace(gain=2.0), []
    owner.fused = rbd.fuse(lambda x: traces.append(0) or x * functools.reduce(getattr, PATH, owner))
    for _ in range(3):
        assert torch.equal(owner.fused(X), 2 * X)
    assert len(traces) == 1


def test_a_method_that_never_runs_adds_nothing_to_watch():
    class Environment:
        steps, traces, model = 0, [], rbd.load(ARM)

        def step(self):
            self.steps += 1

        def physics(self, x):
            self.traces.append(0)
            return sim.step(self.model, x, x, x, 0.01)

    fused = rbd.fuse((environment := Environment()).physics)
    for _ in range(3):
        fused(X), environment.step()
    assert len(environment.traces) == 1


def by_super():
    class Parent:
        gain = 2.0

    class Child(Parent):
        @property
        def gain(self):
            return super().gain

    child = Child()
    return lambda x: x * child.gain, lambda: setattr(Parent, "gain", 3.0)


def by_a_parents_closure():
    gains = {"k": 2.0}

    class Parent:
        def scale(self, x):
            return x * gains["k"]

    class Child(Parent):
        def scale(self, x):
            return super().scale(x)

    return Child().scale, lambda: gains.update(k=3.0)


def by_position_in_a_match():
    kind = dataclasses.make_dataclass("Gains", ["stiffness"])
    gains = kind(2.0)

    def function(x):
        match gains:
            case kind(k):
                return x * k

    return function, lambda: setattr(gains, "stiffness", 3.0)


def by_an_overload():
    settings, gain = types.SimpleNamespace(k=2.0), functools.singledispatch(lambda _: 0)
    gain.register(float, lambda _: settings.k)
    return lambda x: x * gain(1.0), lambda: setattr(settings, "k", 3.0)


def by_subclasses():
    base = type("Reward", (), {})
    term = type("Term", (base,), {"k": 2.0})
    return lambda x: x * base.__subclasses__()[0].k, lambda: setattr(term, "k", 3.0)


def by_reloaded_code():
    def gain():
        return 2.0

    return lambda x: x * gain(), lambda: setattr(gain, "__code__", (lambda: 3.0).__code__)


class Gain(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.k = 2.0

    def forward(self, x):
        return x * self.k


def script(module):
    if not hasattr(torch.jit, "script"):
        pytest.skip("this PyTorch has no TorchScript")
    return torch.jit.script(module)


def by_a_scripted_module():
    scripted = script(torch.nn.Sequential(Gain()))
    return lambda x: scripted(x), lambda: setattr(getattr(scripted, "0"), "k", 3.0)


@pytest.mark.parametrize(
    "make",
    [
        by_super,
        by_a_parents_closure,
        by_position_in_a_match,
        by_an_overload,
        by_subclasses,
        by_reloaded_code,
        by_a_scripted_module,
    ],
)
def test_what_python_reads_on_the_functions_behalf_is_watched(make):
    function, change = make()
    assert torch.equal((fused := rbd.fuse(function))(X), 2 * X)
    change()
    assert torch.equal(fused(X), 3 * X)


def test_a_scripted_module_with_weights_is_refused_by_name():
    layer = script(torch.nn.Sequential(torch.nn.Linear(2, 2), torch.nn.Tanh()))
    with pytest.raises(rbd.TraceError, match="TorchScript"):
        rbd.fuse(lambda x: layer(x))(X.float())


def test_a_buffer_from_inference_mode_does_not_stop_training():
    with torch.inference_mode():
        mean = torch.ones(2, dtype=torch.float64)
    fused = rbd.fuse(function := lambda x: (x - mean) ** 2)
    for _ in range(2):
        assert_like_pytorch(fused, function)


def test_a_traced_tensor_that_a_cache_has_kept_says_so():
    ones = functools.cache(lambda: torch.ones(2) * 2)
    assert torch.equal(rbd.fuse(lambda x: x * ones())(X), 2 * X)
    with pytest.raises(rbd.BackendError, match="functools.cache"):
        X * ones()
