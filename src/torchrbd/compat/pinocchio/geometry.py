"""Geometry models, whose objects are placed but never tested against each other."""

import copy
import os
from dataclasses import dataclass, field
from itertools import combinations
from pathlib import Path
from types import SimpleNamespace
from typing import Any, NoReturn

import numpy as np

from torchrbd.compat.pinocchio.arrays import Values, completed, same
from torchrbd.compat.pinocchio.data import Data, check_pair
from torchrbd.compat.pinocchio.enums import GeometryType
from torchrbd.compat.pinocchio.joints import NO_ID
from torchrbd.compat.pinocchio.kinematics import forwardKinematics
from torchrbd.compat.pinocchio.model import Model
from torchrbd.compat.pinocchio.parts import StdVec
from torchrbd.compat.pinocchio.placement import SE3
from torchrbd.compat.uncovered import StandIn, not_covered
from torchrbd.errors import ArgumentError, ArgumentTypeError
from torchrbd.io.geometry import Geometry, read_geometry

_GREY = (0.9, 0.9, 0.9, 1.0)


@dataclass(eq=False)
class CollisionPair:
    """Two objects' ids, in either order."""

    first: int
    second: int

    def copy(self) -> "CollisionPair":
        """An independent pair."""
        return copy.copy(self)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, CollisionPair) and {self.first, self.second} == {
            other.first,
            other.second,
        }


class GeometryObject(StandIn):
    """A shape at a `placement` in the joint `parentJoint`.

    `geometry` is whatever you gave. From a file, it has a solid's `radius`, `halfLength` or
    `halfSide` and nothing else; a mesh is known by its `meshPath` and `meshScale`.
    """

    def __init__(self, name: str, parent_joint: int, *rest: Any) -> None:
        """Then come an optional parent frame, an `SE3` and a shape, and optionally a mesh's path,
        scale, whether to override its material, its colour and its texture's path."""
        has_frame = bool(rest) and isinstance(rest[0], (int, np.integer))
        frame, rest = (rest[0], rest[1:]) if has_frame else (NO_ID, rest)
        if len(rest) < 2 or not any(isinstance(x, SE3) for x in rest[:2]):
            raise ArgumentTypeError("Expected GeometryObject(name, joint id, SE3, shape).")
        placement, self.geometry = rest[:2] if isinstance(rest[0], SE3) else rest[1::-1]
        self.name, self.parentJoint, self.parentFrame = name, parent_joint, frame
        self.placement, self.disableCollision = placement.copy(), False
        looks = completed(rest[2:7], "", np.ones(3), False, np.array([0.0, 0, 0, 1]), "")
        (
            self.meshPath,
            self.meshScale,
            self.overrideMaterial,
            self.meshColor,
            self.meshTexturePath,
        ) = looks

    def copy(self) -> "GeometryObject":
        """An independent object with the same shape."""
        return copy.deepcopy(self, {id(self.geometry): self.geometry})

    def __eq__(self, other: object) -> bool:
        fields = ("name", "parentJoint", "parentFrame", "placement", "meshPath", "geometry")
        if not isinstance(other, GeometryObject) or not same(self.meshScale, other.meshScale):
            return False
        return all(getattr(self, x) == getattr(other, x) for x in fields)


@dataclass
class GeometryModel(StandIn):
    """A robot's visual or collision shapes."""

    geometryObjects: StdVec[GeometryObject] = field(default_factory=StdVec)
    collisionPairs: StdVec[CollisionPair] = field(default_factory=StdVec)

    @property
    def ngeoms(self) -> int:
        """The number of objects."""
        return len(self.geometryObjects)

    def addGeometryObject(self, geometry_object: GeometryObject, model: Model | None = None) -> int:
        """Add a copy of an object. Gives its id."""
        self.geometryObjects.append(geometry_object.copy())
        return self.ngeoms - 1

    def getGeometryId(self, name: str) -> int:
        """As in Pinocchio, an unknown name gives `ngeoms`."""
        return [*(x.name for x in self.geometryObjects), name].index(name)

    def existGeometryName(self, name: str) -> bool:
        """Whether an object has this name."""
        return self.getGeometryId(name) < self.ngeoms

    def addCollisionPair(self, collision_pair: CollisionPair) -> None:
        """Add a pair, unless it is there."""
        if collision_pair not in self.collisionPairs:
            self.collisionPairs.append(collision_pair.copy())

    def addAllCollisionPairs(self) -> None:
        """Make the pairs all those of objects on different joints."""
        joints = [x.parentJoint for x in self.geometryObjects]
        pairs = combinations(range(self.ngeoms), 2)
        self.collisionPairs = StdVec(
            CollisionPair(i, j) for i, j in pairs if joints[i] != joints[j]
        )

    def createData(self) -> "GeometryData":
        """Somewhere for the objects' placements."""
        return GeometryData(self)

    def copy(self) -> "GeometryModel":
        """An independent model with the same shapes."""
        objects = StdVec(x.copy() for x in self.geometryObjects)
        return GeometryModel(objects, StdVec(x.copy() for x in self.collisionPairs))


class GeometryData(StandIn):
    """`oMg` has each object's `SE3` in the world."""

    def __init__(self, geometry_model: GeometryModel) -> None:
        self.oMg = StdVec(SE3() for _ in geometry_model.geometryObjects)

    def copy(self) -> "GeometryData":
        """An independent one."""
        other = copy.copy(self)
        other.oMg = StdVec(x.copy() for x in self.oMg)
        return other


def updateGeometryPlacements(
    model: Model,
    data: Data,
    geometry_model: GeometryModel,
    geometry_data: GeometryData,
    q: Values = None,
) -> None:
    """Update `geometry_data.oMg`, at `q` or else from `data.oMi`."""
    check_pair(model, data)
    if len(geometry_data.oMg) != geometry_model.ngeoms:
        raise ArgumentError("geometry_data has another size than its model. Create it again.")
    if q is not None:
        forwardKinematics(model, data, q)
    for pose, shape in zip(geometry_data.oMg, geometry_model.geometryObjects, strict=True):
        pose._store[0] = (data.oMi[shape.parentJoint] * shape.placement)._array


def buildGeomFromUrdf(
    model: Model,
    urdf_filename: Any,
    geom_type: GeometryType,
    *rest: Any,
    package_dirs: Any = None,
    geom_model: GeometryModel | None = None,
    mesh_loader: Any = None,
) -> GeometryModel:
    """A file's shapes. A `GeometryModel` to add to, and folders of meshes, may follow.

    Meshes are found, but not opened. The text of a file serves as well as its path.
    """
    found = next((x for x in rest if isinstance(x, GeometryModel)), geom_model) or GeometryModel()
    folders = (
        next((x for x in rest if isinstance(x, (str, os.PathLike, list, tuple))), package_dirs)
        or []
    )
    # Pinocchio passes over folders that do not exist.
    folders = [
        x
        for x in ([folders] if isinstance(folders, (str, os.PathLike)) else folders)
        if Path(x).is_dir()
    ]
    role: Any = GeometryType(geom_type).name.lower()
    shapes = read_geometry(urdf_filename, role, package_dirs=folders, opens_meshes=False)
    by_frame: dict[int, list[Geometry]] = {}
    for shape in shapes.geometries:
        if shape.link != "world" and not model.existBodyName(shape.link):
            raise ArgumentError(f"The model has no link {shape.link!r}. Is it from this file?")
        by_frame.setdefault(model.getBodyId(shape.link) % model.nframes, []).append(shape)
    for index in sorted(by_frame):
        frame, infix = model.frames[index], "_" if shapes.pairs is None else "Geom_"
        for k, shape in enumerate(by_frame[index]):
            place = (frame.parentJoint, index, frame.placement * SE3(shape.pose))
            looks = (
                str(shape.file or shape.kind.upper()),
                np.array(shape.scale),
                shape.color is not None,
            )
            own = GeometryObject(
                f"{shape.link}{infix}{k}",
                *place,
                _solid(shape),
                *looks,
                np.array(shape.color or _GREY),
            )
            found.geometryObjects.append(own)
    return found


buildGeomFromUrdfString = buildGeomFromMJCF = buildGeomFromUrdf


def computeCollisions(*arguments: Any, **options: Any) -> NoReturn:
    """Not covered, and neither are `computeCollision`, `computeDistance` and `computeDistances`."""
    raise not_covered("Collision between meshes", "Use torchrbd.collision, which works on spheres.")


computeCollision = computeDistance = computeDistances = computeCollisions


def _solid(shape: Geometry) -> SimpleNamespace:
    radius, _, half = (shape.size / 2).tolist()
    sizes = {
        "box": {"halfSide": tuple((shape.size / 2).tolist())},
        "sphere": {"radius": radius},
        "cylinder": {"radius": radius, "halfLength": half},
        "capsule": {"radius": radius, "halfLength": half - radius},
    }
    return SimpleNamespace(**sizes.get(shape.kind, {}))
