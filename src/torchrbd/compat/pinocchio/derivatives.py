"""Derivatives of the joints' and frames' motion, and of momentum. Each is `(..., 6, nv)`."""

from typing import Any

from torchrbd.api.centroidal import centroidal_map
from torchrbd.api.kinematic_derivatives import centroidal_derivatives, frame_derivatives
from torchrbd.compat.pinocchio import subtrees
from torchrbd.compat.pinocchio.arrays import Values, product
from torchrbd.compat.pinocchio.data import Data, call, recall, required
from torchrbd.compat.pinocchio.fields import joint_columns
from torchrbd.compat.pinocchio.kinematics import Target, seen_from, target_of
from torchrbd.compat.pinocchio.model import Model
from torchrbd.compat.pinocchio.placement import SE3
from torchrbd.compat.pinocchio.state import State
from torchrbd.errors import ArgumentError

Matrices = tuple[Values, ...]


def computeForwardKinematicsDerivatives(
    model: Model, data: Data, q: Values, v: Values, a: Values
) -> None:
    """`forwardKinematics`, with `data.J` and `data.dJ`. It enables the getters of derivatives."""
    call(model, data, "oMi liMi v a J dJ", q, required("v", v), required("a", a))


def getFrameAccelerationDerivatives(
    model: Model, data: Data, frame_id: int, *rest: Any, reference_frame: Any = None
) -> Matrices:
    """The velocity's by `q`, and the spatial acceleration's by `q`, `v` and `a`.

    As in Pinocchio, `LOCAL_WORLD_ALIGNED` leaves out that the frame's origin moves with `q`.
    """
    target, state = target_of(model, data, frame_id, rest, reference_frame), data._states.get("dJ")
    if state is None:
        raise ArgumentError("Call computeForwardKinematicsDerivatives first.")
    matrices: Matrices = state.run(_of_motion, target)
    return matrices


def getFrameVelocityDerivatives(
    model: Model, data: Data, frame_id: int, *rest: Any, reference_frame: Any = None
) -> Matrices:
    """The velocity's by `q` and by `v`."""
    return getFrameAccelerationDerivatives(
        model, data, frame_id, *rest, reference_frame=reference_frame
    )[::3]


def getJointAccelerationDerivatives(
    model: Model, data: Data, joint_id: int, reference_frame: Any
) -> Matrices:
    """`getFrameAccelerationDerivatives` of a joint."""
    return getFrameAccelerationDerivatives(model, data, joint_id, SE3(), reference_frame)


def getJointVelocityDerivatives(
    model: Model, data: Data, joint_id: int, reference_frame: Any
) -> Matrices:
    """`getFrameVelocityDerivatives` of a joint."""
    return getFrameVelocityDerivatives(model, data, joint_id, SE3(), reference_frame)


def computeCentroidalDynamicsDerivatives(
    model: Model, data: Data, q: Values, v: Values, a: Values
) -> Matrices:
    """That of `data.hg` by `q`, and those of `data.dhg` by `q`, `v` and `a`."""
    call(
        model,
        data,
        "oMi liMi v a J dJ com mass Ag Ig hg dhg",
        q,
        required("v", v),
        required("a", a),
    )
    return getCentroidalDynamicsDerivatives(model, data)


def getCentroidalDynamicsDerivatives(model: Model, data: Data) -> Matrices:
    """The same, at the last `computeRNEADerivatives`."""
    s = recall(model, data, "a")
    found = (*centroidal_derivatives(s.robot, s.q, s.v, s.a), centroidal_map(s.robot, s.q))
    return tuple(s.layout.selected(x, -1) for x in found)


def getCenterOfMassVelocityDerivatives(model: Model, data: Data) -> Values:
    """That `(..., 3, nv)` of `data.vcom[0]` by `q`, at the last kinematics."""
    s = recall(model, data, "v")
    by_q = centroidal_derivatives(s.robot, s.q, s.v, s.a)[0][..., :3, :]
    return s.layout.selected(by_q, -1) / subtrees.masses(s)[..., :1, None]


def _of_motion(s: State, target: Target) -> Matrices:
    joint, placement, reference = target
    pose, is_local = SE3._of(product(s.entry("oMi", joint), placement)), reference == "local"
    own = "local" if is_local else "world"
    found = frame_derivatives(s.placed, s.q, s.v, s.a, s.layout.names[joint], own, spatial=True)
    moved = (
        seen_from(SE3._of(placement) if is_local else pose, s.layout.selected(x, -1), reference)
        for x in found
    )
    return *moved, seen_from(pose, s.layout.of_joint(s.once(joint_columns), joint), reference)
