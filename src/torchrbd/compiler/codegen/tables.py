"""Loops that a constant table drives, which keep repetitive work short in code."""

from collections.abc import Callable, Iterable

from torchrbd.compiler.codegen.ir import Block


def table_of(name: str, offsets: Iterable[int]) -> str:
    entries = [f"i32 {offset}" for offset in offsets]
    return f"{name} = internal constant [{len(entries)} x i32] [{', '.join(entries)}]"


def for_each_entry(
    b: Block, table: str, count: str, size: int, body: Callable[[list[str]], None]
) -> None:
    """End a function with a loop over `count` entries, at least one, of `size` offsets each."""
    end = b.let(f"getelementptr [{size} x i32], ptr {table}, i64 {count}")
    before = b.current
    b.do("br label %each")
    b.label("each")
    b.do(f"%this = phi ptr [{table}, %{before}], [%next, %again]")
    places = [b.let(f"getelementptr i32, ptr %this, i64 {k}") for k in range(size)]
    body([b.let(f"zext i32 {b.let(f'load i32, ptr {place}')} to i64") for place in places])
    b.do("br label %again")
    b.label("again")
    b.do(f"%next = getelementptr i32, ptr %this, i64 {size}")
    b.do(f"br i1 {b.let(f'icmp ult ptr %next, {end}')}, label %each, label %done")
    b.label("done")
    b.do("ret void")
