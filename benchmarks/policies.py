"""How far other people's walking policies get in `sim.load`, beside MuJoCo.

    python benchmarks/policies.py --go1 FOLDER --unitree CHECKOUT

FOLDER has MuJoCo Playground's Go1 scenes and its joystick policy as `policy.npz`. CHECKOUT is
unitreerobotics/unitree_rl_gym, whose settings need PyYAML. Both simulators work in float64, with
converged solvers. The exit status is 1 if they disagree, or if contacts were dropped.
"""

import argparse
import sys
from pathlib import Path

import mujoco
import numpy as np
import torch

from torchrbd import sim

SECONDS, FALL_SECONDS, FALLS = 10.0, 5.0, 8
GO1_COMMAND, GO1_STEPS = (0.8, 0.0, 0.0), 5
GAIT_PERIOD = 0.8  # s, of the clock that Unitree's policies observe
MOST_DEPTH = 0.01  # m, in the floor at the end of a fall


class Mujoco:
    """Copies of a robot, one for each row of `q`."""

    def __init__(self, model, q):
        self.model, self.copies = model, [mujoco.MjData(model) for _ in q]
        for data, row in zip(self.copies, q, strict=True):
            data.qpos = row

    def step(self, ctrl, steps=1):
        for data, row in zip(self.copies, ctrl, strict=True):
            data.ctrl = row
            mujoco.mj_step(self.model, data, steps)

    def read(self):
        return np.array([x.qpos for x in self.copies]), np.array([x.qvel for x in self.copies])

    def sensors(self, names):
        for data in self.copies:
            mujoco.mj_forward(self.model, data)
        return [np.array([data.sensor(name).data for data in self.copies]) for name in names]


class Torchrbd:
    """The same, in `sim.load`."""

    def __init__(self, model, q):
        self.physics = sim.load(model, max_contacts=32)  # a fallen G1 can outgrow the default
        self.state = self.physics.state(q)

    def step(self, ctrl, steps=1):
        self.state = self.physics.step(self.state, ctrl, steps)

    def read(self):
        return self.state.q, self.state.v

    def sensors(self, names):
        return list(self.physics.sensors(self.state, names).values())


def converged(path):
    model = mujoco.MjModel.from_xml_path(str(path))
    model.opt.iterations, model.opt.ls_iterations, model.opt.tolerance = 100, 50, 1e-12
    return model


def gravity_in(quaternions):
    """The direction (0, 0, -1) in the axes of each wxyz quaternion."""
    rotations = np.empty((len(quaternions), 9))
    for rotation, quaternion in zip(rotations, quaternions, strict=True):
        mujoco.mju_quat2Mat(rotation, quaternion)
    return -rotations[:, 6:]


def walk_go1(simulator, model, weights, places):
    """The mean distance from the starting `places (n, 2)`, in m."""
    home = model.key("home").qpos
    start = np.tile(home, (len(places), 1))
    start[:, :2] = places
    robots, action = simulator(model, start), np.zeros((len(places), model.nu))
    command = np.tile(GO1_COMMAND, (len(places), 1))
    for _ in range(round(SECONDS / (GO1_STEPS * model.opt.timestep))):
        q, v = robots.read()
        linear, angular, orientation = robots.sensors(["local_linvel", "gyro", "orientation"])
        joints = [q[:, 7:] - home[7:], v[:, 6:]]
        x = np.hstack([linear, angular, gravity_in(orientation), *joints, action, command])
        x = (x - weights["mean"]) * weights["scale"]
        for k in range(3):
            x = x @ weights[f"w{k}"] + weights[f"b{k}"]
            x = x / (1 + np.exp(-x))
        action = np.tanh(x @ weights["w3"] + weights["b3"])
        robots.step(home[7:] + action / 2, GO1_STEPS)
    return np.linalg.norm(robots.read()[0][:, :2] - places, axis=1).mean()


def walk_humanoid(simulator, model, settings):
    """The distance covered, in m, with a PD law on every step."""
    policy = torch.jit.load(settings["policy_path"])  # afresh, since it has a memory
    keys = ("default_angles", "kps", "kds", "cmd_init", "cmd_scale")
    stance, stiffness, damping, command, scale = (np.array(settings[key]) for key in keys)
    robot, action = simulator(model, model.qpos0[None]), np.zeros(model.nu)
    q, v = robot.read()
    for step in range(1, round(SECONDS / model.opt.timestep) + 1):
        target = stance + settings["action_scale"] * action
        robot.step(stiffness * (target - q[:, 7:]) - damping * v[:, 6:])
        q, v = robot.read()
        if step % settings["control_decimation"] == 0:
            phase = 2 * np.pi * step * model.opt.timestep / GAIT_PERIOD
            parts = [
                settings["ang_vel_scale"] * v[0, 3:6],
                gravity_in(q[:, 3:7])[0],
                scale * command,
                settings["dof_pos_scale"] * (q[0, 7:] - stance),
                settings["dof_vel_scale"] * v[0, 6:],
                action,
                [np.sin(phase), np.cos(phase)],
            ]
            with torch.no_grad():
                action = policy(torch.tensor(np.hstack(parts)).float()[None])[0].double().numpy()
    return np.linalg.norm(q[0, :2] - model.qpos0[:2])


def fall(simulator, model, start):
    """The robots, and their depths in the floor `(steps, robots)`, in m.

    MuJoCo's collision detection measures the depths for both simulators.
    """
    robots, data, depths = simulator(model, start), mujoco.MjData(model), []
    for _ in range(round(FALL_SECONDS / model.opt.timestep)):
        robots.step(np.zeros((len(start), model.nu)))
        for data.qpos in robots.read()[0]:
            mujoco.mj_kinematics(model, data)
            mujoco.mj_collision(model, data)
            on_floor = (model.geom_bodyid[data.contact.geom] == 0).any(1)
            depths.append(-data.contact.dist[on_floor].min(initial=0))
    return robots, np.reshape(depths, (-1, len(start)))


def compare_walks(name, tolerance, walk, *arguments):
    theirs, ours = (walk(simulator, *arguments) for simulator in (Mujoco, Torchrbd))
    agree = abs(ours / theirs - 1) <= tolerance
    print(
        f"{name}: {theirs:.4f} m in MuJoCo, {ours:.4f} m in torchrbd, {ours / theirs - 1:+.2%}"
        f" ({'within' if agree else 'NOT within'} {tolerance:.0%})"
    )
    return agree


def compare_falls(name, model):
    """A fall is chaotic, so there are several, from slightly different joint angles."""
    start = np.tile(model.qpos0, (FALLS, 1))
    start[1:, 7:] += np.random.default_rng(0).normal(0, 0.01, (FALLS - 1, model.nu))
    for simulator, label in ((Mujoco, "MuJoCo"), (Torchrbd, "torchrbd")):
        robots, depths = fall(simulator, model, start)
        heights = robots.read()[0][:, 2]
        print(
            f"{name}, {FALLS} falls in {label}: base at {np.median(heights):.3f} m"
            f" ({heights.min():.3f} to {heights.max():.3f}), at most"
            f" {1e3 * depths[-1].max():.1f} mm in the floor ({1e3 * depths.max():.1f} on impact)"
        )
    lies = 0 < heights.min() <= heights.max() < start[0, 2] / 2 and depths[-1].max() < MOST_DEPTH
    dropped = robots.state.dropped_contacts.astype(int).tolist()
    print(f"{name} {'lies' if lies else 'does NOT lie'} on the floor; dropped_contacts: {dropped}")
    return lies and not any(dropped)


def go1(folder, starts):
    weights = dict(np.load(folder / "policy.npz"))
    # The field ends 10 m from its middle, so the walks begin well behind that.
    spread = np.random.default_rng(0).uniform((-6, -4), (-2, 4), (starts, 2))
    for ground, places, tolerance in (("flat", np.zeros((1, 2)), 0.01), ("rough", spread, 0.1)):
        model = converged(folder / f"scene_mjx_feetonly_{ground}_terrain.xml")
        yield compare_walks(f"Go1, {ground}", tolerance, walk_go1, model, weights, places)


def unitree(checkout):
    import yaml

    for name in ("G1", "H1"):
        text = (checkout / "deploy/deploy_mujoco/configs" / f"{name.lower()}.yaml").read_text()
        settings = yaml.safe_load(text.replace("{LEGGED_GYM_ROOT_DIR}", checkout.as_posix()))
        model = converged(settings["xml_path"])
        model.opt.timestep = settings["simulation_dt"]
        yield compare_walks(name, 0.05, walk_humanoid, model, settings)
        yield compare_falls(name, model)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--go1", type=Path, metavar="FOLDER")
    parser.add_argument("--unitree", type=Path, metavar="CHECKOUT")
    parser.add_argument("--starts", type=int, default=16, help="of the Go1 on its height field")
    options = parser.parse_args()
    if not (options.go1 or options.unitree) or options.starts < 1:
        parser.error("give --go1, --unitree or both, and at least one start")
    results = [*go1(options.go1, options.starts)] if options.go1 else []
    results += unitree(options.unitree) if options.unitree else []
    return all(results)


if __name__ == "__main__":
    sys.exit(0 if main() else 1)
