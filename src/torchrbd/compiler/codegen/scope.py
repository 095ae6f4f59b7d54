"""Where a kernel's arrays lie, and which of them each term is added to.

A `Sum` gets memory of its own only if something reads it. Its terms go straight to every array
that they are part of, so adding arrays costs nothing.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from torchrbd.compiler.codegen.selection import select_instructions
from torchrbd.compiler.listing import COUNTER, Listing, Loop, Result, Sum


class Array(NamedTuple):
    """The kernel's tensor of this `number`, or scratch memory if it `is_local`."""

    number: int
    size: int
    is_local: bool = False


class Scope:
    """The code of a kernel, or of a loop's body.

    Some arguments are `arrays`, and some are the `counters` of enclosing bodies. `targets` has the
    arrays to which some of the outputs are added.
    """

    def __init__(
        self,
        listing: Listing,
        arrays: Mapping[int, Array],
        counters: Mapping[int, "Scope"],
        targets: Mapping[int, Sequence[Array]],
        scratch: list[Array],
    ) -> None:
        self.listing, self.code = listing, select_instructions(listing)
        self.scratch = scratch
        """The local arrays of the whole kernel."""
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
        if any(not isinstance(op, str) for op, _ in self.code.instructions.values()):
            self._place_arrays()

    def _place_arrays(self) -> None:
        instructions = self.code.instructions
        read = {value for _, operands in instructions.values() for value in operands}
        results: dict[int, dict[int, list[Array]]] = defaultdict(dict)
        for node, (op, operands) in instructions.items():
            if isinstance(op, Sum):
                if node in read:
                    self.arrays[node] = array = Array(len(self.scratch), op.size, True)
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
                )


def kernel_scope(listing: Listing, inputs: int) -> Scope:
    listing = listing.lowered()
    given = {x[1]: Array(x[1], x[2]) for x in listing.nodes if x[0] == "array"}
    results = {
        k: [Array(inputs + k, listing.nodes[listing.outputs[k][0]][0].size)]
        for k in listing.array_results()
    }
    return Scope(listing, given, {}, results, [])
