import ctypes
import math
import mmap
import re
from pathlib import Path

import pytest
import torch

import torchrbd as rbd
from torchrbd.cli.kernel import program_of
from torchrbd.cli.options import Algorithm
from torchrbd.compiler.codegen import llvm, simd_rows
from torchrbd.compiler.codegen.simd import simd_module
from torchrbd.compiler.launch_cache import LaunchCache
from torchrbd.compiler.program import Program
from torchrbd.compiler.runnable import TARGETS
from torchrbd.compiler.runtime.cpu import CpuKernel

from support.compare import assert_matches, random_state
from support.kernels import listing_of, rows_of, run_kernel
from support.oracle import Oracle
from support.robots import BRANCHED

# LLVM splits vectors that are wider than the host's, so every lowering runs everywhere.
every_width = pytest.mark.parametrize("vector_bits", [128, 256, 512])
every_dtype = pytest.mark.parametrize("dtype", [torch.float32, torch.float64])


@pytest.fixture(params=["inline", "in stages"])
def transposes(request, monkeypatch, tmp_path):
    if request.param == "in stages":
        monkeypatch.setenv("TORCHRBD_CACHE_DIR", str(tmp_path))
        monkeypatch.setattr(simd_rows, "_WIDEST", 0)


@every_width
@every_dtype
def test_every_lowering_matches_pinocchio(vector_bits, dtype, transposes):
    model = rbd.load(BRANCHED, floating_base=True)
    program, state = program_of(model, Algorithm.rnea, ""), random_state(model, 37, dtype=dtype)
    kernel = CpuKernel(program.graph(), program.signature.widths, 8 * dtype.itemsize, vector_bits)
    expected = Oracle(BRANCHED, model, add_base=True).over("rnea", *state)
    assert_matches(
        run_kernel(kernel, program.graph(), *state), expected, 20 * torch.finfo(dtype).eps
    )


def fenced(count, width, dtype, at_end):
    """A tensor that touches a page which may be neither read nor written."""
    memory = mmap.mmap(-1, 4 * mmap.PAGESIZE)
    start = ctypes.addressof(ctypes.c_char.from_buffer(memory))
    for page in (start, start + 3 * mmap.PAGESIZE):
        assert (
            ctypes.CDLL(None).mprotect(ctypes.c_void_p(page), ctypes.c_size_t(mmap.PAGESIZE), 0)
            == 0
        )
    offset = 3 * mmap.PAGESIZE - count * width * dtype.itemsize if at_end else mmap.PAGESIZE
    return torch.frombuffer(memory, dtype=dtype, count=count * width, offset=offset).view(
        count, width
    )


@every_width
@every_dtype
@pytest.mark.parametrize("width", [1, 3, 4, 7, 11])
def test_no_batch_size_touches_memory_outside_its_tensors(vector_bits, dtype, width, transposes):
    listing = listing_of(lambda x: 2 * x.flip(0), width)
    kernel = CpuKernel(listing, [width], 8 * dtype.itemsize, vector_bits)
    for count in (*range(1, 35), 63, 64, 65, 81):
        for at_end in (False, True):
            x, y = (
                fenced(count, width, dtype, at_end).normal_(),
                fenced(count, width, dtype, at_end),
            )
            kernel.launch(count, rows_of(x, y))
            assert torch.equal(y, 2 * x.flip(1))


@every_width
@every_dtype
def test_no_index_reaches_outside_its_table(vector_bits, dtype, monkeypatch):
    def kernel(listing, widths, bits, _, shared):
        return CpuKernel(listing, widths, bits, vector_bits, shared)

    def fenced_results(self, like, batch):
        shapes = [s if k in self.summed else batch + s for k, s in enumerate(self.result_shapes)]
        return [fenced(1, math.prod(s), dtype, at_end).view(s) for s in shapes]

    monkeypatch.setitem(TARGETS, "cpu", kernel)
    monkeypatch.setattr(Program, "allocate", fenced_results)
    monkeypatch.setattr(LaunchCache, "remember", lambda *_: None)
    wild = [math.nan, math.inf, -math.inf, 1e30, -1e30, 2.0**31, -(2.0**31), 2.0**32, 20, -21, 19]
    x = torch.tensor(wild, dtype=dtype)
    last = torch.tensor([0, 0, 0, 0, 0, 1, 0, 1, 1, 0, 1], dtype=torch.bool)

    @rbd.fuse(in_dims=(0, None, 0))
    def look_up(x, shared, own):
        points = x.expand(1, 1, 1, 2)
        height = torch.nn.functional.grid_sample(
            shared.view(1, 1, 4, 5), points, align_corners=True
        )
        return shared[x.long()] + own[x.long()] + (2 * own)[x.long()], height

    for at_end in (False, True):
        shared = fenced(1, 20, dtype, at_end)[0].normal_().requires_grad_()
        own = fenced(len(x), 20, dtype, at_end).normal_().requires_grad_()
        with rbd.backend("fused"):
            found, height = look_up(x, shared, own)
            by_shared, by_own = torch.autograd.grad(found.sum() + height.sum(), (shared, own))
        assert_matches(found, shared[19 * last] + 3 * own[range(len(x)), 19 * last], 1e-6)
        assert by_shared.tolist() == [7, *[0] * 18, 4]
        assert torch.equal(by_own[:, -1], 3.0 * last.to(dtype))


@every_width
@every_dtype
@pytest.mark.parametrize("sign", [1, -1], ids=["of an input", "of a computed value"])
def test_sine_and_cosine_at_any_angle(vector_bits, dtype, sign):
    info, fast = torch.finfo(dtype), 1e6 if dtype == torch.float32 else 1e15
    sizes = torch.cat(
        [
            torch.logspace(-3, math.log10(info.max) - 0.01, 2000, dtype=torch.float64),
            fast * torch.rand(2000, dtype=torch.float64) * 1.1,
        ]
    )
    edges = torch.tensor(
        [0, fast, info.max, math.pi, math.inf, -math.inf, math.nan], dtype=torch.float64
    )
    x = torch.cat([sizes, -sizes, edges]).to(dtype)
    x = x[torch.randperm(len(x)), None]
    listing = listing_of(lambda x: torch.cat([(sign * x).sin(), (sign * x).cos()]), 1)
    got = run_kernel(CpuKernel(listing, [1], info.bits, vector_bits), listing, sign * x)
    exact = [
        [math.sin(a), math.cos(a)] if math.isfinite(a) else [math.nan] * 2 for a in x[:, 0].tolist()
    ]
    torch.testing.assert_close(
        got.double(),
        torch.tensor(exact, dtype=torch.float64),
        rtol=0,
        atol=1.5 * info.eps,
        equal_nan=True,
    )


@every_width
def test_several_huge_angles_keep_their_places(vector_bits, transposes):
    def function(x):
        return torch.cat([x[:2].sin(), x[1:].cos(), (-x).sin(), x[:1]])

    x = torch.randn(50, 3, dtype=torch.float64) * 10.0 ** (20 * torch.randint(2, (50, 3))).double()
    listing = listing_of(function, 3)
    got = run_kernel(CpuKernel(listing, [3], 64, vector_bits), listing, x)
    torch.testing.assert_close(got, torch.vmap(function)(x), rtol=0, atol=1e-15)


@every_dtype
def test_nan_hides_no_huge_angle_and_neither_changes_another_sample(dtype):
    listing = listing_of(lambda x: torch.cat([x.sin(), x.cos()]), 2)
    kernel, x = CpuKernel(listing, [2], 8 * dtype.itemsize), torch.randn(16, 2, dtype=dtype)
    before = run_kernel(kernel, listing, x)
    x[0] = torch.tensor([math.nan, 1e18])
    after = run_kernel(kernel, listing, x)
    assert torch.equal(after[1:], before[1:])
    assert after[0, 1] == pytest.approx(math.sin(x[0, 1]), abs=1.5 * torch.finfo(dtype).eps)


@every_width
@pytest.mark.parametrize("widths", [(3, 70), (70, 3)], ids=str)
def test_a_narrow_and_a_wide_tensor_pass_numbers_to_each_other(vector_bits, widths):
    def function(x):
        return torch.cat([x[:1], -x[-1:], x[1:2].sin()]).repeat(24)[: widths[1]]

    listing, x = listing_of(function, widths[0]), torch.randn(21, widths[0], dtype=torch.float64)
    got = run_kernel(CpuKernel(listing, widths[:1], 64, vector_bits), listing, x)
    assert_matches(got, torch.vmap(function)(x), 1e-15)


@pytest.mark.parametrize(
    ("target", "register"),
    [
        (llvm.Target("aarch64-unknown-linux-gnu", "neoverse-n1"), "fmla"),
        (llvm.Target("arm64-apple-darwin", "apple-m1"), "fmla"),
        (llvm.Target("x86_64-unknown-linux-gnu", "x86-64"), "%xmm"),
        (llvm.Target("x86_64-unknown-linux-gnu", "haswell", "+avx,+avx2"), "%ymm"),
        (llvm.Target("x86_64-unknown-linux-gnu", "skylake-avx512", "+avx,+avx512f"), "%zmm"),
    ],
    ids=lambda value: getattr(value, "cpu", ""),
)
def test_code_compiles_for_other_processors_at_their_width_without_gathers(target, register):
    program = program_of(rbd.load(BRANCHED), Algorithm.aba, "")
    for bits in (32, 64):
        text = llvm.assembly(
            simd_module(program.graph(), program.signature.widths, bits, target.vector_bits), target
        )
        assert register in text and "gather" not in text and "scatter" not in text


@pytest.mark.skipif(not Path("/sys/kernel/mm/transparent_hugepage").exists(), reason="needs THP")
def test_a_large_result_asks_for_huge_pages():
    result = rbd.fuse(lambda x: 2 * x)(torch.ones(2**20, 2))
    assert (result == 2).all()
    middle, maps = result[2**19].data_ptr(), Path("/proc/self/smaps").read_text()
    regions = re.findall(r"^(\w+)-(\w+) .*?^VmFlags:(.*?)$", maps, re.MULTILINE | re.DOTALL)
    assert "hg" in next(flags for a, b, flags in regions if int(a, 16) <= middle < int(b, 16))


def test_code_that_cannot_be_loaded_falls_back(monkeypatch):
    def refuse(*_):
        raise RuntimeError("no executable memory")

    monkeypatch.setattr(llvm, "_linker", refuse)
    with pytest.warns(rbd.BackendWarning, match="no executable memory") as warned:
        assert rbd.fuse(lambda x: 3 * x)(torch.ones(2)).tolist() == [3, 3]
    assert warned[0].filename == __file__


def test_a_processor_without_fma_gets_the_same_sines(monkeypatch):
    if "x86_64" not in llvm.host().triple:
        pytest.skip("needs an x86 host")
    baseline = llvm.Target(llvm.host().triple, "x86-64")
    monkeypatch.setattr(llvm, "host", lambda: baseline)
    listing, x = listing_of(torch.sin, 1), 1e14 * torch.rand(50, 1, dtype=torch.float64)
    assert_matches(run_kernel(CpuKernel(listing, [1], 64), listing, x), x.sin(), 1e-15)
