"""A writer of LLVM IR text, for values that hold one number per lane."""

import struct
from collections.abc import Callable, Iterable, Sequence

import numpy as np


class Block:
    """The body of one function. With one lane its values are scalars, otherwise vectors."""

    def __init__(self, bits: int, lanes: int) -> None:
        self.bits, self.lanes = bits, lanes
        self.mantissa = 23 if bits == 32 else 52
        self.scalar = "float" if bits == 32 else "double"
        self.real, self.whole, self.flag = map(self.per_lane, (self.scalar, f"i{bits}", "i1"))
        self.lines: list[str] = []
        self.current = "entry"
        self.needs: dict[str, None] = {}
        """Definitions that the module must hold for this body, in order of first use."""

    def per_lane(self, element: str) -> str:
        return element if self.lanes == 1 else f"<{self.lanes} x {element}>"

    def let(self, expression: str) -> str:
        name = f"%t{len(self.lines)}"
        self.lines.append(f"{name} = {expression}")
        return name

    def do(self, statement: str) -> None:
        self.lines.append(statement)

    def label(self, name: str) -> None:
        self.lines.append(f"{name}:")
        self.current = name

    def define(self, header: str) -> str:
        return "\n".join([f"define {header} {{", "entry:", *self.lines, "}"])

    def const(self, value: float) -> str:
        digits = self._digits(value)
        return digits if self.lanes == 1 else f"splat ({self.scalar} {digits})"

    def constants(self, name: str, values: Sequence[float], space: str = "") -> str:
        """The name of a table of reals, which the module will hold."""
        entries = ", ".join(f"{self.scalar} {self._digits(value)}" for value in values)
        kind = f"[{len(values)} x {self.scalar}]"
        self.needs[f"{name} = internal{space} constant {kind} [{entries}]"] = None
        return name

    def _digits(self, value: float) -> str:
        with np.errstate(over="ignore"):
            rounded = float(np.float32(value)) if self.bits == 32 else value
        return f"0x{struct.pack('>d', rounded).hex()}"

    def integer(self, value: int) -> str:
        return str(value) if self.lanes == 1 else f"splat (i{self.bits} {value})"

    def add(self, a: str, b: str) -> str:
        return self.let(f"fadd {self.real} {a}, {b}")

    def sub(self, a: str, b: str) -> str:
        return self.let(f"fsub {self.real} {a}, {b}")

    def mul(self, a: str, b: str) -> str:
        return self.let(f"fmul {self.real} {a}, {b}")

    def div(self, a: str, b: str) -> str:
        return self.let(f"fdiv {self.real} {a}, {b}")

    def neg(self, a: str) -> str:
        return self.let(f"fneg {self.real} {a}")

    def fma(self, a: str, b: str, c: str) -> str:
        """`a b + c`, in one instruction where the processor has one."""
        return self.intrinsic("fmuladd", a, b, c)

    def intrinsic(self, name: str, *operands: str) -> str:
        suffix = f"f{self.bits}" if self.lanes == 1 else f"v{self.lanes}f{self.bits}"
        listed = ", ".join([f"{self.real} {operand}" for operand in operands])
        return self.let(f"call {self.real} @llvm.{name}.{suffix}({listed})")

    def compare(self, predicate: str, a: str, b: str) -> str:
        return self.let(f"fcmp {predicate} {self.real} {a}, {b}")

    def select(self, flag: str, yes: str, no: str) -> str:
        return self.let(f"select {self.flag} {flag}, {self.real} {yes}, {self.real} {no}")

    def to_bits(self, a: str) -> str:
        return self.let(f"bitcast {self.real} {a} to {self.whole}")

    def from_bits(self, a: str) -> str:
        return self.let(f"bitcast {self.whole} {a} to {self.real}")

    def bitwise(self, op: str, a: str, b: str | int) -> str:
        return self.let(f"{op} {self.whole} {a}, {self.integer(b) if isinstance(b, int) else b}")

    def is_negative(self, bits: str) -> str:
        return self.let(f"icmp slt {self.whole} {bits}, zeroinitializer")

    def shuffle(self, length: int, left: str, right: str, picks: Sequence[int]) -> str:
        """Some elements of two vectors of one `length`, which need not be this block's."""
        kind, mask = f"<{length} x {self.scalar}>", ", ".join(f"i32 {pick}" for pick in picks)
        return self.let(
            f"shufflevector {kind} {left}, {kind} {right}, <{len(picks)} x i32> <{mask}>"
        )

    def splat(self, number: str, kind: str) -> str:
        """One number in every lane."""
        if self.lanes == 1:
            return number
        vector, picks = self.per_lane(kind), f"{self.per_lane('i32')} zeroinitializer"
        first = self.let(f"insertelement {vector} poison, {kind} {number}, i32 0")
        return self.let(f"shufflevector {vector} {first}, {vector} poison, {picks}")

    def lanes_of(self, value: str, kind: str) -> list[str]:
        if self.lanes == 1:
            return [value]
        vector = self.per_lane(kind)
        return [self.let(f"extractelement {vector} {value}, i32 {k}") for k in range(self.lanes)]

    def concatenate(self, pieces: list[str], length: int) -> str:
        """One vector from a power of two of `pieces`, each of `length`."""
        while len(pieces) > 1:
            pairs = zip(pieces[::2], pieces[1::2], strict=True)
            pieces = [self.shuffle(length, left, right, range(2 * length)) for left, right in pairs]
            length *= 2
        return pieces[0]

    def polynomial(self, coefficients: Sequence[float], x: str) -> str:
        """Horner's rule; the constant term comes first."""
        total = self.const(coefficients[-1])
        for coefficient in reversed(coefficients[:-1]):
            total = self.fma(total, x, self.const(coefficient))
        return total


def table_of(name: str, offsets: Iterable[int]) -> str:
    entries = [f"i32 {offset}" for offset in offsets]
    return f"{name} = internal constant [{len(entries)} x i32] [{', '.join(entries)}]"


def for_each_entry(
    b: Block, table: str, count: str, size: int, body: Callable[[list[str]], None]
) -> None:
    """End a function with a loop over `count` entries, at least one, of `size` offsets each."""
    end = b.let(f"getelementptr [{size} x i32], ptr {table}, i64 {count}")
    before = b.current
    b.do("br label %each")
    b.label("each")
    b.do(f"%this = phi ptr [{table}, %{before}], [%next, %again]")
    places = [b.let(f"getelementptr i32, ptr %this, i64 {k}") for k in range(size)]
    body([b.let(f"zext i32 {b.let(f'load i32, ptr {place}')} to i64") for place in places])
    b.do("br label %again")
    b.label("again")
    b.do(f"%next = getelementptr i32, ptr %this, i64 {size}")
    b.do(f"br i1 {b.let(f'icmp ult ptr %next, {end}')}, label %each, label %done")
    b.label("done")
    b.do("ret void")
