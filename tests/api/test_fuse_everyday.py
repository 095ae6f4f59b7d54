"""Ordering, layers, losses, special functions and computed writes in `fuse`, against PyTorch.

A test compiles one kernel for a whole table. Each entry gets its own copy of the inputs, so that
its gradient stands apart.
"""

import math
import subprocess
import sys
from functools import partial

import pytest
import torch
from torch import distributions, nn
from torch.nn import functional

import torchrbd as rbd

INF, NAN = math.inf, math.nan
every_dtype = pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
doubles = partial(torch.tensor, dtype=torch.float64)
normal = partial(torch.randn, dtype=torch.float64)


def flat(result):
    parts = result if isinstance(result, tuple) else [result]
    return torch.cat([y.double().flatten() for y in parts])


def check(table, *inputs, parameters=(), mapped=False):
    """Values, shapes, dtypes and gradients, but for gradients that are not finite in PyTorch."""

    def function(*copies):
        return {name: table[name](*(x[k] for x in copies)) for k, name in enumerate(table)}

    def stacked(results):
        if isinstance(results[0], tuple):
            return tuple(map(torch.stack, zip(*results, strict=True)))
        return torch.stack(results)

    def plain(*copies):
        if mapped:  # the functions take a batch as it is
            return function(*(x.transpose(0, 1) for x in copies))
        samples = list(map(function, *copies))
        return {name: stacked([sample[name] for sample in samples]) for name in table}

    def run(function):
        copies = [torch.stack([x] * len(table), 1).requires_grad_() for x in inputs]
        results = {k: y if torch.is_tensor(y) else tuple(y) for k, y in function(*copies).items()}
        y = torch.cat(list(map(flat, results.values())))
        seed = torch.rand(len(y), dtype=y.dtype, generator=torch.Generator().manual_seed(1)) + 0.5
        found = torch.autograd.grad(y, [*copies, *parameters], seed, materialize_grads=True)
        gradients = {name: [x[:, k] for x in found[: len(inputs)]] for k, name in enumerate(table)}
        return results, gradients | {"parameters": found[len(inputs) :]}

    expected, slopes = run(plain)
    with rbd.backend("fused"):
        got, got_slopes = run(rbd.fuse(function))
    close = partial(torch.testing.assert_close, rtol=1e-11, atol=1e-13, equal_nan=True)
    close(got, expected)
    for name, gradients in slopes.items():
        pairs = zip(got_slopes[name], gradients, strict=True)
        close({name: [torch.where(y.isfinite(), x, y) for x, y in pairs]}, {name: list(gradients)})


def named(owner, names):
    return {name: getattr(owner, name) for name in names.split()}


def refused(function, reason):
    with rbd.backend("fused"), pytest.raises(rbd.TraceError, match=reason):
        rbd.fuse(function)(torch.rand(2, 4))


PRIMITIVES = named(torch, "erf erfc sinh cosh asinh acosh atanh")


def test_functions_of_one_number():
    table = PRIMITIVES | named(torch, "sinc logit exp2 frac nan_to_num")
    table |= named(functional, "gelu celu selu mish hardswish hardshrink softshrink")
    table |= named(functional, "logsigmoid softsign tanhshrink relu6 rrelu")
    table |= {
        "tanh_gelu": partial(functional.gelu, approximate="tanh"),
        # Between its corners, PyTorch's slope is only a float32 sixth.
        "hardsigmoid": lambda x: functional.hardsigmoid(x.detach()),
        "corners": lambda x: functional.hardsigmoid(torch.where(x.abs() >= 3, x, 0.0)),
        "wide_celu": partial(functional.celu, alpha=2.0),
        "wide_shrink": partial(functional.softshrink, lambd=1.0),
        "threshold": lambda x: functional.threshold(x, 0.5, -2.0),
        "bounded_logit": partial(torch.logit, eps=0.25),
        "logit_with_crossed_bounds": partial(torch.logit, eps=0.75),
        "in_place": lambda x: functional.hardswish(functional.rrelu(x * 1, inplace=True) + 1, True),
        "frozen_rrelu": lambda x: x * torch.no_grad()(functional.rrelu)(x),
    }
    sizes = doubles([0, 1e-30, 1e-3, 0.07, 0.25, 0.5, 1, 2, 3, 6, 25, 300, 1e30])
    x = torch.cat([sizes, -sizes, normal(20)])
    sinc = {"sinc": table.pop("sinc")}  # PyTorch's slope cancels near zero
    check(table, x, mapped=True)
    check(sinc, x[(x == 0) | (x.abs() > 0.05)], mapped=True)


@every_dtype
def test_special_functions_are_accurate_over_their_whole_range(dtype):
    info = torch.finfo(dtype)
    edges = doubles([0, info.tiny, 0.5, 1, 1 + info.eps, 1 - info.eps, 89.4, 710.4, info.max, INF])
    spread = normal(20_000) * 10 ** torch.empty(20_000).uniform_(-5, 3)
    x = torch.cat([edges, -edges, doubles([NAN]), spread, torch.linspace(0, 28, 20_000)]).to(dtype)

    def exact(name, x):
        try:
            return getattr(math, name)(x)
        except OverflowError:
            return -INF if name == "sinh" and x < 0 else INF
        except ValueError:
            return x * INF if abs(x) == 1 and name == "atanh" else NAN

    with rbd.backend("fused"):
        got = rbd.fuse(lambda x: {name: f(x) for name, f in PRIMITIVES.items()})(x)
    expected = {name: doubles([exact(name, v) for v in x.tolist()]).to(dtype) for name in got}
    torch.testing.assert_close(got, expected, rtol=4 * info.eps, atol=info.tiny, equal_nan=True)


def test_second_and_forward_derivatives():
    def function(a, b):
        terms = [f(a + (name == "acosh")) for name, f in PRIMITIVES.items()]
        others = [a.hypot(b), b.fmod(a), b % a, a.logaddexp(b), (a - a.new_tensor(0.3)).sinc()]
        return torch.stack(terms + others)

    inputs = [doubles(x).requires_grad_() for x in ([0.3, 0.7], [-2.0, 0.8])]
    with rbd.backend("fused"):
        assert torch.autograd.gradcheck(rbd.fuse(function), inputs, check_forward_ad=True)
        assert torch.autograd.gradgradcheck(rbd.fuse(function), inputs)


DIVISIONS = named(torch, "fmod remainder") | {
    mode: partial(torch.div, rounding_mode=mode) for mode in ("floor", "trunc")
}


def test_functions_of_two_numbers():
    table = DIVISIONS | named(torch, "hypot logaddexp xlogy")
    table["unrounded"] = partial(torch.div, rounding_mode=None)
    table["prelu"] = lambda a, b: functional.prelu(a.reshape(1, -1), b.reshape(-1)).reshape(a.shape)
    edges = doubles([0, 0.1, 1, -1, 2.5, -3, 800])
    check(table, *torch.cartesian_prod(edges, edges).T, mapped=True)


@every_dtype
def test_division_is_exact_and_infinities_are_handled(dtype):
    def exact(a, b):
        results = {name: f(a, b) for name, f in DIVISIONS.items()}
        i, j = a.nan_to_num(1, 2, -3).clamp(-1e7, 1e7).long(), b.nan_to_num().clamp(-9, 9).long()
        j = torch.where(j == 0, 7, j)
        results |= {f"whole_{name}": f(i, j) for name, f in DIVISIONS.items()}
        return results | {"//": a // b, "scalar": a // 0.1, "whole": i // 3, "n": a.nan_to_num()}

    def rounded(a, b):
        pair = torch.stack([a, b], -1)
        results = {name: f(a, b) for name, f in named(torch, "hypot logaddexp xlogy").items()}
        return results | {"logsumexp": pair.logsumexp(-1), "log_softmax": pair.log_softmax(-1)}

    edges = doubles([0, 0.1, 1, -1, 3, -7.5, 1e-12, 1e17, -1e25, INF, -INF, NAN])
    spread = normal(2000, 2) * 10 ** torch.empty(2000, 2).uniform_(-6, 9)
    a, b = torch.cat([torch.cartesian_prod(edges, edges), spread]).to(dtype).T
    with rbd.backend("fused"):
        got = rbd.fuse(lambda a, b: (exact(a, b), rounded(a, b)))(a, b)
    torch.testing.assert_close(got[0], exact(a, b), rtol=0, atol=0, equal_nan=True)
    error = 4 * torch.finfo(dtype).eps
    torch.testing.assert_close(got[1], rounded(a, b), rtol=error, atol=error, equal_nan=True)


def test_ordering_with_ties_and_nan():
    table = named(torch, "argmax argmin") | {
        "median": lambda x: (x.detach().median(), x.nan_to_num(0, 1, -1).median()),
        "max": lambda x: x.max(0),
        "min": lambda x: x.view(2, 3).min(-2, keepdim=True),
        "argmax_of_rows": lambda x: (x.view(2, 3).argmax(1), x.view(2, 3).argmin(keepdim=True)),
        "first_true": lambda x: (*(x > 0).max(0), (x > 0).long().argmax(), x[0].argmax(), x),
        "sort": lambda x: x[:5].sort(),
        "descending": lambda x: x.sort(stable=True, descending=True),
        "argsort": lambda x: x.view(3, 2).argsort(0),
        "median_of_row": lambda x: x.median(0),
        "cummax": lambda x: x.cummax(0),
        "cummin": lambda x: x.view(3, 2).cummin(0),
        "top_values": lambda x: (x.topk(2).values.detach(), x.kthvalue(3).values.detach()),
    }
    choices = doubles([0, 1, 1, -1, 2, 0.5, -3, INF, -INF, NAN])
    check(table, choices[torch.randint(10, (40, 6))])


def test_ordering_of_distinct_values():
    table = {
        "topk": lambda x: x.topk(2),
        "smallest": lambda x: x.view(-1, 1).topk(9, 0, largest=False),
        "kthvalue": lambda x: x.kthvalue(2, keepdim=True),
        "none": lambda x: x.topk(0),
    }
    check(table, normal(30, 11))


def test_layers():
    modules = {
        "layer": nn.LayerNorm(4),
        "plain_layer": nn.LayerNorm((2, 4), elementwise_affine=False),
        "rms": nn.RMSNorm(4),
        "group": nn.GroupNorm(2, 4),
        "batch": nn.BatchNorm1d(4),
        "instance": nn.InstanceNorm1d(2, affine=True),
        "dropout": nn.Sequential(nn.Dropout(), nn.AlphaDropout(), nn.PReLU(4), nn.GLU()),
        "convolution": nn.Conv1d(2, 2, 2, stride=2, padding=1, dilation=2, groups=2),
        "image": nn.Sequential(nn.Unflatten(0, (1, 2)), nn.Conv2d(1, 1, (2, 3), padding=(0, 1))),
    }
    cells = {"gru": nn.GRUCell(4, 2), "lstm": nn.LSTMCell(4, 2), "rnn": nn.RNNCell(4, 2)}
    every = nn.ModuleDict(modules | cells).double().eval()
    for x in (*every.parameters(), every["batch"].running_mean, every["batch"].running_var):
        x.data.uniform_(0.5, 1.5)
    attend = functional.scaled_dot_product_attention
    table = modules | {
        "gru": lambda x: cells["gru"](x[0], x[1, :2]),
        "lstm": lambda x: cells["lstm"](x[0], x[1].chunk(2)),
        "rnn": lambda x: cells["rnn"](x[0]),
        "attention": lambda x: attend(*[x.view(1, 1, 4, 2)[:, :, :2]] * 3, is_causal=True),
        "masked": lambda x: attend(*[x.view(1, 1, 4, 2)[:, :, :2]] * 3, x[:, :2] > 0, scale=2.0),
    }
    x = normal(5, 2, 4)
    x[0] = 0
    check(table, x, parameters=list(every.parameters()))


def test_a_float32_lstm():
    lstm, x = nn.LSTM(1, 1, bidirectional=True), torch.randn(3, 2, 1)
    with rbd.backend("fused"):
        got = rbd.fuse(lambda x: lstm(x)[0])(x)
    torch.testing.assert_close(got, lstm(x.transpose(0, 1))[0].transpose(0, 1))


def classes(y):
    return y.abs().long().clamp(max=2)


def test_losses_distances_and_distributions():
    weight = doubles([0.5, 2.0, 1.0])
    bce, logits = functional.binary_cross_entropy, functional.binary_cross_entropy_with_logits
    table = named(functional, "mse_loss l1_loss smooth_l1_loss huber_loss") | {
        "wide_huber": partial(functional.huber_loss, delta=2.0, reduction="none"),
        "narrow_l1": partial(functional.smooth_l1_loss, beta=0.5, reduction="sum"),
        "margin": lambda x, y: functional.soft_margin_loss(x, y.detach()),
        "bce": lambda x, y: bce(x.clamp(0, 1), y.sigmoid(), weight, reduction="none"),
        "logits": lambda x, y: logits(20 * x, y.sigmoid(), weight, pos_weight=weight),
        "kl": lambda x, y: functional.kl_div(x.log_softmax(0), y.relu(), reduction="sum"),
        "cosine": partial(functional.cosine_similarity, dim=0),
        "class": lambda x, y: functional.cross_entropy(x, classes(y[0])),
        "smoothed": lambda x, y: functional.cross_entropy(
            x.expand(2, 3), classes(y[:2]), ignore_index=1, label_smoothing=0.1
        ),
        "nll": lambda x, y: functional.nll_loss(x.view(1, 3, 1), classes(y[:1, None]), weight),
        "one_hot": lambda x, y: functional.one_hot(classes(y), 3),
        "logsumexp": lambda x, y: (torch.stack([x, y]).logsumexp((0, 1)), x.logcumsumexp(0)),
        "cdist": lambda x, y: torch.cdist(torch.stack([x, y]), y[None]),
        "other_cdist": lambda x, y: tuple(torch.cdist(x[None], y[None], p) for p in (1, INF)),
        "distances": lambda x, y: (x.dist(y), torch.pdist(torch.stack([x, y]))),
        "pairwise": functional.pairwise_distance,
        "statistics": lambda x, y: (*torch.var_mean(x), *y.detach().aminmax(), y.count_nonzero()),
        "others": lambda x, y: (x.nansum(), x.detach().heaviside(y.detach())),
        "log_prob": lambda x, y: distributions.Normal(x, y.exp()).log_prob(y),
        "entropy": lambda x, y: distributions.Normal(x, y.exp()).entropy(),
    }
    x, y = normal(2, 8, 3)
    x[0], y[0], x[1], y[1] = 0, 0, doubles([1, 2, 0.5]), doubles([0, 1, 1])
    check(table, x, y)


def test_a_distribution_still_checks_what_is_constant():
    function = rbd.fuse(lambda x: distributions.Normal(x, -1.0, validate_args=True).log_prob(x))
    with rbd.backend("fused"), pytest.raises(ValueError, match="scale"):
        function(torch.ones(2, 3))


def test_determinants():
    table = named(torch, "det logdet") | {
        "slogdet": torch.linalg.slogdet,
        "batched": lambda m: torch.det(m[:2].view(2, 2, 2)),
    }
    m = normal(8, 4, 4)
    m[0], m[1], m[2, :, 1] = 0, torch.eye(4).roll(1, 0), 0
    check(table, m)


def assigned(x, key, value):
    x = x.clone()
    x[key] = value
    return x


def test_writes_by_a_computed_index():
    def indexed(write):  # two different rows
        return lambda x, y: write(x, (y[0, 0] * 9).long() % 3, y)

    def both(i):
        return torch.stack([i, (i + 2) % 3])

    def twice(i):
        return torch.stack([i, i.clamp(max=1)])

    table = {
        "scatter": lambda x, i, y: x.scatter(0, both(i)[:, None], y[:, :1]),
        "scatter_number": lambda x, i, y: (x > 0).scatter(-2, twice(i)[None], 2.5),
        "part": lambda x, i, y: x.scatter(1, twice(i)[:1, None] % 2, y.detach()),
        "scatter_add": lambda x, i, y: x.scatter_add(0, twice(i)[:, None].expand(2, 2), y),
        "index_add": lambda x, i, y: x.T.index_add(1, twice(i), y, alpha=2),
        "index_copy": lambda x, i, y: x.index_copy(0, both(i), y),
        "index_fill": lambda x, i, y: x.index_fill(0, twice(i) - 3, 2.0),
        "index_put": lambda x, i, y: x.index_put((both(i) - 3,), y[0]),
        "accumulate": lambda x, i, y: x.index_put((twice(i), twice(i) % 2), y[0], True),
        "constant": lambda x, i, y: x.index_put((torch.tensor([1, 1]),), y, accumulate=True),
        "counts": lambda x, i, y: x[:, 0].long().index_add(0, twice(i), both(i)),
        "row": lambda x, i, y: assigned(x, i, y[0]),
        "from_the_end": lambda x, i, y: assigned(x.T, (..., -1 - i), 2.0),
        "entry": lambda x, i, y: assigned(x, (i, None, i % 2), y[1, 1]),
        "columns": lambda x, i, y: assigned(x.T, (slice(1), both(i)), y[:1]),
        "mixed": lambda x, i, y: assigned(x.T, (torch.tensor([True, False]), i), y[0, 1]),
    }
    for how, own in (("prod", True), ("mean", False), ("amax", True)):
        table[how] = lambda x, i, y, how=how, own=own: x[:, 0].scatter_reduce(
            0, twice(i), y[1], how, include_self=own
        )
    check(
        {name: indexed(write) for name, write in table.items()}, normal(12, 3, 2), normal(12, 2, 2)
    )


def test_an_index_out_of_range_is_clamped():
    def function(i):
        i, x = i.long(), torch.zeros(3)
        scattered = x.scatter(0, i[None], 1.0), x.index_add(0, i[None], torch.ones(1))
        return *scattered, x.index_put((i[None],), torch.ones(1)), assigned(x, i, 1.0)

    with rbd.backend("fused"):
        got = torch.stack(rbd.fuse(function)(torch.tensor([-9.0, -1, 3, 99])))
    assert torch.equal(got, torch.eye(3)[torch.tensor([[0, 0, 2, 2]] * 2 + [[0, 2, 2, 2]] * 2)])


def test_an_inner_vmap(backend):
    weight = normal(3, 2).requires_grad_()

    def function(x):
        rows = torch.vmap(lambda row, w: (row * w).sin() @ x[0] + row.max(0).values)(x, weight)
        gaps = torch.vmap(lambda a: torch.vmap(lambda b: (a - b).exp().sum(), 0)(x))(x)
        return rows + gaps + torch.vmap(lambda c: c * weight[0, 0], 1, 1)(x)[:, 0]

    x = normal(4, 3, 2).requires_grad_()
    expected, got = torch.stack(list(map(function, x))), rbd.fuse(function)(x)
    torch.testing.assert_close(got, expected)
    slopes = (torch.autograd.grad(y.square().sum(), (x, weight)) for y in (got, expected))
    torch.testing.assert_close(*slopes)


def test_an_inner_vmap_converts_a_captured_tensor(backend):
    weight, x = normal(3, 2), torch.randn(4, 3, 2)
    expected = torch.vmap(lambda x: torch.vmap(torch.dot)(x, weight.float()))(x)
    torch.testing.assert_close(rbd.fuse(lambda x: torch.vmap(torch.dot)(x, weight))(x), expected)


def test_an_outer_vmap_is_not_taken_for_an_inner_one():
    def outer(weight, inner):
        return rbd.fuse(lambda x: inner(lambda row: row * weight)(x))(x)

    x, weights = normal(2, 3, 2), normal(3, 2)
    with rbd.backend("fused"):
        got = torch.vmap(partial(outer, inner=lambda f: f))(weights)
        with pytest.raises(rbd.TraceError, match="as an argument"):
            torch.vmap(partial(outer, inner=torch.vmap))(weights)
    torch.testing.assert_close(got, x * weights[:, None, None])


def test_what_stays_refused():
    norm = nn.BatchNorm1d(2)
    refused(lambda x: norm(x.view(2, 2)), "eval")
    refused(lambda x: functional.rrelu(x, training=True), "random")
    refused(lambda x: functional.dropout(x), "random")
    refused(lambda x: x.index_put((x > 0,), x[0], accumulate=True), "computed mask")
    refused(lambda x: torch.vmap(torch.func.grad(torch.sin))(x), "not inside")
    refused(lambda x: torch.func.jvp(torch.sin, (x,), (x,)), "not inside")


def test_wrong_shapes_raise_as_in_pytorch():
    for function in (lambda x: x.topk(5), lambda x: x.scatter(0, x.long(), x[:2])):
        with rbd.backend("fused"), pytest.raises(RuntimeError):
            rbd.fuse(function)(torch.rand(2, 4))


def test_a_trace_imports_nothing_large(tmp_path, monkeypatch):
    script = """
import sys, torch, torchrbd as rbd
def function(x):
    x = torch.nn.functional.layer_norm(x, (3,))
    x[x > 1] = 0.0
    return x.max(0).values
rbd.fuse(function)(torch.ones(2, 3))
rbd.aba(arm := rbd.load('arm7'), *torch.ones(3, 7))
rbd.fuse(lambda q: rbd.crba(arm, q))(torch.ones(2, 7))
print({"sympy", "torch._dynamo"} & sys.modules.keys())
"""
    monkeypatch.setenv("TORCHRBD_CACHE_DIR", str(tmp_path))
    run = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert run.stdout == "set()\n", run.stderr


def test_an_lstm_cell_on_both_backends(backend):
    cell, x = nn.LSTMCell(3, 2), torch.randn(4, 3)
    torch.testing.assert_close(rbd.fuse(lambda x: cell(x, cell(x)))(x), cell(x, cell(x)))


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=["as is", "converted"])
def test_a_repeated_call_sees_every_change(dtype):
    held = {"gain": torch.ones(3, dtype=dtype), "offset": 1.0}

    def law(x, y=2.0):
        return x * held["gain"].to(x.dtype) + held["offset"] * y

    def check(*args):
        for _ in range(3):
            got, expected = fused(*args), torch.vmap(law)(*args)
            torch.testing.assert_close(got, expected)
            assert got.requires_grad == expected.requires_grad

    fused, x = rbd.fuse(law), torch.randn(3, 3)
    for change in (
        lambda: None,
        lambda: held["gain"].mul_(2),
        lambda: held.update(offset=5.0),
        lambda: held["gain"].resize_(1),
        lambda: held.update(gain=torch.randn(3, dtype=dtype)),
        lambda: held["gain"].requires_grad_(),
    ):
        change()
        check(x)
    for args in ((x, x.T), (x.T,), (x[:2],), (x[:, None],), (x.double(),), (x,)):
        check(*args)
    with torch.no_grad():
        check(x)
    torch.testing.assert_close(torch.vmap(fused)(x.expand(2, 3, 3))[1], fused(x))
