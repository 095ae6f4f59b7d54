"""cuRobo 2. Written from its source; this has never been run."""

import numpy as np
from curobo._src.robot.dynamics.dynamics import Dynamics
from curobo._src.robot.dynamics.dynamics_cfg import DynamicsCfg
from curobo.kinematics import Kinematics, KinematicsCfg
from curobo.types import JointState

from suite.conventions import Convention, base_pose
from suite.peers.base import Unsupported
from suite.peers.torch_peer import TorchPeer


class Curobo(TorchPeer):
    def __init__(self, robot, settings):
        if robot.floating:
            raise Unsupported("no floating base")
        super().__init__(robot, settings)
        # It models only the links on the way to its tool frames, and dynamics needs them all.
        self._chain = KinematicsCfg.from_basic_urdf(robot.path, robot.root, [robot.frame])
        self._tree = KinematicsCfg.from_basic_urdf(robot.path, robot.root, robot.leaves)

    def convention(self, algorithm):
        config = self._tree if algorithm == "rnea" else self._chain
        return Convention(config.kinematics_config.joint_names)

    def function(self, cell):
        if cell.algorithm == "rnea":
            dynamics = Dynamics(DynamicsCfg(self._tree.kinematics_config, self._tree.device_cfg))
            dynamics.setup_batch_size(cell.batch)
            return lambda q, v, a: dynamics.compute_inverse_dynamics(
                JointState(position=q, velocity=v, acceleration=a)
            )
        kinematics = Kinematics(
            self._chain, compute_jacobian=cell.algorithm == "jacobian", compute_spheres=False
        )
        return lambda q: kinematics.compute_kinematics(JointState(position=q))

    def arrays(self, cell, result):
        if cell.algorithm == "rnea":
            return super().arrays(cell, result)
        if cell.algorithm == "jacobian":
            return [self.to_numpy(result.tool_jacobians)]
        position = self.to_numpy(result.tool_poses.position).reshape(-1, 3)
        wxyz = self.to_numpy(result.tool_poses.quaternion).reshape(-1, 4)
        return [base_pose(np.hstack([position, np.roll(wxyz, -1, axis=1)]))]
