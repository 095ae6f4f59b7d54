"""`torch.compile` and `torch.export`."""

import os
import subprocess
import sys

import pytest
import torch
from torch import func
from torch._dynamo.testing import CompileCounterWithBackend

import torchrbd as rbd

from support.calls import TOOLBOX
from support.compare import assert_matches, random_state
from support.counting import JIT_TRACE, count_launches
from support.robots import ARM, chain_urdf, random_urdf


@pytest.fixture(autouse=True)
def fresh_dynamo():
    torch.compiler.reset()


def compiled(function, backend="aot_eager", **options):
    return torch.compile(function, fullgraph=True, backend=backend, **options)


def test_one_graph_with_no_warm_up_for_any_batch_and_parameter_value(backend):
    model = rbd.load(
        random_urdf(300 + len(backend), 1, ["revolute"]), floating_base=backend == "fused"
    )

    def loss(q, v, a, scale):
        varied = model.replace(mass=model.mass * scale)
        tau = rbd.rnea(varied, q, v, a, {"link1": a.new_ones(6)})
        return tau.square().sum() + rbd.State(varied, q).jacobian(["link1"], "local").sum()

    counter = CompileCounterWithBackend("aot_eager")
    fast = compiled(loss, counter, dynamic=True)
    for size in (11, 13, 20):
        inputs = [
            x.clone().requires_grad_() for x in (*random_state(model, size), torch.rand(size, 1))
        ]
        got, expected = (torch.autograd.grad(f(*inputs), inputs) for f in (fast, loss))
        torch.testing.assert_close(got, expected)
    assert counter.frame_count == 1


def test_a_compiled_function_follows_the_backend_and_the_model(monkeypatch):
    launches, q = count_launches(monkeypatch), torch.rand(3, 1)
    fast = compiled(lambda model, q: rbd.crba(model, q))
    for model in (rbd.load(chain_urdf(1)), rbd.load(random_urdf(5, 1, ["revolute"]))):
        with rbd.backend("torch"):
            expected = fast(model, q)
        torch.testing.assert_close(fast(model, q), expected)
    assert len(launches) == 2

    def chooses(q):
        with rbd.backend("torch"):
            return rbd.crba(model, q, out=q.new_empty(3, 1, 1))

    torch.testing.assert_close(compiled(chooses)(q), expected)
    assert len(launches) == 2


def test_an_edited_constant_is_noticed_by_compiled_code():
    model, q = rbd.load(ARM), torch.rand(3, 2)
    fast = compiled(lambda q: rbd.crba(model, q))
    fast(q)
    model.mass[1] = 5
    with pytest.raises(rbd.ArgumentError, match="model.mass"):
        fast(q)


def test_every_other_function_compiles_whole():
    model = rbd.load(chain_urdf(1), floating_base=True)

    def everything(*state):
        return {name: call(model, *state) for name, call in TOOLBOX.items()}

    state = random_state(model, 3)
    with rbd.backend("torch"):
        expected = everything(*state)
    torch.testing.assert_close(compiled(everything)(*state), expected)
    torch.testing.assert_close(rbd.fuse(everything)(*state), expected)


def jvp(f):
    return lambda q: func.jvp(f, (q,), (torch.ones_like(q),))[1]


SINGLE = {"vmap": func.vmap, "jacrev": func.jacrev, "jacfwd": func.jacfwd, "jvp": jvp}
NESTINGS = [(name,) for name in SINGLE] + [(outer, inner) for outer in SINGLE for inner in SINGLE]


@pytest.mark.parametrize("names", NESTINGS, ids=" of ".join)
def test_transforms_inside_compile_are_right(names):
    model = rbd.load(ARM)
    q, v, a = random_state(model, 2, 3)

    def function(q):
        return rbd.rnea(model, q, v[0, 0], a[0, 0])

    for name in reversed(names):
        function = SINGLE[name](function)
    with rbd.backend("torch"):
        expected = function(q)
    assert expected.abs().max() > 0
    assert_matches(compiled(function)(q), expected)


def test_symbolic_sizes_under_a_transform_do_not_reach_later_calls():
    model = rbd.load(ARM)
    slope = compiled(func.grad(lambda q: rbd.crba(model, q).sum()), dynamic=True)
    for size in (5, 7):
        q = model.sample(size).requires_grad_()
        got = slope(q.detach())
        torch.testing.assert_close(got, torch.autograd.grad(rbd.crba(model, q).sum(), q)[0])


def test_a_fused_function_inside_compile():
    model, gain = rbd.load(ARM), torch.tensor(2.0, requires_grad=True)
    fused = rbd.fuse(lambda model, q: {"push": gain * rbd.crba(model, q) @ q})
    varied, q = model.replace(mass=torch.rand(4, 3)), model.sample(4)
    got, expected = (f(varied, q)["push"] for f in (compiled(fused), fused))
    torch.testing.assert_close(got, expected)
    torch.testing.assert_close(*(torch.autograd.grad(y.sum(), gain) for y in (got, expected)))

    class Arm(torch.nn.Module):
        @rbd.fuse
        def forward(self, q):
            return rbd.crba(model, q) @ q

    torch.testing.assert_close(compiled(Arm())(q), Arm()(q))


TRAINING = """
import sys, torch, torchrbd as rbd
from torch._dynamo.utils import counters

model = rbd.load(sys.argv[1])
scale = torch.ones(3, requires_grad=True)

def loss(q):
    return rbd.aba(model.replace(mass=model.mass * scale), q, q, q).square().mean()

fast = torch.compile(loss, fullgraph=True)
batches = [model.sample(size, dtype=torch.float64) for size in (5, 7, 9)]
gradients = [torch.autograd.grad(fast(q), scale) for q in batches]
with rbd.backend("torch"):
    torch.testing.assert_close(gradients, [torch.autograd.grad(loss(q), scale) for q in batches])
print(counters["inductor"]["fxgraph_cache_hit"])
"""


def test_an_inductor_training_script_runs_again_from_the_warm_cache(tmp_path):
    environment = os.environ | {
        "TORCHINDUCTOR_CACHE_DIR": str(tmp_path),
        "TORCHINDUCTOR_COMPILE_THREADS": "1",
    }
    command = [sys.executable, "-c", TRAINING, ARM]
    cold, warm = (int(subprocess.check_output(command, env=environment)) for _ in range(2))
    assert cold == 0 < warm


RUN_EXPORTED = """
import sys, torch
program, (inputs, expected) = torch.export.load(sys.argv[1]), torch.load(sys.argv[2])
torch.testing.assert_close(program.module()(*inputs), expected)
assert "torchrbd" not in sys.modules
"""


class Dynamics(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.model = rbd.load(ARM)
        self.mass = torch.nn.Parameter(self.model.mass.clone())

    def forward(self, q, v, tau):
        return rbd.aba(self.model.replace(mass=self.mass), q, v, tau)


def test_an_exported_program_runs_without_torchrbd(tmp_path):
    bound = {"max": 2**40} if torch.__version__ < "2.8" else {}  # 2.7 cannot slice without one
    module, batch = Dynamics(), {0: torch.export.Dim("batch", **bound)}
    with rbd.backend("torch"):
        program = torch.export.export(
            module, random_state(module.model, 4), dynamic_shapes=[batch] * 3
        )
    inputs, files = random_state(module.model, 9), [tmp_path / "program.pt2", tmp_path / "data.pt"]
    torch.export.save(program, files[0])
    torch.save((inputs, module(*inputs).detach()), files[1])
    subprocess.run([sys.executable, "-c", RUN_EXPORTED, *files], check=True)


@pytest.mark.filterwarnings("ignore:.*might cause the trace", "ignore::DeprecationWarning")
def test_tracers_never_freeze_a_result():
    model = rbd.load(ARM)
    first, second = model.sample(2, 3)
    for tracer in (*JIT_TRACE, lambda f, q: torch.fx.experimental.proxy_tensor.make_fx(f)(q)):
        traced = tracer(lambda q: rbd.crba(model, q), first)
        torch.testing.assert_close(traced(second), rbd.crba(model, second))
