"""One NumPy sample through the Pinocchio stand-in, beside Pinocchio itself.

    pip install pin-pink daqp
    python benchmarks/stand_in.py ROBOTS

A process can have only one `pinocchio`, so the two take turns in processes of their own. The
turns are short, since a shared host's speed drifts within seconds.
"""

import multiprocessing
import sys
import timeit
from functools import cache
from pathlib import Path

import numpy as np

ROUNDS, DT = 100, 0.02
HANDS = [f"{side}_wrist_roll_rubber_hand" for side in ("left", "right")]
FEET = [f"{side}_ankle_roll_link" for side in ("left", "right")]
ROBOTS = {"xarm7.urdf": (False, ["link7"]), "g1_23dof.urdf": (True, HANDS + FEET)}


def calls(pin, pink, path, floating, frames):
    model = pin.buildModelFromUrdf(str(path), *[pin.JointModelFreeFlyer()] * floating)
    data, (v, a) = model.createData(), np.random.default_rng(0).normal(size=(2, model.nv))
    q, joints = pin.neutral(model), slice(7 * floating, None)
    q[joints] = 0.5 * (model.lowerPositionLimit[joints] + model.upperPositionLimit[joints])
    state = pink.Configuration(model, data, pin.integrate(model, q, DT * v))
    tasks = [*(pink.FrameTask(name, 1.0, 1.0) for name in frames), pink.PostureTask(0.01)]
    for task in tasks:
        task.set_target_from_configuration(state)

    def pink_step():
        state.update(q)
        return state.integrate(pink.solve_ik(state, tasks, DT, "daqp"), DT)

    return {"rnea": lambda: pin.rnea(model, data, q, v, a), "a Pink step": pink_step}


@cache
def cases(folder, is_stand_in):
    if is_stand_in:
        from torchrbd.compat.pinocchio import install

        install()
    import pink
    import pinocchio

    return {
        (file, name): call
        for file, robot in ROBOTS.items()
        for name, call in calls(pinocchio, pink, Path(folder, file), *robot).items()
    }


def measure(*library):
    """Each case's answer and its median time in seconds."""
    return {
        case: (np.array(call()), np.median(timeit.repeat(call, number=10, repeat=5)) / 10)
        for case, call in cases(*library).items()
    }


if __name__ == "__main__":
    context = multiprocessing.get_context("spawn")
    with context.Pool(1) as real, context.Pool(1) as stand_in:
        turns = [(real, False), (stand_in, True)] * ROUNDS
        runs = [pool.apply(measure, (sys.argv[1], flag)) for pool, flag in turns]
    for case in runs[0]:
        np.testing.assert_allclose(runs[1][case][0], runs[0][case][0], atol=1e-8)
        theirs, ours = (1e6 * np.array([run[case][1] for run in runs[k::2]]) for k in (0, 1))
        ratio, ours, theirs = map(np.median, (ours / theirs, ours, theirs))
        print(f"{case[0]:<14} {case[1]:<12} {ours:7.1f} µs, {ratio:.1f}x {theirs:.1f} µs")
