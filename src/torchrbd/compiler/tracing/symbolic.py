"""A tensor whose elements are graph nodes.

It wraps an int64 tensor of ids: node numbers, or places in memory. PyTorch itself performs every
view, index and concatenation on those; only arithmetic needs a rule.
"""

import math
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from functools import partial
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from torchrbd import torch_internals
from torchrbd.compiler.graph import Graph
from torchrbd.compiler.listing import Extent, Shape
from torchrbd.compiler.tracing.memory import Memory, Window
from torchrbd.compiler.tracing.reductions import with_gradient_of
from torchrbd.compiler.tracing.values import Nodes, Unsupported, each
from torchrbd.errors import BackendError

_thread = threading.local()


class Recording:
    """One trace: its graph, and the dtype that all its real tensors claim to have.

    `record(recording, operation, args, kwargs)` runs an ATen operation on its tensors.
    """

    def __init__(
        self, record: Callable[..., Any], dtype: torch.dtype = torch.float64, is_fused: bool = False
    ) -> None:
        self.graph, self.record, self.dtype = Graph(is_fused), record, dtype
        self.began_with_gradients, self.has_ended = torch.is_grad_enabled(), False
        self.memory, self.writes = Memory(self.graph), list[bytes]()
        self.exact_integers = 2 / torch.finfo(dtype).eps
        """Integers are floats in a kernel, and those from here on may have been rounded."""
        self.has_inexact_integers = False
        """Whether some integer is NaN where rounding has made it meaningless."""
        self.casts: set[int] = set()
        """Integers that come straight from a real number, and so are exact at any size."""
        self.sequences: set[int] = set()
        """The arguments from which the `xs` of a scan come, row by row."""
        self.shapes: list[Shape] = []
        """Those of all arguments."""
        self._shared: set[int] = set()
        self._aliases: dict[int, list[Nodes]] = {}
        """By address, the storages that stand for one memory, each with gradients of its own."""

    def stops_gradients(self) -> bool:
        """Whether the traced code itself has switched them off."""
        return self.began_with_gradients and not torch.is_grad_enabled()

    def wrap(self, nodes: Any, dtype: torch.dtype | None = None) -> "Symbolic":
        ids = (
            nodes
            if isinstance(nodes, Tensor)
            else torch.from_numpy(np.array(nodes, np.int64, order="C"))
        )
        return Symbolic(
            self, ids, self.dtype if dtype is None or dtype.is_floating_point else dtype
        )

    def input(self, shape: Sequence[int], dtype: torch.dtype, is_shared: bool) -> "Symbolic":
        """The next argument, which may turn out to be a table."""
        array = self.graph.array(len(self.shapes), Extent(math.prod(shape)))
        row = math.prod(shape[1:]) if len(self.shapes) in self.sequences else 0
        self.shapes.append(tuple(shape))
        self._shared |= {array} if is_shared else set()
        return self.wrap(self.memory.view(array, shape, row), dtype)

    def is_shared(self, window: Window) -> bool:
        """Whether all samples read the same numbers there."""
        op, array, *_ = self.graph.nodes[window.array]
        return (array if op == "detach" else window.array) in self._shared

    @contextmanager
    def active(self) -> Iterator[None]:
        """Let programs that this thread calls join this trace."""
        outer, _thread.recording = active_recording(), self
        try:
            yield
        finally:
            _thread.recording, self.has_ended = outer, True

    def recorded(self) -> AbstractContextManager[Any]:
        """For torchrbd's own calls of PyTorch on symbolic tensors.

        Without a mode, some releases import DTensor and SymPy, which takes half a second, and
        would pass for the user's code.
        """

        def run(func: Any, args: Any, kwargs: dict[str, Any]) -> Any:
            is_traced = any(isinstance(x, Symbolic) for x in _leaves((*args, *kwargs.values())))
            return self.record(self, func, args, kwargs) if is_traced else func(*args, **kwargs)

        mode: AbstractContextManager[Any] = torch_internals.dispatch_mode(run)
        return mode

    @contextmanager
    def paused(self) -> Iterator[None]:
        """Let the tracer itself use PyTorch, unseen by the modes that record."""
        with torch_internals.without_torch_function(), torch_internals.without_dispatch_modes():
            yield

    def adopt(self, tensor: Tensor) -> Tensor:
        """What stands for an ordinary tensor in this trace: here, its values as constants."""
        return tensor

    def as_results(self, tensors: Sequence["Symbolic"]) -> Sequence["Symbolic"]:
        """What a whole program or loop gives, in the present grad mode."""
        return [*map(self.detached, tensors)] if self.stops_gradients() else tensors

    def detached(self, x: "Symbolic") -> "Symbolic":
        """As in PyTorch, it shares its values with `x`, also after either is written to."""
        with self.paused():
            own, copy = _storage_of(x.ids), _storage_of(x.ids).copy()
            ids = torch.from_numpy(copy).as_strided(x.shape, x.ids.stride(), x.ids.storage_offset())
            ids.numpy()[...] = self.memory.detached(self.ids(x))
            group = self._aliases.setdefault(own.ctypes.data, [own])
            group.append(copy)
            self._aliases[copy.ctypes.data] = group
            return Symbolic(self, ids, x.dtype)

    def write(self, target: "Symbolic", ids: Tensor) -> None:
        """Store nodes in place. Where autograd sees no write, old gradients go with new values."""
        own = _storage_of(target.ids)
        group = self._aliases.get(own.ctypes.data, ())
        others = [x for x in group if x.ctypes.data != own.ctypes.data]
        before = own.copy() if others or self.stops_gradients() else None
        target.ids.copy_(ids.clone())
        self.writes.append(self.memory.places(ids.numpy()).tobytes())
        if before is not None:
            changed = own != before

            def unseen(*pair: Nodes) -> Nodes:
                return each(partial(with_gradient_of, self.graph), *map(self.memory.nodes, pair))

            for storage in others:
                storage[changed] = unseen(own[changed], storage[changed])
            if self.stops_gradients():
                own[changed] = unseen(own[changed], before[changed])

    def nodes(self, value: Any) -> Nodes:
        """The nodes of a symbolic tensor; anything else becomes constants."""
        return self.memory.nodes(self.ids(value))

    def known_values(self, ids: Nodes) -> NDArray[np.float64] | None:
        """The numbers, if all are constants."""
        if ids.size and ids.max() >= len(self.graph.values):
            return None
        values = [self.graph.values[node] for node in ids.ravel().tolist()]
        return None if None in values else np.array(values, float).reshape(ids.shape)

    def ids(self, value: Any) -> Nodes:
        """Like `nodes`, but what is in memory stays there."""
        if isinstance(value, Symbolic):
            if value.recording is not self:
                raise Unsupported("one of its tensors was kept from an earlier trace")
            return value.ids.numpy()
        return each(
            self.graph.const, np.asarray(value.detach() if isinstance(value, Tensor) else value)
        )


def _storage_of(ids: Tensor) -> Nodes:
    return ids.as_strided((ids.untyped_storage().nbytes() // ids.itemsize,), (1,), 0).numpy()


def active_recording() -> Recording | None:
    return getattr(_thread, "recording", None)


class Symbolic(Tensor):
    """A tensor without values: `ids` holds the node of each element in `recording.graph`."""

    recording: Recording
    ids: Tensor

    @staticmethod
    def __new__(cls, recording: Recording, ids: Tensor, dtype: torch.dtype) -> "Symbolic":
        self: Symbolic = torch_internals.make_wrapper_subclass(
            cls, ids.shape, ids.stride(), ids.storage_offset(), dtype=dtype, device=ids.device
        )
        self.recording, self.ids = recording, ids
        return self

    @classmethod
    def __torch_dispatch__(cls, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:  # type: ignore[override]
        kwargs = kwargs or {}
        first = next(x for x in _leaves((*args, *kwargs.values())) if isinstance(x, Symbolic))
        if first.recording.has_ended:
            raise BackendError(
                "This tensor has no values: it was made while a fused function was traced, and "
                "kept by something such as functools.cache. Fill that cache before you fuse."
            )
        return first.recording.record(first.recording, func, args, kwargs)

    def __repr__(self) -> str:  # type: ignore[override]
        return f"<tensor of shape {tuple(self.shape)} being traced>"


def _leaves(values: Sequence[Any]) -> list[Any]:
    return [x for value in values for x in (value if isinstance(value, list | tuple) else [value])]
