"""How shapes and a world become the options and the inputs of a kernel."""

import math
from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch import Tensor

from torchrbd.algorithms.collision.hierarchy import Hierarchy
from torchrbd.algorithms.collision.queries import Obstacles
from torchrbd.api import toolkit
from torchrbd.api.toolkit import Binding, Model, ModelConstants, Shape
from torchrbd.collision.matching import check_shapes
from torchrbd.collision.obstacles import Obstacle
from torchrbd.collision.shapes import Fields, Shapes
from torchrbd.collision.world import World
from torchrbd.errors import ArgumentTypeError

_POSE, _ALONG_Z = (4, 4), {"pose": (4, 4), "radius": (), "length": ()}
_ROWS: dict[str, dict[str, Shape]] = {
    "Spheres": {"center": (3,), "radius": ()},
    "Boxes": {"pose": _POSE, "size": (3,)},
    "Capsules": _ALONG_Z,
    "Cylinders": _ALONG_Z,
}
"""The shape of each solid's row in its tensors."""
_TABLES: dict[str, tuple[str, int, dict[str, Shape]]] = {
    "HeightField": ("heights", 2, {"spacing": (2,), "pose": _POSE}),
    "Grid": ("distances", 3, {"spacing": (3,), "pose": _POSE, "padding": (3,)}),
}
"""Each table's name and number of axes, and the shapes of the tensors that follow it."""
_CONFIGURATIONS = ("q", "q0", "q1")
_MOST_COPIED = 256  # obstacles, or entries of a table


def query(
    name: str, model: Model, shapes: Shapes, world: World | Obstacle | None, **given: Any
) -> Tensor:
    """Run an operation that `register` made. The first of the `given` is a configuration."""
    text = shapes_option(shapes)
    inputs: dict[str, Any] = {
        key: x if isinstance(x, float) else toolkit.as_tensor(key, x) for key, x in given.items()
    }
    first, like = next(iter(inputs.items()))
    assert isinstance(like, Tensor)
    kinds, counts, tensors = obstacle_inputs(world, like)
    for key, x in inputs.items():
        if isinstance(x, float):
            inputs[key] = toolkit.scalar_input(x, first, like)
        elif key not in _CONFIGURATIONS:
            inputs[key] = x.to(like.device, like.dtype)
    options = (text, kinds, counts)

    def run(inputs: dict[str, Tensor]) -> Tensor:
        return toolkit.evaluate(name, model, options, {**inputs, **tensors})

    if world is None or max(counts, default=0) <= _MOST_COPIED or not world._batch():
        return run(inputs)
    toolkit.check_model(model)
    own, varied = toolkit.constants_of(model).parameters, toolkit.replaced_of(model)
    leading = [x.shape[: x.dim() - own[key].ndim] for key, x in varied.items()]
    return _step_by_step(run, inputs, [world._batch(), *leading])


def _step_by_step(
    run: Callable[[dict[str, Tensor]], Tensor], inputs: dict[str, Tensor], environments: list[Shape]
) -> Tensor:
    """`run`, in slices that have one sample for each of the world's and model's `environments`.

    A kernel needs a row for each sample, so all at once would copy the world for each time step.
    """
    leading = {key: x.shape[: x.dim() - (key in _CONFIGURATIONS)] for key, x in inputs.items()}
    rank = max(map(len, (*environments, *leading.values())))
    for axis in range(-rank, 0):
        sizes = {key: x[axis] for key, x in leading.items() if len(x) >= -axis and x[axis] != 1}
        is_repeated = all(len(x) < -axis or x[axis] == 1 for x in environments)
        if is_repeated and len({*sizes.values()}) == 1 and min(sizes.values()) > 1:
            slices = [inputs[key].split(1, len(leading[key]) + axis) for key in sizes]
            steps = (
                {**inputs, **dict(zip(sizes, x, strict=True))} for x in zip(*slices, strict=True)
            )
            return torch.cat([_step_by_step(run, x, environments) for x in steps], rank + axis)
    return run(inputs)


def obstacle_inputs(
    world: World | Obstacle | None, like: Tensor
) -> tuple[tuple[str, ...], tuple[int, ...], dict[str, Tensor]]:
    if world is None:
        return (), (), {}
    if not isinstance(world, World):
        if not isinstance(world, Obstacle):
            raise ArgumentTypeError(
                f"world must be a collision.World, not a {type(world).__name__}."
            )
        world = World(world)
    kinds: list[str] = []
    counts: list[int] = []
    inputs: dict[str, Tensor] = {}
    supply, dtype, device = iter(world._replaced.items()), like.dtype, like.device
    for kind in world._kinds:
        kinds.append(name := kind.__name__)
        count = 0
        for _ in range(1 + len(_ROWS[name]) if name in _ROWS else 2 + len(_TABLES[name][2])):
            key, x = next(supply)
            shape = world._shapes[key]
            if x.dtype is not dtype or x.device != device:
                x = x.to(device, dtype)
            if name in _ROWS:
                count = shape[0] or 1
                if not shape[0]:  # a kernel reads at least one row, and zeros are switched off
                    x = x.sum(-len(shape), keepdim=True)
            elif not count:
                count, inputs[key] = math.prod(shape), x.flatten(-len(shape))
                key = f"{key.rpartition('.')[0]}.shape"
                x = torch.stack([like.new_full((), size) for size in shape])
            inputs[key] = x
        counts.append(count)
    return tuple(kinds), tuple(counts), inputs


def register(name: str, compute: Callable[..., Tensor], *others: str, first: str = "q") -> str:
    """An operation `compute(data, hierarchy, world, *others)`.

    The `others` are one number for a sample, but for `q1`, which is a configuration.
    """

    def binder(
        constants: ModelConstants, shapes: str, kinds: tuple[str, ...], counts: tuple[int, ...]
    ) -> Binding:
        hierarchy = hierarchy_of(constants, shapes)
        arguments: dict[str, Shape] = {x: (constants.nq,) if x == "q1" else () for x in others}

        def run(data: Any, *tensors: Tensor) -> Tensor:
            world = world_from(kinds, tensors[len(others) :])
            return compute(data, hierarchy, world, *tensors[: len(others)])

        arguments |= world_arguments(kinds, counts)
        return Binding(arguments, run, first=(first, (constants.nq,)), counts=counts)

    binder.__name__ = name
    return toolkit.operation(binder)


def shapes_option(shapes: Shapes) -> str:
    if not isinstance(shapes, Shapes):
        raise ArgumentTypeError(
            f"shapes must come from collision.load, and cannot be a {type(shapes).__name__}."
        )
    return shapes._text


def hierarchy_of(constants: ModelConstants, shapes: str) -> Hierarchy:
    """That of a `shapes_option`."""
    if (Hierarchy, shapes) not in constants.cache:
        fields = Fields.of(shapes)
        check_shapes(fields.places, constants.description)
        constants.cache[Hierarchy, shapes] = Hierarchy(constants, *fields[:5])
    hierarchy: Hierarchy = constants.cache[Hierarchy, shapes]
    return hierarchy


def world_arguments(kinds: tuple[str, ...], counts: tuple[int, ...]) -> dict[str, Shape]:
    """The name and shape of each of the `obstacle_inputs`."""
    return {
        f"obstacles[{k}].{key}": shape
        for k, (kind, count) in enumerate(zip(kinds, counts, strict=True))
        for key, shape in _obstacle_arguments(kind, count).items()
    }


def world_from(kinds: tuple[str, ...], tensors: Iterable[Tensor]) -> list[Obstacles]:
    """What an algorithm takes, from those inputs."""
    supply, world = iter(tensors), []
    for kind in kinds:
        *values, enabled = (next(supply) for _ in _obstacle_arguments(kind, 1))
        world.append(Obstacles(kind, enabled, values))
    return world


def _obstacle_arguments(kind: str, count: int) -> dict[str, Shape]:
    if kind in _ROWS:
        return {key: (count, *shape) for key, shape in {**_ROWS[kind], "enabled": ()}.items()}
    name, axes, others = _TABLES[kind]
    return {name: (count,), "shape": (axes,), **others, "enabled": ()}
