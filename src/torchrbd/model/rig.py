"""A robot's numbers as tensors, ready for one call of an algorithm."""

from collections.abc import Mapping, Sequence

import numpy as np
from torch import Tensor

from torchrbd.lazy import lazy
from torchrbd.model import derived
from torchrbd.model.skeleton import INERTIAL_PARAMETERS, Skeleton
from torchrbd.model.tables import Tables
from torchrbd.model.tree import Index
from torchrbd.spatial.inertia import Inertia
from torchrbd.spatial.moments import Moments
from torchrbd.spatial.pose import Pose

_EYE = np.eye(3)


class Rig:
    """A skeleton's constants, overridden by `replaced` parameters, each `(*shape, B or 1)`."""

    def __init__(self, skeleton: Skeleton, tables: Tables, replaced: Mapping[str, Tensor]) -> None:
        self.skeleton, self.tables, self.replaced = skeleton, tables, replaced

    def parameter(self, name: str) -> Tensor:
        if name in self.replaced:
            return self.replaced[name]
        return self.tables.constant(self.skeleton.parameters[name])

    @lazy
    def mounts(self) -> Pose:
        """Every mount's pose in its body."""
        if "origin" not in self.replaced:
            return Pose(*self._folded("mounts"))
        return derived.mount_poses(self.tables, self.skeleton.assembly, self.replaced["origin"])

    def are_at_origin(self, mounts: Index) -> bool:
        """Whether some mounts are sure to coincide with their bodies' frames."""
        rotation, translation = (part[mounts] for part in self.skeleton.folded["mounts"])
        return not ("origin" in self.replaced or translation.any() or (rotation != _EYE).any())

    @lazy
    def joint_terms(self) -> Sequence[Tensor]:
        """See `derived.joint_terms`."""
        if "origin" not in self.replaced:
            return self._folded("joint_terms")
        return derived.joint_terms(self.tables, self.skeleton.assembly, self.mounts)

    @lazy
    def inertias(self) -> Inertia:
        """The inertia in each row of the whole tree, in its body's frame."""
        if self._has_own_inertias:
            return Inertia(*self._folded("inertias"))
        inertial = {name: self.parameter(name) for name in INERTIAL_PARAMETERS}
        assembly, tree = self.skeleton.assembly, self.skeleton.tree
        return derived.body_inertias(self.tables, assembly, tree, self.mounts, **inertial)

    @lazy
    def regrouped(self) -> Moments:
        """See `derived.regrouped`."""
        if self._has_own_inertias:
            return Moments(*self._folded("regrouped"))
        return derived.regrouped(self.tables, self.skeleton.tree, self.mounts, self.inertias)

    @property
    def _has_own_inertias(self) -> bool:
        return self.replaced.keys().isdisjoint((*INERTIAL_PARAMETERS, "origin"))

    def _folded(self, name: str) -> list[Tensor]:
        return [self.tables.constant(part) for part in self.skeleton.folded[name]]
