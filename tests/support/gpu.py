"""The device of tests/gpu."""

import itertools
import os

import torch

import torchrbd as rbd

from support import stand_in_gpu

# The variable comes first: asking PyTorch would load the real driver, in the stand-in's place.
IS_REAL = os.environ.get("CUDA_VISIBLE_DEVICES") != "" and torch.cuda.is_available()
GPU = "cuda" if IS_REAL else stand_in_gpu.DEVICE
_UNUSED_NAMES = (f"frame{n}" for n in itertools.count())


def on_the_gpu(tensors):
    return [x.to(GPU) for x in tensors]


def on_the_cpu(function, *arguments):
    with rbd.backend("torch"):
        return function(*arguments)


def unseen(urdf, **options):
    """A model none of whose kernels has passed its first-use check yet."""
    return rbd.load(urdf, **options).with_frame(next(_UNUSED_NAMES), "link0")
