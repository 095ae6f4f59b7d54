"""Whether the straight motion between two configurations is free of collision."""

from collections.abc import Sequence

import torch
from torch import Tensor

from torchrbd.algorithms.collision.hierarchy import Hierarchy
from torchrbd.algorithms.collision.queries import Obstacles, PlacedSpheres
from torchrbd.algorithms.configuration import difference, integrate
from torchrbd.algorithms.kinematics_cache import KinematicsCache
from torchrbd.algorithms.rnea import joint_motions
from torchrbd.control import Tensors, control_for
from torchrbd.model.tree import index
from torchrbd.spatial.algebra import dot, join
from torchrbd.spatial.choices import root
from torchrbd.spatial.vectors import halves

MAX_CHECKS = 1_000_000


def is_motion_free(
    data: KinematicsCache,
    hierarchy: Hierarchy,
    world: Sequence[Obstacles],
    end: Tensor,
    resolution: Tensor,
) -> Tensor:
    """1 or 0 `(B,)`, from even steps within which no sphere moves further than `resolution`."""
    v = difference(data, data.q, end)
    steps = (longest_path(data, hierarchy, v) / resolution).floor() + 1

    def check(state: Tensors) -> Tensors:
        q = integrate(data, data.q, state[0] / steps * v)
        return state[0] + 1, PlacedSpheres(KinematicsCache(data.model, q), hierarchy).is_free(world)

    zero = data.tables.zeros()
    start = zero, torch.where((steps > 0) & (steps < MAX_CHECKS), zero + 1, 0.0)
    goes_on = lambda state: (state[0] <= steps) & (state[1] > 0)  # noqa: E731
    return control_for(data.q).while_loop(goes_on, check, start, MAX_CHECKS)[1]


def longest_path(data: KinematicsCache, hierarchy: Hierarchy, v: Tensor) -> Tensor:
    """A bound `(B,)` in m on how far any sphere's centre travels at `v (nv, B)` in unit time.

    Down the tree, `|ω_i| ≤ |ω_λ| + |ω_J|` and `|v_i| ≤ |v_λ| + |ω_λ| |r_i| + |v_J|`, where the
    joint's offset `r_i` grows by at most `|v_J|`.
    """
    tables, tree, frames = data.tables, data.tree, hierarchy.frames[: hierarchy.count]
    if not tree.size:
        return tables.zeros()
    joints = map(_length, halves(joint_motions(data, v)))
    speed, spin = (list(x.split(tree.level_sizes)) for x in joints)
    for depth, level in enumerate(tree.levels[1:], 1):
        parent_speed, parent_spin = (
            tables.take(x[depth - 1], level.parents) for x in (speed, spin)
        )
        offset = _length(data.local[depth].translation) + speed[depth]
        speed[depth] = parent_speed + parent_spin * offset + speed[depth]
        spin[depth] = parent_spin + spin[depth]
    rows, world = data.rows_of(frames), tables.zeros(1)
    speeds, spins = (tables.take(join([*x, world], 0), rows) for x in (speed, spin))
    placements = tables.take_pose(data.model.placements, index(frames))
    arms = _length(placements.point(tables.constant(hierarchy.centers[: hierarchy.count])))
    return (speeds + spins * arms).amax(0)


def _length(vectors: Tensor) -> Tensor:
    return root(dot(vectors, vectors))
