"""Device handling, on devices that need no hardware."""

import pytest
import torch
from torch._subclasses import FakeTensorMode

import torchrbd as rbd

from support.calls import CORE
from support.counting import Operations
from support.robots import BRANCHED, GEARED

HOST_TRAFFIC = {"_to_copy", "copy_", "lift_fresh", "_local_scalar_dense", "nonzero", "is_nonzero"}


def check_no_host_traffic(call, model, device):
    q, v = (torch.empty(5, width, device=device) for width in (model.nq, model.nv))
    with rbd.backend("torch"):
        call(model, q, v, v)
        with Operations() as operations:
            result = call(model, q, v, v)
    tensors = torch.utils._pytree.tree_leaves([args for _, args in operations.calls])
    assert {x.device for x in tensors if isinstance(x, torch.Tensor) and x.dim()} == {q.device}
    assert result.device == q.device and not HOST_TRAFFIC & set(operations.names)


@pytest.mark.parametrize("call", CORE.values(), ids=CORE)
@pytest.mark.parametrize("urdf", [BRANCHED, GEARED], ids=["branched", "geared"])
def test_the_torch_backend_neither_copies_from_the_host_nor_waits(urdf, call):
    model = rbd.load(urdf, floating_base=True, convention="mujoco")
    check_no_host_traffic(call, model, "meta")
    varied = model.replace(
        mass=model.mass.to("meta", torch.float32), origin=model.origin.to("meta", torch.float32)
    )
    check_no_host_traffic(call, varied, "meta")


@pytest.mark.parametrize("call", CORE.values(), ids=CORE)
def test_the_torch_backend_on_fake_cuda_tensors(call):
    model = rbd.load(BRANCHED, floating_base=True)
    with FakeTensorMode():
        check_no_host_traffic(call, model, "cuda:0")


def test_fake_cuda_tensors_reach_one_operation():
    model = rbd.load(BRANCHED)
    with FakeTensorMode():
        q = torch.empty(5, model.nq, device="cuda:0")
        with Operations() as operations:
            result = rbd.crba(model, q)
        assert [name for name in operations.names if name != "device"] == ["fused"]
        assert (result.shape, result.device) == ((5, 3, 3), q.device)
        with pytest.raises(rbd.ArgumentError, match="v is on device cpu, but q is on cuda:0"):
            rbd.rnea(model, q, torch.empty(5, 3), q)


def test_other_devices_take_the_torch_backend_without_a_warning():
    model, q = rbd.load(BRANCHED), torch.empty(5, 3, device="meta")
    assert rbd.crba(model, q).is_meta and rbd.fuse(rbd.crba)(model, q).is_meta
    assert model.sample(2, device="meta").is_meta and model.neutral(device="meta").is_meta
    with rbd.backend("fused"), pytest.raises(rbd.BackendError, match="meta"):
        rbd.crba(model, q)
    with pytest.raises(rbd.ArgumentError, match="mass is on device cpu"):
        rbd.crba(model.replace(mass=model.mass * 2), q)
