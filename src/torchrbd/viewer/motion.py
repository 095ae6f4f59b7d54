"""Where every frame of every robot is, at each moment."""

import math
from numbers import Real
from typing import Any

import numpy as np
import torch

from torchrbd.api.backend import backend
from torchrbd.api.kinematics import forward_kinematics
from torchrbd.api.toolkit import Model, as_tensor, constants_of, replaced_of
from torchrbd.errors import ArgumentError, ArgumentTypeError, check_shape
from torchrbd.viewer.instances import Floats, Instances, as_floats

MAX_ROBOTS = 4096
MAX_SHOWN_NUMBERS = 2**26


class Motion:
    """A copy of `q` as `(..., moments, nq)`, and the `batch` that it forms with the world."""

    def __init__(
        self, model: Model | None, q: Any, dt: float | None, world_batch: tuple[int, ...]
    ) -> None:
        if dt is not None and not (isinstance(dt, Real) and 0 < dt < math.inf):
            raise ArgumentError(f"dt must be a positive number of seconds, not {dt!r}.")
        if q is None and dt is not None:
            raise ArgumentError("dt needs a trajectory q, of shape (..., T, nq).")
        self.dt, self.model, self.q = dt and float(dt), model, np.zeros((1, 0))
        shapes = {"the world": world_batch}
        if model is not None:
            replaced = {k: torch.from_numpy(as_floats(x)) for k, x in replaced_of(model).items()}
            self.model = model.replace(**replaced)
            self.q = _configurations(model, q, dt is not None)
            shapes["q"] = self.q.shape[:-2]
            for name, value in replaced.items():
                shapes[name] = value.shape[: value.ndim - len(constants_of(model).shapes[name])]
        try:
            self.batch = np.broadcast_shapes(*shapes.values())
        except ValueError:
            found = ", ".join(f"{tuple(x)} for {name}" for name, x in shapes.items() if x)
            raise ArgumentError(f"The leading dimensions do not broadcast: {found}.") from None
        if not 0 < (count := math.prod(self.batch)) <= MAX_ROBOTS:
            raise ArgumentError(
                f"There are {count:,} robots or worlds to show; expected 1 to {MAX_ROBOTS:,}. "
                "If q is a trajectory, pass dt."
            )

    @property
    def moments(self) -> int:
        return int(self.q.shape[-2])

    def frames(self, moment: int) -> Floats:
        """`(*batch, frames + 1, 4, 4)`: the poses of `model.frame_names`, and last the world's."""
        world = np.broadcast_to(np.eye(4), (*self.batch, 1, 4, 4))
        if self.model is None:
            return world.copy()
        # A kernel would take longer to compile than the page does to load.
        with backend("torch"):
            poses = as_floats(forward_kinematics(self.model, torch.tensor(self.q[..., moment, :])))
        return np.concatenate([np.broadcast_to(poses, (*self.batch, *poses.shape[-3:])), world], -3)

    def stand(self, body: list[Instances]) -> None:
        """Lift a floating base that its file gives no height, until `body` is above the floor."""
        if self.model is not None and self.model.floating_base and not self.q[..., 2].any():
            frames = self.frames(0)
            self.q[..., 2] -= min(each.bounds(frames)[:, 2].min(initial=0) for each in body)


def _configurations(model: Model, given: Any, timed: bool) -> Floats:
    if given is None:
        given = model.neutral(dtype=torch.float64).clamp(model.lower_limit, model.upper_limit)
    if isinstance(given, list | tuple):
        try:
            given = np.array(given, float)
        except (TypeError, ValueError):
            raise ArgumentTypeError("q must be a tensor, an array or rows of numbers.") from None
    if math.prod(getattr(given, "shape", ())) > MAX_SHOWN_NUMBERS:
        raise ArgumentError(f"q has more numbers than the limit of {MAX_SHOWN_NUMBERS:,}.")
    q = as_floats(as_tensor("q", given, "fiu"))
    check_shape("q", q, model.nq)
    if timed and (q.ndim < 2 or not q.shape[-2]):
        raise ArgumentError(f"q has shape {q.shape}; with dt, expected (..., T, {model.nq}).")
    if len(bad := np.argwhere(~np.isfinite(q))):
        raise ArgumentError(f"q must be finite, but q{bad[0].tolist()} is {q[tuple(bad[0])]}.")
    coordinates = constants_of(model).coordinates
    for name, slot in coordinates.slots.items():
        if slot.joint.nq > 1 and not q[..., coordinates.quaternion(slot)].any(-1).all():
            raise ArgumentError(f"The quaternion of {name!r} in q is zero. Start from neutral().")
    return q if timed else q[..., None, :]
