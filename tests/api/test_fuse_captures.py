"""Changes that a fused function must notice although no name in its code leads to them."""

import array
import collections
import configparser
import contextvars
import importlib.util
import sys
import types

import numpy as np
import pinocchio
import pytest
import torch

import torchrbd as rbd


def assert_follows(function, change):
    """`function` multiplies by 2 before the change, and by 3 after it."""
    fused, x = rbd.fuse(function), torch.randn(3)
    with rbd.backend("fused"):
        assert torch.equal(fused(x), 2 * x)
        change()
        assert torch.equal(fused(x), 3 * x)


@pytest.mark.parametrize(
    "container",
    [
        collections.UserDict({0: 2}),
        collections.UserList([2]),
        collections.ChainMap({0: 2}),
        array.array("d", [2]),
        bytearray([2]),
    ],
    ids=lambda container: type(container).__name__,
)
def test_the_standard_containers(container):
    assert_follows(lambda x: x * container[0], lambda: container.__setitem__(0, 3))


VIEWS = {
    "proxy": (types.MappingProxyType, lambda view: view["k"]),
    "values": (dict.values, sum),
    "bound method": (lambda gains: gains.get, lambda get: get("k")),
    "array of objects": (lambda gains: np.array([gains]), lambda view: view[0]["k"]),
}


@pytest.mark.parametrize("name", VIEWS)
def test_views_of_a_dict(name):
    gains, (make, read) = {"k": 2}, VIEWS[name]
    view = make(gains)
    assert_follows(lambda x: x * read(view), lambda: gains.update(k=3))


@pytest.mark.parametrize("collect", [set, dict.fromkeys])
def test_members_and_keys(collect):
    class Spring:
        stiffness = 2

    springs = collect([spring := Spring()])
    assert_follows(
        lambda x: x * sum(each.stiffness for each in springs),
        lambda: setattr(spring, "stiffness", 3),
    )


def test_a_configuration_file():
    settings = configparser.ConfigParser()
    settings["gains"] = {"k": "2"}
    assert_follows(
        lambda x: x * settings.getfloat("gains", "k"), lambda: settings.set("gains", "k", "3")
    )


def test_a_context_variable():
    gain = contextvars.ContextVar("gain", default=1)
    gain.set(2)
    assert_follows(lambda x: x * gain.get(), lambda: gain.set(3))


@pytest.mark.parametrize("name", ["function", "Filter"])
def test_a_module_named_like_one_of_pythons(name, tmp_path, monkeypatch):
    (path := tmp_path / "wave.py").write_text(
        "GAIN = 2\n"
        "def function(x): return GAIN * x\n"
        "class Filter:\n"
        "    def __new__(cls, x): return GAIN * x\n"
    )
    spec = importlib.util.spec_from_file_location("wave", path)
    spec.loader.exec_module(module := importlib.util.module_from_spec(spec))
    monkeypatch.setitem(sys.modules, "wave", module)
    assert_follows(lambda x: getattr(module, name)(x), lambda: setattr(module, "GAIN", 3))


def test_an_extension_function_that_only_claims_to_be_built_in():
    tools = {"gain": 2, "log": pinocchio.log3}  # Boost.Python's have no `__self__`
    assert_follows(lambda x: x * next(iter(tools.values())), lambda: tools.update(gain=3))
