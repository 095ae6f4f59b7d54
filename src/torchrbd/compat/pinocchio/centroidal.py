"""The centre of mass, and momentum about it. Links welded to the world are left out."""

from typing import Any

from torchrbd.compat.pinocchio.arrays import Values
from torchrbd.compat.pinocchio.data import Data, call, check_pair, recall
from torchrbd.compat.pinocchio.enums import KinematicLevel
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

    Without `q`, or with a `KinematicLevel` in its place, it is at the last kinematics.
    """
    q, v, a = map(_unless_flag, (q, v, a))
    if q is None or isinstance(q, KinematicLevel):
        check_pair(model, data)
        for column, writes in _LEVELS if q is None else _LEVELS[: q + 1]:
            if column == "oMi" or any(data._columns[column].states):
                data._write(recall(model, data, column), writes)
    else:
        if v is None and a is not None:
            raise ArgumentError("centerOfMass needs v along with a.")
        given = {name: x for name, x in (("v", v), ("a", a)) if x is not None}
        writes = " ".join(" ".join(level) for level in _LEVELS[: len(given) + 1])
        call(model, data, f"liMi {writes}", q, **given)
    return data._fresh("com")


def jacobianCenterOfMass(
    model: Model, data: Data, q: Values = None, compute_subtree_coms: bool = True
) -> Values:
    """`data.Jcom (..., 3, nv)`. Without `q`, it is at the last kinematics."""
    if _unless_flag(q) is None:
        data._write(recall(model, data, "oMi"), "J com mass Jcom")
    else:
        call(model, data, "oMi liMi J com mass Jcom", q)
    return data._fresh("Jcom")


def ccrba(model: Model, data: Data, q: Values, v: Values) -> Values:
    """`data.Ag (..., 6, nv)`, along with the momentum `data.hg` and the inertia `data.Ig`."""
    call(model, data, "oMi liMi J com Ag hg Ig", q, v=v)
    return data._fresh("Ag")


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
        call(model, data, "oMi liMi v com vcom mass hg", q, v=v)
    momentum: Force = data._fresh("hg")
    return momentum


def computeTotalMass(model: Model, data: Data | None = None) -> float:
    """The mass of the links that move, in kg. With `data`, it is also `data.mass[0]`."""
    mass = model._layout.moving_mass()
    if data is not None:
        check_pair(model, data)
        data._known["mass"] = mass
    return mass


def _unless_flag(value: Any) -> Any:
    """Pinocchio's overloads let `compute_subtree_coms` follow any of the arguments."""
    return None if isinstance(value, bool) else value
