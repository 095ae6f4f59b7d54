"""Velocities and accelerations of frames, and the rate of their Jacobians."""

import numpy as np

from torchrbd.algorithms import frame_motion
from torchrbd.api.evaluate import Array, evaluate
from torchrbd.api.frames import Frames, frame_operation, frame_option
from torchrbd.errors import ArgumentTypeError
from torchrbd.model.model import Model

_frame_velocity = frame_operation(frame_motion.frame_velocity, "v")
_frame_acceleration = frame_operation(frame_motion.frame_acceleration, "v", "a")
_jacobian_dot = frame_operation(frame_motion.jacobian_dot, "v")


def frame_velocity(
    model: Model,
    q: Array,
    v: Array,
    frames: Frames = None,
    reference: str = "world_aligned",
    *,
    out: Array | None = None,
) -> Array:
    """The velocities `J v` of frames, in m/s and rad/s, linear part first.

    `q` is `(..., nq)` and `v` is `(..., nv)`. The result is `(..., 6)` for one name, else
    `(..., frames, 6)`. `reference` is as for `jacobian`.
    """
    options = (frame_option(frames), reference)
    return evaluate(_frame_velocity, model, options, {"q": q, "v": v}, out)


def frame_acceleration(
    model: Model,
    q: Array,
    v: Array,
    a: Array,
    frames: Frames = None,
    reference: str = "world_aligned",
    *,
    spatial: bool = False,
    out: Array | None = None,
) -> Array:
    """The accelerations of frames, in m/s² and rad/s², shaped like `frame_velocity`.

    The linear part is the classical acceleration of the body's point at `reference`'s origin:
    by default, the second derivative of the frame's position. `spatial=True` gives Featherstone's
    spatial acceleration, whose linear part is less by `ω × v`. Gravity is not included.
    """
    options = (frame_option(frames), reference, is_classical(spatial))
    return evaluate(_frame_acceleration, model, options, {"q": q, "v": v, "a": a}, out)


def is_classical(spatial: object) -> bool:
    if not isinstance(spatial, (bool, np.bool_)):
        raise ArgumentTypeError(f"spatial must be True or False, not {spatial!r}.")
    return not spatial


def jacobian_dot(
    model: Model,
    q: Array,
    v: Array,
    frames: Frames = None,
    reference: str = "world_aligned",
    *,
    out: Array | None = None,
) -> Array:
    """The time derivative of `jacobian` while the robot moves at `v (..., nv)`, in its shape.

    For the product `J̇ v` alone, `frame_acceleration` with a zero `a` is cheaper.
    """
    options = (frame_option(frames), reference)
    return evaluate(_jacobian_dot, model, options, {"q": q, "v": v}, out)
