"""Objects that a robot holds."""

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import torch

from torchrbd.api.toolkit import Model, check_model, constants_of
from torchrbd.collision.fitting.budget import TOLERANCE
from torchrbd.collision.fitting.outlines import spheres_for
from torchrbd.collision.matching import check_shapes
from torchrbd.collision.meshes import as_mesh
from torchrbd.collision.obstacles import Boxes, Capsules, Cylinders, Spheres
from torchrbd.collision.pairs import ancestors, separable
from torchrbd.collision.shapes import Shapes
from torchrbd.collision.triangles import Floats
from torchrbd.errors import ArgumentError, ArgumentTypeError, check_choice
from torchrbd.io.geometry import Geometry
from torchrbd.io.geometry.records import Kind
from torchrbd.io.reader import warn_once

_BUDGET = 20


def attach(
    model: Model,
    shapes: Shapes,
    link: str,
    object: Any,
    *,
    name: str = "object",
    pose: Any = None,
    touch_links: Iterable[str] = (),
    touch_below: bool = True,
    max_spheres: int | None = None,
    tolerance: float = TOLERANCE,
) -> Shapes:
    """`shapes` and an object that `link` holds. `Shapes.without(name)` takes it off again.

    The object is tested against the world, and against every part that moves relative to it.

    Args:
        model: The robot.
        shapes: Its spheres, which stay as they are.
        link: The name of a link, or of any other frame.
        object: `Spheres`, `Boxes`, `Capsules` or `Cylinders` without leading dimensions, a mesh's
            file, a `trimesh.Trimesh`, or a list of these. Its values are copied.
        name: What the object is called in `parts`, `pairs` and `coverage`.
        pose: `(4, 4)`, the object's frame in that of `link`. By default they are the same.
        touch_links: Further links, or other attached objects, that it may touch.
        touch_below: Whether it may touch what hangs from `link` and from the links that are fixed
            to it, such as fingers.
        max_spheres: The object's own budget, 20 by default.
        tolerance: How far in m its surface may lie outside the fitted spheres.
    """
    check_model(model)
    if not isinstance(shapes, Shapes):
        raise ArgumentTypeError(f"shapes must be Shapes, not {type(shapes).__name__}.")
    check_shapes(shapes._places, constants_of(model).description)
    body, carriers = (
        constants_of(model).body_of(link),
        dict(zip(shapes.parts, shapes.links, strict=True)),
    )
    if isinstance(name, str) and carriers.get(name, name) != name:
        raise ArgumentError(
            f"{name!r} is attached already, to {carriers[name]!r}. Give this one another name=, or "
            f"take that one off with shapes.without({name!r})."
        )
    if not isinstance(name, str) or name in carriers or name in model.link_names:
        raise ArgumentError(f"name must be text that no link or object has yet, not {name!r}.")
    touched = [touch_links] if isinstance(touch_links, str) else list(touch_links)
    for part in touched:
        check_choice("link or object", part, dict.fromkeys([*carriers, *model.link_names]))
    placement = np.eye(4) if pose is None else _single("pose", Boxes(pose, [0, 0, 0]).pose, 3)
    if placement.size != 16:
        raise ArgumentError(f"pose has shape {placement.shape}; expected (4, 4).")

    notes: list[str] = []
    geometries = list(_geometries(object, link, placement.reshape(4, 4)))
    fit = spheres_for({name: geometries}, max_spheres, tolerance, notes, default=_BUDGET).get(name)
    if fit is None:
        raise ArgumentError("The object is empty, or has no size.")

    def with_pairs(pairs: list[tuple[str, str]]) -> Shapes:
        return Shapes(
            shapes.links + [link] * len(fit.spheres),
            shapes.centers.tolist() + fit.spheres[:, :3].tolist(),
            shapes.radii.tolist() + fit.spheres[:, 3].tolist(),
            shapes.pairs + pairs,
            parts=shapes.parts + [name] * len(fit.spheres),
            coverage={**shapes.coverage, **({name: fit.coverage} if fit.coverage else {})},
        )._made_for(shapes._places)

    pairs = [
        (part, name)
        for part, carrier in carriers.items()
        if part not in touched
        and body not in ancestors(model, carrier)[: None if touch_below else 1]
    ]
    pairs = separable(model, with_pairs([]), pairs, notes, option="touch_links")
    warn_once(f"The object {name!r}", notes)
    return with_pairs(pairs)


def _geometries(given: Any, link: str, placement: Floats) -> Iterator[Geometry]:
    if isinstance(given, list | tuple):
        for each in given:
            yield from _geometries(each, link, placement)
    elif isinstance(given, Spheres | Boxes | Capsules | Cylinders):
        kind, poses, sizes = _solids(given)
        for k in np.flatnonzero(_single("enabled", given.enabled, 1)):
            yield Geometry(link, kind, placement @ poses[k], sizes[k])
    elif (mesh := as_mesh(given)) is not None:
        yield Geometry(link, "mesh", placement, np.array(mesh.extents), mesh)
    else:
        raise ArgumentTypeError(
            "object must be Spheres, Boxes, Capsules, Cylinders, a mesh or a list of them, not "
            f"{type(given).__name__}."
        )


def _solids(given: Spheres | Boxes | Capsules | Cylinders) -> tuple[Kind, Floats, Floats]:
    """Their kind, poses `(n, 4, 4)` and bounding boxes `(n, 3)`."""
    if isinstance(given, Boxes):
        return "box", _single("pose", given.pose, 3), _single("size", given.size, 2)
    sizes = np.repeat(2 * _single("radius", given.radius, 1)[:, None], 3, 1)
    if isinstance(given, Spheres):
        poses = np.tile(np.eye(4), (len(given), 1, 1))
        poses[:, :3, 3] = _single("center", given.center, 2)
        return "sphere", poses, sizes
    is_capsule = isinstance(given, Capsules)
    sizes[:, 2] = _single("length", given.length, 1) + is_capsule * sizes[:, 2]
    return "capsule" if is_capsule else "cylinder", _single("pose", given.pose, 3), sizes


def _single(name: str, values: torch.Tensor, rank: int) -> Floats:
    if values.dim() > rank:
        raise ArgumentError(
            f"The object's {name} has shape {tuple(values.shape)}, but an attached object is the "
            "same in every environment, and has no leading dimensions."
        )
    return values.detach().cpu().double().numpy()
