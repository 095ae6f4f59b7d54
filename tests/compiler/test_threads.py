import ctypes
import math
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

import torchrbd as rbd
from torchrbd.compiler.runtime import cpu, threads

from support.compare import assert_matches, random_state
from support.counting import count_calls
from support.robots import BRANCHED, random_urdf


@pytest.mark.parametrize("use_openmp", [True, False])
def test_large_batches_use_pytorchs_thread_count_and_small_ones_the_caller(use_openmp, monkeypatch):
    if not use_openmp:
        monkeypatch.setattr(threads, "_forked", True)
    elif sys.platform == "linux":
        assert threads._find_openmp() and not threads._forked
    model, parallel = rbd.load(BRANCHED), count_calls(monkeypatch, cpu, "run_on_threads")
    state = random_state(model, 5003)
    alone = rbd.rnea(model, *state)
    torch.set_num_threads(3)
    assert torch.equal(rbd.rnea(model, *state), alone)
    assert torch.equal(rbd.rnea(model, *(x[:9] for x in state)), alone[:9])
    assert [count for *_, count in parallel] == [3]


def test_python_threads_compile_and_call_at_once():
    model = rbd.load(random_urdf(500, 3))
    states = [random_state(model, 1000 + 100 * k) for k in range(6)]
    torch.set_num_threads(2)

    def work(k):
        with rbd.backend(["fused", "fused", "torch"][k % 3]):
            return [rbd.aba(model, *states[k]) for _ in range(5)]

    with ThreadPoolExecutor(6) as pool:
        results = list(pool.map(work, range(6)))
    for state, repeats in zip(states, results, strict=True):
        assert_matches(torch.stack(repeats), rbd.aba(model, *state).expand(5, -1, -1))


WORKERS = """
import multiprocessing, sys, threading, torch

def work(model, q):
    import torchrbd as rbd
    from torchrbd.compiler.runtime import threads
    torch.set_num_threads(2)
    assert threads._forked == (sys.argv[1] != "spawn")
    if model is None:
        return rbd.crba(rbd.load("arm7"), q).numpy()
    rbd.jacobian(model, q.T.contiguous().T)  # a new kernel, after a copy on PyTorch's threads
    return rbd.crba(model, q).numpy()

if __name__ == "__main__":
    torch.set_num_threads(2)
    q, model = torch.rand(20000, 7).sin(), None
    if sys.argv[1] != "fork-then-import":
        import torchrbd as rbd
        model = rbd.load("arm7")
        rbd.crba(model, q)
        threading.Thread(target=rbd.rnea, args=(model, q, q, q)).start()
    with multiprocessing.get_context(sys.argv[1].split("-")[0]).Pool(1) as pool:
        got = pool.apply_async(work, (model, q)).get(timeout=60)
    import torchrbd as rbd
    assert (got == rbd.crba(rbd.load("arm7"), q).numpy()).all()
"""


@pytest.mark.skipif(sys.platform != "linux", reason="forks, and expects GNU OpenMP")
@pytest.mark.parametrize("method", ["fork", "fork-then-import", "spawn"])
def test_worker_processes(method, tmp_path):
    (script := tmp_path / "workers.py").write_text(WORKERS)
    subprocess.run([sys.executable, script, method], check=True, timeout=180)


def test_a_thread_that_finds_no_work_says_so(monkeypatch):
    def one_after_another(function, arguments, count):
        for _ in range(count):
            function(arguments)

    model, late = rbd.load(BRANCHED), count_calls(monkeypatch, cpu, "note_late_thread")
    state = random_state(model, 5003)
    alone = rbd.rnea(model, *state)
    assert not late
    torch.set_num_threads(2)
    monkeypatch.setattr(cpu, "run_on_threads", one_after_another)
    assert torch.equal(rbd.rnea(model, *state), alone) and len(late) == 1


def test_the_pool_serves_for_a_while_after_two_stalls(monkeypatch):
    if not threads._find_openmp():
        pytest.skip("PyTorch has no OpenMP here")
    for name in ("_last_stall", "_busy_until"):
        monkeypatch.setattr(threads, name, -math.inf)
    submitted, used = count_calls(monkeypatch, threads._pool, "submit"), []
    nothing = ctypes.CFUNCTYPE(None, ctypes.c_void_p)(lambda _: None)
    for now, waited in ((0, 8e-3), (5, 8e-3), (5.1, 1e-4), (5.2, 8e-3), (6, 0), (6.3, 0)):
        monkeypatch.setattr(threads, "monotonic", lambda now=now: now)
        threads.note_late_thread(waited)
        threads.run_on_threads(nothing, None, 2)
        used.append(len(submitted))
    assert used == [0, 0, 0, 1, 2, 2]
