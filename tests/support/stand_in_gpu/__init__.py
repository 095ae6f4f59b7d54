"""A stand-in GPU: a PyTorch device, and a CUDA driver that interprets the kernels' own PTX.

`install` changes the process for good, and must come before its first backward pass.
"""

import ctypes
import hashlib
import os
import shutil
import subprocess
import sys
import types
from pathlib import Path

import torch

from torchrbd import torch_internals
from torchrbd.compiler import runnable

from support.stand_in_gpu import ptx

DEVICE = "standin"
COMPILER = shutil.which(os.environ.get("CXX", "c++"))
_SOURCES = Path(__file__).parent
_DECODE = ctypes.CFUNCTYPE(ctypes.c_void_p, ctypes.c_char_p)


def _integers(names):
    return [(name, ctypes.c_int64) for name in names.split()]


class Driver(ctypes.Structure):
    """The `Controls` of driver.cpp. The counts of traffic are those of the last launch.

    `streams` holds each card's current stream, and `loaded` all PTX so far. `edit` changes PTX on
    its way in. A driver that `is_idle` runs no kernel, and any driver skips to `first_block`.
    """

    _fields_ = (
        *_integers("capability is_capturing is_idle first_block failures_left failure"),
        ("failing_call", ctypes.c_char * 32),
        *_integers("modules launches grid block stream context thread"),
        *_integers("sectors_read sectors_written late_loads"),
        ("decode", _DECODE),
    )

    def reset(self):
        self.capability, self.edit, self.streams[:] = 90, str, (0, 0)
        self.is_capturing = self.is_idle = self.failures_left = self.modules = self.launches = 0
        self.first_block, self.loaded = 0, []

    def fail(self, call, error, times=-1):
        """Answer a call with an error, some `times` or from now on."""
        self.failing_call, self.failure, self.failures_left = call.encode(), int(error), times


def build():
    """The folder with the two libraries, compiled once for each PyTorch and version of the code."""
    sources = [path.read_bytes() for path in sorted(_SOURCES.glob("*.[ch]*"))]
    key = hashlib.sha256(repr((sources, torch.__version__, torch.__file__)).encode()).hexdigest()
    folder = _SOURCES.parents[2] / "build" / "stand-in-gpu" / key[:16]
    if not (folder / "built").exists():
        from torch.utils import cpp_extension

        folder.mkdir(parents=True, exist_ok=True)
        command = [COMPILER, "-std=c++20", "-shared", "-fPIC", "-w"]
        driver = ["-O2", "-ffp-contract=off", "-Wl,-soname,libcuda.so.1", "-o", "libcuda.so.1"]
        device = [
            f"-D_GLIBCXX_USE_CXX11_ABI={int(torch.compiled_with_cxx11_abi())}",
            *(f"-I{path}" for path in cpp_extension.include_paths()),
            *(f"-L{path}" for path in cpp_extension.library_paths()),
            *("-lc10", "-ltorch_cpu", "./libcuda.so.1", "-o", "device.so"),
        ]
        for source, flags in (("driver.cpp", driver), ("device.cpp", device)):
            subprocess.run([*command, _SOURCES / source, *flags], cwd=folder, check=True)
        (folder / "built").touch()
    return folder


def install():
    """Load the stand-in, send its tensors down the CUDA path, and return the `Driver`."""
    folder = build()
    library = ctypes.CDLL(str(folder / "libcuda.so.1"))
    library.stand_in_allocate.restype = ctypes.c_void_p
    driver = Driver.in_dll(library, "stand_in_controls")
    driver.streams = []
    driver.reset()

    def store(content):
        address = library.stand_in_allocate(ctypes.c_size_t(len(content)), -1)
        return ctypes.memmove(address, content, len(content))

    def decode(text):
        driver.loaded.append(text.decode())
        try:
            driver.words = ptx.decode(driver.edit(text.decode()), store)
        except Exception:  # it cannot pass through the driver, which then reports invalid PTX
            sys.excepthook(*sys.exc_info())
            return None
        return driver.words.buffer_info()[0]

    driver.decode = _DECODE(decode)
    torch.ops.load_library(folder / "device.so")
    torch.utils.rename_privateuse1_backend(DEVICE)
    torch._register_device_module(DEVICE, _device_module())
    driver.products = _products_with_tf32()
    runnable.TARGETS[DEVICE] = runnable.TARGETS["cuda"]
    torch_internals.current_cuda_stream = driver.streams.__getitem__
    return driver


def _device_module():
    module = types.ModuleType(DEVICE)
    module.is_available, module.is_initialized = (lambda: True,) * 2
    module.device_count, module.current_device = lambda: 2, lambda: 0
    module.manual_seed_all, module._is_in_bad_fork = lambda seed: None, lambda: False
    return module


def _products_with_tf32():
    """Where TF32 is allowed, the factors of a float32 matrix product keep only 10 bits."""

    def cut(x):
        if x.dtype != torch.float32 or not torch.backends.cuda.matmul.allow_tf32:
            return x
        return ((x.view(torch.int32) + 0x1000) & -0x2000).view(torch.float32)

    def kernel(product):
        def run(*tensors, **scales):
            *added, a, b = (x.cpu() for x in tensors)
            return product(*added, cut(a), cut(b), **scales).to(tensors[0].device)

        return run

    library = torch.library.Library("aten", "IMPL")
    for name in ("mm", "bmm", "addmm", "baddbmm"):
        library.impl(name, kernel(getattr(torch, name)), "PrivateUse1")
    return library
