"""Teach a quadruped to follow velocity commands on rough ground, with skrl's PPO.

    pip install ".[rl,mujoco]"
    python examples/rough_terrain/train.py SCENE.xml runs/go1

The MJCF needs position actuators, and a keyframe at which the robot stands. The folder gets a
checkpoint and the final test's figures. The same command resumes from the checkpoint.
"""

import argparse
import hashlib
import json
import time
from pathlib import Path

import ppo
import torch
from quadruped import Quadruped, Unsuitable
from tqdm import tqdm
from tracking_env import SIZE, TrackingEnv
from trials import MujocoEnv, evaluate

import torchrbd as rbd
from torchrbd import sim

SAVE_EVERY, SHOWN = 10, 16
TEST_SEED = 2**31  # out of reach of training


def parse(arguments):
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("scene", type=Path, help="an MJCF")
    parser.add_argument("folder", type=Path, help="where results go, and a checkpoint may be")
    parser.add_argument("--key", help="the keyframe at which it stands; by default the first")
    parser.add_argument("--roughness", type=float, default=0.08, help="from dips to tops, in m")
    parser.add_argument("--envs", type=count, default=1024)
    parser.add_argument("--updates", type=count, default=400, help="resumed ones included")
    parser.add_argument("--episodes", type=count, default=64, help="of the test; 0 skips it")
    parser.add_argument("--seed", type=count, default=0)
    parser.add_argument("--view", action="store_true", help="show the test in a browser")
    options = parser.parse_args(arguments)
    if not 0 <= options.roughness <= 1:
        parser.error("--roughness must be from 0 to 1")
    if not options.envs or (options.view and not options.episodes):
        parser.error("--envs must be at least 1, and so must --episodes with --view")
    return parser, options


def count(text):
    if not 0 <= int(text) < 2**30:
        raise ValueError(text)
    return int(text)


def train(robot, ground, options):
    """The policy's network, and one record per update."""
    torch.manual_seed(options.seed)
    env = TrackingEnv(robot, ground, options.envs, options.seed)
    agent, path = ppo.make_agent(env), options.folder / "checkpoint.pt"
    settings = {name: getattr(options, name) for name in ("roughness", "envs", "seed")}
    engine = robot.engine
    servos = *engine.actuator_biasprm[:, :3].ravel(), *engine.actuator_forcerange.ravel()
    numbers = [*robot.ctrl, robot.height, *engine.body_mass, *servos, engine.opt.timestep]
    digest = hashlib.sha256(" ".join(f"{x:.4f}" for x in numbers).encode()).hexdigest()[:8]
    settings["the robot and keyframe"] = digest
    if history := ppo.resume(path, agent, settings):
        print(f"Resuming at update {len(history)}.")
        torch.manual_seed(options.seed + len(history))
        env.generator.manual_seed(options.seed + len(history))
    env.age.random_(env.episode_steps)  # so that episodes do not all end together
    env.observe()

    total = max(options.updates, len(history))
    with tqdm(total=total, initial=len(history), unit="update") as bar:
        while len(history) < total:
            start = time.perf_counter()
            record = ppo.improve(agent, env)
            history.append(record | {"seconds": time.perf_counter() - start})
            if len(history) % SAVE_EVERY == 0 or len(history) == total:
                ppo.save(path, agent, history, settings)
                (options.folder / "report.json").unlink(missing_ok=True)  # of an earlier policy
            bar.set_postfix_str(f"reward {record['reward']:.3f}, {record['falls']} falls", False)
            bar.update()
    return agent.policy.net, history


def view(robot, ground, motion, period):
    from torchrbd import collision, viewer

    with viewer.show(robot.engine, motion, dt=period, world=collision.World(ground)) as page:
        print(f"Open {page.url}. Ctrl-C ends it.", flush=True)
        page.wait()


def main(arguments=None):
    parser, options = parse(arguments)
    generator = torch.Generator().manual_seed(options.seed)
    ground = sim.terrain.rough(options.roughness, size=SIZE, generator=generator)
    try:
        robot = Quadruped(options.scene, options.key)
        options.folder.mkdir(parents=True, exist_ok=True)
        policy, history = train(robot, ground, options)
    except (OSError, Unsuitable, ppo.CannotResume, rbd.Error) as error:
        parser.exit(2, f"error: {error}\n")
    except KeyboardInterrupt:
        parser.exit(130, f"Interrupted. Rerun to resume; it saves every {SAVE_EVERY} updates.\n")
    report = {"updates": len(history), "training_seconds": sum(x["seconds"] for x in history)}
    print(f"{len(history)} updates took {report['training_seconds']:.0f} s in all.")
    if not options.episodes:
        return report

    motions = {}
    for name, kind in (("torchrbd", TrackingEnv), ("MuJoCo", MujocoEnv)):
        env = kind(robot, ground, options.episodes, TEST_SEED)
        report[name], motions[name] = evaluate(policy, env)
        print(
            "{episodes} episodes in {name}: {without_a_fall:.0%} without a fall; RMS error "
            "{velocity_error:.3f} m/s and {yaw_rate_error:.3f} rad/s, for commands of "
            "{velocity_command:.2f} m/s and {yaw_rate_command:.2f} rad/s".format(
                episodes=options.episodes, name=name, **report[name]
            )
        )
    (options.folder / "report.json").write_text(json.dumps(report, indent=2) + "\n")
    if options.view:
        view(robot, ground, motions["torchrbd"][:SHOWN], env.period)
    return report


if __name__ == "__main__":
    main()
