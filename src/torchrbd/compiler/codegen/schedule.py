"""Order instructions so that few values are alive at once.

The trace goes level by level, which keeps every limb of a robot in registers together. Depth-first
order finishes one limb before it starts the next. Between its steps, any instruction that is the
last reader of a value goes at once, since it frees the register that it takes.
"""

from collections.abc import Sequence

from torchrbd.compiler.codegen.selection import Code, node_of


def schedule(code: Code, stores: Sequence[Sequence[int]]) -> list[int]:
    """An order for all inputs, instructions and `stores`, each a group of values.

    Store `k` appears as `~k`.
    """
    reads: dict[int, list[int]] = {node: [] for node in code.inputs}
    groups = {node: instruction.operands for node, instruction in code.instructions.items()}
    groups |= {~k: tuple(values) for k, values in enumerate(stores)}
    free = {*code.constants, *code.arrays}
    for task, values in groups.items():
        reads[task] = sorted({node_of(value) for value in values} - free)
    readers: dict[int, list[int]] = {task: [] for task in reads}
    for task, operands in reads.items():
        for operand in operands:
            readers[operand].append(task)
    unread = {task: len(tasks) for task, tasks in readers.items()}
    missing = {task: len(operands) for task, operands in reads.items()}
    order: list[int] = []
    done: set[int] = set()

    # Last outputs first: they belong to a tree's tips, whose work can be finished and forgotten.
    roots = [~k for k in reversed(range(len(stores)))]
    height: dict[int, int] = {}
    for task in _depth_first(reads, roots):
        height[task] = 1 + max(map(height.__getitem__, reads[task]), default=0)
        reads[task].sort(key=height.__getitem__)

    for start in _depth_first(reads, roots):
        stack = [start]
        while stack:
            task = stack.pop()
            if task in done:
                continue
            done.add(task)
            order.append(task)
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
    return order


def _depth_first(reads: dict[int, list[int]], roots: Sequence[int]) -> list[int]:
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
