"""Random configurations."""

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from torchrbd.model.constants import ModelConstants


def sample_configurations(
    constants: ModelConstants,
    batch: tuple[int, ...],
    dtype: torch.dtype,
    device: torch.device,
    generator: torch.Generator | None,
) -> Tensor:
    """`(*batch, nq)`: uniform within the limits, and uniform over rotations."""
    source = device if generator is None else generator.device
    lower, upper = (torch.tensor(x, device=source) for x in _ranges(constants, dtype))
    uniform = torch.rand(*batch, constants.nq, dtype=dtype, device=source, generator=generator)
    q = torch.lerp(lower, upper, uniform).clamp(lower, upper)
    for slot in constants.coordinates.slots.values():
        if slot.joint.nq > 1:
            normal = torch.randn(*batch, 4, dtype=dtype, device=source, generator=generator)
            end = slot.q + slot.joint.nq
            q[..., end - 4 : end] = normal / normal.square().sum(-1, keepdim=True).sqrt()
    return q.to(device)


def _ranges(constants: ModelConstants, dtype: torch.dtype) -> tuple[NDArray[np.floating], ...]:
    """The limits, rounded inwards. Without limits, a full turn or ±1 m."""
    joints = [slot.joint for slot in constants.coordinates.slots.values()]
    reach = np.repeat(
        [np.pi if joint.kind in ("revolute", "continuous") else 1.0 for joint in joints],
        [joint.nq for joint in joints],
    )
    lower, upper = constants.limits["lower_limit"], constants.limits["upper_limit"]
    # Some files spell "no limit" as a huge number, between which float32 could not interpolate.
    has_lower, has_upper = lower > -1e9, upper < 1e9
    lower = np.where(has_lower, lower, np.where(has_upper, upper - 2 * reach, -reach))
    upper = np.where(has_upper, upper, lower + 2 * reach)
    kind: type[np.floating] = np.float32 if dtype == torch.float32 else np.float64
    low, high = lower.astype(kind), upper.astype(kind)
    return (
        np.where(low < lower, np.nextafter(low, high), low),
        np.where(high > upper, np.nextafter(high, low), high),
    )
