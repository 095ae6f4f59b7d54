"""The CUDA backend against a stand-in driver. CPU tensors play the part of the card's."""

import functools
import itertools
import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from cuda.bindings import driver as real_driver

import torchrbd as rbd
from torchrbd.cli.ptxas import assemble
from torchrbd.compiler import launch, program
from torchrbd.compiler.codegen import llvm
from torchrbd.compiler.codegen.simt import simt_module
from torchrbd.compiler.runtime import cuda
from torchrbd.compiler.runtime.kernel import Unavailable

from support.calls import CORE, TOOLBOX
from support.compare import assert_matches, random_state
from support.kernels import listing_of, rows_of, run_kernel
from support.oracle import Oracle
from support.robots import ARM, BRANCHED, chain_urdf
from support.simulated_gpu import HostKernel, SimulatedDriver

STREAM = 0xABC0
UNUSED_NAMES = (f"frame{n}" for n in itertools.count())


@pytest.fixture
def gpu(monkeypatch, tmp_path):
    driver, emit = SimulatedDriver(), llvm.assembly

    def assembly(module, target):
        driver.sources[ptx := emit(module, target)] = module
        return ptx

    def on_the_card(listing, widths, bits, device, check):
        return cuda.CudaKernel(listing, widths, bits, 0, check)

    monkeypatch.setenv("TORCHRBD_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(llvm, "assembly", assembly)
    monkeypatch.setattr(cuda, "load_driver", lambda: driver)
    monkeypatch.setattr(cuda, "current_stream", lambda index: STREAM + index)
    monkeypatch.setattr(cuda, "is_capturing", lambda: False)
    monkeypatch.setattr(cuda, "card", functools.cache(cuda.Card))
    monkeypatch.setattr(launch, "_reported", set())
    monkeypatch.setitem(program.TARGETS, "cpu", on_the_card)
    return driver


def unseen(urdf, **options):
    """A model that shares no kernel with any other test's."""
    return rbd.load(urdf, **options).with_frame(next(UNUSED_NAMES), "link0")


@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float32, 1e-5), (torch.float64, 1e-13)])
@pytest.mark.parametrize("name", CORE)
def test_one_launch_per_call_matches_pinocchio(name, dtype, tolerance, gpu):
    model = unseen(BRANCHED, floating_base=True)
    oracle, state = Oracle(BRANCHED, model, add_base=True), random_state(model, 70, dtype=dtype)
    if name in ("forward_kinematics", "jacobian"):
        expected = oracle.over(name, state[0], frames=model.link_names[-1:])[:, 0]
    else:
        expected = oracle.over(name, *state[: 1 if name == "crba" else 3])
    padded = torch.full((71, *expected.shape[1:]), 7, dtype=dtype)
    CORE[name](model, *state, out=padded[:70])
    assert_matches(padded[:70], expected, tolerance)
    assert (padded[70] == 7).all()
    CORE[name](model, *state)
    assert [call["values"][0] for call in gpu.launches] == [4, 70, 70]  # the first is the check
    assert {call["stream"] for call in gpu.launches} == {STREAM} and gpu.contexts() == [0]


@pytest.mark.parametrize("call", TOOLBOX.values(), ids=TOOLBOX)
def test_the_other_functions_pass_their_first_use_check(call, gpu):
    model = unseen(chain_urdf(1), floating_base=True)
    state = random_state(model, 3, dtype=torch.float32)
    with rbd.backend("torch"):
        expected = call(model, *(x.double() for x in state))
    with rbd.backend("fused"):
        assert_matches(call(model, *state), expected, 1e-4)


@pytest.mark.skipif(not shutil.which("ptxas"), reason="ptxas is not on the path")
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_the_other_functions_and_every_instruction_assemble(dtype, gpu):
    @rbd.fuse
    def instructions(x):
        names = ("asin", "acos", "exp", "expm1", "log", "log1p", "tanh", "floor", "round", "abs")
        return x**x + sum(getattr(x, name)() for name in names)

    model = unseen(chain_urdf(1), floating_base=True)
    state = random_state(model, 2, dtype=dtype)
    instructions(torch.rand(2, dtype=dtype, requires_grad=True)).sum().backward()
    for call in TOOLBOX.values() if dtype == torch.float32 else ():
        call(model, *state)
    assert gpu.sources and all(assemble(ptx, "sm_90").registers for ptx in gpu.sources)


def test_derivative_and_fuse_kernels_are_checked_and_right(gpu):
    model, gain = unseen(ARM), torch.tensor([2.0, 3.0], dtype=torch.float64, requires_grad=True)

    @rbd.fuse
    def function(model, q, on):
        push = torch.zeros(2, dtype=q.dtype)
        push[0] = (1e20 * q[0].detach()).sin() + torch.atan2(q[0], q[1]).exp().log1p().tanh()
        return rbd.aba(model, q, gain * q, push * on)

    def results():
        q = torch.linspace(-1, 1, 10, dtype=torch.float64).view(5, 2).requires_grad_()
        varied = model.replace(mass=model.mass * torch.linspace(1, 2, 5)[:, None])
        y = function(varied, q, torch.arange(5) > 1)
        return (
            y,
            torch.autograd.grad(y.sum(), (q, gain)),
            torch.func.jacfwd(lambda q: rbd.crba(varied, q))(q),
        )

    with rbd.backend("torch"):
        expected = results()
    with rbd.backend("fused"):
        torch.testing.assert_close(results(), expected, rtol=1e-11, atol=1e-11)
    assert len(gpu.launches) == 2 * 4


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_accesses_are_wide_only_where_alignment_allows(dtype, gpu):
    double, memory = rbd.fuse(lambda x: 2 * x), torch.randn(6, 12, dtype=dtype)
    for x, wide in (
        (memory[:, :8], True),
        (memory[:, 1:9], False),
        (memory.view(8, 9)[:, :8], False),
    ):
        assert torch.equal(double(x), 2 * x)
        call = gpu.launches[-1]
        assert call["values"][1] == x.data_ptr()
        accesses = [line for line in call["ptx"].splitlines() if ".global" in line and "[" in line]
        assert len(accesses) == (dtype.itemsize if wide else 16)


def test_offsets_past_2_to_the_31_elements():
    listing = listing_of(lambda x: 2 * x, 4)
    kernel, x, y = (
        HostKernel(simt_module(listing, [4], 32, True)),
        torch.randn(1, 4),
        torch.zeros(1, 4),
    )
    sample = 2**32 + 5
    rows = [word - 16 * sample * (k % 2 == 0) for k, word in enumerate(rows_of(x, y))]
    kernel.thread(5, 2**25, 128, sample, *rows)
    assert not y.any()  # one past the end
    kernel.thread(5, 2**25, 128, sample + 1, *rows)
    assert torch.equal(y, 2 * x)


def test_each_card_and_thread_gets_the_right_context(gpu):
    listing, x = listing_of(lambda x: 2 * x, 1), torch.ones(3, 1)
    kernels = [cuda.CudaKernel(listing, [1], 32, index, lambda form: None) for index in (0, 1)]
    gpu.contexts().append(100)
    with ThreadPoolExecutor(1) as other_thread:
        for kernel in kernels:
            assert torch.equal(run_kernel(kernel, listing, x), 2 * x)
            assert torch.equal(other_thread.submit(run_kernel, kernel, listing, x).result(), 2 * x)
        assert other_thread.submit(gpu.contexts).result() == [0]
    assert gpu.contexts() == [0, 100]
    assert [(c["context"], c["stream"]) for c in gpu.launches] == [(100, STREAM)] * 2 + [
        (101, STREAM + 1)
    ] * 2


def test_blocks_spread_a_batch_over_the_card(gpu):
    double = rbd.fuse(lambda x: 2 * x)
    for count in (0, 4096, 40_000):
        assert (double(torch.ones(count)) == 2).all()
    assert [(call["grid"], call["block"]) for call in gpu.launches[1:]] == [(128, 32), (313, 128)]


@pytest.mark.parametrize(
    ("capability", "target"), [((7, 5), "sm_75"), ((8, 7), "sm_86"), ((15, 0), "sm_120")]
)
def test_a_card_gets_the_newest_ptx_that_it_can_run(capability, target, gpu):
    gpu.capability = capability
    rbd.fuse(lambda x: 2 * x)(torch.ones(1))
    assert f".target {target}" in gpu.launches[-1]["ptx"]


def miscompile(gpu):
    gpu.edit = lambda module: module.replace("= fmul ", "= fadd ")


def failing(call):
    return lambda gpu: gpu.failures.update({call: real_driver.CUresult.CUDA_ERROR_INVALID_VALUE})


@pytest.mark.parametrize(
    ("fault", "words"),
    [(miscompile, "differs from the torch backend")]
    + [
        (failing(call), f"{call} with CUDA_ERROR")
        for call in ("cuInit", "cuModuleLoadData", "cuLaunchKernel")
    ],
)
def test_on_a_fault_auto_warns_once_and_falls_back_and_fused_raises(fault, words, gpu):
    fault(gpu)
    model = unseen(ARM)
    q = model.sample(3, dtype=torch.float64)
    with pytest.warns(rbd.BackendWarning, match=words) as warned:
        results = [rbd.crba(model, q) for _ in range(2)]
    assert len(warned) == 1 and gpu.contexts() == [0]
    for result in results:
        assert_matches(result, Oracle(ARM, model).over("crba", q))
    for tried in (model, unseen(ARM)):
        with rbd.backend("fused"), pytest.raises(rbd.BackendError, match=words):
            rbd.crba(tried, q)


def test_a_faulty_backward_kernel_alone_falls_back(gpu):
    model = unseen(ARM)
    q = model.sample(3, dtype=torch.float64).requires_grad_()
    with rbd.backend("torch"):
        expected = torch.autograd.grad(rbd.crba(model, q).sum(), q)
    loss = rbd.crba(model, q).sum()
    miscompile(gpu)
    with pytest.warns(rbd.BackendWarning, match="backward pass of crba"):
        torch.testing.assert_close(torch.autograd.grad(loss, q), expected)


def test_capturing_needs_a_warm_up(gpu, monkeypatch):
    model = unseen(ARM)
    q = model.sample(3)
    expected = rbd.crba(model, q)
    monkeypatch.setattr(cuda, "is_capturing", lambda: True)
    assert torch.equal(rbd.crba(model, q), expected)
    with pytest.raises(rbd.BackendError, match="before capturing"):
        rbd.rnea(model, q, q, q)


@pytest.mark.skipif(torch.cuda.is_available(), reason="needs a machine without a driver")
def test_the_real_bindings_without_a_driver_are_reported():
    with pytest.raises(Unavailable, match="cuInit"):
        cuda.Card(0)
