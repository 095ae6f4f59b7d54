"""Pinocchio's interface on torchrbd: `from torchrbd.compat import pinocchio as pin`.

NumPy vectors give NumPy results. Tensors, with any leading dimensions, give differentiable tensors.
Joints, frames and coordinates have Pinocchio's indices.
"""

import sys
from typing import NoReturn

import numpy as np

from torchrbd.compat.pinocchio import explog, robot_wrapper, rpy, utils, visualize
from torchrbd.compat.pinocchio.arrays import seed
from torchrbd.compat.pinocchio.centroidal import (
    ccrba,
    centerOfMass,
    computeCentroidalMap,
    computeCentroidalMapTimeVariation,
    computeCentroidalMomentum,
    computeCentroidalMomentumTimeVariation,
    computeSubtreeMasses,
    computeTotalMass,
    dccrba,
    getJacobianSubtreeCenterOfMass,
    jacobianCenterOfMass,
    jacobianSubtreeCenterOfMass,
)
from torchrbd.compat.pinocchio.configuration import (
    dDifference,
    difference,
    dIntegrate,
    dIntegrateTransport,
    distance,
    integrate,
    interpolate,
    isNormalized,
    isSameConfiguration,
    neutral,
    normalize,
    randomConfiguration,
    squaredDistance,
)
from torchrbd.compat.pinocchio.contacts import (
    BaumgarteCorrectorParameters,
    ProximalSettings,
    RigidConstraintData,
    RigidConstraintModel,
    computeKKTContactDynamicMatrixInverse,
    constraintDynamics,
    forwardDynamics,
    getKKTContactDynamicMatrixInverse,
    impulseDynamics,
    initConstraintDynamics,
)
from torchrbd.compat.pinocchio.data import Data, createDatas
from torchrbd.compat.pinocchio.derivatives import (
    computeCentroidalDynamicsDerivatives,
    computeForwardKinematicsDerivatives,
    getCenterOfMassVelocityDerivatives,
    getCentroidalDynamicsDerivatives,
    getFrameAccelerationDerivatives,
    getFrameVelocityDerivatives,
    getJointAccelerationDerivatives,
    getJointVelocityDerivatives,
)
from torchrbd.compat.pinocchio.dynamics import (
    aba,
    bodyRegressor,
    computeABADerivatives,
    computeAllTerms,
    computeCoriolisMatrix,
    computeGeneralizedGravity,
    computeGeneralizedGravityDerivatives,
    computeJointTorqueRegressor,
    computeKineticEnergy,
    computeMechanicalEnergy,
    computeMinverse,
    computePotentialEnergy,
    computeRNEADerivatives,
    computeStaticRegressor,
    computeStaticTorque,
    computeStaticTorqueDerivatives,
    crba,
    frameBodyRegressor,
    getCoriolisMatrix,
    jointBodyRegressor,
    nonLinearEffects,
    rnea,
)
from torchrbd.compat.pinocchio.editing import buildReducedModel, transformJointIntoMimic
from torchrbd.compat.pinocchio.enums import (
    ArgumentPosition,
    ContactType,
    Convention,
    FrameType,
    GeometryType,
    KinematicLevel,
    ReferenceFrame,
)
from torchrbd.compat.pinocchio.geometry import (
    CollisionPair,
    GeometryData,
    GeometryModel,
    GeometryObject,
    buildGeomFromMJCF,
    buildGeomFromUrdf,
    buildGeomFromUrdfString,
    computeCollision,
    computeCollisions,
    computeDistance,
    computeDistances,
    updateGeometryPlacements,
)
from torchrbd.compat.pinocchio.inertia import Inertia
from torchrbd.compat.pinocchio.joints import (
    JointModel,
    JointModelComposite,
    JointModelFreeFlyer,
    JointModelMimic,
    JointModelPlanar,
    JointModelPrismaticUnaligned,
    JointModelPX,
    JointModelPY,
    JointModelPZ,
    JointModelRevoluteUnaligned,
    JointModelRevoluteUnboundedUnaligned,
    JointModelRUBX,
    JointModelRUBY,
    JointModelRUBZ,
    JointModelRX,
    JointModelRY,
    JointModelRZ,
    JointModelSpherical,
    JointModelSphericalZYX,
    JointModelTranslation,
)
from torchrbd.compat.pinocchio.kinematics import (
    computeFrameJacobian,
    computeJointJacobian,
    computeJointJacobians,
    computeJointJacobiansTimeVariation,
    forwardKinematics,
    frameJacobianTimeVariation,
    framesForwardKinematics,
    getAcceleration,
    getClassicalAcceleration,
    getFrameAcceleration,
    getFrameClassicalAcceleration,
    getFrameJacobian,
    getFrameJacobianTimeVariation,
    getFrameVelocity,
    getJointJacobian,
    getJointJacobianTimeVariation,
    getVelocity,
    updateFramePlacement,
    updateFramePlacements,
)
from torchrbd.compat.pinocchio.logarithms import (
    Jexp3,
    Jexp6,
    Jlog3,
    Jlog6,
    exp,
    exp3,
    exp3_quat,
    exp6,
    exp6_quat,
    log,
    log3,
    log6,
    log6_quat,
    skew,
    skewSquare,
    unSkew,
)
from torchrbd.compat.pinocchio.model import Model
from torchrbd.compat.pinocchio.parallel import (
    ModelPool,
    abaInParallel,
    omp_get_max_threads,
    rneaInParallel,
)
from torchrbd.compat.pinocchio.parsers import (
    buildModelFromMJCF,
    buildModelFromUrdf,
    buildModelFromXML,
    buildModelsFromMJCF,
    buildModelsFromUrdf,
    loadReferenceConfigurations,
    removeCollisionPairs,
)
from torchrbd.compat.pinocchio.parts import Frame, StdVec
from torchrbd.compat.pinocchio.placement import SE3, SE3ToXYZQUAT, SE3ToXYZQUATtuple, XYZQUATToSE3
from torchrbd.compat.pinocchio.quaternion import AngleAxis, Quaternion
from torchrbd.compat.pinocchio.robot_wrapper import RobotWrapper
from torchrbd.compat.pinocchio.samples import (
    buildSampleModelHumanoid,
    buildSampleModelHumanoidRandom,
    buildSampleModelManipulator,
)
from torchrbd.compat.pinocchio.vectors import Force, Motion, StdVec_Force
from torchrbd.compat.uncovered import missing_name
from torchrbd.errors import Error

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
ARG0 = ArgumentPosition.ARG0
ARG1 = ArgumentPosition.ARG1
VISUAL = GeometryType.VISUAL
COLLISION = GeometryType.COLLISION
CONTACT_3D = ContactType.CONTACT_3D
CONTACT_6D = ContactType.CONTACT_6D
XAxis = np.eye(3)[0]
YAxis = np.eye(3)[1]
ZAxis = np.eye(3)[2]
nle = nonLinearEffects
StdVec_Vector3 = StdVec_Index = StdVec_StdString = StdVec_SE3 = StdVec
StdVec_RigidConstraintModel = StdVec_RigidConstraintData = StdVec
StdMap_String_VectorXd = dict
WITH_URDFDOM = WITH_OPENMP = True
WITH_COLLISION = WITH_HPP_FCL = WITH_HPP_FCL_BINDINGS = WITH_CPPAD = WITH_SDFORMAT = False

__version__ = __raw_version__ = "4.1.0"
"""The release of Pinocchio whose behaviour this follows."""

__all__ = [
    "ACCELERATION",
    "ARG0",
    "ARG1",
    "BODY",
    "COLLISION",
    "CONTACT_3D",
    "CONTACT_6D",
    "FIXED_JOINT",
    "JOINT",
    "LOCAL",
    "LOCAL_WORLD_ALIGNED",
    "OP_FRAME",
    "POSITION",
    "SE3",
    "SENSOR",
    "VELOCITY",
    "VISUAL",
    "WITH_COLLISION",
    "WITH_CPPAD",
    "WITH_HPP_FCL",
    "WITH_HPP_FCL_BINDINGS",
    "WITH_OPENMP",
    "WITH_SDFORMAT",
    "WITH_URDFDOM",
    "WORLD",
    "AngleAxis",
    "ArgumentPosition",
    "BaumgarteCorrectorParameters",
    "CollisionPair",
    "ContactType",
    "Convention",
    "Data",
    "Force",
    "Frame",
    "FrameType",
    "GeometryData",
    "GeometryModel",
    "GeometryObject",
    "GeometryType",
    "Inertia",
    "Jexp3",
    "Jexp6",
    "Jlog3",
    "Jlog6",
    "JointModel",
    "JointModelComposite",
    "JointModelFreeFlyer",
    "JointModelMimic",
    "JointModelPX",
    "JointModelPY",
    "JointModelPZ",
    "JointModelPlanar",
    "JointModelPrismaticUnaligned",
    "JointModelRUBX",
    "JointModelRUBY",
    "JointModelRUBZ",
    "JointModelRX",
    "JointModelRY",
    "JointModelRZ",
    "JointModelRevoluteUnaligned",
    "JointModelRevoluteUnboundedUnaligned",
    "JointModelSpherical",
    "JointModelSphericalZYX",
    "JointModelTranslation",
    "KinematicLevel",
    "Model",
    "ModelPool",
    "Motion",
    "ProximalSettings",
    "Quaternion",
    "ReferenceFrame",
    "RigidConstraintData",
    "RigidConstraintModel",
    "RobotWrapper",
    "SE3ToXYZQUAT",
    "SE3ToXYZQUATtuple",
    "StdMap_String_VectorXd",
    "StdVec_Force",
    "StdVec_Index",
    "StdVec_RigidConstraintData",
    "StdVec_RigidConstraintModel",
    "StdVec_SE3",
    "StdVec_StdString",
    "StdVec_Vector3",
    "XAxis",
    "XYZQUATToSE3",
    "YAxis",
    "ZAxis",
    "aba",
    "abaInParallel",
    "bodyRegressor",
    "buildGeomFromMJCF",
    "buildGeomFromUrdf",
    "buildGeomFromUrdfString",
    "buildModelFromMJCF",
    "buildModelFromUrdf",
    "buildModelFromXML",
    "buildModelsFromMJCF",
    "buildModelsFromUrdf",
    "buildReducedModel",
    "buildSampleModelHumanoid",
    "buildSampleModelHumanoidRandom",
    "buildSampleModelManipulator",
    "ccrba",
    "centerOfMass",
    "computeABADerivatives",
    "computeAllTerms",
    "computeCentroidalDynamicsDerivatives",
    "computeCentroidalMap",
    "computeCentroidalMapTimeVariation",
    "computeCentroidalMomentum",
    "computeCentroidalMomentumTimeVariation",
    "computeCollision",
    "computeCollisions",
    "computeCoriolisMatrix",
    "computeDistance",
    "computeDistances",
    "computeForwardKinematicsDerivatives",
    "computeFrameJacobian",
    "computeGeneralizedGravity",
    "computeGeneralizedGravityDerivatives",
    "computeJointJacobian",
    "computeJointJacobians",
    "computeJointJacobiansTimeVariation",
    "computeJointTorqueRegressor",
    "computeKKTContactDynamicMatrixInverse",
    "computeKineticEnergy",
    "computeMechanicalEnergy",
    "computeMinverse",
    "computePotentialEnergy",
    "computeRNEADerivatives",
    "computeStaticRegressor",
    "computeStaticTorque",
    "computeStaticTorqueDerivatives",
    "computeSubtreeMasses",
    "computeTotalMass",
    "constraintDynamics",
    "crba",
    "createDatas",
    "dDifference",
    "dIntegrate",
    "dIntegrateTransport",
    "dccrba",
    "difference",
    "distance",
    "exp",
    "exp3",
    "exp3_quat",
    "exp6",
    "exp6_quat",
    "explog",
    "forwardDynamics",
    "forwardKinematics",
    "frameBodyRegressor",
    "frameJacobianTimeVariation",
    "framesForwardKinematics",
    "getAcceleration",
    "getCenterOfMassVelocityDerivatives",
    "getCentroidalDynamicsDerivatives",
    "getClassicalAcceleration",
    "getCoriolisMatrix",
    "getFrameAcceleration",
    "getFrameAccelerationDerivatives",
    "getFrameClassicalAcceleration",
    "getFrameJacobian",
    "getFrameJacobianTimeVariation",
    "getFrameVelocity",
    "getFrameVelocityDerivatives",
    "getJacobianSubtreeCenterOfMass",
    "getJointAccelerationDerivatives",
    "getJointJacobian",
    "getJointJacobianTimeVariation",
    "getJointVelocityDerivatives",
    "getKKTContactDynamicMatrixInverse",
    "getVelocity",
    "impulseDynamics",
    "initConstraintDynamics",
    "install",
    "integrate",
    "interpolate",
    "isNormalized",
    "isSameConfiguration",
    "jacobianCenterOfMass",
    "jacobianSubtreeCenterOfMass",
    "jointBodyRegressor",
    "loadReferenceConfigurations",
    "log",
    "log3",
    "log6",
    "log6_quat",
    "neutral",
    "nle",
    "nonLinearEffects",
    "normalize",
    "omp_get_max_threads",
    "randomConfiguration",
    "removeCollisionPairs",
    "rnea",
    "rneaInParallel",
    "rpy",
    "seed",
    "skew",
    "skewSquare",
    "squaredDistance",
    "transformJointIntoMimic",
    "unSkew",
    "updateFramePlacement",
    "updateFramePlacements",
    "updateGeometryPlacements",
    "utils",
    "visualize",
]


def install() -> None:
    """Make `import pinocchio` give this module, for the rest of the process.

    Call it before importing a library that is written for Pinocchio.
    """
    own = sys.modules[__name__]
    if sys.modules.setdefault("pinocchio", own) is not own:
        raise Error("Pinocchio itself has been imported already. Call install() before that.")
    for module in (explog, robot_wrapper, rpy, utils, visualize):
        sys.modules[module.__name__.removeprefix("torchrbd.compat.")] = module


def __getattr__(name: str) -> NoReturn:
    raise missing_name("pinocchio", name, __all__)
