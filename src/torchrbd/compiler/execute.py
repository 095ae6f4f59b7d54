"""Choose how a program runs: as a kernel, as plain PyTorch, or as part of a larger trace."""

from collections.abc import Sequence

import torch
from torch import Tensor

from torchrbd import torch_internals
from torchrbd.compiler.codegen import llvm
from torchrbd.compiler.graph import Shape
from torchrbd.compiler.launch import launch, report
from torchrbd.compiler.operation import call
from torchrbd.compiler.program import TARGETS, TOO_LARGE, Program
from torchrbd.compiler.references import Reference
from torchrbd.compiler.tracing.symbolic import active_recording
from torchrbd.compiler.tracing.trace import inline
from torchrbd.compiler.watchers import is_concrete, is_tracked
from torchrbd.errors import ArgumentError, ArgumentTypeError


def execute(
    program: Program,
    tensors: Sequence[Tensor],
    backend: str,
    out: Tensor | None = None,
    reference: Reference | None = None,
) -> Sequence[Tensor]:
    """Check the arguments and run.

    `out` receives the result of a program that has only one. `reference` is used in place of the
    program's own.
    """
    if out is None and backend != "torch" and (again := program.repeats.run(tensors)) is not None:
        return again
    concrete = is_concrete(tensors)
    if not concrete and (recording := active_recording()):
        results: Sequence[Tensor] = inline(recording, program.graph(), program.signature, tensors)
        return results if out is None else _copied(results[0], out)
    batch, strict = program.signature.check(tensors), backend == "fused"
    if backend == "torch" or not can_fuse(program, tensors[0], strict):
        results = (reference or program.reference)(*tensors)
    elif not concrete or is_tracked(tensors):
        results = call(program, strict, tensors)
    elif out is None:
        return launch(program, tensors, batch, strict)
    else:
        _check_out(out, batch + program.result_shapes[0], tensors[0])
        direct = _is_writable_directly(out, tensors)
        results = launch(program, tensors, batch, strict, out if direct else None)
        if direct:
            torch.autograd.graph.increment_version(out)
            return results
    return results if out is None else _copied(results[0], out)


def has_kernels(name: str, device: torch.device, strict: bool) -> bool:
    """Whether any kernel can run on a device, with the packages that are installed."""
    if device.type not in TARGETS:
        if strict:
            report(name, f"it has no kernels for the device {device}", strict)
        return False
    if reason := llvm.obstacle() or torch_internals.lack_of(*torch_internals.TRACER):
        report(name, reason, strict)
    return not reason


def can_fuse(program: Program, like: Tensor, strict: bool) -> bool:
    device = like.device
    if not has_kernels(program.name, device, strict):
        return False
    if torch.compiler.is_exporting() or torch_internals.is_jit_tracing():
        reason, expected = "an exported program could not find its kernels", True
    elif program.listing is None:
        reason, expected = TOO_LARGE, False
    elif program.obstacles and (like.dtype, device) in program.obstacles:
        reason, expected = program.obstacles[like.dtype, device], False
    else:
        return True
    if strict or not expected:
        report(program.name, reason, strict)
    return False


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
