"""Compare a fused function with a loop of eager calls, in value and in every kind of derivative."""

import torch
from torch.utils._pytree import tree_leaves

import torchrbd as rbd

from support.compare import assert_matches


def randn(*shape):
    return torch.randn(*shape, dtype=torch.float64)


def looped(function, in_dims):
    """`function` on one sample after another."""

    def run(*inputs):
        dims = [in_dims] * len(inputs) if isinstance(in_dims, int) else in_dims
        pairs = list(zip(inputs, dims, strict=True))
        count = next(len(x) for x, dim in pairs if dim == 0)
        samples = ([x if dim is None else x[k] for x, dim in pairs] for k in range(count))
        results = [tree_leaves(function(*sample)) for sample in samples]
        return [torch.stack(column) for column in zip(*results, strict=True)]

    return run


def derivatives(function, inputs, captured=(), order=1):
    """The results, and their gradients of each order by the real inputs and `captured` tensors."""
    inputs = [x.detach().requires_grad_(x.is_floating_point()) for x in inputs]
    leaves = [x for x in inputs if x.requires_grad] + list(captured)
    found = [tree_leaves(function(*inputs))]
    generator = torch.Generator().manual_seed(1)
    for k in range(order):
        real = [y for y in found[-1] if y.is_floating_point()]
        weights = [torch.rand(y.shape, generator=generator).to(y) + 0.5 for y in real]
        loss = sum((weight * y).sum() for weight, y in zip(weights, real, strict=True))
        options = {"create_graph": k + 1 < order, "materialize_grads": True}
        found.append(torch.autograd.grad(loss, leaves, **options))
    return found


def tangents(function, inputs):
    generator = torch.Generator().manual_seed(2)
    with torch.autograd.forward_ad.dual_level():
        duals = [
            torch.autograd.forward_ad.make_dual(x, torch.rand(x.shape, generator=generator).to(x))
            if x.is_floating_point()
            else x
            for x in inputs
        ]
        unpacked = map(torch.autograd.forward_ad.unpack_dual, tree_leaves(function(*duals)))
        return [
            torch.zeros_like(y) if dy is None else dy for y, dy in unpacked if y.is_floating_point()
        ]


def check(function, *inputs, in_dims=0, captured=(), order=1, forward=False, reference=None):
    """On the current backend. `reference` is the eager function, if it is another."""
    fused, eager = rbd.fuse(function, in_dims), looped(reference or function, in_dims)
    limits = {"rtol": 1e-10, "atol": 1e-11, "equal_nan": True}
    got = derivatives(fused, inputs, captured, order)
    with rbd.backend("torch"):
        torch.testing.assert_close(got, derivatives(eager, inputs, captured, order), **limits)
        expected = forward and tangents(eager, inputs)
    if forward:
        torch.testing.assert_close(tangents(fused, inputs), expected, **limits)


def rollout_on_terrain(count):
    """A fused function with every kind of loop and array, and its inputs."""

    def function(x, pushes, heights, weights):
        def step(x, push):
            points = x[:2].sin().view(1, 1, 1, 2)
            height = torch.nn.functional.grid_sample(
                heights[None, None], points, align_corners=True
            )
            x = (weights @ x).tanh() + push + height.sum()
            x = rbd.while_loop(lambda y: y.norm() > 2, lambda y: 0.8 * y, x, 5)
            return x, x[x.argmax()]

        last, peaks = rbd.scan(step, x, pushes)
        return last, peaks, peaks.mean()

    inputs = [randn(count, 23), randn(count, 5, 1), randn(6, 7), 0.2 * randn(23, 23)]
    return rbd.fuse(function, (0, 0, None, None)), inputs


def check_along_a_line(function, x, step, tolerance):
    """Autograd against central differences of the solver itself, in a random direction."""
    direction, x = torch.randn_like(x), x.clone().requires_grad_()
    y = function(x)
    seed = torch.randn_like(y)
    (gradient,) = torch.autograd.grad(y, x, seed)
    with torch.no_grad():
        assert torch.equal(y, function(x))
        slope = (function(x + step * direction) - function(x - step * direction)) / (2 * step)
    got, expected = (gradient * direction).flatten(1).sum(1), (seed * slope).flatten(1).sum(1)
    assert expected.abs().max() > 1e-2
    assert_matches(got, expected, tolerance)
