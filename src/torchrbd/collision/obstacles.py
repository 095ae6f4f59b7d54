"""The kinds of obstacle. Lengths are in m, and poses are 4×4 transforms in the world.

Values may be tensors, NumPy arrays, lists or numbers. Leading dimensions give each environment its
own, and broadcast against those of `q`. A tensor is kept by reference, is read at every query and
receives gradients. All else is copied. Values are checked once, when the obstacle is made.
"""

import math
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor

from torchrbd.algorithms.collision.fields import MAX_ENTRIES
from torchrbd.api.toolkit import Shape, as_tensor
from torchrbd.collision.batched import Batched
from torchrbd.errors import ArgumentError, ArgumentTypeError
from torchrbd.torch_modes import is_plain

Values = Any
"""A tensor, a NumPy array, nested lists or a number."""

MAX_OBSTACLES = 100_000
_RIGID = 1e-3
"""Enough for a rotation that was typed with four digits."""
_WHOLE_AXES = {"pose": 2, "size": 1, "center": 1}
"""These last axes do not broadcast: a lone number there is a mistake."""


def _shown(name: str, doc: str) -> property:
    return property(lambda obstacle: obstacle._replaced[name], doc=doc)


class Obstacle(Batched):
    """What all kinds share."""

    def _keep(self, **given: tuple[Values, Shape]) -> None:
        """The first value is a tensor. Arrays, lists and numbers go to its device."""
        self._shapes, self._replaced = {name: shape for name, (_, shape) in given.items()}, {}
        device = next(iter(given.values()))[0].device
        for name, (value, shape) in given.items():
            label = f"{type(self).__name__}.{name}"
            x = _spread(label, _tensor(label, value), shape, _WHOLE_AXES.get(name, 0))
            if not torch.compiler.is_dynamo_compiling() and is_plain([x]):
                _check_values(name, label, x.detach())
            is_shared = isinstance(value, Tensor)
            self._replaced[name] = x if is_shared else x.to(device).contiguous()
        self._batch()

    @property
    def enabled(self) -> Tensor:
        """A copy as booleans: False where an obstacle is switched off."""
        return self._replaced["enabled"] > 0

    def __repr__(self) -> str:
        name, shape = next(iter(self._shapes.items()))
        return f"<{type(self).__name__}: {name} {(*self._batch(), *shape)}>"


class Solids(Obstacle):
    """Any number `n` of one kind. A size may be given once for all of them."""

    def __init__(self, enabled: Values, **given: tuple[Values, Shape]) -> None:
        (name, (value, shape)), *_ = given.items()
        place = _tensor(f"{type(self).__name__}.{name}", value)
        place = place.reshape(0, *shape) if place.shape == (0,) else place  # from an empty list
        count = place.shape[-len(shape) - 1] if place.dim() > len(shape) else 1
        if count > MAX_OBSTACLES:
            raise ArgumentError(
                f"{count:,} obstacles are more than the limit of {MAX_OBSTACLES:,}."
            )
        given |= {name: (place, shape), "enabled": (_or_all(enabled, place, count), ())}
        self._keep(**{name: (x, (count, *shape)) for name, (x, shape) in given.items()})

    def __len__(self) -> int:
        return self._shapes["enabled"][0]


class Boxes(Solids):
    """Boxes centred on `pose (..., n, 4, 4)`, with whole edges `size (..., n, 3)`.

    `enabled (..., n)` holds booleans, and switches obstacles off where it is False.
    """

    pose = _shown("pose", "`(..., n, 4, 4)`.")
    size = _shown("size", "`(..., n, 3)`.")

    def __init__(self, pose: Values, size: Values, enabled: Values = None) -> None:
        super().__init__(enabled, pose=(pose, (4, 4)), size=(size, (3,)))


class Spheres(Solids):
    """Spheres with a `center (..., n, 3)` and a `radius (..., n)`. See `Boxes` for `enabled`."""

    center = _shown("center", "`(..., n, 3)`.")
    radius = _shown("radius", "`(..., n)`.")

    def __init__(self, center: Values, radius: Values, enabled: Values = None) -> None:
        super().__init__(enabled, center=(center, (3,)), radius=(radius, ()))


class _AlongZ(Solids):
    pose = _shown("pose", "`(..., n, 4, 4)`.")
    radius = _shown("radius", "`(..., n)`.")
    length = _shown("length", "`(..., n)`.")

    def __init__(
        self, pose: Values, radius: Values, length: Values, enabled: Values = None
    ) -> None:
        super().__init__(enabled, pose=(pose, (4, 4)), radius=(radius, ()), length=(length, ()))


class Cylinders(_AlongZ):
    """Cylinders centred on `pose (..., n, 4, 4)` and along its z axis.

    `radius` and the whole `length` are `(..., n)`. See `Boxes` for `enabled`.
    """


class Capsules(_AlongZ):
    """Like `Cylinders`, with a half sphere on each end, which `length` does not count."""


class Table(Obstacle):
    """Values at evenly spaced points."""

    _axes: ClassVar[int]
    spacing = _shown("spacing", "The distance between entries, along each axis.")
    pose = _shown("pose", "`(..., 4, 4)`: the frame in which the first entry is at the origin.")

    def __init__(
        self, name: str, table: Values, spacing: Values, pose: Values, enabled: Values, **more: Any
    ) -> None:
        table = _tensor(label := f"{type(self).__name__}.{name}", table)
        shape = tuple(table.shape[-self._axes :])
        if table.dim() < self._axes or min(shape) < 2 or math.prod(shape) > MAX_ENTRIES:
            raise ArgumentError(
                f"{label} has shape {tuple(table.shape)}; expected {self._axes} last axes of at "
                f"least 2 entries each, and at most {MAX_ENTRIES:,} together."
            )
        self._keep(
            **{name: (table, shape)},
            spacing=(spacing, (self._axes,)),
            pose=(torch.eye(4, device=table.device) if pose is None else pose, (4, 4)),
            **{key: (table.new_zeros(y) if x is None else x, y) for key, (x, y) in more.items()},
            enabled=(_or_all(enabled, table), ()),
        )


class HeightField(Table):
    """Terrain: all that lies below a surface, within its rectangle.

    `heights[..., i, j]` is the z at `x = i * spacing[0]` and `y = j * spacing[1]`, in the frame
    `pose`, which is the world's by default. `spacing` may be one number. Each cell is two
    triangles, which share the diagonal from `[i, j]` to `[i + 1, j + 1]`. `enabled` is `(...)`.
    """

    _axes = 2
    heights = _shown("heights", "`(..., nx, ny)`.")

    def __init__(
        self, heights: Values, spacing: Values, pose: Values = None, enabled: Values = None
    ) -> None:
        super().__init__("heights", heights, spacing, pose, enabled)


class Grid(Table):
    """Signed distances on voxels, negative inside, which are interpolated trilinearly.

    `distances[..., i, j, k]` is the value at `spacing * (i, j, k)` in the frame `pose`, which is
    the world's by default. `spacing` is one number or three. `enabled` is `(...)`.

    Nothing is taken to lie outside the grid, or within `padding` of its faces, which is one number
    or three, and zero by default. Beyond the grid the distance is a lower bound, which a true
    `padding` makes closer.
    """

    _axes = 3
    distances = _shown("distances", "`(..., nx, ny, nz)`.")
    padding = _shown("padding", "`(..., 3)`: how deep the empty layer is, along each axis.")

    def __init__(
        self,
        distances: Values,
        spacing: Values,
        pose: Values = None,
        enabled: Values = None,
        *,
        padding: Values = None,
    ) -> None:
        super().__init__("distances", distances, spacing, pose, enabled, padding=(padding, (3,)))


def _tensor(label: str, value: Values) -> Tensor:
    if not isinstance(value, (Tensor, np.ndarray)):
        try:
            return torch.tensor(np.array(value), dtype=torch.float64)
        except (TypeError, ValueError, RuntimeError):
            raise ArgumentTypeError(
                f"{label} must be a tensor, an array or numbers, not {value!r:.80}."
            ) from None
    if (tensor := as_tensor(label, value, kinds="biuf")).is_complex():
        raise ArgumentTypeError(f"{label} must hold real numbers, not {tensor.dtype}.")
    # PyTorch can share only some arrays' memory, and the rule must not depend on their layout.
    return tensor if isinstance(value, Tensor) else tensor.clone()


def _or_all(enabled: Values, like: Tensor, *shape: int) -> Values:
    """All are enabled by default. As floats, the flags need no conversion for a kernel."""
    return like.new_ones(shape) if enabled is None else enabled


def _spread(label: str, x: Tensor, shape: Shape, whole_axes: int) -> Tensor:
    """`x` as `(..., *shape)`, in the same memory."""
    if x.shape == (0,) and 0 in shape:
        return x.reshape(shape)
    split = max(x.dim() - len(shape), 0)
    sizes = enumerate(zip(x.shape[split:][::-1], shape[::-1], strict=False))
    if x.dim() < whole_axes or any(a != b and (a != 1 or k < whole_axes) for k, (a, b) in sizes):
        expected = ", ".join(map(str, shape))
        raise ArgumentError(f"{label} has shape {tuple(x.shape)}; expected (..., {expected}).")
    if x.shape[split:] == shape:
        return x
    with torch.enable_grad():
        return x.expand(*x.shape[:split], *shape)


def _check_values(name: str, label: str, x: Tensor) -> None:
    def refuse(is_wrong: Tensor, fault: str) -> None:
        if is_wrong.any():
            place = is_wrong.nonzero()[0].tolist()
            raise ArgumentError(f"{label}{place or ''} {fault}.")

    refuse(~x.isfinite(), "is NaN or infinite")
    if name in ("size", "radius", "length", "padding"):
        refuse(x < 0, "is negative")
    elif name == "spacing":
        refuse(x <= 0, "is not positive")
    elif name == "enabled":
        refuse((x != 0) & (x != 1), "is neither True nor False")
    elif name == "pose":
        x, eye = x.cpu().double(), torch.eye(4, dtype=torch.float64, device="cpu")
        rotation, rigid = x[..., :3, :3], "is not rigid: its"
        refuse(
            (x[..., 3, :] - eye[3]).abs().amax(-1) > _RIGID,
            f"{rigid} last row is not (0, 0, 0, 1). The position belongs in the last column",
        )
        refuse(
            (rotation.mT @ rotation - eye[:3, :3]).abs().amax((-2, -1)) > _RIGID,
            f"{rigid} rotation scales or shears, as from a quaternion not of unit length",
        )
        refuse(torch.linalg.det(rotation) < 0, f"{rigid} rotation mirrors")
