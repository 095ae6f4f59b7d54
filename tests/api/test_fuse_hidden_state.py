"""State that a fused function reads without naming it: by comparing, or through a cache."""

import argparse
import enum
import functools
import operator
import types

import numpy as np
import pytest
import torch

import torchrbd as rbd

X = torch.tensor([[3.0, -3.0], [0.5, 2.0]], dtype=torch.float64)


def assert_follows(gain, change):
    """`change` must alter `gain()`, and the fused function along with it."""
    fused, before = rbd.fuse(lambda x: x * gain()), X * gain()
    assert torch.equal(fused(X), before)
    change()
    assert torch.equal(fused(X), X * gain()) and not torch.equal(before, X * gain())


class Settings(types.SimpleNamespace):
    def is_default(self):
        return self == Settings(mode=1)


COMPARISONS = {
    "==": lambda a, b: a == b,
    "!=": lambda a, b: a != b,
    "in": lambda a, b: a in [b],
    "in a tuple": lambda a, b: (a, 0) == (b, 0),
    "operator": lambda a, b: operator.eq(a, b),
    "count": lambda a, b: [a].count(b),
    "repr": lambda a, b: "=1" in repr(a),
    "f-string": lambda a, b: f"{a}".endswith("=1)"),
}


@pytest.mark.parametrize("kind", [types.SimpleNamespace, argparse.Namespace])
@pytest.mark.parametrize("compare", COMPARISONS.values(), ids=COMPARISONS)
def test_a_namespace_that_is_compared_or_printed_is_watched_whole(compare, kind):
    a, b = kind(mode=1), kind(mode=1)
    assert_follows(lambda: 2 + compare(a, b), lambda: setattr(a, "mode", 2))


def test_so_are_its_new_attributes_its_inner_namespaces_and_its_own_comparisons():
    a, b = (types.SimpleNamespace(inner=types.SimpleNamespace(mode=1)) for _ in range(2))
    assert_follows(lambda: 2 + (a == b), lambda: setattr(a.inner, "mode", 2))
    a.inner.mode = 1
    assert_follows(lambda: 2 + (a == b), lambda: setattr(b, "extra", None))
    settings = Settings(mode=1)
    assert_follows(lambda: 2 + settings.is_default(), lambda: setattr(settings, "extra", 2))


@pytest.mark.parametrize("is_passed_on", [False, True])
def test_comparing_one_attribute_watches_no_other(is_passed_on):
    settings, traces = types.SimpleNamespace(mode=1, wanted=1, steps=0), []
    gain = (
        (lambda own=settings: 1 + (own.mode == 1))
        if is_passed_on
        else (lambda: 1 + (settings.mode == settings.wanted))
    )
    fused = rbd.fuse(lambda x: traces.append(0) or x * gain())
    for settings.steps in range(3):
        assert torch.equal(fused(X), 2 * X)
    assert len(traces) == 1


SUBCLASSED = {
    "float": lambda: type("Own", (float,), {})(1),
    "int": lambda: type("Own", (int,), {})(1),
    "str": lambda: type("Own", (str,), {})("hip"),
    "enum": lambda: enum.IntEnum("Own", "FAST").FAST,
    "NumPy scalar": lambda: type("Own", (np.float64,), {})(1),
    "array": lambda: np.ones(2).view(type("Own", (np.ndarray,), {})),
}


@pytest.mark.parametrize("make", SUBCLASSED.values(), ids=SUBCLASSED)
def test_attributes_of_numbers_and_strings_are_watched(make):
    value = make()
    value.gain, listed = 2.0, [value]
    assert_follows(lambda: value.gain, lambda: setattr(value, "gain", 3.0))
    assert_follows(lambda: listed[0].gain, lambda: setattr(value, "gain", 4.0))


def test_so_are_those_of_a_key_and_of_an_equal_replacement():
    kind = type("Name", (str,), {"gain": 2.0})
    name, other = kind("hip"), kind("hip")
    table, listed, other.gain = {name: None}, [name], 5.0
    assert_follows(lambda: next(iter(table)).gain, lambda: setattr(name, "gain", 3.0))
    assert_follows(lambda: listed[0].gain, lambda: listed.insert(0, listed.pop() and other))


CACHES = pytest.mark.parametrize("cache", [functools.cache, functools.lru_cache(4)])


@CACHES
def test_what_a_cache_holds_is_watched(cache):
    settings = cache(lambda side: types.SimpleNamespace(gain=2.0))
    settings("right")
    assert_follows(lambda: settings("left").gain, lambda: setattr(settings("left"), "gain", 3.0))
    weights = cache(lambda: torch.ones(2, dtype=torch.float64))
    assert_follows(weights, lambda: weights().mul_(2))

    class Task:
        @property
        @cache
        def gains(self):
            return [2.0]

    task = Task()
    assert_follows(lambda: sum(task.gains), lambda: task.gains.append(1.0))


@CACHES
@pytest.mark.parametrize("is_refilled", [False, True])
def test_a_cleared_cache_is_read_again(cache, is_refilled):
    gain = cache(iter([2.0, 3.0]).__next__)
    assert_follows(gain, lambda: (gain.cache_clear(), is_refilled and gain()))


@CACHES
def test_other_uses_of_a_cache_cost_no_trace(cache):
    gain, traces = cache(lambda k: k + 2.0), []
    fused = rbd.fuse(lambda x: traces.append(0) or x * gain(0))
    for k in range(4):
        assert torch.equal(fused(X), (gain(k) - k) * X)
    assert len(traces) == 1


def test_the_attributes_of_a_number_or_an_enum_that_is_an_argument():
    class Gain(float):
        scale = 1.0

    fused = rbd.fuse(lambda x, gain: x * gain.scale, (0, None))
    for gain in (Gain(2), Gain(2), enum.Enum("Mode", "SOFT").SOFT):
        for gain.scale in (3.0, 5.0):
            assert torch.equal(fused(X, gain), X * gain.scale)
