"""A CPU kernel's arithmetic, as functions that read and write the slots of a frame.

Short parts keep the compile time linear. A loop calls the parts of its body.
"""

from collections.abc import Hashable, Mapping

from torchrbd.compiler.codegen.body import Body
from torchrbd.compiler.codegen.ir import Block
from torchrbd.compiler.codegen.loops import any_lane, as_real, only_if, run_loop
from torchrbd.compiler.codegen.schedule import schedule, split
from torchrbd.compiler.codegen.scope import Scope
from torchrbd.compiler.codegen.selection import node_of
from torchrbd.compiler.codegen.simd_angles import Angle, looped, unrolled
from torchrbd.compiler.codegen.simd_memory import MASK, Frame, Memory
from torchrbd.compiler.codegen.simd_rows import Inline, Rows
from torchrbd.compiler.listing import COUNTER, Load, Loop, Put, Result

_PART_SIZE, _WIDE_PART_SIZE = 200, 2000
"""Longer parts pay most with the 32 registers that come with 512-bit vectors."""
_MOST_IN_LONG_PARTS = 20_000
"""They take up to three times as long to compile, which matters for a larger kernel."""
_LONGER_INLINE = 5
"""With inline tensors: each part loads their rows' addresses, and may repeat a transpose."""


class Parts:
    """The functions in `names` take the `inputs` from their slots, and fill those of `results`.

    Results that are `constants` get no slot. A loop's body has a `name`, and keeps its inputs for
    the next iteration. Within a guarded loop, the slot `mask` is zero in lanes that rest. Some
    arguments are `given` in slots that they have already. `inline` tensors need no slots.
    """

    def __init__(
        self,
        scope: Scope,
        frame: Frame,
        inline: Inline,
        name: str = "",
        mask: Hashable = None,
        given: Mapping[int, int] = {},
    ) -> None:
        self._scope, self._code, self._frame = scope, scope.code, frame
        self._name, self._mask, self._inline = name, mask, inline
        self.definitions: dict[str, None] = {}
        self.names: list[str] = []
        self._free_slots: list[int] = []
        self.inputs = {
            x: given.get(k) or frame.take()
            for x, (k, _) in scope.code.inputs.items()
            if k not in inline.widths
        }
        self._slots, self._kept = dict(self.inputs), self.inputs if name else {}
        self._carries: dict[int, list[int]] = {}

        values = dict.fromkeys(value for output in inline.outputs.values() for value in output)
        self.constants = {
            value: scope.code.constants[node_of(value)] * (1 if value >= 0 else -1)
            for value in values
            if node_of(value) in scope.code.constants
        }
        self.results: dict[int, int] = {}
        self._clear_arrays()
        self._angles()
        self._arithmetic([value for value in values if value not in self.constants])

    def _take_slot(self) -> int:
        return self._free_slots.pop() if self._free_slots else self._frame.take()

    def _clear_arrays(self) -> None:
        if self._scope.locals:
            b = Block(self._frame.bits, self._frame.lanes)
            for array in self._scope.locals:
                Memory(b, self._frame).clear(array)
            b.do("ret void")
            self._define("clear", b)

    def _angles(self) -> None:
        frame, inputs, angles = self._frame, self._code.inputs, dict[int, Angle]()
        for node, (op, operands) in self._code.instructions.items():
            if op in ("sin", "cos") and (x := operands[0]) in inputs:
                if x not in self._slots:
                    self._slots[x] = self._take_slot()
                self._slots[node] = slot = self._take_slot()
                angles[x] = angles.get(x, Angle(self._slots[x]))._replace(**{op: slot})
        if not angles:
            return
        self._define("angles", looped(frame, f"@{self._name}angle_slots", list(angles.values())))
        if angles.keys() - self.inputs.keys():
            b = Block(frame.bits, frame.lanes)
            memory = Memory(b, frame)
            rows = Rows(b, memory, self._inline)
            values = (
                memory.get(self.inputs[x]) if x in self.inputs else rows.column(*inputs[x])
                for x in angles
            )
            unrolled(b, memory, zip(angles.values(), values, strict=True), self.names.pop())
            self._define("unrolled_angles", b)

    def _arithmetic(self, results: list[int]) -> None:
        ready = dict.fromkeys([*self._code.inputs, *self._slots], (0, 0))
        stores = [*([x] for x in results), *(x.values for x in self._inline.tiles)]
        left = {node: x for node, x in self._code.instructions.items() if node not in ready}
        tasks = schedule(
            self._code._replace(instructions=left, inputs=ready),
            [*stores, self._scope.terms],
        )
        order = [task for task in tasks if task not in ready and ~task != len(stores)]
        can_be_long = self._frame.is_wide and len(order) <= _MOST_IN_LONG_PARTS
        size = _WIDE_PART_SIZE if can_be_long else _PART_SIZE
        size *= _LONGER_INLINE if self._inline.widths else 1
        parts, last_reader = split(self._code, order, stores, size)
        for number, part in enumerate(parts):
            self._part(number, part, results, last_reader)

    def _part(
        self, number: int, tasks: list[int], results: list[int], last_reader: dict[int, int]
    ) -> None:
        b = Block(self._frame.bits, self._frame.lanes)
        memory = Memory(b, self._frame)

        def keep(value: int) -> int:
            name, slot = body.value(value), self._take_slot()
            memory.set(slot, name)
            return slot

        def fetch(node: int) -> str:
            if node in self._slots:
                return memory.get(self._slots[node])
            name = rows.column(*self._code.inputs[node])
            if last_reader[node] > number:
                self._slots[node] = self._take_slot()
                memory.set(self._slots[node], name)
            return name

        rows = Rows(b, memory, self._inline)
        body = Body(b, self._scope, fetch)
        for task in tasks:
            if task >= 0:
                if isinstance(self._code.instructions[task].op, str):
                    body.compute(task)
                else:
                    self._access_or_loop(task, body, memory)
                if task in body.names and last_reader[task] > number:
                    self._slots[task] = keep(task)
            elif ~task >= len(results):
                tile = self._inline.tiles[~task - len(results)]
                rows.store(tile, list(map(body.value, tile.values)))
            else:
                value = results[~task]
                self.results[value] = self._slots[value] if value in self._slots else keep(value)
        # A slot is free once its last reader has run, unless it holds a result.
        for node in {*body.names, *(node_of(results[~t]) for t in tasks if 0 <= ~t < len(results))}:
            is_needed = node in self.results or node in self._kept
            if last_reader[node] == number and node in self._slots and not is_needed:
                self._free_slots.append(self._slots.pop(node))
        b.do("ret void")
        self._define(f"part{number}", b)

    def _access_or_loop(self, node: int, body: Body, memory: Memory) -> None:
        b, scope, (op, operands) = body.block, self._scope, self._code.instructions[node]
        if isinstance(op, Load | Put):
            pairs = zip(operands[1:], body.indices(node), strict=True)
            memory.uniform |= {str(name) for x, name in pairs if node_of(x) in scope.uniform}
        if isinstance(op, Load):
            body.names[node] = memory.load(scope.arrays[operands[0]], op, body.indices(node))
        elif isinstance(op, Put):
            for array in scope.targets[node]:
                value = body.value(operands[0])
                # Lanes past the batch's end must keep repeating its last sample, but not add it.
                for key in filter(None, (self._mask, None if array.is_local else MASK)):
                    mask = memory.get(self._frame.slot_of(key))
                    value = b.from_bits(b.bitwise("and", b.to_bits(value), b.to_bits(mask)))
                memory.add(array, op, body.indices(node), value)
        elif isinstance(op, Loop):
            self._loop(node, op, body, memory)
        elif isinstance(op, Result) and not op.is_term:
            body.names[node] = memory.get(self._carries[operands[0]][op.number])

    def _loop(self, node: int, loop: Loop, body: Body, memory: Memory) -> None:
        b, frame, scope = body.block, self._frame, self._scope.bodies[node]
        mask = (MASK, scope) if loop.guarded else self._mask
        operands = self._code.instructions[node].operands
        fixed = dict(list(enumerate(operands))[loop.carries :])
        given = {k: self._slots[x] for k, x in fixed.items() if x in self._slots}
        inner = Parts(
            scope, frame, Inline({}, [], scope.scalars), f"{self._name}loop{node}_", mask, given
        )
        self.definitions |= inner.definitions
        slots = {scope.code.inputs[x][0]: slot for x, slot in inner.inputs.items()}

        def pass_operands() -> None:
            known = dict(body.names)
            for k in sorted(slots.keys() & fixed.keys() - given.keys()):
                memory.set(slots[k], body.value(fixed[k]))
            body.names = known  # what a branch loads is not there after it

        def keep(carries: list[str]) -> None:
            for slot, value in zip(self._carries[node], carries, strict=True):
                memory.set(slot, value)

        def iteration(counter: str, carries: list[str], active: str | None) -> list[str]:
            memory.set_word(scope, counter)
            for k, value in (*enumerate(carries), (COUNTER, as_real(b, counter))):
                if k in slots:
                    memory.set(slots[k], value)
            if active:
                every = b.from_bits(b.integer(-1))
                outer = memory.get(frame.slot_of(self._mask)) if self._mask else every
                memory.set(frame.slot_of(mask), b.select(active, outer, b.const(0.0)))
            for name in inner.names:
                b.do(f"call void @{name}(ptr %slots)")
            return [
                b.const(inner.constants[x])
                if x in inner.constants
                else memory.get(inner.results[x])
                for (x,) in scope.scalars.values()
            ]

        initial = [body.value(x) for x in operands[: loop.carries]]
        self._carries[node] = [frame.take() for _ in initial]
        if not loop.guarded:
            pass_operands()
            keep(run_loop(b, loop, memory.size(loop.length), initial, iteration))
            return
        keep(initial)
        active = b.compare("olt", b.const(0.0), initial[0])
        with only_if(b, any_lane(b, active)):
            pass_operands()
            if loop.is_conditional:
                pairs = zip(iteration("0", initial, active), initial, strict=True)
                keep([b.select(active, new, old) for new, old in pairs])
            else:
                keep(run_loop(b, loop, memory.size(loop.length), initial, iteration))

    def _define(self, name: str, b: Block) -> None:
        self.definitions |= b.needs
        self.names.append(name := self._name + name)
        # Without a realigned stack, half of the spills would straddle cache lines.
        header = f'internal void @{name}(ptr noalias %slots) "stackrealign" alignstack(64) #0'
        self.definitions[b.define(header)] = None
