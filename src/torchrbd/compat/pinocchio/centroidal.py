"""The centre of mass, and momentum about it. Links welded to the world are left out."""

from typing import Any

import numpy as np

from torchrbd.compat.pinocchio import subtrees
from torchrbd.compat.pinocchio.arrays import Values, cloned
from torchrbd.compat.pinocchio.data import Data, call, check_pair, recall, required
from torchrbd.compat.pinocchio.enums import KinematicLevel
from torchrbd.compat.pinocchio.fields import joint_columns
from torchrbd.compat.pinocchio.model import Model
from torchrbd.compat.pinocchio.vectors import Force
from torchrbd.errors import ArgumentError

_LEVELS = (("oMi", "com mass"), ("v", "vcom"), ("a", "acom"))


def centerOfMass(
    model: Model,
    data: Data,
    q: Values = None,
    v: Values = None,
    a: Values = None,
    compute_subtree_coms: bool = True,
) -> Values:
    """`data.com[0] (..., 3)` in m, and with `v` and `a` also `data.vcom[0]` and `data.acom[0]`.

    The other entries are the subtrees', each in its joint's frame. Without `q`, or with a
    `KinematicLevel` or its number in its place, it is at the last kinematics.
    """
    q, v, a = map(_unless_flag, (q, v, a))
    if q is None or isinstance(q, (int, np.integer)):
        check_pair(model, data)
        if q not in (None, *KinematicLevel):
            raise ArgumentError(f"A kinematic level is 0, 1 or 2, not {q}.")
        for column, writes in _LEVELS if q is None else _LEVELS[: q + 1]:
            if column == "oMi" or q is not None or data._column(column).writer(0):
                data._write(recall(model, data, column), writes)
    else:
        if v is None and a is not None:
            raise ArgumentError("centerOfMass needs v along with a.")
        levels = _LEVELS[: 1 + (v is not None) + (a is not None)]
        call(model, data, " ".join(["liMi", *map(" ".join, levels)]), q, v, a)
    return cloned(data.com[0])


def jacobianCenterOfMass(
    model: Model, data: Data, q: Values = None, compute_subtree_coms: bool = True
) -> Values:
    """`data.Jcom (..., 3, nv)`. Without `q`, it is at the last kinematics."""
    if _unless_flag(q) is None:
        data._write(recall(model, data, "oMi"), "J com world_com mass Jcom")
    else:
        call(model, data, "oMi liMi J com world_com mass Jcom", q)
    return data._fresh("Jcom")


def ccrba(model: Model, data: Data, q: Values, v: Values) -> Values:
    """`data.Ag (..., 6, nv)`, along with the momentum `data.hg` and the inertia `data.Ig`."""
    call(model, data, "oMi liMi J com Ag hg Ig", q, required("v", v))
    return data._fresh("Ag")


def dccrba(model: Model, data: Data, q: Values, v: Values) -> Values:
    """`data.dAg (..., 6, nv)`, the rate of `data.Ag`, along with what `ccrba` gives."""
    call(model, data, "oMi liMi v J dJ com vcom Ag dAg hg Ig", q, required("v", v))
    return data._fresh("dAg")


def computeCentroidalMapTimeVariation(model: Model, data: Data, q: Values, v: Values) -> Values:
    """The same as `dccrba`."""
    return dccrba(model, data, q, v)


def computeCentroidalMap(model: Model, data: Data, q: Values) -> Values:
    """`data.Ag (..., 6, nv)`, from `v` to the momentum about the centre of mass, in world axes."""
    call(model, data, "oMi liMi J com Ag", q)
    return data._fresh("Ag")


def computeCentroidalMomentum(
    model: Model, data: Data, q: Values = None, v: Values = None
) -> Force:
    """`data.hg`. Without `q` and `v`, it is at the last kinematics."""
    if q is None and v is None:
        data._write(recall(model, data, "v"), "com vcom mass hg")
    else:
        call(model, data, "oMi liMi v com vcom mass hg", q, required("v", v))
    momentum: Force = data._fresh("hg")
    return momentum


def computeCentroidalMomentumTimeVariation(
    model: Model, data: Data, q: Values = None, v: Values = None, a: Values = None
) -> Force:
    """`data.dhg`, the rate of `data.hg`. Without `q`, it is at the last kinematics."""
    if q is None:
        data._write(recall(model, data, "a"), "com vcom mass hg dhg")
    else:
        call(
            model, data, "oMi liMi v a com vcom mass hg dhg", q, required("v", v), required("a", a)
        )
    rate: Force = data._fresh("dhg")
    return rate


def jacobianSubtreeCenterOfMass(model: Model, data: Data, *given: Any) -> Values:
    """`(..., 3, nv)` for the subtree of a joint. It takes `q` and that id, or only the id."""
    *q, root = given
    state = call(model, data, "oMi liMi", q[0]) if q else recall(model, data, "oMi")
    data._write(state, "J com world_com mass")
    return subtrees.centre_jacobian(state, state.once(joint_columns), model._joint(root))


def getJacobianSubtreeCenterOfMass(model: Model, data: Data, subtree_root_joint_id: int) -> Values:
    """`jacobianSubtreeCenterOfMass` at the last kinematics."""
    return jacobianSubtreeCenterOfMass(model, data, subtree_root_joint_id)


def computeSubtreeMasses(model: Model, data: Data) -> None:
    """Update `data.mass`."""
    call(model, data, "mass", np.zeros(model.nq))


def computeTotalMass(model: Model, data: Data | None = None) -> float:
    """The mass of the links that move, in kg. With `data`, it is also `data.mass[0]`."""
    mass: float = sum((body.mass for body in list(model.inertias)[1:]), 0.0)
    if data is not None:
        check_pair(model, data)
        data._column("mass")[0] = mass
    return mass


def _unless_flag(value: Any) -> Any:
    """Pinocchio's overloads let `compute_subtree_coms` follow any of the arguments."""
    return None if isinstance(value, bool) else value
