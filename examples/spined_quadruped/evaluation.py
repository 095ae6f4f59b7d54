"""The test of a policy, in torchrbd's simulator and in MuJoCo.

An episode succeeds if the robot starts standing still, never falls, and is at least 5 m further
along x after 10 s: a mean of 0.5 m/s. The policy acts without noise.
"""

import copy
from collections.abc import Callable
from typing import NamedTuple

import controller
import numpy as np
import torch
from environment import DT, EPISODE_STEPS, MODEL, PERIOD, RunningEnv
from torch import Tensor

import torchrbd as rbd
from torchrbd import robots

REQUIRED_SPEED, REQUIRED_SHARE = 0.5, 0.9


class Result(NamedTuple):
    success: float  # the share of episodes
    upright: float  # the share that never fell
    speed: float  # the mean over episodes of the distance, up to any fall, over 10 s
    motion: Tensor  # the first episode's `q`, up to any fall

    def __str__(self) -> str:
        return f"{self.success:.1%} succeed, {self.upright:.1%} stay up, mean {self.speed:.2f} m/s"


@torch.no_grad()
def evaluate(policy: Callable[[Tensor], Tensor], env: RunningEnv, seed: int) -> Result:
    """One episode in each environment."""
    observation, _ = env.reset(seed=seed)
    upright, distance, motion = np.ones(env.num_envs, bool), np.zeros(env.num_envs), []
    for _ in range(EPISODE_STEPS):
        if upright[0]:
            motion.append(env.q[0].clone())
        observation, _, fell, _, info = env.step(policy(torch.from_numpy(observation)))
        upright &= ~fell
        distance = np.where(upright, info["distance"], distance)
        if not upright.any():
            break
    speed = distance / (EPISODE_STEPS * PERIOD)
    shares = (upright & (speed >= REQUIRED_SPEED), upright, speed)
    return Result(*(float(x.mean()) for x in shares), torch.stack(motion))


@rbd.fuse
def _torque(q, v, action):
    return controller.torque(MODEL, q, v, action)


class MujocoEnv(RunningEnv):
    """The same task, controller and random draws, with MuJoCo's physics and its default contact."""

    def __init__(self, num_envs: int) -> None:
        import mujoco

        super().__init__(num_envs)
        self._mujoco = mujoco
        spec = mujoco.MjSpec.from_string(robots.path("spined_quadruped").read_text())
        spec.compiler.fusestatic, spec.option.timestep = False, DT
        spec.body("rear_body").add_freejoint()
        for geom in spec.geoms:
            geom.conaffinity = 0  # every shape touches the floor, and none another
        spec.worldbody.add_geom(type=mujoco.mjtGeom.mjGEOM_PLANE, size=[0, 0, 1])
        engine = spec.compile()
        self._twin = rbd.load(engine)
        self._bodies = [engine.body(name).id for name in MODEL.link_names]
        self._worlds = [(copy.copy(engine), mujoco.MjData(engine)) for _ in range(num_envs)]

    def _advance(self, action: Tensor) -> None:
        tau = _torque(self.q, self.v, action)
        _, forces = rbd.convert(MODEL, self._twin, self.q, tau=tau)
        for (engine, data), force in zip(self._worlds, forces.numpy(), strict=True):
            data.qfrc_applied = force
            self._mujoco.mj_step(engine, data)
        q = np.array([data.qpos for _, data in self._worlds], dtype=np.float32)
        v = np.array([data.qvel for _, data in self._worlds], dtype=np.float32)
        self.q, self.v = rbd.convert(self._twin, MODEL, torch.from_numpy(q), torch.from_numpy(v))

    def _restart(self, rows: Tensor) -> Tensor:
        observation = super()._restart(rows)
        q, v = rbd.convert(MODEL, self._twin, self.q, self.v)
        for row in rows.tolist():
            engine, data = self._worlds[row]
            engine.body_mass[self._bodies] = self.model.mass[row].numpy()
            engine.geom_friction[:, 0] = self.ground.friction[row].item()
            self._mujoco.mj_setConst(engine, data)
            self._mujoco.mj_resetData(engine, data)
            data.qpos, data.qvel = q[row].numpy(), v[row].numpy()
        return observation
