"""Inverse dynamics as a linear function of inertial parameters (Atkeson, An and Hollerbach, 1986).

A link's ten parameters are `m, m cx, m cy, m cz, Ixx, Ixy, Iyy, Ixz, Iyz, Izz`, about the origin
of its frame and in that frame's axes.
"""

import numpy as np
from torch import Tensor

from torchrbd.algorithms.jacobian import jacobian
from torchrbd.algorithms.kinematics_cache import KinematicsCache
from torchrbd.algorithms.rnea import body_motions
from torchrbd.model.tree import index
from torchrbd.spatial.algebra import compose, identity, join, transpose
from torchrbd.spatial.inertia import Inertia
from torchrbd.spatial.pose import Pose
from torchrbd.spatial.vectors import Adjoint, cross_force

PARAMETERS_PER_LINK = 10
ROTATIONAL = np.array([[4, 5, 7], [5, 6, 8], [7, 8, 9]])
"""Which parameter each entry of the rotational inertia is."""


def regressor(data: KinematicsCache, v: Tensor, a: Tensor) -> Tensor:
    """`(nv, 10 links, B)`: each column is the `tau` of a robot with that parameter alone."""
    tables, links = data.tables, tuple(data.model.constants.link_frames)
    if not data.tree.size:
        return tables.zeros(0, PARAMETERS_PER_LINK * len(links))
    to_link = Adjoint(tables.take_pose(data.model.placements, index(links)))
    velocity, acceleration = (
        to_link.motion_to_child(tables.take(data.with_world(motion), data.rows_of(links)))[:, None]
        for motion in body_motions(data, v, a, -data.model.parameter("gravity"))
    )
    unit = np.eye(PARAMETERS_PER_LINK)
    basis = Inertia(*map(tables.constant, (unit[:, :1], unit[:, 1:4], unit[:, ROTATIONAL])))
    forces = basis.momentum(acceleration) + cross_force(velocity, basis.momentum(velocity))
    return transpose(compose(forces, jacobian(data, links, "local")).flatten(0, 1))


def inertial_parameters(mass: Tensor, com: Tensor, inertia: Tensor) -> Tensor:
    """`(..., 10, B)`, from `mass (..., 1, B)`, `com (..., 3, B)` and `inertia` about `com`."""
    here = Pose(identity(3, com), com.new_zeros(3, 1))
    link = Inertia.of_part(here, mass, com, 0.5 * (inertia + transpose(inertia)))
    triangle = [link.rotational[..., row, : row + 1, :] for row in range(3)]
    parts = [link.mass, link.moment, *triangle]
    rank = max(part.dim() for part in parts)
    return join([part[(None,) * (rank - part.dim())] for part in parts], -2)
