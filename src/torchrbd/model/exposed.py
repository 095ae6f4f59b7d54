"""The tensors through which a model shows its constants, watched for edits."""

import weakref
from collections.abc import Container, Mapping
from typing import Any

import torch
from numpy.typing import NDArray
from torch import Tensor

from torchrbd import torch_internals
from torchrbd.errors import ArgumentError
from torchrbd.model.constants import ModelConstants


class Exposed:
    """Copies of the parameters and limits of an `owner`, such as a model.

    Kernels hold these numbers as constants, so an edit of a copy cannot take effect. PyTorch has
    no read-only tensors; `check` reports the edit instead.
    """

    def __init__(self, owner: str, arrays: Mapping[str, NDArray[Any]]) -> None:
        self._owner, self._arrays = owner, arrays
        self.tensors = {name: self.copy(name) for name in self._arrays}
        self._shown: tuple[str, ...] = ()

    def __reduce__(self) -> tuple[Any, ...]:
        return Exposed, (self._owner, self._arrays)  # a copied tensor would look edited

    def show(self, name: str, replaced: Container[str]) -> Tensor:
        if not torch.compiler.is_compiling():
            self.check(replaced)
            self._shown += () if name in self._shown else (name,)
        return self.tensors[name]

    def check(self, replaced: Container[str]) -> None:
        """Raise if a constant that is in use was edited, and show its true value again."""
        for name in self._shown:
            if name not in replaced and self._is_edited(name):
                owner, self.tensors[name] = self._owner, self.copy(name)
                raise ArgumentError(
                    f"{owner}.{name} was changed in place, but a {owner} is immutable and has kept "
                    f"its own values. Change a copy, {owner}.{name}.clone(), and pass parameters "
                    f"to {owner}.replace()."
                )

    def _is_edited(self, name: str) -> bool:
        shown = self.tensors[name]
        with torch_internals.without_torch_function():  # to a tracer, this is no use of the tensor
            if shown.requires_grad or (edits := torch_internals.version_of(shown)):
                return True
            return edits is None and shown.numpy().tobytes() != self._arrays[name].tobytes()

    def copy(self, name: str) -> Tensor:
        """The true value, in a tensor that is not watched."""
        with torch.inference_mode(False):
            return torch.from_numpy(self._arrays[name].copy())


def exposed_of(constants: ModelConstants) -> Exposed:
    """A new model's copies, which `check_every_model` will find."""
    exposed = Exposed("model", constants.parameters | constants.limits)
    constants.cache.setdefault(Exposed, weakref.WeakSet()).add(exposed)
    return exposed


def check_every_model(constants: ModelConstants, replaced: Container[str]) -> None:
    """`Exposed.check` for compiled code, which knows only the model's constants."""
    for exposed in list(constants.cache.get(Exposed, ())):
        exposed.check(replaced)
