"""A CPU kernel in IR: one SIMD lane per sample.

`kernel(arguments)` takes an array of int64: the next unclaimed sample, the number of samples, how
many to claim at once, and then an address and a row stride in bytes for each input and output.
Any number of threads may run it on one array; they share out the samples among themselves. It
returns zero if it got no scratch memory.

Each block of samples passes through *stages*: its inputs are transposed into slots, the parts of
the arithmetic run, and its outputs are transposed back. A *group* of blocks takes each stage
together, so that the processor decodes the stage once for all of them.
"""

from collections.abc import Sequence
from typing import NamedTuple

from torchrbd.compiler.codegen import transposes
from torchrbd.compiler.codegen.ir import Block, table_of
from torchrbd.compiler.codegen.selection import select_instructions
from torchrbd.compiler.codegen.simd_arithmetic import JUNK_SLOT, Parts
from torchrbd.compiler.graph import Listing

HEADER_WORDS = 3
_GROUP = 4


def simd_module(listing: Listing, widths: Sequence[int], bits: int, vector_bits: int) -> str:
    """The IR for inputs that have `widths` numbers per sample."""
    return _Module(listing, widths, bits, vector_bits // bits).text()


class _Stage(NamedTuple):
    """A function of a block's slots. One that moves `tiles` also gets the rows of a `tensor`."""

    function: str
    tensor: int | None = None
    tiles: int = 0


class _Module:
    def __init__(self, listing: Listing, widths: Sequence[int], bits: int, lanes: int) -> None:
        self._code, self._widths = select_instructions(listing), widths
        self._bits, self._lanes = bits, lanes
        self._parts = Parts(self._code, bits, lanes)
        self._definitions = dict(self._parts.definitions)
        self._block_bytes = self._parts.slot_count * self._parts.slot_bytes

    def text(self) -> str:
        kernel = self._kernel([*self._loads(), *map(_Stage, self._parts.names), *self._stores()])
        width = self._lanes * self._bits
        attributes = f'attributes #0 = {{ noinline nounwind "min-legal-vector-width"="{width}" }}'
        declarations = ("declare ptr @malloc(i64)", "declare void @free(ptr)")
        return "\n".join([*declarations, *self._definitions, kernel, attributes])

    def _loads(self) -> list[_Stage]:
        columns: list[dict[int, int]] = [{} for _ in self._widths]
        for node, (argument, column) in self._code.inputs.items():
            columns[argument][column] = self._parts.inputs[node]
        return [
            self._transfer("load", k, self._widths[k], used)
            for k, used in enumerate(columns)
            if used
        ]

    def _stores(self) -> list[_Stage]:
        slot_of = self._parts.results.__getitem__
        return [
            self._transfer("store", k, len(output), dict(enumerate(map(slot_of, output))))
            for k, output in enumerate(self._code.outputs, len(self._widths))
            if output
        ]

    def _transfer(
        self, direction: str, tensor: int, row_width: int, slots: dict[int, int]
    ) -> _Stage:
        width, size = (
            transposes.tile_width(self._bits, self._lanes, row_width),
            self._parts.slot_bytes,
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
        b.do(f"%memory = call ptr @malloc(i64 {_GROUP * self._block_bytes + 64})")
        b.do(f"br i1 {b.let('icmp eq ptr %memory, null')}, label %failed, label %prepare")
        b.label("prepare")
        self._prepare(b)
        b.do("br label %claim")

        b.label("claim")
        b.do("%first = atomicrmw add ptr %arguments, i64 %grain monotonic")
        b.do(f"%stop = call i64 @llvm.umin.i64(i64 {b.let('add i64 %first, %grain')}, i64 %count)")
        b.do(f"br i1 {b.let('icmp ult i64 %first, %count')}, label %group, label %done")

        b.label("group")
        b.do(f"%start = phi i64 [%first, %claim], [%end, %stage{len(stages)}]")
        full = b.let(f"add i64 %start, {_GROUP * self._lanes}")
        b.do(f"%end = call i64 @llvm.umin.i64(i64 {full}, i64 %stop)")
        b.do("br label %stage0")
        for number, stage in enumerate(stages):
            self._for_each_block(b, number, stage)
        b.label(f"stage{len(stages)}")
        b.do(f"br i1 {b.let('icmp ult i64 %end, %stop')}, label %group, label %claim")

        b.label("done")
        b.do("call void @free(ptr %memory)")
        b.do("ret i32 1")
        b.label("failed")
        b.do("ret i32 0")
        return b.define("i32 @kernel(ptr %arguments) #0")

    def _prepare(self, b: Block) -> None:
        def word(place: int, kind: str = "i64") -> str:
            return f"load {kind}, ptr {b.let(f'getelementptr i64, ptr %arguments, i64 {place}')}"

        padded = b.let("getelementptr i8, ptr %memory, i64 63")
        b.do(f"%scratch = call ptr @llvm.ptrmask.p0.i64(ptr {padded}, i64 -64)")
        for value, number in self._parts.constants.items():
            start = self._parts.results[value] * self._parts.slot_bytes
            for offset in range(start, _GROUP * self._block_bytes, self._block_bytes):
                slot = b.let(f"getelementptr i8, ptr %scratch, i64 {offset}")
                b.do(f"store {b.real} {b.const(number)}, ptr {slot}")
        b.do(f"%count = {word(1)}")
        b.do(f"%grain = {word(2)}")
        for k in range(len(self._widths) + len(self._code.outputs)):
            b.do(f"%base{k} = {word(HEADER_WORDS + 2 * k, 'ptr')}")
            b.do(f"%stride{k} = {word(HEADER_WORDS + 2 * k + 1)}")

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
        b.do(f"call void @{stage.function}({rows}ptr %slots{n})")
        b.do(f"%next{n} = add i64 %sample{n}, {self._lanes}")
        b.do(f"%more{n} = getelementptr i8, ptr %slots{n}, i64 {self._block_bytes}")
        b.do(f"br i1 {b.let(f'icmp ult i64 %next{n}, %end')}, label %stage{n}, label %stage{n + 1}")
