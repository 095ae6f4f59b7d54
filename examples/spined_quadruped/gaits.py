"""Generated reference gaits, and the observation by which AMP compares a motion with them.

The gaits come from the formulas below. They are not recordings of an animal or a robot, and they
are kinematic: nothing makes them obey the dynamics. The model is `spined_quadruped` with a floating
base, in any convention and any joint order, on ground at z = 0.
"""

import math
from typing import NamedTuple

import torch
from torch import Tensor

import torchrbd as rbd

BASE = "rear_body"
FEATURES = 15
AMP_OBSERVATIONS = 2 * FEATURES

_LEGS = ("FL", "FR", "RL", "RR")
_JOINTS = ("spine1", "spine2", "spine3", *(f"{a}_{b}" for a in _LEGS for b in ("hip", "knee")))
_LEG_LINK, _LEG_BEND = math.hypot(0.09, 0.11), math.atan2(0.09, 0.11)  # m and rad, at zero
_SPINE_LINK, _SPINE_BEND = math.hypot(0.07, 0.05), math.atan2(0.05, 0.07)
_HEIGHT, _FOOT_RADIUS, _LIFT = 0.23, 0.02, 0.04  # m


class Gait(NamedTuple):
    speed: float  # m/s
    frequency: float  # strides per second
    arch: float  # the amplitude of the middle spine joint, in rad
    phases: tuple[float, float, float, float]  # of FL, FR, RL and RR, in strides


GAITS = {
    "slow trot": Gait(0.7, 2.8, 0.05, (0.0, 0.5, 0.5, 0.0)),
    "trot": Gait(0.9, 3.0, 0.1, (0.0, 0.5, 0.5, 0.0)),
    "fast trot": Gait(1.1, 3.2, 0.15, (0.0, 0.5, 0.5, 0.0)),
}


def features(model: rbd.Model, q: Tensor, v: Tensor) -> Tensor:
    """`(..., 15)`: 11 joint angles, then the base's height, two tilts and its forward speed."""
    pose = rbd.forward_kinematics(model, q, BASE)
    forward = rbd.frame_velocity(model, q, v, BASE, "local")[..., :1]
    angles = q[..., [7 + model.joint_names.index(name) for name in _JOINTS]]
    return torch.cat([angles, pose[..., 2, 3:], pose[..., 2, :2], forward], -1)


def amp_observation(before: Tensor, after: Tensor) -> Tensor:
    """`(..., 30)`, from the `features` at the start and at the end of one policy step."""
    return torch.cat([before, after], -1)


def reference_observations(
    model: rbd.Model, count: int, period: float, generator: torch.Generator | None = None
) -> Tensor:
    """`(count, 30)` from the gaits, for a policy that acts every `period` seconds."""
    gait, time = _draw(count, generator)
    return amp_observation(
        *(features(model, *states(model, gait, t)) for t in (time, time + period))
    )


def reference_states(
    model: rbd.Model, count: int, generator: torch.Generator | None = None
) -> tuple[Tensor, Tensor]:
    """Random moments `q (count, nq)` and `v (count, nv)` of the gaits, to start episodes from."""
    return states(model, *_draw(count, generator))


def states(model: rbd.Model, gait: Tensor, time: Tensor) -> tuple[Tensor, Tensor]:
    """`q` and `v` of the gaits numbered `gait (n,)` at `time (n,)`, above the origin, facing +x."""
    table = torch.tensor([(*g[:3], *g.phases) for g in GAITS.values()])[gait]
    order, half = [_JOINTS.index(name) for name in model.joint_names], 1e-6
    time = time.double()  # for the finite difference
    before, now, after = (_angles(table, time + shift)[:, order] for shift in (-half, 0, half))
    q, v = model.neutral(len(time)), torch.zeros(len(time), model.nv)
    q[:, 2], q[:, 7:] = _HEIGHT, now
    v[:, 0], v[:, 6:] = table[:, 0], (after - before) / (2 * half)
    return q, v


def _draw(count: int, generator: torch.Generator | None) -> tuple[Tensor, Tensor]:
    gait = torch.randint(len(GAITS), (count,), generator=generator)
    frequency = torch.tensor([g.frequency for g in GAITS.values()])[gait]
    return gait, torch.rand(count, generator=generator) / frequency


def _angles(table: Tensor, time: Tensor) -> Tensor:
    """Each foot is on the ground for half a stride. The spine arches and the bodies stay level."""
    speed, frequency, amplitude, phases = table.split([1, 1, 1, 4], 1)
    strides = frequency * time[:, None]
    arch = amplitude * (4 * math.pi * strides).sin()
    stretch = 2 * _SPINE_LINK * ((_SPINE_BEND + arch / 2).cos() - math.cos(_SPINE_BEND))

    phase, sweep = (strides + phases) % 1, speed / (2 * frequency)
    swing = (2 * phase - 1).clamp_min(0)
    x = sweep * (0.5 - 2 * phase + 2 * swing**2 * (3 - 2 * swing))
    x = x - stretch * torch.tensor([1.0, 1.0, 0.0, 0.0])
    depth = _HEIGHT - _FOOT_RADIUS - _LIFT * (math.pi * swing).sin() ** 2
    bend = (x.hypot(depth) / (2 * _LEG_LINK)).acos() - _LEG_BEND
    legs = torch.stack([torch.atan2(-x, depth) + bend, -2 * bend], -1).flatten(1)
    return torch.cat([-arch / 2, arch, -arch / 2, legs], 1)
