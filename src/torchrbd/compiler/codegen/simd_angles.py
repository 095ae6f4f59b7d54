"""The sines and cosines of a CPU kernel's inputs, which come before its other arithmetic."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from torchrbd.compiler.codegen.huge_angles import FAST_ANGLE
from torchrbd.compiler.codegen.ir import Block, for_each_entry, table_of
from torchrbd.compiler.codegen.loops import any_lane, only_if
from torchrbd.compiler.codegen.simd_memory import JUNK_SLOT, Frame, Memory
from torchrbd.compiler.codegen.trigonometry import fast_sincos, sincos


class Angle(NamedTuple):
    """Three slots."""

    angle: int
    sin: int = JUNK_SLOT
    cos: int = JUNK_SLOT


def looped(frame: Frame, table: str, angles: Sequence[Angle]) -> Block:
    """A function's body that serves angles of any size in one short loop."""
    # Two at a time, since one is a long chain of dependent steps. The last may be done twice.
    entries = [*angles, *angles[: len(angles) % 2]]
    lanes, b = frame.lanes, Block(frame.bits, 2 * frame.lanes)
    single = f"<{lanes} x {b.scalar}>"

    def two(offsets: list[str]) -> None:
        places = [b.let(f"getelementptr i8, ptr %slots, i64 {x}") for x in offsets]
        x = b.concatenate([b.let(f"load {single}, ptr {p}") for p in places[::3]], lanes)
        for column, both in enumerate(sincos(b, x), 1):
            for start, place in zip((0, lanes), places[column::3], strict=True):
                half = b.shuffle(b.lanes, both, "poison", range(start, start + lanes))
                b.do(f"store {single} {half}, ptr {place}")

    for_each_entry(b, table, str(len(entries) // 2), 6, two)
    b.needs[table_of(table, (slot * frame.slot_bytes for x in entries for slot in x))] = None
    return b


def unrolled(b: Block, memory: Memory, angles: Iterable[tuple[Angle, str]], loop: str) -> None:
    """Fill the slots from each angle's value. If any is huge, the function `loop` does it again."""
    squares = b.const(0.0)
    for slots, x in angles:
        squares = b.fma(x, x, squares)
        for slot, value in zip(slots, (x, *fast_sincos(b, x)), strict=True):
            if slot != JUNK_SLOT:
                memory.set(slot, value)
    # One branch for all of them. It is taken for NaN too, which could hide a huge angle.
    may_be_huge = b.compare("uge", squares, b.const(FAST_ANGLE[b.bits] ** 2 / 2))
    with only_if(b, any_lane(b, may_be_huge)):
        b.do(f"call void @{loop}(ptr %slots)")
    b.do("ret void")
