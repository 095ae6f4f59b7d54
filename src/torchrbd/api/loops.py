"""`scan` and `while_loop`: real loops inside `fuse`, and Python loops outside it."""

import operator
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from inspect import currentframe
from itertools import takewhile
from traceback import walk_stack
from typing import Any

import numpy as np
import torch
from torch import Tensor

from torchrbd import torch_internals
from torchrbd.compiler.tracing import loops
from torchrbd.compiler.tracing.symbolic import Recording, active_recording
from torchrbd.compiler.tracing.values import Unsupported, naming
from torchrbd.control import Tensors, any_sample
from torchrbd.errors import ArgumentError, ArgumentTypeError


def scan(
    body: Callable[[Any, Any], tuple[Any, Any]], carry: Any, xs: Any, length: int | None = None
) -> tuple[Any, Any]:
    """Run `carry, y = body(carry, x)` for each `x` along dimension 0 of `xs`.

    Returns the last carry, and the `y` stacked along dimension 0. Each of these may be a tensor, or
    tuples, lists and dicts of them. `y` may be None, and so may `xs` if a `length` is given. The
    carry keeps its structure and shapes.

    Inside `fuse` the body is compiled once, whatever the length, and the backward pass keeps only
    the carry of each step.
    """
    (carries, sequences), is_numpy = _packed(carry=carry, xs=xs)
    length, outputs = _length_of(sequences.tensors, length), list[_Packed]()

    def step(given: Tensors, rows: Tensors) -> tuple[Tensors, Tensors]:
        result = body(carries.around(given, is_numpy), sequences.around(rows, is_numpy))
        if not isinstance(result, tuple | list) or len(result) != 2:
            raise ArgumentTypeError("The body of scan returns a pair (carry, y); y may be None.")
        if not outputs:
            outputs.append(_Packed("y", result[1], carries.like))
        (first,) = outputs
        return carries.successor(result[0], given), first.successor(result[1], first.tensors)

    ys: Tensors
    last: Tensors
    if not length:  # the body still tells the shapes of the results
        _, ys = step(
            _copies(carries.tensors), [x.new_zeros(x.shape[1:]) for x in sequences.tensors]
        )
        last, ys = carries.tensors, [y.new_empty(0, *y.shape) for y in ys]
    elif r := _recording():
        with naming("scan"), _keeping_its_variables(body):
            last, ys = loops.scan(
                r, step, _adopted(r, carries), _adopted(r, sequences), length, True
            )
    else:
        last, steps = carries.tensors, []
        columns = [x.unbind() for x in sequences.tensors]
        for k in range(length):
            last, y = step(_copies(last), _copies([column[k] for column in columns]))
            steps.append(y)
        ys = [torch.stack(column) for column in zip(*steps, strict=True)]
    return carries.around(last, is_numpy), outputs[0].around(ys, is_numpy)


def while_loop(
    condition: Callable[[Any], Any],
    body: Callable[[Any], Any],
    value: Any,
    max_iterations: int = 100,
) -> Any:
    """Run `value = body(value)` while `condition(value)` holds, at most `max_iterations` times.

    `value` is like the carry of `scan`, and `condition` gives one boolean. Outside `fuse` it may
    instead give one for each sample, if its shape leads that of every tensor in `value`. A sample
    that is done keeps its value while the others go on.
    """
    (values,), is_numpy = _packed(value=value)
    max_iterations = _count("max_iterations", max_iterations)

    def holds(given: Tensors) -> Tensor:
        flag = condition(values.around(_copies(given), is_numpy))
        flag = (
            flag if isinstance(flag, Tensor) else torch.as_tensor(flag, device=values.like.device)
        )
        if flag.dtype != torch.bool:
            raise ArgumentTypeError(f"The condition gives {flag.dtype}; expected a boolean.")
        if flag.numel() == 1:
            return flag.reshape(())
        if r or any(x.shape[: flag.dim()] != flag.shape for x in given):
            raise ArgumentError(
                f"The condition has shape {tuple(flag.shape)}; expected one boolean for a sample."
            )
        return flag

    def step(given: Tensors) -> Tensors:
        return values.successor(body(values.around(given, is_numpy)), given)

    if r := _recording():
        with naming("while_loop"), _keeping_its_variables(body):
            last = loops.while_loop(r, holds, step, _adopted(r, values), max_iterations, True)
    else:
        last = _while_any(holds, step, values.tensors, max_iterations)
    return values.around(last, is_numpy)


@contextmanager
def _keeping_its_variables(body: Callable[..., Any]) -> Iterator[None]:
    """Refuse a body that counts in a variable of the fused function, as a trace runs it twice."""
    # The fused function's frames are those inside `TracedProgram._trace`.
    frames = takewhile(
        lambda f: f.f_code.co_name != "_trace", (f for f, _ in walk_stack(currentframe()))
    )
    local = {name for frame in frames for name in frame.f_code.co_cellvars}
    names = body.__code__.co_freevars if hasattr(body, "__code__") else ()
    cells = dict(zip(names, getattr(body, "__closure__", None) or (), strict=True))

    def state(name: str) -> object:
        try:
            value = cells[name].cell_contents
        except ValueError:  # not assigned yet
            return None
        items = list(value.values()) if isinstance(value, dict) else value
        items = items if isinstance(items, list) else [items]
        return [repr(x) if isinstance(x, int | float) else None for x in items]

    before = {name: state(name) for name in local & cells.keys()}
    yield
    for name in before:
        if state(name) != before[name]:
            raise Unsupported(f"its body changes {name}; put what changes into the carry, or y")


def _while_any(
    holds: Callable[[Tensors], Tensor], step: Callable[[Tensors], Tensors], last: Tensors, most: int
) -> Tensors:
    def where(flag: Tensor, xs: Tensors, ys: Tensors) -> Tensors:
        pairs = zip(xs, ys, strict=True)
        return [torch.where(flag[(..., *[None] * (x.dim() - flag.dim()))], x, y) for x, y in pairs]

    given, active = last, None
    is_traced = not torch.compiler.is_dynamo_compiling() and active_recording() is not None
    for _ in range(most):
        active = holds(last) if active is None else active & holds(last)
        if not (is_traced or any_sample(active)):
            break
        # A sample that is done repeats its last step, whose gradient is known to be finite.
        given = where(active, last, [x.detach() for x in given])
        last = where(active, step(_copies(given)), last)
    return last


class _Packed:
    """A nest of tensors, in which numbers and arrays become tensors and None stays."""

    def __init__(self, name: str, value: Any, like: Tensor) -> None:
        self._name, self.value, self.like = name, value, like
        self._leaves, self._tree = torch_internals.tree_flatten(value)
        self.tensors = [self._tensor(x) for x in self._leaves if x is not None]

    def _tensor(self, x: Any) -> Tensor:
        if isinstance(x, Tensor):
            return x
        if isinstance(x, np.ndarray | np.generic):
            return torch.tensor(np.array(x), device=self.like.device)
        if not isinstance(x, int | float):
            raise ArgumentTypeError(
                f"{self._name} holds a {type(x).__name__}; expected tensors, numbers or None, in "
                "tuples, lists or dicts."
            )
        dtype = self.like.dtype if isinstance(x, float) else None
        return torch.tensor(x, dtype=dtype, device=self.like.device)

    def around(self, tensors: Tensors, is_numpy: bool) -> Any:
        """The same nest, with other tensors in it."""
        supply = (x.numpy() if is_numpy else x for x in tensors)
        leaves = [None if x is None else next(supply) for x in self._leaves]
        return torch_internals.tree_unflatten(leaves, self._tree)

    def successor(self, value: Any, before: Tensors) -> Tensors:
        """The tensors of `value`, which must be like this nest around the tensors `before`."""
        new = _Packed(self._name, self._ordered(value, self.value), self.like)
        if [x is None for x in new._leaves] != [x is None for x in self._leaves]:
            raise self._change("structure")
        for x, y in zip(before, new.tensors, strict=True):
            if x.shape != y.shape:
                raise self._change(f"shape, from {tuple(x.shape)} to {tuple(y.shape)}")
            if _kind(x) != _kind(y):
                raise self._change(
                    f"dtype, from {x.dtype} to {y.dtype} (write 0.0 for a real zero)"
                )
        return new.tensors

    def _ordered(self, value: Any, like: Any) -> Any:
        """A dict may list its keys in another order, and a tuple may come back as a list."""
        if isinstance(like, dict) and isinstance(value, dict) and like.keys() == value.keys():
            return [self._ordered(value[key], part) for key, part in like.items()]
        if all(isinstance(x, tuple | list) for x in (value, like)) and len(like) == len(value):
            return list(map(self._ordered, value, like))
        if any(isinstance(x, dict | tuple | list) for x in (value, like)):
            raise self._change("structure (a scan's body returns (carry, y))")
        return value

    def _change(self, what: str) -> ArgumentError:
        return ArgumentError(f"The body of the loop changes {self._name}'s {what}.")


def _kind(x: Tensor) -> tuple[bool, bool]:
    return x.is_floating_point(), x.dtype == torch.bool


def _packed(**nests: Any) -> tuple[list[_Packed], bool]:
    """Numbers take the first real tensor's dtype and device. NumPy in gives NumPy out."""
    leaves = torch_internals.tree_leaves(nests)
    tensors = [x for x in leaves if isinstance(x, Tensor)]
    real = [x for x in tensors if x.is_floating_point()]
    device = tensors[0].device if tensors else None
    like = real[0] if real else torch.zeros((), dtype=torch.float64, device=device)
    is_numpy = not tensors and not _recording() and any(isinstance(x, np.ndarray) for x in leaves)
    return [_Packed(name, value, like) for name, value in nests.items()], is_numpy


def _recording() -> Recording | None:
    """Under a `vmap` inside a fused function, a loop is unrolled."""
    if torch.compiler.is_dynamo_compiling() or not (recording := active_recording()):
        return None
    return None if torch_internals.is_in_transform() else recording


def _adopted(r: Recording, nest: _Packed) -> Tensors:
    return [r.adopt(x) for x in nest.tensors]


def _copies(tensors: Tensors) -> Tensors:
    """As in a kernel, a body may change its arguments in place."""
    return [x.clone() for x in tensors]


def _count(name: str, value: Any) -> int:
    if isinstance(value, Tensor):
        raise ArgumentTypeError(f"{name} must be an int. To stop by a tensor, use a condition.")
    if not isinstance(value, int | np.integer) or isinstance(value, bool):
        raise ArgumentTypeError(f"{name} must be an int, not {type(value).__name__}.")
    if not 0 <= value <= loops.MAX_LENGTH:
        raise ArgumentError(f"{name} is {value:,}; expected 0 to {loops.MAX_LENGTH:,}.")
    return operator.index(value)


def _length_of(xs: Tensors, length: int | None) -> int:
    if any(not x.dim() for x in xs):
        raise ArgumentError("xs holds a number; expected tensors with the steps along dimension 0.")
    lengths = {x.shape[0] for x in xs} | (
        {_count("length", length)} if length is not None else set()
    )
    if len(lengths) != 1:
        found = f"the lengths {sorted(lengths)}" if lengths else "neither"
        raise ArgumentError(f"scan needs one length, from xs or from length, and got {found}.")
    return _count("The length", lengths.pop())
