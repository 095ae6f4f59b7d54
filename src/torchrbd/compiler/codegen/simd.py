"""A CPU kernel in IR: one SIMD lane per sample.

`kernel(arguments)` takes an array of int64: the next unclaimed sample, the number of samples, how
many to claim at once, and then an address and a row stride in bytes for each input and output,
and last the listing's sizes. Any number of threads may run it on one array; they share out the
samples among themselves. One that finds none left sets the bit `LATE` in the first word. It returns
zero if it got no scratch memory.

Results that are arrays must start at zero. One that is `shared` gets the sum over all samples.

Each block of samples passes through *stages*: its inputs are transposed into slots, the parts of
the arithmetic run, and its outputs are transposed back. A *group* of blocks takes each stage
together, so that the processor decodes the stage once for all of them. The parts transpose narrow
tensors themselves (`simd_rows.py`).
"""

from collections.abc import Collection, Sequence
from typing import NamedTuple

from torchrbd.compiler.codegen import transposes
from torchrbd.compiler.codegen.ir import Block, table_of
from torchrbd.compiler.codegen.loops import only_if, repeat, size_of
from torchrbd.compiler.codegen.scope import Array, kernel_scope, partly_cleared
from torchrbd.compiler.codegen.simd_arithmetic import Parts
from torchrbd.compiler.codegen.simd_memory import JUNK_SLOT, MASK, USED, Frame, Memory
from torchrbd.compiler.codegen.simd_rows import choose_inline
from torchrbd.compiler.listing import Listing

HEADER_WORDS = 3
LATE = 1 << 62
_GROUP = 4
"""Of 512-bit blocks, half as many fit the first-level cache."""
_DECLARATIONS = (
    "declare ptr @malloc(i64)",
    "declare void @free(ptr)",
    "declare ptr @memset(ptr, i32, i64)",
)


def simd_module(
    listing: Listing,
    widths: Sequence[int],
    bits: int,
    vector_bits: int,
    shared: Collection[int] = (),
) -> str:
    """The IR for inputs that have `widths` numbers per sample. `shared` arrays have one row."""
    return _Module(listing, widths, Frame(bits, vector_bits // bits, shared)).text()


class _Stage(NamedTuple):
    """A function of a block's slots. One that moves `tiles` also gets the rows of a `tensor`.

    The stage without a function tells a block where its rows of the arrays and inline tensors are.
    """

    function: str
    tensor: int | None = None
    tiles: int = 0


class _Module:
    def __init__(self, listing: Listing, widths: Sequence[int], frame: Frame) -> None:
        self._scope, self._widths, self._frame = kernel_scope(listing, len(widths)), widths, frame
        self._code, self._bits, self._lanes = self._scope.code, frame.bits, frame.lanes
        frame.tracked = partly_cleared(self._scope)
        self._inline = choose_inline(self._scope, widths, frame)
        self._parts = Parts(self._scope, frame, self._inline)
        self._definitions = dict(self._parts.definitions)
        self._results = self._parts.results | {x: frame.take() for x in self._parts.constants}
        self._block_bytes = frame.slot_count * frame.slot_bytes
        self._group = 1 if self._scope.bodies else _GROUP // (1 + frame.is_wide)
        self._sizes = list(listing.identity()[1]) if frame.named else []
        used = [x for x in self._scope.tensors if x in frame.named]
        self._totals = [x for x in used if x.number >= len(widths) and not frame.has_rows(x)]

    def text(self) -> str:
        rows = [_Stage("")] if self._frame.named else []
        kernel = self._kernel(
            [*rows, *self._loads(), *map(_Stage, self._parts.names), *self._stores()]
        )
        width = self._lanes * self._bits
        attributes = f'attributes #0 = {{ noinline nounwind "min-legal-vector-width"="{width}" }}'
        return "\n".join([*_DECLARATIONS, *self._definitions, kernel, attributes])

    def _loads(self) -> list[_Stage]:
        columns: list[dict[int, int]] = [{} for _ in self._widths]
        for node, (argument, column) in self._code.inputs.items():
            if argument not in self._inline.widths:
                columns[argument][column] = self._parts.inputs[node]
        return [
            self._transfer("load", k, self._widths[k], used)
            for k, used in enumerate(columns)
            if used
        ]

    def _stores(self) -> list[_Stage]:
        slot_of = self._results.__getitem__
        return [
            self._transfer("store", k, len(output), dict(enumerate(map(slot_of, output))))
            for k, output in self._inline.outputs.items()
        ]

    def _transfer(
        self, direction: str, tensor: int, row_width: int, slots: dict[int, int]
    ) -> _Stage:
        width, size = (
            transposes.tile_width(self._bits, self._lanes, row_width),
            self._frame.slot_bytes,
        )
        starts, table = transposes.tile_starts(width, row_width, slots), []
        for start in starts:
            table.append(start * self._bits // 8)
            table += [slots.get(start + k, JUNK_SLOT) * size for k in range(width)]
        define = transposes.loader if direction == "load" else transposes.storer
        self._definitions[define(self._bits, self._lanes, width)] = None
        self._definitions[table_of(f"@table{tensor}", table)] = None
        return _Stage(f"{direction}{width}", tensor, len(starts))

    def _kernel(self, stages: list[_Stage]) -> str:
        b = Block(self._bits, self._lanes)
        self._read_arguments(b)
        claimed = b.let("load atomic i64, ptr %arguments monotonic, align 8")
        b.do(f"br i1 {b.let(f'icmp ult i64 {claimed}, %count')}, label %in_time, label %late")
        b.label("late")
        b.let(f"atomicrmw or ptr %arguments, i64 {LATE} monotonic")
        b.do("ret i32 1")

        b.label("in_time")
        starts, end = self._lay_out(b)
        b.do(f"%memory = call ptr @malloc(i64 {b.let(f'add i64 {end}, 64')})")
        b.do(f"br i1 {b.let('icmp eq ptr %memory, null')}, label %failed, label %prepare")
        b.label("prepare")
        totals = self._prepare(b, starts)
        b.do("br label %claim")

        b.label("claim")
        b.do("%first = atomicrmw add ptr %arguments, i64 %grain monotonic")
        b.do(f"%stop = call i64 @llvm.umin.i64(i64 {b.let('add i64 %first, %grain')}, i64 %count)")
        b.do(f"br i1 {b.let('icmp ult i64 %first, %count')}, label %group, label %done")

        b.label("group")
        b.do(f"%start = phi i64 [%first, %claim], [%end, %stage{len(stages)}]")
        full = b.let(f"add i64 %start, {self._group * self._lanes}")
        b.do(f"%end = call i64 @llvm.umin.i64(i64 {full}, i64 %stop)")
        b.do("br label %stage0")
        for number, stage in enumerate(stages):
            self._for_each_block(b, number, stage)
        b.label(f"stage{len(stages)}")
        b.do(f"br i1 {b.let('icmp ult i64 %end, %stop')}, label %group, label %claim")

        b.label("done")
        for array, start in totals.items():
            self._hand_in(b, array, start)
        b.do("call void @free(ptr %memory)")
        b.do("ret i32 1")
        b.label("failed")
        b.do("ret i32 0")
        self._definitions |= b.needs
        return b.define("i32 @kernel(ptr %arguments) #0")

    def _read_arguments(self, b: Block) -> None:
        def word(place: int, kind: str = "i64") -> str:
            return f"load {kind}, ptr {b.let(f'getelementptr i64, ptr %arguments, i64 {place}')}"

        tensors = len(self._widths) + len(self._code.outputs)
        b.do(f"%count = {word(1)}")
        b.do(f"%grain = {word(2)}")
        for k in range(tensors):
            b.do(f"%base{k} = {word(HEADER_WORDS + 2 * k, 'ptr')}")
            b.do(f"%stride{k} = {word(HEADER_WORDS + 2 * k + 1)}")
        for k in range(len(self._sizes)):
            b.do(f"%size{k} = {word(HEADER_WORDS + 2 * tensors + k)}")

    def _lay_out(self, b: Block) -> tuple[dict[tuple[Array, int], str], str]:
        """After the frames come each block's local arrays, and this thread's own totals."""
        starts, end = {}, str(self._group * self._block_bytes)
        for array in (*self._scope.scratch, *self._totals):
            entry = self._frame.slot_bytes if array.is_local else self._bits // 8
            size = b.let(f"mul i64 {size_of(self._sizes, array.size)}, {entry}")
            for block in range(self._group if array.is_local else 1):
                starts[array, block], end = end, b.let(f"add i64 {end}, {size}")
        return starts, end

    def _prepare(self, b: Block, starts: dict[tuple[Array, int], str]) -> dict[Array, str]:
        """Fill the slots that never change. Returns where this thread's totals are."""
        padded = b.let("getelementptr i8, ptr %memory, i64 63")
        b.do(f"%scratch = call ptr @llvm.ptrmask.p0.i64(ptr {padded}, i64 -64)")
        places = {x: b.let(f"getelementptr i8, ptr %scratch, i64 {k}") for x, k in starts.items()}
        for array in self._totals:
            size = b.let(f"mul i64 {size_of(self._sizes, array.size)}, {self._bits // 8}")
            b.let(f"call ptr @memset(ptr {places[array, 0]}, i32 0, i64 {size})")
        for block in range(self._group):
            slots = b.let(f"getelementptr i8, ptr %scratch, i64 {block * self._block_bytes}")
            memory = Memory(b, self._frame, slots)
            for value, number in self._parts.constants.items():
                memory.set(self._results[value], b.const(number))
            for key in self._frame.named:
                if isinstance(key, Array) and not self._frame.has_rows(key):
                    place = places.get((key, block * key.is_local), f"%base{key.number}")
                    if key.is_constant:
                        place = b.constants(f"@constants{-key.number}", self._scope.tables[key])
                    memory.set_word(key, b.let(f"ptrtoint ptr {place} to i64"))
                elif key in self._sizes:
                    memory.set_word(key, f"%size{self._sizes.index(key)}")
            for array in filter(self._frame.tracked.__contains__, self._scope.scratch):
                memory.set_word((USED, array), size_of(self._sizes, array.size))
        return {array: places[array, 0] for array in self._totals}

    def _find_rows(self, b: Block, memory: Memory, first: str) -> None:
        """Lanes past the batch's end repeat its last row, and their mask is zero."""
        words = b.per_lane("i64")
        lanes = ", ".join(f"i64 {k}" for k in range(self._lanes))
        samples = b.let(f"add {words} {b.splat(first, 'i64')}, <{lanes}>")
        last = b.splat(b.let("sub i64 %end, 1"), "i64")
        is_real = b.let(f"icmp sle {words} {samples}, {last}")
        samples = b.let(f"select {b.flag} {is_real}, {words} {samples}, {words} {last}")
        for key, slot in self._frame.named.items():
            if isinstance(key, Array) and self._frame.has_rows(key):
                base = b.splat(b.let(f"ptrtoint ptr %base{key.number} to i64"), "i64")
                offsets = b.let(f"mul {words} {samples}, {b.splat(f'%stride{key.number}', 'i64')}")
                rows = b.let(f"add {words} {base}, {offsets}")
                b.do(f"store {words} {rows}, ptr {memory.address(slot)}, align 8")
            elif key == MASK:
                memory.set(slot, b.from_bits(b.let(f"sext {b.flag} {is_real} to {b.whole}")))

    def _hand_in(self, b: Block, array: Array, start: str) -> None:
        """Add this thread's totals to the result, which other threads may be doing too."""

        def entry(number: str, _: list[str]) -> None:
            own, shared = (
                b.let(f"getelementptr {b.scalar}, ptr {x}, i64 {number}")
                for x in (start, f"%base{array.number}")
            )
            value = b.let(f"load {b.scalar}, ptr {own}")
            with only_if(b, b.let(f"fcmp une {b.scalar} {value}, 0.0")):
                b.let(f"atomicrmw fadd ptr {shared}, {b.scalar} {value} monotonic")

        repeat(b, size_of(self._sizes, array.size), entry)

    def _for_each_block(self, b: Block, n: int, stage: _Stage) -> None:
        before, k = b.current, stage.tensor
        b.label(f"stage{n}")
        b.do(f"%sample{n} = phi i64 [%start, %{before}], [%next{n}, %stage{n}]")
        b.do(f"%slots{n} = phi ptr [%scratch, %{before}], [%more{n}, %stage{n}]")
        rows = ""
        if k is not None:
            row = b.let(
                f"getelementptr i8, ptr %base{k}, i64 {b.let(f'mul i64 %sample{n}, %stride{k}')}"
            )
            last = b.let(f"sub i64 {b.let(f'sub i64 %end, %sample{n}')}, 1")
            rows = f"ptr {row}, i64 %stride{k}, i64 {last}, ptr @table{k}, i64 {stage.tiles}, "
        if stage.function:
            b.do(f"call void @{stage.function}({rows}ptr %slots{n})")
        else:
            self._find_rows(b, Memory(b, self._frame, f"%slots{n}"), f"%sample{n}")
        b.do(f"%next{n} = add i64 %sample{n}, {self._lanes}")
        b.do(f"%more{n} = getelementptr i8, ptr %slots{n}, i64 {self._block_bytes}")
        b.do(f"br i1 {b.let(f'icmp ult i64 %next{n}, %end')}, label %stage{n}, label %stage{n + 1}")
