"""Distances and collision checks.

`q` is `(..., nq)`, and a per-environment world broadcasts against its leading dimensions. Distances
are in m, between surfaces, and negative where those overlap. A configuration with a NaN gives NaN,
and is not free.
"""

import math
from numbers import Real
from typing import Any

import numpy as np
from torch import Tensor

from torchrbd.algorithms.collision import motion
from torchrbd.algorithms.collision.queries import PlacedSpheres
from torchrbd.api.toolkit import Array, Model
from torchrbd.collision.binding import query, register
from torchrbd.collision.shapes import Shapes
from torchrbd.collision.world import World
from torchrbd.errors import ArgumentError, ArgumentTypeError


def distance(model: Model, q: Array, shapes: Shapes, world: World) -> Array:
    """The least signed distance `(...)` from the robot to the world, or `inf` if that is empty."""
    return _like(q, query(_distance, model, shapes, _required(world), q=q))


def self_distance(model: Model, q: Array, shapes: Shapes) -> Array:
    """The least signed distance `(...)` within `shapes.pairs`, or `inf` if there are none."""
    return _like(q, query(_self_distance, model, shapes, None, q=q))


def pair_distances(model: Model, q: Array, shapes: Shapes) -> Array:
    """The least signed distance `(..., pairs)` within each of `shapes.pairs`, in their order."""
    return _like(q, query(_pair_distances, model, shapes, None, q=q))


def sphere_distances(model: Model, q: Array, shapes: Shapes, world: World) -> Array:
    """The least signed distance `(..., spheres)` from each of the robot's spheres to the world."""
    return _like(q, query(_sphere_distances, model, shapes, _required(world), q=q))


def sphere_centers(model: Model, q: Array, shapes: Shapes) -> Array:
    """The positions `(..., spheres, 3)` of the robot's spheres in the world, in m."""
    return _like(q, query(_sphere_centers, model, shapes, None, q=q))


def is_free(model: Model, q: Array, shapes: Shapes, world: World | None = None) -> Array:
    """Booleans `(...)`: whether `distance` and `self_distance` are both positive.

    It is several times faster than those. For a margin, pass `shapes.padded(margin)`.
    """
    return _like(q, query(_is_free, model, shapes, world, q=q) > 0)


def is_motion_free(
    model: Model,
    q0: Array,
    q1: Array,
    shapes: Shapes,
    world: World | None = None,
    *,
    resolution: Array | float = 0.005,
) -> Array:
    """Booleans `(...)`: whether all of `rbd.interpolate` from `q0` to `q1` is free, ends included.

    Each motion is checked in as many steps as it takes for no sphere to move further than
    `resolution` m between two. So only a graze shallower than that can be missed, and with
    `shapes.padded(resolution / 2)` none can.
    """
    step = _positive("resolution", resolution)
    return _like(
        q0, query(_is_motion_free, model, shapes, world, q0=q0, q1=q1, resolution=step) > 0
    )


def penalty(
    model: Model,
    q: Array,
    shapes: Shapes,
    world: World | None = None,
    *,
    margin: Array | float = 0.02,
    self_margin: Array | float | None = None,
) -> Array:
    """A cost `(...)` in m for optimisers, which is zero where all distances exceed the margin.

    It is a sum over each sphere with each obstacle, and over the pairs of spheres. A distance `d`
    adds `(margin - d)² / (2 margin)` within the margin and `margin / 2 - d` below zero, so the
    slope is continuous. Margins are in m, numbers or `(...)`. That of the pairs, `self_margin`, is
    `margin` by default.
    """
    margins = {"margin": _positive("margin", margin)}
    margins["self_margin"] = _positive(
        "self_margin", margin if self_margin is None else self_margin
    )
    return _like(q, query(_penalty, model, shapes, world, q=q, **margins))


def _operation(name: str, method: Any, *others: str) -> str:
    return register(name, lambda data, tree, *x: method(PlacedSpheres(data, tree), *x), *others)


_distance = _operation("distance", PlacedSpheres.distance)
_self_distance = _operation("self_distance", lambda spheres, _: spheres.self_distance())
_pair_distances = _operation("pair_distances", lambda spheres, _: spheres.pair_distances())
_sphere_distances = _operation("sphere_distances", PlacedSpheres.sphere_distances)
_sphere_centers = _operation("sphere_centers", lambda spheres, _: spheres.in_world())
_is_free = _operation("is_free", PlacedSpheres.is_free)
_penalty = _operation("penalty", PlacedSpheres.penalty, "margin", "self_margin")
_is_motion_free = register("is_motion_free", motion.is_motion_free, "q1", "resolution", first="q0")


def _like(q: Array, result: Tensor) -> Array:
    return result if isinstance(q, Tensor) else result.detach().numpy()


def _required(world: World | None) -> World:
    if world is None:
        raise ArgumentTypeError("world must be a collision.World. Without one, use self_distance.")
    return world


def _positive(name: str, value: Any) -> Any:
    if isinstance(value, (Tensor, np.ndarray)):
        return value
    if isinstance(value, bool) or not isinstance(value, (float, int, Real)):
        raise ArgumentTypeError(f"{name} must be a number or a tensor, not {value!r}.")
    if not 0 < float(value) < math.inf:
        raise ArgumentError(f"{name} must be positive and finite, and is {value!r}.")
    return float(value)
