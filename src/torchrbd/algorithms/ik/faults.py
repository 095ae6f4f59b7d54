"""Checks of the values in a request. They run in its kernel, so that no call waits for them."""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from torchrbd.algorithms.configuration import by_joint, joint_layout
from torchrbd.algorithms.kinematics_cache import KinematicsCache
from torchrbd.spatial.algebra import cross, dot, join

# Loose enough for a rotation that was typed with three decimals.
_RIGID_WITHIN = 1e-2


class Check(NamedTuple):
    """What some `rows` of the argument `name` must be: see `_holds`."""

    name: str
    rule: str
    rows: slice = slice(None)


def first_fault(
    data: KinematicsCache, checks: Sequence[Check], tensors: dict[str, Tensor]
) -> Tensor:
    """`(B,)`: the number, from 1, of the first check that fails, or else 0."""
    fault = data.tables.zeros()
    for number, check in reversed(list(enumerate(checks, 1))):
        for holds in _holds(data, check.rule, tensors[check.name][check.rows]):
            fault = torch.where(holds.flatten(0, -2).all(0), fault, number)
    return fault


def _holds(data: KinematicsCache, rule: str, x: Tensor) -> Iterator[Tensor]:
    if rule == "finite":
        yield x[None].abs() < math.inf
    elif rule == "not negative":
        yield x[None] >= 0
    elif rule == "rigid":
        rows = x[:3, :3]
        # Only the rows of a rotation, or of a zero matrix, are each other's cross products.
        following = [data.tables.take(rows, np.roll(np.arange(3), -k)) for k in (1, 2)]
        faults = [(cross(rows, following[0]) - following[1]).flatten(0, 1), x[3, :3]]
        yield join([*faults, dot(rows, rows)[:1] - 1], 0).abs() < _RIGID_WITHIN
    else:
        for joints in by_joint(data, x, data.tree.table(joint_layout)[0])[1:]:
            yield dot(joints[:, -4:], joints[:, -4:]) > 0
