"""The height of the ground: of the highest fixed geom above or below a point."""

import math
from collections.abc import Sequence
from itertools import groupby

import numpy as np
import torch
from torch import Tensor

from torchrbd.algorithms.collision.queries import Obstacles
from torchrbd.algorithms.simulation import rays
from torchrbd.algorithms.simulation.bodies import Bodies, row_of
from torchrbd.algorithms.simulation.narrow_phase.shapes import ABSENT, unit
from torchrbd.algorithms.simulation.terrain import height_field, placed
from torchrbd.control import control_for
from torchrbd.model.constants import ModelConstants
from torchrbd.model.scene import Geom, Scene
from torchrbd.spatial.algebra import join


def ground_of(constants: ModelConstants, scene: Scene) -> list[Geom]:
    """The geoms that are fixed in the world, and that something can touch."""
    paired = [scene.geoms[k] for k in sorted({k for pair in scene.pairs for k in pair[:2]})]
    return [x for x in paired if row_of(constants, x.link) == constants.tree.size]


def heights(
    bodies: Bodies, scene: Scene, terrain: Sequence[Obstacles], points: Tensor, frame: int | None
) -> Tensor:
    """`(n, B)` in m at `points (n, 2, B)`, or -inf over nothing.

    With a `frame`, the points count from its origin, and turn with its heading.
    """
    tables, ground = bodies.tables, ground_of(bodies.data.model.constants, scene)
    start, heading = -bodies.origin[:2], tables.constant(np.array([1.0, 0.0]))
    if frame is not None:
        rotation, position = bodies.frames([frame])
        start, heading = position[0, :2], unit(rotation[0, :2, 0], heading)[0]
    fields = [terrain[x.source[0]] for x in ground if x.kind == "hfield"]
    solids = sorted((x for x in ground if x.kind != "hfield"), key=lambda x: x.kind)
    groups = [
        (kind, placed(bodies, list(x), terrain)) for kind, x in groupby(solids, lambda x: x.kind)
    ]

    def height(points: Tensor) -> Tensor:
        (x, y), (cos, sin) = points.split(1, 1), heading
        place = join([start[0] + cos * x - sin * y, start[1] + sin * x + cos * y, 0 * x], 1)
        tops = [torch.full_like(x[None, :, 0], -ABSENT)]
        for kind, geoms in groups:
            local, up = geoms.to_own(place[None]), geoms.rotation[:, None, 2]
            if kind == "plane":
                is_floor = up[:, :, 2] > 1e-6
                tops.append(
                    torch.where(
                        is_floor, -local[:, :, 2] / torch.where(is_floor, up[:, :, 2], 1.0), -ABSENT
                    )
                )
            else:
                tops.append(rays.span(kind, geoms.size[:, None], local, up)[1])
        for field in fields:
            above, is_over = height_field(bodies, field).above(place)
            tops.append(torch.where(is_over & (field.enabled > 0), -above, -ABSENT)[None])
        top = join(tops, 0).amax(0)
        top = torch.where(top < -0.1 * ABSENT, -math.inf, top + bodies.origin[2])
        return torch.where(place.sum(1).isnan(), math.nan, top)

    return control_for(bodies.data.q).for_each(height, points)
