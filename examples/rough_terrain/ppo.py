"""skrl's PPO with two small networks, and its checkpoint."""

import numpy as np
import torch
from gymnasium.spaces import Box
from skrl.agents.torch.ppo import PPO
from skrl.memories.torch import RandomMemory
from skrl.models.torch import DeterministicMixin, GaussianMixin, Model
from skrl.resources.schedulers.torch import KLAdaptiveLR
from torch import nn

ROLLOUT, MINI_BATCHES = 20, 8
REWARD_SCALE = 0.05  # keeps returns near 1, so that values need no running normalisation
VERSION = 1


class CannotResume(Exception):
    """The folder holds a checkpoint that this run must not continue or overwrite."""


def _network(inputs, outputs):
    layers = [nn.Linear(inputs, 128), nn.ELU(), nn.Linear(128, 64), nn.ELU()]
    return nn.Sequential(*layers, nn.Linear(64, outputs))


class Policy(GaussianMixin, Model):
    def __init__(self, **spaces):
        Model.__init__(self, **spaces)
        GaussianMixin.__init__(self)
        self.net = _network(self.num_observations, self.num_actions)
        self.log_std = nn.Parameter(torch.full((self.num_actions,), -1.0))
        with torch.no_grad():  # start by standing still
            self.net[-1].weight *= 0.1
            self.net[-1].bias.zero_()

    def compute(self, inputs, role=""):
        return self.net(inputs["observations"]), {"log_std": self.log_std}


class Value(DeterministicMixin, Model):
    def __init__(self, **spaces):
        Model.__init__(self, **spaces)
        DeterministicMixin.__init__(self)
        self.net = _network(self.num_observations, 1)

    def compute(self, inputs, role=""):
        return self.net(inputs["observations"]), {}


def make_agent(env):
    spaces = {
        "observation_space": Box(-np.inf, np.inf, env.observation.shape[1:]),
        "action_space": Box(-np.inf, np.inf, env.action.shape[1:]),
        "device": "cpu",
    }
    agent = PPO(
        models={"policy": Policy(**spaces), "value": Value(**spaces)},
        memory=RandomMemory(memory_size=ROLLOUT, num_envs=env.count, device="cpu"),
        **spaces,
        cfg={
            "rollouts": ROLLOUT,
            "learning_epochs": 4,
            "mini_batches": MINI_BATCHES,
            "discount_factor": 0.98,
            "gae_lambda": 0.9,
            "learning_rate": 1e-3,
            "learning_rate_scheduler": KLAdaptiveLR,
            "learning_rate_scheduler_kwargs": {"kl_threshold": 0.015, "max_lr": 3e-3},
            "entropy_loss_scale": 0.002,
            "grad_norm_clip": 1.0,
            "value_clip": 0.0,
            "time_limit_bootstrap": True,
            "experiment": {"write_interval": 0, "checkpoint_interval": 0},
        },
    )
    agent.init()
    agent.enable_training_mode(True)
    return agent


def improve(agent, env):
    """A rollout and skrl's update. Returns the rollout's mean reward, and its number of falls."""
    clock = {"timestep": 0, "timesteps": 0}  # only skrl's own logs and checkpoints read these
    rewards = falls = 0
    for _ in range(ROLLOUT):
        with torch.no_grad():
            observation = env.observation
            action, _ = agent.act(observation, None, **clock)
            reward, fell, timed_out = env.step(action)
            agent.record_transition(
                observations=observation,
                states=None,
                actions=action,
                rewards=REWARD_SCALE * reward[:, None],
                next_observations=env.observation,
                next_states=None,
                terminated=fell[:, None],
                truncated=timed_out[:, None],
                infos={},
                **clock,
            )
            if (ended := fell | timed_out).any():
                env.reset(ended)
        agent.post_interaction(**clock)
        rewards, falls = rewards + reward.mean().item(), falls + fell.sum().item()
    agent.tracking_data.clear()
    return {"reward": rewards / ROLLOUT, "falls": falls}


def save(path, agent, history, settings):
    """Replace the checkpoint in one step, so that an interruption leaves the last one whole."""
    modules = {name: module.state_dict() for name, module in agent.checkpoint_modules.items()}
    stored = {"version": VERSION, "settings": settings, "modules": modules, "history": history}
    torch.save(stored, partial := path.with_suffix(".partial"))
    partial.replace(path)


def resume(path, agent, settings):
    """Restore the networks and the optimiser, and return the history so far."""
    if not path.exists():
        return []
    try:
        stored = torch.load(path, weights_only=True)
        version, before = stored["version"], stored["settings"]
    except Exception as error:  # a damaged file fails in many ways
        raise CannotResume(f"{path} is not a readable checkpoint.") from error
    if version > VERSION:
        raise CannotResume(f"{path} has format {version}, which needs a newer torchrbd.")
    for name, value in settings.items():
        if value != before.get(name):
            raise CannotResume(
                f"{path} is of a run with {name} {before.get(name)}, not {value}. "
                "Repeat its options, or choose another folder."
            )
    for name, module in agent.checkpoint_modules.items():
        module.load_state_dict(stored["modules"][name])
    return stored["history"]
