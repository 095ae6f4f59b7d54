"""The spine controller's dynamics, and whole AMP training, with torchrbd, Pinocchio and ADAM.

    pip install pin adam-robotics
    python benchmarks/controller.py

"Dynamics" is one call for all environments: forward kinematics, a Jacobian, its bias acceleration,
RNEA and CRBA, with every result written out. "Training" is a rollout and skrl's update, with only
those dynamics swapped: the physics and the control law stay torchrbd's kernels.
"""

import argparse
import sys
import time
from pathlib import Path

import torch

import torchrbd as rbd
from torchrbd.cli.bench import median_seconds

sys.path.insert(0, str(Path(__file__).parents[1] / "examples" / "spined_quadruped"))

import controller
from agent import ROLLOUT, improve, make_agent
from environment import MODEL, RunningEnv
from peers import PEERS


@rbd.fuse
def ours(q, v):
    return controller.dynamics(MODEL, q, v)


def training_rate(envs, dynamics, updates):
    """Environment steps per second."""
    env = RunningEnv(envs, 0.5, dynamics)
    agent = make_agent(env)
    env.reset(seed=0)
    observation = torch.from_numpy(env.step(torch.zeros(env.action_space.shape))[0])  # compiles
    start = time.perf_counter()
    for _ in range(updates):
        observation, _ = improve(agent, env, observation)
    return updates * ROLLOUT * envs / (time.perf_counter() - start)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--envs", type=int, default=4096)
    parser.add_argument("--updates", type=int, default=1, help="to time with each library")
    options = parser.parse_args()

    torch.manual_seed(0)
    q, v = MODEL.sample(options.envs), torch.randn(options.envs, MODEL.nv)
    libraries = {"torchrbd": ours}
    for name, make in PEERS.items():
        try:
            libraries[name] = make()
        except ImportError as error:
            print(f"{name} is skipped: {error}")
            continue
        torch.testing.assert_close(libraries[name](q, v), ours(q, v), atol=1e-3, rtol=1e-4)

    training_rate(options.envs, None, 1)  # PyTorch's first update is slow
    print(f"{options.envs} environments, {torch.get_num_threads()} threads, float32")
    print(f"{'library':<10} {'dynamics':>12} {'ratio':>7} {'training':>18} {'ratio':>7}")
    first = None
    for name, dynamics in libraries.items():
        seconds = median_seconds(lambda dynamics=dynamics: dynamics(q, v))
        rate = training_rate(options.envs, None if dynamics is ours else dynamics, options.updates)
        first = first or (seconds, rate)
        print(
            f"{name:<10} {1e3 * seconds:9.3f} ms {seconds / first[0]:7.1f} "
            f"{rate:10,.0f} steps/s {first[1] / rate:7.1f}"
        )


if __name__ == "__main__":
    main()
