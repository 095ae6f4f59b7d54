"""Random configurations to start from, in the joints that move the targets."""

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from torchrbd.algorithms.ik.bounds import (
    TURN,
    has_one_axis,
    joint_columns,
    limits_in,
    periodic_entries,
)
from torchrbd.algorithms.ik.tasks import ROWS
from torchrbd.api.toolkit import constants_of
from torchrbd.ik.problems import Problems
from torchrbd.isolation import isolated

_LONGEST_RANGE = 100.0  # in m or rad: a wider one is a file's way to say that there is no limit


def random_starts(problems: Problems, count: int, generator: torch.Generator) -> Tensor:
    """`(n, count, nq)`. Floating joints, and joints that move no weighted target, stay at `q0`.

    Where the limits are wider than a turn, or are none, the starts lie around `q0`.
    """
    constants, q0 = constants_of(problems.model), problems.q0
    precision = np.float32 if q0.dtype == torch.float32 else np.float64
    limits = limits_in(constants, precision)
    slots = constants.coordinates.slots.values()
    spans = [2.0 if x.joint.kind == "prismatic" else TURN for x in slots for _ in range(x.joint.nq)]
    is_wide = periodic_entries(constants, problems.layout.has_loops)
    is_wide |= limits[1] > limits[0] + _LONGEST_RANGE
    lower, upper, span = q0.new_tensor(np.array([*limits, np.where(is_wide, spans, np.inf)]))
    start = q0.clamp(lower, upper)
    if "max_step" in problems.given:
        reach = problems.given["max_step"][..., constants.tree.table(joint_columns).tolist()]
        lower, upper = lower.maximum(start - reach), upper.minimum(start + reach)
    span = span.minimum(upper - lower)
    lower = (start - 0.5 * span).minimum(upper - span).maximum(lower)

    def draw() -> Tensor:
        shape, is_scalar = (count, constants.nq), constants.tree.table(has_one_axis)
        uniform = torch.rand(shape, dtype=q0.dtype, generator=generator)
        normal = torch.randn(shape, dtype=q0.dtype, generator=generator)
        return torch.where(torch.from_numpy(is_scalar), uniform, normal)

    # Isolated, because the vmap inside torch.func.jacfwd refuses random numbers.
    drawn = isolated(draw).to(q0.device)
    is_scalar = torch.from_numpy(constants.tree.table(has_one_axis)).to(q0.device)
    drawn = torch.where(is_scalar, lower[:, None] + drawn * span[..., None, :], drawn)
    is_hard = [not x.is_soft for x in problems.layout.goals for _ in range(ROWS[x.shape])]
    jointed = [x.joint.kind != "floating" for x in slots for _ in range(x.joint.nq)]
    moves = entries_of_rows(problems) & np.outer(is_hard, jointed).astype(bool)
    counts = (problems.given["weights"] > 0)[..., None] & torch.from_numpy(moves).to(q0.device)
    redrawn = counts.any(-2)
    if "max_step" in problems.given:
        redrawn = redrawn & is_scalar
    return torch.where(redrawn[..., None, :], drawn, start[:, None])


def entries_of_rows(problems: Problems) -> NDArray[np.bool_]:
    """Flags `(rows, nq)`: which joints move each row of the targets."""
    constants = constants_of(problems.model)
    if (key := (entries_of_rows, problems.layout.goals)) not in constants.cache:
        rows = []
        for goal in problems.layout.goals:
            entries = np.full(constants.nq, goal.frame is None)
            own, other = (
                {*constants.tree.path(constants.body_of(x))} if x else set[int]()
                for x in (goal.frame, goal.observer)
            )
            for body in own ^ other:
                slot = constants.tree.slots[constants.tree.row[body]]
                entries[slot.q : slot.q + slot.joint.nq] = True
            rows += [entries] * ROWS[goal.shape]
        constants.cache[key] = np.array(rows, bool).reshape(len(rows), constants.nq)
    flags: NDArray[np.bool_] = constants.cache[key]
    return flags
