"""The centre of mass, and momentum about it (Orin, Goswami and Lee, 2013).

Links welded to the world belong to no body, and so are left out.
"""

from typing import NamedTuple

import numpy as np
from torch import Tensor

from torchrbd.algorithms.crba import composite_inertias
from torchrbd.algorithms.propagation import joint_motions, outwards
from torchrbd.algorithms.tiers import Tiers
from torchrbd.model.tree import Index
from torchrbd.spatial.algebra import apply, join, transpose
from torchrbd.spatial.inertia import Inertia
from torchrbd.spatial.vectors import force_from, rotate


class MassLayout(NamedTuple):
    """The bodies' `origins (rows, 3, B)` and their first `moment (3, B)`, in world axes.

    Both are measured from `base (3, B)`, a point on the robot, so that they keep their precision
    far from the world's origin.
    """

    base: Tensor
    origins: Tensor
    mass: Tensor
    moment: Tensor


def mass_layout(tiers: Tiers) -> MassLayout:
    rotation, offset, base = tiers.poses_at(np.arange(tiers.tree.size))
    inertia, origins = tiers.rig.inertias, (base - base[-1]) + offset
    moments = inertia.mass * origins + apply(rotation, inertia.moment)
    return MassLayout(base[-1], origins, inertia.mass.sum(0), moments.sum(0))


def center_of_mass(tiers: Tiers) -> Tensor:
    """`(3, B)` in the world."""
    layout = mass_layout(tiers)
    return layout.base + layout.moment * layout.mass.reciprocal()


def com_jacobian(tiers: Tiers) -> Tensor:
    """`(3, nv, B)`, which maps `v` to the velocity of the centre of mass."""
    return centroidal_map(tiers)[:3] * tiers.rig.inertias.mass.sum(0).reciprocal()


def centroidal_map(tiers: Tiers) -> Tensor:
    """`(6, nv, B)`: each column is the momentum of all that its axis carries."""
    tables, tree = tiers.tables, tiers.tree
    composite = Inertia(*(join(parts, 0) for parts in zip(*composite_inertias(tiers), strict=True)))
    momenta = tables.take_inertia(composite, tree.axis_rows).momentum(tiers.axes)
    columns = _about_the_centre(tiers, momenta, tree.axis_rows)
    return transpose(tables.add_up(columns, tree.axis_columns, tree.coordinates.nv))


def centroidal_momentum(tiers: Tiers, v: Tensor) -> Tensor:
    """`(6, B)`: linear momentum, then angular momentum about the centre of mass."""
    momenta = tiers.rig.inertias.momentum(outwards(tiers, joint_motions(tiers, v)))
    return _about_the_centre(tiers, momenta, np.arange(tiers.tree.size)).sum(0)


def _about_the_centre(tiers: Tiers, momenta: Tensor, rows: Index) -> Tensor:
    """From the frames of the bodies in `rows`, to world axes at the centre of mass."""
    take, layout = tiers.tables.take, mass_layout(tiers)
    arms = layout.origins - layout.moment * layout.mass.reciprocal()
    return force_from(take(arms, rows), rotate(tiers.poses_at(rows).rotation, momenta))
