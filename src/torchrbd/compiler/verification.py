"""Check a kernel against plain PyTorch on a few samples, before it is trusted on a device."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from torchrbd.compiler.references import Reference
from torchrbd.compiler.runtime.kernel import Unavailable

SAMPLES = 4
_TOLERANCE = {torch.float32: 1e-3, torch.float64: 1e-9}
_ALLOWED_SENSITIVITIES = 50


def verify(
    run: Callable[[Sequence[Tensor]], Sequence[Tensor]],
    reference: Reference,
    inputs: Sequence[Tensor],
) -> None:
    """Raise `Unavailable` unless `run` and `reference` agree.

    The tolerance grows by what a rounding error in the inputs does to the reference, so that an
    ill-conditioned function is not mistaken for a faulty kernel.
    """
    dtype, generator = inputs[0].dtype, torch.Generator().manual_seed(0)
    noises = [torch.randn(x.shape, generator=generator).to(x) for x in inputs]
    jittered = [
        x + x * noise * torch.finfo(dtype).eps for x, noise in zip(inputs, noises, strict=True)
    ]
    for got, expected, nearby in zip(
        run(inputs), reference(*inputs), reference(*jittered), strict=True
    ):
        finite = expected.isfinite() & nearby.isfinite()
        if not finite.any():
            continue
        got, expected, nearby = (x.detach()[finite] for x in (got, expected, nearby))
        allowed = _TOLERANCE[dtype] * expected.abs().max().clamp(min=1e-2)
        allowed = allowed + _ALLOWED_SENSITIVITIES * (nearby - expected).abs().max()
        if not (error := (got - expected).abs().max()) <= allowed:
            raise Unavailable(f"its kernel differs from the torch backend by {float(error):.3g}")
