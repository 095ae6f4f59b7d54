"""Identify and calibrate a robot from its recordings, and write it back. Needs the `sysid` extra.

`logs` reads files into samples, `fitting` finds the parameters, and `reporting` shows the outcome.
`calibration` and `excitation` stand beside them, and the other modules hold what they share.
"""

from torchrbd.errors import IdentificationWarning, LogFileError
from torchrbd.sysid.calibration import Calibration, calibrate
from torchrbd.sysid.excitation.design import Excitation, design_excitation
from torchrbd.sysid.fitting.base import BaseParameters, base_parameters
from torchrbd.sysid.fitting.fit import identify
from torchrbd.sysid.parameters import PARAMETERS, predict_torque, torque_offset, write_urdf
from torchrbd.sysid.result import BaseEstimate, Estimate, Identification

__all__ = [
    "PARAMETERS",
    "BaseEstimate",
    "BaseParameters",
    "Calibration",
    "Estimate",
    "Excitation",
    "Identification",
    "IdentificationWarning",
    "LogFileError",
    "base_parameters",
    "calibrate",
    "design_excitation",
    "identify",
    "predict_torque",
    "torque_offset",
    "write_urdf",
]
