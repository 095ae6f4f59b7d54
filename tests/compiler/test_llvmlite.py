"""An llvmlite that cannot build kernels costs speed, and one warning."""

import os
import subprocess
import sys

import pytest

from torchrbd.compiler.codegen import llvm
from torchrbd.compiler.codegen.simt import ptx_target, simt_module

from support.kernels import listing_of

SCRIPT = """
import torch, torchrbd as rbd
model = rbd.load("arm7")
q = model.sample(3, dtype=torch.float64).requires_grad_()
energy = rbd.fuse(lambda q: rbd.potential_energy(model, q))(q)
assert torch.allclose(*torch.autograd.grad(energy.sum(), q), rbd.gravity_torque(model, q))
try:
    with rbd.backend("fused"):
        rbd.crba(model, q)
except rbd.BackendError as error:
    print(error)
"""
BREAKAGES = {
    "absent": "import sys; sys.modules['llvmlite'] = None",
    "older": "import llvmlite.binding as b; b.llvm_version_info = (11, 1, 0)",
    "changed": "import llvmlite.binding as b; del b.JITLibraryBuilder",
}


@pytest.mark.parametrize("breakage", BREAKAGES.values(), ids=BREAKAGES)
def test_an_unusable_llvmlite_gives_one_warning_with_advice(breakage):
    command = [sys.executable, "-c", breakage + SCRIPT]
    variables = os.environ | {"TORCHRBD_BACKEND": "auto"}
    run = subprocess.run(command, capture_output=True, text=True, env=variables)
    assert run.returncode == 0, run.stderr
    assert run.stderr.count("BackendWarning") == 1
    assert "install llvmlite" in run.stderr and "install llvmlite" in run.stdout


def test_the_launch_bounds_reach_the_ptx():
    ptx = llvm.assembly(simt_module(listing_of(lambda x: 2 * x, 1), [1], 32), ptx_target(90))
    assert ".maxntid 32" in ptx and ".minnctapersm 1" in ptx
