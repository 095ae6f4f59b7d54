"""The fastest that this processor multiplies and adds."""

import ctypes
from functools import cache

from suite.timing import timed
from torchrbd.compiler.codegen import llvm
from torchrbd.compiler.runtime.threads import run_on_threads

_CHAINS = 12  # enough to hide the latency, and few enough for 16 registers
_STEPS = 1_000_000
_TRIES = 20


@cache
def multiply_adds_per_second(dtype, threads):
    """Of single numbers, over all lanes and threads: the best of several tries."""
    scalar, bits = {"float32": ("float", 32), "float64": ("double", 64)}[dtype]
    lanes = llvm.host().vector_bits // bits
    library = llvm.Library(llvm.object_code(_module(scalar, bits, lanes), llvm.host()), "spin")
    spin = ctypes.CFUNCTYPE(None, ctypes.c_void_p)(library.address)
    zeros = (ctypes.c_char * (llvm.host().vector_bits // 8))()
    seconds = min(timed(lambda: run_on_threads(spin, zeros, threads))[0] for _ in range(_TRIES))
    return threads * _STEPS * _CHAINS * lanes / seconds


def _module(scalar, bits, lanes):
    """Independent chains of `x = x c + c`. Volatile loads and stores keep them apart and alive."""
    vector, fma = f"<{lanes} x {scalar}>", f"@llvm.fmuladd.v{lanes}f{bits}"

    def each(line):
        return "\n".join(line.replace("#", str(k)) for k in range(_CHAINS))

    return f"""
declare {vector} {fma}({vector}, {vector}, {vector})
define void @spin(ptr %data) {{
entry:
  %c = load volatile {vector}, ptr %data, align 1
  {each(f"%start# = load volatile {vector}, ptr %data, align 1")}
  br label %loop
loop:
  %step = phi i64 [0, %entry], [%next, %loop]
  {each(f"%x# = phi {vector} [%start#, %entry], [%y#, %loop]")}
  {each(f"%y# = call {vector} {fma}({vector} %x#, {vector} %c, {vector} %c)")}
  %next = add i64 %step, 1
  %done = icmp eq i64 %next, {_STEPS}
  br i1 %done, label %exit, label %loop
exit:
  {each(f"store volatile {vector} %y#, ptr %data, align 1")}
  ret void
}}
"""
