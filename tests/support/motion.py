"""Oracles for configurations and for the motion of frames, and a robot with every kind of joint."""

from dataclasses import replace

import numpy as np
import pinocchio as pin
import torch

from torchrbd.model.model import model_of

from .oracle import REFERENCES, Oracle
from .robots import load_in, urdf_tree

# A floating joint on a moving parent, a mimic joint, a slide and a second branch.
MIXED = urdf_tree(
    [(0, "revolute"), (1, "floating"), (2, "revolute", 1), (0, "prismatic"), (4, "fixed")], seed=3
)


def with_ball(convention):
    """Hinge, ball, hinge, and the same robot in Pinocchio. URDF has no word for a ball joint."""
    urdf = urdf_tree([(0, "revolute"), (1, "revolute"), (2, "revolute")], seed=4)
    description = load_in(convention, urdf)._constants.description
    links = [
        replace(link, joints=(replace(link.joints[0], kind="ball"),))
        if link.name == "link2"
        else link
        for link in description.links
    ]
    model = model_of(replace(description, links=tuple(links)))

    hinges, twin = pin.buildModelFromXML(urdf), pin.Model()
    for k in (1, 2, 3):
        joint = pin.JointModelSpherical() if k == 2 else hinges.joints[k]
        twin.addJoint(k - 1, joint, hinges.jointPlacements[k], f"joint{k}")
        twin.addFrame(pin.Frame(f"link{k}", k, 0, pin.SE3.Identity(), pin.BODY))
    return model, MotionOracle.of(twin, model)


def exp6(twist):
    """SE(3)'s exponential of `(..., 6)`, as a matrix exponential."""
    x, y, z, a, b, c = twist.unbind(-1)
    zero = torch.zeros_like(x)
    entries = [zero, -c, b, x, c, zero, -a, y, -b, a, zero, z, zero, zero, zero, zero]
    return torch.linalg.matrix_exp(torch.stack(entries, -1).unflatten(-1, (4, 4)))


class MotionOracle(Oracle):
    @classmethod
    def of(cls, twin, model):
        self = cls.__new__(cls)
        self.pin, self.data, self.model = twin, twin.createData(), model
        self.joints = [twin.joints[twin.getJointId(name)] for name in model.joint_names]
        self.columns = [joint.idx_v + k for joint in self.joints for k in range(joint.nv)]
        self.q_widths = [joint.nq for joint in self.joints]
        return self

    def q(self, q):
        result = super().q(q)
        for joint in (joint for joint in self.joints if joint.nq == 4):
            part = result[joint.idx_q : joint.idx_q + 4]
            w_first = self.model.convention in ("mujoco", "isaaclab2")
            part[:] = np.roll(part, -w_first) / np.linalg.norm(part)
        return result

    def integrate(self, q, v):
        """Pinocchio's configuration after the step."""
        start, velocity, _ = self.state(q, v)
        end = pin.integrate(self.pin, start, velocity)
        for joint in self._on_the_product_group():
            i, k = joint.idx_q, joint.idx_v
            rotation = pin.Quaternion(start[i + 3 : i + 7]).matrix()
            end[i : i + 3] = start[i : i + 3] + rotation @ velocity[k : k + 3]
            spin = velocity[k + 3 : k + 6]
            end[i + 3 : i + 7] = pin.liegroups.SO3().integrate(start[i + 3 : i + 7], spin)
        return end

    def difference(self, q0, q1):
        start, end = self.q(q0), self.q(q1)
        velocity = pin.difference(self.pin, start, end)
        for joint in self._on_the_product_group():
            i, k = joint.idx_q, joint.idx_v
            rotation = pin.Quaternion(start[i + 3 : i + 7]).matrix()
            velocity[k : k + 3] = rotation.T @ (end - start)[i : i + 3]
        return self.tangent(q0).T @ velocity

    def frame_velocity(self, q, v, frames, reference):
        return self._frame_motion(pin.getFrameVelocity, q, v, None, frames, reference)

    def frame_acceleration(self, q, v, a, frames, reference, spatial=False):
        read = pin.getFrameAcceleration if spatial else pin.getFrameClassicalAcceleration
        return self._frame_motion(read, q, v, a, frames, reference)

    def jacobian_dot(self, q, v, frames, reference):
        position, velocity, _ = self.state(q, v)
        pin.computeJointJacobiansTimeVariation(self.pin, self.data, position, velocity)
        turn, turning = self.tangent(q), np.zeros((self.pin.nv, self.pin.nv))
        for joint in self._on_the_product_group():
            spin = pin.skew(velocity[joint.idx_v + 3 : joint.idx_v + 6])
            for part in (0,) if self.model.convention == "mujoco" else (0, 3):
                block = slice(joint.idx_v + part, joint.idx_v + part + 3)
                turning[block, block] = -spin
        results = []
        for name in frames:
            frame = self.frame(name)
            jacobian = pin.getFrameJacobian(self.pin, self.data, frame, REFERENCES[reference])
            results.append((self._time_variation(frame, reference) + jacobian @ turning) @ turn)
        return results

    def _time_variation(self, frame, reference):
        arguments = (self.pin, self.data, frame)
        if reference == "world" or not len(self.pin.mimicking_joints):
            return pin.getFrameJacobianTimeVariation(*arguments, REFERENCES[reference])
        # With mimic joints, Pinocchio 4.1 agrees with its own Jacobian only in WORLD.
        pose = pin.updateFramePlacement(*arguments)
        velocity = pin.getFrameVelocity(*arguments, REFERENCES[reference])
        if reference == "world_aligned":
            pose, velocity.angular = pin.SE3(np.eye(3), pose.translation), np.zeros(3)
        jacobian = pin.getFrameJacobian(*arguments, REFERENCES[reference])
        in_world = pin.getFrameJacobianTimeVariation(*arguments, pin.WORLD)
        return pose.inverse().action @ in_world - velocity.action @ jacobian

    def _frame_motion(self, read, q, v, a, frames, reference):
        pin.forwardKinematics(self.pin, self.data, *self.state(q, v, a))
        reference = REFERENCES[reference]
        return [read(self.pin, self.data, self.frame(name), reference).vector for name in frames]

    def _on_the_product_group(self):
        floating = [joint for joint in self.joints if joint.nv == 6]
        return [] if self.model.convention == "pinocchio" else floating


def robot(kind, convention):
    """A model and its oracle."""
    if kind == "ball":
        return with_ball(convention)
    urdf = MIXED if kind == "mixed" else urdf_tree([(0, "revolute"), (1, "prismatic")], seed=5)
    model = load_in(convention, urdf, floating_base=kind == "floating" or None)
    return model, MotionOracle(urdf, model, add_base=kind == "floating")
