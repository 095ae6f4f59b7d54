"""Instructions as IR. Targets differ only in how values come in and go out."""

from collections.abc import Callable

from torchrbd.compiler.codegen import exponentials, huge_angles, special, trigonometry
from torchrbd.compiler.codegen.ir import Block
from torchrbd.compiler.codegen.scope import Scope
from torchrbd.compiler.codegen.selection import node_of

_COMPARISONS = {"lt": "olt", "le": "ole", "eq": "oeq"}
_RULES: dict[str, Callable[..., str]] = {
    "add": Block.add,
    "mul": Block.mul,
    "div": Block.div,
    "fma": Block.fma,
    "sqrt": lambda b, x: b.intrinsic("sqrt", x),
    "abs": lambda b, x: b.intrinsic("fabs", x),
    "floor": lambda b, x: b.intrinsic("floor", x),
    "round": lambda b, x: b.intrinsic("rint", x),
    "asin": trigonometry.asin,
    "acos": trigonometry.acos,
    "atan2": trigonometry.atan2,
    "exp": exponentials.exp,
    "expm1": exponentials.expm1,
    "tanh": exponentials.tanh,
    "log": exponentials.log,
    "log1p": exponentials.log1p,
    "pow": exponentials.power,
    **special.RULES,
}


class Body:
    """Writes instructions into one function. `fetch` loads a node that it did not compute."""

    def __init__(self, block: Block, scope: Scope, fetch: Callable[[int], str]) -> None:
        self.block, self._scope, self._code, self._fetch = block, scope, scope.code, fetch
        self.names: dict[int, str] = {}
        self._flags: dict[int, str] = {}
        self._reduced: dict[int, str] = {}
        self._angles: dict[int, tuple[str, str]] = {}

    def value(self, value: int) -> str:
        """The IR name of a node or its negation."""
        node = node_of(value)
        if node in self._code.constants:
            number = self._code.constants[node]
            return self.block.const(number if value >= 0 else -number)
        if node not in self.names:
            self.names[node] = self._fetch(node)
        return self.names[node] if value >= 0 else self.block.neg(self.names[node])

    def indices(self, node: int) -> list[str | Scope]:
        """Those of a `Load` or `Put`: a computed one's name, or the body that a counter counts."""
        op, (_, *indices) = self._code.instructions[node]
        pairs = zip(indices, op.bounds, strict=True)
        return [self._scope.counters[x] if bound is None else self.value(x) for x, bound in pairs]

    def compute(self, node: int) -> None:
        b, (op, operands) = self.block, self._code.instructions[node]
        if op == "reduce_angles":
            reduced = huge_angles.all_within_fast_range(b, list(map(self.value, operands)))
            self._reduced.update(zip(operands, reduced, strict=True))
            return
        if op in ("sin", "cos"):
            if (angle := operands[0]) not in self._angles:
                self._angles[angle] = (
                    trigonometry.fast_sincos(b, self._reduced[angle])
                    if angle in self._reduced
                    else trigonometry.sincos(b, self.value(angle))
                )
            name = self._angles[angle][op == "cos"]
        elif op in _COMPARISONS:
            self._flags[node] = b.compare(_COMPARISONS[op], *map(self.value, operands))
            name = b.select(self._flags[node], b.const(1.0), b.const(0.0))
        elif op == "select":
            condition, yes, no = operands
            flag = self._flags.get(condition) or b.compare(
                "une", self.value(condition), b.const(0.0)
            )
            name = b.select(flag, self.value(yes), self.value(no))
        else:
            name = _RULES[op](b, *map(self.value, operands))
        self.names[node] = name
