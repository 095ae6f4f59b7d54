"""A CPU kernel's scratch memory, and IR that reads and adds to its arrays.

A local array has a vector for each entry. A tensor has a row for each lane, or one that all share.
"""

from collections.abc import Collection, Hashable, Sequence
from dataclasses import replace
from functools import cache

from torchrbd.compiler.codegen.ir import Block
from torchrbd.compiler.codegen.loops import offsets, only_if
from torchrbd.compiler.codegen.scope import Array, Scope
from torchrbd.compiler.listing import Access, Size

JUNK_SLOT = 0
"""Takes what nothing will read."""
MASK = "mask"
"""The key of a slot with all bits set, but for none in the lanes past the batch's end."""
USED = "used"
"""With an array, the key of a word: how many of its first entries may be other than zero."""
_MOST_STORES = 16  # below this, calling `memset` takes longer


class Frame:
    """The *slots* of one block of samples. A slot holds one number for each lane.

    Some hold 64-bit words instead: sizes by their `repr`, the address of each array or inline
    tensor (of each lane's row, if it has rows), and the counter of each loop's body.
    """

    def __init__(self, bits: int, lanes: int, shared: Collection[int]) -> None:
        self.bits, self.lanes, self._shared = bits, lanes, shared
        self.slot_bytes, self.slot_count = lanes * bits // 8, 1
        self.is_wide = lanes * bits == 512
        self.named: dict[Hashable, int] = {}
        self.tracked: Collection[Array] = ()
        """The arrays that are cleared only as far as they were `USED`, as a loop may end early."""

    def take(self, count: int = 1) -> int:
        self.slot_count += count
        return self.slot_count - count

    def slot_of(self, key: Hashable) -> int:
        if key not in self.named:
            has_rows = isinstance(key, Array) and self.has_rows(key)
            self.named[key] = self.take(64 // self.bits if has_rows else 1)
        return self.named[key]

    def has_rows(self, array: Array) -> bool:
        return not (array.is_local or array.is_constant or array.number in self._shared)


class Memory:
    """Writes accesses into one function, in which `slots` points to a frame."""

    def __init__(self, b: Block, frame: Frame, slots: str = "%slots") -> None:
        self._b, self._frame, self._slots = b, frame, slots
        self._starts: dict[Hashable, tuple[str, bool]] = {}
        self._marked: set[Hashable] = set()
        self.uniform: set[str] = set()
        """The names of indices that are the same in all lanes."""

    def address(self, slot: int, word: int = 0) -> str:
        offset = slot * self._frame.slot_bytes + 8 * word
        return self._b.let(f"getelementptr i8, ptr {self._slots}, i64 {offset}")

    def get(self, slot: int) -> str:
        return self._b.let(f"load {self._b.real}, ptr {self.address(slot)}")

    def set(self, slot: int, value: str) -> None:
        self._b.do(f"store {self._b.real} {value}, ptr {self.address(slot)}")

    def word(self, key: Hashable, lane: int = 0) -> str:
        return self._b.let(f"load i64, ptr {self.address(self._frame.slot_of(key), lane)}")

    def set_word(self, key: Hashable, value: str) -> None:
        self._b.do(f"store i64 {value}, ptr {self.address(self._frame.slot_of(key))}")

    def size(self, number: int) -> str:
        return self.word(repr(number)) if isinstance(number, Size) else str(number)

    def clear(self, array: Array) -> None:
        b = self._b
        start = b.let(f"inttoptr i64 {self.word(array)} to ptr")
        is_tracked = array in self._frame.tracked
        if not (is_tracked or isinstance(array.size, Size)) and array.size <= _MOST_STORES:
            for k in range(array.size):
                place = b.let(f"getelementptr {b.real}, ptr {start}, i64 {k}")
                b.do(f"store {b.real} {b.const(0.0)}, ptr {place}")
            return
        entries = self.word((USED, array)) if is_tracked else self.size(array.size)
        size = b.let(f"mul i64 {entries}, {self._frame.slot_bytes}")
        with only_if(b, b.let(f"icmp ne i64 {size}, 0")):
            b.let(f"call ptr @memset(ptr {start}, i32 0, i64 {size})")
        if is_tracked:
            self.set_word((USED, array), "0")

    def load(self, array: Array, access: Access, indices: Sequence[str | Scope]) -> str:
        b, (place, is_common) = self._b, self._place(array, access, indices)
        if not is_common:
            b.needs[_lane_by_lane(b.bits, b.lanes, "gather")] = None
            return b.let(f"call {b.real} @gather({place})")
        if array.is_local:
            return b.let(f"load {b.real}, {place}")
        return b.splat(b.let(f"load {b.scalar}, {place}, align 1"), b.scalar)

    def add(self, array: Array, access: Access, indices: Sequence[str | Scope], value: str) -> None:
        b, (place, is_common) = self._b, self._place(array, access, indices)
        if array.is_assigned:
            b.do(f"store {b.real} {value}, {place}")
            return
        if (
            array in self._frame.tracked
            and (key := (array, access.strides, *indices)) not in self._marked
        ):
            self._marked.add(key)
            end = b.let(
                f"mul i64 {b.let(f'add i64 {self.word(indices[0])}, 1')}, {access.strides[0]}"
            )
            end = b.let(f"call i64 @llvm.umin.i64(i64 {end}, i64 {self.size(array.size)})")
            used = self.word((USED, array))
            self.set_word((USED, array), b.let(f"call i64 @llvm.umax.i64(i64 {used}, i64 {end})"))
        if not is_common:
            b.needs[_lane_by_lane(b.bits, b.lanes, "scatter")] = None
            b.do(f"call void @scatter({place}, {b.real} {value})")
        else:
            _add(b, place, *((b.real, value) if array.is_local else (b.scalar, _total(b, value))))

    def _place(
        self, array: Array, access: Access, indices: Sequence[str | Scope]
    ) -> tuple[str, bool]:
        """A pointer, if all lanes have it in common. Else each lane's address, and an offset."""
        b, offset = self._b, access.offset
        scale = self._frame.slot_bytes if array.is_local else b.bits // 8
        access, fixed = (
            (access, 0) if isinstance(offset, Size) else (replace(access, offset=0), offset)
        )
        if (key := (array, repr(access), *indices)) not in self._starts:
            self._starts[key] = self._start(array, access, indices, scale)
        start, is_common = self._starts[key]
        if is_common:
            return f"ptr {b.let(f'getelementptr i8, ptr {start}, i64 {fixed * scale}')}", True
        return f"{b.per_lane('i64')} {start}, i64 {fixed * scale}", False

    def _start(
        self, array: Array, access: Access, indices: Sequence[str | Scope], scale: int
    ) -> tuple[str, bool]:
        b, frame, words = self._b, self._frame, self._b.per_lane("i64")
        common, own = offsets(b, access, indices, self.size, self.word)
        if own and all(isinstance(x, Scope) or x in self.uniform for x in indices):
            first = b.let(f"extractelement {b.per_lane('i32')} {own}, i32 0")
            common, own = b.let(f"add i64 {common}, {b.let(f'sext i32 {first} to i64')}"), None
        common = b.let(f"mul i64 {common}, {scale}")
        if frame.has_rows(array):
            rows = b.let(f"load {words}, ptr {self.address(frame.slot_of(array))}, align 8")
            starts = b.let(f"add {words} {rows}, {b.splat(common, 'i64')}")
        else:
            start = b.let(f"add i64 {self.word(array)}, {common}")
            if not own:
                return b.let(f"inttoptr i64 {start} to ptr"), True
            lanes = (f"i64 {k * b.bits // 8 * array.is_local}" for k in range(b.lanes))
            starts = b.let(f"add {words} {b.splat(start, 'i64')}, <{', '.join(lanes)}>")
        if own:
            steps = b.let(f"sext {b.per_lane('i32')} {own} to {words}")
            steps = b.let(f"mul {words} {steps}, splat (i64 {scale})")
            starts = b.let(f"add {words} {starts}, {steps}")
        return starts, False


@cache
def _lane_by_lane(bits: int, lanes: int, name: str) -> str:
    """`gather` or `scatter`. Inlined, they would take most of the time to compile.

    Lanes take turns, so several may add to one entry.
    """
    b, vector = Block(bits, lanes), "poison"
    for lane, start in enumerate(b.lanes_of("%starts", "i64")):
        place = f"ptr {b.let(f'inttoptr i64 {start} to ptr')}"
        place = f"ptr {b.let(f'getelementptr i8, {place}, i64 %offset')}"
        if name == "gather":
            number = b.let(f"load {b.scalar}, {place}, align 1")
            vector = b.let(f"insertelement {b.real} {vector}, {b.scalar} {number}, i32 {lane}")
        else:
            _add(b, place, b.scalar, b.let(f"extractelement {b.real} %value, i32 {lane}"))
    kind, given = (b.real, "") if name == "gather" else ("void", f", {b.real} %value")
    b.do(f"ret {kind} {vector}" if name == "gather" else "ret void")
    return b.define(f"internal {kind} @{name}({b.per_lane('i64')} %starts, i64 %offset{given}) #0")


def _add(b: Block, place: str, kind: str, term: str) -> None:
    before = b.let(f"load {kind}, {place}")
    b.do(f"store {kind} {b.let(f'fadd {kind} {before}, {term}')}, {place}")


def _total(b: Block, value: str) -> str:
    """The sum over the lanes."""
    lanes = b.lanes
    while lanes > 1:
        half = lanes // 2
        low, high = (b.shuffle(lanes, value, "poison", range(k, k + half)) for k in (0, half))
        value, lanes = b.let(f"fadd <{half} x {b.scalar}> {low}, {high}"), half
    return b.let(f"extractelement <1 x {b.scalar}> {value}, i32 0")
