"""Linear joint equalities as mimic joints."""

from dataclasses import replace
from typing import Any

from torchrbd.errors import quoted
from torchrbd.io.mjcf.compiler import is_disabled, names_of
from torchrbd.model.description import Joint, Mimic

# A leader that stays at zero, so that its followers stay at their offsets. No joint has this name.
_GROUND = ""
_ROUNDING = 1e-12


def coupled(model: Any, joints: list[Joint], mimic: bool, notes: list[str]) -> list[Joint]:
    """`joints`, tied together if `mimic`. Active equalities that are left out go into `notes`."""
    import mujoco

    if is_disabled(model, "EQUALITY", "CONSTRAINT"):
        return joints
    drives = {name: Mimic(name) for name in (_GROUND, *(joint.name for joint in joints))}
    uncoupled, others = [], []
    for number, name in enumerate(names_of(model, "equality")):
        if not model.eq_active0[number]:
            continue
        on_joints = model.eq_type[number] == int(mujoco.mjtEq.mjEQ_JOINT)
        relation = _relation(model, number, joints) if on_joints else None
        if relation is not None and not mimic:
            uncoupled.append(name)
        elif relation is None or not _impose(drives, *relation):
            others.append(name)
    if uncoupled:
        notes.append(
            f"The joint equality constraints {quoted(uncoupled)} are not modelled, so that q is "
            "MuJoCo's qpos; mimic=True makes them mimic joints."
        )
    if others:
        notes.append(f"The equality constraints {quoted(others)} are not modelled.")
    return [_driven(joint, drives[joint.name]) for joint in joints]


def _relation(model: Any, number: int, joints: list[Joint]) -> tuple[str, Mimic] | None:
    """A follower and its rule, if linear. MuJoCo's polynomial is in each joint's `q - ref`."""
    follower, leader = joints[model.eq_obj1id[number]], model.eq_obj2id[number]
    constant, slope, *higher = model.eq_data[number, :5].tolist()
    constant += follower.neutral[0]
    if leader < 0:
        return follower.name, Mimic(_GROUND, 0.0, constant)
    if any(higher):
        return None
    offset = constant - slope * joints[leader].neutral[0]
    return follower.name, Mimic(joints[leader].name, slope, offset)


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
