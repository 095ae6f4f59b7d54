"""A GPU kernel in IR: one thread per sample, and one warp per block.

`kernel(count, address, stride, ...)` takes the number of samples, and then an address and a row
stride in bytes for each input and output, all 64 bits wide. Outputs are packed. A listing with
local arrays then takes the address of their memory, and last come its sizes.

Results that are arrays must start at zero. One with a stride of zero gets the sum over all samples.
"""

from collections.abc import Sequence

from torchrbd.compiler.codegen import llvm, tiles
from torchrbd.compiler.codegen.ir import Block
from torchrbd.compiler.codegen.scope import kernel_scope
from torchrbd.compiler.codegen.selection import Code
from torchrbd.compiler.codegen.simt_thread import Thread
from torchrbd.compiler.codegen.tiles import GLOBAL, WARP, Tile
from torchrbd.compiler.listing import Listing

TRIPLE = "nvptx64-nvidia-cuda"
MAX_STAGED_BYTES = 1024
"""How much of a sample's inputs passes through shared memory. A block may have 48 kB of that."""
_ARCHITECTURES = {50: 14, 60: 14, 70: 14, 75: 14, 80: 14, 86: 14, 89: 16, 90: 16, 100: 20, 120: 20}
"""Compute capabilities, each with an LLVM version that knows it."""


def ptx_target(capability: int) -> llvm.Target:
    """The newest known target that a card can run. Its driver translates older PTX."""
    usable = (n for n, since in _ARCHITECTURES.items() if n <= capability and since <= llvm.major())
    known = max(usable, default=min(_ARCHITECTURES))
    return llvm.Target(TRIPLE, f"sm_{known}", "+ptx60" if known < 70 else "")  # for bar.warp.sync


def simt_module(listing: Listing, widths: Sequence[int], bits: int) -> str:
    """The IR for inputs that have `widths` numbers per sample."""
    scope, b = kernel_scope(listing, len(widths)), Block(bits, 1)
    staged = _input_tiles(scope.code, widths, bits)
    stores = [
        (tile, output[tile.columns.start : tile.columns.stop])
        for k, output in scope.scalars.items()
        for tile in tiles.result_tiles(len(widths) + k, len(output), bits)
    ]

    def fetch(node: int) -> str:
        tensor, column = scope.code.inputs[node]
        if tensor in staged:
            return b.let(f"load {b.scalar}, {tiles.own_entry(b, staged[tensor], column)}")
        return tiles.read_directly(b, tensor, column)

    _find_samples(b)
    tiles.fill(b, list(staged.values()))
    sizes = list(listing.identity()[1])
    Thread(b, scope, sizes).run(
        scope,
        fetch,
        [values for _, values in stores],
        lambda k, values: tiles.write(b, stores[k][0], values),
    )
    b.do("ret void")

    parameters = [("i64", "%count")]
    for k in range(len(widths) + len(scope.code.outputs)):
        access = "noalias readonly" if k < len(widths) else "noalias"
        parameters += [(GLOBAL, f"{access} %base{k}"), ("i64", f"%stride{k}")]
    parameters += [(GLOBAL, "noalias %scratch")] if scope.scratch else []
    parameters += [("i64", f"%size{k}") for k in range(len(sizes))]
    return "\n".join(
        [
            f'target triple = "{TRIPLE}"',
            *tiles.shared_arrays(b, [*staged.values(), *(tile for tile, _ in stores)]),
            *b.needs,
            b.define(f"ptx_kernel void @kernel({', '.join(map(' '.join, parameters))}) nounwind"),
            _launch_bounds([kind for kind, _ in parameters]),
        ]
    )


def _launch_bounds(parameters: list[str]) -> str:
    """Asking for only one resident block stops ptxas from spilling to make room for more.

    They are annotations, since LLVM before 21 silently ignores the attributes that replace those.
    """
    kernel = f"void ({', '.join(parameters)})*" if llvm.has_typed_pointers() else "ptr"
    bounds = f'!"maxntidx", i32 {WARP}, !"minctasm", i32 1'
    return f"!nvvm.annotations = !{{!1}}\n!1 = !{{{kernel} @kernel, {bounds}}}"


def _find_samples(b: Block) -> None:
    """The warp's `%first` sample and number of `%rows`, and the thread's `%lane` and `%sample`."""
    thread, block = (b.let(f"call i32 @llvm.nvvm.read.ptx.sreg.{x}.x()") for x in ("tid", "ctaid"))
    b.do(f"%lane = and i32 {thread}, {WARP - 1}")
    b.do(f"%first = mul i64 {b.let(f'zext i32 {block} to i64')}, {WARP}")
    rows = b.let(f"call i64 @llvm.umin.i64(i64 {b.let('sub i64 %count, %first')}, i64 {WARP})")
    b.do(f"%rows = trunc i64 {rows} to i32")
    b.do(f"%is_full = icmp eq i32 %rows, {WARP}")
    row = b.let(f"call i32 @llvm.umin.i32(i32 %lane, i32 {b.let('sub i32 %rows, 1')})")
    b.do(f"%sample = add i64 %first, {b.let(f'zext i32 {row} to i64')}")


def _input_tiles(code: Code, widths: Sequence[int], bits: int) -> dict[int, Tile]:
    """For as many tensors as fit, in order. A thread reads the others when it needs them."""
    staged, end = dict[int, Tile](), 0
    for tensor in sorted({tensor for tensor, _ in code.inputs.values()}):
        tile = tiles.input_tile(tensor, widths[tensor], end)
        if tile.end * bits // 8 <= WARP * MAX_STAGED_BYTES:
            staged[tensor], end = tile, tile.end
    return staged
