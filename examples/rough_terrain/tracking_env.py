"""The task: follow a commanded velocity (vx, vy, yaw rate) over rough ground, at a trot."""

import math

import torch
from quadruped import BASE, FEET

import torchrbd as rbd
from torchrbd import sim

PERIOD, EPISODE_SECONDS, COMMAND_SECONDS = 0.02, 10.0, 5.0
MOST_COMMAND = torch.tensor([1.0, 0.5, 1.0])  # m/s, m/s, rad/s
SIZE, START_SIZE = 40.0, 12.0  # m: of the ground, and of the square in which episodes begin
MASS_SCALES, FRICTIONS = (0.8, 1.2), (0.4, 1.2)
ACTION_SCALE = 0.5  # rad
FALL_COST = 10.0  # in the rewards of perfect steps
GAIT_SECONDS, FOOT_PHASES = 0.44, math.pi * torch.tensor([0.0, 1.0, 1.0, 0.0])
SWING, LOWEST, LEAST_UPRIGHT = 0.3, 0.5, 0.5  # two shares of the standing height, and a cosine
SCAN = torch.cartesian_prod(torch.linspace(-0.4, 0.4, 5), torch.linspace(-0.2, 0.2, 3))  # m


class TrackingEnv:
    """`count` robots on one `ground`. Each episode draws a place, a mass and a friction."""

    def __init__(self, robot, ground, count, seed):
        self.robot, self.count = robot, count
        self.generator = torch.Generator().manual_seed(seed)
        self.nominal = sim.load(robot.engine, terrain=ground).to(torch.float32)
        self.steps = max(1, round(PERIOD / self.nominal.dt))
        self.period = self.steps * self.nominal.dt
        self.episode_steps = round(EPISODE_SECONDS / self.period)
        self.stance, self.rest = torch.tensor(robot.q).float(), torch.tensor(robot.ctrl).float()
        self.top = ground.heights.max().item()

        self.mass_scale, self.friction = torch.ones(2, count)
        self.age, self.command = torch.zeros(count, dtype=torch.long), torch.zeros(count, 3)
        self.action = torch.zeros(count, len(self.rest))
        self.state = self.nominal.reset(count, dtype=torch.float32)
        self.reset(torch.ones(count, dtype=torch.bool))

    def uniform(self, low, high, *shape):
        return low + (high - low) * torch.rand(self.count, *shape, generator=self.generator)

    def reset(self, mask):
        """Begin new episodes where the booleans `mask (count,)` are True."""
        q, half_yaw = self.stance.repeat(self.count, 1), self.uniform(0, math.pi)
        q[:, :2] = self.uniform(-START_SIZE / 2, START_SIZE / 2, 2)
        q[:, 2] += self.top
        q[:, 3], q[:, 6] = half_yaw.cos(), half_yaw.sin()
        q[:, 7:] += self.uniform(-0.1, 0.1, q.shape[1] - 7)
        self.state = self.state.reset(mask, self.nominal.state(q))
        self.age[mask], self.action[mask] = 0, 0

        self.mass_scale[mask] = self.uniform(*MASS_SCALES)[mask]
        self.friction[mask] = self.uniform(*FRICTIONS)[mask]
        model = self.nominal.model
        friction = self.nominal.geom_friction.float().repeat(self.count, 1, 1)
        friction[..., 0] = self.friction[:, None]
        self.physics = self.nominal.replace(
            mass=self.mass_scale[:, None] * model.mass.float(), geom_friction=friction
        )
        self.draw_commands(mask)
        self.observe()

    def draw_commands(self, mask):
        self.command[mask] = self.uniform(-MOST_COMMAND, MOST_COMMAND, 3)[mask]

    def observe(self):
        """Measure the state, and gather what the policy sees as `observation`."""
        q, v = self.state.q, self.state.v
        poses = rbd.forward_kinematics(self.nominal.model, q, [BASE, *FEET])
        rotation, places = poses[:, 0, :3, :3], poses[..., :3, 3]
        # A free joint's linear velocity is in world axes, and its angular one in the base's.
        self.linear, self.angular = (v[:, :3, None] * rotation).sum(1), v[:, 3:6]
        self.up = rotation[:, 2]
        self.clearances = places[..., 2] - self.nominal.height(places[..., :2])
        self.phase = self.age[:, None] * (2 * math.pi * self.period / GAIT_SECONDS)
        scan = q[:, 2:3] - self.nominal.height_scan(self.state, BASE, SCAN) - self.robot.height
        parts = [
            2 * self.linear,
            0.5 * self.angular,
            3 * self.up[:, :2],
            2 * self.command,
            3 * (q[:, 7:] - self.stance[7:]),
            0.15 * v[:, 6:],
            self.action,
            self.phase.sin(),
            self.phase.cos(),
            15 * scan,
        ]
        # A row that diverged or left the ground must not spoil a whole update.
        self.observation = torch.cat(parts, 1).nan_to_num().clamp(-5, 5)

    @property
    def error(self):
        """`(count, 3)`: the velocity in the base's axes, less the command."""
        return torch.cat([self.linear[:, :2], self.angular[:, 2:]], 1) - self.command

    def reward(self, change):
        """`(count,)`, from 0 to 1. `change` is that of the action."""
        error, height = self.error.square(), self.robot.height
        swing = SWING * height * (self.phase + FOOT_PHASES).sin().relu()
        gait = ((self.clearances[:, 1:] - swing) / (SWING * height)).square().mean(1)
        gain = 0.65 * torch.exp(-error[:, :2].sum(1) / 0.2) + 0.35 * torch.exp(-error[:, 2] / 0.2)
        cost = (
            3.0 * gait
            + 0.5 * self.linear[:, 2].square()
            + 0.02 * self.angular[:, :2].square().sum(1)
            + 5.0 * self.up[:, :2].square().sum(1)
            + 5.0 * (self.clearances[:, 0] / height - 1).square()
            + 1.0 * (self.state.q[:, 7:] - self.stance[7:]).square().mean(1)
            + 0.3 * change.square().mean(1)
        )
        # As a factor, the cost never makes falling better than walking on.
        return (gain * torch.exp(-cost)).nan_to_num()

    def simulate(self, ctrl):
        return self.physics.step(self.state, ctrl, self.steps)

    def step(self, action):
        """The reward, whether each robot fell, and whether its time is up. Nothing is reset."""
        action = action.clamp(-3, 3)
        change, self.action = action - self.action, action
        self.state = self.simulate(self.rest + ACTION_SCALE * action)
        self.age += 1
        self.draw_commands(self.age % round(COMMAND_SECONDS / self.period) == 1)
        self.observe()
        height = self.clearances[:, 0]
        stands = (self.up[:, 2] > LEAST_UPRIGHT) & (height > LOWEST * self.robot.height)
        fell = ~stands | ~height.isfinite() | self.state.diverged
        reward = self.reward(change) - FALL_COST * fell
        return reward, fell, (self.age >= self.episode_steps) & ~fell
