"""*Inline* tensors, which a CPU kernel transposes in the midst of its arithmetic.

That saves a pass through the slots, and memory is fetched while the arithmetic runs. But each
transpose is written out, which takes time to compile. So wide tensors, and all those of a kernel
that has loops or is very long, go through the stages of `transposes.py`.
"""

from collections.abc import Sequence
from typing import NamedTuple

from torchrbd.compiler.codegen import transposes
from torchrbd.compiler.codegen.ir import Block
from torchrbd.compiler.codegen.scope import Array, Scope
from torchrbd.compiler.codegen.simd_memory import Frame, Memory

_WIDEST, _MOST_COLUMNS, _MOST_INSTRUCTIONS = 64, 192, 6000
_BLOCKS_AHEAD = 2


class Tile(NamedTuple):
    """The `values` that go to a result's columns from `start` on."""

    tensor: int
    start: int
    values: Sequence[int]


class Inline(NamedTuple):
    """The `widths` of the inline tensors, the `tiles` of the results, and the other `outputs`."""

    widths: dict[int, int]
    tiles: list[Tile]
    outputs: dict[int, list[int]]


def choose_inline(scope: Scope, widths: Sequence[int], frame: Frame) -> Inline:
    """For a kernel whose inputs have `widths`. The narrowest tensors come first."""
    outputs = {len(widths) + k: values for k, values in scope.scalars.items() if values}
    every = {k: widths[k] for k, _ in scope.code.inputs.values()}
    every |= {k: len(values) for k, values in outputs.items()}
    chosen, tiles = dict[int, int](), []
    if not scope.bodies and len(scope.code.instructions) <= _MOST_INSTRUCTIONS:
        for tensor, width in sorted(every.items(), key=lambda item: item[1]):
            if width <= min(_WIDEST, _MOST_COLUMNS - sum(chosen.values())):
                chosen[tensor] = width
    for tensor in sorted(chosen.keys() & outputs.keys()):
        values = outputs.pop(tensor)
        step = transposes.tile_width(frame.bits, frame.lanes, len(values))
        starts = transposes.tile_starts(step, len(values), range(len(values)))
        tiles += [Tile(tensor, k, values[k : k + step]) for k in starts]
    return Inline(chosen, tiles, outputs)


class Rows:
    """Reads and writes the inline tensors within one function."""

    def __init__(self, b: Block, memory: Memory, inline: Inline) -> None:
        self._b, self._memory, self._widths = b, memory, inline.widths
        self._columns: dict[tuple[int, int], str] = {}
        self._rows: dict[int, tuple[list[str], str]] = {}

    def column(self, tensor: int, column: int) -> str:
        """One number of each sample. Its neighbours in the same square come with it."""
        if (tensor, column) not in self._columns:
            b, width = self._b, self._widths[tensor]
            side = min(transposes.tile_width(b.bits, b.lanes, width), 128 // b.bits)
            start = min(column - column % side, width - side)
            square = transposes.load(b, self._places(tensor, start, side), side)
            for k, name in enumerate(square, start):
                self._columns.setdefault((tensor, k), name)
        return self._columns[tensor, column]

    def store(self, tile: Tile, columns: list[str]) -> None:
        transposes.store(self._b, self._places(tile.tensor, tile.start, len(columns)), columns)

    def _places(self, tensor: int, column: int, width: int) -> list[str]:
        b, array = self._b, Array(tensor, self._widths[tensor])
        if tensor not in self._rows:
            words = [self._memory.word(array, lane) for lane in range(b.lanes)]
            pointers = [b.let(f"inttoptr i64 {word} to ptr") for word in words]
            self._rows[tensor] = pointers, b.let(f"sub i64 {words[1]}, {words[0]}")
        rows, stride = self._rows[tensor]
        transposes.prefetch(b, rows[0], stride, str(column * b.bits // 8), width, _BLOCKS_AHEAD)
        return [b.let(f"getelementptr {b.scalar}, ptr {row}, i64 {column}") for row in rows]
