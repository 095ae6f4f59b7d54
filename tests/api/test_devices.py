"""Device handling, on devices that need no hardware."""

import pytest
import torch
from torch._subclasses import FakeTensorMode

import torchrbd as rbd

from support.calls import CORE, TOOLBOX
from support.counting import Operations
from support.robots import ARM, BRANCHED, GEARED

HOST_TRAFFIC = {"lift_fresh", "_local_scalar_dense", "nonzero", "is_nonzero"}


class WithoutDeviceGuards(torch.overrides.TorchFunctionMode):
    """Indexing and `contiguous` select the device first, which a CPU build cannot, even in fake."""

    def __torch_function__(self, func, types, args=(), kwargs=None):
        if func is torch.Tensor.contiguous:
            return args[0].clone(memory_format=torch.contiguous_format)
        if func is not torch.Tensor.__getitem__:
            return func(*args, **(kwargs or {}))
        x, index = args[0], args[1] if isinstance(args[1], tuple) else args[1:]
        dim = 0
        for k, part in enumerate(index):
            if part is Ellipsis:
                dim = x.dim() - sum(later is not None for later in index[k + 1 :])
            elif isinstance(part, int):
                x = x.select(dim, part)
            else:
                x = (
                    x.unsqueeze(dim)
                    if part is None
                    else torch.ops.aten.slice(x, dim, part.start, part.stop)
                )
                dim += 1
        return x


def check_no_host_traffic(call, model, device):
    q, v = (torch.empty(5, width, device=device) for width in (model.nq, model.nv))
    with rbd.backend("torch"):
        call(model, q, v, v)
        with Operations() as operations:
            result = call(model, q, v, v)
    tensors = torch.utils._pytree.tree_leaves([args for _, args in operations.calls])
    assert {x.device for x in tensors if isinstance(x, torch.Tensor) and x.dim()} == {q.device}
    copied = [x for name, args in operations.calls if "copy" in name for x in args[:2]]
    assert all(x.device == q.device for x in copied)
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


@pytest.mark.parametrize("call", TOOLBOX.values(), ids=TOOLBOX)
def test_nor_does_it_for_the_other_functions(call):
    check_no_host_traffic(call, rbd.load(ARM, floating_base=True), "meta")


@pytest.mark.parametrize("call", CORE.values(), ids=CORE)
def test_the_torch_backend_on_fake_cuda_tensors(call):
    model = rbd.load(BRANCHED, floating_base=True)
    with FakeTensorMode(), WithoutDeviceGuards():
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
