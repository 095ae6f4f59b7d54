"""New models from old ones."""

from collections.abc import Callable
from typing import Any

from torchrbd.compat.pinocchio.arrays import Values
from torchrbd.compat.pinocchio.enums import FrameType
from torchrbd.compat.pinocchio.geometry import GeometryModel
from torchrbd.compat.pinocchio.joints import JointModel, JointModelMimic
from torchrbd.compat.pinocchio.kinematics import forwardKinematics
from torchrbd.compat.pinocchio.model import Model
from torchrbd.compat.pinocchio.model_fields import PER_POSITION, PER_VELOCITY
from torchrbd.compat.pinocchio.placement import SE3
from torchrbd.errors import ArgumentError

Places = list[tuple[int, SE3]]
"""For each old joint, the new one that carries it, and its placement in that."""


def buildReducedModel(
    model: Model,
    *given: Any,
    geom_model: Any = None,
    list_of_geom_models: Any = None,
    list_of_joints_to_lock: Any = None,
    reference_configuration: Values = None,
) -> Any:
    """A model in which some joints, given by their ids, are fixed at a configuration.

    If a `GeometryModel` or a list of them comes first, it gives them too, adapted to that model.
    """
    named = (geom_model, list_of_geom_models, list_of_joints_to_lock, reference_configuration)
    *shapes, locked, q = (*given, *(x for x in named if x is not None))
    locked = {model._joint(joint) for joint in locked}
    if 0 in locked or len(shapes) > 1:
        raise ArgumentError(
            "Expected the ids of joints other than the universe, and a configuration."
        )
    locked |= {x.id for x in model.joints if isinstance(x, JointModelMimic) and x._leader in locked}
    forwardKinematics(model, data := model.createData(), q)
    reduced, places = _rebuilt(
        model, lambda joint: data.liMi[joint.id] if joint.id in locked else joint
    )
    if not shapes:
        return reduced
    is_single = isinstance(shapes[0], GeometryModel)
    copies = [x.copy() for x in (shapes if is_single else shapes[0])]
    for shape in (x for each in copies for x in each.geometryObjects):
        shape.parentJoint, offset = places[shape.parentJoint]
        shape.placement = offset * shape.placement
    return reduced, copies[0] if is_single else copies


def transformJointIntoMimic(
    input_model: Model, index_mimicked: int, index_mimicking: int, scaling: float, offset: float
) -> Model:
    """A model in which one hinge or slider follows an earlier one."""
    leader, follower = map(input_model._joint, (index_mimicked, index_mimicking))
    if not 0 < leader < follower:
        raise ArgumentError("A joint can mimic only one that comes before it.")
    mimic = JointModelMimic(
        input_model.joints[follower], input_model.joints[leader], scaling, offset
    )
    return _rebuilt(input_model, lambda joint: mimic if joint.id == follower else joint)[0]


def _rebuilt(
    model: Model, change: Callable[[JointModel], JointModel | SE3]
) -> tuple[Model, Places]:
    """With each joint changed into another, or fixed at a placement in its parent."""
    other, places, kept, fixed = Model(), [(0, SE3())], [], set()
    other.name, other.gravity, other.inertias[0] = model.name, model.gravity, model.inertias[0]
    for j, old in list(enumerate(model.joints))[1:]:
        (parent, offset), new = places[model.parents[j]], change(old)
        if isinstance(new, SE3):
            places.append((parent, offset * new))
            fixed.add(j)
        else:
            if isinstance(new := new.copy(), JointModelMimic):
                new._leader = places[new._leader][0]
            places.append(
                (
                    other.addJoint(parent, new, offset * model.jointPlacements[j], model.names[j]),
                    SE3(),
                )
            )
            kept += [old] * bool(new.nv)
        other.inertias[places[j][0]] += places[j][1].act(model.inertias[j])
    vars(other)["nbodies"] = model.nbodies - len(fixed)

    entries = [x.idx_q + k for x in kept for k in range(x.nq)]
    for name in PER_POSITION | PER_VELOCITY:
        columns = (
            entries if name in PER_POSITION else [x.idx_v + k for x in kept for k in range(x.nv)]
        )
        setattr(other, name, getattr(model, name)[..., columns])
    other.referenceConfigurations = {
        x: q[..., entries] for x, q in model.referenceConfigurations.items()
    }
    for frame in model.frames[1:]:
        (joint, offset), own = places[frame.parentJoint], frame.copy()
        if frame.type == FrameType.JOINT and frame.parentJoint in fixed:
            own.type, own.inertia = FrameType.FIXED_JOINT, model.inertias[frame.parentJoint]
        own.parentJoint, own.placement = joint, offset * frame.placement
        other.addFrame(own, False)
    return other, places
