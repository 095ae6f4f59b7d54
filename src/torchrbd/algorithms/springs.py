"""Springs on joints, springs and dampers on tendons, and gravity compensation, as in MuJoCo."""

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from torchrbd.algorithms.configuration import by_joint, from_joints, joint_layout
from torchrbd.algorithms.kinematics_cache import KinematicsCache
from torchrbd.algorithms.rnea import body_forces, inwards
from torchrbd.algorithms.tendons import Tendons, on_columns
from torchrbd.model.tree import Tree, index
from torchrbd.spatial import lie
from torchrbd.spatial.algebra import apply, dot, transpose
from torchrbd.spatial.inertia import Moments
from torchrbd.spatial.pose import matrix_from_xyzw
from torchrbd.spatial.vectors import halves, spatial


def spring_torque(data: KinematicsCache, v: Tensor, tendons: Tendons | None = None) -> Tensor:
    """The sum `(nv, B)` of all three. `tendons` are the robot's, if they are at hand."""
    passive = data.tables.constant(~data.tree.table(compensated_by_actuators))
    per_axis = torch.where(passive, gravity_compensation(data), 0.0)
    if (data.may_be_nonzero("tendon_stiffness") | data.may_be_nonzero("tendon_damping")).any():
        tendons = tendons or Tendons(data)
        forces = tendon_forces(data, tendons.length, tendons.jacobian.speeds(v))
        per_axis = per_axis + tendons.jacobian.on_axes(forces)
    return joint_springs(data) + on_columns(data, per_axis)


def joint_springs(data: KinematicsCache) -> Tensor:
    """`(nv, B)`. A spring turns a ball or floating joint back the shortest way.

    In every convention, the stiffnesses of such a joint belong to its parent's axes for the
    translation, and to its own for the rotation.
    """
    entries, columns = data.tree.table(joint_layout)
    position, ball, floating = by_joint(data, data.q, entries)
    rest, ball_rest, floating_rest = by_joint(data, data.model.parameter("rest_position"), entries)
    stiffness = by_joint(data, data.model.parameter("stiffness"), columns)
    parts = [stiffness[0] * (rest - position)]
    if len(ball):
        parts.append(stiffness[1] * lie.log_quaternion(lie.between(ball, ball_rest)))
    if len(floating):
        turn = lie.log_quaternion(lie.between(floating[:, 3:], floating_rest[:, 3:]))
        force, torque = halves(stiffness[2] * spatial(floating_rest[:, :3] - floating[:, :3], turn))
        convention, rotation = data.tree.coordinates.convention, matrix_from_xyzw(floating[:, 3:])
        force = force if convention.linear_in_world else apply(transpose(rotation), force)
        parts.append(
            spatial(force, apply(rotation, torque) if convention.angular_in_world else torque)
        )
    return from_joints(data, parts, columns)


def tendon_forces(data: KinematicsCache, length: Tensor, speed: Tensor) -> Tensor:
    """The force `(tendons, B)` of each tendon's spring and damper, which is negative in tension."""
    shortest, longest = data.model.parameter("tendon_rest_length").unbind(1)
    # Where the two are equal there is no slack, and the stiffness must reach the gradient.
    is_slack = (length >= shortest) & (length <= longest) & (shortest < longest)
    stretch = torch.where(is_slack, 0.0, length - torch.where(length > longest, longest, shortest))
    stiffness, damping = map(data.model.parameter, ("tendon_stiffness", "tendon_damping"))
    return -(stiffness * stretch + damping * speed)


def gravity_compensation(data: KinematicsCache) -> Tensor:
    """The forces `(axes, B)` that hold up each link's share of its weight."""
    model, tables, tree = data.model, data.tables, data.tree
    links = np.flatnonzero(data.may_be_nonzero("gravity_compensation"))
    if not (len(links) and tree.size):
        return tables.zeros(len(tree.axes))
    share, mass, com = (
        tables.take(model.parameter(name), links)
        for name in ("gravity_compensation", "mass", "com")
    )
    frames = index(model.constants.link_frames)[links]
    held, rows = (share * mass)[:, None], data.rows_of(frames.tolist())
    moment = held * tables.take_pose(model.placements, frames).point(com)
    bodies = Moments(
        data.on_bodies(held, rows), data.on_bodies(moment, rows), tables.zeros(1, 3, 3)
    )
    forces = body_forces(data, tables.zeros(tree.coordinates.nv), None, None, bodies)
    return dot(data.axes, tables.take(inwards(data, forces), tree.axis_rows))


def compensated_by_actuators(tree: Tree) -> NDArray[np.bool_]:
    """The axes whose gravity compensation belongs to `actuator_torque`."""
    return np.array([tree.bodies[row].joint.actuators_compensate for row in tree.axis_rows], bool)
