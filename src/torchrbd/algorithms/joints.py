"""What each joint does at a configuration: its transform and its axes of motion."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from torchrbd.model.tensors import ModelTensors
from torchrbd.model.tree import Index, Tree, index
from torchrbd.spatial.algebra import apply, compose, join
from torchrbd.spatial.pose import Pose
from torchrbd.spatial.rotation import matrix_from_xyzw
from torchrbd.spatial.vectors import spatial

ONE_AXIS, BALL, FLOATING = 1, 3, 6


class JointGroup(NamedTuple):
    """The joints of a tree that have one width. `entries` picks their positions from `q`."""

    rows: Index
    per_level: list[int]
    entries: Index
    multipliers: NDArray[np.float64]
    offsets: NDArray[np.float64]
    slides: bool
    joint_frames: Index


def joint_group(tree: Tree, width: int) -> JointGroup:
    rows = np.flatnonzero(tree.widths == width)
    entries: list[int] = []
    for slot in (tree.slots[row] for row in rows):
        entries += range(slot.q, slot.q + (1 if width == ONE_AXIS else width - 3))
        entries += [] if width == ONE_AXIS else tree.coordinates.quaternion(slot)
    return JointGroup(
        rows,
        [int(sum(tree.widths[level.rows] == width)) for level in tree.levels],
        index(entries),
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
    joints = len(group.rows)
    return torch.unflatten(
        model.tables.take(q, group.entries).contiguous(), 0, (joints, len(group.entries) // joints)
    )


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
    return tables.take(join([axes, *turned], 0), tree.table(_with_world_axes))


def world_fixed_axes(tree: Tree) -> Iterator[int]:
    """The axes that stay parallel to the world's while their body turns: linear ones first."""
    convention = tree.coordinates.convention
    for start, in_world in ((0, convention.linear_in_world), (3, convention.angular_in_world)):
        for row in tree.table(joint_group, FLOATING).rows if in_world else ():
            yield from tree.axes_of(row)[start : start + 3]


def _with_world_axes(tree: Tree) -> Index:
    order, fixed = np.arange(len(tree.axes)), index(world_fixed_axes(tree))
    order[fixed] = len(order) + np.arange(len(fixed))
    return order
