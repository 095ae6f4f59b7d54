"""Where the joints may go: within their limits, and within a largest step from the start."""

import math

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from torchrbd.algorithms.closed_loops import loop_layout
from torchrbd.algorithms.configuration import (
    by_joint,
    difference,
    from_joints,
    integrate,
    joint_layout,
)
from torchrbd.algorithms.kinematics_cache import KinematicsCache
from torchrbd.model.constants import ModelConstants
from torchrbd.model.description import Coupling
from torchrbd.model.tree import Index, Tree, index
from torchrbd.spatial.choices import clip
from torchrbd.spatial.factors import by_precision
from torchrbd.spatial.lie import normalised

TURN = 2 * math.pi


class Bounds:
    """`start` is `q0 (nq, B)` within the limits. `max_step (nv, B)` bounds `difference` from it."""

    def __init__(self, data: KinematicsCache, q0: Tensor, max_step: Tensor | None = None) -> None:
        self._data, self._max_step, tables = data, max_step, data.tables
        self._entries = data.tree.table(limit_entries)
        single, double = (
            tables.constant(limits_in(data.model.constants, x)) for x in (np.float32, np.float64)
        )
        is_single = by_precision(1 + q0.detach().abs().sum(0), 1.0, 0.0) > 0
        self.lower, self.upper = torch.where(is_single, single, double)
        self.start = clip(_with_unit_quaternions(data, q0), self.lower, self.upper)
        self._has_one_axis = data.tree.table(has_one_axis)
        if max_step is not None:
            reach = step_reach(data, max_step)
            self.lower = torch.maximum(self.lower, self.start - reach)
            self.upper = torch.minimum(self.upper, self.start + reach)

    def room(self, q: Tensor) -> tuple[Tensor, Tensor]:
        """The least and the greatest step `(nv, B)` from `q`."""
        tables = self._data.tables
        lower, upper = (tables.take(x - q, self._entries) for x in (self.lower, self.upper))
        if self._max_step is None or self._has_one_axis.all():
            return lower, upper
        gone = difference(self._data, self.start, q)
        flags = tables.constant(self._has_one_axis[self._entries])
        return (
            torch.where(flags, lower, -self._max_step - gone),
            torch.where(flags, upper, self._max_step - gone),
        )

    def within(self, q: Tensor) -> Tensor:
        """`q`, pulled back to the bounds."""
        if self._max_step is not None and not self._has_one_axis.all():
            gone = clip(difference(self._data, self.start, q), -self._max_step, self._max_step)
            flags = self._data.tables.constant(self._has_one_axis)
            q = torch.where(flags, q, integrate(self._data, self.start, gone))
        return clip(q, self.lower, self.upper)

    def unwound(self, q: Tensor, has_loops: bool) -> Tensor:
        """The same pose, with each hinge at the turn within its bounds that is nearest `start`."""
        constants = self._data.model.constants
        lower, upper = limits_in(constants, np.float64)
        winds = periodic_entries(constants, has_loops) & (upper >= lower + TURN)
        nearest = q + TURN * ((self.start - q) / TURN).round()
        nearest = torch.where(nearest > self.upper, nearest - TURN, nearest)
        nearest = torch.where(nearest < self.lower, nearest + TURN, nearest)
        is_other = self._data.tables.constant(winds) & ((nearest - q).abs() > 1)
        return torch.where(is_other, clip(nearest, self.lower, self.upper), q)

    def to_the_middle(self, q: Tensor) -> Tensor:
        """`(nv, B)`: from 1 at a joint's lower limit to -1 at its upper, and 0 without limits."""
        tables = self._data.tables
        lower, upper = limits_in(self._data.model.constants, np.float64)
        is_limited = (lower > -1e9) & (upper < 1e9) & (upper > lower)
        lower, upper = np.where(is_limited, lower, -1), np.where(is_limited, upper, 1)
        middle, slope = (lower + upper) / 2, 2 * is_limited / (upper - lower)
        return tables.take((tables.constant(middle) - q) * tables.constant(slope), self._entries)


def limits_in(constants: ModelConstants, dtype: type[np.floating]) -> NDArray[np.float64]:
    """`(2, nq)`, rounded inwards, so that a float32 result lies within the float64 limits."""
    exact = np.array([constants.limits["lower_limit"], constants.limits["upper_limit"]])
    with np.errstate(over="ignore"):
        rounded = exact.astype(dtype)
    is_outside = np.array([rounded[0] < exact[0], rounded[1] > exact[1]])
    return np.where(is_outside, np.nextafter(rounded, rounded[::-1]), rounded).astype(np.float64)


def limit_entries(tree: Tree) -> Index:
    """For each column of `v`, the entry of `q` whose limits bound it."""
    return index(slot.q for slot in tree.coordinates.slots.values() for _ in range(slot.joint.nv))


def joint_columns(tree: Tree) -> Index:
    """For each entry of `q`, its joint's first column of `v`."""
    return index(slot.v for slot in tree.coordinates.slots.values() for _ in range(slot.joint.nq))


def step_reach(data: KinematicsCache, max_step: Tensor) -> Tensor:
    """`max_step (nv, B)` as `(nq, B)`, and infinite but for hinges and sliders."""
    own = data.tables.take(max_step, data.tree.table(joint_columns))
    return torch.where(data.tables.constant(data.tree.table(has_one_axis)), own, math.inf)


def has_one_axis(tree: Tree) -> NDArray[np.bool_]:
    """Flags `(nq,)` for the entries of hinges and sliders."""
    return np.isin(np.arange(tree.coordinates.nq), tree.table(joint_layout)[0][0])


def periodic_entries(constants: ModelConstants, has_loops: bool) -> NDArray[np.bool_]:
    """Flags `(nq,)` for the hinges whose full turn changes nothing, not even through a gear."""
    tree = constants.tree
    flags = tree.table(has_one_axis).copy()
    for body, drive, slot in zip(tree.bodies, tree.drives, tree.slots, strict=True):
        flags[slot.q] &= body.joint.kind != "prismatic" and float(drive.multiplier).is_integer()
    if has_loops:
        layout, loops = tree.table(loop_layout, constants), constants.description.loops
        is_coupling = np.array([isinstance(loops[k // 2], Coupling) for k in layout.groups], bool)
        flags[tree.table(limit_entries)[layout.moved[is_coupling].any(0)]] = False
    return flags


def _with_unit_quaternions(data: KinematicsCache, q: Tensor) -> Tensor:
    entries = data.tree.table(joint_layout)[0]
    position, ball, floating = by_joint(data, q, entries)
    parts = [position, normalised(ball)]
    parts.append(torch.cat([floating[:, :3], normalised(floating[:, 3:])], 1))
    return from_joints(data, parts, entries)
