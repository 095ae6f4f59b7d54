"""Small programs, and ways to run a kernel by hand."""

import torch

from torchrbd.compiler.tracing.trace import trace


def listing_of(function, *widths):
    return trace(lambda *xs: [function(*xs)], [(width,) for width in widths])


def rows_of(*tensors):
    return [word for x in tensors for word in (x.data_ptr(), x.stride(0) * x.itemsize)]


def run_kernel(kernel, listing, *inputs):
    result = torch.empty(len(inputs[0]), *listing.shapes[0], dtype=inputs[0].dtype)
    kernel.launch(len(result), rows_of(*inputs, result))
    return result
