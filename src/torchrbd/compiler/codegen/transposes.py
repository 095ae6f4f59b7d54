"""IR that moves a block of samples between batch-first tensors and one vector per column.

The unit is a *tile*: 128 bits of each row, or a single column where rows are narrower than that.
Shuffles within 128 bits are the cheap ones on every processor, and nothing needs a mask: the last
tile of a row overlaps the one before it, and lanes past the batch's end repeat its last row.
"""

from collections.abc import Callable, Iterable, Sequence

from torchrbd.compiler.codegen.ir import Block

PARAMETERS = "ptr %first_row, i64 %stride, i64 %last_lane, ptr %table, i64 %tiles, ptr %slots"
"""A table lists, for each tile, its byte offset in a row and then those of its columns' slots."""


def tile_width(bits: int, row_width: int) -> int:
    return 128 // bits if row_width >= 128 // bits else 1


def tile_starts(bits: int, row_width: int, columns: Iterable[int]) -> list[int]:
    """The first columns of a few tiles that cover `columns`."""
    width, starts = tile_width(bits, row_width), list[int]()
    for column in sorted(columns):
        if not starts or column >= starts[-1] + width:
            starts.append(min(column, row_width - width))
    return starts


def loader(bits: int, lanes: int, width: int) -> str:
    def tile(b: Block, rows: list[str], slots: list[str]) -> None:
        pieces = [b.let(f"load <{width} x {b.scalar}>, ptr {row}, align 1") for row in rows]
        vectors = [_concatenate(b, pieces[k::width], width) for k in range(width)]
        for slot, column in zip(slots, _transpose(b, vectors), strict=True):
            b.do(f"store {b.real} {column}, ptr {slot}")

    return _for_each_tile(Block(bits, lanes), f"load{width}", width, tile)


def storer(bits: int, lanes: int, width: int) -> str:
    def tile(b: Block, rows: list[str], slots: list[str]) -> None:
        vectors = _transpose(b, [b.let(f"load {b.real}, ptr {slot}") for slot in slots])
        for lane, row in enumerate(rows):
            start = lane - lane % width
            piece = _shuffle(b, lanes, vectors[lane % width], "poison", range(start, start + width))
            b.do(f"store <{width} x {b.scalar}> {piece}, ptr {row}, align 1")

    return _for_each_tile(Block(bits, lanes), f"store{width}", width, tile)


def _for_each_tile(
    b: Block, name: str, width: int, tile: Callable[[Block, list[str], list[str]], None]
) -> str:
    rows = []
    for lane in range(b.lanes):
        row = b.let(f"call i64 @llvm.umin.i64(i64 {lane}, i64 %last_lane)")
        rows.append(
            b.let(f"getelementptr i8, ptr %first_row, i64 {b.let(f'mul i64 {row}, %stride')}")
        )
    b.do(f"%end = getelementptr [{width + 1} x i32], ptr %table, i64 %tiles")
    b.do("br label %tile")
    b.label("tile")
    b.do("%entry_ = phi ptr [%table, %entry], [%next, %tile]")
    entries = [b.let(f"getelementptr i32, ptr %entry_, i64 {k}") for k in range(width + 1)]
    column, *slots = (b.let(f"zext i32 {b.let(f'load i32, ptr {p}')} to i64") for p in entries)
    tile(
        b,
        [b.let(f"getelementptr i8, ptr {row}, i64 {column}") for row in rows],
        [b.let(f"getelementptr i8, ptr %slots, i64 {slot}") for slot in slots],
    )
    b.do(f"%next = getelementptr i32, ptr %entry_, i64 {width + 1}")
    b.do(f"br i1 {b.let('icmp ult ptr %next, %end')}, label %tile, label %done")
    b.label("done")
    b.do("ret void")
    return b.define(f"internal void @{name}({PARAMETERS}) #0")


def _shuffle(b: Block, length: int, left: str, right: str, picks: Sequence[int]) -> str:
    kind, mask = f"<{length} x {b.scalar}>", ", ".join(f"i32 {pick}" for pick in picks)
    return b.let(f"shufflevector {kind} {left}, {kind} {right}, <{len(picks)} x i32> <{mask}>")


def _concatenate(b: Block, pieces: list[str], length: int) -> str:
    while len(pieces) > 1:
        pairs = zip(pieces[::2], pieces[1::2], strict=True)
        pieces = [_shuffle(b, length, left, right, range(2 * length)) for left, right in pairs]
        length *= 2
    return pieces[0]


def _transpose(b: Block, vectors: list[str]) -> list[str]:
    """Transpose the square that `n` vectors hold in each group of `n` lanes, by interleaving."""
    n = len(vectors)

    def interleave(left: str, right: str, half: int) -> str:
        picks = [k - k % n + half + k % n // 2 + b.lanes * (k % 2) for k in range(b.lanes)]
        return _shuffle(b, b.lanes, left, right, picks)

    for _ in range(n.bit_length() - 1):
        vectors = [
            interleave(vectors[i], vectors[i + n // 2], half)
            for i in range(n // 2)
            for half in (0, n // 2)
        ]
    return vectors
