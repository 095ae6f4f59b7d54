"""One graph for any number of rows in its arguments, such as any number of obstacles.

The *template* is traced with a large prime in place of each count. Every size in it is then a small
number times some of those primes, so other counts can be put in.
"""

import math
from collections.abc import Iterator, Mapping
from dataclasses import replace
from itertools import count, islice
from typing import Any

from torchrbd.compiler.listing import Access, Implicit, Listing, Load, Loop, Size, Sum

_FIRST_PRIME = 32771


def template_counts(number: int) -> tuple[int, ...]:
    return tuple(islice(_primes(), number))


def _primes() -> Iterator[int]:
    return (n for n in count(_FIRST_PRIME) if all(n % k for k in range(2, math.isqrt(n) + 1)))


def with_counts(template: Listing, counts: Mapping[int, int]) -> Listing:
    """`template`, with the value in `counts` for each prime. Its kernel is the same for all."""

    def sized(size: Any) -> Any:
        primes = [prime for prime in counts if size and size % prime == 0]
        if not primes:
            return size
        value = type(size)(size // math.prod(primes) * math.prod(map(counts.__getitem__, primes)))
        if isinstance(value, Size):
            value.in_template = int(size)
        return value

    def changed(op: Any) -> Any:
        if isinstance(op, Access):
            # With fewer rows, it would lie outside the array.
            if isinstance(op, Load) and op.offset >= _FIRST_PRIME - 1:
                raise AssertionError("an algorithm has taken its counted rows apart")
            return replace(op, bounds=tuple(map(sized, op.bounds)))
        if isinstance(op, Loop):
            op = replace(op, length=sized(op.length))
        if isinstance(op, Loop | Implicit):
            return replace(op, body=with_counts(op.body, counts))
        return Sum(sized(op.size)) if isinstance(op, Sum) else op

    nodes = [
        (op, rest[0], sized(rest[1])) if op == "array" else (changed(op), *rest)
        for op, *rest in template.nodes
    ]
    return template._replace(nodes=nodes, shapes=[tuple(map(sized, x)) for x in template.shapes])
