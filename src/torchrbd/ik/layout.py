"""Which tasks a request has, and so which arguments its kernels take and check."""

from typing import NamedTuple

from torchrbd.algorithms.collision.intrusions import leaves_of
from torchrbd.algorithms.ik.faults import Check
from torchrbd.algorithms.ik.tasks import POSE, ROWS
from torchrbd.api.toolkit import ModelConstants, Shape


class Goal(NamedTuple):
    """A `Target` by its frames' names. `argument` is what an error calls its value."""

    argument: str
    frame: str | None
    shape: Shape
    observer: str | None = None
    is_soft: bool = False


class Layout(NamedTuple):
    """All that a kernel is made for. `shapes` and `kinds` are those of a collision query."""

    goals: tuple[Goal, ...]
    has_posture: bool
    has_max_step: bool
    has_loops: bool
    shapes: str | None
    kinds: tuple[str, ...]

    @property
    def target_rows(self) -> int:
        return sum(ROWS[goal.shape] for goal in self.goals)

    @property
    def has_soft_tasks(self) -> bool:
        return self.has_posture or any(goal.is_soft for goal in self.goals)

    @property
    def has_com(self) -> bool:
        return any(goal.frame is None for goal in self.goals)

    @property
    def timed(self) -> list[str]:
        """The arguments that have a value for each frame of a clip."""
        return [*(goal.argument for goal in self.goals), "weights"]

    def weight_rows(self) -> list[slice]:
        """Each goal's place in the weights."""
        rows, start = [], 0
        for goal in self.goals:
            rows.append(slice(start, start := start + ROWS[goal.shape]))
        return rows


def argument_shapes(
    constants: ModelConstants, layout: Layout, counts: tuple[int, ...]
) -> dict[str, Shape]:
    shapes: dict[str, Shape] = {goal.argument: goal.shape for goal in layout.goals}
    shapes["weights"] = (layout.target_rows,)
    shapes["q0"] = (constants.nq,)
    if layout.has_posture:
        shapes.update(posture=(constants.nq,), posture_weight=(constants.nv,))
    if layout.has_max_step:
        shapes["max_step"] = (constants.nv,)
    if layout.shapes:
        from torchrbd.collision.binding import world_arguments

        shapes.update(margin=(), self_margin=(), **world_arguments(layout.kinds, counts))
    return shapes


def row_count(constants: ModelConstants, layout: Layout) -> int:
    rows = layout.target_rows
    rows += sum(loop.rows for loop in constants.description.loops) * layout.has_loops
    if layout.shapes:
        from torchrbd.collision.binding import hierarchy_of

        rows += len(constants.tree.table(leaves_of, hierarchy_of(constants, layout.shapes)).counts)
    return rows


def checks_of(layout: Layout, replaced: tuple[str, ...]) -> list[tuple[Check, str]]:
    """The checks of `first_fault`, each with its message."""
    found: list[tuple[Check, str]] = []

    def check(name: str, *rules: str, rows: slice = slice(None), label: str = "") -> None:
        found.extend((Check(name, x, rows), f"{label or name} {_COMPLAINTS[x]}") for x in rules)

    for goal, rows in zip(layout.goals, layout.weight_rows(), strict=True):
        check(goal.argument, "finite", *["rigid"] * (goal.shape == POSE))
        label = f"weights[{goal.frame or 'com'!r}]"
        check("weights", "finite", "not negative", rows=rows, label=label)
    check("q0", "finite", "quaternions")
    if layout.has_posture:
        check("posture", "finite", "quaternions")
        check("posture_weight", "finite", "not negative")
    if layout.has_max_step:
        check("max_step", "not negative")
    for name in ("margin", "self_margin") if layout.shapes else ():
        check(name, "finite", "not negative")
    for name in replaced:
        if name == "origin" or (layout.has_com and name in ("mass", "com")):
            check(f"model.{name}", "finite")
    return found


_COMPLAINTS = {
    "finite": "holds NaN or infinity.",
    "not negative": "is negative, or NaN.",
    "rigid": "is not a rigid transform: expected a rotation, with the position in the last column.",
    "quaternions": "has a zero quaternion. Start from model.neutral().",
}
