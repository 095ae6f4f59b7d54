"""Equality constraints, as loops and couplings, or as mimic joints."""

from dataclasses import replace
from typing import Any

from torchrbd.errors import quoted
from torchrbd.io.mjcf.compiler import is_disabled, names_of, site_frames
from torchrbd.model.description import Coupling, Joint, Loop, Mimic, Omission
from torchrbd.model.placements import as_tuples, pose_from_xyzw, translation

# A leader that stays at zero, so that its followers stay at their offsets. No joint has this name.
_GROUND = ""
_ROUNDING = 1e-12
# In the order of mjtEq.
CONNECT, WELD, _JOINT, _TENDON = range(4)


def read_equalities(
    model: Any, joints: list[Joint], mimic: bool, omissions: list[Omission]
) -> tuple[list[Joint], tuple[Loop | Coupling, ...]]:
    """`joints`, tied together if `mimic`, and the other active equalities."""
    if is_disabled(model, "EQUALITY", "CONSTRAINT"):
        return joints, ()
    drives = {name: Mimic(name) for name in (_GROUND, *(joint.name for joint in joints))}
    names = {kind: names_of(model, kind) for kind in ("body", "joint", "tendon")}
    names["site"] = site_frames(model)
    loops: list[Loop | Coupling] = []
    others = []
    for number, name in enumerate(names_of(model, "equality")):
        if not model.eq_active0[number]:
            continue
        if model.eq_type[number] in (CONNECT, WELD):
            loops.append(_loop(model, number, name, names))
        elif model.eq_type[number] in (_JOINT, _TENDON):
            coupling = _coupling(model, number, name, names)
            if not mimic or (rule := _as_mimic(coupling)) is None:
                loops.append(coupling)
            elif not _impose(drives, coupling.first, rule):
                others.append(name)
        else:
            others.append(name)
    if others:
        omissions.append(Omission(f"the equality constraints {quoted(others)}", ("loops",)))
    return [_driven(joint, drives[joint.name]) for joint in joints], tuple(loops)


def _loop(model: Any, number: int, name: str, names: dict[str, list[str]]) -> Loop:
    import mujoco

    ends, data = (model.eq_obj1id[number], model.eq_obj2id[number]), model.eq_data[number].tolist()
    is_weld = model.eq_type[number] == WELD
    # A weld whose torquescale is zero holds no rotation.
    kind: Any = "6d" if is_weld and data[10] else "point"
    if model.eq_objtype[number] == int(mujoco.mjtObj.mjOBJ_SITE):
        first, second = (names["site"][end] for end in ends)
        return Loop(name, kind, first, second)
    first, second = (names["body"][end] for end in ends)
    poses = translation(data[:3]), translation(data[3:6])
    if is_weld:
        xyzw = (*data[7:10], data[6]) if any(data[6:10]) else (0.0, 0.0, 0.0, 1.0)
        poses = pose_from_xyzw(data[3:6], xyzw), poses[0]
    return Loop(name, kind, first, second, *map(as_tuples, poses))


def _coupling(model: Any, number: int, name: str, names: dict[str, list[str]]) -> Coupling:
    first, second = model.eq_obj1id[number], model.eq_obj2id[number]
    kind: Any = "joint" if model.eq_type[number] == _JOINT else "tendon"
    rests = model.qpos0[model.jnt_qposadr] if kind == "joint" else model.tendon_length0
    return Coupling(
        name,
        kind,
        names[kind][first],
        names[kind][second] if second >= 0 else None,
        tuple(model.eq_data[number, :5].tolist()),
        (float(rests[first]), float(rests[second]) if second >= 0 else 0.0),
    )


def _as_mimic(coupling: Coupling) -> Mimic | None:
    """The rule that the first joint follows, if it is linear."""
    constant, slope, *higher = coupling.polynomial
    constant += coupling.rests[0]
    if coupling.kind == "tendon" or (coupling.second and any(higher)):
        return None
    if coupling.second is None:
        return Mimic(_GROUND, 0.0, constant)
    return Mimic(coupling.second, slope, constant - slope * coupling.rests[1])


def _impose(drives: dict[str, Mimic], follower: str, rule: Mimic) -> bool:
    """Eliminate one coordinate from `drives`. False if the rule disagrees with earlier ones.

    An equality has no direction, so a joint may come first in several, and they may form rings.
    """
    left, right = drives[follower], rule.through(drives[rule.leader])
    gap = right.offset - left.offset
    # The equation is now: the sum of weight * coordinate = gap.
    sides = ((left.leader, left.multiplier), (right.leader, -right.multiplier))
    terms = [(name, weight) for name, weight in sides if name != _GROUND and weight]
    if len(terms) == 2 and left.leader == right.leader:
        # Solved exactly, a ring with rounded ratios such as 3 and 0.333 would seize up.
        return max(abs(gap), abs(left.multiplier - right.multiplier)) <= _ROUNDING
    if not terms:
        return abs(gap) <= _ROUNDING
    (eliminated, weight), (kept, other_weight), *_ = *terms, (_GROUND, 0.0)
    solution = Mimic(kept, -other_weight / weight, gap / weight)
    for name, drive in drives.items():
        if drive.leader == eliminated:
            drives[name] = drive.through(solution)
    return True


def _driven(joint: Joint, drive: Mimic) -> Joint:
    if drive.leader == _GROUND:
        return replace(joint, locked=(drive.offset,))
    return joint if drive.leader == joint.name else replace(joint, mimic=drive)
