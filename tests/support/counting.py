import torch
from torch.utils._python_dispatch import TorchDispatchMode

from torchrbd.compiler.runtime import cpu

JIT_TRACE = [torch.jit.trace] if hasattr(torch.jit, "trace") else []  # the newest PyTorch has none


def count_calls(monkeypatch, owner, name):
    """A list that gets the arguments of every later call of `owner.name`."""
    calls, original = [], getattr(owner, name)

    def counted(*args, **kwargs):
        calls.append(args)
        return original(*args, **kwargs)

    monkeypatch.setattr(owner, name, counted)
    return calls


def count_launches(monkeypatch):
    """The same for CPU kernels, without the first-use check that some processors would add."""
    monkeypatch.setattr(cpu, "is_tested", lambda target: True)
    return count_calls(monkeypatch, cpu.CpuKernel, "launch")


class Operations(TorchDispatchMode):
    """Lists the name and the arguments of each operation that PyTorch runs."""

    def __init__(self):
        super().__init__()
        self.calls = []

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        self.calls.append((func._opname, args))
        return func(*args, **(kwargs or {}))

    @property
    def names(self):
        return [name for name, _ in self.calls]
