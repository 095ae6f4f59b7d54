"""The inverse of the mass matrix, applied to many forces at once."""

import numpy as np
from torch import Tensor

from torchrbd.algorithms.crba import crba
from torchrbd.algorithms.kinematics_cache import KinematicsCache
from torchrbd.model.tree import Index, Tree, index
from torchrbd.spatial.algebra import identity, mirror, transpose
from torchrbd.spatial.factors import SymmetricFactor


class MassFactor:
    """The mass matrix of a robot with at least one joint, and its sparse `Lᵀ D L`.

    Solving with it needs no transform between bodies, which pays with many right-hand sides.
    """

    def __init__(self, data: KinematicsCache) -> None:
        self._take, self._nv = data.tables.take, data.tree.coordinates.nv
        self._order, self._back = data.tree.table(_parents_first)
        matrix = self._take(self._take(crba(data), self._order), self._order, 1)
        self._factor = SymmetricFactor(matrix)
        self.pivots = self._take(self._factor.pivots, self._back)
        """The inertia `(nv, B)` that each column feels while the joints beyond it are free."""

    def solve(self, tau: Tensor) -> Tensor:
        """`M⁻¹ tau` for `(..., nv, B)`."""
        return self._take(self._factor.solve(self._take(tau, self._order, -2)), self._back, -2)

    def inverse(self) -> Tensor:
        """`(nv, nv, B)`, exactly symmetric."""
        columns = self._factor.solve(identity(self._nv, self.pivots))
        # Substitution reaches a column's first entries soonest, so those are the half to keep.
        inverse = mirror(transpose(columns))
        return self._take(self._take(inverse, self._back), self._back, 1)


def mass_matrix_inverse(data: KinematicsCache) -> Tensor:
    """`(nv, nv, B)`."""
    return MassFactor(data).inverse() if data.tree.size else data.tables.zeros(0, 0)


def _parents_first(tree: Tree) -> tuple[Index, Index]:
    """An order of columns that keeps the factor sparse in any `joint_order`, and its inverse."""
    order = index(dict.fromkeys(tree.axis_columns.tolist()))
    return order, np.argsort(order)
