"""Retargeting human motion to the G1, as examples/retargeting.py does it, beside mink.

    pip install mink daqp
    python benchmarks/retargeting.py CLIP.npy...

Both get the same markers, weights, posture and speed limit, at 30 frames a second. mink goes from
frame to frame, with one or more steps for each, and its 200 steps to the first are not timed.
It has only squared errors, as `huber=None` gives.
"""

import runpy
import sys
import time
from pathlib import Path
from types import SimpleNamespace

import mink
import mujoco
import numpy as np
import torch

import torchrbd as rbd

example = SimpleNamespace(
    **runpy.run_path(str(Path(__file__).parents[1] / "examples/retargeting.py"))
)
DT, ROUNDS = 1 / 30, 5


def mujoco_model():
    spec = mujoco.MjSpec.from_file(str(example.G1))
    for part in (*spec.geoms, *spec.meshes):
        spec.delete(part)
    spec.body("pelvis").add_freejoint()
    for name, (_, link, point) in example.MARKERS.items():
        spec.body(link).add_site(name=name, pos=point)
    return spec.compile()


def with_mink(peer, names, markers, steps):
    """The configurations, and the seconds that they took."""
    state, points = mink.Configuration(peer), {x: y.double().numpy() for x, y in markers.items()}
    frames = {name: mink.FrameTask(name, "site", 1.0, 0.0, lm_damping=0.1) for name in markers}
    posture = mink.PostureTask(peer, example.POSTURE_WEIGHT)
    posture.set_target(peer.qpos0)
    speeds = mink.VelocityLimit(peer, dict.fromkeys(names, example.MAX_VELOCITY))
    tasks, limits = [*frames.values(), posture], [mink.ConfigurationLimit(peer), speeds]

    def advance(frame, steps):
        for name, task in frames.items():
            task.set_target(mink.SE3.from_translation(points[name][frame]))
        for _ in range(steps):
            v = mink.solve_ik(state, tasks, DT / steps, "daqp", 1e-3, limits=limits)
            state.integrate_inplace(v, DT / steps)
        return state.q

    for _ in range(200):
        advance(0, 1)
    began = time.perf_counter()
    q = [advance(frame, steps) for frame in range(len(points["waist"]))]
    return torch.tensor(np.array(q)).float(), time.perf_counter() - began


def with_ours(model, markers, **options):
    began = time.perf_counter()
    return example.retarget(model, markers, DT, **options).q, time.perf_counter() - began


def all_at_once(model, clips):
    """Shorter clips are padded with NaN, which gets no weight."""
    pad = torch.nn.utils.rnn.pad_sequence
    q, seconds = with_ours(model, {x: pad([y[x] for y in clips], True, np.nan) for x in clips[0]})
    return [(x[: len(y["waist"])], seconds / len(clips)) for x, y in zip(q, clips, strict=True)]


def main(paths):
    model, peer = example.load_robot(example.G1), mujoco_model()
    clips, names = [example.load_markers(path, 4, 1.78) for path in paths], model.joint_names
    grounds = [example.on_the_ground(x, DT) for x in clips]
    solvers = {
        "mink, 1 step a frame": lambda: [with_mink(peer, names, x, 1) for x in clips],
        "mink, 3 steps a frame": lambda: [with_mink(peer, names, x, 3) for x in clips],
        "torchrbd, clip by clip": lambda: [with_ours(model, x) for x in clips],
        "torchrbd, clip by clip, huber=None": lambda: [
            with_ours(model, x, huber=None) for x in clips
        ],
        "torchrbd, all in one call": lambda: all_at_once(model, clips),
        "torchrbd, clip by clip, on the ground": lambda: [
            with_ours(model, x, **ground) for x, ground in zip(clips, grounds, strict=True)
        ],
    }
    rounds = [{name: solve() for name, solve in solvers.items()} for _ in range(1 + ROUNDS)][1:]
    wanted = torch.cat([torch.stack([*x.values()], 1) for x in clips])
    print(f"{len(clips)} clips, {len(wanted)} frames, {torch.get_num_threads()} threads")
    rates = {
        name: len(wanted) / np.median([sum(seconds for _, seconds in x[name]) for x in rounds])
        for name in solvers
    }
    for name, results in rounds[0].items():
        q = torch.cat([x for x, _ in results])
        reached = rbd.forward_kinematics(model, q, list(example.MARKERS))[..., :3, 3]
        jump = max(x[:, 7:].diff(dim=0).abs().max() for x, _ in results)
        print(
            f"{name:<38} error {1e3 * (reached - wanted).norm(dim=-1).mean():.2f} mm, jump "
            f"{jump:.3f} rad, {rates[name]:7,.0f} frames/s "
            f"({rates[name] / rates['mink, 1 step a frame']:.1f}x)"
        )


if __name__ == "__main__":
    main(sys.argv[1:])
