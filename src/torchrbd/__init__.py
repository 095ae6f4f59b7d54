"""Batched, differentiable rigid-body dynamics for PyTorch."""

from torchrbd.algorithms.passive import FRICTION_SPEED
from torchrbd.api.backend import backend
from torchrbd.api.centroidal import (
    center_of_mass,
    centroidal_map,
    centroidal_momentum,
    centroidal_momentum_rate,
    com_jacobian,
)
from torchrbd.api.closed_loops import (
    Assembly,
    close_loops,
    loop_error,
    loop_jacobian,
    project_acceleration,
    project_velocity,
)
from torchrbd.api.configuration import difference, integrate, interpolate, pose_error
from torchrbd.api.contacts import constrained_dynamics, impulse_dynamics, operational_space_inertia
from torchrbd.api.convert import convert
from torchrbd.api.derivatives import (
    aba_derivatives,
    inertial_parameters,
    regressor,
    rnea_derivatives,
)
from torchrbd.api.dynamics import aba, crba, rnea
from torchrbd.api.export import export_c
from torchrbd.api.forces import (
    actuator_force,
    actuator_torque,
    spring_torque,
    tendon_jacobian,
    tendon_length,
)
from torchrbd.api.frame_motion import frame_acceleration, frame_velocity, jacobian_dot
from torchrbd.api.fusion.fuse import fuse
from torchrbd.api.kinematic_derivatives import (
    centroidal_derivatives,
    difference_derivatives,
    frame_derivatives,
    integrate_derivatives,
)
from torchrbd.api.kinematics import forward_kinematics, jacobian
from torchrbd.api.load import load
from torchrbd.api.loop_dynamics import loop_dynamics, loop_inverse_dynamics
from torchrbd.api.loops import scan, while_loop
from torchrbd.api.state import State
from torchrbd.api.terms import (
    bias_forces,
    coriolis_matrix,
    gravity_torque,
    kinetic_energy,
    mass_matrix_inverse,
    passive_torque,
    potential_energy,
)
from torchrbd.errors import (
    ArgumentError,
    ArgumentTypeError,
    BackendError,
    BackendWarning,
    Error,
    MissingExtraError,
    ModelWarning,
    NotModelledError,
    RobotFileError,
    SingularModelError,
    TraceError,
)
from torchrbd.ik import IKResult, IKTrajectory, solve_ik, solve_ik_trajectory
from torchrbd.model.model import Model

__version__ = "0.1.0"

__all__ = [
    "FRICTION_SPEED",
    "ArgumentError",
    "ArgumentTypeError",
    "Assembly",
    "BackendError",
    "BackendWarning",
    "Error",
    "IKResult",
    "IKTrajectory",
    "MissingExtraError",
    "Model",
    "ModelWarning",
    "NotModelledError",
    "RobotFileError",
    "SingularModelError",
    "State",
    "TraceError",
    "aba",
    "aba_derivatives",
    "actuator_force",
    "actuator_torque",
    "backend",
    "bias_forces",
    "center_of_mass",
    "centroidal_derivatives",
    "centroidal_map",
    "centroidal_momentum",
    "centroidal_momentum_rate",
    "close_loops",
    "com_jacobian",
    "constrained_dynamics",
    "convert",
    "coriolis_matrix",
    "crba",
    "difference",
    "difference_derivatives",
    "export_c",
    "forward_kinematics",
    "frame_acceleration",
    "frame_derivatives",
    "frame_velocity",
    "fuse",
    "gravity_torque",
    "impulse_dynamics",
    "inertial_parameters",
    "integrate",
    "integrate_derivatives",
    "interpolate",
    "jacobian",
    "jacobian_dot",
    "kinetic_energy",
    "load",
    "loop_dynamics",
    "loop_error",
    "loop_inverse_dynamics",
    "loop_jacobian",
    "mass_matrix_inverse",
    "operational_space_inertia",
    "passive_torque",
    "pose_error",
    "potential_energy",
    "project_acceleration",
    "project_velocity",
    "regressor",
    "rnea",
    "rnea_derivatives",
    "scan",
    "solve_ik",
    "solve_ik_trajectory",
    "spring_torque",
    "tendon_jacobian",
    "tendon_length",
    "while_loop",
]
