"""The inverse inertias, at the neutral configuration, by which MuJoCo scales all softness."""

from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from torchrbd.algorithms.crba import MassFactor
from torchrbd.algorithms.kinematics_cache import KinematicsCache
from torchrbd.algorithms.simulation.bodies import Bodies, row_of
from torchrbd.algorithms.tendons import Tendons
from torchrbd.isolation import isolated
from torchrbd.model.constants import INERTIAL_PARAMETERS, ModelConstants
from torchrbd.model.scene import Place, Weights
from torchrbd.model.tables import Tables
from torchrbd.model.tensors import ModelTensors
from torchrbd.model.tree import Tree, index, moved_by
from torchrbd.spatial.algebra import apply, dot, join, transpose
from torchrbd.spatial.factors import diagonal
from torchrbd.spatial.vectors import motion_at


class InverseWeights(NamedTuple):
    """Of the `links`' translations `(links + 1, B)`, with the world last, and of their `turns`; of
    the `columns (nv, B)`; and of the `tendons (tendons, B)`.
    """

    links: Tensor
    turns: Tensor
    columns: Tensor
    tendons: Tensor


def inverse_weights(model: ModelTensors, given: Weights | None) -> InverseWeights:
    """Those `given`, which follow replaced inertias as they would after `mj_setConst`."""
    own, ratios = model.constants.tree.table(_of_the_file, model.constants, given)
    if model.replaced.keys().isdisjoint((*INERTIAL_PARAMETERS, "armature", "origin")):
        return InverseWeights(*map(model.tables.constant, own))
    return InverseWeights(*map(torch.mul, _computed(model), map(model.tables.constant, ratios)))


def _of_the_file(
    tree: Tree, constants: ModelConstants, given: Weights | None
) -> tuple[list[NDArray[np.float64]], list[NDArray[np.float64]]]:
    """The weights, and their ratios to the general formula, from which MuJoCo has exceptions."""
    model = ModelTensors(constants, Tables(torch.float64, torch.device("cpu")), {})
    own = computed = isolated(lambda: [x.numpy()[..., 0] for x in _computed(model)])
    if given is not None:
        joints = dict(given.joints)
        columns = [x for name in constants.coordinates.slots for x in joints[name]]
        own = [*np.transpose([*given.links, (0, 0)]), np.array(columns), np.array(given.tendons)]
    return own, [x / np.where(y > 0, y, np.inf) for x, y in zip(own, computed, strict=True)]


def _computed(model: ModelTensors) -> InverseWeights:
    constants, tables, tree = model.constants, model.tables, model.constants.tree
    data = KinematicsCache(model, tables.constant(np.array(constants.neutral)))
    inverse, bodies = MassFactor(data).inverse(), Bodies(data)
    links = range(len(constants.description.links))
    centres = bodies.poses([Place(link, at_com=True) for link in links]).translation
    moved, per_link = tree.table(moved_by), []
    for link, centre in zip(links, centres, strict=True):
        axes = np.flatnonzero(moved[row_of(constants, link)])
        if not len(axes):
            per_link.append(tables.zeros(1, 2))
            continue
        rows, columns = (
            transpose(motion_at(centre, tables.take(bodies.axes, axes))),
            tree.axis_columns[axes],
        )
        block = tables.take(tables.take(inverse, columns), columns, 1)
        per_link.append(dot(rows, apply(block, rows)).unflatten(0, (1, 2, 3)).mean(2))
    # A ball or floating joint has one weight for its three translations, and one for its turns.
    groups = index(
        x.v + k // 3 * 3 for x in constants.coordinates.slots.values() for k in range(x.joint.nv)
    )
    sums = tables.take(tables.add_up(diagonal(inverse), groups, constants.nv), groups)
    tendons = tables.zeros(0)
    if constants.description.tendons:
        rows = Tendons(data).jacobian.dense()
        tendons = dot(rows, apply(inverse, rows))
    translations, turns = join([*per_link, tables.zeros(1, 2)], 0).unbind(1)
    return InverseWeights(
        translations, turns, sums / tables.constant(np.bincount(groups)[groups]), tendons
    )
