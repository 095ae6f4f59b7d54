"""Swing up a double pendulum that has a motor at its shoulder only, by gradients through ABA.

    python examples/swing_up.py swing_up.png

The problem has many local minima, so a batch of random starts is optimised together. A batch
costs little more than one start does.
"""

import argparse
import math

import torch
from matplotlib.figure import Figure

import torchrbd as rbd

ROD = """<inertial><origin xyz="0 0 -0.25"/><mass value="1"/>
  <inertia ixx="0.021" iyy="0.021" izz="0.001" ixy="0" ixz="0" iyz="0"/></inertial>"""
PENDULUM = f"""<robot name="double_pendulum">
  <link name="stand"/> <link name="upper">{ROD}</link> <link name="lower">{ROD}</link>
  <link name="tip"/>
  <joint name="shoulder" type="continuous"><parent link="stand"/><child link="upper"/>
    <axis xyz="0 1 0"/><dynamics damping="0.02"/></joint>
  <joint name="elbow" type="continuous"><parent link="upper"/><child link="lower"/>
    <origin xyz="0 0 -0.5"/><axis xyz="0 1 0"/><dynamics damping="0.02"/></joint>
  <joint name="end" type="fixed"><parent link="lower"/><child link="tip"/>
    <origin xyz="0 0 -0.5"/></joint>
</robot>"""
DURATION, STEPS = 2.0, 100
MOST_TORQUE = 8.0  # N m; holding the pendulum level would take 9.8

model = rbd.load(PENDULUM)


@rbd.fuse
def step(state, torque):
    """One midpoint step of the state `(q, v)`. It is one kernel, and so is its backward pass."""

    def rate(x):
        q, v = x.split(2)
        tau = torch.stack([torque, torch.zeros_like(torque)]) + rbd.passive_torque(model, q, v)
        return torch.cat([v, rbd.aba(model, q, v, tau)])

    dt = DURATION / STEPS
    return state + dt * rate(state + dt / 2 * rate(state))


def roll_out(torques):
    """The states `(starts, steps + 1, 4)` from hanging at rest, under `(starts, steps)`."""
    states = [torques.new_zeros(len(torques), 4)]
    for torque in torques.unbind(1):
        states.append(step(states[-1], torque))
    return torch.stack(states, 1)


def torques_of(knots):
    """Smooth torques within the limit."""
    curve = torch.nn.functional.interpolate(
        knots[:, None], STEPS, mode="linear", align_corners=True
    )
    return MOST_TORQUE * curve[:, 0].tanh()


def cost(knots):
    torques = torques_of(knots)
    q, v = roll_out(torques)[:, -1].split(2, -1)
    points = rbd.forward_kinematics(model, q, ["lower", "tip"])[..., :3, 3]
    upright = torch.tensor([[0, 0, 0.5], [0, 0, 1.0]])
    miss = (points - upright).square().sum((-2, -1)) + 0.01 * v.square().sum(-1)
    return (miss + 1e-4 * torques.square().mean(-1)).log()


def optimise(starts, iterations):
    """The best start's torques, and every start's cost at each iteration."""
    knots = (0.7 * torch.randn(starts, 20, dtype=torch.float64)).requires_grad_()
    optimiser, history = torch.optim.Adam([knots], lr=0.08, betas=(0.9, 0.99)), []
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimiser, iterations)
    for _ in range(iterations):
        optimiser.zero_grad()
        costs = cost(knots)
        costs.sum().backward()
        optimiser.step()
        schedule.step()
        history.append(costs.detach().exp().nan_to_num(math.inf))
    return torques_of(knots.detach())[history[-1].argmin()], torch.stack(history)


def draw(path, torques, states, history):
    figure = Figure(figsize=(11, 7), layout="constrained")
    axes = figure.subplot_mosaic([["poses"] * 3, ["angles", "torque", "cost"]])
    times = torch.linspace(0, DURATION, STEPS + 1)

    points = rbd.forward_kinematics(model, states[::5, :2], ["upper", "lower", "tip"])[..., :3, 3]
    for time, pose in zip(times[::5], points, strict=True):
        colour = "C3" if time == DURATION else "C0"
        axes["poses"].plot(4 * time + pose[:, 0], pose[:, 2], "o-", color=colour, markersize=3)
    ticks = torch.linspace(0, DURATION, 5)
    axes["poses"].set_xticks(4 * ticks, [f"{tick:g}" for tick in ticks])
    axes["poses"].set(title="Swing-up", xlabel="time (s)", ylabel="height (m)", aspect="equal")

    axes["angles"].plot(times, states[:, :2], label=model.joint_names)
    axes["angles"].set(xlabel="time (s)", ylabel="angle (rad)")
    axes["angles"].legend()
    axes["torque"].stairs(torques, times)
    for limit in (-MOST_TORQUE, MOST_TORQUE):
        axes["torque"].axhline(limit, color="grey", linestyle=":")
    axes["torque"].set(xlabel="time (s)", ylabel="shoulder torque (N m)")
    axes["cost"].semilogy(history.median(1).values, label="median start")
    axes["cost"].semilogy(history.amin(1), label="best start")
    axes["cost"].set(xlabel="iteration", ylabel="cost")
    axes["cost"].legend()
    figure.savefig(path)


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("plot", help="the image file to write")
    parser.add_argument("--starts", type=int, default=64)
    parser.add_argument("--iterations", type=int, default=400)
    options = parser.parse_args(arguments)
    if min(options.starts, options.iterations) < 1:
        parser.error("--starts and --iterations must be at least 1")

    torch.manual_seed(0)
    torques, history = optimise(options.starts, options.iterations)
    states = roll_out(torques[None])[0]
    draw(options.plot, torques, states, history)
    q, v = states[-1].split(2)
    height = rbd.forward_kinematics(model, q, "tip")[2, 3]
    print(f"The tip ends at {height:.4f} m of 1 m, with joints under {v.abs().max():.3f} rad/s.")
    return history


if __name__ == "__main__":
    main()
