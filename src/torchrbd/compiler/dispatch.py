"""How a call of a program runs: as a kernel, as plain PyTorch, or as part of a larger trace.

`Fused` carries a kernel's rules for derivatives and `vmap`. Where PyTorch traces, its forward pass
is the custom operation `torchrbd::fused`, which alone would give zeros under `jvp`.
"""

import ast
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

import torch
from torch import Tensor

from torchrbd import torch_internals
from torchrbd.compiler.codegen import llvm
from torchrbd.compiler.launch_cache import Launch
from torchrbd.compiler.listing import Shape
from torchrbd.compiler.program import Program
from torchrbd.compiler.runnable import TARGETS, report
from torchrbd.compiler.tracing.symbolic import active_recording
from torchrbd.compiler.tracing.trace import inline
from torchrbd.errors import ArgumentError, ArgumentTypeError, BackendError
from torchrbd.torch_modes import is_concrete, is_plain, is_tracked, is_transformed

_PROGRAMS: dict[str, Program] = {}
"""Programs that a traced graph has named. The graph may run at any later time, so they stay."""
_parse = cache(ast.literal_eval)


def repeat(program: Program, tensors: Sequence[Any], backend: str) -> Sequence[Tensor] | None:
    """The results of a call that is like an earlier one, or None. The arguments need no check."""
    if backend == "torch" or not (launch := program.launches.find(tensors)):
        return None
    return relaunch(program, launch, tensors, backend)


def relaunch(
    program: Program, launch: Launch, tensors: Sequence[Tensor], backend: str
) -> Sequence[Tensor] | None:
    """`repeat`, for a caller that has already found a launch that fits the tensors."""
    if launch.trainable and torch.is_grad_enabled():
        return _apply_plainly(program, backend, launch, *tensors)
    return launch.run(tensors)


def dispatch(
    program: Program,
    tensors: Sequence[Tensor],
    backend: str,
    out: Tensor | None = None,
    reference: Callable[..., Sequence[Tensor]] | None = None,
) -> Sequence[Tensor]:
    """Check the arguments and run.

    `out` receives the result of a program that has only one. `reference` is used in place of the
    program's own.
    """
    if out is None and (repeated := repeat(program, tensors, backend)):
        return repeated
    concrete = is_concrete(tensors)
    if not concrete and (recording := active_recording()):
        if torch_internals.is_only_in_vmap() and any(map(torch_internals.is_batched, tensors)):
            return _inlined_under_vmap(program, backend, tensors, out)
        results: Sequence[Tensor] = inline(recording, program.graph(), program.signature, tensors)
        return results if out is None else _copied(results[0], out)
    batch = program.signature.check(tensors)
    # A derivative falls back later, in `run`: its reference needs the tensors that `Fused` unwraps.
    if program.root is program and (
        backend == "torch"
        or not has_kernels(program.name, tensors[0].device, backend)
        or not can_fuse(program, tensors[0], backend)
    ):
        results = (reference or program.reference)(*tensors)
    elif out is None and any(map(torch_internals.is_legacy_batched, tensors)):
        results = _under_legacy_vmap(program, backend, tensors)
    elif is_tracked(tensors):
        in_func = is_transformed() or any(map(torch_internals.is_transform_tensor, tensors))
        apply: Any = Fused.apply if in_func else _apply_plainly
        results = apply(program, backend, None, *tensors)
    elif out is not None and concrete and _is_writable_directly(out, tensors):
        _check_out(out, batch + program.result_shapes[0], tensors[0])
        results = program.run(tensors, backend, out, batch)
        torch.autograd.graph.increment_version(out)
        return results
    elif concrete:
        results = program.run(tensors, backend, None, batch)
    else:
        results = fused(register(program), backend, list(tensors))
    return results if out is None else _copied(results[0], out)


def has_kernels(name: str, device: torch.device, backend: str) -> bool:
    """Whether any kernel can run here and now. Only a surprising reason gets a warning."""
    if device.type not in TARGETS:
        reason, is_expected = f"it has no kernels for the device {device}", True
    elif torch.compiler.is_exporting() or torch_internals.is_jit_tracing():
        reason, is_expected = "an exported program could not find its kernels", True
    elif lack := llvm.obstacle() or torch_internals.lack_of(*torch_internals.TRACER):
        reason, is_expected = lack, False
    else:
        return True
    if backend == "fused" or not is_expected:
        report(name, reason, backend)
    return False


def can_fuse(program: Program, like: Tensor, backend: str) -> bool:
    """Whether a program is small enough, and its kernel is not known to fail."""
    failed = program.obstacles and program.obstacles.get((like.dtype, like.device))
    reason = failed if program.listing else program.too_large
    if reason:
        report(program.name, reason, backend)
    return not reason


def _copied(result: Tensor, out: Tensor) -> list[Tensor]:
    _check_out(out, tuple(result.shape), result)
    if result.requires_grad:
        raise ArgumentError("out= passes on no gradient, but an input requires one. Leave it out.")
    return [out.copy_(result)]


def _check_out(out: Tensor, shape: Shape, like: Tensor) -> None:
    if out.dtype != like.dtype:
        raise ArgumentTypeError(f"out has dtype {out.dtype}; expected {like.dtype}.")
    if out.device != like.device:
        raise ArgumentError(f"out is on device {out.device}; expected {like.device}.")
    if out.shape != shape:
        raise ArgumentError(f"out has shape {tuple(out.shape)}; expected {shape}.")
    if out.requires_grad and torch.is_grad_enabled():
        raise ArgumentError("out= passes on no gradient, but out requires one. Leave it out.")


def _is_writable_directly(out: Tensor, tensors: Sequence[Tensor]) -> bool:
    if not (is_concrete([out]) and out.layout is torch.strided and out.is_contiguous()):
        return False
    start = out.data_ptr()
    if not start or out.is_neg() or (out.is_inference() and not torch.is_inference_mode_enabled()):
        return False
    storages = (x.untyped_storage() for x in tensors)
    return not any(s.data_ptr() - out.nbytes < start < s.data_ptr() + s.nbytes() for s in storages)


class Fused(torch.autograd.Function):
    """Saves the inputs, and any answer of a solver. A derivative kernel recomputes the rest."""

    @staticmethod
    def forward(
        program: Program, backend: str, launch: Launch | None, *tensors: Tensor
    ) -> tuple[Tensor, ...]:
        if launch or is_concrete(tensors):
            return tuple((launch and launch.run(tensors)) or program.run(tensors, backend))
        return tuple(fused(register(program), backend, list(tensors)))

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Any) -> None:
        ctx.program, ctx.backend, tensors = inputs[0], inputs[1], inputs[3:]
        # What a rollout made in inference mode cannot be saved as it is.
        saved = [x.clone() if x.is_inference() else x for x in tensors]
        if (solved := ctx.program.solved) and is_plain(output):
            saved += [output[k].clone() for k in solved.kept]  # the caller may edit a result
        ctx.save_for_backward(*saved)
        ctx.save_for_forward(*tensors)
        ctx.set_materialize_grads(False)

    @staticmethod
    def backward(ctx: Any, *seeds: Tensor | None) -> tuple[Tensor | None, ...]:
        return None, None, None, *_pull_back(ctx, ctx.needs_input_grad[3:], seeds)

    @staticmethod
    def jvp(ctx: Any, *tangents: Tensor | None) -> Sequence[Tensor]:
        given = {k: tangent for k, tangent in enumerate(tangents[3:]) if tangent is not None}
        derivative = ctx.program.derivative(("jvp", tuple(given), ()))
        return tuple(dispatch(derivative, [*ctx.saved_tensors, *given.values()], ctx.backend))

    @staticmethod
    def vmap(info: Any, dims: Sequence[int | None], *inputs: Any) -> Any:
        program, backend, _, *tensors = inputs
        results = _mapped(program, backend, tensors, dims[3:])
        return tuple(results), (0,) * len(results)


# What `Fused.apply` ends in. Before that it serves `torch.func`, and inspects the signature of
# `forward`, which takes longer than a small kernel does.
_apply_plainly: Callable[..., Sequence[Tensor]] = super(torch.autograd.Function, Fused).apply


def _pull_back(
    ctx: Any, needed: Sequence[bool], seeds: Sequence[Tensor | None]
) -> list[Tensor | None]:
    inputs, wanted = ctx.saved_tensors, tuple(k for k, need in enumerate(needed) if need)
    given = {k: seed for k, seed in enumerate(seeds) if seed is not None}
    gradients: list[Tensor | None] = [None] * len(needed)
    if given and wanted:
        # Kept results have no autograd graph, so they serve first derivatives only.
        if len(inputs) > len(needed) and not torch.is_grad_enabled() and is_plain(inputs):
            program = ctx.program.solved
        else:
            program, inputs = ctx.program, inputs[: len(needed)]
        shared = program.arrays and program.shared(inputs)
        derivative = program.derivative(("vjp", wanted, tuple(given)), shared)
        results = dispatch(derivative, [*inputs, *given.values()], ctx.backend)
        for k, y in zip(wanted, results, strict=True):
            gradients[k] = y if y.shape == (shape := inputs[k].shape) else y.sum_to_size(shape)
    return gradients


def _mapped(
    program: Program, backend: str, tensors: Sequence[Tensor], dims: Sequence[int | None]
) -> Sequence[Tensor]:
    """Make a mapped dimension one more batch dimension, ahead of all the others."""
    if program.summed:  # each of its entries needs a sum of its own
        pairs = list(zip(tensors, dims, strict=True))
        size = next(x.shape[dim] for x, dim in pairs if dim is not None)
        entries = (
            [x if dim is None else x.select(dim, k) for x, dim in pairs] for k in range(size)
        )
        results = (dispatch(program, entry, backend) for entry in entries)
        return [torch.stack(ys) for ys in zip(*results, strict=True)]
    ranks = [
        x.dim() - len(shape) - (dim is not None)
        for x, shape, dim in zip(tensors, program.signature.shapes, dims, strict=True)
    ]
    moved = [
        x if dim is None else x.movedim(dim, 0)[(slice(None), *[None] * (max(ranks) - rank))]
        for x, dim, rank in zip(tensors, dims, ranks, strict=True)
    ]
    return dispatch(program, moved, backend)


def _inlined_under_vmap(
    program: Program, backend: str, tensors: Sequence[Tensor], out: Tensor | None
) -> Sequence[Tensor]:
    level = max(map(torch_internals.transform_level, tensors))
    bare, dims = zip(*(torch_internals.unwrap_batched(x, level) for x in tensors), strict=True)
    ys = [torch_internals.wrap_batched(y, 0, level) for y in _mapped(program, backend, bare, dims)]
    return ys if out is None else _copied(ys[0], out)


def _under_legacy_vmap(program: Program, backend: str, tensors: Sequence[Tensor]) -> list[Tensor]:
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
    results = _mapped(program, backend, bare, dims)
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
        program = program.derivative(*_parse(recipe))
    return program


@torch.library.custom_op("torchrbd::fused", mutates_args=())
def fused(key: str, backend: str, tensors: list[Tensor]) -> list[Tensor]:
    program = _find(key)
    program.guard()
    launch = program.launches.find(tensors)
    return (launch and launch.run(tensors)) or program.run(tensors, backend)


@fused.register_fake
def _(key: str, backend: str, tensors: list[Tensor]) -> list[Tensor]:
    program = _find(key)
    return program.allocate(tensors[0], program.signature.check(tensors))


def _save(ctx: Any, inputs: tuple[str, str, list[Tensor]], output: Any) -> None:
    ctx.program, ctx.backend = _find(inputs[0]), inputs[1]
    ctx.save_for_backward(*inputs[2])


fused.register_autograd(
    lambda ctx, seeds: (None, None, _pull_back(ctx, ctx.needs_input_grad[2], seeds)),
    setup_context=_save,
)
