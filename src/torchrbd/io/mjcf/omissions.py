"""What moves a compiled model and is not read. Equalities are reported where they are read."""

from collections.abc import Iterable, Sequence
from itertools import compress
from typing import Any

import numpy as np
from numpy.typing import NDArray

from torchrbd.errors import quoted
from torchrbd.io.mjcf.compiler import is_disabled, names_of, site_frames
from torchrbd.io.mjcf.forces import actuators_on, from_actuators, unmodelled, wraps
from torchrbd.model.description import Coupling, Loop, Omission, Part, Tendon


def find_omissions(
    model: Any, tendons: Sequence[Tendon], loops: Sequence[Loop | Coupling]
) -> list[Omission]:
    found: list[Omission] = []

    def add(phrase: str, names: Iterable[str], *parts: Part) -> None:
        if listed := list(dict.fromkeys(names)):
            found.append(Omission(phrase.format(quoted(listed)), parts))

    bodies, joints, cables, actuators = (
        names_of(model, kind) for kind in ("body", "joint", "tendon", "actuator")
    )
    for parts, names in _wrapping(model, tendons, loops).items():
        add("the wrapping tendons {}", names, *parts)
    kinds = [unmodelled(model, k) for k in range(len(actuators))]
    for kind in filter(None, dict.fromkeys(kinds)):
        add(f"the {kind} {{}}", compress(actuators, (x == kind for x in kinds)), "actuators")

    heavy = _nonzero(model, "tendon_armature", size=model.ntendon)
    heavy |= from_actuators(model, "actuator_armature", "tendon") != 0
    phrase = "the armature of the tendons {}, which MuJoCo adds to its mass matrix"
    add(phrase, compress(cables, heavy), "inertia")
    if not is_disabled(model, "FRICTIONLOSS", "CONSTRAINT"):
        add("the friction of the tendons {}", compress(cables, model.tendon_frictionloss))
    if not is_disabled(model, "SPRING", "PASSIVE"):
        for kind, prefix, names in (("joints", "jnt", joints), ("tendons", "tendon", cables)):
            fields = (f"{prefix}_stiffnesspoly", f"{prefix}_springyield")
            curved = compress(names, _nonzero(model, *fields, size=len(names)))
            add(f"the nonlinear or yielding springs of the {kind} {{}}", curved, "springs")
    if not is_disabled(model, "DAMPER", "PASSIVE"):
        for kind, prefix, names in (
            ("joints", "dof", [joints[number] for number in model.dof_jntid]),
            ("tendons", "tendon", cables),
            ("actuators", "actuator", actuators),
        ):
            curved = compress(names, _nonzero(model, f"{prefix}_dampingpoly", size=len(names)))
            add(f"the nonlinear damping of the {kind} {{}}", curved, "springs")
    phrase = "the motion of the mocap bodies {}, which stay at their initial poses"
    add(phrase, (bodies[number] for number in _mocap_in_use(model, tendons, loops)))
    add("the plugins of the bodies {}", compress(bodies, model.body_plugin >= 0), "springs")
    if model.opt.density > 0 or model.opt.viscosity > 0:
        found.append(Omission("fluid forces (density and viscosity)", ("springs",)))
    if model.nflex:
        found.append(Omission("the forces within flexes", ("springs",)))
    return found


def _wrapping(
    model: Any, tendons: Sequence[Tendon], loops: Sequence[Loop | Coupling]
) -> dict[tuple[Part, ...], list[str]]:
    """The tendons that wrap, by the parts of the model that depend on them."""
    driven = {tendon for _, tendon, _ in actuators_on(model, "tendon")}
    coupled = {name for x in loops if x.kind == "tendon" for name in (x.first, x.second)}
    groups: dict[tuple[Part, ...], list[str]] = {}
    for k, tendon in enumerate(tendons):
        if wraps(model, k):
            uses: dict[Part, object] = {
                "tendons": True,
                "springs": tendon.stiffness or tendon.damping,
                "actuators": k in driven,
                "loops": tendon.name in coupled,
            }
            groups.setdefault(tuple(compress(uses, uses.values())), []).append(tendon.name)
    return groups


def _mocap_in_use(
    model: Any, tendons: Sequence[Tendon], loops: Sequence[Loop | Coupling]
) -> list[int]:
    """The mocap bodies that carry a joint, or an end of a loop or of a tendon."""
    body_of = dict(zip(site_frames(model), model.site_bodyid.tolist(), strict=True))
    body_of |= {name: number for number, name in enumerate(names_of(model, "body"))}
    ends = [end for x in loops if isinstance(x, Loop) for end in (x.first, x.second)]
    ends += [end for x in tendons for segment in x.segments for end in segment[:2]]
    roots = model.body_rootid[[*model.jnt_bodyid, *(body_of[end] for end in ends)]]
    return sorted(int(root) for root in roots if model.body_mocapid[root] >= 0)


def _nonzero(model: Any, *fields: str, size: int) -> NDArray[np.bool_]:
    """For each of `size` elements, whether any of the fields that this MuJoCo has is set."""
    columns = [np.zeros(size), *(getattr(model, name) for name in fields if hasattr(model, name))]
    return np.asarray(np.column_stack(columns).any(-1))
