"""Rotations and spatial vectors.

Below the public functions, every tensor has its samples along the *last* axis, of length `B` or 1:
a scalar is `(..., B)`, a vector `(..., n, B)` and a matrix `(..., n, m, B)`. PyTorch then
vectorises over samples rather than over three components. Nothing calls `matmul`, so neither
autocast nor TF32 can lower the precision.
"""
