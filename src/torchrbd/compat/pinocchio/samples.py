"""Pinocchio's sample models, with its joints and names."""

from typing import Any

import numpy as np

from torchrbd.compat.pinocchio import joints
from torchrbd.compat.pinocchio.arrays import RANDOM
from torchrbd.compat.pinocchio.inertia import Inertia
from torchrbd.compat.pinocchio.model import Model
from torchrbd.compat.pinocchio.placement import SE3
from torchrbd.compat.pinocchio.rpy import rotate

_HINGES = {"x": joints.JointModelRX, "y": joints.JointModelRY, "z": joints.JointModelRZ}
_SCALING, _OFFSET = 2.5, 0.75
_ARM = (
    ("shoulder1", "x", 0, None),
    ("shoulder2", "y", 0, None),
    ("shoulder3", "z", 0, "upperarm"),
    ("elbow", "y", 1, "lowerarm"),
    ("wrist1", "x", 1, None),
    ("wrist2", "y", 0, "effector"),
)
"""Each joint's name, axis and height above the last, and the long body that it carries."""


def buildSampleModelManipulator(mimic: bool = False) -> Model:
    """An arm of six hinges. With `mimic`, the last follows the one before."""
    model = Model()
    _arm(model, 0, "", SE3(), mimic)
    return model


def buildSampleModelHumanoid(using_free_flyer: bool = True) -> Model:
    """Four such arms on a trunk with a head. Its root is a free flyer, or six joints in one."""
    model = Model()
    root = _root(model, using_free_flyer)
    model.appendBodyToJoint(root, _body(False))

    def limb(name: str, parent: int, *position: float) -> int:
        return _arm(model, parent, f"{name}_", SE3(rotate("x", np.pi), position))

    for name, side in (("rleg", -0.2), ("lleg", 0.2)):
        model.jointPlacements[limb(name, root, 0, side, -0.1)].rotation = rotate("y", np.pi / 2)
    chest = _hinge(
        model, _hinge(model, root, "chest1", "x", SE3()), "chest2", "y", SE3(), _body(True)
    )
    _hinge(model, _hinge(model, chest, "head1", "x", _up(1)), "head2", "y", SE3(), _body(True))
    for name, side in (("rarm", -0.3), ("larm", 0.3)):
        limb(name, chest, 0, side, 1)
    return model


def buildSampleModelHumanoidRandom(using_free_flyer: bool = True, mimic: bool = False) -> Model:
    """A humanoid with random placements, inertias and limits. The draws are not Pinocchio's."""
    model = Model()
    root = _root(model, using_free_flyer)
    model.appendBodyToJoint(root, _body(False))
    model.addBodyFrame("root_body", root, SE3(), -1)

    def limb(name: str, joint: int) -> None:
        for k, axis in enumerate("xyzyyx", 1):
            joint = _hinge(
                model, joint, f"{name}{k}", axis, SE3(), follows=mimic and (name, k) == ("larm", 6)
            )

    limb("lleg", root)
    limb("rleg", root)
    chest = _hinge(model, _hinge(model, root, "torso1", "y", SE3()), "chest", "z", SE3())
    limb("rarm", chest)
    limb("larm", chest)

    model._structure()  # the random numbers are then edits, so all such models share their kernels
    for j in range(1, model.njoints):
        model.inertias[j], model.jointPlacements[j] = (
            Inertia.Random(),
            SE3.Random() if j > 1 else SE3(),
        )
    bounded = np.array(model.hasConfigurationLimit())
    model.lowerPositionLimit, model.upperPositionLimit = np.where(
        bounded, RANDOM.uniform(0, 2, (2, model.nq)), 1
    ) * [[-1], [1]]
    model.velocityLimit, model.effortLimit = RANDOM.uniform(0, 2, (2, model.nv))
    return model


def _up(height: float) -> SE3:
    return SE3(np.eye(3), [0, 0, height])


def _body(is_long: bool) -> Inertia:
    return (
        Inertia(1.0, [0, 0, 0.5], np.eye(3))
        if is_long
        else Inertia(0.1, np.zeros(3), 0.01 * np.eye(3))
    )


def _root(model: Model, is_free: bool) -> int:
    sliders = joints.JointModelComposite(joints.JointModelTranslation())
    joint = (
        joints.JointModelFreeFlyer()
        if is_free
        else sliders.addJoint(joints.JointModelSphericalZYX())
    )
    root = model.addJoint(0, joint, SE3(), "root_joint")
    model.addJointFrame(root)
    if is_free:
        model.lowerPositionLimit[3:], model.upperPositionLimit[3:] = -1, 1
    return root


def _hinge(
    model: Model,
    parent: int,
    name: str,
    axis: str,
    placement: SE3,
    body: Any = None,
    follows: bool = False,
) -> int:
    own = _HINGES[axis]()
    own = joints.JointModelMimic(own, model.joints[parent], _SCALING, _OFFSET) if follows else own
    limits = (np.full(own.nv, x) for x in (10.0, 10.0, -3.14, 3.14))
    joint = model.addJoint(parent, own, placement, f"{name}_joint", *limits)
    model.addJointFrame(joint, -1)
    model.appendBodyToJoint(joint, body or _body(False))
    model.addBodyFrame(f"{name}_body", joint, SE3(), -1)
    return joint


def _arm(model: Model, joint: int, prefix: str, mount: SE3, mimic: bool = False) -> int:
    for name, axis, height, body in _ARM:
        follows, placement = (
            mimic and name == "wrist2",
            mount if name == "shoulder1" else _up(height),
        )
        name = "wrist1_mimic" if follows else name
        joint = _hinge(model, joint, prefix + name, axis, placement, _body(bool(body)), follows)
        if body:
            model.addBodyFrame(f"{prefix}{body}_body", joint, SE3(), -1)
    return joint
