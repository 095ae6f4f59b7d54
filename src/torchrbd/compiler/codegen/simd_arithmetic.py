"""A CPU kernel's arithmetic, as functions that read and write *slots* of scratch memory.

A slot holds one number for each lane. Short parts keep the compile time linear.
"""

from torchrbd.compiler.codegen import trigonometry
from torchrbd.compiler.codegen.body import Body
from torchrbd.compiler.codegen.ir import Block, for_each_entry, table_of
from torchrbd.compiler.codegen.schedule import schedule
from torchrbd.compiler.codegen.selection import Code, node_of

JUNK_SLOT = 0
"""Takes what nothing will read."""
_PART_SIZE = 200


class Parts:
    """The functions in `names` take the `inputs` from their slots, and fill those of `results`.

    Results that are `constants` are the caller's to fill, once.
    """

    def __init__(self, code: Code, bits: int, lanes: int) -> None:
        self._code, self._bits, self._lanes = code, bits, lanes
        self.slot_bytes, self.slot_count = lanes * bits // 8, 1
        self.definitions: dict[str, None] = {}
        self.names: list[str] = []
        self._free_slots: list[int] = []
        self.inputs = {node: self._take_slot() for node in code.inputs}
        self._slots = dict(self.inputs)

        values = dict.fromkeys(value for output in code.outputs for value in output)
        self.constants = {
            value: code.constants[node_of(value)] * (1 if value >= 0 else -1)
            for value in values
            if node_of(value) in code.constants
        }
        self.results = {value: self._take_slot() for value in self.constants}
        self._angles()
        self._arithmetic([value for value in values if value not in self.constants])

    def _take_slot(self) -> int:
        if self._free_slots:
            return self._free_slots.pop()
        self.slot_count += 1
        return self.slot_count - 1

    def _angles(self) -> None:
        """The sines and cosines of inputs come first, in one short loop."""
        angles: dict[int, list[int]] = {}
        for node, (op, (x, *_)) in self._code.instructions.items():
            if op in ("sin", "cos") and x in self.inputs:
                entry = angles.setdefault(x, [self.inputs[x], JUNK_SLOT, JUNK_SLOT])
                entry[1 + (op == "cos")] = self._slots[node] = self._take_slot()
        if not angles:
            return
        # Two at a time, since one is a long chain of dependent steps. The last may be done twice.
        entries = [*angles.values(), *list(angles.values())[: len(angles) % 2]]
        lanes, b = self._lanes, Block(self._bits, 2 * self._lanes)
        single = f"<{lanes} x {b.scalar}>"

        def two(offsets: list[str]) -> None:
            places = [b.let(f"getelementptr i8, ptr %slots, i64 {x}") for x in offsets]
            x = b.concatenate([b.let(f"load {single}, ptr {p}") for p in places[::3]], lanes)
            for column, both in enumerate(trigonometry.sincos(b, x), 1):
                for start, place in zip((0, lanes), places[column::3], strict=True):
                    half = b.shuffle(b.lanes, both, "poison", range(start, start + lanes))
                    b.do(f"store {single} {half}, ptr {place}")

        for_each_entry(b, "@angle_slots", str(len(entries) // 2), 6, two)
        table = [slot * self.slot_bytes for entry in entries for slot in entry]
        self.definitions[table_of("@angle_slots", table)] = None
        self._define("angles", b)

    def _arithmetic(self, results: list[int]) -> None:
        ready = dict.fromkeys(self._slots, (0, 0))
        left = {node: x for node, x in self._code.instructions.items() if node not in ready}
        tasks = schedule(
            self._code._replace(instructions=left, inputs=ready), [[x] for x in results]
        )
        order = [task for task in tasks if task not in ready]
        parts = [order[start : start + _PART_SIZE] for start in range(0, len(order), _PART_SIZE)]
        last_reader = {
            node_of(value): number
            for number, part in enumerate(parts)
            for task in part
            for value in (left[task].operands if task >= 0 else [results[~task]])
        }
        for number, part in enumerate(parts):
            self._part(number, part, results, last_reader)

    def _part(
        self, number: int, tasks: list[int], results: list[int], last_reader: dict[int, int]
    ) -> None:
        b = Block(self._bits, self._lanes)

        def address(slot: int) -> str:
            return b.let(f"getelementptr i8, ptr %slots, i64 {slot * self.slot_bytes}")

        def keep(value: int) -> int:
            name, slot = body.value(value), self._take_slot()
            b.do(f"store {b.real} {name}, ptr {address(slot)}")
            return slot

        body = Body(
            b, self._code, lambda node: b.let(f"load {b.real}, ptr {address(self._slots[node])}")
        )
        for task in tasks:
            if task >= 0:
                body.compute(task)
                if last_reader[task] > number:
                    self._slots[task] = keep(task)
            else:
                value = results[~task]
                self.results[value] = self._slots[value] if value in self._slots else keep(value)
        # A slot is free once its last reader has run, unless it holds a result.
        for node in {*body.names, *(node_of(results[~t]) for t in tasks if t < 0)}:
            if last_reader[node] == number and node in self._slots and node not in self.results:
                self._free_slots.append(self._slots.pop(node))
        b.do("ret void")
        self._define(f"part{number}", b)

    def _define(self, name: str, b: Block) -> None:
        self.definitions |= b.needs
        # Without a realigned stack, half of the spills would straddle cache lines.
        header = f'internal void @{name}(ptr noalias %slots) "stackrealign" alignstack(64) #0'
        self.definitions[b.define(header)] = None
        self.names.append(name)
