"""Poses and Jacobians of frames."""

from torchrbd.algorithms.forward_kinematics import forward_kinematics as poses_of
from torchrbd.algorithms.forward_kinematics import relative_poses
from torchrbd.algorithms.jacobian import jacobian_entries, relative_jacobian
from torchrbd.api.binding import Binding, operation
from torchrbd.api.evaluate import Array, evaluate
from torchrbd.api.frames import Frames, check_reference, frame_option, select_frames
from torchrbd.model.model import Model
from torchrbd.model.skeleton import Skeleton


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
    options = (frame_option(frames), *_if_given(relative_to))
    return evaluate(_forward_kinematics, model, options, {"q": q}, out)


@operation
def _forward_kinematics(
    skeleton: Skeleton, frames: Frames, relative_to: str | None = None
) -> Binding:
    chosen = select_frames(skeleton, frames)
    if relative_to is not None:
        observer = skeleton.assembly.find(relative_to)
        return Binding(
            {}, lambda tiers: chosen.shaped(relative_poses(tiers, chosen.mounts, observer))
        )
    return Binding({}, lambda tiers: chosen.shaped(poses_of(tiers, chosen.mounts)))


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
    options = (frame_option(frames), reference, *_if_given(relative_to))
    return evaluate(_jacobian, model, options, {"q": q}, out)


@operation
def _jacobian(
    skeleton: Skeleton, frames: Frames, reference: str, relative_to: str | None = None
) -> Binding:
    chosen = select_frames(skeleton, frames)
    check_reference(reference)
    if relative_to is not None:
        observer = skeleton.assembly.find(relative_to)
        return Binding(
            {},
            lambda tiers: chosen.shaped(
                relative_jacobian(tiers, chosen.mounts, reference, observer)
            ),
        )
    return Binding(
        {}, lambda tiers: chosen.shaped(jacobian_entries(tiers, chosen.mounts, reference))
    )


def _if_given(relative_to: str | None) -> tuple[str, ...]:
    return () if relative_to is None else (relative_to,)
