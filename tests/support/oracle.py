"""Pinocchio, spoken to in a torchrbd model's coordinates."""

import numpy as np
import pinocchio as pin

REFERENCES = {"world_aligned": pin.LOCAL_WORLD_ALIGNED, "local": pin.LOCAL, "world": pin.WORLD}


class Oracle:
    """Methods take one sample as NumPy arrays; `over` maps one across a batch of tensors.

    Joints are matched by name. Conventions are converted here, independently of the library.
    """

    def __init__(self, source, model, add_base=False, mimic=True):
        text = source if isinstance(source, str) else source.read_text()
        base = [pin.JointModelFreeFlyer()] * add_base
        self.pin = pin.buildModelFromXML(text, *base, mimic=mimic)
        self.data, self.model = self.pin.createData(), model
        names = [self.pin.names[1]] * model.floating_base + model.joint_names
        self.joints = [self.pin.joints[self.pin.getJointId(name)] for name in names]
        self.columns = [joint.idx_v + k for joint in self.joints for k in range(joint.nv)]
        self.q_widths = [7 if joint.nv == 6 else 1 for joint in self.joints]
        assert sorted(self.columns) == list(range(self.pin.nv))

    def over(self, method, *tensors, **options):
        rows = zip(*(x.detach().cpu().double().numpy() for x in tensors), strict=True)
        return np.array([np.array(getattr(self, method)(*row, **options)) for row in rows])

    def q(self, q):
        """Pinocchio's configuration."""
        result = np.zeros(self.pin.nq)
        for joint, x in zip(self.joints, np.split(q, np.cumsum(self.q_widths)), strict=False):
            if joint.nq == 7:
                w_first = self.model.convention in ("mujoco", "isaaclab2")
                x = np.r_[x[:3], np.roll(x[3:], -w_first) / np.linalg.norm(x[3:])]
            result[joint.idx_q : joint.idx_q + joint.nq] = (
                np.r_[np.cos(x), np.sin(x)] if joint.nq == 2 else x
            )
        return result

    def tangent(self, q):
        """`T`, with Pinocchio's velocity `T @ v`."""
        turn, q = np.eye(self.pin.nv), self.q(q)
        parts = {"pinocchio": (), "mujoco": (0,)}.get(self.model.convention, (0, 3))
        for joint in (joint for joint in self.joints if joint.nv == 6):
            rotation = pin.Quaternion(q[joint.idx_q + 3 : joint.idx_q + 7]).matrix()
            for start in (joint.idx_v + part for part in parts):
                turn[start : start + 3, start : start + 3] = rotation.T
        return turn[:, self.columns]

    def state(self, q, v, a=None):
        """Pinocchio's `q`, `v` and `a`."""
        turn = self.tangent(q)
        v, a = turn @ v, turn @ (np.zeros_like(v) if a is None else a)
        for i in (joint.idx_v for joint in self.joints if joint.nv == 6):
            if self.model.convention != "pinocchio":
                a[i : i + 3] -= np.cross(v[i + 3 : i + 6], v[i : i + 3])
        return self.q(q), v, a

    def frame(self, name):
        """Pinocchio's number for a frame."""
        joints = pin.FrameType(pin.JOINT | pin.FIXED_JOINT)
        is_link = self.pin.existFrame(name, pin.BODY)
        found = self.pin.getFrameId(name.removeprefix("joint:"), pin.BODY if is_link else joints)
        assert found < self.pin.nframes
        return found

    def forward_kinematics(self, q, frames):
        pin.framesForwardKinematics(self.pin, self.data, self.q(q))
        return [self.data.oMf[self.frame(name)].homogeneous for name in frames]

    def jacobian(self, q, frames, reference="world_aligned"):
        pin.computeJointJacobians(self.pin, self.data, self.q(q))
        turn, reference = self.tangent(q), REFERENCES[reference]
        return [
            pin.getFrameJacobian(self.pin, self.data, self.frame(name), reference).reshape(6, -1)
            @ turn
            for name in frames
        ]

    def crba(self, q):
        # Fresh data: with mimic joints, Pinocchio's crba adds to its previous result.
        turn = self.tangent(q)
        return turn.T @ pin.crba(self.pin, self.pin.createData(), self.q(q)) @ turn

    def rnea(self, q, v, a, *wrenches, frames=()):
        tau = self.tangent(q).T @ pin.rnea(self.pin, self.data, *self.state(q, v, a))
        return tau - self._external(q, wrenches, frames)

    def aba(self, q, v, tau, *wrenches, frames=()):
        if len(self.pin.mimicking_joints):  # Pinocchio's aba refuses these
            return np.linalg.solve(
                self.crba(q), tau - self.rnea(q, v, 0 * v, *wrenches, frames=frames)
            )
        turn, (position, velocity, drift) = self.tangent(q), self.state(q, v)
        tau = turn @ (tau + self._external(q, wrenches, frames))
        return turn.T @ (pin.aba(self.pin, self.data, position, velocity, tau) - drift)

    def _external(self, q, wrenches, frames):
        return sum(j.T @ w for j, w in zip(self.jacobian(q, frames), wrenches, strict=True))
