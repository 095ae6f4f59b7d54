"""Poses and Jacobians of frames."""

from functools import partial

from torchrbd.algorithms.forward_kinematics import forward_kinematics as poses_of
from torchrbd.algorithms.forward_kinematics import relative_poses
from torchrbd.algorithms.jacobian import jacobian_entries, relative_jacobian
from torchrbd.api.binding import Binding, operation
from torchrbd.api.evaluate import Array, evaluate
from torchrbd.api.frames import Frames, frame_option, select_frames
from torchrbd.model.constants import ModelConstants
from torchrbd.model.model import Model


def forward_kinematics(
    model: Model,
    q: Array,
    frames: Frames = None,
    *,
    relative_to: str | None = None,
    out: Array | None = None,
) -> Array:
    """The poses of frames in the world, as homogeneous transforms with translations in m.

    `q` is `(..., nq)`. The result is `(..., 4, 4)` for one name, and `(..., frames, 4, 4)` for a
    list of names or for all of `model.frame_names`. `relative_to` names a frame to take the
    place of the world.
    """
    return evaluate(_forward_kinematics, model, (frame_option(frames), relative_to), {"q": q}, out)


@operation
def _forward_kinematics(
    constants: ModelConstants, frames: Frames, relative_to: str | None
) -> Binding:
    chosen = select_frames(constants, frames)
    compute = poses_of
    if relative_to is not None:
        compute = partial(relative_poses, observer=constants.frame_id(relative_to))
    return Binding({}, lambda data: chosen.shaped(compute(data, chosen.ids)))


def jacobian(
    model: Model,
    q: Array,
    frames: Frames = None,
    reference: str = "world_aligned",
    *,
    relative_to: str | None = None,
    out: Array | None = None,
) -> Array:
    """The matrices that map `v` to the velocities of frames, linear rows first.

    `q` is `(..., nq)`. The result is `(..., 6, nv)` for one name, else `(..., frames, 6, nv)`.
    `reference` is `"world_aligned"` (at the frame's origin, in world axes), `"local"` (there, in
    the frame's axes) or `"world"` (at the world's origin, in its axes). `relative_to` names a
    frame to take the place of the world: velocities are then those that it sees.
    """
    options = (frame_option(frames), reference, relative_to)
    return evaluate(_jacobian, model, options, {"q": q}, out)


@operation
def _jacobian(
    constants: ModelConstants, frames: Frames, reference: str, relative_to: str | None
) -> Binding:
    chosen = select_frames(constants, frames, reference)
    compute = jacobian_entries
    if relative_to is not None:
        compute = partial(relative_jacobian, observer=constants.frame_id(relative_to))
    return Binding({}, lambda data: chosen.shaped(compute(data, chosen.ids, reference)))
