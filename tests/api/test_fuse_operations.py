"""Each operation that `fuse` covers, against PyTorch in value and gradient."""

import math

import pytest
import torch
from torch.nn import functional

import torchrbd as rbd

INF, NAN = math.inf, math.nan
EDGES = [0.0, 1.0, -1.0, 0.5, -0.5, 2.0, -3.0, 1e-8, -1e-8, 25.0, -25.0]
EXTREMES = [1e-30, 1e-42, 88.0, -100.0, 700.0, -740.0, 1e30, -1e30, INF, -INF, NAN]


def values_and_gradients(function, inputs):
    leaves = [x.clone().requires_grad_() for x in inputs]
    results = function(*leaves)
    generator = torch.Generator().manual_seed(1)
    seed = torch.rand(results.shape, dtype=results.dtype, generator=generator) + 0.5
    return results, torch.autograd.grad(results, leaves, seed, materialize_grads=True)


def check(function, *inputs):
    with rbd.backend("fused"):
        got = values_and_gradients(rbd.fuse(function), inputs)
    expected = values_and_gradients(lambda *xs: torch.stack(list(map(function, *xs))), inputs)
    torch.testing.assert_close(got, expected, rtol=1e-11, atol=1e-13, equal_nan=True)


UNARY = {
    name: getattr(torch, name)
    for name in """abs neg sign sqrt rsqrt reciprocal square sin cos tan asin acos atan exp expm1
    log log1p log2 log10 tanh sigmoid relu floor ceil round trunc deg2rad rad2deg""".split()  # noqa: SIM905
} | {
    "softplus": functional.softplus,
    "elu": functional.elu,
    "silu": functional.silu,
    "leaky_relu": functional.leaky_relu,
    "hardtanh": functional.hardtanh,
    "clamp": lambda x: x.clamp(-1, 0.5),
    "clamp_min": lambda x: x.clamp(min=0),
    "clamp_max": lambda x: x.clamp(max=1),
    "cube": lambda x: x**3,
    "inverse_square": lambda x: x**-2,
    "root": lambda x: x**0.5,
    "fractional_power": lambda x: x**1.7,
    "power_of_two": lambda x: 2**x,
    "division": lambda x: 1 - x / 3,
    "wrapped": lambda x: (x + math.pi) % math.tau - math.pi,
    "detach": lambda x: x * x.detach(),
}


@pytest.mark.parametrize("name", UNARY)
def test_functions_of_one_number(name):
    check(UNARY[name], torch.tensor([*EDGES, *torch.randn(20)], dtype=torch.float64))


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_elementary_functions_are_accurate_over_their_whole_range(dtype):
    names = "sqrt sin cos atan exp expm1 log log1p tanh abs sigmoid".split()  # noqa: SIM905
    spread = torch.randn(4000, dtype=torch.float64) * 10 ** torch.empty(4000).uniform_(-6, 2)
    x = torch.cat([torch.tensor(EDGES + EXTREMES, dtype=torch.float64), spread]).to(dtype)
    with rbd.backend("fused"):
        got = rbd.fuse(lambda x: {name: UNARY[name](x) for name in names})(x)
    expected = {name: UNARY[name](x.double()).to(dtype) for name in names}
    info = torch.finfo(dtype)
    torch.testing.assert_close(got, expected, rtol=3 * info.eps, atol=info.tiny, equal_nan=True)


BINARY = {
    "arithmetic": lambda a, b: (a - b) * a + 2 * b,
    "alpha": lambda a, b: (
        torch.add(a, b, alpha=3) * torch.sub(a, b, alpha=2) + torch.rsub(a, b, alpha=4)
    ),
    "div": torch.div,
    "atan2": torch.atan2,
    "atan2_of_difference": lambda a, b: (
        torch.atan2(b - a, -1 - a * a) + torch.atan2(-a - b, -1 - b * b)
    ),
    "maximum": torch.maximum,
    "minimum": torch.minimum,
    "clamp_min": torch.clamp_min,
    "clamp_max": torch.clamp_max,
    "clamp": lambda a, b: a.clamp(b, b + 1),
    "pow": torch.pow,
    "where": lambda a, b: torch.where(a > b, a * b, 2.0),
    "comparisons": lambda a, b: a * (a < b) + b * (a <= b) + (a == b) + 2 * (a != b) + 4 * (a >= b),
    "logic": lambda a, b: a * ((a > 0) & (b > 0) | ~(a < b) ^ (b == 1)).to(a.dtype),
    "count": lambda a, b: a * (torch.stack([a, b]) > 0).sum() + ((a > 0) + (b > 0)),
    "copysign": lambda a, b: torch.copysign(a, -b),
    "lerp": lambda a, b: torch.lerp(a, b, 0.25),
    "addcmul": lambda a, b: (
        torch.addcmul(a, a, b, value=2) + torch.addcdiv(a, b, a * a + 1, value=3)
    ),
}


@pytest.mark.parametrize("name", BINARY)
def test_functions_of_two_numbers(name):
    edges = torch.tensor(EDGES[:7], dtype=torch.float64)
    pairs = torch.cartesian_prod(edges, edges)
    if name == "atan2" and torch.func.grad(torch.atan2)(*pairs[0]).isnan():
        pairs = pairs[1:]  # at the origin, older releases have no gradient to compare with
    check(BINARY[name], *pairs.T)


@pytest.mark.parametrize(
    "function", [torch.atan2, torch.maximum, torch.minimum, torch.pow, torch.div]
)
def test_infinities_and_nan_in_functions_of_two_numbers(function):
    edges = torch.tensor([0.0, 1.0, -1.0, 2.5, -3.0, INF, -INF, NAN], dtype=torch.float64)
    a, b = torch.cartesian_prod(edges, edges).T
    torch.testing.assert_close(rbd.fuse(function)(a, b), function(a, b), equal_nan=True)


def assigned(m, x):
    out = torch.zeros(4, 4, dtype=x.dtype)
    out[:3, :3], out[3, 1:] = m, x
    view = out[:, 1]
    view *= 2
    out[0, 0] += 1
    out[[1, 2], [3, 3]] = x[:2]
    out.diagonal().sub_(x[0])
    return out


def masked(m, x):
    m = m.clone()
    m[m < 0] = 0.25
    return m.masked_fill(x > 0, -1.0)


def without_gradient(m, x):
    shifted = 2 * x
    with torch.no_grad():
        frozen = m @ x
        shifted.add_(m[0])
    return frozen * x + shifted * x


def definite(m):
    return m @ m.T + torch.eye(3, dtype=m.dtype)


STRUCTURED = {
    "matmul": lambda m, x: m @ m.T @ x + x @ m + x @ x,
    "batched_matmul": lambda m, x: torch.stack([m, 2 * m]) @ m,
    "einsum": lambda m, x: torch.einsum("ij,j,ik->k", m, x, m) + torch.einsum("ii", m),
    "linear": lambda m, x: functional.linear(x, m, x) + functional.linear(m, m, x),
    "cross": lambda m, x: torch.linalg.cross(m, x[None]) + torch.cross(m, m.T, dim=0),
    "outer": lambda m, x: torch.outer(x, x) + torch.diag(x) + m.trace() + m.diag(),
    "sum": lambda m, x: m.sum() + m.sum(0) + m.sum(-1, keepdim=True) + x.mean() + m.mean(1),
    "prod": lambda m, x: x.prod() + m.prod(1) + x.cumsum(0) + x.cumprod(0),
    "extremes": lambda m, x: m.amax(0) + 2 * m.amin(1) + 3 * x.max() + 4 * m.min(),
    "any_all": lambda m, x: x * (m > 0).any(0) + x * (m > -1).all() + x.isfinite(),
    "norm": lambda m, x: x.norm() + torch.linalg.norm(m) + m.norm(dim=1) + torch.linalg.norm(x, 1),
    "other_norms": lambda m, x: torch.linalg.vector_norm(x, INF) + torch.linalg.vector_norm(x, 3),
    "normalize": lambda m, x: functional.normalize(m, dim=1),
    "cosine": lambda m, x: functional.cosine_similarity(m + 1e-3, x + 2, dim=-1),
    "statistics": lambda m, x: m.var(0) + (m + torch.arange(3)).std(1) + x.softmax(0),
    "indexing": lambda m, x: (
        m[1:, [0, 2]].sum() + m[-1] + x[torch.tensor([2, 2, 0])] + m[..., None, 0]
    ),
    "moves": lambda m, x: torch.cat([m.flip(0), m.roll(1, 1), m.triu(), x.repeat(2, 1)]).T.reshape(
        -1
    ),
    "split": lambda m, x: m.chunk(3)[1] * x.unbind()[2] + functional.pad(x[:1], (1, 1), value=2.0),
    "index_add": lambda m, x: x.index_add(0, torch.tensor([0, 0, 2]), m[0], alpha=2),
    "constants": lambda m, x: (
        x * x.new_tensor([1.0, 2.0, 3.0]) + torch.full_like(x, 2) + x.new_ones(3)
    ),
    "assignment": assigned,
    "masks": masked,
    "no_grad": without_gradient,
    "solve": lambda m, x: torch.linalg.solve(definite(m), x) + torch.linalg.solve(definite(m), m),
    "solve_from_the_right": lambda m, x: torch.linalg.solve(definite(m), m, left=False),
    "inverse": lambda m, x: torch.linalg.inv(definite(m)),
    "cholesky": lambda m, x: torch.cholesky_solve(x[:, None], torch.linalg.cholesky(definite(m))),
    "upper_cholesky": lambda m, x: torch.linalg.cholesky(m + m.T + 9 * definite(m), upper=True),
    "triangular": lambda m, x: torch.linalg.solve_triangular(definite(m), m, upper=False),
}


@pytest.mark.parametrize("name", STRUCTURED)
def test_functions_of_arrays(name):
    m, x = torch.randn(6, 3, 3, dtype=torch.float64), torch.randn(6, 3, dtype=torch.float64)
    m[0], x[0], m[1], x[1] = 0, 0, 1, -1  # zero norms, and ties
    check(STRUCTURED[name], m, x)


def test_a_solve_pivots_where_the_matrix_is_not_definite():
    m = torch.randn(20, 4, 4, dtype=torch.float64)
    m[0] = torch.eye(4).flip(0)
    check(torch.linalg.solve, m, torch.randn(20, 4, dtype=torch.float64))


def test_cholesky_gives_both_triangles_their_gradient():
    check(torch.linalg.cholesky, torch.vmap(definite)(torch.randn(3, 3, 3, dtype=torch.float64)))


def test_a_division_stays_a_division():
    a, b = torch.rand(2, 1000) + 0.1
    a[0], b[0] = 1e-40, 1e-42  # the reciprocal of this overflows
    quotient, third = rbd.fuse(lambda a, b: (a / b, a / 3))(a, b)
    assert torch.equal(quotient, a / b)
    assert torch.equal(third, a / torch.full_like(a, 3))


@pytest.mark.parametrize("name", ["atan2", "pow", "div", "maximum"])
def test_second_and_forward_derivatives(name):
    def function(a, b):
        return BINARY[name](a.exp().log1p(), b.sqrt().tanh()).expm1().sin().abs().log()

    inputs = [(torch.rand(2, dtype=torch.float64) / 2 + 0.5).requires_grad_() for _ in range(2)]
    assert torch.autograd.gradcheck(rbd.fuse(function), inputs, check_forward_ad=True)
    assert torch.autograd.gradgradcheck(rbd.fuse(function), inputs, check_fwd_over_rev=True)


WHOLE_NUMBERS = {
    "integer_sum": lambda x: x.sum(dtype=torch.int64),
    "integer_product": lambda x: x.prod(dtype=torch.int64),
    "integer_running_sum": lambda x: x.cumsum(0, dtype=torch.int64),
    "boolean_sum": lambda x: (x > 0).sum(dtype=torch.bool),
    "integer_fill": lambda x: x.long().masked_fill(x > 0, 2.5),
    "boolean_fill": lambda x: (x > 1).masked_fill(x < 0, 2),
    "integer_padding": lambda x: functional.pad(x.long(), (1, 1), value=2.5),
    "boolean_padding": lambda x: functional.pad(x > 0, (1, 1), value=2),
    "boolean_index_add": lambda x: (x > 0).index_add(0, torch.tensor([0, 0]), x[:2] > 0),
    "any_over_no_axis": lambda x: (x > 0).any(dim=()),
    "narrow_flags": lambda x: (x > 0).to(torch.uint8) * x.floor(),
}


@pytest.mark.parametrize("name", WHOLE_NUMBERS)
def test_integers_and_booleans_are_cast_where_pytorch_casts_them(name):
    def function(x):  # as a real number, since a result's own cast would hide a stray value
        return WHOLE_NUMBERS[name](x).double()

    x = 3 * torch.randn(8, 4, dtype=torch.float64)
    with rbd.backend("fused"):
        assert torch.equal(rbd.fuse(function)(x), torch.stack(list(map(function, x))))


@pytest.mark.parametrize(
    ("function", "reason"),
    [
        (lambda x: (x > 0).to(torch.uint8) - 1, "wrap around"),
        (lambda x: x.long().to(torch.int8), "wrap around"),
        (lambda x: x.sum(dtype=torch.uint8), "wrap around"),
        (lambda x: x.long().add_(x), "cannot be stored"),
    ],
)
def test_integers_that_a_kernel_would_get_wrong_are_refused(function, reason):
    with rbd.backend("fused"), pytest.raises(rbd.TraceError, match=reason):
        rbd.fuse(function)(torch.randn(2, 3))


def test_a_variance_without_freedom_is_infinite():
    with rbd.backend("fused"):
        assert (rbd.fuse(lambda x: x.var(correction=9))(torch.randn(2, 3)) == INF).all()
