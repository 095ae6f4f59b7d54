"""The world's geoms whose poses and sizes are inputs of a kernel."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from torchrbd.algorithms.collision.fields import HeightField
from torchrbd.algorithms.collision.queries import Obstacles
from torchrbd.algorithms.simulation.bodies import Bodies
from torchrbd.algorithms.simulation.narrow_phase.shapes import ABSENT, Geoms, stacked
from torchrbd.control import control_for
from torchrbd.model.scene import Geom, Place
from torchrbd.spatial.algebra import identity, join
from torchrbd.spatial.pose import Pose


def placed(bodies: Bodies, geoms: Sequence[Geom], terrain: Sequence[Obstacles]) -> Geoms:
    """Some geoms, of which the pieces of terrain are the last. No `vertices` are given."""
    tables, parts = bodies.tables, []
    if own := [x for x in geoms if not x.source]:
        poses = bodies.poses([Place(x.link, x.pose) for x in own])
        parts.append((*poses, tables.constant(np.array([x.size for x in own]))))
    for group, row in (x.source for x in geoms[len(own) :]):
        if terrain[group].kind == "HeightField":
            parts.append((tables.zeros(1, 3, 3), tables.zeros(1, 3), tables.zeros(1, 3)))
        else:
            parts.append(_solid(terrain[group], row, bodies.origin))
    rotation, position, size = (join(x, 0) for x in zip(*parts, strict=True))
    return Geoms(rotation, position, size)


def _solid(obstacles: Obstacles, row: int, origin: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """One that is switched off lies far below."""
    place, *sizes = (x[row : row + 1] for x in obstacles.tensors)
    if obstacles.kind == "Spheres":
        pose, size = Pose(identity(3, place)[None], place), sizes * 3
    else:
        pose, size = Pose.from_matrix(place), [sizes[0], 0.5 * sizes[-1], sizes[0]]
    halves = 0.5 * sizes[0] if obstacles.kind == "Boxes" else stacked(size)
    return (
        pose.rotation,
        torch.where(obstacles.enabled[row] > 0, pose.translation - origin, -ABSENT),
        halves,
    )


def height_field(bodies: Bodies, obstacles: Obstacles) -> HeightField:
    return HeightField(control_for(bodies.data.q), bodies.origin, *obstacles.tensors)
