"""What a fused function captures may gain attributes and hooks after its first call."""

import types

import pytest
import torch
from torch.nn.modules import module

import torchrbd as rbd


def plain():
    return type("Plain", (), {})()


def slotted():
    return type("Slotted", (), {"__slots__": ("offset",)})()


@pytest.mark.parametrize("offset", [2.0, torch.tensor(2.0)])
@pytest.mark.parametrize(
    ("make", "on_class"),
    [
        (types.SimpleNamespace, False),
        (plain, False),
        (plain, True),
        (slotted, False),
        (torch.nn.Identity, False),
        (lambda: type(plain()), False),
        (lambda: types.ModuleType("settings"), False),
    ],
)
def test_a_new_attribute_is_noticed(make, on_class, offset):
    owner, x = make(), torch.ones(1)
    function = rbd.fuse(lambda x: x + getattr(owner, "offset", 0.0))
    assert function(x) == 1
    (type(owner) if on_class else owner).offset = offset
    assert function(x) == 3


@pytest.mark.parametrize(
    ("register", "hook"),
    [
        (module.register_module_forward_hook, lambda _, __, y: 2 * y),
        (module.register_module_forward_pre_hook, lambda _, xs: 2 * xs[0]),
    ],
)
def test_a_new_hook_on_all_modules_is_noticed(register, hook):
    layer, x = torch.nn.Identity(), torch.ones(1)
    function = rbd.fuse(lambda x: layer(x) + 1)
    assert function(x) == 2
    with register(hook):
        assert function(x) == 3
    assert function(x) == 2
