"""The `frames`, `kind` and `active` of contacts, from arguments to what the algorithms take."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from torchrbd.algorithms import contacts
from torchrbd.api.evaluate import as_tensor
from torchrbd.api.frames import (
    Selection,
    frame_option,
    select_frames,
)
from torchrbd.compiler.graph import Shape
from torchrbd.errors import ArgumentError, ArgumentTypeError, suggest
from torchrbd.model.constants import ModelConstants

Names = str | Sequence[str]
WIDTHS = {"point": 3, "6d": 6}


class ContactSlots:
    """The options that `contact_options` made, on the side of the binding."""

    def __init__(self, constants: ModelConstants, frames: Names, kind: Names, masked: bool) -> None:
        self.chosen = select_some(constants, frames)
        count = len(self.chosen.ids)
        self._widths = tuple(map(width_of, [kind] * count if isinstance(kind, str) else kind))
        if len(self._widths) != count:
            raise ArgumentError(f"kind has {len(kind)} entries, but frames has {count}.")
        self.shape: Shape = () if self.chosen.single else (count,)
        self.arguments = {"active": self.shape} if masked else {}

    def listed(self, value: Tensor) -> Tensor:
        return value[None] if self.chosen.single else value

    def gather(self, active: Tensor | None) -> contacts.Contacts:
        mask = None if active is None else self.listed(active)
        return contacts.Contacts(self.chosen.ids, self._widths, mask)


def select_some(constants: ModelConstants, frames: Names) -> Selection:
    if not frames:
        raise ArgumentError("frames must name at least one frame.")
    chosen = select_frames(constants, frames)
    if not constants.nv:
        raise ArgumentError("This robot has no joint that moves. floating_base=True sets it free.")
    return chosen


def width_of(kind: str) -> int:
    if kind not in WIDTHS:
        raise ArgumentError(f"Unknown kind {kind!r}. {suggest(str(kind), WIDTHS)}")
    return WIDTHS[kind]


def contact_options(frames: Names, kind: Names, active: object) -> tuple[Any, ...]:
    if not isinstance(kind, (str, list, tuple)):
        raise ArgumentTypeError(f'kind must be "point", "6d" or a list of those, not {kind!r}.')
    return frame_option(frames), kind if isinstance(kind, str) else tuple(kind), active is not None


def mask_input(active: Any, q: Any) -> dict[str, Any]:
    """The mask as numbers of the state's dtype, which is all that a kernel reads."""
    if active is None:
        return {}
    mask = as_tensor("active", active)
    if mask.dtype != torch.bool:
        raise ArgumentTypeError(f"active has dtype {mask.dtype}; expected bool.")
    numbers = mask.to(as_tensor("q", q).dtype)
    return {"active": numbers if isinstance(active, Tensor) else numbers.numpy()}
