"""Derivatives of a PyTorch function by autograd: what stands in for a derivative kernel."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from torchrbd.compiler.signature import Signature

Reference = Callable[..., Sequence[Tensor]]
"""A program in plain PyTorch. It takes and returns batch-first tensors, and broadcasts."""


def vjp_reference(
    function: Reference, signature: Signature, wanted: Sequence[int], seeded: Sequence[int]
) -> Reference:
    """`signature` covers the function's inputs and then the cotangents."""

    def pull_back(*tensors: Tensor) -> Sequence[Tensor]:
        with torch.inference_mode(False), torch.enable_grad():
            tracked = _tracked(signature, tensors, wanted)
            inputs, seeds = tracked[: -len(seeded)], tracked[-len(seeded) :]
            outputs = function(*inputs)
            return _gradients([outputs[k] for k in seeded], [inputs[k] for k in wanted], seeds)

    return pull_back


def jvp_reference(function: Reference, signature: Signature, moved: Sequence[int]) -> Reference:
    """`signature` covers the function's inputs and then the tangents."""

    def push_forward(*tensors: Tensor) -> Sequence[Tensor]:
        with torch.inference_mode(False), torch.enable_grad():
            tracked = _tracked(signature, tensors, moved)
            inputs, tangents = tracked[: -len(moved)], tracked[-len(moved) :]
            outputs = function(*inputs)
            # Forward mode does not nest, so transpose the pullback, which is linear in its seeds.
            seeds = [torch.zeros_like(output, requires_grad=True) for output in outputs]
            return _gradients(
                _gradients(outputs, [inputs[k] for k in moved], seeds), seeds, tangents
            )

    return push_forward


def _tracked(
    signature: Signature, tensors: Sequence[Tensor], chosen: Sequence[int]
) -> list[Tensor]:
    """Each argument with a row for every sample, and the chosen ones tracked by autograd."""
    batch, tracked = signature.check(tensors), []
    for k, x in enumerate(tensors):
        x = x.clone() if x.is_inference() else x
        if k in chosen and not x.requires_grad:
            x = x.detach().requires_grad_()
        tracked.append(x.expand((*batch, *signature.shapes[k])))
    return tracked


def _gradients(
    outputs: Sequence[Tensor], inputs: Sequence[Tensor], seeds: Sequence[Tensor]
) -> Sequence[Tensor]:
    varying = [k for k, output in enumerate(outputs) if output.requires_grad]
    if not varying:
        return [torch.zeros_like(x) for x in inputs]
    chosen, weights = [outputs[k] for k in varying], [seeds[k] for k in varying]
    return torch.autograd.grad(chosen, inputs, weights, create_graph=True, materialize_grads=True)
