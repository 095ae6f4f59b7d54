"""The CUDA backend on a real card. The oracle is the CPU, which other tests hold to Pinocchio."""

import pytest
import torch

import torchrbd as rbd

from support.calls import CORE
from support.compare import assert_matches, random_state
from support.robots import BRANCHED, GEARED, PAPER_ROBOTS, paper_robot

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs an NVIDIA GPU")
GPU = "cuda"


@pytest.fixture(autouse=True)
def no_falling_back():
    with rbd.backend("fused"):
        yield


@pytest.fixture
def model():
    return rbd.load("spined_quadruped")


def on(device, tensors):
    return [x.to(device) for x in tensors]


def on_the_cpu(function, *arguments):
    with rbd.backend("torch"):
        return function(*arguments)


@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float32, 1e-4), (torch.float64, 1e-11)])
@pytest.mark.parametrize("name", ["arm7", "spined_quadruped", *PAPER_ROBOTS])
def test_accuracy(name, dtype, tolerance):
    source, floating = paper_robot(name) if name in PAPER_ROBOTS else (name, None)
    model = rbd.load(source, floating_base=floating)
    state = random_state(model, 1001, dtype=dtype)
    for call in CORE.values():
        expected = on_the_cpu(call, model, *(x.double() for x in state))
        assert_matches(call(model, *on(GPU, state)), expected, tolerance)


@pytest.mark.parametrize("call", CORE.values(), ids=CORE)
@pytest.mark.parametrize("urdf", [BRANCHED, GEARED], ids=["branched", "geared"])
def test_gradients(urdf, call):
    model = rbd.load(urdf, floating_base=True)
    inputs = [x.requires_grad_() for x in on(GPU, (*random_state(model, 3), model.mass.clone()))]

    def function(q, v, a, mass):
        return call(model.replace(mass=mass), q, v, a)

    assert torch.autograd.gradcheck(function, inputs, fast_mode=True, check_forward_ad=True)


def test_misaligned_shared_and_huge_inputs(model):
    q, v, a = random_state(model, 100, dtype=torch.float32)
    q[0, -1], packed = 1e30, torch.zeros(100, 1 + model.nq + model.nv)
    packed[:, 1:] = torch.cat([q, v], 1)
    views = packed.to(GPU)[:, 1:].split([model.nq, model.nv], 1)
    assert_matches(
        rbd.rnea(model, *views, a[0].to(GPU)), on_the_cpu(rbd.rnea, model, q, v, a[0]), 1e-4
    )


def test_fuse(model):
    @rbd.fuse
    def function(q, v):
        return torch.linalg.solve(rbd.crba(model, q)[:3, :3], v[:3].tanh()).norm().log().atan()

    q, v, _ = random_state(model, 50)
    assert_matches(function(*on(GPU, (q, v))), on_the_cpu(function, q, v), 1e-11)


def test_work_is_queued_on_the_current_stream_without_waiting(model):
    q, late = model.sample(2, 4096, device=GPU)
    expected, stream = rbd.crba(model, late), torch.cuda.Stream()
    torch.cuda.synchronize()
    with torch.cuda.stream(stream):
        q.copy_(q.clone())
        rbd.crba(model, q)  # so that the allocator has memory for this stream
        torch.cuda._sleep(10**9)
        q.copy_(late)
        result = rbd.crba(model, q)
        assert not stream.query()
    stream.synchronize()
    assert torch.equal(result, expected)


@pytest.mark.parametrize("name", ["fused", "torch"])
def test_a_warmed_up_call_and_its_backward_are_captured_in_a_graph(name, model):
    state = [x.requires_grad_() for x in on(GPU, random_state(model, 256))]

    def step():
        with rbd.backend(name):
            a = rbd.aba(model, *state)
        return a.detach(), *torch.autograd.grad(a.square().sum(), state)

    stream, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        step()
    with torch.cuda.graph(graph, stream=stream):
        captured = step()
    for x, fresh in zip(state, random_state(model, 256), strict=True):
        x.detach().copy_(fresh)
    graph.replay()
    torch.testing.assert_close(captured, step())


@pytest.mark.skipif(torch.cuda.device_count() < 2, reason="needs two GPUs")
def test_a_card_that_is_not_the_current_one(model):
    q = model.sample(10, dtype=torch.float64)
    assert_matches(rbd.crba(model, q.to("cuda:1")), on_the_cpu(rbd.crba, model, q))
    assert torch.cuda.current_device() == 0
