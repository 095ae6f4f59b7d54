"""A run's checkpoint: the agent, the history, and the settings that produced them."""

from pathlib import Path

import torch
from agent import Policy
from environment import RunningEnv

VERSION = 1
NAME = "checkpoint.pt"


class CannotResume(Exception):
    """The folder holds a checkpoint that this run must not continue or overwrite."""


def settings(options):
    return {name: getattr(options, name) for name in ("envs", "seed", "dynamics")}


def save(agent, history, options):
    """Replace the checkpoint in one step, so that an interruption leaves the last one whole."""
    modules = {name: module.state_dict() for name, module in agent.checkpoint_modules.items()}
    path, header = options.folder / NAME, {"version": VERSION, "settings": settings(options)}
    partial = path.with_suffix(".partial")
    torch.save(header | {"modules": modules, "history": history}, partial)
    partial.replace(path)


def resume(agent, options):
    """The history so far. Episodes and the discriminator's replay buffer start afresh."""
    if not (options.folder / NAME).exists():
        return []
    stored = _read(options.folder)
    for name, value in settings(options).items():
        if value != (before := stored["settings"][name]):
            raise CannotResume(
                f"{options.folder} holds a run with --{name} {before}, not {value}. "
                "Repeat its options, or choose another folder."
            )
    for name, module in agent.checkpoint_modules.items():
        module.load_state_dict(stored["modules"][name])
    return stored["history"]


def load_policy(folder):
    """The trained network, from observations `(..., 45)` to actions `(..., 11)` without noise."""
    env = RunningEnv(1)
    policy = Policy(env.single_observation_space, env.single_action_space)
    policy.load_state_dict(_read(Path(folder))["modules"]["policy"])
    return policy.net


def _read(folder):
    try:
        stored = torch.load(folder / NAME, weights_only=True)
        version = stored["version"]
    except Exception as error:  # a damaged file fails in many ways
        raise CannotResume(f"{folder / NAME} is not a readable checkpoint.") from error
    if version > VERSION:
        raise CannotResume(f"{folder / NAME} has format {version}, which needs a newer torchrbd.")
    return stored
