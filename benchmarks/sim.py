"""Steps per second of `sim.step` on a Go2 that stands, beside MuJoCo's threaded rollouts.

    python benchmarks/sim.py go2.urdf

Both simulate the same robot at 1 ms: four spheres on a plane, joint limits, and PD control on every
step. MuJoCo works in float64 and solves for its contact forces; torchrbd works in float32 and its
contact is a spring. The robots must come to rest at the same height before anything is timed.
"""

import argparse
import xml.etree.ElementTree as ElementTree
from pathlib import Path

import mujoco
import numpy as np
import torch
from mujoco import rollout

import torchrbd as rbd
from torchrbd import sim
from torchrbd.cli.bench import median_seconds

DT, STIFFNESS, DAMPING = 1e-3, 60.0, 2.0
FEET = {f"{leg}_foot": 0.022 for leg in ("FL", "FR", "RL", "RR")}
STANCE = [0.0, 0.8, -1.5] * 4
DROP_HEIGHT, DROP_STEPS, TIMED_STEPS = 0.45, 3000, 20


def mujoco_go2(path):
    """The URDF with a free base, a floor, position servos, and spheres as its only shapes."""
    robot = ElementTree.parse(path).getroot()
    for link in robot.iter("link"):
        link[:] = link.findall("inertial")
    spec = mujoco.MjSpec.from_string(ElementTree.tostring(robot, "unicode"))
    spec.compiler.fusestatic, spec.option.timestep = False, DT
    for joint in spec.joints:
        joint.actfrclimited = mujoco.mjtLimited.mjLIMITED_FALSE
        servo = spec.add_actuator(target=joint.name, trntype=mujoco.mjtTrn.mjTRN_JOINT)
        servo.set_to_position(kp=STIFFNESS, kv=DAMPING)
    spec.worldbody.first_body().add_freejoint()
    spec.worldbody.add_geom(type=mujoco.mjtGeom.mjGEOM_PLANE, size=[0, 0, 1])
    for foot, radius in FEET.items():
        spec.body(foot).add_geom(size=[radius, 0, 0], conaffinity=0, density=0)
    return spec.compile()


def pd_step(model):
    """The controller and a step, as one kernel."""
    ground = sim.Ground(FEET)

    @rbd.fuse
    def step(q, v, target):
        tau = STIFFNESS * (target - q[7:]) - DAMPING * v[6:]
        return sim.step(model, q, v, torch.cat([torch.zeros_like(v[:6]), tau]), DT, ground)

    return step


def drop(engine, step):
    """Our `q` and `v`, each with one row, and MuJoCo's data, after both have settled."""
    data = mujoco.MjData(engine)
    data.qpos[2], data.qpos[7:], data.ctrl = DROP_HEIGHT, STANCE, STANCE
    q, v, target = (torch.tensor(x[None]).float() for x in (data.qpos, data.qvel, data.ctrl))
    for _ in range(DROP_STEPS):
        q, v = step(q, v, target)
    mujoco.mj_step(engine, data, DROP_STEPS)
    return q, v, data


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("urdf", type=Path, help="Unitree's Go2")
    parser.add_argument("--batch", type=int, default=4096)
    options = parser.parse_args()

    batch, threads = options.batch, torch.get_num_threads()
    engine = mujoco_go2(options.urdf)
    step = pd_step(rbd.load(engine))
    q, v, data = drop(engine, step)
    print(f"At rest, the base is at {q[0, 2]:.4f} m, and in MuJoCo at {data.qpos[2]:.4f} m.")
    torch.testing.assert_close(q[0, 2].item(), data.qpos[2], atol=0.01, rtol=0)
    q, v = q.repeat(batch, 1), v.repeat(batch, 1)
    targets = torch.tensor(STANCE) + 0.05 * torch.randn(batch, len(STANCE))

    def ours():
        state = q, v
        for _ in range(TIMED_STEPS):
            state = step(*state, targets)

    kind = mujoco.mjtState.mjSTATE_FULLPHYSICS
    start = np.empty(mujoco.mj_stateSize(engine, kind))
    mujoco.mj_getState(engine, data, start, kind)
    controls = np.repeat(targets.double().numpy()[:, None], TIMED_STEPS, 1)
    workers = [mujoco.MjData(engine) for _ in range(threads)]

    rates = {"torchrbd": batch * TIMED_STEPS / median_seconds(ours, 2.0)}
    with rollout.Rollout(nthread=threads) as pool:
        seconds = median_seconds(lambda: pool.rollout(engine, workers, start, controls), 2.0)
    rates["MuJoCo"] = batch * TIMED_STEPS / seconds
    print(f"{batch} robots, {threads} threads")
    for name, rate in rates.items():
        print(f"{name:<10} {rate:14,.0f} steps/s")
    print(f"torchrbd is {rates['torchrbd'] / rates['MuJoCo']:.1f} times as fast.")


if __name__ == "__main__":
    main()
