"""The exponential and the logarithm of a pose, from torchrbd's functions on one free body."""

import numpy as np

from torchrbd.api.configuration import integrate, pose_error
from torchrbd.api.toolkit import Description, Joint, Link, model_of
from torchrbd.compat.pinocchio.arrays import Values, blocks, joined, lift

_BODY = Link("body", -1, joints=(Joint("free", "floating"),))
FREE_BODY = model_of(Description("free body", (_BODY,), gravity=(0, 0, 0)))
AT_ORIGIN = np.array([0.0, 0, 0, 0, 0, 0, 1])
_IDENTITY = np.eye(4)


def exponential(velocity: Values) -> Values:
    """Where `velocity (..., 6)` leads in unit time: a translation, then a quaternion as xyzw."""
    return integrate(FREE_BODY, *lift(AT_ORIGIN, velocity)[1])


def logarithm(pose: Values) -> Values:
    """The velocity `(..., 6)` that leads to `pose (..., 4, 4)` in unit time."""
    _, (identity, pose) = lift(_IDENTITY, pose)
    return pose_error(identity, pose, "local")


def quaternion_of(vector: Values) -> Values:
    """`(..., 4)` as xyzw, from a rotation vector `(..., 3)`."""
    return exponential(joined([np.zeros(3), vector], -1))[..., 3:]


def rotation_vector(rotation: Values) -> Values:
    """`(..., 3)`, at most π long, from `(..., 3, 3)`."""
    return logarithm(blocks(rotation, np.zeros((3, 1)), np.zeros((1, 3)), np.ones((1, 1))))[..., 3:]
