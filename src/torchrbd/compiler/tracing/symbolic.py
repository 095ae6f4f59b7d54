"""A tensor whose elements are graph nodes.

It wraps an int64 tensor of node numbers. PyTorch itself performs every view, index and
concatenation on those; only arithmetic needs a rule.
"""

import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from torchrbd import torch_internals
from torchrbd.compiler.graph import Graph
from torchrbd.compiler.tracing.values import Nodes, Unsupported, each

_thread = threading.local()


class Recording:
    """One trace: its graph, and the dtype that all its real tensors claim to have."""

    def __init__(self, dtype: torch.dtype = torch.float64) -> None:
        self.graph, self.dtype = Graph(), dtype

    def wrap(self, nodes: Any, dtype: torch.dtype | None = None) -> "Symbolic":
        ids = (
            nodes
            if isinstance(nodes, Tensor)
            else torch.from_numpy(np.array(nodes, np.int64, order="C"))
        )
        return Symbolic(
            self, ids, self.dtype if dtype is None or dtype.is_floating_point else dtype
        )

    def input(
        self, argument: int, shape: Sequence[int], dtype: torch.dtype | None = None
    ) -> "Symbolic":
        return self.wrap(np.reshape(self.graph.inputs(argument, tuple(shape)), shape), dtype)

    @contextmanager
    def active(self) -> Iterator[None]:
        """Let programs that this thread calls join this trace."""
        _thread.recording = self
        try:
            yield
        finally:
            del _thread.recording

    @contextmanager
    def paused(self) -> Iterator[None]:
        """Let the tracer itself use PyTorch, unseen by the modes that record."""
        with torch_internals.without_torch_function(), torch_internals.without_dispatch_modes():
            yield

    def adopt(self, tensor: Tensor) -> Tensor:
        """What stands for an ordinary tensor in this trace: here, its values as constants."""
        return tensor

    def detached(self, x: "Symbolic") -> "Symbolic":
        with self.paused():
            return self.wrap(each(partial(self.graph.apply, "detach"), self.nodes(x)), x.dtype)

    def nodes(self, value: Any) -> Nodes:
        """The nodes of a symbolic tensor; anything else becomes constants."""
        if isinstance(value, Symbolic):
            if value.recording is not self:
                raise Unsupported("one of its tensors was kept from an earlier trace")
            return value.ids.numpy()
        return each(
            self.graph.const, np.asarray(value.detach() if isinstance(value, Tensor) else value)
        )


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
        from torchrbd.compiler.tracing.dispatch import record  # it makes these tensors in turn

        kwargs = kwargs or {}
        first = next(x for x in _leaves((*args, *kwargs.values())) if isinstance(x, Symbolic))
        return record(first.recording, func, args, kwargs)

    def __repr__(self) -> str:  # type: ignore[override]
        return f"<tensor of shape {tuple(self.shape)} being traced>"


def _leaves(values: Sequence[Any]) -> list[Any]:
    return [x for value in values for x in (value if isinstance(value, list | tuple) else [value])]
