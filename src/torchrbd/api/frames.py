"""Frame names and wrenches, from arguments to what the algorithms take."""

from collections.abc import Callable, Mapping, Sequence
from functools import wraps
from typing import Any, NamedTuple, TypeVar

from torch import Tensor

from torchrbd.algorithms.jacobian import REFERENCES
from torchrbd.algorithms.rnea import Wrenches
from torchrbd.algorithms.sparse_result import SparseResult
from torchrbd.api.binding import Binding, Check, operation
from torchrbd.compiler.listing import Shape
from torchrbd.errors import ArgumentTypeError, check_choice
from torchrbd.model.constants import ModelConstants
from torchrbd.spatial.algebra import join

Result = TypeVar("Result", Tensor, SparseResult)
Frames = str | Sequence[str] | None
"""One frame's name, a list of names, or None for all of `model.frame_names`."""


class Selection(NamedTuple):
    """Some frames, by number. A `single` name gives a result with no axis of frames."""

    ids: tuple[int, ...]
    single: bool

    def shaped(self, per_frame: Result) -> Result:
        return per_frame[0] if self.single else per_frame


def frame_option(frames: Frames) -> str | tuple[str, ...] | None:
    """The `frames` argument in the form of an option."""
    if frames is None or isinstance(frames, str):
        return frames
    if isinstance(frames, (set, frozenset)) or not hasattr(frames, "__iter__"):
        raise ArgumentTypeError(f"frames must be a name or a list of names, not {frames!r}.")
    return tuple(frames)


def select_frames(constants: ModelConstants, frames: Frames, reference: str = "local") -> Selection:
    """The named frames, if they and the `reference` in which they are wanted exist."""
    check_choice("reference", reference, REFERENCES)
    names = (
        constants.frame_names if frames is None else [frames] if isinstance(frames, str) else frames
    )
    return Selection(tuple(map(constants.frame_id, names)), isinstance(frames, str))


def wrench_inputs(wrenches: Mapping[str, Any] | None) -> tuple[tuple[str, ...], dict[str, Any]]:
    """The `wrenches` argument as an option, which names their frames, and as inputs."""
    if wrenches is None:
        return (), {}
    if not isinstance(wrenches, Mapping):
        raise ArgumentTypeError(
            f"wrenches maps frame names to (..., 6) and cannot be a {type(wrenches).__name__}."
        )
    return tuple(wrenches), {f"wrenches[{frame!r}]": value for frame, value in wrenches.items()}


class WrenchSlots:
    """Turns the option from `wrench_inputs` into a binding's arguments, and its `Wrenches`."""

    def __init__(self, constants: ModelConstants, frames: tuple[str, ...]) -> None:
        self._frames = select_frames(constants, frames).ids
        self.arguments: dict[str, Shape] = wrench_inputs(dict.fromkeys(frames, (6,)))[1]

    def gather(self, values: Sequence[Tensor]) -> Wrenches | None:
        return Wrenches(self._frames, join([x[None] for x in values], 0)) if values else None


def wrench_operation(algorithm: Callable[..., Any], third: str, check: Check | None = None) -> str:
    """Register an algorithm of `v`, a `third` vector of that size, and wrenches, by its name."""

    @wraps(algorithm)
    def binder(constants: ModelConstants, frames: tuple[str, ...]) -> Binding:
        slots, joint = WrenchSlots(constants, frames), (constants.nv,)
        return Binding(
            {"v": joint, third: joint, **slots.arguments},
            lambda data, v, x, *external: algorithm(data, v, x, slots.gather(external)),
            check,
        )

    return operation(binder)


def frame_operation(algorithm: Callable[..., Any], *vectors: str) -> str:
    """Register `algorithm(data, *vectors, frames, reference, *more)`, by its name."""

    @wraps(algorithm)
    def binder(constants: ModelConstants, frames: Frames, reference: str, *more: Any) -> Binding:
        chosen = select_frames(constants, frames, reference)
        return Binding(
            dict.fromkeys(vectors, (constants.nv,)),
            lambda data, *xs: chosen.shaped(algorithm(data, *xs, chosen.ids, reference, *more)),
        )

    return operation(binder)
