"""Lower a scalar graph through LLVM, to SIMD machine code or to PTX."""
