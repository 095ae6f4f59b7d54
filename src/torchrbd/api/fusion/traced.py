"""One trace of a user's function, for one structure of arguments."""

import math
from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any

import torch
from torch import Tensor

from torchrbd import torch_internals
from torchrbd.api.backend import backend
from torchrbd.api.fusion.arguments import Arguments
from torchrbd.api.fusion.call_log import CallLog
from torchrbd.api.fusion.captures import Captures
from torchrbd.api.fusion.mapped import call_on_sample, converter, per_environment_check
from torchrbd.api.fusion.results import Results
from torchrbd.compiler.graph import MAX_FUSED_OPERATIONS, GraphTooLarge
from torchrbd.compiler.listing import Listing, Shape
from torchrbd.compiler.program import Program
from torchrbd.compiler.progress import Progress
from torchrbd.compiler.signature import Signature
from torchrbd.compiler.tracing.foreign import ForeignRecording
from torchrbd.compiler.tracing.symbolic import active_recording
from torchrbd.compiler.tracing.trace import finish
from torchrbd.compiler.verification import SAMPLES, random_examples
from torchrbd.errors import TraceError
from torchrbd.isolation import without_modes
from torchrbd.torch_modes import is_plain, is_tracked


class TracedProgram(Program):
    """Its inputs are the tensor arguments, then the captured tensors."""

    too_large = (
        f"it needs more than {MAX_FUSED_OPERATIONS:,} operations per sample; write its loops "
        "with rbd.scan"
    )

    def __init__(self, function: Callable[..., Any], name: str, arguments: Arguments) -> None:
        self._function, self._structure = function, arguments.structure
        objects = self._structure.objects()
        before, self.log = Captures(function, objects), CallLog()
        recording = ForeignRecording(arguments.like.dtype, per_environment_check(before))
        undo, progress = before.undo_later(), Progress(name)
        try:
            with (
                progress.of("tracing {}"),
                without_modes(),
                torch.set_grad_enabled(recording.began_with_gradients),
            ):
                self._listing: Listing | None = self._trace(recording)
                # Only now is it known which arguments have a row for each step of a scan.
                if recording.has_unrolled_a_sequence():
                    sequences = recording.sequences
                    recording = ForeignRecording(recording.dtype, per_environment_check(before))
                    recording.sequences = sequences
                    self._listing = self._trace(recording)
        except GraphTooLarge:
            self._listing = None
        finally:
            # Again, since running the function may itself have changed what it captures.
            self.captures = Captures(function, objects, self.log)
            if leaked := self.captures.holds_traced_values():
                undo()
        if leaked:
            raise TraceError(
                f"{name} stores a tensor outside itself, in an attribute, a container or a "
                "variable, which a kernel cannot. Return the tensor, and store it afterwards."
            )
        self._places = [self.captures.place_of(x) for x in recording.captured]
        for x in recording.constants:
            self.captures.freeze(x)

        inputs = self._structure.inputs
        signature = Signature(
            [*(given.name for given in inputs), *["a captured tensor"] * len(self._places)],
            [*(given.shape for given in inputs), *(tuple(x.shape) for x in recording.captured)],
        )
        self._is_new, self._samples = True, list[Tensor]()
        self._question = recording.question
        super().__init__(name, signature)
        self.progress = progress

    def inputs(self, arguments: Arguments, outside: list[Any]) -> list[Tensor]:
        """The program's inputs, from a call's arguments and the result of `captures.read`."""
        like = arguments.like
        tensors = [x if x.is_floating_point() else x.to(like.dtype) for x in arguments.tensors]
        tensors += self.captured(outside, like)
        if self._is_new:
            self._is_new = False
            self._remember(tensors)
        if self._question and isinstance(outer := active_recording(), ForeignRecording):
            outer.question = self._question
        elif self._question and is_tracked(tensors):
            raise TraceError(self._question)
        if self.log.asks_for_modes and _is_in_a_hidden_mode(like):
            raise TraceError(
                f"{self.name} asks whether inference mode or autocast is on, but both are off "
                "while it is traced. Ask outside, and pass the answer in."
            )
        return tensors

    def captured(self, outside: list[Any], like: Tensor | None = None) -> list[Tensor]:
        """The captured tensors, as they are, or with the device and the dtype of `like`."""
        found = map(outside.__getitem__, self._places)
        return [*found] if like is None else [x.to(like.device, like.dtype) for x in found]

    @property
    def depends_on_modes(self) -> bool:
        """Whether `inputs` may refuse a call for more than its tensors."""
        return bool(self._question or self.log.asks_for_modes)

    def real_dtype(self, outside: list[Any]) -> torch.dtype:
        """What PyTorch would give where no argument is real."""
        dtypes = [outside[place].dtype for place in self._places]
        real = [dtype for dtype in dtypes if dtype.is_floating_point]
        return reduce(torch.promote_types, real) if real else torch.get_default_dtype()

    def _trace(self, recording: ForeignRecording) -> Listing:
        args, kwargs = self._structure.rebuild(
            recording.next_input(given.shape, given.dtype or recording.dtype, not given.mapped)
            for given in self._structure.inputs
        )
        for constant in self._structure.model_constants():
            recording.fold(constant)
        with recording.tracing(), self.log.logging():
            returned = self._function(*args, **kwargs)
        self.results = Results(recording, returned)
        return finish(recording, list(map(recording.adopt, torch_internals.tree_leaves(returned))))

    def build(self) -> Listing:
        if self._listing is None:
            raise GraphTooLarge
        return self._listing

    def reference(self, *tensors: Tensor) -> list[Tensor]:
        signature, outside = self.signature, self.captures.read()
        if isinstance(outside, str):
            raise TraceError(
                f"{outside} changed between a fused function's call and its backward pass."
            )
        batch, count = signature.check(tensors), len(self._structure.inputs)
        convert = converter(self.captures, self._structure, tensors[0])
        dtypes = [given.dtype for given in self._structure.inputs]
        for x in map(outside.__getitem__, self._places):
            dtypes.append(None if x.is_floating_point() else x.dtype)
        rows, dims = [], list[int | None]()
        for x, shape, dtype in zip(tensors, signature.shapes, dtypes, strict=True):
            # A table that is not mapped gets one gradient, and not one for each sample.
            dims.append(None if batch and x.dim() == len(shape) else 0)
            if dims[-1] is not None:
                x = x.expand((*batch, *shape)).reshape(math.prod(batch), *shape)
            rows.append(x.to(dtype or x.dtype))

        def one_sample(*sample: Tensor) -> Any:
            given = {
                id(outside[place]): x for place, x in zip(self._places, sample[count:], strict=True)
            }
            swap = lambda x: given[id(x)] if id(x) in given else convert(x)  # noqa: E731
            anchor = sample[dims.index(0)]
            return call_on_sample(self._function, self._structure, swap, anchor, sample[:count])

        with backend("auto"):  # each torchrbd call in it is still a kernel
            results = torch.vmap(one_sample, tuple(dims))(*rows)
        return [
            y.to(tensors[0].dtype).reshape((*batch, *y.shape[1:]))
            for y in torch_internals.tree_leaves(results)
        ]

    def _remember(self, tensors: Sequence[Tensor]) -> None:
        """Keep a few real samples: only the caller knows which inputs make sense."""
        if is_plain(tensors) and all(x.numel() for x in tensors):
            self._samples = list(map(_first_rows, tensors, self.signature.shapes))

    def examples(self) -> list[Tensor]:
        return self._samples or random_examples(self.signature.shapes)


def _is_in_a_hidden_mode(like: Tensor) -> bool:
    return torch.is_inference_mode_enabled() or torch.is_autocast_enabled(like.device.type)


def _first_rows(x: Tensor, shape: Shape) -> Tensor:
    rows = (x[:SAMPLES] if x.dim() > len(shape) else x[None]).detach().cpu()
    if len(rows) == 1:
        return rows.clone().expand(SAMPLES, *shape)
    return torch.stack([rows[k % len(rows)] for k in range(SAMPLES)])
