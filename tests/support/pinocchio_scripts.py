"""A script runs under Pinocchio and its stand-in, and yields what the two must agree on."""

from itertools import zip_longest

import numpy as np
import pinocchio

from torchrbd.compat import pinocchio as stand_in

REFERENCES = ["WORLD", "LOCAL", "LOCAL_WORLD_ALIGNED"]


def assert_same(script, build=lambda pin: None):
    runs = [script(pin, build(pin), np.random.default_rng(0)) for pin in (stand_in, pinocchio)]
    for (label, got), (_, expected) in zip_longest(*runs):
        if isinstance(
            expected,
            np.ndarray
            | float
            | pinocchio.SE3
            | pinocchio.Motion
            | pinocchio.Force
            | pinocchio.Inertia,
        ):
            assert type(got).__name__ == type(expected).__name__ or isinstance(got, float), label
            got, expected = np.array(got), np.array(expected)
            scale = np.abs(expected[np.abs(expected) < 1e300]).max(initial=1)
            assert (got.shape, got.dtype) == (expected.shape, expected.dtype), label
            np.testing.assert_allclose(got, expected, 0, 1e-10 * scale, err_msg=label)
        else:
            assert got == expected, label


def draw(pin, model, rng):
    q = pin.integrate(model, pin.neutral(model), 2 * rng.normal(size=model.nv))
    return q, *rng.normal(size=(2, model.nv))
