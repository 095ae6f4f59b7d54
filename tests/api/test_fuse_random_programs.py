"""Seeded programs with views, in-place edits and changing captures, against eager PyTorch."""

import random
import types

import pytest
import torch

import torchrbd as rbd

# Each takes and gives 2×2 tensors. Those that autograd must keep a copy for make one.
VIEWS = ("{a}.T", "{a}.detach()", "{a}.data", "{a}.flatten().view(2, 2)", "{a}.contiguous()")
VIEWS += ("{a}.reshape(4).unflatten(0, (2, 2))", "{a}[None][0]", "{a}.flip(0)", "{a}.clone()")
VALUES = ("{a} + {b}", "{a}.clone() * {b}.clone()", "{a}.clone().sin()", "{a}.clone() @ outside.w")
VALUES += ("{a} * outside.gain", "{a} - table['shift']", "{a}[:, order]", "torch.zeros_like({a})")
VALUES += ("torch.where({a} > 0.123, {b}, {a})", "-{a}", "{a}.to(torch.float64, copy=True)")
EDITS = ("{a}.add_({b}.clone())", "{a}[0] = {b}[1].clone()", "{a}.mul_(outside.gain)")
EDITS += ("{a}.diagonal().zero_()", "{a}[:, 1] += table['shift']", "{a}.copy_({b} + 1)")


def random_program(generator):
    lines, count = ["def function(x):", "t0, t1 = x * 2, x.T + 1"], 2
    for _ in range(14):
        a, b = (f"t{generator.randrange(max(count - 4, 0), count)}" for _ in range(2))
        kind = generator.choice([VIEWS, VALUES, EDITS])
        line = generator.choice(kind).format(a=a, b=b)
        if kind is not EDITS:
            line, count = f"t{count} = {line}", count + 1
        is_unseen = kind is not VIEWS and generator.random() < 0.2
        lines.append(f"with torch.no_grad(): {line}" if is_unseen else line)
    return "\n    ".join(
        [*lines, f"return torch.stack([{', '.join(f't{k}' for k in range(count))}])"]
    )


@pytest.mark.parametrize("seed", range(60))
def test_values_and_gradients_are_pytorchs(seed):
    generator = random.Random(seed)
    outside = types.SimpleNamespace(gain=0.5, w=torch.randn(2, 2).double().requires_grad_())
    table, order = {"shift": 1.0}, torch.tensor([1, 0])
    scope = {"torch": torch, "outside": outside, "table": table, "order": order}
    exec(text := random_program(generator), scope)
    function, fused = scope["function"], rbd.fuse(scope["function"])
    changes = [
        lambda: setattr(outside, "gain", generator.random()),
        lambda: setattr(outside, "w", torch.randn(2, 2).double().requires_grad_()),
        lambda: outside.w.data.mul_(2),
        lambda: table.update(shift=torch.randn(()).double()),
        lambda: order.copy_(order.flip(0)),
    ]
    for change in (int, *generator.sample(changes, 2)):
        change()
        x, results = torch.randn(3, 2, 2, dtype=torch.float64, requires_grad=True), []
        for y in (fused(x), torch.stack([function(row) for row in x])):
            loss = y.square().sum() + 0 * outside.w.sum()
            results.append((y, torch.autograd.grad(loss, (x, outside.w), materialize_grads=True)))
        torch.testing.assert_close(*results, msg=lambda message: f"{message}\n{text}")
