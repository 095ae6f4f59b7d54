"""A robot's numbers as tensors, and what the algorithms derive from them.

Each derivation runs once at load for the file's values, and at every call for replaced ones.
"""

from collections.abc import Mapping, Sequence

import numpy as np
import torch
from torch import Tensor

from torchrbd.lazy import lazy
from torchrbd.model.constants import INERTIAL_PARAMETERS, ModelConstants
from torchrbd.model.placements import snapped
from torchrbd.model.tables import Tables
from torchrbd.model.tree import Index, index
from torchrbd.spatial.algebra import apply, compose, join, skew, transpose
from torchrbd.spatial.inertia import Inertia, Moments
from torchrbd.spatial.pose import Pose


class ModelTensors:
    """A robot's `constants`, overridden by `replaced` parameters, each `(*shape, B or 1)`."""

    def __init__(
        self, constants: ModelConstants, tables: Tables, replaced: Mapping[str, Tensor]
    ) -> None:
        self.constants, self.tables, self.replaced = constants, tables, replaced

    def parameter(self, name: str) -> Tensor:
        if name in self.replaced:
            return self.replaced[name]
        return self.tables.constant(self.constants.parameters[name])

    def are_at_origin(self, frames: Index) -> bool:
        """Whether some frames are sure to coincide with their bodies' own."""
        rotation, translation = (part[frames] for part in self.constants.folded["placements"])
        return not ("origin" in self.replaced or translation.any() or (rotation != np.eye(3)).any())

    @lazy
    def placements(self) -> Pose:
        """Every frame's pose in its body."""
        if folded := self._folded("placements"):
            return Pose(*folded)
        tables, frames = self.tables, self.constants.frames
        steps = join(
            [self.parameter("origin"), tables.constant(np.array(self.constants.offsets))], 0
        )
        poses = Pose.from_matrix(tables.take(steps, index(frame.step for frame in frames)))
        parents = index(frame.parent for frame in frames)
        # Each round doubles the length of chain that a pose covers.
        while parents.any():
            poses = tables.take_pose(poses, parents).then(poses)
            parents = parents[parents]
        return poses

    @lazy
    def joint_terms(self) -> Sequence[Tensor]:
        """Rodrigues' formula for every body, with its joint's placement multiplied in.

        At a position `x`, a body's rotation in its parent is `c0 + sin(x) c1 + cos(x) c2` and its
        translation is `origin + x c3`. These are `c0, c1, c2, origin, c3`.
        """
        if folded := self._folded("joint_terms"):
            return folded
        tables, bodies = self.tables, self.constants.bodies
        rotation, origin = tables.take_pose(self.placements, index(x.joint_frame for x in bodies))
        axes = np.array([body.axis for body in bodies]).reshape(-1, 3)
        slides = np.array([body.joint.kind == "prismatic" for body in bodies], dtype=bool)[:, None]
        turn = skew(tables.constant(axes * ~slides))
        c1 = compose(rotation, turn)
        c2 = -compose(c1, turn)
        return rotation - c2, c1, c2, origin, apply(rotation, tables.constant(axes * slides))

    @lazy
    def inertias(self) -> Inertia:
        """The inertia in each row of the whole tree, in its body's frame: the sum of its links'."""
        if folded := self._folded("inertias", *INERTIAL_PARAMETERS):
            return Inertia(*folded)
        tables, constants, tree = self.tables, self.constants, self.constants.tree
        mass, com, inertia = map(self.parameter, INERTIAL_PARAMETERS)
        poses = tables.take_pose(self.placements, index(constants.link_frames))
        links = Inertia.of_part(
            poses, mass.unsqueeze(-2), com, 0.5 * (inertia + transpose(inertia))
        )
        rows = index(tree.row[constants.frames[frame].body] for frame in constants.link_frames)
        return Inertia(*(tables.add_up(part, rows, tree.size + 1)[:-1] for part in links))

    @lazy
    def regrouped(self) -> Moments:
        """Other moments for the bodies of the whole tree, with the same dynamics and more zeros.

        Mass on a hinge's axis, or at a ball joint's centre, moves with the parent, so it can be the
        parent's (Gautier and Khalil, 1990). Every joint's effort stays the same; the force that
        crosses a joint does not, and the results are no physical bodies.
        """
        if folded := self._folded("regrouped", *INERTIAL_PARAMETERS):
            return Moments(*folded)
        tables, tree, own = self.tables, self.constants.tree, Moments.of(self.inertias)
        levels = [Moments(*x) for x in zip(*(x.split(tree.level_sizes) for x in own), strict=True)]
        for depth, level in reversed(list(enumerate(tree.levels))):
            bodies = [tree.bodies[row] for row in level.rows]
            pivots = np.array([[x.joint.kind not in ("prismatic", "floating")] for x in bodies])
            axis = np.array([body.axis != 0 for body in bodies]) & pivots
            masks = map(tables.constant, (pivots, axis, axis[:, :, None] & axis[:, None, :]))
            pairs = list(zip(masks, levels[depth], strict=True))
            levels[depth] = Moments(*(torch.where(mask, 0.0, part) for mask, part in pairs))
            if depth:
                joints = tables.take_pose(self.placements, index(x.joint_frame for x in bodies))
                moved = Moments(*(torch.where(mask, part, 0.0) for mask, part in pairs))
                size = tree.level_sizes[depth - 1]
                gains = (tables.add_up(x, level.parents, size) for x in moved.to_parent(joints))
                levels[depth - 1] = Moments(*map(torch.add, levels[depth - 1], gains))
        return Moments(*(join(parts, 0) for parts in zip(*levels, strict=True))) if levels else own

    def _folded(self, name: str, *parameters: str) -> list[Tensor]:
        """What was derived at load, unless `origin` or one of `parameters` has been replaced."""
        if self.replaced.keys().isdisjoint(("origin", *parameters)):
            return [self.tables.constant(part) for part in self.constants.folded.get(name, ())]
        return []


def folded(constants: ModelConstants) -> ModelConstants:
    """`constants`, with their derivations filled in."""
    model = ModelTensors(constants, Tables(torch.float64, torch.device("cpu")), {})
    rotation, translation = model.placements
    vars(model)["placements"] = Pose(torch.from_numpy(snapped(rotation.numpy())), translation)
    for name in ("placements", "joint_terms", "inertias", "regrouped"):
        constants.folded[name] = [x.numpy()[..., 0] for x in getattr(model, name)]
    return constants
