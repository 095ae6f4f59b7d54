"""Loops and computed indices in IR, the same for every target."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import reduce

from torchrbd.compiler.codegen.ir import Block
from torchrbd.compiler.codegen.scope import Scope
from torchrbd.compiler.listing import Access, Loop, Size

_BEYOND_ANY_BOUND = 2.0**30


def repeat(
    b: Block,
    count: str,
    step: Callable[[str, list[str]], Sequence[str] | None],
    initial: Sequence[str] = (),
    goes_on: Callable[[str, list[str]], str] | None = None,
) -> list[str]:
    """Run `step(number, values)` up to `count` times, and return its last values."""
    name, before = f"loop{len(b.lines)}", b.current
    b.do(f"br label %{name}")
    b.label(name)
    first = len(b.lines)
    number, *values = (b.let("") for _ in range(1 + len(initial)))
    more = b.let(f"icmp ult i64 {number}, {count}")
    more = b.let(f"and i1 {more}, {goes_on(number, values)}") if goes_on else more
    b.do(f"br i1 {more}, label %{name}_step, label %{name}_done")
    b.label(f"{name}_step")
    nexts = [*(step(number, values) or ()), b.let(f"add i64 {number}, 1")]
    b.lines[first] += f"phi i64 [0, %{before}], [{nexts.pop()}, %{b.current}]"
    for line, (start, then) in enumerate(zip(initial, nexts, strict=True), first + 1):
        b.lines[line] += f"phi {b.real} [{start}, %{before}], [{then}, %{b.current}]"
    b.do(f"br label %{name}")
    b.label(f"{name}_done")
    return values


def run_loop(
    b: Block,
    loop: Loop,
    length: str,
    initial: Sequence[str],
    body: Callable[[str, list[str], str | None], list[str]],
) -> list[str]:
    """`body(counter, carries, active)` gives the next carries. `active` flags lanes, if not all."""
    if loop.guarded and loop.reverse:
        counts = b.lanes_of(clamped(b, initial[0], b.let(f"add i64 {length}, 1")), "i32")
        most = reduce(lambda x, y: b.let(f"call i32 @llvm.umax.i32(i32 {x}, i32 {y})"), counts)
        length = b.let(f"zext i32 {most} to i64")
    last = b.let(f"sub i64 {length}, 1")

    def takes_part(counter: str, carries: list[str]) -> str:
        return b.compare("olt", as_real(b, counter), carries[0])

    def step(number: str, carries: list[str]) -> list[str]:
        counter = b.let(f"sub i64 {last}, {number}") if loop.reverse else number
        if not loop.guarded or b.lanes == 1:
            return body(counter, carries, None)
        active = takes_part(counter, carries)
        pairs = zip(body(counter, carries, active), carries, strict=True)
        return [b.select(active, new, old) for new, old in pairs]

    def any_takes_part(counter: str, carries: list[str]) -> str:
        return any_lane(b, takes_part(counter, carries))

    may_stop = loop.guarded and not loop.reverse
    return repeat(b, length, step, initial, any_takes_part if may_stop else None)


def any_lane(b: Block, flags: str) -> str:
    return b.let(f"icmp ne i{b.lanes} {b.let(f'bitcast {b.flag} {flags} to i{b.lanes}')}, 0")


@contextmanager
def only_if(b: Block, flag: str) -> Iterator[None]:
    """What is written meanwhile runs only if one `flag` is set. Its values stay within it."""
    name = f"branch{len(b.lines)}"
    b.do(f"br i1 {flag}, label %{name}, label %{name}_done")
    b.label(name)
    yield
    b.do(f"br label %{name}_done")
    b.label(f"{name}_done")


def size_of(sizes: list[str], size: int) -> str:
    """A constant, or the kernel's parameter for one of the `sizes` of `Listing.identity`."""
    return f"%size{sizes.index(repr(size))}" if isinstance(size, Size) else str(size)


def as_real(b: Block, counter: str) -> str:
    return b.splat(b.let(f"sitofp i64 {counter} to {b.scalar}"), b.scalar)


def clamped(b: Block, index: str, bound: str) -> str:
    """A real `index` as an i32 from 0 to `bound - 1`, whatever its value."""
    for side, limit in (("ogt", 0.0), ("olt", _BEYOND_ANY_BOUND)):
        index = b.select(b.compare(side, index, b.const(limit)), index, b.const(limit))
    kind = b.per_lane("i32")
    whole = b.let(f"fptosi {b.real} {index} to {kind}")
    last = narrow(b, b.let(f"sub i64 {bound}, 1"))
    is_inside = b.let(f"icmp slt {kind} {whole}, {last}")
    return b.let(f"select {b.flag} {is_inside}, {kind} {whole}, {kind} {last}")


def narrow(b: Block, word: str) -> str:
    """An i64 as an i32 in every lane."""
    return b.splat(b.let(f"trunc i64 {word} to i32"), "i32")


def offsets(
    b: Block,
    access: Access,
    indices: Sequence[str | Scope],
    size: Callable[[int], str],
    counter: Callable[[Scope], str],
) -> tuple[str, str | None]:
    """An entry's place, as an i64 that all lanes have in common and an i32 of each lane's own."""
    common, own, kind = size(access.offset), None, b.per_lane("i32")
    for index, stride, bound in zip(indices, access.strides, access.bounds, strict=True):
        if isinstance(index, Scope):
            step = b.let(f"mul i64 {counter(index)}, {size(stride)}")
            common = b.let(f"add i64 {common}, {step}")
        else:
            assert bound is not None
            step = b.let(f"mul {kind} {clamped(b, index, size(bound))}, {narrow(b, size(stride))}")
            own = b.let(f"add {kind} {own}, {step}") if own else step
    return common, own
