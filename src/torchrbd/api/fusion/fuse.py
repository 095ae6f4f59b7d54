"""The `fuse` decorator."""

import functools
import operator
import sys
import types
from collections.abc import Callable, Hashable
from typing import Any, NamedTuple, TypeVar, overload

import torch
from torch import Tensor
from torch.compiler import is_dynamo_compiling

from torchrbd import torch_internals
from torchrbd.api.backend import current_backend
from torchrbd.api.fusion.arguments import Arguments, Parser
from torchrbd.api.fusion.captures import Captures
from torchrbd.api.fusion.mapped import converter, vmapped
from torchrbd.api.fusion.traced import TracedProgram
from torchrbd.compiler.dispatch import can_fuse, dispatch, has_kernels, relaunch
from torchrbd.compiler.launch_cache import Launch
from torchrbd.compiler.listing import Listing
from torchrbd.errors import ArgumentTypeError, BackendWarning, TraceError, warn
from torchrbd.torch_modes import is_watched

F = TypeVar("F", bound=Callable[..., Any])

_TRACES_KEPT = 32
_TRACES_PER_STRUCTURE = 4
_TRACES_BEFORE_WARNING = 16


@overload
def fuse(function: F, in_dims: Any = 0) -> F: ...
@overload
def fuse(*, in_dims: Any = 0) -> Callable[[F], F]: ...
def fuse(function: Any = None, in_dims: Any = 0) -> Any:
    """Turn a function of one sample into one differentiable kernel, mapped like `torch.vmap`.

    The function may use torchrbd's functions and ordinary PyTorch operations, but cannot branch
    on a tensor's value. Arguments and results may be nested in tuples, lists and dicts.

    `in_dims` names the dimension to map, for all positional arguments or for each; None shares an
    argument among all samples, as keyword arguments are. A model may be an argument: its
    per-environment parameters are mapped. Other arguments are treated as captured.
    """
    if function is None:
        return functools.partial(fuse, in_dims=in_dims)
    if not callable(function):
        raise ArgumentTypeError(f"fuse takes a function, not {function!r}.")
    return FusedFunction(function, in_dims)


class FusedFunction:
    """What `fuse` returns. Pickles name this class, so it must stay here.

    Unlike a closure, it is copied along with the object whose method it wraps.
    """

    __wrapped__: Callable[..., Any]

    def __init__(self, function: Callable[..., Any], in_dims: Any) -> None:
        functools.update_wrapper(self, function, updated=())
        self.__in_dims, self.__fusion = in_dims, _Fusion(function)
        self.__parser = Parser(in_dims)

        @functools.wraps(function, updated=())
        def method(*args: Any, **kwargs: Any) -> Any:  # Dynamo takes methods for true functions
            return self(*args, **kwargs)

        self.__method = method

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if is_dynamo_compiling():
            arguments = Arguments(args, kwargs, self.__in_dims)
            # Dynamo then watches what the function captures, and Inductor fuses what it can.
            return vmapped(self.__wrapped__, arguments.structure, arguments.tensors)
        if not kwargs and (repeated := self.__fusion.repeat(args)) is not None:
            return repeated
        arguments = self.__parser.parse(args, kwargs)
        if not arguments.is_numpy:
            return self.__fusion.run(arguments, () if kwargs else args)
        with torch.no_grad():
            return torch_internals.tree_map_only(
                Tensor, lambda y: y.numpy(), self.__fusion.run(arguments)
            )

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        if instance is None:
            return self
        bind = functools.partial if is_dynamo_compiling() else types.MethodType
        return bind(self.__method, instance)

    def __reduce__(self) -> str | tuple[Any, ...]:
        name = getattr(self, "__qualname__", "")
        if getattr(sys.modules.get(self.__module__), name, None) is self:
            return name  # a decorated function: its name no longer leads to the original
        return FusedFunction, (self.__wrapped__, self.__in_dims)


def unfused(function: Callable[..., Any]) -> Callable[..., Any]:
    """The function of one sample behind a fused function or method."""
    if isinstance(function, types.MethodType):
        attribute = getattr(type(function.__self__), function.__name__, None)
        if isinstance(attribute, FusedFunction):
            return types.MethodType(attribute.__wrapped__, function.__self__)
    return function.__wrapped__ if isinstance(function, FusedFunction) else function


class _Call(NamedTuple):
    traced: TracedProgram
    launch: Launch
    like: Tensor | None
    """Has the dtype and the device for the captured tensors, if they need converting."""
    settings: tuple[Any, ...]


class _Fusion:
    """The traces of one function."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = function
        self._name = getattr(function, "__name__", type(function).__name__)
        self._traces: dict[Hashable, list[TracedProgram]] = {}
        self._trace_count = 0
        self._last: _Call | None = None

    def repeat(self, args: tuple[Any, ...]) -> Any:
        """The results of a call that is like the last one and has only tensors, or None."""
        if self._last is None:
            return None
        traced, launch, like, settings = self._last
        chosen = current_backend()
        if settings != (len(args), chosen, torch.is_grad_enabled(), torch.get_default_dtype()):
            return None
        if is_watched() or isinstance(outside := traced.captures.read(), str):
            return None
        tensors = (*args, *traced.captured(outside, like))
        results = launch.fits(*tensors) and relaunch(traced, launch, tensors, chosen)
        return traced.results.around(results) if results else None

    def run(self, arguments: Arguments, args: tuple[Any, ...] = ()) -> Any:
        """Check, trace if need be, and run. Given the call's `args`, it also prepares `repeat`."""
        self._last = None
        chosen = current_backend()
        if chosen == "torch" or not has_kernels(self._name, arguments.like.device, chosen):
            return self._unfused(arguments)
        traced, outside = self._find(arguments)
        traced.log.pass_on()
        if not can_fuse(traced, arguments.like, chosen):
            return self._unfused(arguments)
        real = None if arguments.has_real else traced.real_dtype(outside)
        results = dispatch(traced, tensors := traced.inputs(arguments, outside), chosen)
        is_bare = len(args) == len(arguments.tensors) and all(map(operator.is_, args, tensors))
        if is_bare and not traced.depends_on_modes and (launch := traced.launches.find(tensors)):
            is_converted = not all(
                map(operator.is_, traced.captured(outside), tensors[len(args) :])
            )
            like = args[0].detach().new_empty(0) if is_converted else None
            settings = len(args), chosen, torch.is_grad_enabled(), torch.get_default_dtype()
            self._last = _Call(traced, launch, like, settings)
        return traced.results.around(results, real)

    def _unfused(self, arguments: Arguments) -> Any:
        """Under `torch.vmap`. Each torchrbd call in it is a kernel of its own, where it can be."""
        function, structure = self._function, arguments.structure
        convert = converter(
            Captures(function, structure.objects()), structure, arguments.like, arguments.has_real
        )
        results = vmapped(function, structure, arguments.tensors, convert)
        return torch_internals.tree_map_only(
            Tensor, lambda y: y.clone(memory_format=torch.contiguous_format), results
        )

    def _find(self, arguments: Arguments) -> tuple[TracedProgram, list[Any]]:
        key = arguments.key, torch.is_grad_enabled(), torch.get_default_dtype()
        cause = "a shape or a plain argument"
        known = self._traces.get(key, [])
        for traced in known:
            if not isinstance(outside := traced.captures.read(), str):
                return traced, outside
            cause = outside.replace("__self__", "self")

        traced = TracedProgram(self._function, self._name, arguments)
        is_another_length = traced.listing and any(
            _differ_in_sizes(traced.listing, other.listing)
            for other, *_ in list(self._traces.values())[-_TRACES_PER_STRUCTURE:]
        )
        self._trace_count += not is_another_length
        if self._trace_count == _TRACES_BEFORE_WARNING and not is_another_length:
            message = (
                f"{self._name} is compiled again and again, because {cause} keeps changing. "
                "Pass what changes as a tensor argument."
            )
            warn(message, BackendWarning)
        recent = list(self._traces.items())[1 - _TRACES_KEPT :]
        self._traces = dict(recent) | {key: [traced, *known[: _TRACES_PER_STRUCTURE - 1]]}
        if isinstance(outside := traced.captures.read(), str):
            raise TraceError(f"{outside} changed while {self._name} was being traced.")
        return traced, outside


def _differ_in_sizes(first: Listing, second: Listing | None) -> bool:
    """Whether two traces share their kernel, as those of a scan at two lengths do."""
    if second is None or not first.has_sums():
        return False
    (code, sizes), (other_code, other_sizes) = first.identity(), second.identity()
    return code == other_code and sizes != other_sizes
