"""IR that moves a warp's rows between batch-first tensors and a GPU's shared memory.

A thread that read or wrote its own row would touch a 32-byte sector for every number. So the warp
walks through its 32 rows together, with neighbouring threads at neighbouring addresses, and each
thread finds its own row in a *tile* of shared memory. Every walk has constant steps, since
computing an index for each number would take a third of a small kernel's instructions.
"""

from typing import NamedTuple

from torchrbd.compiler.codegen.ir import Block

WARP = 32
GLOBAL, SHARED = "ptr addrspace(1)", "ptr addrspace(3)"
_CACHE_LINE = 128


class Tile(NamedTuple):
    """Some `columns` of a warp's rows of a `tensor`, at `start` in a shared `array`.

    The warp walks it with `lanes` threads on each row, or, where that is None, as one flat array.
    """

    tensor: int
    width: int
    columns: range
    lanes: int | None
    array: str
    start: int = 0

    @property
    def pitch(self) -> int:
        """An odd distance between rows puts each thread's number in a bank of its own."""
        return self.width if self.lanes is None else self.lanes | 1

    @property
    def end(self) -> int:
        return self.start + WARP * self.pitch


class _Walk(NamedTuple):
    """A thread's first place in the tensor and in the tile, its steps, and how many it takes."""

    there: str
    here: str
    step_there: int
    step_here: int
    steps: int


def input_tile(tensor: int, width: int, start: int) -> Tile:
    return Tile(tensor, width, range(width), None if WARP % width else width, "@inputs", start)


def result_tiles(tensor: int, width: int, bits: int) -> list[Tile]:
    """Tiles that take turns in one array: a narrow row whole, and a wide one by cache lines."""
    line = 8 * _CACHE_LINE // bits
    if width <= 2 * line and width % 8:  # flat rows of any other width crowd into few banks
        return [Tile(tensor, width, range(width), None, "@results")]
    parts = (range(start, min(start + line, width)) for start in range(0, width, line))
    return [Tile(tensor, width, x, 1 << (len(x) - 1).bit_length(), "@results") for x in parts]


def shared_arrays(b: Block, tiles: list[Tile]) -> list[str]:
    sizes = {tile.array: tile.end for tile in sorted(tiles, key=lambda tile: tile.end)}
    return [
        f"{array} = internal addrspace(3) global [{size} x {b.scalar}] undef, align 16"
        for array, size in sizes.items()
    ]


def own_entry(b: Block, tile: Tile, column: int) -> str:
    """Where a tile holds this thread's number of a column."""
    row = _moved(b, f"{SHARED} {tile.array}", _times(b, "%lane", tile.pitch))
    return _moved(b, row, tile.start + column - tile.columns.start)


def own_row(b: Block, tensor: int) -> str:
    """Where a tensor holds this thread's row. Threads past the batch's end repeat its last."""
    offset = b.let(f"mul i64 %sample, %stride{tensor}")
    return f"{GLOBAL} {b.let(f'getelementptr i8, {GLOBAL} %base{tensor}, i64 {offset}')}"


def read_directly(b: Block, tensor: int, column: int) -> str:
    return b.let(f"load {b.scalar}, {_moved(b, own_row(b, tensor), column)}")


def fill(b: Block, tiles: list[Tile]) -> None:
    """Issue every load before the first use of any, so that the warp waits for memory once.

    Where rows are shared, spaced apart or fewer than a warp's, each thread loads its own.
    """
    moves = []
    for tile in tiles:
        walk = _walk(b, tile)
        packed = b.let(f"icmp eq i64 %stride{tile.tensor}, {tile.width * b.bits // 8}")
        choose = f"select i1 {b.let(f'and i1 {packed}, %is_full')}"
        there = b.let(f"{choose}, {_in_tensor(b, tile, walk.there)}, {own_row(b, tile.tensor)}")
        here = b.let(f"{choose}, {walk.here}, {own_entry(b, tile, 0)}")
        step_there, step_here = (
            b.let(f"{choose}, i32 {step}, i32 1") for step in (walk.step_there, walk.step_here)
        )
        for k in range(walk.steps):
            source = _moved(b, f"{GLOBAL} {there}", _times(b, step_there, k))
            moves.append((b.let(f"load {b.scalar}, {source}"), here, step_here, k))
    for value, here, step, k in moves:
        b.do(f"store {b.scalar} {value}, {_moved(b, f'{SHARED} {here}', _times(b, step, k))}")
    _synchronise(b)


def write(b: Block, tile: Tile, values: list[str]) -> None:
    """Store each thread's `values` in the tile's columns of its row of a packed result."""
    for column, value in zip(tile.columns, values, strict=True):
        b.do(f"store {b.scalar} {value}, {own_entry(b, tile, column)}")
    _synchronise(b)
    walk, name = _walk(b, tile), f"write{len(b.lines)}"
    there = _in_tensor(b, tile, walk.there)

    def copy(step: str | int) -> None:
        value = b.let(f"load {b.scalar}, {_moved(b, walk.here, _times(b, step, walk.step_here))}")
        b.do(f"store {b.scalar} {value}, {_moved(b, there, _times(b, step, walk.step_there))}")

    if tile.lanes and tile.lanes > len(tile.columns):
        has_column = f"icmp ult i32 {b.let(f'urem i32 %lane, {tile.lanes}')}, {len(tile.columns)}"
        b.do(f"br i1 {b.let(has_column)}, label %{name}, label %{name}_done")
        b.label(name)
    before = b.current
    b.do(f"br i1 %is_full, label %{name}_all, label %{name}_test")
    b.label(f"{name}_all")
    for step in range(walk.steps):
        copy(step)
    b.do(f"br label %{name}_done")

    b.label(f"{name}_test")  # the last warp of a batch stops at its end
    b.do(f"%{name}_step = phi i32 [0, %{before}], [%{name}_next, %{name}_one]")
    place = b.let(f"add i32 {walk.there}, {_times(b, f'%{name}_step', walk.step_there)}")
    inside = b.let(f"icmp ult i32 {place}, {_times(b, '%rows', tile.width)}")
    b.do(f"br i1 {inside}, label %{name}_one, label %{name}_done")
    b.label(f"{name}_one")
    copy(f"%{name}_step")
    b.do(f"%{name}_next = add nuw nsw i32 %{name}_step, 1")
    b.do(f"br label %{name}_test")
    b.label(f"{name}_done")
    _synchronise(b)


def _walk(b: Block, tile: Tile) -> _Walk:
    origin = _moved(b, f"{SHARED} {tile.array}", tile.start)
    if tile.lanes is None:
        return _Walk("%lane", _moved(b, origin, "%lane"), WARP, WARP, tile.width)
    row, column = (b.let(f"{op} i32 %lane, {tile.lanes}") for op in ("udiv", "urem"))
    there, here = (
        b.let(f"add nuw nsw i32 {_times(b, row, pitch)}, {column}")
        for pitch in (tile.width, tile.pitch)
    )
    there, rows = b.let(f"add nuw nsw i32 {there}, {tile.columns.start}"), WARP // tile.lanes
    return _Walk(there, _moved(b, origin, here), rows * tile.width, rows * tile.pitch, tile.lanes)


def _in_tensor(b: Block, tile: Tile, place: str) -> str:
    """Where a packed tensor holds the `place`-th number of the warp's rows."""
    first = b.let(f"mul i64 %first, {tile.width}")
    rows = b.let(f"getelementptr {b.scalar}, {GLOBAL} %base{tile.tensor}, i64 {first}")
    return _moved(b, f"{GLOBAL} {rows}", place)


def _moved(b: Block, pointer: str, numbers: str | int) -> str:
    """Pointers here carry their type, as in `ptr addrspace(1) %t5`."""
    moved = b.let(f"getelementptr {b.scalar}, {pointer}, i32 {numbers}")
    return f"{pointer.rpartition(' ')[0]} {moved}"


def _times(b: Block, index: str | int, factor: int) -> str | int:
    return index * factor if isinstance(index, int) else b.let(f"mul nuw nsw i32 {index}, {factor}")


def _synchronise(b: Block) -> None:
    b.do("call void @llvm.nvvm.bar.warp.sync(i32 -1)")
