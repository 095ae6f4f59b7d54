"""A robot's log in SI units."""

from dataclasses import dataclass

from torchrbd.model.description import Joint
from torchrbd.sysid.parameters import Floats


@dataclass
class Log:
    """Columns `(samples,)` by role, such as `q_elbow`, at increasing `time` in s from the start."""

    label: str
    joints: list[Joint]
    time: Floats
    signals: dict[str, Floats]
