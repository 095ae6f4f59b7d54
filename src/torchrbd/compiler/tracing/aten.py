"""Run an ATen operation on symbolic tensors: find its rule, and give its result a dtype."""

import inspect
import math
from collections.abc import Mapping, Sequence
from functools import cache, partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from torchrbd import torch_internals
from torchrbd.compiler.graph import ZERO
from torchrbd.compiler.tracing import composites, elementwise, long_axes, lookups, products
from torchrbd.compiler.tracing.division import DIVISION
from torchrbd.compiler.tracing.linalg import LINEAR_ALGEBRA
from torchrbd.compiler.tracing.reductions import REDUCTIONS
from torchrbd.compiler.tracing.special import SPECIAL
from torchrbd.compiler.tracing.symbolic import Recording, Symbolic
from torchrbd.compiler.tracing.values import NARROW, NO_OVERFLOW, Rule, Unsupported, each
from torchrbd.isolation import isolated

_ELEMENTWISE = elementwise.ARITHMETIC | elementwise.REAL | elementwise.LOGICAL | DIVISION | SPECIAL
_STRUCTURED = REDUCTIONS | LINEAR_ALGEBRA
_MOVES = frozenset(
    """alias as_strided block_diag cat clone diag_embed diagonal diagonal_copy expand flip gather
    index index_copy index_put index_select lift_fresh lift_fresh_copy permute repeat roll select
    slice split split_with_sizes squeeze stack t transpose tril triu unbind unfold unsqueeze view
    unsafe_split unsafe_split_with_sizes reflection_pad1d replication_pad1d rot90
    _reshape_alias _unsafe_view""".split()  # noqa: SIM905
)
_FILLS = {"zeros": 0.0, "ones": 1.0, "empty": 0.0, "full": None}
_INTEGERS = NARROW | {torch.int32, torch.int64}
_OVERFLOWING = ("add", "sub", "rsub", "mul", "neg", "addcmul", "pow")
_NEED_EXACT_INTEGERS = ("add", "sub", "rsub", *DIVISION)
_WIDENING = ("sum", "prod", "cumsum", "cumprod", "trace")
_INDEX_ARGUMENTS = ("index", "indices")


def name_of(func: Any) -> tuple[str, str]:
    """An ATen operation's name and overload, such as `("add", "Tensor")`."""
    name, _, overload = func.__name__.partition(".")
    return name, overload


def record(recording: Recording, func: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    """Run one ATen operation symbolically."""
    name, overload = name_of(func)
    if "out" in kwargs:
        raise Unsupported("out= has no rule")
    if not name.endswith("_") or name.startswith("__"):
        return _functional(recording, name, func, args, kwargs)
    target = args[0]
    if not isinstance(target, Symbolic):
        raise Unsupported("it writes a traced value into a constant tensor")
    if torch.Tag.inplace_view in func.tags:
        func(target.ids, *args[1:], **kwargs)
        with torch_internals.without_dispatch():
            return func(*args, **kwargs)
    if name in ("copy_", "fill_", "zero_"):
        value = _convert(recording, args[1] if len(args) > 1 else 0.0, target.dtype)
    else:
        packet = getattr(torch.ops.aten, name[:-1], None)
        value = _functional(recording, name[:-1], getattr(packet, overload, func), args, kwargs)
        if not torch.can_cast(value.dtype, target.dtype):
            raise Unsupported(f"its {value.dtype} result cannot be stored in a {target.dtype}")
    recording.write(target, value.ids)
    return target


def _functional(
    r: Recording, name: str, func: Any, args: Sequence[Any], kwargs: dict[str, Any]
) -> Any:
    if name == "detach":
        return r.detached(args[0])
    may_loop = r.memory.is_used or name == "index_select"  # which makes the first table, if need be
    if may_loop and (result := _in_memory(r, name, func, args, kwargs)) is not None:
        return result
    if (result := composites.expand(r, name, func, args, kwargs)) is not NotImplemented:
        return result
    if name == "div" and "rounding_mode" in kwargs:
        name, kwargs = f"{mode}_divide" if (mode := kwargs["rounding_mode"]) else name, {}
    if name in _MOVES:
        return _move(r, func, args, kwargs)
    if name in elementwise.ON_BOOLEANS and _kind(r, args) == torch.bool:
        name = elementwise.ON_BOOLEANS[name]
    if name == "masked_fill" and not args[0].is_floating_point():
        args = (*args[:2], _convert(r, args[2], args[0].dtype))
    if name in _ELEMENTWISE:
        return _laid_out_like(_elementwise(r, name, args, kwargs), args)
    if name in _STRUCTURED and name_of(func)[1] != "other":
        return _structured(r, name, func, args, kwargs)
    if name == "_to_copy":
        return _laid_out_like(
            _convert(r, args[0], kwargs.get("dtype") or args[0].dtype), args, kwargs
        )
    if name == "constant_pad_nd":
        padding = _convert(r, args[2] if args[2:] else 0, args[0].dtype)
        return r.wrap(func(args[0].ids, args[1], int(padding.ids)), args[0].dtype)
    if (fill := name.removeprefix("new_").removesuffix("_like")) in _FILLS:
        shape = args[1] if name.startswith("new_") else args[0].shape
        value = np.full(shape, args[-1] if _FILLS[fill] is None else _FILLS[fill])
        filled = _convert(r, value, kwargs.get("dtype") or args[0].dtype)
        return filled if name.startswith("new_") else _laid_out_like(filled, args[:1], kwargs)
    if name == "_local_scalar_dense":
        return _known_values(
            args[0], "its value decides a branch or becomes a Python number"
        ).item()
    with r.recorded():
        if (result := func.decompose(*args, **kwargs)) is NotImplemented:
            raise Unsupported("it has no rule")
    return result


def _in_memory(
    r: Recording, name: str, func: Any, args: Sequence[Any], kwargs: dict[str, Any]
) -> Tensor | None:
    """The result of an operation that needs a look-up or a loop."""
    result: Tensor | None
    with r.recorded():
        if rule := lookups.rule_for(r, name, args):
            result = rule(r, *args, **kwargs)
        elif (result := products.looped(r, name, args, kwargs)) is None:
            run = lambda *others: _functional(r, name, func, others, kwargs)  # noqa: E731
            result = long_axes.looped(r, name, func, args, kwargs, run)
    if result is None:
        return None
    packed = r.wrap(r.ids(result), result.dtype)
    return _laid_out_like(packed, args, kwargs) if long_axes.is_pointwise(name, func) else packed


def _elementwise(r: Recording, name: str, args: Sequence[Any], kwargs: dict[str, Any]) -> Symbolic:
    rule = _ELEMENTWISE[name]
    _check_keywords(rule, kwargs)
    options = {
        k: v if v is None or isinstance(v, str) else r.graph.const(v) for k, v in kwargs.items()
    }
    if name.startswith("clamp") and not _clamp_passes_gradients_on_a_bound():
        options["tie"] = "both" if any(isinstance(x, Tensor) for x in args[1:]) else "bound"
    # Only clamp leaves operands out, and only its lower bound can precede a given one.
    operands = [
        r.nodes(-np.inf if value is None else value) for value in _without_trailing_none(args)
    ]
    dtype = torch.bool if name in elementwise.LOGICAL else _kind(r, args)
    if name in _OVERFLOWING and dtype in _INTEGERS and any(map(_is_narrow, args)):
        raise Unsupported(NO_OVERFLOW)
    nodes = each(partial(rule, r.graph, **options), *operands)
    if dtype in _INTEGERS and name in _NEED_EXACT_INTEGERS:
        nodes = each(partial(_unless_inexact, r, name), nodes, *operands)
    return r.wrap(nodes, None if name in elementwise.REAL or name in SPECIAL else dtype)


def _unless_inexact(r: Recording, name: str, result: int, a: int, b: int) -> int:
    """NaN where a small integer comes from a large one, which may have been rounded."""
    g, limit = r.graph, r.graph.const(r.exact_integers)
    is_small = (abs(x) < 2**16 for x in map(g.values.__getitem__, (a, b)) if x is not None)
    if g.values[result] is not None or (name not in DIVISION and any(is_small)):
        return result
    r.has_inexact_integers = True
    large, was_large, other = (g.apply("le", limit, g.apply("abs", x)) for x in (result, a, b))
    is_lost = g.select(large, ZERO, was_large if name in DIVISION else g.add(was_large, other))
    return g.select(is_lost, g.const(math.nan), result)


@cache
def _clamp_passes_gradients_on_a_bound() -> bool:
    """It does in torch 2.13, and does not in 2.16."""
    zero = partial(torch.zeros, (), requires_grad=True)
    return isolated(lambda: bool(torch.autograd.grad((x := zero()).clamp(0), x)[0]))


def _laid_out_like(x: Symbolic, args: Sequence[Any], kwargs: Mapping[str, Any] = {}) -> Symbolic:
    """PyTorch orders a result's strides like its operands', which decides if `reshape` copies."""
    operands = [y.ids for y in args if isinstance(y, Symbolic)][:3]
    is_packed = kwargs.get("memory_format") == torch.contiguous_format
    if is_packed or all(y.is_contiguous() for y in operands):
        return x
    like = (torch.neg, torch.add, torch.addcmul)[len(operands) - 1](*operands)
    return Symbolic(x.recording, like.copy_(x.ids), x.dtype) if like.shape == x.shape else x


def _without_trailing_none(args: Sequence[Any]) -> Sequence[Any]:
    return args[:-1] if args[-1] is None else args


def _structured(
    r: Recording, name: str, func: Any, args: Sequence[Any], kwargs: dict[str, Any]
) -> Any:
    rule, options = _STRUCTURED[name], {k: v for k, v in kwargs.items() if k != "dtype"}
    _check_keywords(rule, options)
    wanted = kwargs.get("dtype")
    if wanted is not None and not wanted.is_floating_point:  # the cast comes before the reduction
        args = (_convert(r, args[0], wanted), *args[1:])
        if _is_narrow(args[0]):
            raise Unsupported(NO_OVERFLOW)
    operands = [
        _index(x).numpy() if is_index else r.nodes(x) if isinstance(x, Tensor) else x
        for x, is_index in zip(args, _index_flags(func), strict=False)
    ]
    result = rule(r.graph, *operands, **options)
    dtype = wanted or _kind(r, [x for x in args if isinstance(x, Tensor)])
    if name in ("any", "all"):
        dtype = torch.bool
    elif wanted == torch.bool or (name == "index_add" and args[0].dtype == torch.bool):
        return _convert(r, r.wrap(result), torch.bool)
    elif not wanted and dtype in (torch.bool, torch.int32) and name in _WIDENING:
        dtype = torch.int64
    if isinstance(result, tuple):
        return tuple(r.wrap(part, dtype) for part in result)
    return None if result is None else r.wrap(result, dtype)


def _move(r: Recording, func: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    data: list[Tensor] = []

    def unwrap(value: Any, is_index: bool) -> Any:
        if isinstance(value, list | tuple):
            return [unwrap(item, is_index) for item in value]
        if not isinstance(value, Tensor):
            return value
        if is_index:
            return _index(value)
        data.append(value)
        return (
            value.ids
            if isinstance(value, Symbolic) and value.recording is r
            else torch.from_numpy(r.ids(value))
        )

    name, overload = name_of(func)
    if name == "index_put":
        if any(args[3:]) or kwargs.get("accumulate"):
            raise Unsupported("accumulate=True has no rule for a computed mask")
        if _is_masked_fill(args[1], args[2]):
            mask = args[1][0]
            with r.recorded():
                mask = mask.reshape(*mask.shape, *[1] * (args[0].dim() - mask.dim()))
                return torch.where(mask, args[2], args[0])
    if overload == "dtype":
        raise Unsupported("it reinterprets bits")
    result = func(*map(unwrap, args, _index_flags(func)), **kwargs)
    dtype = data[0].dtype if len(data) == 1 else _kind(r, data)
    if isinstance(result, Tensor):
        return Symbolic(r, result, dtype)
    return [Symbolic(r, part, dtype) for part in result]


def _is_masked_fill(indices: Sequence[Tensor | None], value: Tensor) -> bool:
    mask = indices[0]
    return len(indices) == 1 and mask is not None and mask.dtype == torch.bool and value.dim() == 0


def _convert(r: Recording, value: Any, dtype: torch.dtype) -> Symbolic:
    if dtype.is_complex or (dtype.is_floating_point and dtype.itemsize < 4):
        raise Unsupported(f"a kernel has no {dtype}")
    nodes = r.ids(value)
    widens = dtype == torch.float64 and getattr(value, "dtype", None) == r.dtype == torch.float32
    if widens and r.known_values(nodes) is None:
        raise Unsupported("this kernel computes in float32; pass float64 arguments")
    if dtype in NARROW and getattr(value, "dtype", None) in _INTEGERS - {dtype}:
        raise Unsupported(NO_OVERFLOW)
    is_whole = getattr(value, "dtype", None) in (*_INTEGERS, torch.bool)
    if dtype == torch.bool or not (dtype.is_floating_point or is_whole):
        cast = elementwise.truth if dtype == torch.bool else elementwise.integer
        nodes = each(partial(cast, r.graph), r.memory.nodes(nodes))
        r.casts.update(nodes.ravel().tolist())
    return r.wrap(nodes, dtype)


def _is_narrow(value: Any) -> bool:
    return isinstance(value, Tensor) and value.dtype in NARROW


def _index(value: Tensor) -> Tensor:
    if isinstance(value, Symbolic):
        return _known_values(value, "its mask depends on a tensor's value; use torch.where")
    return value


def _known_values(x: Symbolic, otherwise: str) -> Tensor:
    if (values := x.recording.known_values(x.ids.numpy())) is None:
        raise Unsupported(otherwise)
    return torch.from_numpy(values).to(x.dtype)


def _kind(r: Recording, values: Sequence[Any]) -> torch.dtype:
    """The dtype of a result, of the few that a trace tells apart."""
    dtype = torch.bool
    for value in values:
        if isinstance(value, float) or (
            isinstance(value, Tensor) and value.dtype.is_floating_point
        ):
            return r.dtype
        if type(value) is int or (isinstance(value, Tensor) and value.dtype != torch.bool):
            dtype = torch.int64
    dtypes = {value.dtype for value in values if isinstance(value, Tensor)}
    return torch.int32 if torch.int32 in dtypes and torch.int64 not in dtypes else dtype


def _check_keywords(rule: Rule, kwargs: dict[str, Any]) -> None:
    for keyword in kwargs:
        parameters = inspect.signature(rule).parameters
        if keyword not in parameters and "kwargs" not in parameters:
            raise Unsupported(f"its argument {keyword}= has no rule")


@cache
def _index_flags(func: Any) -> list[bool]:
    arguments = torch_internals.schema_of(func).arguments
    return [a.name in _INDEX_ARGUMENTS and "Tensor" in str(a.type) for a in arguments]
