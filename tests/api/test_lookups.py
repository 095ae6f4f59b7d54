"""Integers, computed indices and tables inside `fuse`."""

import pytest
import torch
from torch import nn
from torch.nn import functional

import torchrbd as rbd
from torchrbd.compiler.codegen import llvm

from support.compare import assert_matches
from support.counting import count_calls
from support.differential import check, derivatives, randn

INF, NAN = torch.inf, torch.nan


def readings(table, i, j):
    """`table` is `(rows, columns, 2)`, `i` one index and `j` three."""
    square = j[:2, None, None].expand(2, 3, 2)
    return (
        table[i],
        table[i, j],
        table[j, :, 1],
        table[:, j, -1],
        table[..., i % 2],
        table[j[:, None], 1:, j % 2],
        table[-1 - i, -j],
        table.index_select(1, j),
        table.gather(0, square),
        table.take(7 * j),
        table[:, 0].take_along_dim(j[:2][None], 0),
        functional.embedding(j, table[0]),
        (table * table)[j][j % 3, i],
    )


@pytest.mark.parametrize(("size", "dim"), [(4, 0), (19, 0), (19, None)])
def test_reading_by_computed_indices(backend, size, dim):
    table = randn(size, size, 2) if dim is None else randn(9, size, size, 2)
    i, j = torch.randint(size, (9,)), torch.randint(size, (9, 3))
    check(readings, table, i, j, in_dims=(dim, 0, 0), forward=size == 4)


def test_second_derivatives_reach_a_table():
    table, j = randn(30).requires_grad_(), torch.randint(30, (9, 3))
    with rbd.backend("fused"):
        check(lambda x, j: (table[j] * x).prod().sin(), randn(9), j, captured=[table], order=2)


@pytest.mark.parametrize("size", [1, 5, 64, 1000])
def test_searchsorted_at_ties_and_beyond_the_ends(backend, size):
    edges = torch.randint(-9, 9, (6, size)).double().sort().values
    values = torch.cat([edges[:, ::size], randn(6, 2), torch.tensor([[INF, -INF, NAN]] * 6)], 1)

    def function(edges, values):
        both = torch.stack([edges, edges + 1])
        return (
            torch.searchsorted(edges, values),
            torch.searchsorted(both, torch.stack([values, values]), side="right", out_int32=True),
            torch.bucketize(values, edges, right=True),
        )

    check(function, edges, values, order=0)


@pytest.mark.parametrize("axes", [2, 3])
@pytest.mark.parametrize("padding", ["zeros", "border", "reflection"])
def test_bilinear_and_trilinear_look_ups(backend, axes, padding):
    table = randn(1, 2, *(5, 9, 3)[:axes]).requires_grad_()
    points = 1.5 * randn(12, 2, axes)
    points[0], points[1], points[2] = 0, -1, 1  # on an entry, and on the edges

    def function(points):
        grid = points.view(1, *[1] * (axes - 1), 2, axes)
        return [
            functional.grid_sample(table, grid, mode, padding, corners)
            for mode, corners in (("bilinear", True), ("bilinear", False), ("nearest", False))
        ]

    check(function, points, captured=[table])


def test_a_table_of_a_million_entries_takes_the_same_code(monkeypatch):
    lookup = rbd.fuse(lambda table, j: table.index_select(0, j).square(), (None, 0))
    compilations = count_calls(monkeypatch, llvm, "object_code")
    for size in (100, 1_000_000):
        compilations.clear()
        table, j = randn(size), torch.randint(size, (3000, 2))
        torch.set_num_threads(2)
        with rbd.backend("fused"):
            got = derivatives(lookup, [table, j])
        torch.testing.assert_close(got, derivatives(lambda table, j: table[j].square(), [table, j]))
    assert not compilations


def test_an_index_out_of_range_is_clamped(backend):
    table = torch.arange(100.0)
    x = torch.tensor([NAN, -INF, -1e30, -101, -100, -1, 99, 100, 3e9])
    by_index, gathered = rbd.fuse(lambda x: (table[x.long()], table.gather(0, x.long()[None])))(x)
    assert by_index.tolist() == [0, 0, 0, 0, 0, 99, 99, 99, 99]
    assert gathered[:, 0].tolist() == [0, 0, 0, 0, 0, 0, 99, 99, 99]


def test_take_along_dim_counts_from_the_end_where_pytorch_does(backend):
    table, j = torch.tensor([10.0, 20, 30, 40]), torch.tensor([[-1, -2], [-4, 1]])
    try:
        table.take_along_dim(j[0], 0)
        expected = [[40, 30], [10, 20]]
    except RuntimeError:  # in older releases these are out of range, and so are clamped
        expected = [[10, 10], [10, 20]]
    assert rbd.fuse(lambda j: table.take_along_dim(j, 0))(j).tolist() == expected


def test_integer_arguments_and_results(backend):
    def function(i, j, x):
        return i * 3 - j, i // 2, j % 5, (x * 4).long() + i, i > j, i * x, j

    i, j = torch.randint(-99, 99, (20,)), torch.randint(-99, 99, (20,), dtype=torch.int32)
    torch.testing.assert_close(rbd.fuse(function)(i, j, x := torch.randn(20)), function(i, j, x))


def test_with_integers_alone_a_table_keeps_its_dtype(backend):
    table, cells, j = torch.rand(50), torch.randint(9, (5000,)), torch.tensor([3, 2**40 + 1, -2])
    got = rbd.fuse(lambda j: (table[j % 50], cells[j % 5000], j + 1))(j)
    torch.testing.assert_close(got, (table[j % 50], cells[j % 5000], j + 1), rtol=0, atol=0)
    assert rbd.fuse(lambda j: 2 * j)(j.numpy()).tolist() == (2 * j).tolist()


def test_integers_that_float32_rounds_are_not_passed_off_as_exact():
    table, i, x = torch.rand(40), torch.tensor([3, 5001]), torch.ones(2)
    with rbd.backend("fused"):
        hashed = rbd.fuse(lambda i, x: table[i * 7919 % 40] * x)(i, x)
        assert hashed[0] == table[3 * 7919 % 40]
        assert hashed[1].isnan()
        with pytest.raises(rbd.ArgumentError, match="pass float64"):
            rbd.fuse(lambda i, x: i * i)(i, x)
        assert rbd.fuse(lambda x: (x * 2**40).long())(x).tolist() == [2**40] * 2


def test_a_network_is_a_loop_over_its_weights():
    layers = [nn.Linear(21, 67), nn.Tanh(), nn.Linear(67, 13), nn.ELU(), nn.Linear(13, 21)]
    policy = nn.Sequential(*layers).double()

    def function(x):
        last, _ = rbd.scan(lambda y, _: (y + policy(y), None), x, None, 3)
        return last, policy[0](torch.stack([x, -x])), layers[2].weight.T @ x[:13]

    with rbd.backend("fused"):
        check(function, randn(11, 21), captured=list(policy.parameters()))


def test_a_table_can_be_computed_and_detached():
    table = randn(80, 80).requires_grad_()

    def function(x, j):
        return (table.sin() * x)[j[0], j[1]], table.detach()[j[0], 5], (table * x).sum(1)[j]

    with rbd.backend("fused"):
        check(function, randn(3), torch.randint(80, (3, 2)), captured=[table])


def test_an_edit_of_a_table_is_seen_at_the_next_call(backend):
    table, j = torch.rand(9000), torch.randint(9000, (5,))
    lookup = rbd.fuse(lambda j, x: table[j] * x)
    for _ in range(2):
        assert_matches(lookup(j, torch.ones(5)), table[j])
        table.uniform_()


def test_a_real_index_is_refused():
    with rbd.backend("fused"), pytest.raises(IndexError, match="must be an integer"):
        rbd.fuse(lambda x: x.gather(0, x))(randn(2, 3))
