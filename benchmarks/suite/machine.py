"""The hardware and the software of a run."""

import contextlib
import os
import platform
import re
from importlib import metadata
from pathlib import Path

import torch

from torchrbd.compiler.codegen import llvm


def describe(settings, peers):
    packages = ["torch", "llvmlite", "numpy", "pin"]
    packages += [package for entry in peers.values() for package in entry.packages]
    versions = {"python": platform.python_version()}
    for package in packages:
        with contextlib.suppress(metadata.PackageNotFoundError):
            versions[package] = metadata.version(package)
    return {
        "cpu": f"{_processor()} ({llvm.host().cpu})",
        "vector_bits": llvm.host().vector_bits,
        "gpu": torch.cuda.get_device_name() if settings.device == "cuda" else None,
        "system": platform.system(),
        "versions": versions,
    }


def cores():
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()


@contextlib.contextmanager
def pinned(threads):
    """Keep new processes on `threads` cores. JAX takes its number of threads from nothing else."""
    if not hasattr(os, "sched_setaffinity"):
        yield
        return
    allowed = os.sched_getaffinity(0)
    os.sched_setaffinity(0, sorted(allowed, key=_place_in_core)[:threads])
    try:
        yield
    finally:
        os.sched_setaffinity(0, allowed)


def _place_in_core(cpu):
    """Sorts a core's second hardware thread after every core's first."""
    siblings = Path(f"/sys/devices/system/cpu/cpu{cpu}/topology/thread_siblings_list")
    first = int(re.match(r"\d+", siblings.read_text())[0]) if siblings.exists() else cpu
    return cpu != first, cpu


def _processor():
    with contextlib.suppress(OSError):
        if found := re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text()):
            return found[1]
    return platform.processor() or platform.machine()
