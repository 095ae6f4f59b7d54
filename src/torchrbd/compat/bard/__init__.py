"""The interface of bard 0.4 on torchrbd: `from torchrbd.compat import bard`.

A floating `q` starts with a position and a wxyz quaternion, and its velocity is in base axes.
Joints go depth-first in the file's order. Every result is a fresh, differentiable tensor.
"""

from typing import NoReturn

from torchrbd.compat.bard.data import Data
from torchrbd.compat.bard.functions import (
    aba,
    crba,
    create_data,
    forward_kinematics,
    jacobian,
    rnea,
    spatial_acceleration,
    update_kinematics,
)
from torchrbd.compat.bard.model import Model, build_model_from_urdf
from torchrbd.compat.uncovered import missing_name

__version__ = "0.4.3"
"""The release of bard whose interface this is."""

__all__ = [
    "Data",
    "Model",
    "aba",
    "build_model_from_urdf",
    "crba",
    "create_data",
    "forward_kinematics",
    "jacobian",
    "rnea",
    "spatial_acceleration",
    "update_kinematics",
]


def __getattr__(name: str) -> NoReturn:
    raise missing_name("bard", name, __all__)
