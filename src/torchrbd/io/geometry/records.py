"""A shape on a link, whichever format it came from."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from torchrbd.errors import require

Role = Literal["visual", "collision"]
Kind = Literal["sphere", "capsule", "box", "cylinder", "ellipsoid", "mesh"]
Color = tuple[float, ...]


@dataclass(frozen=True, eq=False)
class Geometry:
    """One shape that is fixed to a link.

    Attributes:
        link: The link's name, as in `model.link_names`.
        kind: What it is. Capsules and cylinders lie along z.
        pose: `(4, 4)`, its own frame in the link's. All but a mesh are centred on that frame.
        size: `(3,)` in m, the whole edges of its bounding box in its own frame. So a sphere's is
            its diameter, and a capsule's length includes its caps.
        mesh: For a mesh, a `trimesh.Trimesh` in m, already scaled. Geometries may share one.
        color: Red, green, blue and opacity from 0 to 1, if the robot's file gives them.
        file, scale: Where a URDF's mesh is, and the factors that its vertices take.
    """

    link: str
    kind: Kind
    pose: NDArray[np.float64]
    size: NDArray[np.float64]
    mesh: Any = None
    color: Color | None = None
    file: Path | None = None
    scale: tuple[float, ...] = (1.0, 1.0, 1.0)

    def to_mesh(self) -> Any:
        """A new `trimesh.Trimesh` in its own frame. A curved shape's vertices lie on it."""
        if self.mesh is not None:
            return self.mesh.copy()
        creation = require("trimesh", "collision", f"Making a mesh of a {self.kind}").creation
        diameter, _, length = self.size
        if self.kind == "box":
            return creation.box(self.size)
        if self.kind == "cylinder":
            return creation.cylinder(diameter / 2, length, sections=64)
        if self.kind == "capsule" and length > diameter:
            return creation.capsule(length - diameter, diameter / 2, count=(32, 32))
        return creation.icosphere(subdivisions=3).apply_scale(self.size / 2)


class RobotGeometry(NamedTuple):
    """A robot's `geometries`, and the `pairs` of links that an MJCF lets collide.

    Each pair stands once, with the lower-numbered body first. For a URDF, `pairs` is None.
    `only_visual` names a URDF's links that have a <visual> and no <collision>.
    """

    geometries: tuple[Geometry, ...]
    pairs: frozenset[tuple[str, str]] | None
    only_visual: tuple[str, ...] = ()
