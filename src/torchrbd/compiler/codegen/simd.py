"""A CPU kernel in IR: one SIMD lane per sample.

`kernel(arguments)` takes an array of int64: the next unclaimed sample, the number of samples, how
many to claim at once, and then an address and a row stride in bytes for each input and output.
Any number of threads may run it on one array; they share out the samples among themselves.

For each block of samples it transposes the inputs into *slots* of scratch memory, runs the
arithmetic in parts, and transposes the outputs back. Parts keep the compile time linear.
"""

from collections.abc import Sequence

from torchrbd.compiler.codegen import transposes
from torchrbd.compiler.codegen.body import Body
from torchrbd.compiler.codegen.ir import Block
from torchrbd.compiler.codegen.schedule import schedule
from torchrbd.compiler.codegen.selection import node_of, select_instructions
from torchrbd.compiler.graph import Listing

HEADER_WORDS = 3
_PART_SIZE = 200
_JUNK_SLOT = 0


def simd_module(listing: Listing, widths: Sequence[int], bits: int, vector_bits: int) -> str:
    """The IR for inputs that have `widths` numbers per sample."""
    return _Module(listing, widths, bits, vector_bits // bits).text()


class _Module:
    def __init__(self, listing: Listing, widths: Sequence[int], bits: int, lanes: int) -> None:
        self._code, self._widths = select_instructions(listing), widths
        self._bits, self._lanes, self._slot_bytes = bits, lanes, lanes * bits // 8
        self._definitions: dict[str, None] = {}
        self._results = list(
            dict.fromkeys(value for output in self._code.outputs for value in output)
        )
        # Inputs and results keep their slots. Values that cross from part to part take turns.
        self._slots = {node: slot for slot, node in enumerate(self._code.inputs, 1)}
        self._result_slots = {v: slot for slot, v in enumerate(self._results, len(self._slots) + 1)}
        self._slot_count = 1 + len(self._slots) + len(self._results)
        self._free_slots: list[int] = []

    def text(self) -> str:
        kernel = self._kernel([*self._loads(), *self._parts(), *self._stores()])
        width = self._lanes * self._bits
        attributes = f'attributes #0 = {{ noinline nounwind "min-legal-vector-width"="{width}" }}'
        declarations = ("declare ptr @malloc(i64)", "declare void @free(ptr)")
        return "\n".join([*declarations, *self._definitions, kernel, attributes])

    def _address(self, b: Block, slot: int) -> str:
        return b.let(f"getelementptr i8, ptr %slots, i64 {slot * self._slot_bytes}")

    def _parts(self) -> list[str]:
        code = self._code
        varying = [value for value in self._results if node_of(value) not in code.constants]
        order = [t for t in schedule(code, [[v] for v in varying]) if t not in code.inputs]
        parts = [order[start : start + _PART_SIZE] for start in range(0, len(order), _PART_SIZE)]
        last_reader = {
            node_of(value): number
            for number, part in enumerate(parts)
            for task in part
            for value in (code.instructions[task].operands if task >= 0 else [varying[~task]])
        }
        for number, part in enumerate(parts):
            self._part(number, part, varying, last_reader)
        return [f"call void @part{number}(ptr %slots)" for number in range(len(parts))]

    def _part(
        self, number: int, tasks: list[int], results: list[int], last_reader: dict[int, int]
    ) -> None:
        b = Block(self._bits, self._lanes)
        body = Body(
            b,
            self._code,
            lambda node: b.let(f"load {b.real}, ptr {self._address(b, self._slots[node])}"),
        )
        for task in tasks:
            if task < 0:
                self._keep(b, body.value(results[~task]), self._result_slots[results[~task]])
                continue
            body.compute(task)
            if last_reader[task] > number:
                self._slots[task] = self._free_slots.pop() if self._free_slots else self._new_slot()
                self._keep(b, body.value(task), self._slots[task])
        for node in body.names:
            if (
                last_reader[node] == number
                and node in self._slots
                and node not in self._code.inputs
            ):
                self._free_slots.append(self._slots.pop(node))
        b.do("ret void")
        self._definitions |= b.needs
        self._definitions[b.define(f"internal void @part{number}(ptr noalias %slots) #0")] = None

    def _new_slot(self) -> int:
        self._slot_count += 1
        return self._slot_count - 1

    def _keep(self, b: Block, value: str, slot: int) -> None:
        b.do(f"store {b.real} {value}, ptr {self._address(b, slot)}")

    def _loads(self) -> list[str]:
        columns: list[dict[int, int]] = [{} for _ in self._widths]
        for node, (argument, column) in self._code.inputs.items():
            columns[argument][column] = self._slots[node]
        return [
            self._transfer("load", k, self._widths[k], used)
            for k, used in enumerate(columns)
            if used
        ]

    def _stores(self) -> list[str]:
        return [
            self._transfer(
                "store",
                k,
                len(output),
                dict(enumerate(map(self._result_slots.__getitem__, output))),
            )
            for k, output in enumerate(self._code.outputs, len(self._widths))
            if output
        ]

    def _transfer(
        self, direction: str, argument: int, row_width: int, slots: dict[int, int]
    ) -> str:
        width = transposes.tile_width(self._bits, row_width)
        starts, table = transposes.tile_starts(self._bits, row_width, slots), []
        for start in starts:
            table.append(start * self._bits // 8)
            table += [slots.get(start + k, _JUNK_SLOT) * self._slot_bytes for k in range(width)]
        entries = ", ".join(f"i32 {entry}" for entry in table)
        define = transposes.loader if direction == "load" else transposes.storer
        self._definitions[define(self._bits, self._lanes, width)] = None
        self._definitions[
            f"@table{argument} = internal constant [{len(table)} x i32] [{entries}]"
        ] = None
        return (
            f"call void @{direction}{width}(ptr %row{argument}, i64 %stride{argument}, "
            f"i64 %last_lane, ptr @table{argument}, i64 {len(starts)}, ptr %slots)"
        )

    def _kernel(self, calls: list[str]) -> str:
        b = Block(self._bits, self._lanes)

        def word(place: int, kind: str = "i64") -> str:
            return f"load {kind}, ptr {b.let(f'getelementptr i64, ptr %arguments, i64 {place}')}"

        b.do(f"%memory = call ptr @malloc(i64 {self._slot_count * self._slot_bytes + 64})")
        b.do(f"br i1 {b.let('icmp eq ptr %memory, null')}, label %done, label %prepare")
        b.label("prepare")
        padded = b.let("getelementptr i8, ptr %memory, i64 63")
        b.do(f"%slots = call ptr @llvm.ptrmask.p0.i64(ptr {padded}, i64 -64)")
        for value in self._results:
            if (number := self._code.constants.get(node_of(value))) is not None:
                self._keep(b, b.const(number if value >= 0 else -number), self._result_slots[value])
        b.do(f"%count = {word(1)}")
        b.do(f"%grain = {word(2)}")
        tensors = range(len(self._widths) + len(self._code.outputs))
        for k in tensors:
            b.do(f"%base{k} = {word(HEADER_WORDS + 2 * k, 'ptr')}")
            b.do(f"%stride{k} = {word(HEADER_WORDS + 2 * k + 1)}")
        b.do("br label %claim")

        b.label("claim")
        b.do("%first = atomicrmw add ptr %arguments, i64 %grain monotonic")
        b.do(f"%stop = call i64 @llvm.umin.i64(i64 {b.let('add i64 %first, %grain')}, i64 %count)")
        b.do(f"br i1 {b.let('icmp ult i64 %first, %count')}, label %block, label %done")

        b.label("block")
        b.do("%sample = phi i64 [%first, %claim], [%next, %block]")
        b.do(f"%last_lane = sub i64 {b.let('sub i64 %stop, %sample')}, 1")
        for k in tensors:
            offset = b.let(f"mul i64 %sample, %stride{k}")
            b.do(f"%row{k} = getelementptr i8, ptr %base{k}, i64 {offset}")
        b.lines += calls
        b.do(f"%next = add i64 %sample, {self._lanes}")
        b.do(f"br i1 {b.let('icmp ult i64 %next, %stop')}, label %block, label %claim")

        b.label("done")
        b.do("call void @free(ptr %memory)")
        b.do("ret void")
        return b.define("void @kernel(ptr %arguments) #0")
