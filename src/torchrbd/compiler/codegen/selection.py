"""From graph nodes to instructions: products join the sums that consume them."""

from collections import Counter
from typing import Any, NamedTuple

from torchrbd.compiler.listing import LEAVES, Listing


class Instruction(NamedTuple):
    """An operation on *values*: `n` is node `n`, and `~n` is its negation, which costs nothing."""

    op: Any
    operands: tuple[int, ...]


class Code(NamedTuple):
    """Instructions by node number, the leaves that they read, and the outputs."""

    instructions: dict[int, Instruction]
    constants: dict[int, float]
    inputs: dict[int, tuple[int, int]]
    arrays: dict[int, tuple[int, int]]
    outputs: list[list[int]]


def node_of(value: int) -> int:
    return value if value >= 0 else ~value


def select_instructions(listing: Listing) -> Code:
    instructions: dict[int, Instruction] = {}
    leaves: dict[str, dict[int, Any]] = {op: {} for op in LEAVES}
    values: list[int] = []
    for node, (op, *rest) in enumerate(listing.nodes):
        if op in ("neg", "detach"):
            values.append(~values[rest[0]] if op == "neg" else values[rest[0]])
            continue
        values.append(node)
        if op in LEAVES:
            leaves[op][node] = rest[0] if op == "const" else tuple(rest)
        else:
            instructions[node] = Instruction(op, tuple(map(values.__getitem__, rest)))
    outputs = [[values[node] for node in output] for output in listing.outputs]
    instructions = _with_fused_products(instructions, outputs)
    _dissolve_shared_products(instructions, outputs)
    return Code(instructions, leaves["const"], leaves["input"], leaves["array"], outputs)


class _Sum(NamedTuple):
    """Products `(node, a, b)` that nothing else needs, to be added to the value `start`, if any."""

    products: list[tuple[int, int, int]]
    start: int | None = None


def _with_fused_products(
    plain: dict[int, Instruction], outputs: list[list[int]]
) -> dict[int, Instruction]:
    """Rewrite `a b + c` as one instruction, and `(a b + c d) + e` as two."""
    groups = (*outputs, *(instruction.operands for instruction in plain.values()))
    uses = Counter(value if value >= 0 else ~value for group in groups for value in group)
    fused: dict[int, Instruction] = {}
    pending: dict[int, _Sum] = {}

    def term(value: int) -> _Sum:
        if (found := pending.pop(node_of(value), None)) is None:
            return _Sum([], value)
        return found if value >= 0 else _Sum([(node, ~a, b) for node, a, b in found.products])

    for node, instruction in plain.items():
        op, operands = instruction
        if op == "mul":
            total = _Sum([(node, operands[0], operands[1])])
        elif op == "add" and (node_of(operands[0]) in pending or node_of(operands[1]) in pending):
            left, right = map(term, operands)
            total = _Sum(
                left.products + right.products, right.start if left.start is None else left.start
            )
        else:
            fused[node] = instruction
            continue
        if total.start is None and uses[node] == 1:
            pending[node] = total
        else:
            _write_chain(fused, node, total)
    for node, total in pending.items():
        _write_chain(fused, node, total)
    return fused


def _dissolve_shared_products(code: dict[int, Instruction], outputs: list[list[int]]) -> None:
    """Rewrite `a b + c` and `a b + d`, which take three instructions, as two."""
    readers: dict[int, list[int]] = {node: [] for node, (op, _) in code.items() if op == "mul"}
    for node, (_, operands) in code.items():
        for value in operands:
            readers.get(node_of(value), []).append(node)
    results = {node_of(value) for output in outputs for value in output}
    for product, sums in readers.items():
        # In `p - p`, both sides must be rounded alike.
        if product in results or len(set(sums)) < len(sums):
            continue
        if all(node in code and code[node].op == "add" for node in sums):
            a, b = code.pop(product).operands
            for node in sums:
                own, other = sorted(code[node].operands, key=lambda x: node_of(x) != product)
                code[node] = Instruction("fma", (a if own >= 0 else ~a, b, other))


def _write_chain(fused: dict[int, Instruction], result: int, total: _Sum) -> None:
    so_far = total.start
    for place, (node, a, b) in enumerate(total.products, 1):
        node = result if place == len(total.products) else node
        fused[node] = (
            Instruction("mul", (a, b)) if so_far is None else Instruction("fma", (a, b, so_far))
        )
        so_far = node
