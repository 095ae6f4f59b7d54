"""These tests run on the GPU where there is one, and otherwise on the stand-in.

They need a process of their own: `pytest tests/gpu`. Set `CUDA_VISIBLE_DEVICES=` to get the
stand-in beside a real card.
"""

import pytest
import torch

import torchrbd as rbd
from torchrbd.compiler import runnable

from support import stand_in_gpu
from support.gpu import IS_REAL

DRIVER = pytest.StashKey()
# These need the stand-in's driver, and Pinocchio, which a machine with a GPU may lack.
collect_ignore = ["test_driver.py", "test_traffic.py", "test_isaaclab.py"] if IS_REAL else []


def pytest_configure(config):
    if not IS_REAL and stand_in_gpu.COMPILER:
        config.stash[DRIVER] = stand_in_gpu.install()


@pytest.fixture(autouse=True)
def driver(request, monkeypatch):
    """The stand-in's driver, or None on a real card. Every call is a kernel, and TF32 is on."""
    if not IS_REAL and not stand_in_gpu.COMPILER:
        pytest.skip("there is no GPU, and no C++ compiler to build the stand-in")
    torch.backends.cuda.matmul.allow_tf32 = True
    monkeypatch.setattr(runnable, "_reported", set())
    if stand_in := request.config.stash.get(DRIVER, None):
        stand_in.reset()
    with rbd.backend("fused"):
        yield stand_in
