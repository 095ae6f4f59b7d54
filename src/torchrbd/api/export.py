"""Trace a function of one sample, freeze what it captures, and write it as C."""

import inspect
import math
import os
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from torchrbd import torch_internals
from torchrbd.api.fusion.arguments import Arguments, is_model
from torchrbd.api.fusion.fuse import unfused
from torchrbd.api.fusion.traced import TracedProgram
from torchrbd.compiler.codegen.c99_files import MARK, Files, Parameter
from torchrbd.compiler.codegen.c99_names import is_function_name
from torchrbd.compiler.graph import Graph, GraphTooLarge
from torchrbd.compiler.listing import Listing
from torchrbd.compiler.signature import BITS
from torchrbd.errors import ArgumentError, ArgumentTypeError, TraceError
from torchrbd.io.atomic import check_destination, write_atomically

MAX_STACK_BYTES = 4 * 2**20
MAX_FROZEN_NUMBERS = 10_000_000


def export_c(
    function: Callable[..., Any],
    example_args: Sequence[Any],
    path: str | os.PathLike[str],
    *,
    derivatives: bool | Sequence[int] = False,
    comment: str = "",
) -> None:
    """Write a function of one sample as C99 that needs only `math.h`.

    For the path `"out/torque"`, `torque.h` declares `void torque(const T *first, ..., T *result,
    ...)`: the tensor arguments in order, then the results, each packed in row-major order.

    Args:
        function: What `fuse` accepts, or has returned.
        example_args: Its arguments for one sample. The tensors give the shapes, and the dtype `T`.
            All else, and all that the function captures, is frozen at its present value.
        path: The two files, without their suffixes. Its last part names the C function.
        derivatives: Also declare `torque_jacobian`, which gives the Jacobian of each real result by
            every real tensor argument, or by those at the listed positions of `example_args`.
        comment: Text for the header, such as units.
    """
    if not callable(function):
        raise ArgumentTypeError(f"export_c takes a function, not {function!r}.")
    if not isinstance(example_args, tuple | list):
        kind = type(example_args).__name__
        raise ArgumentTypeError(f"example_args is a {kind}; expected a tuple, such as (q,).")
    if not isinstance(comment, str):
        raise ArgumentTypeError(f"comment is {comment!r}; expected text.")
    stem, function = _stem(path), unfused(function)
    leaves, tree = torch_internals.tree_flatten(tuple(example_args), is_leaf=is_model)
    places = [k for k, x in enumerate(leaves) if isinstance(x, Tensor | np.ndarray)]
    if not places:
        raise ArgumentError("example_args has no tensor, so the C function would have no argument.")
    others = [Tensor if k in places else x for k, x in enumerate(leaves)]

    arguments = Arguments(tuple(leaves[k][None] for k in places), {}, 0)
    if len(dtypes := {x.dtype for x in arguments.tensors if x.is_floating_point()}) > 1:
        raise ArgumentTypeError("example_args mixes dtypes; expected float32 or float64 alone.")
    if not dtypes <= BITS.keys():
        raise ArgumentTypeError(f"example_args has dtype {dtypes.pop()}; expected float32 or 64.")
    described = _described(function, tree)
    parameters = [
        Parameter(described[k][1], x.shape, x.dtype is None, described[k][2])
        for k, x in zip(places, arguments.structure.inputs, strict=True)
    ]
    wanted = _wanted(derivatives, [described[k][0] for k in places], parameters)
    notes = [comment] + [
        f"{name}{where} is frozen at {x!r}."
        for x, (_, name, where) in zip(others, described, strict=True)
        if isinstance(x, bool | int | float | str | np.generic)
    ]

    # What a partial holds is searched for captured tensors. A closure of ours would not be.
    of_tensors = partial(
        _call, function, others, lambda xs: torch_internals.tree_unflatten(xs, tree)
    )
    traced = TracedProgram(of_tensors, getattr(function, "__name__", stem.name), arguments)
    try:
        listing, frozen = _frozen(traced, arguments)
        results = _results(traced)
        if wanted and not any(y.is_real for y in results):
            raise ArgumentError("derivatives are asked for, but no result is real.")
        shapes, bits = traced.signature.shapes[len(places) :], BITS[arguments.like.dtype]
        about = "\n".join(filter(None, notes))
        files = Files(stem.name, listing, parameters, results, shapes, frozen, wanted, bits, about)
    except GraphTooLarge:
        raise TraceError(f"Cannot export {traced.name}: {traced.too_large}.") from None
    if files.stack > MAX_STACK_BYTES:
        raise ArgumentError(
            f"{stem.name} would take {files.stack:,} bytes of stack, and the limit is "
            f"{MAX_STACK_BYTES:,}. Shorten its loops, or export it without derivatives."
        )
    _write({stem.with_suffix(".h"): files.header, stem.with_suffix(".c"): files.source})


def _call(
    function: Callable[..., Any], others: list[Any], nest: Callable[..., Any], *tensors: Tensor
) -> Any:
    supply = iter(tensors)
    return function(*nest([next(supply) if x is Tensor else x for x in others]))


def _stem(path: str | os.PathLike[str]) -> Path:
    if not isinstance(path, str | os.PathLike):
        raise ArgumentTypeError(f"path is {path!r}; expected one such as 'out/torque'.")
    stem = Path(path).expanduser()
    stem = stem.with_suffix("") if stem.suffix in (".c", ".h") else stem
    if not is_function_name(stem.name):
        raise ArgumentError(
            f"The path's last part, {stem.name!r}, cannot name a C function. Choose one such as "
            "'go2_torque': under 48 letters, digits and single underscores, starting with a "
            "letter, not all capitals, and no word of C, C++ or their libraries."
        )
    return stem


def _described(function: Callable[..., Any], tree: Any) -> list[tuple[int, str, str]]:
    """For each leaf: its argument's position and name, and where it lies in that argument."""
    named = function.forward if isinstance(function, torch.nn.Module) else function
    try:
        parameters = [*inspect.signature(named).parameters.values()]
    except ValueError:  # a built-in function
        parameters = []
    names = dict(enumerate(x.name for x in parameters if x.kind <= x.POSITIONAL_OR_KEYWORD))
    return [
        (k, names.get(k, f"arg{k}"), where)
        for k, argument in enumerate(torch_internals.children_of(tree))
        for where in _paths(argument)
    ]


def _paths(tree: Any) -> list[str]:
    if tree.is_leaf():
        return [""]
    children = torch_internals.children_of(tree)
    keys = tree.context if tree.type is dict else getattr(tree.context, "_fields", None)
    pairs = zip(keys or range(len(children)), children, strict=True)
    return [f"[{key!r}]{rest}" for key, child in pairs for rest in _paths(child)]


def _wanted(
    derivatives: bool | Sequence[int], positions: Sequence[int], parameters: Sequence[Parameter]
) -> list[int]:
    real = {k: positions[k] for k, x in enumerate(parameters) if x.is_real}
    if derivatives is False:
        return []
    chosen = [*real.values()] if derivatives is True else derivatives
    is_list = isinstance(chosen, tuple | list | range) and all(type(x) is int for x in chosen)
    if not is_list or not chosen or not set(chosen) <= set(real.values()):
        raise ArgumentError(
            f"derivatives is {derivatives!r}; expected True, False, or a list of the positions of "
            f"real tensor arguments, which are {sorted(set(real.values()))}."
        )
    return [k for k, position in real.items() if position in chosen]


def _frozen(traced: TracedProgram, arguments: Arguments) -> tuple[Listing, dict[int, list[float]]]:
    """The listing with captured scalars as constants, and the values of captured arrays."""
    listing, shapes, graph = traced.graph(), traced.signature.shapes, Graph()
    if isinstance(outside := traced.captures.read(), str):
        raise TraceError(f"{outside} changed while {traced.name} was being traced.")
    count = len(arguments.tensors)
    if (numbers := sum(map(math.prod, shapes[count:]))) > MAX_FROZEN_NUMBERS:
        raise ArgumentError(
            f"{traced.name} captures {numbers:,} numbers, and at most {MAX_FROZEN_NUMBERS:,} can "
            "be frozen. Pass the large tables as arguments."
        )
    with torch.no_grad():
        captured = list(enumerate(traced.inputs(arguments, outside)))[count:]
    inputs, frozen = graph.arguments(shapes, listing.arrays), {}
    for k, x in captured:
        if k in listing.arrays:
            frozen[k] = x.flatten().tolist()
        else:
            inputs[k] = list(map(graph.const, x.flatten().tolist()))
    outputs, limit = graph.replay(listing, inputs), graph.const(traced.results.limit)
    # Where a kernel's caller raises for a rounded integer, C can only give NaN.
    for k, may_round in enumerate(traced.results.may_round):
        if may_round and k not in listing.array_results():
            outputs[k] = [_nan_beyond(graph, limit, y) for y in outputs[k]]
    return graph.finish(outputs, listing.shapes, listing.arrays), frozen


def _nan_beyond(graph: Graph, limit: int, y: int) -> int:
    return graph.select(graph.apply("lt", graph.apply("abs", y), limit), y, graph.const(math.nan))


def _results(traced: TracedProgram) -> list[Parameter]:
    paths = _paths(traced.results.tree)
    return [
        Parameter("result", shape, dtype is None, where)
        for shape, dtype, where in zip(
            traced.result_shapes, traced.results.dtypes, paths, strict=True
        )
    ]


def _write(files: dict[Path, str]) -> None:
    for path in files:
        path.parent.mkdir(parents=True, exist_ok=True)
        if check_destination(path).exists() and not path.read_bytes().startswith(MARK.encode()):
            raise ArgumentError(
                f"{path} exists and torchrbd did not write it. Choose another name."
            )
    for path, text in files.items():
        write_atomically(path, text.encode())
