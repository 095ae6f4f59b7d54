"""Poses and Jacobians of frames."""

from torchrbd.algorithms.forward_kinematics import forward_kinematics as poses_of
from torchrbd.algorithms.jacobian import jacobian as jacobian_of
from torchrbd.api.evaluate import Array, evaluate
from torchrbd.api.frames import Frames, check_reference, frame_option, select_frames
from torchrbd.api.plan import Binding, operation
from torchrbd.model.model import Model
from torchrbd.model.skeleton import Skeleton


def forward_kinematics(
    model: Model, q: Array, frames: Frames = None, *, out: Array | None = None
) -> Array:
    """The poses of frames in the world, as homogeneous transforms with translations in m.

    `q` is `(..., nq)`. The result is `(..., 4, 4)` for one name, and `(..., frames, 4, 4)` for a
    list of names or for all of `model.frame_names`.
    """
    return evaluate(_forward_kinematics, model, (frame_option(frames),), {"q": q}, out)


@operation
def _forward_kinematics(skeleton: Skeleton, frames: Frames) -> Binding:
    chosen = select_frames(skeleton, frames)
    return Binding({}, lambda tiers: chosen.shaped(poses_of(tiers, chosen.mounts)))


def jacobian(
    model: Model,
    q: Array,
    frames: Frames = None,
    reference: str = "world_aligned",
    *,
    out: Array | None = None,
) -> Array:
    """The matrices that map `v` to the velocities of frames, linear rows first.

    `q` is `(..., nq)`. The result is `(..., 6, nv)` for one name, else `(..., frames, 6, nv)`.
    `reference` is `"world_aligned"` (at the frame's origin, in world axes), `"local"` (there, in
    the frame's axes) or `"world"` (at the world's origin, in its axes).
    """
    return evaluate(_jacobian, model, (frame_option(frames), reference), {"q": q}, out)


@operation
def _jacobian(skeleton: Skeleton, frames: Frames, reference: str) -> Binding:
    chosen = select_frames(skeleton, frames)
    check_reference(reference)
    return Binding({}, lambda tiers: chosen.shaped(jacobian_of(tiers, chosen.mounts, reference)))
