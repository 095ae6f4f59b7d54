"""From a part's geometry to its spheres, with a word on any doubtful fit."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from numbers import Integral, Real

import numpy as np

from torchrbd.api.toolkit import Model
from torchrbd.collision.fitting.budget import ACCEPTABLE, Fit, Outline, fit
from torchrbd.collision.fitting.priorities import priorities
from torchrbd.collision.shapes import MAX_SPHERES
from torchrbd.collision.triangles import Floats
from torchrbd.errors import ArgumentError, ArgumentTypeError, check_choice, quoted
from torchrbd.io.geometry import Geometry

_HUGE = 10.0  # m
# How far a curved shape lies outside the mesh of `to_mesh`, as a share of its largest radius.
_FACET_ERROR = {"cylinder": 0.00121, "ellipsoid": 0.0046}


def spheres_for(
    parts: Mapping[str, Sequence[Geometry]],
    max_spheres: int | None,
    tolerance: float,
    notes: list[str],
    weights: Mapping[str, float] | None = None,
    model: Model | None = None,
    *,
    default: int,
) -> dict[str, Fit]:
    """The spheres of each part that has any extent. Doubts are added to `notes`.

    With a `model`, the parts are its links, and those that need it most get the closest fit.
    Without `max_spheres`, the budget is `default`, and it concerns only parts that need a fit.
    """
    is_asked, max_spheres = max_spheres is not None, default if max_spheres is None else max_spheres
    if not isinstance(max_spheres, Integral) or not 1 <= max_spheres <= MAX_SPHERES:
        raise ArgumentError(
            f"max_spheres must be a whole number from 1 to {MAX_SPHERES:,}, not {max_spheres!r}."
        )
    if not isinstance(tolerance, Real) or not 0 <= tolerance <= 0.1:
        raise ArgumentError(f"tolerance must be from 0 to 0.1 m, not {tolerance!r}.")
    outlines = {name: _outline(geometries) for name, geometries in parts.items()}
    if not isinstance(weights, Mapping | None):
        raise ArgumentTypeError(f"weights maps links' names to numbers, not {weights!r}.")
    for name, weight in (weights or {}).items():
        check_choice("link with shapes", name, outlines)
        if not isinstance(weight, Real) or not 0 < float(weight) < np.inf:
            raise ArgumentError(f"The weight of {name!r} must be above zero, not {weight!r}.")
        outlines[name] = outlines[name]._replace(weight=float(weight))
    least = sum(
        len(x.spheres) + len(x.capsules) + bool(len(x.triangles)) for x in outlines.values()
    )
    if least > MAX_SPHERES:
        raise ArgumentError(f"These shapes need {least:,} spheres; the limit is {MAX_SPHERES:,}.")
    if model is not None and least > sum(len(x.spheres) for x in outlines.values()):
        for name, priority in priorities(model, outlines).items():
            outlines[name] = outlines[name]._replace(priority=priority)
    found = fit(list(outlines.values()), int(max_spheres), float(tolerance))
    fits = {name: x for name, x in zip(outlines, found, strict=True) if len(x.spheres)}

    excess = {name: x.coverage.excess for name, x in fits.items() if x.coverage}
    if excess and least > max_spheres:
        notes.append(
            f"It takes {least} spheres to give each shape one, so max_spheres is exceeded."
        )
    elif is_asked and least > max_spheres:
        notes.append(f"Its own {least} spheres are used as they are, so max_spheres is exceeded.")
    sizes = {name: max(x.size.max() for x in parts[name]) for name in excess}
    if huge := [name for name in sizes if sizes[name] > _HUGE]:
        remedy = "give it a scale of 0.001" if model else "pass a Trimesh after apply_scale(0.001)"
        notes.append(
            f"The shapes of {quoted(huge)} are up to {max(sizes.values()):.0f} m long. If a mesh "
            f"is in millimetres, {remedy}."
        )
    elif poor := sorted((x for x in excess if excess[x] > ACCEPTABLE), key=lambda x: -excess[x]):
        notes.append(
            f"The spheres stick out of {quoted(poor)} by up to {1e3 * excess[poor[0]]:.0f} mm. "
            f"A max_spheres above {max(least, max_spheres)} fits closer."
        )
    return fits


def _outline(geometries: Sequence[Geometry]) -> Outline:
    spheres, capsules, triangles, error = [], [], [np.empty((0, 3, 3))], 0.0
    for shape in geometries:
        rotation, center, radius = shape.pose[:3, :3], shape.pose[:3, 3], shape.size[0] / 2
        if shape.kind == "sphere":
            spheres.append([*center, radius])
        elif shape.kind == "capsule":
            half = rotation[:, 2] * (shape.size[2] / 2 - radius)
            capsules.append([*(center - half), *(center + half), radius])
        elif shape.size.max() > 1e-9:  # files give a link a box of no size to mean no shape
            triangles.append(_triangles(shape) @ rotation.T + center)
            widest = radius if shape.kind == "cylinder" else shape.size.max() / 2
            error = max(error, _FACET_ERROR.get(shape.kind, 0.0) * float(widest))
    rows = np.reshape(spheres, (-1, 4)), np.reshape(capsules, (-1, 7))
    return Outline(*rows, np.concatenate(triangles), error)


def _triangles(shape: Geometry) -> Floats:
    if shape.kind == "mesh":
        return np.asarray(shape.mesh.triangles)
    # Scaled afterwards, since trimesh would merge away the faces of a flat or tiny shape.
    return np.asarray(replace(shape, size=np.ones(3)).to_mesh().triangles * shape.size)
