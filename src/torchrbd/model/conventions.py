"""How simulators lay out the state of a floating base."""

from dataclasses import dataclass

from torchrbd.errors import ArgumentError, suggest


@dataclass(frozen=True)
class Convention:
    """`xyzw` gives the places of x, y, z and w within a quaternion of `q`.

    The two flags say which parts of a floating joint's velocity are in world axes rather than
    in the moving link's.
    """

    xyzw: tuple[int, int, int, int]
    linear_in_world: bool
    angular_in_world: bool
    needs_joint_order: bool


_W_LAST, _W_FIRST = (0, 1, 2, 3), (1, 2, 3, 0)
CONVENTIONS = {
    "pinocchio": Convention(_W_LAST, False, False, needs_joint_order=False),
    "mujoco": Convention(_W_FIRST, True, False, needs_joint_order=False),
    "isaaclab3": Convention(_W_LAST, True, True, needs_joint_order=True),
    "isaaclab2": Convention(_W_FIRST, True, True, needs_joint_order=True),
}


def find_convention(name: str) -> Convention:
    if not isinstance(name, str) or name not in CONVENTIONS:
        raise ArgumentError(f"Unknown convention {name!r}. {suggest(str(name), CONVENTIONS)}")
    return CONVENTIONS[name]
