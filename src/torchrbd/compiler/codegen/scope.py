"""Where a kernel's arrays lie, and which of them each term is added to.

A `Sum` gets memory of its own only if something reads it. Its terms go straight to every array
that they are part of, so adding arrays costs nothing. A `Sum` of constants is part of the code.
"""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

from torchrbd.compiler.codegen.selection import node_of, select_instructions
from torchrbd.compiler.listing import COUNTER, Listing, Load, Loop, Put, Result, Size, Sum


class Array(NamedTuple):
    """The kernel's tensor of this `number`, scratch memory if it `is_local`, or else constants."""

    number: int
    size: int
    is_local: bool = False
    is_constant: bool = False
    is_assigned: bool = False
    """Whether each entry gets one value at most, and always, so that nothing needs adding."""


class Scope:
    """The code of a kernel, or of a loop's body.

    Some arguments are `arrays`, and some are the `counters` of enclosing bodies. `targets` has the
    arrays to which some of the outputs are added. The `uniform` ones are the same in all lanes.
    """

    def __init__(
        self,
        listing: Listing,
        arrays: Mapping[int, Array],
        counters: Mapping[int, "Scope"],
        targets: Mapping[int, Sequence[Array]],
        scratch: list[Array],
        tables: dict[Array, list[float]],
        uniform: Collection[int] = (),
    ) -> None:
        self.listing, self.code = listing, select_instructions(listing)
        self.scratch = scratch
        """The local arrays of the whole kernel."""
        self.tables = tables
        """Its arrays of constants."""
        self.locals: list[Array] = []
        """Those of this scope, which start at zero whenever it runs."""
        self.arrays = {node: arrays[k] for node, (k, _) in self.code.arrays.items()}
        counters = {**counters, COUNTER: self}
        self.counters = {x: counters[k] for x, (k, _) in self.code.inputs.items() if k in counters}
        self.targets: dict[int, list[Array]] = defaultdict(list)
        self.scalars = {k: x for k, x in enumerate(self.code.outputs) if k not in targets}
        self.terms = [node for k in targets for node in self.code.outputs[k]]
        for k in targets:
            for node in self.code.outputs[k]:
                self.targets[node] += targets[k]
        self.tensors = [*arrays.values(), *(x for k in targets for x in targets[k])]
        self.bodies: dict[int, Scope] = {}
        self.uniform = {x for x, (k, _) in self.code.inputs.items() if k in (*counters, *uniform)}
        """The nodes that are sure to be the same in all lanes."""
        if any(not isinstance(op, str) for op, _ in self.code.instructions.values()):
            self._take_out_tables()
            self._find_uniform()
            self._place_arrays()

    def _take_out_tables(self) -> None:
        instructions, constants = self.code.instructions, self.code.constants

        def is_fixed(term: int) -> bool:
            op, (value, *indices) = instructions[term]
            is_placed = isinstance(op, Put) and not indices and not isinstance(op.offset, Size)
            return is_placed and node_of(value) in constants

        read = {value for _, operands in instructions.values() for value in operands}
        read -= {x for op, terms in instructions.values() if isinstance(op, Sum) for x in terms}
        read -= set(self.terms)
        sums = {k: x for k, x in instructions.items() if isinstance(x.op, Sum)}
        for node, (op, terms) in sums.items():
            is_table = node in read and not isinstance(op.size, Size)
            if is_table and all(x in instructions and is_fixed(x) for x in terms):
                self.arrays[node] = array = Array(-1 - len(self.tables), op.size, is_constant=True)
                values = self.tables[array] = [0.0] * op.size
                for put, (value,) in map(instructions.__getitem__, terms):
                    values[put.offset] += constants[node_of(value)] * (1 if value >= 0 else -1)
                self.code.arrays[node] = (array.number, op.size)
                del instructions[node]
        used = {*self.terms, *(x for _, operands in instructions.values() for x in operands)}
        for term in {x for _, terms in sums.values() for x in terms} - used:
            del instructions[term]

    def _find_uniform(self) -> None:
        self.uniform |= self.code.constants.keys()
        self.uniform |= {node for node, array in self.arrays.items() if array.is_constant}
        for node, (op, operands) in sorted(self.code.instructions.items()):
            if isinstance(op, str | Load) and self.uniform.issuperset(map(node_of, operands)):
                self.uniform.add(node)

    def _local(self, op: Sum, terms: Sequence[int]) -> Array:
        puts = [self.code.instructions[x].op for x in terms if x in self.code.instructions]
        places = {x.offset for x in puts if isinstance(x, Put) and not x.strides}
        is_fixed = not any(isinstance(x, Size) for x in (op.size, *places))
        is_assigned = is_fixed and len(places) == len(terms)
        return Array(len(self.scratch), op.size, is_local=True, is_assigned=is_assigned)

    def _place_arrays(self) -> None:
        instructions = self.code.instructions
        read = {value for _, operands in instructions.values() for value in operands}
        results: dict[int, dict[int, list[Array]]] = defaultdict(dict)
        for node, (op, operands) in instructions.items():
            if isinstance(op, Sum):
                if node in read:
                    self.arrays[node] = array = self._local(op, operands)
                    for arrays in (self.scratch, self.locals, self.targets[node]):
                        arrays.append(array)
                for term in operands:
                    self.targets[term] += self.targets[node]
        for node, (op, operands) in instructions.items():
            if isinstance(op, Result) and op.is_term:
                results[operands[0]][op.number] = self.targets[node]
        for node, (op, operands) in instructions.items():
            if isinstance(op, Loop):
                fixed = list(enumerate(operands))[op.carries :]
                self.bodies[node] = Scope(
                    op.body,
                    {k: self.arrays[x] for k, x in fixed if x in self.arrays},
                    {k: self.counters[x] for k, x in fixed if x in self.counters},
                    results[node],
                    self.scratch,
                    self.tables,
                    [k for k, x in fixed if node_of(x) in self.uniform],
                )


def partly_cleared(scope: Scope) -> set[Array]:
    """The local arrays that are assigned, or get only one row in each iteration of some loop."""
    found = set(scope.scratch)

    def visit(inner: Scope) -> None:
        for node, (op, _) in inner.code.instructions.items():
            is_row = isinstance(op, Put) and op.bounds == (None,) and 0 <= op.offset < op.strides[0]
            if isinstance(op, Put) and not (is_row and not isinstance(op.strides[0], Size)):
                found.difference_update(inner.targets[node])
        for body in inner.bodies.values():
            visit(body)

    visit(scope)
    return found | {x for x in scope.scratch if x.is_assigned}


def kernel_scope(listing: Listing, inputs: int) -> Scope:
    listing = listing.lowered()
    given = {x[1]: Array(x[1], x[2]) for x in listing.nodes if x[0] == "array"}
    results = {
        k: [Array(inputs + k, listing.nodes[listing.outputs[k][0]][0].size)]
        for k in listing.array_results()
    }
    return Scope(listing, given, {}, results, [], {})
