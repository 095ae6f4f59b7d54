"""Order instructions so that few values are alive at once.

The trace goes level by level, which keeps every limb of a robot in registers together. Depth-first
order finishes one limb before it starts the next. Between its steps, any instruction that is the
last reader of a value goes at once, since it frees the register that it takes.
"""

from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np

from torchrbd.compiler.codegen.selection import Code, node_of

_CROWDED = 250
"""With more values alive, which is more than a GPU's registers, a second order is tried."""
_MOST_PAIRS = 20_000_000
_FADING = 0.3
_Reads = dict[int, list[int]]


def schedule(code: Code, stores: Sequence[Sequence[int]]) -> list[int]:
    """An order for all inputs, instructions and `stores`, each a group of values.

    Store `k` appears as `~k`.
    """
    reads: _Reads = {node: [] for node in code.inputs}
    groups = {node: instruction.operands for node, instruction in code.instructions.items()}
    groups |= {~k: tuple(values) for k, values in enumerate(stores)}
    free = {*code.constants, *code.arrays}
    for task, values in groups.items():
        reads[task] = sorted({node_of(value) for value in values} - free)

    # Last outputs first: they belong to a tree's tips, whose work can be finished and forgotten.
    roots = [~k for k in reversed(range(len(stores)))]
    height: dict[int, int] = {}
    for task in _depth_first(reads, roots):
        height[task] = 1 + max(map(height.__getitem__, reads[task]), default=0)
        reads[task].sort(key=height.__getitem__)

    order = _ordered(reads, roots)
    results = list(dict.fromkeys(node for root in roots for node in reads[root]))
    if len(results) * len(order) > _MOST_PAIRS or _most_alive(reads, order) <= _CROWDED:
        return order
    other = _ordered(reads, [*_related_first(reads, order, results), *roots])
    return min(order, other, key=partial(_most_alive, reads))


def split(
    code: Code, order: list[int], stores: Sequence[Sequence[int]], size: int
) -> tuple[list[list[int]], dict[int, int]]:
    """`order` in parts of `size` tasks, and the last part that reads each node.

    The task `~k` reads the values in `stores[k]`.
    """
    parts = [order[start : start + size] for start in range(0, len(order), size)]
    last_reader = {
        node_of(value): number
        for number, part in enumerate(parts)
        for task in part
        for value in (code.instructions[task].operands if task >= 0 else stores[~task])
    }
    return parts, last_reader


def _ordered(reads: _Reads, roots: Sequence[int]) -> list[int]:
    readers: _Reads = {task: [] for task in reads}
    for task, operands in reads.items():
        for operand in operands:
            readers[operand].append(task)
    unread = {task: len(tasks) for task, tasks in readers.items()}
    missing = {task: len(operands) for task, operands in reads.items()}
    done: dict[int, None] = {}
    for start in _depth_first(reads, roots):
        stack = [start]
        while stack:
            task = stack.pop()
            if task in done:
                continue
            done[task] = None
            for operand in reads[task]:
                unread[operand] -= 1
                if unread[operand] == 1:
                    stack += [t for t in readers[operand] if t not in done and not missing[t]]
            for reader in readers[task]:
                missing[reader] -= 1
                if not missing[reader] and (
                    reader < 0 or any(unread[x] == 1 for x in reads[reader])
                ):
                    stack.append(reader)
    return list(done)


def _most_alive(reads: _Reads, order: Sequence[int]) -> int:
    alive, most = set[int](), 0
    for task in reversed(order):
        alive.discard(task)
        alive.update(reads[task])
        most = max(most, len(alive))
    return most


def _related_first(reads: _Reads, order: Sequence[int], results: Sequence[int]) -> Iterator[int]:
    """After the last result, always the one that recent work has brought nearest to its end.

    A backward pass has several results for each joint. This finishes them limb by limb.
    """
    row = {task: k for k, task in enumerate(order)}
    is_needed = np.zeros((len(order), len(results)), bool)
    is_needed[[row[node] for node in results], range(len(results))] = True
    for task in reversed(order):
        for operand in reads[task]:
            is_needed[row[operand]] |= is_needed[row[task]]
    work, is_left = is_needed.sum(0, dtype=float), np.ones(len(order), bool)
    k, recent = int(np.argmax(results)), np.zeros(len(results))
    for _ in results:
        yield results[k]
        done = is_needed[is_left & is_needed[:, k]].sum(0)
        is_left &= ~is_needed[:, k]
        work, recent = work - done, done + _FADING * recent
        work[k] = np.inf
        k = int(np.argmin(work / (recent + 1)))


def _depth_first(reads: _Reads, roots: Sequence[int]) -> list[int]:
    """Operands before their readers, the last operand listed being visited first."""
    order: list[int] = []
    seen: set[int] = set()
    stack = [(root, False) for root in reversed(roots)]
    while stack:
        task, expanded = stack.pop()
        if expanded:
            order.append(task)
        elif task not in seen:
            seen.add(task)
            stack.append((task, True))
            stack += [(operand, False) for operand in reads[task] if operand not in seen]
    return order
