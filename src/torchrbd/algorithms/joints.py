"""What each joint does at a configuration: its transform and its axes of motion."""

from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from torchrbd.model.coordinates import Slot
from torchrbd.model.tables import Tables
from torchrbd.model.tensors import ModelTensors
from torchrbd.model.tree import Index, Tree, index
from torchrbd.spatial.algebra import apply, compose, join
from torchrbd.spatial.pose import Pose, matrix_from_xyzw
from torchrbd.spatial.vectors import spatial

ONE_AXIS, BALL, FLOATING = 1, 3, 6


class JointGroup(NamedTuple):
    """A tree's joints with the same number of axes. `entries` picks their positions from `q`."""

    rows: Index
    per_level: list[int]
    entries: Index
    multipliers: NDArray[np.float64]
    offsets: NDArray[np.float64]
    slides: bool
    joint_frames: Index


def q_entries(tree: Tree, slot: Slot) -> list[int]:
    """A joint's entries of `q`, with any quaternion last and in the order xyzw."""
    if slot.joint.nq == 1:
        return [slot.q]
    return [*range(slot.q, slot.q + slot.joint.nq - 4), *tree.coordinates.quaternion(slot)]


def joint_group(tree: Tree, width: int) -> JointGroup:
    rows = np.flatnonzero(tree.widths == width)
    return JointGroup(
        rows,
        [int(sum(tree.widths[level.rows] == width)) for level in tree.levels],
        index(entry for row in rows for entry in q_entries(tree, tree.slots[row])),
        np.array([tree.drives[row].multiplier for row in rows]),
        np.array([tree.drives[row].offset - tree.bodies[row].joint.neutral[0] for row in rows]),
        any(tree.bodies[row].joint.kind == "prismatic" for row in rows),
        index(tree.bodies[row].joint_frame for row in rows),
    )


def local_transforms(model: ModelTensors, tree: Tree, q: Tensor) -> list[Pose]:
    """Each body's pose in its parent, level by level."""
    pieces: list[list[Pose]] = [[] for _ in tree.levels]
    for width in (ONE_AXIS, BALL, FLOATING):
        group = tree.table(joint_group, width)
        if len(group.rows):
            terms = [model.tables.take(term, tree.ids[group.rows]) for term in model.joint_terms]
            move = _one_axis_transforms if width == ONE_AXIS else _quaternion_transforms
            parts = (part.split(group.per_level) for part in move(model, group, terms, q))
            for level, rotation, translation in zip(pieces, *parts, strict=True):
                level += [Pose(rotation, translation)] if len(rotation) else []
    return [Pose(*(join(parts, 0) for parts in zip(*level, strict=True))) for level in pieces]


def _one_axis_transforms(
    model: ModelTensors, group: JointGroup, terms: list[Tensor], q: Tensor
) -> Pose:
    c0, c1, c2, origin, c3 = terms
    x = model.tables.take(q, group.entries).contiguous()
    if group.offsets.any() or (group.multipliers != 1).any():
        x = x * model.tables.constant(group.multipliers) + model.tables.constant(group.offsets)
    angle = x[:, None, None]
    rotation = c0.addcmul(angle.sin(), c1).addcmul(angle.cos(), c2)
    return Pose(rotation, origin.addcmul(x[:, None], c3) if group.slides else origin)


def _quaternion_transforms(
    model: ModelTensors, group: JointGroup, terms: list[Tensor], q: Tensor
) -> Pose:
    placement, _, _, origin, _ = terms
    position = _positions(model, group, q)
    rotation, is_free = matrix_from_xyzw(position[:, -4:]), position.shape[1] > 4
    if is_free and model.are_at_origin(group.joint_frames):
        return Pose(rotation, position[:, :3])
    return Pose(
        compose(placement, rotation),
        origin + apply(placement, position[:, :3]) if is_free else origin,
    )


def _positions(model: ModelTensors, group: JointGroup, q: Tensor) -> Tensor:
    entries = model.tables.take(q, group.entries).contiguous()
    return torch.unflatten(entries, 0, (len(group.rows), len(entries) // len(group.rows)))


def motion_axes(model: ModelTensors, tree: Tree, q: Tensor) -> Tensor:
    """Featherstone's `S`, as `(axes, 6, B)`: each axis's motion in its body's frame.

    A convention enters the dynamics only here and in `body_accelerations`. Where it measures a
    floating joint's velocity in world axes, the joint's axes are the world's, seen from the body.
    """
    tables, convention = model.tables, tree.coordinates.convention
    axes, floating = tables.constant(tree.axes), tree.table(joint_group, FLOATING)
    if not (convention.linear_in_world and len(floating.rows)):
        return axes
    world = matrix_from_xyzw(_positions(model, floating, q)[:, 3:]).flatten(0, 1)
    zero = torch.zeros_like(world)
    turned = [spatial(world, zero)] + [spatial(zero, world)] * convention.angular_in_world
    return with_rows(tables, axes, tree.table(world_fixed_axes), *turned)


def world_fixed_axes(tree: Tree) -> Index:
    """The axes that stay parallel to the world's while their body turns: linear ones first."""
    convention, rows = tree.coordinates.convention, tree.table(joint_group, FLOATING).rows
    starts = [0] * convention.linear_in_world + [3] * convention.angular_in_world
    return index(axis for k in starts for row in rows for axis in tree.axes_of(row)[k : k + 3])


def with_rows(tables: Tables, x: Tensor, rows: Index, *values: Tensor) -> Tensor:
    """A copy of `x` whose `rows` are those of `values`, one after another."""
    order = np.arange(len(x))
    order[rows] = len(x) + np.arange(len(rows))
    return tables.take(join([x, *values], 0), order)
