"""A result with few distinct entries, as a Jacobian or a mass matrix has."""

from dataclasses import dataclass

from torch import Tensor

from torchrbd.model.tables import Tables
from torchrbd.model.tree import Index
from torchrbd.spatial.algebra import join

ZERO = -1


@dataclass(frozen=True)
class SparseResult:
    """`entries (n, B)`, and a `layout` of the result's shape that says which one stands where.

    `ZERO` in the layout stands for a zero. Public functions spread the entries last, so that they
    never transpose those.
    """

    entries: Tensor
    layout: Index

    def __getitem__(self, place: int) -> "SparseResult":
        return SparseResult(self.entries, self.layout[place])

    def dense(self, tables: Tables) -> Tensor:
        """`(*layout.shape, B)`."""
        entries = join([self.entries, tables.zeros(1)], 0)
        rows = tables.take(entries, self.layout.ravel() % len(entries))
        return rows.reshape(*self.layout.shape, rows.shape[-1])
