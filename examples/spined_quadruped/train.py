"""Teach the spined quadruped to run, with skrl's AMP on generated reference gaits.

    pip install ".[rl,mujoco]"
    python examples/spined_quadruped/train.py runs/quadruped

The folder gets a checkpoint, a learning curve, an animation and the final test's figures. The same
command resumes from the checkpoint. Under `torchrun`, the ranks share out the environments.
"""

import argparse
import hashlib
import importlib.util
import json
import sys
import time
from pathlib import Path

import checkpoint
import torch
from agent import MINI_BATCHES, ROLLOUT, improve, join_ranks, make_agent
from environment import EPISODE_STEPS, RunningEnv
from evaluation import REQUIRED_SHARE, REQUIRED_SPEED, MujocoEnv, evaluate
from peers import PEERS
from pictures import draw_animation, draw_curve
from tqdm import tqdm

CHECK_EVERY, CHECK_EPISODES = 10, 256
STOP_SHARE, STOP_SPEED = 0.99, 0.8  # well beyond what the final test requires
STOP_UPDATES = 80  # a shuffle passes much sooner, but the style reward takes this long to trot
CHECK_SEED, TEST_SEED = 2**32, 2**33  # out of reach of --seed
MOVING_STARTS = 0.5
RESULTS = ("report.json", "learning.png", "running.gif")


def parse(arguments):
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path, help="where results go, and a checkpoint may be")
    parser.add_argument("--envs", type=count, default=4096, help="over all ranks")
    parser.add_argument(
        "--updates", type=count, default=300, help="the most, resumed ones included"
    )
    parser.add_argument(
        "--episodes", type=count, default=1024, help="of the final test; 0 skips it"
    )
    parser.add_argument("--mujoco-episodes", type=count, default=64, help="0 skips MuJoCo")
    parser.add_argument("--dynamics", choices=["torchrbd", *PEERS], default="torchrbd")
    parser.add_argument("--seed", type=count, default=0)
    return parser, parser.parse_args(arguments)


def count(text):
    if not 0 <= int(text) < 2**31:
        raise ValueError(text)
    return int(text)


def mean_over_ranks(values, ranks):
    totals = torch.tensor(list(values.values()), dtype=torch.float64)
    if ranks > 1:
        torch.distributed.all_reduce(totals)
    return dict(zip(values, (totals / ranks).tolist(), strict=True))


def has_learned(history):
    last = history[-1] if len(history) >= STOP_UPDATES else {}
    return last.get("success", 0) >= STOP_SHARE and last["check_speed"] >= STOP_SPEED


def train(options, rank, ranks):
    """The agent, and one record per update."""
    dynamics = PEERS[options.dynamics]() if options.dynamics in PEERS else None
    env = RunningEnv(options.envs // ranks, MOVING_STARTS, dynamics)
    torch.manual_seed(options.seed * ranks + rank)
    agent = make_agent(env)
    history = checkpoint.resume(agent, options)
    if history and rank == 0:
        is_over = len(history) >= options.updates or has_learned(history)
        print(f"Resuming at update {len(history)}{': nothing is left to train' * is_over}.")
    observation = torch.from_numpy(env.reset(seed=int(torch.randint(2**31, ())) + len(history))[0])
    env.age.random_(EPISODE_STEPS)  # so that episodes do not all time out together

    planned = min(options.updates, max(STOP_UPDATES, len(history)))
    with tqdm(total=planned, initial=len(history), unit="update", disable=rank > 0) as bar:
        while len(history) < options.updates and not has_learned(history):
            start = time.perf_counter()
            observation, record = improve(agent, env, observation)
            is_check = (len(history) + 1) % CHECK_EVERY == 0
            if is_check:
                check_env = RunningEnv(-(-CHECK_EPISODES // ranks))
                result = evaluate(agent.policy.net, check_env, CHECK_SEED + rank)
                record |= {"success": result.success, "check_speed": result.speed}
            steps = ROLLOUT * options.envs + (history[-1]["steps"] if history else 0)
            record["seconds"] = time.perf_counter() - start
            history.append(mean_over_ranks(record, ranks) | {"steps": steps})
            if rank == 0 and (is_check or len(history) == options.updates):
                checkpoint.save(agent, history, options)
                for name in RESULTS:  # they show an earlier policy
                    (options.folder / name).unlink(missing_ok=True)
            passed = next((r["success"] for r in reversed(history) if "success" in r), 0)
            bar.set_postfix_str(f"{history[-1]['speed']:.2f} m/s, {passed:.0%} succeed", False)
            bar.total = max(bar.total, len(history))
            bar.update()
    return agent, history


def final_test(policy, options):
    """Figures for episodes that neither training nor the checks have seen."""
    results = {"torchrbd": evaluate(policy, RunningEnv(options.episodes), TEST_SEED)}
    if options.mujoco_episodes and importlib.util.find_spec("mujoco") is None:
        print('MuJoCo is skipped. For it, pip install ".[mujoco]".')
    elif options.mujoco_episodes:
        results["MuJoCo"] = evaluate(policy, MujocoEnv(options.mujoco_episodes), TEST_SEED)
    draw_animation(results["torchrbd"].motion, options.folder / "running.gif")

    figures = {}
    episodes = {"torchrbd": options.episodes, "MuJoCo": options.mujoco_episodes}
    for name, result in results.items():
        print(f"{episodes[name]} episodes in {name}: {result}")
        figures[name] = result._asdict() | {"episodes": episodes[name]}
        del figures[name]["motion"]
    passed = results["torchrbd"].success >= REQUIRED_SHARE
    goal = f"{REQUIRED_SPEED} m/s for 10 s in {REQUIRED_SHARE:.0%} of episodes"
    print(f"The goal of {goal} is {'met' if passed else 'NOT met'}.")
    return figures | {"passed": passed}


def main(arguments=None):
    parser, options = parse(arguments)
    start, (rank, ranks) = time.perf_counter(), join_ranks()
    if options.envs % ranks or options.envs < MINI_BATCHES * ranks:
        least = MINI_BATCHES * ranks
        parser.error(f"--envs must be at least {least}, and divide evenly among the ranks")
    try:
        options.folder.mkdir(parents=True, exist_ok=True)
        agent, history = train(options, rank, ranks)
    except (OSError, checkpoint.CannotResume) as error:
        parser.exit(2, f"error: {error}\n")
    except KeyboardInterrupt:
        parser.exit(130, f"Interrupted. Rerun to resume; it saves every {CHECK_EVERY} updates.\n")
    if ranks > 1:
        weights = torch.cat([p.flatten() for m in agent.models.values() for p in m.parameters()])
        digest = hashlib.sha256(weights.detach().numpy().tobytes()).hexdigest()[:16]
        sys.stdout.write(f"rank {rank}: {options.envs // ranks} environments, weights {digest}\n")
        torch.distributed.destroy_process_group()
    if rank > 0:
        return None

    report = {"updates": len(history), "training_seconds": sum(r["seconds"] for r in history)}
    report |= checkpoint.settings(options)
    if options.episodes:
        draw_curve(history, options.folder / "learning.png")
        report |= final_test(agent.policy.net, options)
        (options.folder / "report.json").write_text(json.dumps(report, indent=2) + "\n")
    print(
        f"{len(history)} updates took {report['training_seconds']:.0f} s in all. "
        f"This command took {time.perf_counter() - start:.0f} s."
    )
    return report


if __name__ == "__main__":
    sys.exit(0 if (main() or {}).get("passed", True) else 1)
