"""What moves a MuJoCo model but is no part of a rigid-body tree."""

from itertools import compress
from typing import Any

import numpy as np
from numpy.typing import NDArray

from torchrbd.errors import quoted
from torchrbd.io.mjcf.compiler import is_disabled, names_of


def omissions(model: Any) -> list[str]:
    """At most one sentence, which lists them. Equalities are reported where they are read."""
    bodies, joints, tendons = (names_of(model, kind) for kind in ("body", "joint", "tendon"))
    springs = _nonzero(model, "jnt_stiffness", "jnt_stiffnesspoly", size=model.njnt)
    curved = _nonzero(model, "dof_dampingpoly", size=model.nv)
    heavy = _nonzero(model, "tendon_armature", size=model.ntendon)
    mocap = np.flatnonzero(model.body_mocapid >= 0)
    carriers = np.intersect1d(mocap, model.body_rootid[model.jnt_bodyid])
    named = {
        "the tendons {}": tendons,
        "the armature of the tendons {}, which MuJoCo adds to its mass matrix": compress(
            tendons, heavy
        ),
        "the springs (stiffness) of the joints {}": compress(
            joints, springs & (not is_disabled(model, "SPRING", "PASSIVE"))
        ),
        "the nonlinear damping of the joints {}": dict.fromkeys(
            joints[number] for number in model.dof_jntid[curved]
        ),
        "gravity compensation (gravcomp) on the bodies {}": compress(
            bodies, model.body_gravcomp * (not is_disabled(model, "GRAVITY"))
        ),
        "the motion of the mocap bodies {}, which stay at their initial poses": (
            bodies[number] for number in carriers
        ),
        "the plugins of the bodies {}": compress(bodies, model.body_plugin >= 0),
    }
    lists = {phrase: list(names) for phrase, names in named.items()}
    found = [phrase.format(quoted(names)) for phrase, names in lists.items() if names]
    if np.any(getattr(model, "actuator_dampingpoly", 0)):
        found.append("the nonlinear damping of actuators")
    if model.opt.density > 0 or model.opt.viscosity > 0:
        found.append("fluid forces (density and viscosity)")
    if model.nflex:
        found.append("the forces within flexes")
    return [f"Not modelled: {'; '.join(found)}."] if found else []


def _nonzero(model: Any, *fields: str, size: int) -> NDArray[np.bool_]:
    """For each of `size` elements, whether any of the fields that this MuJoCo has is set."""
    columns = [np.zeros(size), *(getattr(model, name) for name in fields if hasattr(model, name))]
    return np.asarray(np.column_stack(columns).any(-1))
