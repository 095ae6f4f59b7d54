"""Compile what `export_c` wrote, and call it."""

import ctypes
import shutil
import subprocess

import pytest
import torch

STRICT = ["-Wall", "-Wextra", "-Werror", "-pedantic"]
LANGUAGES = {"c": ["-x", "c", "-std=c99"], "c++": ["-x", "c++", "-std=c++11"]}


def compile_with(compiler, *words, language="c"):
    if not shutil.which(compiler):
        pytest.skip(f"{compiler} is not installed")
    command = [compiler, *LANGUAGES[language], *STRICT, *map(str, words)]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert done.returncode == 0 and not done.stderr, done.stderr[:3000]


class Exported:
    """Results start as NaN, between guards, so an entry that is missed or overrun shows."""

    def __init__(self, stem, compiler="gcc", language="c", optimise="-O0"):
        library = stem.with_name(f"{stem.name}-{compiler}-{language}{optimise}.so")
        words = optimise, "-shared", "-fPIC", stem.with_suffix(".c"), "-o", library, "-lm"
        compile_with(compiler, *words, language=language)
        self._library, self._name = ctypes.CDLL(str(library)), stem.name

    def __call__(self, inputs, shapes, suffix=""):
        dtype = next(x.dtype for x in inputs if x.is_floating_point())
        given = [x.detach().to(dtype).contiguous() for x in inputs]
        padded = [torch.full([torch.Size(x).numel() + 2], torch.nan, dtype=dtype) for x in shapes]
        addresses = [ctypes.c_void_p(x.data_ptr()) for x in given + [y[1:] for y in padded]]
        getattr(self._library, self._name + suffix)(*addresses)
        assert all(y[[0, -1]].isnan().all() for y in padded)
        return [y[1:-1].view(shape) for y, shape in zip(padded, shapes, strict=True)]
