"""Terrains for `sim.load`. Lengths are in m, and the ground at the origin is near z = 0.

A tensor `(...)` in place of a `Scalar` gives each environment its own terrain, and is read only
once. The results are obstacles of `torchrbd.collision`, so `collision.World` combines them and the
viewer shows them.
"""

import math
from numbers import Integral, Real

import torch
from torch import Tensor
from torch.nn import functional

from torchrbd.algorithms.collision.fields import MAX_ENTRIES
from torchrbd.collision import Boxes, HeightField, World
from torchrbd.errors import ArgumentError
from torchrbd.sim.ground import Scalar

__all__ = ["flat", "rough", "slope", "stairs"]


def flat() -> World:
    """Nothing but the floor."""
    return World()


def slope(
    gradient: Scalar, *, size: float = 20.0, platform: float = 2.0, spacing: float = 0.25
) -> HeightField:
    """A square that rises in all four directions from a level `platform` in its middle.

    `gradient` is the rise per metre, and is negative for a hill.
    """
    x = _coordinates(size, spacing).abs()
    beyond = (torch.maximum(x[:, None], x) - _length("platform", platform, 0) / 2).relu()
    return _centred(_tensor(gradient)[..., None, None] * beyond, spacing)


def stairs(
    rise: Scalar, run: Scalar = 0.3, *, count: int = 10, width: float = 4.0, start: float = 1.0
) -> Boxes:
    """`count` steps that lead up along x from `start`. The top one goes on for 2 m more."""
    if not isinstance(count, Integral) or count < 1:
        raise ArgumentError(f"count must be a whole number from 1 up, not {count!r}.")
    for name, value in (("rise", rise), ("run", run)):
        if not (_tensor(value) >= 0).all():
            raise ArgumentError(f"{name} must not be negative. To walk down, start at the top.")
    number = torch.arange(count, dtype=torch.float64)
    top, front = torch.broadcast_tensors(
        _tensor(rise)[..., None] * (number + 1), start + _tensor(run)[..., None] * number
    )
    length = _tensor(run)[..., None] + 2.0 * (number == count - 1) + 0 * top
    pose = torch.eye(4, dtype=torch.float64).repeat(*top.shape, 1, 1)
    pose[..., 0, 3], pose[..., 2, 3] = front + length / 2, top / 2
    return Boxes(
        pose, torch.stack([length, torch.full_like(top, _length("width", width)), top], -1)
    )


def rough(
    height: Scalar,
    *,
    size: float = 20.0,
    wavelength: float = 0.4,
    spacing: float = 0.1,
    generator: torch.Generator | None = None,
) -> HeightField:
    """A square of random bumps between z = `-height / 2` and `height / 2`, `wavelength` apart."""
    heights, nodes = _tensor(height), len(_coordinates(size, spacing))
    coarse = min(round(2 * size / _length("wavelength", wavelength)) + 2, nodes)
    noise = torch.rand(heights.numel(), 1, coarse, coarse, generator=generator, dtype=torch.float64)
    bumps = functional.interpolate(noise - 0.5, nodes, mode="bilinear", align_corners=True)
    return _centred(heights[..., None, None] * bumps.reshape(*heights.shape, nodes, nodes), spacing)


def _tensor(value: Scalar) -> Tensor:
    return torch.as_tensor(value, dtype=torch.float64, device="cpu")


def _length(name: str, value: float, least: float = 1e-6) -> float:
    if not isinstance(value, Real) or not least <= value < math.inf:
        raise ArgumentError(f"{name} must be a positive number of metres, not {value!r}.")
    return float(value)


def _coordinates(size: float, spacing: float) -> Tensor:
    half = math.ceil(_length("size", size) / _length("spacing", spacing) / 2)
    if (2 * half + 1) ** 2 > MAX_ENTRIES:
        raise ArgumentError(
            f"size and spacing give more than the limit of {MAX_ENTRIES:,} heights."
        )
    return spacing * torch.arange(-half, half + 1, dtype=torch.float64)


def _centred(heights: Tensor, spacing: float) -> HeightField:
    pose = torch.eye(4, dtype=torch.float64)
    pose[:2, 3] = -spacing * (heights.shape[-1] - 1) / 2
    return HeightField(heights, spacing, pose)
