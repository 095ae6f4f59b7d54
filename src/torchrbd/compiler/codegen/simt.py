"""A GPU kernel in IR: one thread per sample.

`kernel(count, address, stride, ...)` takes the number of samples, and then an address and a row
stride in bytes for each input and output, all 64 bits wide.
"""

from collections.abc import Sequence

from torchrbd.compiler.codegen.body import Body
from torchrbd.compiler.codegen.ir import Block
from torchrbd.compiler.codegen.llvm import Target
from torchrbd.compiler.codegen.schedule import schedule
from torchrbd.compiler.codegen.selection import select_instructions
from torchrbd.compiler.graph import Listing

TRIPLE = "nvptx64-nvidia-cuda"
MAX_BLOCK = 128
_GLOBAL = "ptr addrspace(1)"
_ARCHITECTURES = (50, 60, 70, 75, 80, 86, 89, 90, 100, 120)


def ptx_target(capability: int) -> Target:
    """The newest known target that a card can run. Its driver translates older PTX."""
    known = max((n for n in _ARCHITECTURES if n <= capability), default=_ARCHITECTURES[0])
    return Target(TRIPLE, f"sm_{known}")


def access_width(row_width: int, bits: int) -> int:
    """The most numbers that one access can move, if rows are packed and the first is aligned."""
    return next(n for n in (4, 2, 1) if n * bits <= 128 and row_width % n == 0)


def simt_module(listing: Listing, widths: Sequence[int], bits: int, wide: bool) -> str:
    """The IR for inputs that have `widths` numbers per sample.

    If `wide`, every row must start at a multiple of its `access_width`.
    """
    code, b = select_instructions(listing), Block(bits, 1)
    every = [*widths, *map(len, code.outputs)]
    accesses = [access_width(width, bits) if wide else 1 for width in every]
    _find_rows(b, len(every))

    def place(argument: int, start: int) -> tuple[str, str]:
        size = accesses[argument]
        address = b.let(f"getelementptr {b.scalar}, {_GLOBAL} %row{argument}, i64 {start}")
        return f"<{size} x {b.scalar}>", f"{_GLOBAL} {address}, align {size * bits // 8}"

    loaded: dict[tuple[int, int], str] = {}

    def fetch(node: int) -> str:
        argument, column = code.inputs[node]
        start = column - column % accesses[argument]
        if (argument, start) not in loaded:
            loaded[argument, start] = b.let("load {}, {}".format(*place(argument, start)))
        kind = f"<{accesses[argument]} x {b.scalar}>"
        return b.let(f"extractelement {kind} {loaded[argument, start]}, i32 {column - start}")

    stores = [
        (argument, start, output[start : start + accesses[argument]])
        for argument, output in enumerate(code.outputs, len(widths))
        for start in range(0, len(output), accesses[argument])
    ]
    body = Body(b, code, fetch)
    for task in schedule(code, [values for *_, values in stores]):
        if task < 0:
            argument, start, values = stores[~task]
            (kind, address), packed = place(argument, start), "poison"
            for k, value in enumerate(values):
                packed = b.let(
                    f"insertelement {kind} {packed}, {b.scalar} {body.value(value)}, i32 {k}"
                )
            b.do(f"store {kind} {packed}, {address}")
        elif task in code.instructions:
            body.compute(task)
    b.do("br label %done")
    b.label("done")
    b.do("ret void")

    parameters = "".join(
        f", {_GLOBAL} noalias{' readonly' * (k < len(widths))} %base{k}, i64 %stride{k}"
        for k in range(len(every))
    )
    # Asking for only one resident block stops ptxas from spilling to make room for more.
    bounds = f'"nvvm.maxntid"="{MAX_BLOCK}" "nvvm.minctasm"="1"'
    header = f"ptx_kernel void @kernel(i64 %count{parameters}) nounwind {bounds}"
    return "\n".join([f'target triple = "{TRIPLE}"', *b.needs, b.define(header)])


def _find_rows(b: Block, tensors: int) -> None:
    """Leave if this thread has no sample. Offsets are 64-bit, so large tensors are safe."""
    thread, block, size = (
        b.let(f"zext i32 {b.let(f'call i32 @llvm.nvvm.read.ptx.sreg.{name}.x()')} to i64")
        for name in ("tid", "ctaid", "ntid")
    )
    b.do(f"%sample = add i64 {b.let(f'mul i64 {block}, {size}')}, {thread}")
    b.do(f"br i1 {b.let('icmp ult i64 %sample, %count')}, label %work, label %done")
    b.label("work")
    for k in range(tensors):
        offset = b.let(f"mul i64 %sample, %stride{k}")
        b.do(f"%row{k} = getelementptr i8, {_GLOBAL} %base{k}, i64 {offset}")
