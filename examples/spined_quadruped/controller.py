"""Task-space impedance control of the spine, and PD control of the legs.

`torque` is a function of one sample: wrap it in `rbd.fuse`, and call it on every physics step, at
most 2.5 ms apart. The model is `spined_quadruped` with a floating base, in any convention and any
joint order. Its masses may differ per environment.

An action has 11 entries, each clipped to ±2. Zero is the standing pose.

    entry     target                                          one unit
    0, 1      x and z of the front body, in the rear body     0.01 m, 0.02 m
    2         pitch of the front body, in the rear body       0.15 rad
    3 to 10   angles of `LEGS`, in that order                 0.5 rad
"""

from typing import NamedTuple

import torch
from torch import Tensor

import torchrbd as rbd

SPINE = ("spine1", "spine2", "spine3")
LEGS = tuple(f"{leg}_{joint}" for leg in ("FL", "FR", "RL", "RR") for joint in ("hip", "knee"))
ACTIONS, ACTION_LIMIT = len(SPINE) + len(LEGS), 2.0
TIP = "front_body"

REST = (0.22, 0.0, 0.0)  # x, z and pitch of the tip with every joint at zero
SPINE_SCALE, LEG_SCALE = (0.01, 0.02, 0.15), 0.5
SPINE_STIFFNESS = (3000.0, 2000.0, 20.0)  # N/m, N/m and N m/rad
SPINE_DAMPING = 60.0  # 1/s: it multiplies the task-space inertia
LEG_STIFFNESS, LEG_DAMPING = 20.0, 0.3  # N m/rad and N m s/rad
SPINE_EFFORT, LEG_EFFORT = 20.0, 12.0  # N m


class Dynamics(NamedTuple):
    """All that the control law needs from a dynamics library.

    The first three describe the tip with the base held still at the world's origin.
    """

    pose: Tensor  # (4, 4)
    jacobian: Tensor  # (6, nv), world-aligned
    drift: Tensor  # (6,): the bias acceleration J̇ v
    bias: Tensor  # (nv,): RNEA at zero acceleration
    mass: Tensor  # (nv, nv)


def torque(model: rbd.Model, q: Tensor, v: Tensor, action: Tensor) -> Tensor:
    """Generalised forces `(nv,)`, zero on the base, from `q (nq,)`, `v (nv,)`, `action (11,)`."""
    return control_law(model, dynamics(model, q, v), q, v, action)


def dynamics(model: rbd.Model, q: Tensor, v: Tensor) -> Dynamics:
    """Forward kinematics, a Jacobian, its bias acceleration, RNEA and CRBA, for one sample."""
    zero = torch.zeros_like(v)
    held_q = torch.cat([model.neutral(dtype=q.dtype, device=q.device)[:7], q[7:]])
    held_v = torch.cat([zero[:6], v[6:]])
    return Dynamics(
        rbd.forward_kinematics(model, held_q, TIP),
        rbd.jacobian(model, held_q, TIP),
        rbd.frame_acceleration(model, held_q, held_v, zero, TIP),
        rbd.rnea(model, q, v, zero),
        rbd.crba(model, q),
    )


def control_law(model: rbd.Model, terms: Dynamics, q: Tensor, v: Tensor, action: Tensor) -> Tensor:
    """`torque`, from dynamics that any library may have computed."""
    action = action.clamp(-ACTION_LIMIT, ACTION_LIMIT)
    spine = _spine_torque(terms, columns(model, SPINE), v, action[:3])
    legs = columns(model, LEGS)
    error = LEG_SCALE * action[3:] - q[1:][legs]
    leg = LEG_STIFFNESS * error - LEG_DAMPING * v[legs]
    joints = torch.cat(
        [spine.clamp(-SPINE_EFFORT, SPINE_EFFORT), leg.clamp(-LEG_EFFORT, LEG_EFFORT)]
    )
    order = [(*SPINE, *LEGS).index(name) for name in model.joint_names]
    return torch.cat([torch.zeros_like(v[:6]), joints[order]])


def columns(model: rbd.Model, joints: tuple[str, ...]) -> list[int]:
    """Where the named joints are in `v`. In `q` they are one further on."""
    return [6 + model.joint_names.index(name) for name in joints]


def _spine_torque(terms: Dynamics, spine: list[int], v: Tensor, action: Tensor) -> Tensor:
    """Make the tip obey `Λ ẍ + d Λ ẋ + K (x - target) = external force`, with the legs rigid."""
    pose, rows = terms.pose, [0, 2, 4]
    x = torch.stack([pose[0, 3], pose[2, 3], torch.atan2(pose[0, 2], pose[0, 0])])
    target = x.new_tensor(REST) + x.new_tensor(SPINE_SCALE) * action
    jacobian = terms.jacobian[rows][:, spine]

    # Nothing holds the base, so it recoils: eliminate its acceleration from the spine's rows.
    coupling = terms.mass[:6, spine]
    recoil = torch.cholesky_solve(coupling, torch.linalg.cholesky_ex(terms.mass[:6, :6]).L).T
    inertia = terms.mass[spine][:, spine] - recoil @ coupling
    bias = terms.bias[spine] - recoil @ terms.bias[:6]

    acceleration = -SPINE_DAMPING * v[spine] - torch.linalg.solve_ex(jacobian, terms.drift[rows])[0]
    spring = x.new_tensor(SPINE_STIFFNESS) * (target - x)
    return inertia @ acceleration + bias + jacobian.T @ spring
