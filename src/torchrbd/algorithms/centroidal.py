"""The centre of mass, and momentum about it (Orin, Goswami and Lee, 2013).

Links welded to the world belong to no body, and so are left out.
"""

from typing import NamedTuple

import numpy as np
from torch import Tensor

from torchrbd.algorithms.crba import composite_inertias
from torchrbd.algorithms.kinematics_cache import KinematicsCache
from torchrbd.algorithms.propagation import joint_motions, outwards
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


def mass_layout(data: KinematicsCache) -> MassLayout:
    rotation, offset, base = data.poses_at(np.arange(data.tree.size))
    inertia, origins = data.model.inertias, (base - base[-1]) + offset
    moments = inertia.mass * origins + apply(rotation, inertia.moment)
    return MassLayout(base[-1], origins, inertia.mass.sum(0), moments.sum(0))


def center_of_mass(data: KinematicsCache) -> Tensor:
    """`(3, B)` in the world."""
    layout = mass_layout(data)
    return layout.base + layout.moment * layout.mass.reciprocal()


def com_jacobian(data: KinematicsCache) -> Tensor:
    """`(3, nv, B)`, which maps `v` to the velocity of the centre of mass."""
    return centroidal_map(data)[:3] * data.model.inertias.mass.sum(0).reciprocal()


def centroidal_map(data: KinematicsCache) -> Tensor:
    """`(6, nv, B)`: each column is the momentum of all that its axis carries."""
    tables, tree = data.tables, data.tree
    composite = Inertia(*(join(parts, 0) for parts in zip(*composite_inertias(data), strict=True)))
    momenta = tables.take_inertia(composite, tree.axis_rows).momentum(data.axes)
    columns = _about_the_centre(data, momenta, tree.axis_rows)
    return transpose(tables.add_up(columns, tree.axis_columns, tree.coordinates.nv))


def centroidal_momentum(data: KinematicsCache, v: Tensor) -> Tensor:
    """`(6, B)`: linear momentum, then angular momentum about the centre of mass."""
    momenta = data.model.inertias.momentum(outwards(data, joint_motions(data, v)))
    return _about_the_centre(data, momenta, np.arange(data.tree.size)).sum(0)


def _about_the_centre(data: KinematicsCache, momenta: Tensor, rows: Index) -> Tensor:
    """From the frames of the bodies in `rows`, to world axes at the centre of mass."""
    take, layout = data.tables.take, mass_layout(data)
    arms = layout.origins - layout.moment * layout.mass.reciprocal()
    return force_from(take(arms, rows), rotate(data.poses_at(rows).rotation, momenta))
