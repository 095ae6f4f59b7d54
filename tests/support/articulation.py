"""A stand-in for Isaac Lab's `Articulation`, whose every number comes from Pinocchio.

It follows the conventions that tests_isaaclab measures on 3.0, and those of the source of 2.x.
"""

from types import SimpleNamespace

import numpy as np
import pinocchio as pin
import torch

GRAVITY = np.array([1.0, -2.0, -9.0])


def _tensor(values):
    return torch.tensor(np.array(values), dtype=torch.float32)


class StandIn:
    """Fixed joints are merged, and joints are in reverse order. `truth` has what Isaac Lab reports.

    `version` is "newton", "physx" or "ovphysx" for 3.0, or "2.x".
    """

    def __init__(self, urdf, floating=True, version="newton", environments=3, device="cpu"):
        self.is_fixed_base, self.is_initialized = not floating, True
        self._urdf, self._version, self._count = urdf, version, environments
        self.device, self.gravity = device, GRAVITY
        self.scene = SimpleNamespace(get_gravity=lambda: tuple(self.gravity))
        self._rng = np.random.default_rng(0)
        model, self._first = self._model(), 1 + floating
        self.joint_names = list(model.names[self._first :])[::-1]
        carried = {}
        for frame in (frame for frame in model.frames if frame.type == pin.BODY):
            carried.setdefault(frame.parentJoint, frame.name)
        self._joints = [self._first - 1, *map(model.getJointId, self.joint_names)]
        self.body_names = [carried[joint] for joint in self._joints]
        self.data = SimpleNamespace()
        if version in ("physx", "2.x"):
            self.data._physics_sim_view = self.scene
        self.randomise()

    def _model(self):
        base = [] if self.is_fixed_base else [pin.JointModelFreeFlyer()]
        return pin.buildModelFromXML(self._urdf, *base)

    def randomise(self, spread=1.0, distance=1.0):
        """New parameters, and a new state with joints within `spread` of zero."""
        rows = [self._environment(spread, distance) for _ in range(self._count)]
        truth = {name: _tensor([row[name] for row in rows]).to(self.device) for name in rows[0]}
        self.truth = truth
        if self._version == "ovphysx" and not self.gravity.any():
            truth["GRAVITY_VEC_W"][:, 2] = -1
        if self._version != "newton":
            truth["GRAVITY_VEC_W"] = torch.nn.functional.normalize(truth["GRAVITY_VEC_W"])
        if self._version == "2.x":
            self._publish_version_2()
        else:
            vars(self.data).update({name: SimpleNamespace(torch=x) for name, x in truth.items()})
            self.data.__backend_name__ = self._version

    def _publish_version_2(self):
        truth, w_first = self.truth, [0, 1, 2, 6, 3, 4, 5]
        for name in ("joint_pos", "joint_vel", "joint_armature", "GRAVITY_VEC_W"):
            setattr(self.data, name, truth[name])
        for part in ("root", "body"):
            state = [truth[f"{part}_link_pose_w"][..., w_first], truth[f"{part}_link_vel_w"]]
            setattr(self.data, f"{part}_link_state_w", torch.cat(state, -1))
        self.root_physx_view = SimpleNamespace(
            get_masses=lambda: truth["body_mass"].cpu(),
            get_coms=lambda: torch.nn.functional.pad(
                truth["body_com_pos_b"].cpu(), (0, 4), value=0.5
            ),
            get_inertias=lambda: truth["body_inertia"].cpu(),
        )

    def _environment(self, spread, distance):
        rng, model, floating = self._rng, self._model(), not self.is_fixed_base
        for joint in self._joints:
            old, scale = model.inertias[joint], rng.uniform(0.5, 1.5)
            lever = old.lever + rng.normal(0, 0.05, 3)
            model.inertias[joint] = pin.Inertia(old.mass * scale, lever, old.inertia * scale)
        inertias = [model.inertias[joint] for joint in self._joints]
        turn = rng.normal(size=4)
        root_pose = np.r_[rng.normal(size=3) * distance, turn / np.linalg.norm(turn)]
        root = pin.XYZQUATToSE3(root_pose)
        world = pin.SE3.Identity() if floating else root
        model.gravity.linear = world.rotation.T @ self.gravity

        angles = rng.uniform(-spread, spread, len(self.joint_names))
        q = np.r_[root_pose[: 7 * floating], angles[::-1]]
        # Pinocchio's velocity is `tangent @ u`, where u is root_com_vel_w and then joint_vel.
        u, tangent = rng.normal(size=model.nv), np.eye(model.nv)
        tangent[6 * floating :, 6 * floating :] = np.eye(len(angles))[::-1]
        if floating:
            tangent[:3, :3] = tangent[3:6, 3:6] = root.rotation.T
            tangent[:3, 3:6] = pin.skew(inertias[0].lever) @ root.rotation.T

        data = model.createData()
        mass_matrix = tangent.T @ pin.crba(model, data, q) @ tangent
        forces = tangent.T @ pin.computeGeneralizedGravity(model, data, q)
        pin.computeJointJacobians(model, data, q)
        poses, at_link, at_com = [], [], []
        for joint, inertia in zip(self._joints, inertias, strict=True):
            poses.append(world * data.oMi[joint])
            local = pin.getJointJacobian(model, data, joint, pin.LOCAL) if joint else 0 * u[None]
            local = np.broadcast_to(local.reshape(-1, model.nv), (6, model.nv)) @ tangent
            shift = pin.SE3(np.eye(3), -inertia.lever).action
            at_link.append(np.kron(np.eye(2), poses[-1].rotation) @ local)
            at_com.append(np.kron(np.eye(2), poses[-1].rotation) @ shift @ local)
        return {
            "joint_pos": angles,
            "joint_vel": u[6 * floating :],
            "joint_armature": rng.uniform(0.1, 0.5, len(angles)),
            "root_link_pose_w": root_pose,
            "root_link_vel_w": at_link[0] @ u,
            "body_link_pose_w": [pin.SE3ToXYZQUAT(pose) for pose in poses],
            "body_link_vel_w": np.array(at_link) @ u,
            "body_mass": [inertia.mass for inertia in inertias],
            "body_com_pos_b": [inertia.lever.copy() for inertia in inertias],
            "body_inertia": [inertia.inertia.flatten() for inertia in inertias],
            "GRAVITY_VEC_W": self.gravity,
            "body_link_jacobian_w": at_link[not floating :],
            "body_com_jacobian_w": at_com[not floating :],
            "mass_matrix": mass_matrix,
            "gravity_compensation_forces": forces,
            "transforms": [pose.homogeneous for pose in poses],
        }
