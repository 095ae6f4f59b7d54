"""One module owns PyTorch's private names, and the loss of any costs speed or is refused."""

import ast
import itertools
import re
import subprocess
import sys
import warnings

import pytest
import torch
from torch.autograd import forward_ad
from torch.fx.experimental.proxy_tensor import make_fx

import torchrbd as rbd
from torchrbd import torch_internals
from torchrbd.compiler import runnable

from support.robots import ARM, ROOT

PATHS = sorted({path for path, _ in torch_internals._NAMES.values()})
FOR_FUSE = (
    "transforms_active",
    "fwd_grad_enabled",
    "_pytree:tree_",
    "clear_interpreter_stack",
    "_len_torch_function",
)
FOR_BATCHED_GRADIENTS = ("_vmapmode_", "torch:_add_batch_dim", "torch:_remove_batch_dim")
OURS_TOO = {"_values", "_name"}
UNUSED_NAMES = (f"frame{n}" for n in itertools.count())


def private_names(tree):
    """Those of PyTorch's modules, and the private attributes of its tensors and operations."""
    members = {name for x in (torch.Tensor, torch.ops.aten.add.Tensor) for name in dir(x)}
    for node in ast.walk(tree):
        if isinstance(node, ast.ImportFrom | ast.Import):
            names = [f"{getattr(node, 'module', '')}.{x.name}".lstrip(".") for x in node.names]
            yield from (name for name in names if name.startswith("torch.") and "._" in name)
        elif isinstance(node, ast.Attribute) and node.attr[0] == "_" and node.attr[-2:] != "__":
            owner = ast.unparse(node.value).partition(".")[0]
            if owner in ("torch", "Tensor", "forward_ad") or node.attr in members - OURS_TOO:
                yield ast.unparse(node)


def test_no_other_module_uses_a_private_name():
    found = {
        path.name: names
        for path in (ROOT / "src").rglob("*.py")
        if (names := set(private_names(ast.parse(path.read_text()))))
    }
    assert found.pop("torch_internals.py") and not found


def test_no_tool_reaches_into_a_model():
    tools = ("cli", "compat", "ik", "integrations", "sim", "sysid")
    paths = [path for tool in tools for path in (ROOT / "src/torchrbd" / tool).rglob("*.py")]
    reach = re.compile(r"(?<!self)(?<!ground)\._(constants|replaced|exposed)\b")
    assert len(paths) > 50 and [path for path in paths if reach.search(path.read_text())] == []


def test_importing_needs_none_of_the_names():
    script = """
import pkgutil, torch
pkgutil.resolve_name = lambda path: getattr(None, path)
import torchrbd as rbd, torchrbd.sim
import torchrbd.cli, torchrbd.compat.pinocchio, torchrbd.integrations.isaaclab
print(*rbd.crba(rbd.load("arm7"), torch.zeros(7)).shape)
"""
    run = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert run.stdout == "7 7\n" and run.stderr.count("BackendWarning") == 1, run.stderr


@pytest.fixture
def hide(monkeypatch):
    def forget():
        for name in torch_internals._NAMES:
            vars(torch_internals).pop(name, None)
        torch_internals.lack_of.cache_clear()
        torch_internals._handing_over.cache_clear()

    def hide(*hidden):
        find = torch_internals._find
        monkeypatch.setattr(torch_internals, "_find", lambda x: None if x in hidden else find(x))
        monkeypatch.setattr(runnable, "_reported", set())
        forget()

    yield hide
    forget()


def jobs(model, q):
    """Each way of getting the gravity torques."""

    def energy(q):
        return rbd.potential_energy(model, q.clone())

    def gradient(function, **options):
        x = q.clone().requires_grad_()
        seeds = torch.ones(2, 3, dtype=q.dtype) if options else torch.ones(3, dtype=q.dtype)
        return torch.autograd.grad(function(x), x, seeds, **options)[0].view(-1, 3, 2)[0]

    def forward_mode(direction):
        with forward_ad.dual_level():
            dual = forward_ad.make_dual(q, direction.expand_as(q).clone())
            return forward_ad.unpack_dual(energy(dual)).tangent

    return {
        "plain": lambda: rbd.gravity_torque(model, q),
        "repeated": lambda: rbd.gravity_torque(model, q.clone()),
        "backward": lambda: gradient(energy),
        "forward": lambda: torch.stack([*map(forward_mode, torch.eye(2).double())], 1),
        "func": lambda: torch.vmap(torch.func.grad(energy))(q),
        "traced": lambda: make_fx(lambda q: rbd.gravity_torque(model, q))(q + 1)(q),
        "fuse": lambda: gradient(rbd.fuse(energy)),
        "batched": lambda: gradient(energy, is_grads_batched=True),
    }


@pytest.mark.parametrize("path", PATHS)
def test_without_a_name_results_are_right_or_refused_by_that_name(path, hide):
    model = rbd.load(ARM).with_frame(next(UNUSED_NAMES), "link0")
    q = model.sample(3, dtype=torch.float64)
    with rbd.backend("torch"):
        expected = rbd.gravity_torque(rbd.load(ARM), q)
    refused = {"fuse": FOR_FUSE, "batched": FOR_BATCHED_GRADIENTS}
    hide(path)
    with warnings.catch_warnings(record=True) as warned:
        warnings.simplefilter("always", rbd.BackendWarning)
        for name, job in jobs(model, q).items():
            if any(part in path for part in refused.get(name, ())):
                with pytest.raises(rbd.BackendError, match=path.replace(":", ".")):
                    job()
            else:
                torch.testing.assert_close(job(), expected)
    is_the_tracers = path in (torch_internals._NAMES[name][0] for name in torch_internals.TRACER)
    assert [w.category for w in warned].count(rbd.BackendWarning) == is_the_tracers

    model.mass[1] += 1
    with pytest.raises(rbd.ArgumentError, match="changed in place"):
        rbd.crba(model, q)
