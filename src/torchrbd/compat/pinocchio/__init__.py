"""Pinocchio's interface on torchrbd: `from torchrbd.compat import pinocchio as pin`.

NumPy vectors give NumPy results. Tensors, with any leading dimensions, give differentiable tensors.
Joints, frames and coordinates have Pinocchio's indices.
"""

from typing import NoReturn

from torchrbd.compat.pinocchio.arrays import seed
from torchrbd.compat.pinocchio.centroidal import (
    ccrba,
    centerOfMass,
    computeCentroidalMap,
    computeCentroidalMomentum,
    computeTotalMass,
    jacobianCenterOfMass,
)
from torchrbd.compat.pinocchio.configuration import (
    difference,
    integrate,
    interpolate,
    neutral,
    normalize,
    randomConfiguration,
)
from torchrbd.compat.pinocchio.data import Data, createDatas
from torchrbd.compat.pinocchio.dynamics import (
    aba,
    computeABADerivatives,
    computeAllTerms,
    computeCoriolisMatrix,
    computeGeneralizedGravity,
    computeKineticEnergy,
    computeMinverse,
    computePotentialEnergy,
    computeRNEADerivatives,
    crba,
    nonLinearEffects,
    rnea,
)
from torchrbd.compat.pinocchio.enums import Convention, FrameType, KinematicLevel, ReferenceFrame
from torchrbd.compat.pinocchio.kinematics import (
    computeFrameJacobian,
    computeJointJacobian,
    computeJointJacobians,
    computeJointJacobiansTimeVariation,
    forwardKinematics,
    framesForwardKinematics,
    getAcceleration,
    getClassicalAcceleration,
    getFrameAcceleration,
    getFrameClassicalAcceleration,
    getFrameJacobian,
    getFrameJacobianTimeVariation,
    getFrameVelocity,
    getJointJacobian,
    getVelocity,
    updateFramePlacement,
    updateFramePlacements,
)
from torchrbd.compat.pinocchio.logarithms import Jlog6, exp, exp3, exp6, log, log3, log6, skew
from torchrbd.compat.pinocchio.model import Model
from torchrbd.compat.pinocchio.parsers import buildModelFromUrdf, buildModelFromXML
from torchrbd.compat.pinocchio.parts import Frame, Inertia, JointModelFreeFlyer
from torchrbd.compat.pinocchio.placement import SE3
from torchrbd.compat.pinocchio.vectors import Force, Motion, StdVec_Force
from torchrbd.compat.uncovered import missing_name

WORLD = ReferenceFrame.WORLD
LOCAL = ReferenceFrame.LOCAL
LOCAL_WORLD_ALIGNED = ReferenceFrame.LOCAL_WORLD_ALIGNED
OP_FRAME = FrameType.OP_FRAME
JOINT = FrameType.JOINT
FIXED_JOINT = FrameType.FIXED_JOINT
BODY = FrameType.BODY
SENSOR = FrameType.SENSOR
POSITION = KinematicLevel.POSITION
VELOCITY = KinematicLevel.VELOCITY
ACCELERATION = KinematicLevel.ACCELERATION
nle = nonLinearEffects

__version__ = "4.1.0"
"""The release of Pinocchio whose behaviour this follows."""

__all__ = [
    "ACCELERATION",
    "BODY",
    "FIXED_JOINT",
    "JOINT",
    "LOCAL",
    "LOCAL_WORLD_ALIGNED",
    "OP_FRAME",
    "POSITION",
    "SE3",
    "SENSOR",
    "VELOCITY",
    "WORLD",
    "Convention",
    "Data",
    "Force",
    "Frame",
    "FrameType",
    "Inertia",
    "Jlog6",
    "JointModelFreeFlyer",
    "KinematicLevel",
    "Model",
    "Motion",
    "ReferenceFrame",
    "StdVec_Force",
    "aba",
    "buildModelFromUrdf",
    "buildModelFromXML",
    "ccrba",
    "centerOfMass",
    "computeABADerivatives",
    "computeAllTerms",
    "computeCentroidalMap",
    "computeCentroidalMomentum",
    "computeCoriolisMatrix",
    "computeFrameJacobian",
    "computeGeneralizedGravity",
    "computeJointJacobian",
    "computeJointJacobians",
    "computeJointJacobiansTimeVariation",
    "computeKineticEnergy",
    "computeMinverse",
    "computePotentialEnergy",
    "computeRNEADerivatives",
    "computeTotalMass",
    "crba",
    "createDatas",
    "difference",
    "exp",
    "exp3",
    "exp6",
    "forwardKinematics",
    "framesForwardKinematics",
    "getAcceleration",
    "getClassicalAcceleration",
    "getFrameAcceleration",
    "getFrameClassicalAcceleration",
    "getFrameJacobian",
    "getFrameJacobianTimeVariation",
    "getFrameVelocity",
    "getJointJacobian",
    "getVelocity",
    "integrate",
    "interpolate",
    "jacobianCenterOfMass",
    "log",
    "log3",
    "log6",
    "neutral",
    "nle",
    "nonLinearEffects",
    "normalize",
    "randomConfiguration",
    "rnea",
    "seed",
    "skew",
    "updateFramePlacement",
    "updateFramePlacements",
]


def __getattr__(name: str) -> NoReturn:
    raise missing_name("pinocchio", name, __all__)
