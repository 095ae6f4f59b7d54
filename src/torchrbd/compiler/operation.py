"""A program as a PyTorch operation: autograd of any order, `torch.func` and tracing.

`Fused` carries the rules for derivatives and `vmap`. Where PyTorch traces, its forward pass is the
custom operation `torchrbd::fused`, which alone would give zeros under `jvp`.
"""

import ast
from collections.abc import Sequence
from functools import cache
from typing import Any

import torch
from torch import Tensor

from torchrbd import torch_internals
from torchrbd.compiler.graph import Shape
from torchrbd.compiler.launch import launch
from torchrbd.compiler.program import Program
from torchrbd.compiler.watchers import is_concrete, is_tracked, is_transformed
from torchrbd.errors import BackendError

_PROGRAMS: dict[str, Program] = {}
"""Programs that a traced graph has named. The graph may run at any later time, so they stay."""
_parse = cache(ast.literal_eval)


def call(program: Program, strict: bool, tensors: Sequence[Tensor]) -> Sequence[Tensor]:
    """Run a program under whatever PyTorch is doing."""
    if any(map(torch_internals.is_legacy_batched, tensors)):
        return _call_under_legacy_vmap(program, strict, tensors)
    if not is_tracked(tensors):
        return Fused.forward(program, strict, *tensors)
    involves_func = is_transformed() or any(map(torch_internals.is_transform_tensor, tensors))
    apply: Any = Fused.apply if involves_func else _apply_plainly
    results: Sequence[Tensor] = apply(program, strict, *tensors)
    return results


class Fused(torch.autograd.Function):
    """Only the inputs are saved: a derivative kernel recomputes what it needs."""

    @staticmethod
    def forward(program: Program, strict: bool, *tensors: Tensor) -> tuple[Tensor, ...]:
        if (results := program.repeats.run(tensors)) is not None:
            return tuple(results)
        if is_concrete(tensors):
            return tuple(launch(program, tensors, program.signature.check(tensors), strict))
        return tuple(fused(register(program), strict, list(tensors)))

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Any) -> None:
        ctx.program, ctx.strict, *tensors = inputs
        ctx.save_for_backward(*tensors)
        ctx.save_for_forward(*tensors)
        ctx.set_materialize_grads(False)

    @staticmethod
    def backward(ctx: Any, *seeds: Tensor | None) -> tuple[Tensor | None, ...]:
        return None, None, *_pull_back(ctx, ctx.needs_input_grad[2:], seeds)

    @staticmethod
    def jvp(ctx: Any, *tangents: Tensor | None) -> Sequence[Tensor]:
        given = {k: tangent for k, tangent in enumerate(tangents[2:]) if tangent is not None}
        derivative = ctx.program.derivative(("jvp", tuple(given), ()))
        return tuple(call(derivative, ctx.strict, [*ctx.saved_tensors, *given.values()]))

    @staticmethod
    def vmap(
        info: Any, dims: Sequence[int | None], program: Program, strict: bool, *tensors: Tensor
    ) -> Any:
        results = call(program, strict, _mapped_first(program, tensors, dims[2:]))
        return tuple(results), (0,) * len(results)


# `Fused.apply` only inspects the signature, for longer than a small kernel takes, and serves
# `torch.func`, before it calls this.
_apply_plainly = super(torch.autograd.Function, Fused).apply


def _pull_back(
    ctx: Any, needed: Sequence[bool], seeds: Sequence[Tensor | None]
) -> list[Tensor | None]:
    inputs, wanted = ctx.saved_tensors, tuple(k for k, need in enumerate(needed) if need)
    given = {k: seed for k, seed in enumerate(seeds) if seed is not None}
    gradients: list[Tensor | None] = [None] * len(inputs)
    if given and wanted:
        derivative = ctx.program.derivative(("vjp", wanted, tuple(given)))
        for k, gradient in zip(
            wanted, call(derivative, ctx.strict, [*inputs, *given.values()]), strict=True
        ):
            gradients[k] = gradient.sum_to_size(inputs[k].shape)
    return gradients


def _mapped_first(
    program: Program, tensors: Sequence[Tensor], dims: Sequence[int | None]
) -> list[Tensor]:
    """Make a mapped dimension one more batch dimension, ahead of all the others."""
    ranks = [
        x.dim() - len(shape) - (dim is not None)
        for x, shape, dim in zip(tensors, program.signature.shapes, dims, strict=True)
    ]
    return [
        x if dim is None else x.movedim(dim, 0)[(slice(None), *[None] * (max(ranks) - rank))]
        for x, dim, rank in zip(tensors, dims, ranks, strict=True)
    ]


def _call_under_legacy_vmap(
    program: Program, strict: bool, tensors: Sequence[Tensor]
) -> list[Tensor]:
    """`is_grads_batched=True` and `vectorize=True` use an older vmap, which takes no rule."""
    enter, leave = torch_internals.enter_legacy_vmap, torch_internals.leave_legacy_vmap
    level = max(enter() - 1, 1)
    leave()
    dims = [0 if torch_internals.is_legacy_batched(x) else None for x in tensors]
    bare = [
        x if dim is None else torch_internals.remove_batch_dim(x, level, 1, 0)
        for x, dim in zip(tensors, dims, strict=True)
    ]
    if any(map(torch_internals.is_legacy_batched, bare)):
        raise BackendError("Batched gradients of autograd do not nest here; use torch.func.vmap.")
    results = call(program, strict, _mapped_first(program, bare, dims))
    return [torch_internals.add_batch_dim(y, 0, level) for y in results]


def register(program: Program) -> str:
    """The key by which `fused` finds a program."""
    _PROGRAMS[program.root.key] = program.root
    return program.key


def _find(key: str) -> Program:
    """A graph from PyTorch's disk cache may name a derivative that this process never traced."""
    root, *recipes = key.split("/")
    if root not in _PROGRAMS:
        raise BackendError(
            "This graph calls a kernel of another process. Trace it again here, or under "
            "rbd.backend('torch') to make it self-contained."
        )
    program = _PROGRAMS[root]
    for recipe in recipes:
        program = program.derivative(_parse(recipe))
    return program


@torch.library.custom_op("torchrbd::fused", mutates_args=())
def fused(key: str, strict: bool, tensors: list[Tensor]) -> list[Tensor]:
    program = _find(key)
    program.guard()
    return launch(program, tensors, program.signature.check(tensors), strict)


@fused.register_fake
def _(key: str, strict: bool, tensors: list[Tensor]) -> list[Tensor]:
    program = _find(key)
    batch: Shape = program.signature.check(tensors)
    return [tensors[0].new_empty(batch + shape) for shape in program.result_shapes]


def _save(ctx: Any, inputs: tuple[str, bool, list[Tensor]], output: Any) -> None:
    ctx.program, ctx.strict = _find(inputs[0]), inputs[1]
    ctx.save_for_backward(*inputs[2])


fused.register_autograd(
    lambda ctx, seeds: (None, None, _pull_back(ctx, ctx.needs_input_grad[2], seeds)),
    setup_context=_save,
)
