"""An Isaac Lab AMP task for `spined_quadruped`, with the spine's controller on every physics step.

The controller and the generated reference gaits are those of `examples/spined_quadruped`.
"""

import math
import sys
from pathlib import Path

import offline

# isort: split
import gymnasium
import torch
from isaaclab.envs import DirectRLEnv, DirectRLEnvCfg, mdp
from isaaclab.managers import EventTermCfg, SceneEntityCfg

import torchrbd as rbd
from torchrbd import robots
from torchrbd.integrations.isaaclab import bind

sys.path.append(str(Path(__file__).parents[1] / "spined_quadruped"))
import controller
import gaits

ROBOT = "spined_quadruped"
FEET = ("FL_foot", "FR_foot", "RL_foot", "RR_foot")
PHYSICS_STEP, DECIMATION, EPISODE = 0.0025, 8, 10.0  # s, physics steps per action, s
SPEED = 0.9  # m/s
LOWEST, LEAST_UPRIGHT = 0.12, 0.5  # m, and the cosine of the base's tilt
OBSERVATIONS = 9 + 3 * controller.ACTIONS


def configuration(environments, folder, device="cpu", seed=0):
    """The task's settings. The robot is converted to USD in `folder`."""
    simulation = offline.simulation(
        PHYSICS_STEP, device, integrator="implicitfast", njmax=48, nconmax=8
    )
    simulation.render_interval = DECIMATION
    # Otherwise Newton may take all the physics steps of an action at once, without the controller.
    simulation.use_newton_actuators = False
    robot = offline.robot(robots.path(ROBOT), folder, colliding=FEET)
    masses = EventTermCfg(
        func=mdp.randomize_rigid_body_mass,
        mode="reset",
        params={
            "asset_cfg": SceneEntityCfg("robot"),
            "mass_distribution_params": (0.8, 1.2),
            "operation": "scale",
        },
    )
    return DirectRLEnvCfg(
        sim=simulation,
        scene=offline.scene(environments, robot=robot, ground=offline.ground(folder)),
        events={"masses": masses},
        decimation=DECIMATION,
        episode_length_s=EPISODE,
        seed=seed,
        observation_space=OBSERVATIONS,
        action_space=controller.ACTIONS,
        state_space=0,
    )


class SpinedQuadruped(DirectRLEnv):
    """Run forwards at `SPEED`, in the style of the reference gaits."""

    def __init__(self, cfg):
        super().__init__(cfg)
        self.robot = self.scene["robot"]
        self.bound = bind(ROBOT, self.robot)
        self.torque = rbd.fuse(controller.torque)
        # The references have no use for the environments' masses, nor their number of rows.
        self.nominal = rbd.load(ROBOT, convention="isaaclab3", joint_order=self.robot.joint_names)
        self.amp_observation_space = gymnasium.spaces.Box(
            -math.inf, math.inf, (gaits.AMP_OBSERVATIONS,)
        )
        self.actions = torch.zeros(self.num_envs, controller.ACTIONS, device=self.device)

    def collect_reference_motions(self, count):
        return gaits.reference_observations(self.nominal, count, self.step_dt).to(self.device)

    def _features(self):
        return gaits.features(self.nominal, *self.bound.state())

    def _pre_physics_step(self, actions):
        self.actions = actions.clamp(-controller.ACTION_LIMIT, controller.ACTION_LIMIT)
        self._before = self._features()

    def _apply_action(self):
        tau = self.torque(self.bound.model, *self.bound.state(), self.actions)
        self.robot.actuators.target_command.set_effort_index(value=self.bound.joint_efforts(tau))

    def _get_dones(self):
        data = self.robot.data
        high = data.root_link_pos_w.torch[:, 2] > LOWEST
        upright = -data.projected_gravity_b.torch[:, 2] > LEAST_UPRIGHT
        return ~(high & upright), self.episode_length_buf >= self.max_episode_length

    def _get_rewards(self):
        # This runs before the resets, so both halves of an AMP observation are of one episode.
        self.extras["amp_obs"] = gaits.amp_observation(self._before, self._features())
        velocity = self.robot.data.root_link_lin_vel_b.torch
        return (-4 * ((velocity[:, 0] - SPEED) ** 2 + velocity[:, 1] ** 2)).exp()

    def _get_observations(self):
        data = self.robot.data
        parts = (
            data.projected_gravity_b,
            data.root_link_lin_vel_b,
            data.root_link_ang_vel_b,
            data.joint_pos,
            data.joint_vel,
        )
        return {"policy": torch.cat([*(part.torch for part in parts), self.actions], 1)}

    def _reset_idx(self, env_ids):
        super()._reset_idx(env_ids)  # draws new masses
        self.bound.refresh()
        self.actions[env_ids] = 0
        origins = self.scene.env_origins[env_ids]
        q, v = (x.to(self.device) for x in gaits.reference_states(self.nominal, len(origins)))
        q[:, :3] += origins
        state, robot = self.bound.simulator_state(q, v), self.robot
        robot.write_root_link_pose_to_sim_index(root_pose=state.root_link_pose, env_ids=env_ids)
        robot.write_root_link_velocity_to_sim_index(
            root_velocity=state.root_link_velocity, env_ids=env_ids
        )
        robot.write_joint_position_to_sim_index(position=state.joint_position, env_ids=env_ids)
        robot.write_joint_velocity_to_sim_index(velocity=state.joint_velocity, env_ids=env_ids)
