"""IR that moves a block of samples between batch-first tensors and one vector per column.

The unit is a *tile*: 256 or 128 bits of each row, or a single column where rows are narrower. It is
transposed in *squares* of 128 bits, within which shuffles are cheap on every processor. Nothing
needs a mask: the last tile of a row overlaps the one before it, and lanes past the batch's end
repeat its last row.
"""

from collections.abc import Callable, Iterable

from torchrbd.compiler.codegen.ir import Block, for_each_entry

PARAMETERS = "ptr %first_row, i64 %stride, i64 %last_lane, ptr %table, i64 %tiles, ptr %slots"
"""A table lists, for each tile, its byte offset in a row and then those of its columns' slots."""
_CACHE_LINE = 64
_LOADS_AHEAD, _STORES_AHEAD = 4, 1
"""In blocks. Loads come in a burst for each group of blocks, so they ask for the next group."""


def tile_width(bits: int, lanes: int, row_width: int) -> int:
    return next(n for n in (256 // bits, 128 // bits, 1) if n <= min(lanes, row_width))


def tile_starts(width: int, row_width: int, columns: Iterable[int]) -> list[int]:
    """The first columns of a few tiles that cover `columns`."""
    starts: list[int] = []
    for column in sorted(columns):
        if not starts or column >= starts[-1] + width:
            starts.append(min(column, row_width - width))
    return starts


def load(b: Block, rows: list[str], width: int) -> list[str]:
    """The `width` columns that start at each lane's address in `rows`."""
    side, columns = min(width, 128 // b.bits), []
    for start in range(0, width, side):
        places = (b.let(f"getelementptr {b.scalar}, ptr {row}, i64 {start}") for row in rows)
        pieces = [b.let(f"load <{side} x {b.scalar}>, ptr {p}, align 1") for p in places]
        columns += _transpose(b, [b.concatenate(pieces[k::side], side) for k in range(side)])
    return columns


def store(b: Block, rows: list[str], columns: list[str]) -> None:
    width, side = len(columns), min(len(columns), 128 // b.bits)
    squares = [_transpose(b, columns[k : k + side]) for k in range(0, width, side)]
    for lane, row in enumerate(rows):
        picks = range(lane - lane % side, lane - lane % side + side)
        pieces = [b.shuffle(b.lanes, square[lane % side], "poison", picks) for square in squares]
        b.do(f"store <{width} x {b.scalar}> {b.concatenate(pieces, side)}, ptr {row}, align 1")


def loader(bits: int, lanes: int, width: int) -> str:
    b = Block(bits, lanes)

    def tile(offset: str, rows: list[str], slots: list[str]) -> None:
        prefetch(b, "%first_row", "%stride", offset, width, _LOADS_AHEAD)
        for column, slot in zip(load(b, rows, width), slots, strict=True):
            b.do(f"store {b.real} {column}, ptr {slot}")

    return _for_each_tile(b, f"load{width}", width, tile)


def storer(bits: int, lanes: int, width: int) -> str:
    b = Block(bits, lanes)

    def tile(offset: str, rows: list[str], slots: list[str]) -> None:
        prefetch(b, "%first_row", "%stride", offset, width, _STORES_AHEAD)
        store(b, rows, [b.let(f"load {b.real}, ptr {slot}") for slot in slots])

    return _for_each_tile(b, f"store{width}", width, tile)


def _for_each_tile(
    b: Block, name: str, width: int, tile: Callable[[str, list[str], list[str]], None]
) -> str:
    rows = []
    for lane in range(b.lanes):
        row = b.let(f"call i64 @llvm.umin.i64(i64 {lane}, i64 %last_lane)")
        rows.append(
            b.let(f"getelementptr i8, ptr %first_row, i64 {b.let(f'mul i64 {row}, %stride')}")
        )

    def entry(offsets: list[str]) -> None:
        tile(
            offsets[0],
            [b.let(f"getelementptr i8, ptr {row}, i64 {offsets[0]}") for row in rows],
            [b.let(f"getelementptr i8, ptr %slots, i64 {slot}") for slot in offsets[1:]],
        )

    for_each_entry(b, "%table", "%tiles", width + 1, entry)
    return b.define(f"internal void @{name}({PARAMETERS}) #0")


def prefetch(b: Block, first_row: str, stride: str, offset: str, width: int, blocks: int) -> None:
    """Each tile asks for its share of a later block. Past a tensor's end, that cannot fault."""
    row = b.let(f"add i64 {b.let(f'mul i64 {stride}, {blocks}')}, {offset}")
    ahead = b.let(f"mul i64 {row}, {b.lanes}")
    share = b.let(f"getelementptr i8, ptr {first_row}, i64 {ahead}")
    for start in range(0, width * b.lanes * b.bits // 8, _CACHE_LINE):
        line = b.let(f"getelementptr i8, ptr {share}, i64 {start}")
        b.do(f"call void @llvm.prefetch.p0(ptr {line}, i32 0, i32 2, i32 1)")


def _transpose(b: Block, vectors: list[str]) -> list[str]:
    """Transpose the square that `n` vectors hold in each group of `n` lanes, by interleaving."""
    n = len(vectors)

    def interleave(left: str, right: str, half: int) -> str:
        picks = [k - k % n + half + k % n // 2 + b.lanes * (k % 2) for k in range(b.lanes)]
        return b.shuffle(b.lanes, left, right, picks)

    for _ in range(n.bit_length() - 1):
        vectors = [
            interleave(vectors[i], vectors[i + n // 2], half)
            for i in range(n // 2)
            for half in (0, n // 2)
        ]
    return vectors
