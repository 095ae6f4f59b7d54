"""What the algorithms use, derived from the parameters that users see.

Each function runs once at load for the file's values, and at every call for replaced ones.
"""

import numpy as np
import torch
from torch import Tensor

from torchrbd.model.assembly import Assembly
from torchrbd.model.tables import Tables
from torchrbd.model.tree import Tree, index
from torchrbd.spatial.algebra import apply, compose, join, skew, transpose
from torchrbd.spatial.inertia import Inertia
from torchrbd.spatial.moments import Moments
from torchrbd.spatial.pose import Pose


def mount_poses(tables: Tables, assembly: Assembly, origin: Tensor) -> Pose:
    """Every mount's pose in its body, from the links' `origin (links, 4, 4, B)`."""
    steps = join([origin, tables.constant(np.array(assembly.offsets))], 0)
    poses = Pose.from_matrix(tables.take(steps, index(mount.step for mount in assembly.mounts)))
    parents = index(mount.parent for mount in assembly.mounts)
    # Each round doubles the length of chain that a pose covers.
    while parents.any():
        poses = tables.take_pose(poses, parents).then(poses)
        parents = parents[parents]
    return poses


def body_inertias(
    tables: Tables,
    assembly: Assembly,
    tree: Tree,
    mounts: Pose,
    *,
    mass: Tensor,
    com: Tensor,
    inertia: Tensor,
) -> Inertia:
    """The inertia of each body of the whole tree: the sum of its links'."""
    poses = tables.take_pose(mounts, index(assembly.link_mounts))
    links = Inertia.of_part(poses, mass.unsqueeze(-2), com, 0.5 * (inertia + transpose(inertia)))
    rows = index(tree.row[assembly.mounts[mount].body] for mount in assembly.link_mounts)
    return Inertia(*(tables.add_up(part, rows, tree.size + 1)[:-1] for part in links))


def regrouped(tables: Tables, tree: Tree, mounts: Pose, inertias: Inertia) -> Moments:
    """Other moments for the bodies of the whole tree, with the same dynamics and more zeros.

    Mass on a hinge's axis, or at a ball joint's centre, moves with the parent, so it can be the
    parent's (Gautier and Khalil, 1990). Every joint's effort stays the same; the force that
    crosses a joint does not, and the results are no physical bodies.
    """
    own = Moments.of(inertias)
    levels = [
        Moments(*x) for x in zip(*(part.split(tree.level_sizes) for part in own), strict=True)
    ]
    for depth, level in reversed(list(enumerate(tree.levels))):
        bodies = [tree.bodies[row] for row in level.rows]
        pivots = np.array(
            [[body.joint.kind != "prismatic" and body.joint.nv < 6] for body in bodies]
        )
        axis = np.array([body.axis != 0 for body in bodies]) & pivots
        masks = [tables.constant(x) for x in (pivots, axis, axis[:, :, None] & axis[:, None, :])]
        pairs = list(zip(masks, levels[depth], strict=True))
        levels[depth] = Moments(*(torch.where(mask, 0.0, part) for mask, part in pairs))
        if depth:
            seats = tables.take_pose(mounts, index(body.seat for body in bodies))
            moved = Moments(*(torch.where(mask, part, 0.0) for mask, part in pairs)).to_parent(
                seats
            )
            size = tree.level_sizes[depth - 1]
            gains = (tables.add_up(part, level.parents, size) for part in moved)
            levels[depth - 1] = Moments(*map(torch.add, levels[depth - 1], gains))
    return Moments(*(join(parts, 0) for parts in zip(*levels, strict=True))) if levels else own


def joint_terms(tables: Tables, assembly: Assembly, mounts: Pose) -> tuple[Tensor, ...]:
    """Rodrigues' formula for every body of the assembly, with its seat multiplied in.

    At a position `x`, a body's rotation in its parent is `c0 + sin(x) c1 + cos(x) c2` and its
    translation is `origin + x c3`. Returns `c0, c1, c2, origin, c3`.
    """
    bodies = assembly.bodies
    seat = tables.take_pose(mounts, index(body.seat for body in bodies))
    axes = np.array([body.axis for body in bodies]).reshape(-1, 3)
    slides = np.array([body.joint.kind == "prismatic" for body in bodies], dtype=bool)[:, None]
    turn = skew(tables.constant(axes * ~slides))
    c1 = compose(seat.rotation, turn)
    c2 = -compose(c1, turn)
    c3 = apply(seat.rotation, tables.constant(axes * slides))
    return seat.rotation - c2, c1, c2, seat.translation, c3
