"""GRiD's PyTorch bindings, `grid_rbd`. Written from their source; this has never been run.

They do not name their joints, so Pinocchio's order is assumed; the answer check guards that.
"""

import xml.etree.ElementTree as ET

import grid_rbd
import numpy as np

from suite.cells import LARGEST_PAPER_BATCH
from suite.conventions import pose_of
from suite.peers.torch_peer import TorchPeer

_METHODS = {"fk": "end_effector_pose", "rnea": "inverse_dynamics", "crba": "crba", "aba": "aba"}
_TARGET = "timed_frame"


class Grid(TorchPeer):
    def __init__(self, robot, settings):
        super().__init__(robot, settings)
        largest = settings.batches[-1]
        self._handle = grid_rbd.register_robot(
            f"torchrbd_suite_{robot.name}",
            urdf_string=_with_target(robot),
            floating_base=robot.floating,
            ee_joint_names=[_TARGET],
            max_batch_size=largest if settings.full else min(largest, LARGEST_PAPER_BATCH),
            cache_dir="grid",  # in the process's scratch folder
            backend="torch",
            algorithm_list=[*_METHODS.values(), "forward_dynamics_gradient"],
            enable_mujoco_kernels=False,
        )

    def function(self, cell):
        return getattr(self._handle, _METHODS[cell.algorithm])

    def arrays(self, cell, result):
        (array,) = super().arrays(cell, result)
        if cell.algorithm != "fk":
            return [array]
        roll, pitch, yaw = (_about(axis, array[:, 3 + axis]) for axis in range(3))
        return [pose_of(array[:, :3], yaw @ pitch @ roll)]

    def peak_bytes(self, work):
        return None  # its buffers are not PyTorch's


def _with_target(robot):
    """The URDF with a fixed joint at the frame, since GRiD's targets are fixed joints."""
    root = ET.parse(robot.path).getroot()
    ET.SubElement(root, "link", name=f"{_TARGET}_link")
    joint = ET.SubElement(root, "joint", name=_TARGET, type="fixed")
    ET.SubElement(joint, "origin", xyz="0 0 0", rpy="0 0 0")
    ET.SubElement(joint, "parent", link=robot.frame)
    ET.SubElement(joint, "child", link=f"{_TARGET}_link")
    return ET.tostring(root, encoding="unicode")


def _about(axis, angles):
    skew, angles = np.cross(np.eye(3), np.eye(3)[axis]), angles[:, None, None]
    return np.eye(3) + np.sin(angles) * skew + (1 - np.cos(angles)) * skew @ skew
