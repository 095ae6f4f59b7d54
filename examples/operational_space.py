"""Operational-space control: the tool of a seven-joint arm tracks a figure of eight.

One batch simulates several stiffnesses at once. The controller does not know the joints' damping,
so the stiffer it is, the closer it tracks.

    python examples/operational_space.py tracking.png
"""

import argparse
import math
from pathlib import Path

import torch
from matplotlib.figure import Figure

import torchrbd as rbd

STEP, PERIOD = 1e-3, 2.0  # s
HOME = torch.tensor([0.0, 0.5, 0.0, 1.4, 0.0, 1.0, 0.0], dtype=torch.float64)
FREQUENCIES = torch.tensor([10.0, 20.0, 40.0], dtype=torch.float64)  # of the closed loop, in rad/s
model = rbd.load("arm7")


def figure_of_eight(centre, times):
    """Poses `(T, 4, 4)`, velocities and accelerations `(T, 6)`, at a constant orientation."""
    size = centre.new_tensor([0.06, 0.15, 0, 0, 0, 0])
    rate = centre.new_tensor([2, 1, 0, 0, 0, 0]) * 2 * math.pi / PERIOD
    phase = times[:, None] * rate
    poses = centre.repeat(len(times), 1, 1)
    poses[:, :3, 3] += (size * phase.sin())[:, :3]
    return poses, size * rate * phase.cos(), -size * rate**2 * phase.sin()


@rbd.fuse
def torque(q, v, frequency, pose, velocity, acceleration):
    """Khatib's law for one arm. The spare joint is drawn home without disturbing the tool."""
    error = rbd.pose_error(rbd.forward_kinematics(model, q, "tool"), pose)
    lag = velocity - rbd.frame_velocity(model, q, v, "tool")
    wanted = acceleration + 2 * frequency * lag + frequency**2 * error
    posture = 25 * (HOME - q) - 10 * v
    missing = wanted - rbd.frame_acceleration(model, q, v, posture, "tool")
    wrench = rbd.operational_space_inertia(model, q, "tool") @ missing
    return rbd.rnea(model, q, v, posture) + rbd.jacobian(model, q, "tool").T @ wrench


def simulate(path):
    """The tool's poses `(T, arms, 4, 4)`, from a start at rest beside the path."""
    arms = len(FREQUENCIES)
    q = (HOME + 0.05).repeat(arms, 1)
    v, poses = torch.zeros_like(q), []
    for goal in zip(*path, strict=True):
        poses.append(rbd.forward_kinematics(model, q, "tool"))
        tau = torque(q, v, FREQUENCIES, *(x.expand(arms, *x.shape) for x in goal))
        v = v + STEP * rbd.aba(model, q, v, tau + rbd.passive_torque(model, q, v))
        q = rbd.integrate(model, q, STEP * v)
    return torch.stack(poses)


def draw(times, wanted, poses, distances, path):
    figure = Figure(figsize=(11, 4), layout="constrained")
    above, errors = figure.subplots(1, 2)
    for arm, frequency in enumerate(FREQUENCIES):
        above.plot(poses[:, arm, 1, 3], poses[:, arm, 0, 3])
        errors.semilogy(times, 1e3 * distances[:, arm], label=f"{frequency:.0f} rad/s")
    above.plot(wanted[:, 1, 3], wanted[:, 0, 3], "k--", linewidth=1, label="target")
    above.set(title="The tool, from above", xlabel="y (m)", ylabel="x (m)", aspect="equal")
    errors.set(title="Tracking error", xlabel="time (s)", ylabel="distance (mm)")
    above.legend()
    errors.legend(title="closed-loop frequency")
    figure.savefig(path, dpi=120)


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--seconds", type=float, default=2 * PERIOD)
    parser.add_argument("plot", type=Path, help="the image file to write")
    options = parser.parse_args(arguments)

    times = torch.arange(0, options.seconds, STEP, dtype=torch.float64)
    path = figure_of_eight(rbd.forward_kinematics(model, HOME, "tool"), times)
    poses = simulate(path)
    distances = rbd.pose_error(poses, path[0][:, None])[..., :3].norm(dim=-1)
    settled = distances[len(times) // 2 :].amax(0)
    for frequency, distance in zip(FREQUENCIES, settled, strict=True):
        print(f"At {frequency:.0f} rad/s, the second half is tracked to {1e3 * distance:.2f} mm.")
    draw(times, path[0], poses, distances, options.plot)
    return settled


if __name__ == "__main__":
    main()
