"""The tensors through which a model shows its constants, watched for edits."""

import weakref
from collections.abc import Container

import torch
from torch import Tensor

from torchrbd import torch_internals
from torchrbd.errors import ArgumentError
from torchrbd.model.constants import ModelConstants


class Exposed:
    """Copies of a model's parameters and limits.

    Kernels hold these numbers as constants, so an edit of a copy cannot take effect. PyTorch has
    no read-only tensors; `check` reports the edit instead.
    """

    def __init__(self, constants: ModelConstants) -> None:
        self._arrays = constants.parameters | constants.limits
        self.tensors = {name: self._copy(name) for name in self._arrays}
        self._shown: tuple[str, ...] = ()
        constants.cache.setdefault(Exposed, weakref.WeakSet()).add(self)

    def show(self, name: str, replaced: Container[str]) -> Tensor:
        if not torch.compiler.is_compiling():
            self.check(replaced)
            self._shown += () if name in self._shown else (name,)
        return self.tensors[name]

    def check(self, replaced: Container[str]) -> None:
        """Raise if a constant that is in use was edited, and show its true value again."""
        for name in self._shown:
            if name not in replaced and self._is_edited(name):
                self.tensors[name] = self._copy(name)
                raise ArgumentError(
                    f"model.{name} was changed in place, but a model is immutable and has kept its "
                    f"own values. Change a copy, model.{name}.clone(), and pass parameters to "
                    "model.replace()."
                )

    def _is_edited(self, name: str) -> bool:
        shown = self.tensors[name]
        with torch_internals.without_torch_function():  # to a tracer, this is no use of the tensor
            if shown.requires_grad or (edits := torch_internals.version_of(shown)):
                return True
            return edits is None and shown.numpy().tobytes() != self._arrays[name].tobytes()

    def _copy(self, name: str) -> Tensor:
        with torch.inference_mode(False):
            return torch.from_numpy(self._arrays[name].copy())


def check_every_model(constants: ModelConstants, replaced: Container[str]) -> None:
    """`Exposed.check` for compiled code, which knows only the model's constants."""
    for exposed in list(constants.cache.get(Exposed, ())):
        exposed.check(replaced)
