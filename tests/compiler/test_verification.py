"""The first-use check, on a processor that is taken to be untested."""

import math

import pytest
import torch

import torchrbd as rbd
from torchrbd.compiler.codegen import llvm
from torchrbd.compiler.runtime import cpu

from support.counting import count_calls

LINUX = "x86_64-unknown-linux-gnu"


@pytest.fixture
def untested(monkeypatch, tmp_path):
    monkeypatch.setenv("TORCHRBD_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(cpu, "is_tested", lambda target: False)
    with rbd.backend("fused"):
        yield


def miscompile(monkeypatch, old="= fmul ", new="= fadd "):
    emit = llvm.object_code
    monkeypatch.setattr(llvm, "object_code", lambda text, on: emit(text.replace(old, new), on))


def test_only_the_family_that_the_tests_have_run_on_goes_unchecked():
    assert cpu.is_tested(llvm.Target(LINUX, "znver3", "+avx,+avx2,-avx512f"))
    assert cpu.is_tested(llvm.Target(LINUX, "znver4", "+avx,+avx2,+avx512f"))
    for target in (
        llvm.Target(LINUX, "sandybridge", "+avx,-avx2"),
        llvm.Target("x86_64-pc-windows-msvc", "znver3", "+avx,+avx2"),
        llvm.Target("aarch64-unknown-linux-gnu", "cortex-a78", "+neon"),
    ):
        assert not cpu.is_tested(target)


def test_a_kernel_is_checked_once_and_without_running_the_function_again(untested, monkeypatch):
    launches, runs = count_calls(monkeypatch, cpu.CpuKernel, "launch"), []
    square = rbd.fuse(lambda x: runs.append(0) or x * x)
    for _ in range(2):
        assert square(torch.full((1,), 3.0)).item() == 9
    assert (len(launches), len(runs)) == (3, 1)


def test_a_wrong_kernel_gives_way_to_the_torch_backend(untested, monkeypatch):
    miscompile(monkeypatch)
    with rbd.backend("auto"), pytest.warns(rbd.BackendWarning, match="differs from"):
        assert rbd.fuse(lambda x: x * x)(torch.full((1,), 3.0)).item() == 9


@pytest.mark.parametrize("first", [math.nan, math.inf, -1.0])
def test_samples_that_give_only_nan_do_not_pass_a_wrong_kernel(first, untested, monkeypatch):
    def function(x):
        return x.sum() - 1, x[:8].sqrt().prod() - x[1]

    x = torch.cat([torch.full((4, 9), first), torch.full((1, 9), 4.0)])
    assert rbd.fuse(function)(x)[1][-1] == 252
    miscompile(monkeypatch)
    with pytest.raises(rbd.BackendError, match="differs from"):
        rbd.fuse(function)(x.double())


def test_a_result_that_is_always_nan_cannot_be_checked_but_infinity_can(untested):
    assert rbd.fuse(lambda x: x.exp() * math.inf)(torch.ones(1)).item() == math.inf
    with pytest.raises(rbd.BackendError, match="cannot be checked"):
        rbd.fuse(lambda x: (x, (-1 - x * x).sqrt()))(torch.ones(1))


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize(
    "function",
    [
        lambda x: (x + 1e17) - 1e17 * (x * x + 1).sign(),
        lambda x: (1e20 * x).sin(),
        lambda x: (100 * x.abs() + 80).exp(),
        lambda x: (x * 0.1 + x * 0.2 > x * 0.3).to(x.dtype),
        lambda x: torch.linalg.solve(x[:, None] * x + 1e-6 * torch.eye(5), x.flip(0)),
        lambda x: (x[0] * x[1] - x[1] * (x[0] + 1) + x[1]).sqrt().sum() + x,
    ],
)
def test_rounding_is_not_mistaken_for_a_fault(function, dtype, untested):
    assert rbd.fuse(function)(torch.randn(4, 5, dtype=dtype)).shape == (4, 5)
