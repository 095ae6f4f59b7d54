"""skrl's AMP agent, with three small networks."""

import os
from unittest import mock

import gaits
import torch
from environment import MODEL, PERIOD, RunningEnv
from torch import nn

# Under torchrun, importing skrl opens an NCCL group, which needs GPUs. `join_ranks` uses Gloo.
with mock.patch.dict(os.environ, WORLD_SIZE="1"):
    from skrl import config
    from skrl.agents.torch.amp import AMP
    from skrl.memories.torch import RandomMemory
    from skrl.models.torch import DeterministicMixin, GaussianMixin, Model
    from skrl.resources.schedulers.torch import KLAdaptiveLR

ROLLOUT = 16
MINI_BATCHES = 16
REWARD_SCALE = 0.03  # keeps returns near 1, so that values need no running normalisation
# The size of a difference that should matter to the discriminator, for each of `gaits.features`.
FEATURE_SCALES = torch.tensor([0.2] * 11 + [0.04, 0.2, 0.2, 0.5])


def join_ranks() -> tuple[int, int]:
    """This process's rank and the number of ranks. skrl then averages gradients over them."""
    ranks = int(os.environ.get("WORLD_SIZE", "1"))
    if ranks > 1:
        # The first optimiser imports modules that keep any open group alive for good. Its threads
        # then outlive `destroy_process_group`, and now and then abort the process as it exits.
        torch.optim.Adam([torch.zeros(1, requires_grad=True)])
        torch.distributed.init_process_group("gloo")
        config.torch._world_size, config.torch._is_distributed = ranks, True
    return config.torch.rank, ranks


def _network(inputs: int, outputs: int, width: int = 64) -> nn.Sequential:
    layers = [nn.Linear(inputs, width), nn.ReLU(), nn.Linear(width, width), nn.ReLU()]
    return nn.Sequential(*layers, nn.Linear(width, outputs))


class Policy(GaussianMixin, Model):
    def __init__(self, observation_space, action_space):
        Model.__init__(
            self, observation_space=observation_space, action_space=action_space, device="cpu"
        )
        GaussianMixin.__init__(self)
        self.net = _network(self.num_observations, self.num_actions)
        self.log_std = nn.Parameter(torch.full((self.num_actions,), -1.0))
        with torch.no_grad():  # start by standing still
            self.net[-1].weight *= 0.1
            self.net[-1].bias.zero_()

    def compute(self, inputs, role=""):
        return self.net(inputs["observations"]), {"log_std": self.log_std}


class Critic(DeterministicMixin, Model):
    """One number from an observation: the value function, or the discriminator."""

    def __init__(self, observation_space):
        Model.__init__(self, observation_space=observation_space, device="cpu")
        DeterministicMixin.__init__(self)
        self.net = _network(self.num_observations, 1)

    def compute(self, inputs, role=""):
        return self.net(inputs["observations"]), {}


class AmpScaler(nn.Module):
    """A constant normalisation. A running one would drift apart between ranks."""

    def __init__(self):
        super().__init__()
        generator = torch.Generator().manual_seed(0)
        self.centre = gaits.reference_observations(MODEL, 1024, PERIOD, generator).mean(0)
        self.scale = gaits.amp_observation(FEATURE_SCALES, FEATURE_SCALES)

    def forward(self, x, train=False):
        return ((x - self.centre) / self.scale).clamp(-5, 5)


def make_agent(env: RunningEnv) -> AMP:
    observations, actions = env.single_observation_space, env.single_action_space
    samples = ROLLOUT * env.num_envs
    agent = AMP(
        models={
            "policy": Policy(observations, actions),
            "value": Critic(observations),
            "discriminator": Critic(env.amp_observation_space),
        },
        memory=RandomMemory(memory_size=ROLLOUT, num_envs=env.num_envs, device="cpu"),
        motion_dataset=RandomMemory(memory_size=samples, device="cpu", replacement=True),
        reply_buffer=RandomMemory(memory_size=4 * samples, device="cpu", replacement=True),
        collect_reference_motions=lambda count: gaits.reference_observations(MODEL, count, PERIOD),
        observation_space=observations,
        action_space=actions,
        amp_observation_space=env.amp_observation_space,
        device="cpu",
        cfg={
            "rollouts": ROLLOUT,
            "learning_epochs": 4,
            "mini_batches": MINI_BATCHES,
            "discount_factor": 0.98,
            "learning_rate": 1e-3,
            "learning_rate_scheduler": KLAdaptiveLR,
            "learning_rate_scheduler_kwargs": {"kl_threshold": 0.015, "max_lr": 3e-3},
            "amp_observation_preprocessor": AmpScaler,
            "grad_norm_clip": 1.0,
            "value_clip": 0.0,
            "discriminator_loss_scale": 0.2,
            "discriminator_batch_size": 512,
            "amp_batch_size": samples // MINI_BATCHES,
            # skrl adds a timed-out episode's value to the task's reward, so that scale must be 1.
            "time_limit_bootstrap": True,
            "rewards_shaper": lambda rewards, *_: REWARD_SCALE * rewards,
            "task_reward_scale": 1.0,
            "style_reward_scale": 2 * REWARD_SCALE,
            "experiment": {"write_interval": 0, "checkpoint_interval": 0},
        },
    )
    agent.init()
    agent.enable_training_mode(True)
    return agent


def improve(agent: AMP, env: RunningEnv, observation: torch.Tensor) -> tuple[torch.Tensor, dict]:
    """A rollout and skrl's update. Returns the next observation, and the rollout's means."""
    clock = {"timestep": 0, "timesteps": 0}  # only skrl's own logs and checkpoints read these
    speed = task = falls = 0.0
    for _ in range(ROLLOUT):
        with torch.no_grad():
            action, _ = agent.act(observation, None, **clock)
            start = env.q[:, 0].clone().numpy()
            following, reward, fell, timed_out, info = env.step(action)
            speed += (info["distance"] - start).mean() / PERIOD
            task, falls = task + reward.mean(), falls + fell.mean() / PERIOD
            agent.record_transition(
                observations=observation,
                states=None,
                actions=action,
                rewards=torch.from_numpy(reward)[:, None],
                next_observations=torch.from_numpy(info["final_obs"]),
                next_states=None,
                terminated=torch.from_numpy(fell)[:, None],
                truncated=torch.from_numpy(timed_out)[:, None],
                infos={"amp_obs": torch.from_numpy(info["amp_obs"])},
                **clock,
            )
        agent.post_interaction(**clock)
        observation = torch.from_numpy(following)
    agent.tracking_data.clear()
    with torch.no_grad():
        motions = agent.checkpoint_modules["amp_observation_preprocessor"](
            torch.from_numpy(info["amp_obs"])
        )
        style = nn.functional.softplus(agent.discriminator.net(motions)).mean().item()
    means = {"speed": speed, "task": task, "falls": falls}
    return observation, {name: float(x) / ROLLOUT for name, x in means.items()} | {"style": style}
