"""Write a whole-body controller of the spined quadruped as C, and a robot to try it on.

python examples/c_controller/export.py build/c
cc -O2 -I build/c examples/c_controller/main.c build/c/*.c -lm -o build/c/squat
build/c/squat
"""

import argparse
from pathlib import Path

import torch

import torchrbd as rbd

STEP = 1e-3  # s
FREQUENCY = 30.0  # of the closed loop, in rad/s
FEET = [f"{leg}_foot" for leg in ("FL", "FR", "RL", "RR")]
model = rbd.load("spined_quadruped")


def whole_body_torque(q, v, height):
    """Joint torques `(11,)` that keep the feet still and the trunk level.

    `height (3,)` is the base's target in m, with its first two derivatives.
    """
    zero, eye = torch.zeros_like(v), torch.eye(model.nv, dtype=q.dtype)
    feet = rbd.jacobian(model, q, FEET)[:, :3].flatten(0, 1)
    drift = rbd.frame_acceleration(model, q, v, zero, FEET)[:, :3].flatten()

    # The trunk follows its target. The legs have little say, so they give way to it.
    up = eye[2]
    goal = rbd.integrate(model, model.neutral(dtype=q.dtype), height[0] * up)
    wanted = FREQUENCY**2 * rbd.difference(model, q, goal) + 2 * FREQUENCY * (height[1] * up - v)
    wanted = wanted + height[2] * up
    weights = q.new_tensor([1.0] * 6 + [1.0 if "spine" in x else 1e-6 for x in model.joint_names])
    hessian = torch.diag(weights) + 1e6 * feet.T @ feet
    a = solve(hessian, weights * wanted - 1e6 * feet.T @ drift)

    # No motor drives the base, so the least forces on the feet that can must do it.
    needed, on_base = rbd.rnea(model, q, v, a), feet[:, :6]
    forces = on_base @ solve(on_base.T @ on_base, needed[:6])
    return (needed - feet.T @ forces)[6:]


def solve(matrix, vector):
    return torch.cholesky_solve(vector[:, None], torch.linalg.cholesky_ex(matrix).L)[:, 0]


def robot_step(q, v, torque):
    """The next `q` and `v`. It stands in for the hardware, with feet that never slip."""
    tau = torch.cat([torch.zeros_like(v[:6]), torque])
    v = v + STEP * rbd.constrained_dynamics(model, q, v, tau, FEET)[0]
    return rbd.integrate(model, q, STEP * v), v


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path)
    folder = parser.parse_args(arguments).folder

    q, v = model.neutral(dtype=torch.float64), torch.zeros(model.nv, dtype=torch.float64)
    joints = f"The joints are {', '.join(model.joint_names)}."
    rbd.export_c(whole_body_torque, (q, v, v[:3]), folder / "whole_body_torque", comment=joints)
    rbd.export_c(robot_step, (q, v, v[6:]), folder / "robot_step", comment=joints)


if __name__ == "__main__":
    main()
