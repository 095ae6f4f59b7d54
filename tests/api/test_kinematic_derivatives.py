"""Against central differences along `integrate`, in every convention."""

import threading

import numpy as np
import pytest
import torch

import torchrbd as rbd

from support.compare import assert_matches
from support.motion import robot

STEP = 1e-6
CASES = [
    ("torch", "mixed", "pinocchio"),
    ("torch", "floating", "isaaclab3"),
    ("fused", "floating", "mujoco"),
]


def by_differences(model, function):
    """`function(step)` differentiated at a step of zero, for a batch of 2."""
    steps = STEP * torch.eye(model.nv, dtype=torch.float64)[:, None]
    with rbd.backend("torch"):
        return ((function(steps) - function(-steps)) / (2 * STEP)).movedim(0, -1)


@pytest.mark.parametrize(("backend", "kind", "convention"), CASES)
def test_each_derivative(backend, kind, convention):
    model, _ = robot(kind, convention)
    (q, end), (v, a) = model.sample(2, 2, dtype=torch.float64), torch.randn(2, 2, model.nv).double()
    frames, reached = model.link_names[-2:], rbd.integrate(model, q, v)

    def moved(step, start=q):
        return rbd.integrate(model, start, step)

    with rbd.backend(backend):
        found = [
            *rbd.integrate_derivatives(model, q, v),
            *rbd.difference_derivatives(model, q, end),
        ]
        found += [
            *rbd.frame_derivatives(model, q, v, a, frames),
            *rbd.centroidal_derivatives(model, q, v, a),
        ]
        rate = rbd.centroidal_momentum_rate(model, q, v, a)
    functions = [
        lambda d: rbd.difference(model, reached, rbd.integrate(model, moved(d), v)),
        lambda d: rbd.difference(model, reached, moved(v + d)),
        lambda d: rbd.difference(model, moved(d), end),
        lambda d: rbd.difference(model, q, moved(d, end)),
        lambda d: rbd.frame_velocity(model, moved(d), v, frames),
        lambda d: rbd.frame_acceleration(model, moved(d), v, a, frames),
        lambda d: rbd.frame_acceleration(model, q, v + d, a, frames),
        lambda d: rbd.centroidal_momentum(model, moved(d), v),
        lambda d: rbd.centroidal_momentum_rate(model, moved(d), v, a),
        lambda d: rbd.centroidal_momentum_rate(model, q, v + d, a),
    ]
    for matrix, function in zip(found, functions, strict=True):
        assert_matches(matrix, by_differences(model, function), 1e-7)
    with rbd.backend("torch"):
        later, earlier = (
            rbd.centroidal_momentum(model, moved(h * v), v + h * a) for h in (STEP, -STEP)
        )
    assert_matches(rate, (later - earlier) / (2 * STEP), 1e-7)


def test_one_numpy_sample_takes_a_shortcut_that_changes_nothing():
    mass = torch.rand(len((plain := rbd.load("arm7")).link_names), dtype=torch.float64)
    for model in (plain, plain.replace(mass=mass)):
        states = np.random.default_rng(0).normal(size=(3, 400, 7))
        rbd.rnea(model, *states[:, 0])
        mass += 1  # a parameter is read at every call
        expected, found = rbd.rnea(model, *states), {}

        def work(rows, model=model, states=states, found=found):
            found.update({k: rbd.rnea(model, *states[:, k]) for k in rows})

        threads = [threading.Thread(target=work, args=(range(k, 400, 4),)) for k in range(4)]
        for step in (threading.Thread.start, threading.Thread.join):
            list(map(step, threads))
        assert np.array_equal([found[k] for k in range(400)], expected)
        assert rbd.rnea(model, *states[:, 0].astype(np.float32)).dtype == np.float32
        with pytest.raises(rbd.ArgumentError, match="v has shape"):
            rbd.rnea(model, states[0, 0], states[1, 0, :1], states[2, 0])
