import os
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

from torchrbd.compiler.codegen import llvm
from torchrbd.compiler.runtime import cache
from torchrbd.compiler.runtime.cpu import CpuKernel

from support.counting import count_calls
from support.kernels import listing_of, run_kernel


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("TORCHRBD_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"


def doubles(factor=2, bits=32, vector_bits=None):
    listing = listing_of(lambda x: factor * x, 1)
    x = torch.ones(3, 1, dtype=torch.float32 if bits == 32 else torch.float64)
    assert torch.equal(
        run_kernel(CpuKernel(listing, [1], bits, vector_bits), listing, x), factor * x
    )


def test_the_key_covers_graph_dtype_target_llvm_and_source(monkeypatch):
    built, host = count_calls(monkeypatch, llvm, "object_code"), llvm.host()
    doubles(), doubles()
    assert len(built) == 1
    doubles(factor=3), doubles(bits=64), doubles(vector_bits=1024)
    monkeypatch.setattr(llvm, "host", lambda: host._replace(features=""))
    doubles()
    major = llvm.major()  # which decides how the IR is spelt
    monkeypatch.setattr(llvm, "version", lambda: (major, 99, 0))
    doubles()
    monkeypatch.setattr(cache, "_COMPILER_SOURCE", "edited")
    doubles()
    assert len(built) == 7


DAMAGE = {
    "empty": lambda path: path.write_bytes(b""),
    "cut short": lambda path: path.write_bytes(path.read_bytes()[:-9]),
    "one bit": lambda path: path.write_bytes(
        (old := path.read_bytes())[:200] + bytes([old[200] ^ 1]) + old[201:]
    ),
    "writable by anyone": lambda path: path.chmod(0o666),
}


@pytest.mark.parametrize("damage", DAMAGE.values(), ids=DAMAGE)
def test_a_damaged_entry_is_rebuilt(damage, folder, monkeypatch):
    doubles()
    (entry,) = folder.iterdir()
    damage(entry)
    built = count_calls(monkeypatch, llvm, "object_code")
    doubles(), doubles()
    assert len(built) == 1


def test_an_entry_under_the_wrong_name_is_not_used(folder):
    cache.cached("a", lambda: b"a"), cache.cached("b", lambda: b"b")
    first, second = folder.iterdir()
    first.write_bytes(second.read_bytes())
    assert [cache.cached(key, key.encode) for key in "ab"] == [b"a", b"b"]


def test_an_unusable_folder_costs_only_speed(folder):
    folder.write_text("a file in the way")
    doubles()
    assert folder.read_text() == "a file in the way"


def test_the_least_recently_used_entries_go_and_other_files_stay(folder, monkeypatch):
    monkeypatch.setattr(cache, "MAX_BYTES", 2500)
    cache.cached("used", lambda: bytes(1000)), cache.cached("idle", lambda: bytes(1000))
    (folder / "notes.txt").write_bytes(bytes(9000))
    (folder / "abandoned.kernel.partial").touch()
    for path in folder.iterdir():
        os.utime(path, (0, 0))
    cache.cached("used", pytest.fail), cache.cached("new", lambda: bytes(1000))
    assert sorted(path.suffix for path in folder.iterdir()) == [".kernel", ".kernel", ".txt"]
    assert cache.cached("used", pytest.fail) == bytes(1000)


def test_racing_writers_never_expose_half_an_entry(folder):
    content = os.urandom(200_000)
    with ThreadPoolExecutor(8) as pool:
        results = pool.map(lambda n: cache.cached(n // 8, lambda: content), range(80))
    assert all(result == content for result in results) and len(list(folder.iterdir())) == 10
