"""Trace code that is not ours, which may create tensors, capture them, or do the unsupported."""

import math
import traceback
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from torchrbd import torch_internals
from torchrbd.compiler.tracing.aten import name_of, record
from torchrbd.compiler.tracing.layers import NOT_ALWAYS_RANDOM
from torchrbd.compiler.tracing.lookups import get_item
from torchrbd.compiler.tracing.memory import LARGE
from torchrbd.compiler.tracing.scatter import assign, is_computed
from torchrbd.compiler.tracing.symbolic import Recording, Symbolic
from torchrbd.compiler.tracing.values import Unsupported, unprofiled
from torchrbd.errors import TraceError

_LIBRARIES = (Path(torch.__file__).parent, Path(__file__).parents[2])
_LEAVE_THE_TRACE = (
    "tolist",
    "numpy",
    "__array__",
    "__dlpack__",
    "data_ptr",
    "untyped_storage",
    "__deepcopy__",
)
_USE_AUTOGRAD = ("requires_grad_", "backward", "grad", "register_hook")
_ASK_ABOUT_AUTOGRAD = ("requires_grad", "grad_fn", "is_leaf", "retains_grad")
_CAUSES = {
    "data is not allocated": "it reads a tensor's memory; to build one, use torch.stack",
    "TorchScript": "TorchScript hides why it failed; call requires_grad_(False) on its "
    "parameters, or else fuse the code that it was scripted from",
}


class ForeignRecording(Recording):
    """Each floating-point tensor from outside becomes one more input, so that none is frozen.

    Small integer and boolean ones may be indices, so they stay constants; `constants` lists them.
    """

    def __init__(self, dtype: torch.dtype, inspect: Callable[[Tensor], None]) -> None:
        super().__init__(record, dtype, is_fused=True)
        self.captured: list[Tensor] = []
        self.constants: list[Tensor] = []
        self.question: str | None = None
        """Set if the function read `requires_grad` or the like, which is always off in a trace.

        It is the error's text for a later call that does want gradients.
        """
        self._inspect = inspect
        self._began_in_transform = torch_internals.is_in_transform()
        self._outside: list[tuple[Symbolic, Tensor]] = []
        self._stand_ins: dict[int, tuple[Tensor, Tensor]] = {}

    def next_input(self, shape: Sequence[int], dtype: torch.dtype, is_shared: bool) -> Symbolic:
        with self.paused():
            return self._watched(self.input(shape, dtype, is_shared))

    def _watched(self, x: Symbolic) -> Symbolic:
        self._outside.append((x, x.ids.clone()))
        return x

    def adopt(self, tensor: Tensor) -> Tensor:
        if isinstance(tensor, Symbolic):
            return tensor
        if id(tensor) not in self._stand_ins:
            if torch_internals.is_in_transform() and torch_internals.is_batched(tensor):
                raise Unsupported("it is inside torch.vmap; give it the whole batch instead")
            with self.paused():
                self._inspect(tensor)
                if tensor.is_complex():
                    raise Unsupported("a kernel has no complex numbers")
                if tensor.is_floating_point() or tensor.numel() > LARGE:
                    self.captured.append(tensor)
                    stand_in = self.next_input(tensor.shape, tensor.dtype, True)
                else:
                    self.constants.append(tensor)
                    stand_in = self._watched(self.constant(tensor))
            self._stand_ins[id(tensor)] = (tensor, stand_in)
        return self._stand_ins[id(tensor)][1]

    def adopt_mapped(self, tensor: Tensor) -> Tensor:
        """`adopt`, for a tensor that a `vmap` inside the function may have wrapped."""
        if not torch_internals.is_in_transform():
            return self.adopt(tensor)
        adopted: Tensor = torch_internals.beneath_vmap(self.adopt, 0, tensor)
        # A wrapper from an outer vmap looks the same.
        if self._began_in_transform and adopted is not tensor and not isinstance(adopted, Symbolic):
            raise Unsupported("under torch.func, pass what its own vmap maps as an argument")
        return adopted

    def fold(self, tensor: Tensor) -> None:
        """Take an outside tensor for a constant. The caller ensures that it never changes."""
        self._stand_ins[id(tensor)] = (tensor, self._watched(self.constant(tensor)))

    def has_unrolled_a_sequence(self) -> bool:
        """Whether it has taken apart some of the `sequences`, beyond their first and last rows."""
        rows = (
            (place // math.prod(self.shapes[k][1:]), self.shapes[k][0])
            for _, k, place in (x for x in self.graph.nodes if x[0] == "input")
            if k in self.sequences
        )
        return any(0 < row < length - 1 for row, length in rows)

    def constant(self, tensor: Tensor) -> Symbolic:
        return self.wrap(self.nodes(tensor.cpu()), tensor.dtype)

    @contextmanager
    def tracing(self) -> Iterator[None]:
        """Record all that PyTorch does on this thread."""
        dispatch = torch_internals.dispatch_mode(partial(_dispatch, self))
        try:
            with self.active(), Intercepting(partial(_check_call, self)), dispatch:
                yield
        except Unsupported as error:
            raise TraceError(
                _explain(traceback.extract_tb(error.__traceback__), error.operation, str(error))
            ) from None
        except RuntimeError as error:
            reason = next((text for sign, text in _CAUSES.items() if sign in str(error)), None)
            if reason is None:
                raise
            frames = traceback.extract_tb(error.__traceback__)
            raise TraceError(_explain(frames, "the call", reason)) from None
        if not all(torch.equal(x.ids, before) for x, before in self._outside):
            raise TraceError(
                "The function changes an argument or a captured tensor in place, which a kernel "
                "cannot. Change a clone and return it."
            )


class Intercepting(TorchFunctionMode):
    """Has every PyTorch function called by `run(function, args, kwargs)`."""

    def __init__(self, run: Callable[..., Any]) -> None:
        super().__init__()
        self._run = run

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        return self._run(func, args, kwargs or {})


def _check_call(recording: ForeignRecording, func: Any, args: Any, kwargs: Any) -> Any:
    args, kwargs = torch_internals.tree_map_only(Tensor, recording.adopt_mapped, (args, kwargs))
    name = getattr(func, "__name__", repr(func))
    is_assignment = name == "__set__"
    name = getattr(func.__self__, "__name__", name) if name in ("__get__", "__set__") else name
    try:
        if name in _ASK_ABOUT_AUTOGRAD and not is_assignment:
            _note_question(recording, name)
        elif name == "detach_" and isinstance(args[0], Symbolic):
            args[0].ids = recording.detached(args[0]).ids
        elif name in ("set_", "detach_") or (is_assignment and name == "data"):
            raise Unsupported("it gives a tensor other memory; use copy_, or a new variable")
        if name in _LEAVE_THE_TRACE:
            raise Unsupported("it takes a tensor's values out of PyTorch")
        if (
            name in _USE_AUTOGRAD
            or kwargs.get("requires_grad")
            or (torch_internals.is_in_transform() and not torch_internals.is_only_in_vmap())
        ):
            raise Unsupported(
                "autograd and torch.func work on a fused function, but not inside one"
            )
        if not torch_internals.is_forward_grad_enabled() and not torch.is_inference_mode_enabled():
            raise Unsupported(
                "it is inside an autograd.Function, whose backward a kernel would miss"
            )
        if name == "__getitem__":
            return get_item(args[0], args[1], partial(_is_computed_index, recording))
        return assign(recording, *args) if name == "__setitem__" else func(*args, **kwargs)
    except Unsupported as error:
        error.operation = name
        raise


def _is_computed_index(recording: ForeignRecording, x: Any) -> bool:
    if not isinstance(x, Tensor) or x.dtype not in (torch.int32, torch.int64):
        return False
    with recording.paused():
        is_mapped = torch_internals.is_only_in_vmap() and torch_internals.is_batched(x)
        return is_mapped or is_computed(recording, x)


def _note_question(recording: ForeignRecording, name: str) -> None:
    frames = traceback.extract_stack(limit=40)[:-3]  # less the frames of the mode
    if not Path(frames[-1].filename).is_relative_to(_LIBRARIES[1]):
        reason = "a kernel has no autograd graph inside, to ask about or to put hooks on"
        recording.question = _explain(frames, name, reason)


def _dispatch(recording: ForeignRecording, func: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    if (
        torch.Tag.nondeterministic_seeded in func.tags
        and name_of(func)[0].rstrip("_") not in NOT_ALWAYS_RANDOM
    ):
        raise Unsupported(
            "it is random; draw the numbers outside and pass them in, or call a network's eval()"
        )
    with torch_internals.without_torch_function(), unprofiled():
        if func is torch.ops.aten.lift_fresh.default:
            return recording.constant(args[0])
        if not any(isinstance(x, Tensor) for x in torch_internals.tree_leaves((args, kwargs))):
            made = func(
                *args, **kwargs | {"device": torch.device("cpu")} if "device" in kwargs else kwargs
            )
            is_empty = "empty" in name_of(func)[0]
            return torch_internals.tree_map_only(
                Tensor, lambda x: recording.constant(x.zero_() if is_empty else x), made
            )
        args, kwargs = torch_internals.tree_map_only(Tensor, recording.adopt, (args, kwargs))
        if any(
            isinstance(x, Tensor) and x.requires_grad for x in torch_internals.tree_leaves(args)
        ):
            raise Unsupported("autograd works on a fused function, but not inside one")
        result = record(recording, func, args, kwargs)
        if recording.stops_gradients() and not torch_internals.schema_of(func).is_mutable:
            return torch_internals.tree_map_only(Symbolic, recording.detached, result)
        return result


def _explain(frames: Sequence[traceback.FrameSummary], operation: str, reason: str) -> str:
    theirs = [
        f
        for f in frames
        if not any(map(Path(f.filename).is_relative_to, _LIBRARIES))
        and "contextlib" not in f.filename
    ]
    place = f" at {theirs[-1].filename}, line {theirs[-1].lineno}" if theirs else ""
    source = f"\n    {theirs[-1].line}" if theirs and theirs[-1].line else ""
    return f"Cannot fuse {operation}{place}: {reason}.{source}"
