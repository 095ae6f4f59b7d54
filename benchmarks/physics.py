"""Steps per second of `sim.load`, beside MuJoCo's threaded rollouts with a converged solver.

    python benchmarks/physics.py scene.xml [scene.xml ...] [--key home]

Both start from the same states, which come from MuJoCo's rollouts under random controls around the
keyframe's, and hold a control for five steps. torchrbd works in float32. Neither computes sensors.
"""

import argparse
import time
from pathlib import Path

import mujoco
import numpy as np
import torch
from mujoco import rollout

from torchrbd import sim
from torchrbd.cli.bench import median_seconds

STEPS, CALLS, EPISODE = 5, 4, 250


def shaken(engine, key, count, noise, rng):
    """`qpos`, `qvel`, `qacc` and the next `CALLS` controls, at states in random order."""
    data, rows = mujoco.MjData(engine), []
    for _ in range(0, count * STEPS, EPISODE):
        mujoco.mj_resetDataKeyframe(engine, data, engine.key(key).id if key else -1)
        controls = data.ctrl + noise * rng.normal(size=(EPISODE // STEPS + CALLS, engine.nu))
        for k in range(EPISODE // STEPS):
            rows.append(
                [data.qpos.copy(), data.qvel.copy(), data.qacc.copy(), controls[k:][:CALLS]]
            )
            data.ctrl = controls[k]
            mujoco.mj_step(engine, data, STEPS)
    order = rng.permutation(len(rows))[:count]
    return [np.array(column)[order] for column in zip(*rows, strict=True)]


def compare(path, options):
    engine = mujoco.MjModel.from_xml_path(str(path))
    engine.opt.solver, engine.opt.iterations, engine.opt.ls_iterations = 2, 100, 50
    engine.opt.disableflags |= mujoco.mjtDisableBit.mjDSBL_SENSOR
    q, v, a, controls = shaken(
        engine, options.key, options.batch, options.noise, np.random.default_rng(0)
    )
    physics = sim.load(engine).to(torch.float32)
    start = physics.state(*(torch.tensor(x).float() for x in (q, v)))
    start = start._replace(warmstart=torch.tensor(a).float())
    held = torch.tensor(controls).float().transpose(0, 1).contiguous()

    def ours():
        state = start
        for ctrl in held:
            state = physics.step(state, ctrl, STEPS)
        return state

    began = time.perf_counter()
    end = ours()
    first_call, threads = time.perf_counter() - began, torch.get_num_threads()
    workers, states = [mujoco.MjData(engine) for _ in range(threads)], np.c_[0 * q[:, :1], q, v]
    with rollout.Rollout(nthread=threads) as pool:

        def theirs():
            return pool.rollout(
                engine, workers, states, controls.repeat(STEPS, 1), initial_warmstart=a
            )[0]

        error = np.abs(theirs()[:, -1, 1 : 1 + engine.nq] - end.q.numpy()).max(1)
        rounds = [[median_seconds(call, 0.5) for call in (ours, theirs)] for _ in range(3)]
    rates = options.batch * STEPS * CALLS / np.median(rounds, 0) / 1e6
    print(
        f"{path.name}: {rates[0]:.2f} million steps/s, MuJoCo {rates[1]:.3f} on {threads} threads: "
        f"{rates[0] / rates[1]:.1f}x. First call {first_call:.1f} s. After {STEPS * CALLS} steps q "
        f"differs by {np.median(error):.0e} (median) and {np.quantile(error, 0.99):.0e} (99%), and "
        f"{end.dropped_contacts.sum():.0f} contacts were dropped."
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("scenes", type=Path, nargs="+")
    parser.add_argument("--key", help="the keyframe from which episodes start")
    parser.add_argument("--batch", type=int, default=4096)
    parser.add_argument("--noise", type=float, default=0.4, help="of the controls")
    options = parser.parse_args()
    for path in options.scenes:
        compare(path, options)


if __name__ == "__main__":
    main()
