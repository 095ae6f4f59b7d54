"""The constant part of a model, shared by every model of the same description."""

import hashlib
import weakref
from collections.abc import Hashable
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from torchrbd.isolation import isolated
from torchrbd.model import derived
from torchrbd.model.assembly import Assembly
from torchrbd.model.coordinates import Coordinates
from torchrbd.model.description import Description
from torchrbd.model.placements import snapped
from torchrbd.model.storage import to_json
from torchrbd.model.tables import Tables
from torchrbd.model.tree import Tree
from torchrbd.spatial.pose import Pose

INERTIAL_PARAMETERS = ("mass", "com", "inertia")


class Skeleton:
    """A robot's structure and its float64 constants. Get one from `skeleton_of`."""

    def __init__(self, description: Description, key: str) -> None:
        self.description, self.key = description, key
        self.coordinates = Coordinates(description)
        self.nq, self.nv = self.coordinates.nq, self.coordinates.nv
        self.assembly = Assembly(description)
        self.tree = Tree(self.assembly.bodies, self.coordinates, range(len(self.assembly.bodies)))
        self.parameters: dict[str, NDArray[np.float64]] = {
            name: np.array([getattr(link, name) for link in description.links], dtype=np.float64)
            for name in (*INERTIAL_PARAMETERS, "origin")
        }
        self.parameters |= self.coordinates.joint_parameters()
        self.parameters["gravity"] = np.array(description.gravity, dtype=np.float64)
        self.shapes = {name: value.shape for name, value in self.parameters.items()}
        self.limits = self.coordinates.limits()
        self.neutral: list[float] = self.coordinates.neutral().tolist()
        self.folded = self._fold()
        """The results of `derived` for the description's own parameters."""
        self.cache: dict[Hashable, Any] = {}
        """For the layers above: whatever should live exactly as long as this robot."""

    def _fold(self) -> dict[str, list[NDArray[np.float64]]]:
        tables = Tables(torch.float64, torch.device("cpu"))
        values = {name: tables.constant(value) for name, value in self.parameters.items()}
        rotation, translation = derived.mount_poses(tables, self.assembly, values["origin"])
        mounts = Pose(torch.from_numpy(snapped(rotation.numpy())), translation)
        inertial = {name: values[name] for name in INERTIAL_PARAMETERS}
        inertias = derived.body_inertias(tables, self.assembly, self.tree, mounts, **inertial)
        results = {
            "mounts": mounts,
            "inertias": inertias,
            "regrouped": derived.regrouped(tables, self.tree, mounts, inertias),
            "joint_terms": derived.joint_terms(tables, self.assembly, mounts),
        }
        return {name: [x.numpy()[..., 0] for x in parts] for name, parts in results.items()}


SKELETONS: weakref.WeakValueDictionary[str, Skeleton] = weakref.WeakValueDictionary()
"""Living skeletons by key. A compiled graph can name a robot only by a string."""


def skeleton_of(description: Description) -> Skeleton:
    key = hashlib.sha256(to_json(description).encode()).hexdigest()
    known = SKELETONS.get(key)
    return known or SKELETONS.setdefault(key, isolated(lambda: Skeleton(description, key)))
