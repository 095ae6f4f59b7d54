"""One step of tracking moving targets in 4,096 environments, beside a Python loop over Pink.

    pip install pin-pink daqp
    python benchmarks/tracking.py ROBOTS

Both get the same pose targets, posture and speed limits, and start from the same answers to the
last step's targets. Pink takes one step, as it is meant to. `solve_ik` iterates to its tolerances.
"""

import sys
import time
from pathlib import Path

import numpy as np
import pink
import pinocchio as pin
import torch

import torchrbd as rbd
from torchrbd.cli.bench import median_seconds

ENVIRONMENTS, DT, ROUNDS, POSTURE_WEIGHT = 4096, 0.02, 3, 0.01
HANDS = [f"{side}_wrist_roll_rubber_hand" for side in ("left", "right")]
FEET = [f"{side}_ankle_roll_link" for side in ("left", "right")]
ROBOTS = {"xarm7.urdf": (False, ["link7"]), "g1_23dof.urdf": (True, HANDS + FEET)}


def scenario(model, frames):
    """A posture, the last answers, and the next poses, from joints that move at about 1 rad/s."""
    lower, upper = (x.float().clamp(-3, 3) for x in (model.lower_limit, model.upper_limit))
    posture, joints = model.neutral(), slice(7 * model.floating_base, None)
    posture[joints] = 0.5 * (lower + upper)[joints]
    q = posture.repeat(ENVIRONMENTS, 1)
    q[:, joints] += 0.6 * (torch.rand_like(q) - 0.5)[:, joints] * (upper - lower)[joints]
    v, last = torch.randn(ENVIRONMENTS, model.nv).clamp(-2, 2), q
    for _ in range(10):
        last = step(model, frames, rbd.forward_kinematics(model, q, frames), last, posture, None).q
    moved = rbd.integrate(model, q, DT * v)
    return posture, last, rbd.forward_kinematics(model, moved, frames)


def step(model, frames, poses, q0, posture, max_step, **options):
    targets = dict(zip(frames, poses.unbind(1), strict=True))
    options |= {"posture": posture, "posture_weight": POSTURE_WEIGHT, "max_step": max_step}
    return rbd.solve_ik(model, targets, q0, restarts=0, **options)


def pink_loop(path, floating, frames, poses, q0, posture):
    peer = pin.buildModelFromUrdf(str(path), *[pin.JointModelFreeFlyer()] * floating)
    state = pink.Configuration(peer, peer.createData(), q0[0])
    tasks = [pink.FrameTask(name, 1.0, 1.0) for name in frames]
    rest = pink.PostureTask(POSTURE_WEIGHT)
    rest.set_target(posture)
    found, began = [], time.perf_counter()
    for q, targets in zip(q0, poses, strict=True):
        state.update(q)
        for task, target in zip(tasks, targets, strict=True):
            task.set_target(pin.SE3(target))
        found.append(state.integrate(pink.solve_ik(state, [*tasks, rest], DT, "daqp"), DT))
    return torch.tensor(np.array(found)).float(), time.perf_counter() - began


def measure(path, floating, frames):
    model = rbd.load(path, floating_base=floating)
    posture, q0, poses = scenario(model, frames)
    max_step = (DT * model.velocity_limit).float()
    given = [x.double().numpy() for x in (poses, q0, posture)]
    problem = (model, frames, poses, q0)
    ours = {
        "soft_iterations=1": lambda: step(*problem, posture, max_step, soft_iterations=1).q,
        "soft_iterations=30": lambda: step(*problem, posture, max_step).q,
        "without a posture": lambda: step(*problem, None, max_step).q,
    }
    answers, times = {name: solve() for name, solve in ours.items()}, []
    for _ in range(ROUNDS):
        answers["Pink's loop"], seconds = pink_loop(path, floating, frames, *given)
        times.append([*map(median_seconds, ours.values()), seconds])
    times = np.median(times, 0)
    for (name, q), seconds in zip(answers.items(), times, strict=True):
        error = rbd.pose_error(rbd.forward_kinematics(model, q, frames), poses)[..., :3]
        median, most = (1e3 * error.norm(dim=-1).amax(1)).quantile(torch.tensor([0.5, 0.95]))
        print(
            f"{path.stem:<9} {name:<19} {1e3 * seconds:8.1f} ms ({times[-1] / seconds:4.0f}x), "
            f"error {median:.3f} mm in the median, {most:.3f} mm at 95%"
        )


if __name__ == "__main__":
    torch.manual_seed(0)
    for file, robot in ROBOTS.items():
        measure(Path(sys.argv[1], file), *robot)
