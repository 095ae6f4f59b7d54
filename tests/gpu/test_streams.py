"""What only a real card can show: work that runs while the host goes on."""

import pytest
import torch

import torchrbd as rbd

from support.compare import random_state
from support.gpu import GPU, IS_REAL, on_the_gpu

pytestmark = pytest.mark.skipif(not IS_REAL, reason="the stand-in has no real streams or graphs")


@pytest.fixture
def model():
    return rbd.load("spined_quadruped")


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
    state = [x.requires_grad_() for x in on_the_gpu(random_state(model, 256))]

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


def test_a_tracking_step_is_captured_in_a_graph():
    model = rbd.load("arm7")
    q, late = 0.8 * model.sample(2, 256, device=GPU)
    target = rbd.forward_kinematics(model, q + 0.01, "tool")

    def step():
        return rbd.solve_ik(model, {"tool": target}, q, restarts=0, max_step=0.1, posture=q).q

    step()
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        captured = step()
    target.copy_(rbd.forward_kinematics(model, q.copy_(late) + 0.01, "tool"))
    graph.replay()
    assert torch.equal(captured, step())
