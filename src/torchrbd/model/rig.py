"""A robot's numbers as tensors, ready for one call of an algorithm."""

from collections.abc import Mapping, Sequence

from torch import Tensor

from torchrbd.lazy import lazy
from torchrbd.model import derived
from torchrbd.model.skeleton import INERTIAL_PARAMETERS, Skeleton
from torchrbd.model.tables import Tables
from torchrbd.spatial.inertia import Inertia
from torchrbd.spatial.pose import Pose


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

    @lazy
    def joint_terms(self) -> Sequence[Tensor]:
        """See `derived.joint_terms`."""
        if "origin" not in self.replaced:
            return self._folded("joint_terms")
        return derived.joint_terms(self.tables, self.skeleton.assembly, self.mounts)

    @lazy
    def inertias(self) -> Inertia:
        """The inertia in each row of the whole tree, in its body's frame."""
        if self.replaced.keys().isdisjoint((*INERTIAL_PARAMETERS, "origin")):
            return Inertia(*self._folded("inertias"))
        inertial = {name: self.parameter(name) for name in INERTIAL_PARAMETERS}
        assembly, tree = self.skeleton.assembly, self.skeleton.tree
        return derived.body_inertias(self.tables, assembly, tree, self.mounts, **inertial)

    def _folded(self, name: str) -> list[Tensor]:
        return [self.tables.constant(part) for part in self.skeleton.folded[name]]
