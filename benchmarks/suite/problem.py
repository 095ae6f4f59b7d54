"""The work that every peer gets. It holds NumPy arrays only, so that any process can read it."""

from typing import NamedTuple

import numpy as np


class Robot(NamedTuple):
    name: str
    path: str  # of a URDF with only links, inertias and joints
    floating: bool
    frame: str  # the link whose pose and Jacobian are timed
    joints: list  # the moving joints, in Pinocchio's order
    chain: list  # those between the root and the frame
    offset: np.ndarray  # (4, 4): the frame in the last of those
    root: str
    leaves: list

    @property
    def nv(self):
        return len(self.joints) + 6 * self.floating


class Samples(NamedTuple):
    """States in Pinocchio's convention, and its answers by algorithm, all batch first."""

    q: np.ndarray
    v: np.ndarray
    a: np.ndarray
    tau: np.ndarray
    answers: dict


class Problem(NamedTuple):
    """A batch repeats `samples`. `ahead` and `behind` are a small step to either side of them."""

    robot: Robot
    samples: Samples
    ahead: Samples
    behind: Samples
