"""Batched, differentiable rigid-body dynamics for PyTorch."""

from torchrbd.api.backend import backend
from torchrbd.api.dynamics import aba, crba, rnea
from torchrbd.api.kinematics import forward_kinematics, jacobian
from torchrbd.api.load import load
from torchrbd.api.state import State
from torchrbd.errors import (
    ArgumentError,
    ArgumentTypeError,
    BackendError,
    BackendWarning,
    Error,
    ModelWarning,
    RobotFileError,
    SingularModelError,
    TraceError,
)
from torchrbd.model.model import Model

__version__ = "0.1.0"

__all__ = [
    "ArgumentError",
    "ArgumentTypeError",
    "BackendError",
    "BackendWarning",
    "Error",
    "Model",
    "ModelWarning",
    "RobotFileError",
    "SingularModelError",
    "State",
    "TraceError",
    "aba",
    "backend",
    "crba",
    "forward_kinematics",
    "jacobian",
    "load",
    "rnea",
]
