"""Train the spined quadruped in Isaac Lab with skrl's AMP, on generated reference gaits."""

import argparse
import contextlib
import tempfile
from pathlib import Path

import task

# isort: split
from isaaclab_rl.skrl import SkrlVecEnvWrapper
from skrl.utils.runner.torch import Runner

ROLLOUT = 16


def network(kind, output, **options):
    layers = {"name": "net", "input": "OBSERVATIONS", "layers": [128, 64], "activations": "elu"}
    return {"class": kind, "network": [layers], "output": output, **options}


def runner_for(env, updates, folder, seed=0):
    """skrl's runner, which writes its TensorBoard log and its checkpoints under `folder`."""
    settings = {
        "seed": seed,
        "models": {
            "separate": True,
            "policy": network("GaussianMixin", "ACTIONS", initial_log_std=-1.0),
            "value": network("DeterministicMixin", "ONE"),
            "discriminator": network("DeterministicMixin", "ONE"),
        },
        "memory": {"class": "RandomMemory", "memory_size": ROLLOUT},
        "motion_dataset": {"class": "RandomMemory", "memory_size": 50_000},
        "reply_buffer": {"class": "RandomMemory", "memory_size": 200_000},
        "agent": {
            "class": "AMP",
            "rollouts": ROLLOUT,
            "learning_rate": 3e-4,
            "task_reward_scale": 0.5,
            "style_reward_scale": 0.5,
            "observation_preprocessor": "RunningStandardScaler",
            "value_preprocessor": "RunningStandardScaler",
            "amp_observation_preprocessor": "RunningStandardScaler",
            "experiment": {
                "directory": str(folder),
                "write_interval": ROLLOUT,
                "checkpoint_interval": ROLLOUT * min(updates, 50),
            },
        },
        "trainer": {
            "class": "SequentialTrainer",
            "timesteps": updates * ROLLOUT,
            "close_environment_at_exit": False,
        },
    }
    return Runner(SkrlVecEnvWrapper(env), settings)


def count(text):
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"expected a whole number from 1 up, not {text!r}")
    return int(text)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--envs", type=count, default=64)
    parser.add_argument("--updates", type=count, default=5)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--out", type=Path, default=Path("runs/isaaclab"))
    parser.add_argument("--resume", type=Path, help="a final.pt or a checkpoint to start from")
    args = parser.parse_args()
    if args.resume and not args.resume.is_file():
        parser.error(f"--resume: {args.resume} is not a file")

    with tempfile.TemporaryDirectory() as assets:
        env = task.SpinedQuadruped(task.configuration(args.envs, assets, args.device, args.seed))
        try:
            runner = runner_for(env, args.updates, args.out, args.seed)
            if args.resume:
                runner.agent.load(str(args.resume))
            with contextlib.suppress(KeyboardInterrupt):  # what was learned is still saved
                runner.run("train")
            runner.agent.save(str(Path(runner.agent.experiment_dir, "final.pt")))
        finally:
            env.close()
    print(f"The log and the checkpoints are in {runner.agent.experiment_dir}")


if __name__ == "__main__":
    main()
