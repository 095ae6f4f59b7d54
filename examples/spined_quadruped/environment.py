"""A Gymnasium vector environment: the spined quadruped runs along +x on torchrbd's simulator.

Each action is held for eight physics steps, and the controller runs on every one of them. The
controller knows the nominal masses only; each episode draws its own, and its own friction.
"""

from collections.abc import Callable

import controller
import gaits
import gymnasium
import numpy as np
import torch
from gymnasium.spaces import Box
from gymnasium.vector import AutoresetMode
from gymnasium.vector.utils import batch_space
from torch import Tensor

import torchrbd as rbd
from torchrbd import sim

DT, SUBSTEPS = 0.0025, 8
PERIOD = DT * SUBSTEPS  # s between actions
EPISODE_STEPS = round(10 / PERIOD)
OBSERVATIONS = 45
TARGET_SPEED = 0.9  # m/s
MASS_SCALES, FRICTIONS = (0.8, 1.2), (0.5, 1.1)

LEGS = ("FL", "FR", "RL", "RR")
FEET = {f"{leg}_foot": 0.02 for leg in LEGS}
# An episode ends when one of these frames is lower than this, in m. Only the feet can touch.
CLEARANCES = {"rear_body": 0.13, "front_body": 0.13, **{f"{leg}_shank": 0.02 for leg in LEGS}}
STANDING_HEIGHT = 0.25

MODEL = rbd.load("spined_quadruped")
BatchedDynamics = Callable[[Tensor, Tensor], controller.Dynamics]


@rbd.fuse
def _controlled_step(model, ground, q, v, action):
    """The controller and the physics, as one kernel."""
    return sim.step(model, q, v, controller.torque(MODEL, q, v, action), DT, ground)


@rbd.fuse
def _step_given(model, ground, q, v, action, terms):
    tau = controller.control_law(MODEL, terms, q, v, action)
    return sim.step(model, q, v, tau, DT, ground)


@rbd.fuse
def _sense(q, v, action, previous):
    """The observation, the features for AMP, the task's reward, and whether the robot fell."""
    poses = rbd.forward_kinematics(MODEL, q, list(CLEARANCES))
    up, heading = poses[0, 2, :3], poses[0, :2, 0]
    height = 10 * (q[2:3] - STANDING_HEIGHT)
    parts = [3 * up[:2], up[2:], heading, height, v[:3], 0.3 * v[3:6], 2 * q[7:], 0.15 * v[6:]]
    observation = torch.cat([*parts, action])

    velocity = poses[0, :3, :3] @ v[:3]
    progress = 1 - (velocity[0] - TARGET_SPEED).abs() / TARGET_SPEED
    wobble = 0.5 * velocity[1] ** 2 + heading[1] ** 2 + 0.01 * v[3:6].square().sum()
    jerk = 0.02 * (action - previous).square().sum()
    reward = (0.5 + progress - wobble - jerk).clamp_min(0)

    upright = (poses[:, 2, 3] > q.new_tensor(list(CLEARANCES.values()))).all() & (up[2] > 0.6)
    return observation, gaits.features(MODEL, q, v), reward, ~upright


class RunningEnv(gymnasium.vector.VectorEnv):
    """Actions are laid out as in `controller`. A finished episode is reset in the same step.

    `info["amp_obs"]` is the step's AMP observation. `info["final_obs"]` and `info["distance"]`, the
    base's x in m, are from before any reset. A share `moving_starts` of episodes starts within a
    reference gait, and the rest standing still. `dynamics` replaces torchrbd in the controller.
    """

    metadata = {"autoreset_mode": AutoresetMode.SAME_STEP}  # noqa: RUF012

    def __init__(
        self,
        num_envs: int = 4096,
        moving_starts: float = 0.0,
        dynamics: BatchedDynamics | None = None,
    ) -> None:
        if torch.get_default_dtype() != torch.float32:
            raise ValueError("This environment needs PyTorch's default dtype to be float32.")
        self.num_envs, self._moving_starts, self._dynamics = num_envs, moving_starts, dynamics
        limit = controller.ACTION_LIMIT
        self.single_action_space = Box(-limit, limit, (controller.ACTIONS,))
        self.single_observation_space = Box(-np.inf, np.inf, (OBSERVATIONS,))
        self.amp_observation_space = Box(-np.inf, np.inf, (gaits.AMP_OBSERVATIONS,))
        self.action_space = batch_space(self.single_action_space, num_envs)
        self.observation_space = batch_space(self.single_observation_space, num_envs)

        # Both hold their tensors by reference, so a reset edits those in place.
        self.model = MODEL.replace(mass=MODEL.mass.float().repeat(num_envs, 1))
        self.ground = sim.Ground(FEET, friction=torch.ones(num_envs))
        self.q, self.v = MODEL.neutral(num_envs), torch.zeros(num_envs, MODEL.nv)
        self.age = torch.zeros(num_envs, dtype=torch.int64)
        self._action = torch.zeros(num_envs, controller.ACTIONS)
        self._features = torch.zeros(num_envs, gaits.FEATURES)
        self._generator, self._has_started = torch.Generator(), False

    @torch.inference_mode(False)  # the state outlives the call, and is later edited in place
    def reset(self, *, seed=None, options=None):
        if options:
            raise ValueError(f"reset takes no options, and got {list(options)}.")
        super().reset(seed=seed)
        self._generator.manual_seed(int(self.np_random.integers(2**63)))
        self._has_started = True
        return self._restart(torch.arange(self.num_envs)).numpy(), {}

    @torch.inference_mode(False)
    def step(self, actions):
        if not self._has_started:
            raise gymnasium.error.ResetNeeded("Call reset before step.")
        action = torch.as_tensor(actions, dtype=torch.float32).detach()
        if action.shape != self._action.shape:
            raise ValueError(
                f"actions has shape {tuple(action.shape)}; expected {self.action_space.shape}."
            )
        if action.isnan().any():
            raise ValueError("actions has a NaN.")
        action = action.clamp(-controller.ACTION_LIMIT, controller.ACTION_LIMIT)
        for _ in range(SUBSTEPS):
            self._advance(action)
        observation, features, reward, fell = _sense(self.q, self.v, action, self._action)
        self.age += 1
        timed_out = (self.age >= EPISODE_STEPS) & ~fell
        done = fell | timed_out
        info = {
            "amp_obs": gaits.amp_observation(self._features, features).numpy(),
            "distance": self.q[:, 0].clone().numpy(),
            "final_obs": observation.clone().numpy(),
            "_final_obs": done.numpy(),
        }
        self._action, self._features = action, features
        if len(rows := done.nonzero()[:, 0]):
            observation[rows] = self._restart(rows)
        return observation.numpy(), reward.numpy(), fell.numpy(), timed_out.numpy(), info

    def _advance(self, action: Tensor) -> None:
        """One physics step."""
        state = (self.model, self.ground, self.q, self.v, action)
        if self._dynamics is None:
            self.q, self.v = _controlled_step(*state)
        else:
            self.q, self.v = _step_given(*state, self._dynamics(self.q, self.v))

    def _restart(self, rows: Tensor) -> Tensor:
        """Begin new episodes in some environments, and return their observations."""
        count = len(rows)
        self.model.mass[rows] = MODEL.mass.float() * self._uniform(
            MASS_SCALES, count, len(MODEL.link_names)
        )
        self.ground.friction[rows] = self._uniform(FRICTIONS, count)
        q, v = gaits.reference_states(MODEL, count, self._generator)
        still = self._uniform((0, 1), count) >= self._moving_starts
        q[still, 2], v[still] = STANDING_HEIGHT, 0.0
        q[still, 7:] = self._uniform((-0.05, 0.05), int(still.sum()), MODEL.nq - 7)
        action = torch.zeros(count, controller.ACTIONS)
        observation, self._features[rows], _, _ = _sense(q, v, action, action)
        self.q[rows], self.v[rows], self._action[rows], self.age[rows] = q, v, action, 0
        return observation

    def _uniform(self, bounds: tuple[float, float], *shape: int) -> Tensor:
        return torch.empty(shape).uniform_(*bounds, generator=self._generator)
