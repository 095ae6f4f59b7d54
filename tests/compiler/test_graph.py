import random

import pytest
import torch

import torchrbd as rbd
from torchrbd.cli.kernel import program_of
from torchrbd.cli.options import Algorithm
from torchrbd.compiler import graph
from torchrbd.compiler.codegen import simd, simd_arithmetic, simd_rows
from torchrbd.compiler.codegen.selection import select_instructions
from torchrbd.compiler.graph import ONE, ZERO, Graph, GraphTooLarge
from torchrbd.compiler.runtime.cpu import CpuKernel

from support.compare import assert_matches
from support.kernels import listing_of, run_kernel
from support.robots import chain_urdf


def test_constants_fold_and_equal_expressions_merge():
    g = Graph()
    a, b = g.inputs(0, (2,))
    assert g.add(g.mul(a, ONE), g.mul(b, ZERO)) == a
    assert g.mul(g.neg(a), b) == g.mul(a, g.neg(b)) == g.neg(g.mul(b, a))
    assert g.mul(g.const(-2), a) == g.neg(g.mul(a, g.const(2)))
    assert g.sub(g.add(a, b), g.add(b, a)) == ZERO
    assert g.apply("cos", g.sub(g.const(3), g.const(3))) == ONE
    assert g.nodes[g.div(a, a)][0] == g.nodes[g.div(ZERO, a)][0] == "div"


def test_unused_work_is_dropped():
    assert listing_of(lambda x: (x.sin() * x)[:1], 5).operations() == 2


def test_tracing_stops_early_when_a_graph_is_far_too_large(monkeypatch):
    monkeypatch.setattr(graph, "MAX_OPERATIONS", 25)
    with pytest.raises(GraphTooLarge):
        listing_of(lambda x: torch.outer(x, x)[0, :1], 20)


def random_function(seed):
    def function(x):
        rng, values = random.Random(seed), list(x.unbind(-1))
        for _ in range(150):
            a, b, c, d = (
                rng.choice(values[-12:] if rng.random() < 0.7 else values) for _ in range(4)
            )
            forms = [
                a * b - c * d,
                -(a * b) - c,
                c - (a * b + 0.5 * d),
                (a * b - c * c) - (d * a - b * b),
                -a,
                a * a + a * a,
            ]
            values.append(rng.choice(forms) if rng.random() < 0.5 else rng.choice(forms).sin())
        return torch.stack(
            [*rng.choices(values, k=8), -values[-1], values[0], 0 * values[0] - 2], -1
        )

    return function


def test_a_shared_product_joins_each_of_its_sums():
    listing = listing_of(lambda x: torch.stack([x[0] * x[1] + x[2], x[3] - x[0] * x[1]]), 4)
    assert [op for op, _ in select_instructions(listing).instructions.values()] == ["fma"] * 2
    x = torch.tensor([[2.0, 3.0, 5.0, 7.0]])
    assert run_kernel(CpuKernel(listing, [4], 32), listing, x).tolist() == [[11, 1]]


def test_a_product_less_itself_is_exactly_zero():
    listing = listing_of(lambda x: (x[:1] * x[1:]) - (x[:1] * x[1:]).detach(), 2)
    assert not run_kernel(CpuKernel(listing, [2], 32), listing, torch.rand(20, 2)).any()


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize("widest", [0, 5, 64])
def test_random_expressions_survive_fusing_scheduling_and_splitting(
    seed, widest, monkeypatch, tmp_path
):
    monkeypatch.setenv("TORCHRBD_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(simd_rows, "_WIDEST", widest)
    monkeypatch.setattr(simd_arithmetic, "_LONGER_INLINE", 1)
    monkeypatch.setattr(simd_arithmetic, "_PART_SIZE", 7)
    monkeypatch.setattr(simd_arithmetic, "_WIDE_PART_SIZE", 7)
    function, x = random_function(seed), torch.rand(9, 5, dtype=torch.float64) - 0.5
    listing = listing_of(function, 5)
    assert simd.simd_module(listing, [5], 64, 128).count("define internal void @part") > 3
    assert_matches(run_kernel(CpuKernel(listing, [5], 64), listing, x), function(x), 1e-10)


def test_the_mass_matrix_of_a_hundred_joints_is_within_the_limit():
    program = program_of(rbd.load(chain_urdf(100)), Algorithm.crba, "")
    assert program.graph().operations() > graph.MAX_FUSED_OPERATIONS
