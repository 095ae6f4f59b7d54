"""Run a program on real tensors with no autograd: its kernel, or failing that plain PyTorch."""

from collections.abc import Sequence

import torch
from torch import Tensor

from torchrbd.compiler.graph import Shape
from torchrbd.compiler.program import Program
from torchrbd.errors import BackendError, BackendWarning, Unavailable, warn

_reported: set[str] = set()


def launch(
    program: Program,
    tensors: Sequence[Tensor],
    batch: Shape,
    strict: bool,
    out: Tensor | None = None,
) -> list[Tensor]:
    try:
        return program.run(tensors, batch, out)
    except Unavailable as error:
        report(program.name, str(error), strict)
    results = program.reference(*(x.detach() for x in tensors))
    if out is not None:
        return [out.copy_(results[0])]
    return [y.detach().clone(memory_format=torch.contiguous_format) for y in results]


def report(name: str, reason: str, strict: bool) -> None:
    """Raise if the fused backend was demanded; otherwise warn, once for each reason."""
    if strict:
        raise BackendError(f"The fused backend cannot run {name}: {reason}.") from None
    if reason not in _reported:
        _reported.add(reason)
        warn(f"The slower torch backend runs {name}: {reason}.", BackendWarning)
