"""What one GPU thread computes, in IR.

A warp's local arrays lie together in global memory, with each entry's 32 numbers side by side.
"""

from collections.abc import Callable, Sequence
from functools import partial

from torchrbd.compiler.codegen import tiles
from torchrbd.compiler.codegen.body import Body
from torchrbd.compiler.codegen.ir import Block
from torchrbd.compiler.codegen.loops import as_real, offsets, repeat, run_loop, size_of
from torchrbd.compiler.codegen.schedule import schedule
from torchrbd.compiler.codegen.scope import Array, Scope
from torchrbd.compiler.codegen.selection import Code, Instruction
from torchrbd.compiler.codegen.tiles import GLOBAL, WARP
from torchrbd.compiler.listing import (
    COUNTER,
    LEAVES,
    Access,
    Listing,
    Load,
    Loop,
    Put,
    Result,
)

_ANGLES_PER_TEST = 64
"""The angles of one test are in registers together."""


class Thread:
    def __init__(self, b: Block, scope: Scope, sizes: list[str]) -> None:
        self._b, self._size = b, partial(size_of, sizes)
        self._tables = {
            array: b.constants(f"@constants{-array.number}", values, GLOBAL.removeprefix("ptr"))
            for array, values in scope.tables.items()
        }
        self._counters: dict[Scope, str] = {}
        self._starts, self._total = dict[Array, str](), "0"
        for array in scope.scratch:
            self._starts[array] = self._total
            self._total = b.let(f"add i64 {self._total}, {self._size(array.size)}")

    def run(
        self,
        scope: Scope,
        fetch: Callable[[int], str],
        stores: Sequence[Sequence[int]],
        store: Callable[[int, list[str]], None],
    ) -> None:
        """Write a scope's code. `store(k, names)` gets each group of `stores` when it is ready."""
        b, carries = self._b, dict[int, list[str]]()
        code = scope.code = _with_angle_tests(scope.code, scope.listing)
        for array in scope.locals:
            self._clear(array)
        body = Body(b, scope, fetch)
        for task in schedule(code, [*stores, scope.terms]):
            if task < 0 and ~task < len(stores):
                store(~task, [body.value(value) for value in stores[~task]])
            if task not in code.instructions:
                continue
            op, operands = code.instructions[task]
            if isinstance(op, str):
                body.compute(task)
            elif isinstance(op, Load):
                place = self._place(scope.arrays[operands[0]], op, body.indices(task))
                body.names[task] = b.let(f"load {b.scalar}, {place}")
            elif isinstance(op, Put):
                for array in scope.targets[task]:
                    place = self._place(array, op, body.indices(task))
                    self._add(array, place, body.value(operands[0]))
            elif isinstance(op, Loop):
                values = ["" if x in scope.arrays else body.value(x) for x in operands]
                carries[task] = self._loop(op, scope.bodies[task], values)
            elif isinstance(op, Result) and not op.is_term:
                body.names[task] = carries[operands[0]][op.number]

    def _loop(self, loop: Loop, scope: Scope, operands: list[str]) -> list[str]:
        def iteration(counter: str, carries: list[str], _: str | None) -> list[str]:
            self._counters[scope], nexts = counter, list(carries)
            given = [*carries, *operands[loop.carries :]]

            def fetch(node: int) -> str:
                argument = scope.code.inputs[node][0]
                return as_real(self._b, counter) if argument == COUNTER else given[argument]

            stores = list(scope.scalars.values())
            self.run(scope, fetch, stores, lambda k, names: nexts.__setitem__(k, names[0]))
            return nexts

        initial = operands[: loop.carries]
        return run_loop(self._b, loop, self._size(loop.length), initial, iteration)

    def _place(self, array: Array, access: Access, indices: Sequence[str | Scope]) -> str:
        b = self._b
        entry, own = offsets(b, access, indices, self._size, self._counters.__getitem__)
        return self._entry(
            array, b.let(f"add i64 {entry}, {b.let(f'sext i32 {own} to i64')}") if own else entry
        )

    def _entry(self, array: Array, entry: str) -> str:
        b = self._b
        if array.is_local:
            warp, lane = b.let(f"mul i64 %first, {self._total}"), b.let("zext i32 %lane to i64")
            first = b.let(f"mul i64 {self._starts[array]}, {WARP}")
            first = b.let(f"add i64 {b.let(f'add i64 {warp}, {lane}')}, {first}")
            row = f"{GLOBAL} {b.let(f'getelementptr {b.scalar}, {GLOBAL} %scratch, i64 {first}')}"
            entry = b.let(f"mul i64 {entry}, {WARP}")
        elif array.is_constant:
            row = f"{GLOBAL} {self._tables[array]}"
        else:
            row = tiles.own_row(b, array.number)
        return f"{GLOBAL} {b.let(f'getelementptr {b.scalar}, {row}, i64 {entry}')}"

    def _clear(self, array: Array) -> None:
        def zero(entry: str, _: list[str]) -> None:
            self._b.do(f"store {self._b.scalar} 0.0, {self._entry(array, entry)}")

        repeat(self._b, self._size(array.size), zero)

    def _add(self, array: Array, place: str, value: str) -> None:
        b = self._b
        if array.is_local:
            b.do(f"store {b.scalar} {b.add(b.let(f'load {b.scalar}, {place}'), value)}, {place}")
        else:  # threads past the batch's end repeat its last row
            value = b.select(b.let("icmp ult i32 %lane, %rows"), value, b.const(0.0))
            b.let(f"atomicrmw fadd {place}, {b.scalar} {value} monotonic")


def _with_angle_tests(code: Code, listing: Listing) -> Code:
    """One test for all huge angles, and another for those that depend on the sines of the first."""
    depths: list[int] = []
    sines: dict[int, dict[int, list[int]]] = {}
    for node, (op, *operands) in enumerate(listing.nodes):
        depth = 0 if op in LEAVES else max(map(depths.__getitem__, operands), default=0)
        if op in ("sin", "cos"):
            (angle,) = code.instructions[node].operands
            sines.setdefault(depth, {}).setdefault(angle, []).append(node)
        depths.append(depth + (op in ("sin", "cos")))

    instructions, test = dict(code.instructions), len(listing.nodes)
    for readers in sines.values():
        for start in range(0, len(readers), _ANGLES_PER_TEST):
            angles = tuple(readers)[start : start + _ANGLES_PER_TEST]
            instructions[test] = Instruction("reduce_angles", angles)
            for angle in angles:
                for node in readers[angle]:
                    instructions[node] = Instruction(instructions[node].op, (angle, test))
            test += 1
    return code._replace(instructions=instructions)
