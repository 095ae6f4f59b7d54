"""What the CUDA backend asks of the driver, and what it does when the driver or a kernel fails."""

import functools
import shutil
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from cuda.bindings import driver as bindings

import torchrbd as rbd
from torchrbd.compiler.codegen import llvm
from torchrbd.compiler.runtime import cuda
from torchrbd.errors import Unavailable

from support.calls import CORE, TOOLBOX
from support.compare import assert_matches, random_state
from support.gpu import GPU, on_the_cpu, on_the_gpu, unseen
from support.kernels import listing_of
from support.oracle import Oracle
from support.ptxas import assemble
from support.robots import ARM, BRANCHED, chain_urdf

INVALID = bindings.CUresult.CUDA_ERROR_INVALID_VALUE
OUT_OF_MEMORY = bindings.CUresult.CUDA_ERROR_OUT_OF_MEMORY


@pytest.fixture(autouse=True)
def new_cards(monkeypatch):
    monkeypatch.setattr(cuda, "card", functools.cache(cuda.Card))


def context():
    return int(bindings.cuCtxGetCurrent()[1])


@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float32, 1e-5), (torch.float64, 1e-13)])
@pytest.mark.parametrize("name", CORE)
def test_one_launch_per_call_matches_pinocchio(name, dtype, tolerance, driver):
    model, driver.streams[0] = unseen(BRANCHED, floating_base=True), 0xABC0
    oracle, state = Oracle(BRANCHED, model, add_base=True), random_state(model, 70, dtype=dtype)
    if name in ("forward_kinematics", "jacobian"):
        expected = oracle.over(name, state[0], frames=model.link_names[-1:])[:, 0]
    else:
        expected = oracle.over(name, *state[: 1 if name == "crba" else 3])
    for launches in (2, 3):  # the first is the check
        assert_matches(CORE[name](model, *on_the_gpu(state)), expected, tolerance)
        assert (driver.launches, driver.grid, driver.block) == (launches, 3, 32)
    assert (driver.stream, context()) == (0xABC0, 0)


def test_a_backward_pass_launches_from_the_cards_own_thread(driver):
    model = unseen(ARM)
    loss = rbd.crba(model, model.sample(3).to(GPU).requires_grad_()).sum()
    assert (driver.launches, driver.thread) == (2, threading.get_ident())
    loss.backward()
    assert driver.launches == 4 and driver.thread != threading.get_ident()


def test_each_card_and_thread_gets_the_right_context_and_stream(driver):
    double, driver.streams[:] = rbd.fuse(lambda x: 2 * x), (10, 11)
    contexts = [bindings.cuDevicePrimaryCtxRetain(index)[1] for index in (0, 1)]
    with ThreadPoolExecutor(
        1, initializer=bindings.cuCtxPushCurrent, initargs=contexts[:1]
    ) as pool:
        for index in (0, 1):
            x = torch.ones(3, device=f"{GPU}:{index}")
            for result in (double(x), pool.submit(double, x).result()):
                assert torch.equal(result, 2 * x)
            assert (driver.context, driver.stream) == (int(contexts[index]), 10 + index)
        assert (pool.submit(context).result(), context()) == (int(contexts[0]), 0)


def test_threads_do_not_mix_up_their_launches():
    double, inputs = rbd.fuse(lambda x: 2 * x), on_the_gpu(torch.randn(400, 33))
    double(inputs[0])
    with ThreadPoolExecutor(4) as pool:
        assert torch.equal(torch.stack([*pool.map(double, inputs)]), 2 * torch.stack(inputs))


def test_offsets_past_2_to_the_32_samples(driver):
    first, x = 2**32, torch.randn(37, 3).to(GPU)
    y = torch.zeros_like(x)
    driver.first_block = first // 32
    rows = [word for tensor in (x, y) for word in (tensor.data_ptr() - 12 * first, 12)]
    cuda.CudaKernel(listing_of(lambda x: 2 * x, 3), [3], 32, torch.device(GPU, 0)).launch(
        first + 37, rows
    )
    assert torch.equal(y, 2 * x)


@pytest.mark.parametrize(("capability", "target"), [(61, 60), (75, 75), (87, 86), (150, 120)])
def test_a_card_gets_the_newest_ptx_that_it_can_run(capability, target, driver):
    driver.capability = capability
    assert rbd.fuse(lambda x: 2 * x)(torch.ones(1, device=GPU)).item() == 2
    assert f".target sm_{target if llvm.major() >= 20 else min(target, 86)}" in driver.loaded[-1]


@pytest.mark.skipif(not shutil.which("ptxas"), reason="ptxas is not on the path")
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_nvidias_assembler_takes_the_other_functions_and_every_instruction(dtype, driver):
    @rbd.fuse
    def instructions(x, widest_in_shared_memory):
        names = ("asin", "acos", "exp", "expm1", "log", "log1p", "tanh", "floor", "round", "abs")
        return x**x + sum(getattr(x, name)() for name in names) * widest_in_shared_memory[:-1]

    model = unseen(chain_urdf(1), floating_base=True)
    x, row = on_the_gpu(torch.rand(2, *n, dtype=dtype) for n in ([], [1024 // dtype.itemsize - 1]))
    instructions(x.requires_grad_(), row).sum().backward()
    for call in TOOLBOX.values() if dtype == torch.float32 else ():
        call(model, *on_the_gpu(random_state(model, 2, dtype=dtype)))
    assert driver.loaded and all(assemble(ptx, "sm_90").registers for ptx in driver.loaded)


def replacing(old, new):
    return lambda driver: setattr(driver, "edit", lambda ptx: ptx.replace(old, new))


MISCOMPILE = replacing("mul.rn.f", "add.rn.f")


@pytest.mark.parametrize(
    ("fault", "words"),
    [
        (MISCOMPILE, "differs from the CPU's result"),
        (replacing("bar.warp.sync", "// bar.warp.sync"), "differs from the CPU's result"),
        (replacing(".maxntid 32", ".maxntid 16"), "cuLaunchKernel with CUDA_ERROR_INVALID_VALUE"),
        *(
            (lambda driver, call=call: driver.fail(call, INVALID), f"{call} with CUDA_ERROR")
            for call in ("cuInit", "cuModuleLoadData", "cuLaunchKernel")
        ),
    ],
)
def test_on_a_fault_auto_warns_once_and_falls_back_and_fused_raises(fault, words, driver):
    fault(driver)
    model = unseen(ARM)
    q = model.sample(3, dtype=torch.float64)
    with rbd.backend("auto"), pytest.warns(rbd.BackendWarning, match=words) as warned:
        results = [rbd.crba(model, q.to(GPU)) for _ in range(2)]
    assert len(warned) == 1 and context() == 0
    for result in results:
        assert_matches(result, Oracle(ARM, model).over("crba", q))
    for tried in (model, unseen(ARM)):
        with pytest.raises(rbd.BackendError, match=words):
            rbd.crba(tried, q.to(GPU))


def test_a_faulty_backward_kernel_alone_falls_back(driver):
    model = unseen(ARM)
    q = model.sample(3, dtype=torch.float64).requires_grad_()
    expected = torch.autograd.grad(on_the_cpu(rbd.crba, model, q).sum(), q)
    with rbd.backend("auto"):
        loss = rbd.crba(model, q.to(GPU)).sum()
    MISCOMPILE(driver)
    with pytest.warns(rbd.BackendWarning, match="backward pass of crba"):
        torch.testing.assert_close(torch.autograd.grad(loss, q), expected)


def test_the_stand_in_catches_a_stray_access(driver):
    kernel = cuda.CudaKernel(listing_of(lambda x: 2 * x, 1), [1], 32, torch.device(GPU, 0))
    x, y = on_the_gpu(torch.ones(2, 3))
    for count, source, error in (
        (4, x.data_ptr(), "ILLEGAL_ADDRESS"),
        (3, torch.ones(3).data_ptr(), "ILLEGAL_ADDRESS"),
        (2, x.data_ptr() + 1, "MISALIGNED_ADDRESS"),
    ):
        with pytest.raises(Unavailable, match=error):
            kernel.launch(count, [source, 4, y.data_ptr(), 4])


@pytest.mark.parametrize(
    ("call", "error", "warm"),
    [
        ("cuLaunchKernel", OUT_OF_MEMORY, True),
        ("cuLaunchKernel", OUT_OF_MEMORY, False),
        ("cuModuleLoadData", OUT_OF_MEMORY, False),
        ("cuDevicePrimaryCtxRetain", OUT_OF_MEMORY, False),
        ("cuLaunchKernel", bindings.CUresult.CUDA_ERROR_STREAM_CAPTURE_INVALIDATED, True),
    ],
)
def test_a_passing_failure_costs_only_its_own_calls(call, error, warm, driver):
    model = unseen(ARM)
    q = model.sample(3, dtype=torch.float64).to(GPU)
    expected = on_the_cpu(rbd.crba, model, q.cpu())
    if warm:
        rbd.crba(model, q)
    driver.fail(call, error)
    with pytest.raises(rbd.BackendError, match=error.name):
        rbd.crba(model, q)
    with rbd.backend("auto"), pytest.warns(rbd.BackendWarning, match=error.name):
        assert_matches(rbd.crba(model, q), expected)
    driver.failures_left = driver.launches = 0
    assert_matches(rbd.crba(model, q), expected)
    assert (driver.launches, driver.modules) == (1 if warm else 2, 1)


def test_pytorch_gives_up_its_cached_memory_for_a_launch(driver, monkeypatch):
    monkeypatch.setattr(torch.cuda, "empty_cache", driver.reset)
    driver.fail("cuLaunchKernel", OUT_OF_MEMORY)
    assert rbd.fuse(lambda x: 2 * x)(torch.ones(1, device=GPU)).item() == 2


@pytest.mark.parametrize("warm_up", [0, 1], ids=["aligned first", "misaligned first"])
def test_capturing_needs_a_warm_up_with_any_layout(warm_up, driver):
    model, memory = unseen(ARM), torch.randn(81).to(GPU)
    q = [memory[k : k + 80].view(40, 2) for k in (0, 1)]
    rbd.crba(model, q[warm_up])
    driver.is_capturing = True
    for x in (*q, q[0][::2], q[1][0]):
        assert_matches(rbd.crba(model, x), on_the_cpu(rbd.crba, model, x.cpu()), 1e-5)
    with pytest.raises(rbd.BackendError, match="before capturing"):
        rbd.gravity_torque(model, q[0])
    driver.is_capturing = False
    assert rbd.gravity_torque(model, q[0]).shape == (40, 2)
