"""Identify a robot's parameters from its logs, and write them back. Needs the `sysid` extra.

`logs` reads a file into samples, `fitting` finds the parameters, and `reporting` shows the outcome.
The modules beside them hold what they share.
"""

from torchrbd.errors import IdentificationWarning, LogFileError
from torchrbd.sysid.fitting.fit import identify
from torchrbd.sysid.parameters import PARAMETERS, predict_torque, torque_offset, write_urdf
from torchrbd.sysid.result import Estimate, Identification

__all__ = [
    "PARAMETERS",
    "Estimate",
    "Identification",
    "IdentificationWarning",
    "LogFileError",
    "identify",
    "predict_torque",
    "torque_offset",
    "write_urdf",
]
