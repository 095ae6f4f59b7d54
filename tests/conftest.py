import gc
import os
import shutil
import tempfile

import pytest
import torch

import torchrbd as rbd

pytest.register_assert_rewrite("support")
collect_ignore = ["gpu"]  # its stand-in device needs a process of its own


def pytest_configure(config):
    """Keep the tests out of the user's kernel cache. Workers inherit the folder and share it."""
    if "TORCHRBD_CACHE_DIR" not in os.environ:
        folder = os.environ["TORCHRBD_CACHE_DIR"] = tempfile.mkdtemp(prefix="torchrbd-tests-")
        config.add_cleanup(lambda: shutil.rmtree(folder, ignore_errors=True))


def pytest_collection_finish():
    gc.freeze()  # or each full collection walks through every imported library


@pytest.fixture(autouse=True)
def seeded():
    """One seed for every test, and one thread, so that parallel workers do not fight for cores."""
    torch.manual_seed(0)
    torch.set_num_threads(1)


@pytest.fixture(params=["torch", "fused"])
def backend(request):
    with rbd.backend(request.param):
        yield request.param
