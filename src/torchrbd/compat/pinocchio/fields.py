"""Each field of `Data` as a function of the call that last wrote it. Results are fresh tensors."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor

from torchrbd.api import centroidal, derivatives, dynamics, frame_motion, kinematics, terms
from torchrbd.compat.pinocchio.arrays import cross, hat, times
from torchrbd.compat.pinocchio.state import State


def of_frame(state: State, quantity: str, frame: int, reference: str) -> Tensor:
    """A frame's `"J"` or `"dJ"` `(..., 6, nv)`, or its `"v"` or spatial `"a"` `(..., 6)`."""
    robot, q, source = state.geometry, state.q, state.layout.sources[frame]
    if source is None:
        return q.new_zeros(*q.shape[:-1], 6, *([robot.nv] if "J" in quantity else []))
    if quantity == "J":
        return kinematics.jacobian(robot, q, source, reference)
    if quantity == "dJ":
        return frame_motion.jacobian_dot(robot, q, state.v, source, reference)
    if quantity == "v":
        return frame_motion.frame_velocity(robot, q, state.v, source, reference)
    return frame_motion.frame_acceleration(
        robot, q, state.v, state.a, source, reference, spatial=True
    )


def _joint_columns(state: State, jacobian: Callable[..., Tensor], *v: Tensor) -> Tensor:
    """Each joint's own columns of `jacobian` in the world's frame, side by side."""
    layout, of = state.layout, partial(jacobian, state.geometry, state.q, *v, reference="world")
    joints, sources = layout.joints[1:], layout.joint_sources
    if not joints:
        return state.q.new_zeros(*state.q.shape[:-1], 6, 0)
    if all(joint.nv for joint in joints):
        # In depth-first order, the next leaf lies below a joint and so has its columns.
        leaves = [joint for joint in joints if joint.id not in layout.parents]
        matrices = of([sources[leaf.id - 1] for leaf in leaves]).unbind(-3)
        ends = [leaf.idx_v + leaf.nv for leaf in leaves]
        spans = zip(matrices, [0, *ends], ends, strict=False)
        return torch.cat([matrix[..., start:end] for matrix, start, end in spans], -1)
    # A mimic joint has a column of its own here: what it adds to its parent's matrix.
    matrices = of(sources).unbind(-3)
    above = [torch.zeros_like(matrices[0]), *matrices]
    added = (above[joint.id] - above[layout.parents[joint.id]] for joint in joints)
    pairs = zip(added, joints, strict=True)
    return torch.cat([x[..., j.idx_v : j.idx_v + (j.nv or 1)] for x, j in pairs], -1)


def _turning_of_forces(state: State) -> Tensor:
    """What `Σ Jᵀ f` gains by `q`, `(..., nv, nv)`, because `fext` turns with the joints."""
    forces = state.wrenches or {}
    matrices = kinematics.jacobian(state.geometry, state.q, list(forces))
    halves = torch.stack(list(forces.values()), -2).unflatten(-1, (2, 3))
    rates = -hat(halves).flatten(-3, -2) @ matrices[..., 3:, :]
    return (matrices.mT @ rates).sum(-3)


def _rnea_derivatives(s: State) -> tuple[Tensor, Tensor, Tensor]:
    by_q, by_v, mass = derivatives.rnea_derivatives(s.robot, s.q, s.v, s.a, s.wrenches)
    return by_q - _turning_of_forces(s) if s.wrenches else by_q, by_v, mass


def _aba_derivatives(s: State) -> tuple[Tensor, Tensor, Tensor]:
    tau = s.vectors["tau"]
    by_q, by_v, inverse = derivatives.aba_derivatives(s.robot, s.q, s.v, tau, s.wrenches)
    return by_q + inverse @ _turning_of_forces(s) if s.wrenches else by_q, by_v, inverse


def derivative(state: State, of: str, place: int) -> Tensor:
    result: Tensor = state.once(_rnea_derivatives if of == "rnea" else _aba_derivatives)[place]
    return result.clone()


def _bodies(state: State, name: str) -> Tensor:
    return state.medium.tensor([getattr(body, name) for body in state.layout.inertias[1:]])


def _com_acceleration(s: State) -> Tensor:
    joints = s.layout.joint_sources
    spin = frame_motion.frame_velocity(s.geometry, s.q, s.v, joints)[..., 3:]
    acceleration = frame_motion.frame_acceleration(s.geometry, s.q, s.v, s.a, joints)
    linear, angular = acceleration.split(3, -1)
    arm = times(s.joint_poses()[..., :3, :3], _bodies(s, "lever"))
    each = linear + cross(angular, arm) + cross(spin, cross(spin, arm))
    return torch.sum(_bodies(s, "mass")[:, None] * each, -2) / s.layout.moving_mass()


def _centroidal_inertia(state: State) -> Tensor:
    poses, centre = state.joint_poses(), centroidal.center_of_mass(state.geometry, state.q)
    rotation, shift = poses[..., :3, :3], poses[..., :3, 3] - centre[..., None, :]
    arm = hat(times(rotation, _bodies(state, "lever")) + shift)
    turned = rotation @ _bodies(state, "inertia") @ rotation.mT
    return (turned - _bodies(state, "mass")[:, None, None] * arm @ arm).sum(-3)


def _momentum(state: State) -> Tensor:
    return centroidal.centroidal_momentum(state.geometry, state.q, state.v)


class Field(NamedTuple):
    """How to `compute` a field, and its `shape` before that. `"nv"` stands for that size."""

    shape: tuple[Any, ...]
    compute: Callable[[State], Tensor]


_VECTOR, _MATRIX, _MAP = ("nv",), ("nv", "nv"), (6, "nv")

FIELDS = {
    "tau": Field(_VECTOR, lambda s: dynamics.rnea(s.robot, s.q, s.v, s.a, s.wrenches)),
    "ddq": Field(_VECTOR, lambda s: s.a.clone()),
    "nle": Field(_VECTOR, lambda s: terms.bias_forces(s.robot, s.q, s.v)),
    "g": Field(_VECTOR, lambda s: terms.gravity_torque(s.robot, s.q)),
    "M": Field(_MATRIX, lambda s: dynamics.crba(s.robot, s.q)),
    "Minv": Field(_MATRIX, lambda s: terms.mass_matrix_inverse(s.robot, s.q)),
    "C": Field(_MATRIX, lambda s: terms.coriolis_matrix(s.geometry, s.q, s.v)),
    "dtau_dq": Field(_MATRIX, lambda s: derivative(s, "rnea", 0)),
    "dtau_dv": Field(_MATRIX, lambda s: derivative(s, "rnea", 1)),
    "ddq_dq": Field(_MATRIX, lambda s: derivative(s, "aba", 0)),
    "ddq_dv": Field(_MATRIX, lambda s: derivative(s, "aba", 1)),
    "J": Field(_MAP, lambda s: _joint_columns(s, kinematics.jacobian)),
    "dJ": Field(_MAP, lambda s: _joint_columns(s, frame_motion.jacobian_dot, s.v)),
    "com": Field((3,), lambda s: centroidal.center_of_mass(s.geometry, s.q)),
    "vcom": Field((3,), lambda s: _momentum(s)[..., :3] / s.layout.moving_mass()),
    "acom": Field((3,), _com_acceleration),
    "mass": Field((), lambda s: s.medium.tensor(s.layout.moving_mass())),
    "Jcom": Field((3, "nv"), lambda s: centroidal.com_jacobian(s.geometry, s.q)),
    "Ag": Field(_MAP, lambda s: centroidal.centroidal_map(s.geometry, s.q)),
    "hg": Field((6,), _momentum),
    "Ig": Field((3, 3), _centroidal_inertia),
    "kinetic_energy": Field((), lambda s: terms.kinetic_energy(s.robot, s.q, s.v)),
    "potential_energy": Field((), lambda s: terms.potential_energy(s.robot, s.q)),
}
