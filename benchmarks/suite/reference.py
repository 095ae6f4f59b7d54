"""Random states of a robot, and Pinocchio's answers for them."""

import numpy as np
import torch

import torchrbd as rbd
from suite.problem import Problem, Samples
from torchrbd.cli.options import Algorithm
from torchrbd.cli.pinocchio_peer import PinocchioPeer

DISTINCT_STATES = 1024
STEP = 1e-6
ALGORITHMS = {
    "fk": Algorithm.forward_kinematics,
    "jacobian": Algorithm.jacobian,
    "rnea": Algorithm.rnea,
    "crba": Algorithm.crba,
    "aba": Algorithm.aba,
}


def problem_of(robot):
    model = rbd.load(robot.path, floating_base=robot.floating)
    oracle = PinocchioPeer(robot.path, model, False, threads=1)
    generator, rng = torch.Generator().manual_seed(0), np.random.default_rng(0)
    q = model.sample(DISTINCT_STATES, dtype=torch.float64, generator=generator).numpy()
    rates, change = rng.normal(size=(2, 3, DISTINCT_STATES, model.nv))
    direction = rng.normal(size=q.shape)

    def samples(step):
        moved, (v, a, tau) = q + step * direction, rates + step * change
        if robot.floating:
            moved[:, 3:7] /= np.linalg.norm(moved[:, 3:7], axis=1, keepdims=True)
            tau[:, :6] = 0  # no motor drives a base, and ADAM has no input for one
        answers = {
            name: oracle.call(algorithm, robot.frame, moved, v, tau if name == "aba" else a)[1]()
            for name, algorithm in ALGORITHMS.items()
        }
        for name in ("rnea", "aba"):  # a single coordinate comes back without its dimension
            answers[name] = answers[name].reshape(v.shape)
        return Samples(moved, v, a, tau, answers)

    return Problem(robot, samples(0), samples(STEP), samples(-STEP))
