"""Test a policy, in torchrbd or in MuJoCo itself."""

import mujoco
import numpy as np
import torch
from tracking_env import SIZE, TrackingEnv


class MujocoEnv(TrackingEnv):
    """The same task, with MuJoCo's steps. The same seed gives the same episodes."""

    def __init__(self, robot, ground, count, seed):
        super().__init__(robot, ground, count, seed)
        self.engine = robot.on(ground, SIZE)
        self.data = mujoco.MjData(self.engine)

    def simulate(self, ctrl):
        engine, data = self.engine, self.data
        q, v, warmstart = (x.numpy().copy() for x in (*self.state[:2], self.state.warmstart))
        for k in range(self.count):
            engine.body_mass = self.mass_scale[k].item() * self.robot.engine.body_mass
            mujoco.mj_setConst(engine, data)
            engine.geom_friction[:, 0] = self.friction[k].item()
            data.qpos, data.qvel, data.qacc_warmstart = q[k], v[k], warmstart[k]
            data.ctrl = ctrl[k].numpy()
            mujoco.mj_step(engine, data, self.steps)
            q[k], v[k], warmstart[k] = data.qpos, data.qvel, data.qacc_warmstart
        q, v, warmstart = map(torch.from_numpy, (q, v, warmstart))
        return self.state._replace(q=q, v=v, ctrl=ctrl, warmstart=warmstart)


@torch.no_grad()
def evaluate(policy, env):
    """Figures for one episode of each robot, and their motion `(count, steps, nq)`.

    Errors are root mean squares over all steps before a fall, changes of command included.
    """
    upright, errors, commands, motion = torch.ones(env.count, dtype=torch.bool), [], [], []
    for _ in range(env.episode_steps):
        _, fell, _ = env.step(policy(env.observation))
        upright &= ~fell
        errors.append(env.error[upright])
        commands.append(env.command[upright])
        motion.append(torch.where(upright[:, None], env.state.q, (motion or [env.stance])[-1]))
    error, command = (torch.cat(x).square().mean(0).numpy() for x in (errors, commands))
    figures = {
        "without_a_fall": upright.float().mean(),
        "velocity_error": np.sqrt(error[:2].sum()),
        "yaw_rate_error": np.sqrt(error[2]),
        "velocity_command": np.sqrt(command[:2].sum()),
        "yaw_rate_command": np.sqrt(command[2]),
    }
    return {name: float(x) for name, x in figures.items()}, torch.stack(motion, 1)
