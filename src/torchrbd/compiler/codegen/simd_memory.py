"""A CPU kernel's scratch memory, and IR that reads and adds to its arrays.

A local array has a vector for each entry. A tensor has a row for each lane, or one that all share.
"""

from collections.abc import Collection, Hashable, Sequence
from dataclasses import replace

from torchrbd.compiler.codegen.ir import Block
from torchrbd.compiler.codegen.loops import offsets
from torchrbd.compiler.codegen.scope import Array, Scope
from torchrbd.compiler.listing import Access, Size

MASK = "mask"
"""The key of a slot with all bits set, but for none in the lanes past the batch's end."""


class Frame:
    """The *slots* of one block of samples. A slot holds one number for each lane.

    Some hold 64-bit words instead: sizes by their `repr`, the address of each array (of each
    lane's row, if it has rows), and the counter of each loop's body.
    """

    def __init__(self, bits: int, lanes: int, shared: Collection[int]) -> None:
        self.bits, self.lanes, self._shared = bits, lanes, shared
        self.slot_bytes, self.slot_count = lanes * bits // 8, 1
        self.named: dict[Hashable, int] = {}

    def take(self, count: int = 1) -> int:
        self.slot_count += count
        return self.slot_count - count

    def slot_of(self, key: Hashable) -> int:
        if key not in self.named:
            has_rows = isinstance(key, Array) and self.has_rows(key)
            self.named[key] = self.take(64 // self.bits if has_rows else 1)
        return self.named[key]

    def has_rows(self, array: Array) -> bool:
        return not array.is_local and array.number not in self._shared


class Memory:
    """Writes accesses into one function, in which `slots` points to a frame."""

    def __init__(self, b: Block, frame: Frame, slots: str = "%slots") -> None:
        self._b, self._frame, self._slots = b, frame, slots
        self._starts: dict[Hashable, list[str]] = {}

    def address(self, slot: int, word: int = 0) -> str:
        offset = slot * self._frame.slot_bytes + 8 * word
        return self._b.let(f"getelementptr i8, ptr {self._slots}, i64 {offset}")

    def get(self, slot: int) -> str:
        return self._b.let(f"load {self._b.real}, ptr {self.address(slot)}")

    def set(self, slot: int, value: str) -> None:
        self._b.do(f"store {self._b.real} {value}, ptr {self.address(slot)}")

    def word(self, key: Hashable, lane: int = 0) -> str:
        return self._b.let(f"load i64, ptr {self.address(self._frame.slot_of(key), lane)}")

    def set_word(self, key: Hashable, value: str, lane: int = 0) -> None:
        self._b.do(f"store i64 {value}, ptr {self.address(self._frame.slot_of(key), lane)}")

    def size(self, number: int) -> str:
        return self.word(repr(number)) if isinstance(number, Size) else str(number)

    def clear(self, array: Array) -> None:
        b = self._b
        start = b.let(f"inttoptr i64 {self.word(array)} to ptr")
        size = b.let(f"mul i64 {self.size(array.size)}, {self._frame.slot_bytes}")
        b.let(f"call ptr @memset(ptr {start}, i32 0, i64 {size})")

    def load(self, array: Array, access: Access, indices: Sequence[str | Scope]) -> str:
        b, places = self._b, self._places(array, access, indices)
        if len(places) == 1 and array.is_local:
            return b.let(f"load {b.real}, ptr {places[0]}")
        numbers = [b.let(f"load {b.scalar}, ptr {place}, align 1") for place in places]
        if len(places) == 1:
            return b.splat(numbers[0], b.scalar)
        vector = "poison"
        for lane, number in enumerate(numbers):
            vector = b.let(f"insertelement {b.real} {vector}, {b.scalar} {number}, i32 {lane}")
        return vector

    def add(self, array: Array, access: Access, indices: Sequence[str | Scope], value: str) -> None:
        """Lanes take turns, so several may add to one entry."""
        b, places = self._b, self._places(array, access, indices)
        if len(places) > 1:
            kind, terms = b.scalar, b.lanes_of(value, b.scalar)
        else:
            kind, terms = (b.real, [value]) if array.is_local else (b.scalar, [_total(b, value)])
        for place, term in zip(places, terms, strict=True):
            before = b.let(f"load {kind}, ptr {place}")
            b.do(f"store {kind} {b.let(f'fadd {kind} {before}, {term}')}, ptr {place}")

    def _places(self, array: Array, access: Access, indices: Sequence[str | Scope]) -> list[str]:
        """A pointer for each lane, or one for all."""
        scale = self._frame.slot_bytes if array.is_local else self._frame.bits // 8
        moving, fixed = (
            (access.offset, 0) if isinstance(access.offset, Size) else (0, access.offset)
        )
        key = (array, repr((moving, access.strides, access.bounds)), *indices)
        if key not in self._starts:
            self._starts[key] = self._find(array, replace(access, offset=moving), indices, scale)
        step = f"i64 {fixed * scale}"
        return [self._b.let(f"getelementptr i8, ptr {x}, {step}") for x in self._starts[key]]

    def _find(
        self, array: Array, access: Access, indices: Sequence[str | Scope], scale: int
    ) -> list[str]:
        b, frame = self._b, self._frame
        common, own = offsets(b, access, indices, self.size, self.word)
        common = b.let(f"mul i64 {common}, {scale}")
        if frame.has_rows(array):
            starts = [b.let(f"add i64 {self.word(array, k)}, {common}") for k in range(b.lanes)]
        else:
            starts = [b.let(f"add i64 {self.word(array)}, {common}")]
        if own:
            lane_bytes = b.bits // 8 * array.is_local
            steps = [b.let(f"sext i32 {x} to i64") for x in b.lanes_of(own, "i32")]
            steps = [b.let(f"mul i64 {x}, {scale}") for x in steps]
            steps = [b.let(f"add i64 {x}, {k * lane_bytes}") for k, x in enumerate(steps)]
            starts = [b.let(f"add i64 {starts[k % len(starts)]}, {x}") for k, x in enumerate(steps)]
        return [b.let(f"inttoptr i64 {start} to ptr") for start in starts]


def _total(b: Block, value: str) -> str:
    """The sum over the lanes."""
    lanes = b.lanes
    while lanes > 1:
        half = lanes // 2
        low, high = (b.shuffle(lanes, value, "poison", range(k, k + half)) for k in (0, half))
        value, lanes = b.let(f"fadd <{half} x {b.scalar}> {low}, {high}"), half
    return b.let(f"extractelement <1 x {b.scalar}> {value}, i32 0")
