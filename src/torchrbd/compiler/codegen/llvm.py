"""Every call into LLVM."""

import itertools
import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any, NamedTuple

import llvmlite.binding as binding

VERSION = binding.llvm_version_info

_numbers = itertools.count()
_lock = threading.Lock()
if hasattr(os, "register_at_fork"):
    # A child must not inherit LLVM in the middle of another thread's work.
    os.register_at_fork(
        before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release
    )


class Target(NamedTuple):
    triple: str
    cpu: str
    features: str = ""

    @property
    def vector_bits(self) -> int:
        features = self.features.split(",")
        return 512 if "+avx512f" in features else 256 if "+avx" in features else 128


@cache
def host() -> Target:
    with _lock:
        try:
            features = binding.get_host_cpu_features().flatten()
        except RuntimeError:  # LLVM cannot list them on every system; the CPU's name implies most
            features = ""
        return Target(binding.get_process_triple(), binding.get_host_cpu_name(), features)


def object_code(module: str, target: Target) -> bytes:
    with _parsed(module, target) as (machine, parsed):
        return bytes(machine.emit_object(parsed))


def assembly(module: str, target: Target) -> str:
    with _parsed(module, target) as (machine, parsed):
        return str(machine.emit_assembly(parsed))


class Library:
    """Object code, loaded into this process for as long as this object lives."""

    def __init__(self, code: bytes, entry: str) -> None:
        with _lock:
            builder = binding.JITLibraryBuilder().add_object_img(code).add_current_process()
            self._tracker = builder.export_symbol(entry).link(_linker(), f"kernel{next(_numbers)}")
            self.address = int(self._tracker[entry])


@cache
def _linker() -> Any:
    # JITLink keeps code and constants together, within reach of 32-bit offsets. MCJIT may not.
    _initialise()
    return binding.create_lljit_compiler(use_jit_link=os.name != "nt", suppress_errors=True)


@cache
def _initialise() -> None:
    binding.initialize_all_targets()
    binding.initialize_all_asmprinters()


def _machine(target: Target) -> Any:
    _initialise()
    return binding.Target.from_triple(target.triple).create_target_machine(
        cpu=target.cpu, features=target.features, opt=2, reloc="pic", codemodel="small", jit=True
    )


@contextmanager
def _parsed(module: str, target: Target) -> Iterator[tuple[Any, Any]]:
    """In a context of its own, since LLVM frees a module's constants only with its context."""
    with (
        _lock,
        _machine(target) as machine,
        binding.create_context() as context,
        binding.parse_assembly(module, context) as parsed,
    ):
        parsed.triple, parsed.data_layout = machine.triple, str(machine.target_data)
        parsed.verify()
        yield machine, parsed
