"""A listing as one C99 function of one sample.

The work is split into parts, as for a CPU kernel: a C compiler's time then stays linear, and the
stack has a bound. What outlives a part lies in one struct on the stack, `f`.
"""

import itertools
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from torchrbd.compiler.codegen.schedule import schedule, split
from torchrbd.compiler.codegen.scope import Array, Scope, kernel_scope
from torchrbd.compiler.codegen.selection import node_of
from torchrbd.compiler.listing import COUNTER, Access, Listing, Load, Loop, Put, Result

_PART_SIZE = 500
CALL_BYTES, _STATEMENT_BYTES = 512, 24
"""The most stack that a call takes, and each of its statements, at any optimisation."""
_EXPRESSIONS = {
    "add": "{} + {}",
    "mul": "{} * {}",
    "div": "{} / {}",
    "fma": "{} * {} + {}",
    "lt": "{} < {}",
    "le": "{} <= {}",
    "eq": "{} == {}",
    "select": "{} != 0 ? {} : {}",
}
_RENAMED = {"abs": "fabs", "round": "rint"}
"""Every other operation has the name of its function in `math.h`."""


def real_type(bits: int) -> str:
    return "float" if bits == 32 else "double"


def literal(value: float, bits: int) -> str:
    with np.errstate(over="ignore"):
        rounded = np.float32(value) if bits == 32 else np.float64(value)
    if math.isfinite(rounded):
        return str(rounded) + "f" * (bits == 32)
    return "NAN" if math.isnan(rounded) else "-" * (value < 0) + "INFINITY"


def for_each(count: int, statement: str) -> str:
    return f"for (long i = 0; i < {int(count)}; ++i) {statement};"


def indented(lines: Sequence[str]) -> list[str]:
    return ["  " + line for line in lines]


@dataclass
class _Block:
    """Statements, and the most stack that a call in them takes."""

    lines: list[str] = field(default_factory=list)
    calls: int = 0

    @property
    def stack(self) -> int:
        return CALL_BYTES + _STATEMENT_BYTES * len(self.lines) + self.calls

    def extend(self, other: "_Block", depth: int = 0) -> None:
        self.lines += ["  " * depth + line for line in other.lines]
        self.calls = max(self.calls, other.calls)


class Tables:
    """A file's constant arrays. Its functions share them."""

    def __init__(self, name: str, bits: int) -> None:
        self._name, self._bits = name, bits
        self._names: dict[bytes, str] = {}
        self.definitions: list[str] = []

    def name_of(self, values: Sequence[float]) -> str:
        if (key := np.asarray(values, np.float64).tobytes()) not in self._names:
            name = self._names[key] = f"{self._name}_table{len(self._names)}"
            numbers = [literal(x, self._bits) for x in values] or ["0"]
            rows = [", ".join(numbers[k : k + 8]) + "," for k in range(0, len(numbers), 8)]
            head = f"static const {real_type(self._bits)} {name}[{len(numbers)}] = {{"
            self.definitions.append("\n".join([head, *indented(rows), "};"]))
        return self._names[key]


class Function:
    """`void name(inputs..., outputs...)`, after its `helpers`. It takes at most `stack` bytes.

    The listing has `inputs` arguments. The arrays among them that are `frozen` are left out.
    """

    def __init__(
        self,
        name: str,
        listing: Listing,
        inputs: int,
        frozen: Mapping[int, Sequence[float]],
        tables: Tables,
        bits: int,
    ) -> None:
        self._name, self._bits, self._real = name, bits, real_type(bits)
        self._frozen, self._tables, self._inputs = frozen, tables, inputs
        self._scope = scope = kernel_scope(listing, inputs)
        self._arrays: dict[Array, str] = {}
        self._counters: dict[Scope, str] = {}
        self._members: list[str] = []
        self._pointers: list[int] = []
        self._definitions: dict[str, None] = {}
        self._slot_count, self._numbers = 0, itertools.count()

        given = [k for k in range(inputs) if k not in frozen]
        results = range(inputs, inputs + len(listing.outputs))
        # The parts read and write the caller's arrays themselves: gcc would spill long copies.
        slots = {x: f"{self._pointer(k)}[{i}]" for x, (k, i) in scope.code.inputs.items()}
        ends = [
            f"{self._pointer(inputs + k)}[{i}]"
            for k, values in scope.scalars.items()
            for i in range(len(values))
        ]
        work = self._code_of(scope, slots, ends)

        body = _Block([f"{name}_frame frame, *const f = &frame;"])
        body.lines += [f"(void){x};" for x in ("f", *(f"x{k}" for k in (*given, *results)))]
        body.lines += [f"f->x{k} = x{k};" for k in self._pointers]
        for k in listing.array_results():
            body.lines.append(for_each(math.prod(listing.shapes[k]), f"x{inputs + k}[i] = 0"))
        body.extend(work)

        parameters = [f"const {self._real} *x{k}" for k in given]
        parameters += [f"{self._real} *x{k}" for k in results]
        members = [*self._members, f"{self._real} w[{self._slot_count + 1}];"]
        struct = "\n".join(["typedef struct {", *indented(members), f"}} {name}_frame;"])
        self.helpers = [struct, *self._definitions]
        self.definition = _defined(f"void {name}({', '.join(parameters)})", body)
        numbers = self._slot_count + sum(x.size for x in scope.scratch)
        self.stack = body.stack + int(numbers) * bits // 8 + 8 * len(members)

    def _pointer(self, tensor: int) -> str:
        if tensor not in self._pointers:
            self._pointers.append(tensor)
            self._members.append(f"{'const ' * (tensor < self._inputs)}{self._real} *x{tensor};")
        return f"f->x{tensor}"

    def _slot(self) -> str:
        self._slot_count += 1
        return f"f->w[{self._slot_count - 1}]"

    def _code_of(self, scope: Scope, inputs: Mapping[int, str], ends: Sequence[str]) -> _Block:
        """It reads the scope's `inputs` from those slots, and leaves its scalars in `ends`."""
        code, values = scope.code, [x for output in scope.scalars.values() for x in output]
        order = schedule(code, [*([x] for x in values), scope.terms])
        order = [x for x in order if x not in inputs and ~x != len(values)]
        # Side by side, a compiler makes one call of a sine and a cosine.
        angles = {
            node: operands[0]
            for node, (op, operands) in code.instructions.items()
            if op in ("sin", "cos") and node_of(operands[0]) in inputs
        }
        order = [*sorted(angles, key=angles.__getitem__), *(x for x in order if x not in angles)]
        parts, last_reader = split(code, order, [[x] for x in values], _PART_SIZE)

        whole = _Block([for_each(x.size, f"{self._array(x)}[i] = 0") for x in scope.locals])
        names, free, kept = dict(inputs), list[str](), dict[int, list[str]]()
        carries: dict[int, list[str]] = {}
        for number, part in enumerate(parts):
            block, saved = _Block(), dict[int, str]()
            for task in part:
                if task < 0:
                    value = self._value(scope, names, values[~task])
                    block.lines.append(f"{ends[~task]} = {value};")
                elif expression := self._instruction(scope, task, names, carries, block):
                    names[task] = f"t{next(self._numbers)}"
                    block.lines.append(f"const {self._real} {names[task]} = {expression};")
                    if last_reader[task] > number:
                        saved[task] = free.pop() if free else self._slot()
                        kept.setdefault(last_reader[task], []).append(saved[task])
                        block.lines.append(f"{saved[task]} = {names[task]};")
            names |= saved
            free += kept.pop(number, [])
            whole.extend(block if len(parts) == 1 else self._called(block))
        return whole

    def _called(self, block: _Block) -> _Block:
        name = f"{self._name}_part{len(self._definitions)}"
        self._definitions[_defined(f"PART void {name}({self._name}_frame *f)", block)] = None
        return _Block([f"{name}(f);"], calls=block.stack)

    def _value(self, scope: Scope, names: Mapping[int, str], value: int) -> str:
        if (node := node_of(value)) in scope.code.constants:
            return literal(scope.code.constants[node] * (1 if value >= 0 else -1), self._bits)
        return "-" * (value < 0) + names[node]

    def _instruction(
        self,
        scope: Scope,
        node: int,
        names: Mapping[int, str],
        carries: dict[int, list[str]],
        block: _Block,
    ) -> str | None:
        """The expression of a scalar. What has no value is written into the `block`."""
        op, operands = scope.code.instructions[node]
        if isinstance(op, Result):
            return None if op.is_term else carries[operands[0]][op.number]
        if not isinstance(op, str | Access | Loop):
            return None
        given = ["" if x in scope.arrays else self._value(scope, names, x) for x in operands]
        if isinstance(op, str):
            call = f"{_RENAMED.get(op, op)}{'f' * (self._bits == 32)}({', '.join(given)})"
            return _EXPRESSIONS[op].format(*given) if op in _EXPRESSIONS else call
        if isinstance(op, Loop):
            carries[node] = self._loop(op, scope.bodies[node], given, block)
            return None
        steps = [str(int(op.offset))]
        for x, text, stride, bound in zip(
            operands[1:], given[1:], op.strides, op.bounds, strict=True
        ):
            index = (
                self._counters[scope.counters[x]] if bound is None else self._clamped(text, bound)
            )
            steps.append(f"{int(stride)} * {index}")
        if isinstance(op, Load):
            return f"{self._array(scope.arrays[operands[0]])}[{' + '.join(steps)}]"
        assert isinstance(op, Put)
        for array in scope.targets[node]:
            block.lines.append(f"{self._array(array)}[{' + '.join(steps)}] += {given[0]};")
        return None

    def _loop(self, loop: Loop, body: Scope, operands: list[str], block: _Block) -> list[str]:
        """The slots of the carries."""
        self._members.append(f"long counter{len(self._counters)};")
        i = self._counters[body] = f"f->counter{len(self._counters)}"
        read = {k for k, _ in body.code.inputs.values()} | set(range(loop.carries))
        slots = {k: self._slot() for k in sorted(read)}
        carries = [slots[k] for k in range(loop.carries)]
        nexts = [self._slot() for _ in carries]
        inner = self._code_of(body, {x: slots[k] for x, (k, _) in body.code.inputs.items()}, nexts)
        inner.lines[:0] = [f"{slots[COUNTER]} = ({self._real}){i};"] if COUNTER in slots else []
        inner.lines += [f"{x} = {y};" for x, y in zip(carries, nexts, strict=True)]

        takes_part = f"({self._real}){i} < {slots[0]}" if loop.guarded else ""
        if loop.reverse:
            head = f"for ({i} = {int(loop.length) - 1}; {i} >= 0; --{i})"
            head += takes_part and f" if ({takes_part})"
        else:
            head = (
                f"for ({i} = 0; {i} < {int(loop.length)}{takes_part and ' && '}{takes_part}; ++{i})"
            )
        block.lines += [f"{slot} = {operands[k]};" for k, slot in slots.items() if k != COUNTER]
        block.lines.append(head + " {")
        block.extend(inner, 1)
        block.lines.append("}")
        return carries

    def _clamped(self, index: str, bound: int) -> str:
        name = f"{self._name}_clamped"
        body = _Block([f"return x > 0 ? (x < ({self._real})bound ? (long)x : bound - 1) : 0;"])
        self._definitions[_defined(f"static long {name}({self._real} x, long bound)", body)] = None
        return f"{name}({index}, {int(bound)})"

    def _array(self, array: Array) -> str:
        if array not in self._arrays:
            if array.is_constant:
                self._arrays[array] = self._tables.name_of(self._scope.tables[array])
            elif array.is_local:
                self._members.append(
                    f"{self._real} local{array.number}[{max(int(array.size), 1)}];"
                )
                self._arrays[array] = f"f->local{array.number}"
            elif array.number in self._frozen:
                self._arrays[array] = self._tables.name_of(self._frozen[array.number])
            else:
                self._arrays[array] = self._pointer(array.number)
        return self._arrays[array]


def _defined(head: str, body: _Block) -> str:
    return "\n".join([head + " {", *indented(body.lines), "}"])
