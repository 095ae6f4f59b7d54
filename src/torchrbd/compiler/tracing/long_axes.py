"""Operations on a scan's results and on large tables, as loops, so that their code stays small."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from torchrbd import torch_internals
from torchrbd.compiler.graph import ZERO
from torchrbd.compiler.listing import Extent
from torchrbd.compiler.tracing.loops import scan
from torchrbd.compiler.tracing.memory import Window
from torchrbd.compiler.tracing.reductions import with_gradient_of
from torchrbd.compiler.tracing.symbolic import Recording, Symbolic
from torchrbd.compiler.tracing.values import each

Run = Callable[..., Tensor]

_KEEP_THE_SHAPE = ("_softmax", "_log_softmax", "cumsum", "cumprod")
_FOLDS: dict[str, tuple[float, Run]] = {
    "sum": (0.0, torch.add),
    "prod": (1.0, torch.mul),
    "any": (0.0, torch.logical_or),
    "all": (1.0, torch.logical_and),
    "amax": (-math.inf, torch.maximum),
    "amin": (math.inf, torch.minimum),
}
_REDUCTIONS = (*_FOLDS, *_KEEP_THE_SHAPE, "mean", "linalg_vector_norm", "var", "std")


def long_axis(r: Recording, x: Any) -> int | None:
    return r.memory.long_axis(r.ids(x)) if isinstance(x, Symbolic) else None


def is_pointwise(name: str, func: Any) -> bool:
    return name == "_to_copy" or (
        torch.Tag.pointwise in func.tags and name not in ("clone", "frexp")
    )


def looped(
    r: Recording, name: str, func: Any, args: Sequence[Any], kwargs: dict[str, Any], run: Run
) -> Tensor | None:
    """An operation as a loop, or None if it is better unrolled. `run(*args)` performs it."""
    if name == "cat":
        return _joined(r, *args)
    if is_pointwise(name, func):
        for x in args:
            if (axis := long_axis(r, x)) is not None:
                return _pointwise(r, args, axis - x.dim(), x.shape[axis], run)
    is_reduction = name in _REDUCTIONS or (name in ("max", "min") and len(args) == 1)
    if is_reduction and (axis := long_axis(r, args[0])) is not None:
        names = (argument.name for argument in torch_internals.schema_of(func).arguments)
        given = dict(zip(names, args, strict=False)) | kwargs
        dim = [dim] if isinstance(dim := given.get("dim"), int) else dim
        if dim == [] and name in ("any", "all"):  # these take that for no axis at all
            return None
        dims = [k % args[0].dim() for k in dim or range(args[0].dim())]
        keeps = given.get("keepdim") or name in _KEEP_THE_SHAPE
        return _reduction(r, name, args[0], axis, dims, keeps, lambda x: run(x, *args[1:]))
    return None


def mapped(r: Recording, run: Run, xs: Sequence[Tensor]) -> Tensor:
    """`run` on each row of the `xs`."""
    return scan(r, lambda _, rows: ((), [run(*rows)]), (), xs, len(xs[0]))[1][0]


def _pointwise(r: Recording, args: Sequence[Any], axis: int, size: int, run: Run) -> Tensor:
    """`axis` counts from the end."""
    along = [
        k
        for k, x in enumerate(args)
        if isinstance(x, Tensor) and x.dim() >= -axis and x.shape[axis] == size
    ]
    np.broadcast_shapes(*(x.shape for x in args if isinstance(x, Tensor)))

    def one(*rows: Tensor) -> Tensor:
        given = {k: row.unsqueeze(axis) for k, row in zip(along, rows, strict=True)}
        return run(*(given.get(k, x) for k, x in enumerate(args))).squeeze(axis)

    return mapped(r, one, [args[k].movedim(axis, 0) for k in along]).movedim(0, axis)


def _reduction(
    r: Recording, name: str, x: Tensor, axis: int, dims: list[int], keeps: bool, run: Run
) -> Tensor | None:
    rows, name = x.movedim(axis, 0), {"max": "amax", "min": "amin"}.get(name, name)
    if axis not in dims:
        place = axis if keeps else axis - sum(k < axis for k in dims)
        results = mapped(r, lambda row: run(row.unsqueeze(axis)).squeeze(place), [rows])
        return results.movedim(0, place)

    def folded(start: float, combine: Run, of_row: Run) -> Tensor:
        like = of_row(rows[0].unsqueeze(axis))
        initial = r.wrap(np.full(like.shape, r.graph.const(start)), like.dtype)

        def step(carries: Sequence[Tensor], row: Sequence[Tensor]) -> Any:
            return [combine(carries[0], of_row(row[0].unsqueeze(axis)))], ()

        return scan(r, step, [initial], [rows], len(rows))[0][0]

    if name == "mean":  # it counts, so that the length is no constant in the code
        total = folded(0.0, torch.add, run)
        return total / folded(0.0, torch.add, lambda _: total.new_ones(()))
    if name not in _FOLDS:
        return None
    result = folded(*_FOLDS[name], run)
    if name not in ("amax", "amin") or not x.is_floating_point():
        return result
    # Ties share the gradient equally.
    top = result.detach().reshape([1 if k in dims else size for k, size in enumerate(x.shape)])
    tied = folded(0.0, torch.add, lambda row: torch.where(row == top, row, 0.0).sum(dims))
    ties = folded(0.0, torch.add, lambda row: (row == top).sum(dims))
    mean = r.nodes(tied / ties).reshape(result.shape)
    return r.wrap(each(lambda *pair: with_gradient_of(r.graph, *pair), r.nodes(result), mean))


def _joined(r: Recording, pieces: Sequence[Tensor], dim: int = 0) -> Tensor | None:
    """Such as a first state in front of a scan's. Across the long axis, a view will do."""
    first = pieces[0]
    is_alike = all((x.shape[1:], x.dtype) == (first.shape[1:], first.dtype) for x in pieces)
    if not is_alike or dim not in (0, -first.dim()) or 0 not in (long_axis(r, x) for x in pieces):
        return None
    terms, size = list[int](), 0
    for x in pieces:
        terms += r.memory.terms(r.ids(x), Window(ZERO), size)
        size += x.numel()
    shape = (sum(map(len, pieces)), *first.shape[1:])
    ids = r.memory.view(r.graph.sum(Extent(size), terms), shape, size // shape[0])
    return r.wrap(ids, first.dtype)
