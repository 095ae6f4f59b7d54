"""Every call into LLVM."""

import itertools
import os
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any, NamedTuple

from torchrbd.compiler.codegen.typed_pointers import with_typed_pointers
from torchrbd.errors import Unavailable

_OLDEST = (14,)
_ADVICE = "to get kernels, install llvmlite 0.42 or later; 0.50 is the newest tested"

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


def version() -> tuple[int, ...]:
    """LLVM's own, not llvmlite's."""
    return tuple(_binding().llvm_version_info)


def major() -> int:
    return version()[0]


def has_typed_pointers() -> bool:
    return major() < 17


@cache
def obstacle() -> str | None:
    """Why the installed llvmlite can build no kernel at all, or None if it can."""
    try:
        return None if version() >= _OLDEST else f"{_installed()} is too old; {_ADVICE}"
    except Unavailable as error:
        return str(error)


@cache
def host() -> Target:
    with _calling() as binding:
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
        with _calling() as binding:
            builder = binding.JITLibraryBuilder().add_object_img(code).add_current_process()
            try:
                self._tracker = builder.export_symbol(entry).link(_linker(), f"k{next(_numbers)}")
            except RuntimeError as error:  # as where the system forbids executable memory
                raise Unavailable(f"its machine code could not be loaded: {error}") from error
            self.address = int(self._tracker[entry])


def _installed() -> str:
    return f"llvmlite {sys.modules['llvmlite'].__version__}"


@cache
def _binding() -> Any:
    try:
        import llvmlite.binding as binding

        binding.initialize_all_targets()
        binding.initialize_all_asmprinters()
    except (ImportError, OSError, AttributeError) as error:
        raise Unavailable(f"llvmlite cannot be loaded ({error}); {_ADVICE}") from error
    return binding


@contextmanager
def _calling() -> Iterator[Any]:
    """llvmlite, for one thread at a time. Whatever another release of it raises gets advice."""
    with _lock:
        try:
            yield _binding()
        except Unavailable:
            raise
        except (AttributeError, TypeError, ValueError, RuntimeError) as error:
            raise Unavailable(f"{_installed()} failed ({error}); {_ADVICE}") from error


@cache
def _linker() -> Any:
    # JITLink keeps code and constants together, within reach of 32-bit offsets. MCJIT may not.
    return _binding().create_lljit_compiler(use_jit_link=os.name != "nt", suppress_errors=True)


@contextmanager
def _parsed(module: str, target: Target) -> Iterator[tuple[Any, Any]]:
    """In a context of its own, since LLVM frees a module's constants only with its context."""
    module = with_typed_pointers(module) if has_typed_pointers() else module
    with (
        _calling() as binding,
        binding.Target.from_triple(target.triple).create_target_machine(
            target.cpu, target.features, opt=2, reloc="pic", codemodel="small", jit=True
        ) as machine,
        binding.create_context() as context,
        binding.parse_assembly(module, context) as parsed,
    ):
        parsed.triple, parsed.data_layout = machine.triple, str(machine.target_data)
        parsed.verify()
        yield machine, parsed
