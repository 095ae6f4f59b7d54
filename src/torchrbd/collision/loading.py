"""From a robot's file to its spheres and pairs."""

import warnings
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from torchrbd.api.toolkit import Description, Model, check_model, constants_of
from torchrbd.collision.fitting.budget import TOLERANCE
from torchrbd.collision.fitting.outlines import spheres_for
from torchrbd.collision.pairs import moving_pairs, separable
from torchrbd.collision.shapes import Shapes
from torchrbd.errors import ArgumentError, ModelWarning, RobotFileError, quoted
from torchrbd.io import RobotSource, read
from torchrbd.io.geometry import Geometry, read_geometry
from torchrbd.io.geometry.packages import Folders
from torchrbd.io.reader import warn_once
from torchrbd.io.srdf import read_srdf

# In m, and in the entries of a rotation. Calibration moves a joint by less.
_SAME_PLACE = 0.02


def load(
    source: RobotSource,
    model: Model,
    srdf: RobotSource | None = None,
    package_dirs: Folders = (),
    *,
    ignore: Iterable[Iterable[str]] = (),
    max_spheres: int = 100,
    weights: Mapping[str, float] | None = None,
    tolerance: float = TOLERANCE,
    xacro_args: Mapping[str, Any] | None = None,
) -> Shapes:
    """A robot's collision geometry as spheres, and the pairs of links to test.

    The file's own spheres are used as they are. Spheres are fitted to its other shapes, and kept
    in the disk cache. Anything doubtful goes into one `ModelWarning`.

    Args:
        source: Anything that `torchrbd.load` takes.
        model: The same robot.
        srdf: An SRDF, as a path or as text, which says what pairs to skip. Without one, an MJCF's
            own filters apply, and a URDF's adjacent links are skipped. So is any pair whose
            spheres overlap in 95% of random configurations.
        package_dirs: Further folders in which to look for meshes.
        ignore: Further pairs of links to skip.
        max_spheres: The budget for the whole robot, with the file's own spheres.
        weights: How much the excess of some links counts. With 2, a link gets spheres until it
            has about half the excess that it would be left with.
        tolerance: How far in m a surface may lie outside the fitted spheres.
        xacro_args: As for `torchrbd.load`.
    """
    check_model(model)
    label = f"The shapes of {model.name!r}"
    notes: list[str] = []
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ModelWarning)  # they came with the model
        described = read(source, mimic=False, xacro_args=xacro_args)
    geometry = read_geometry(source, "collision", package_dirs=package_dirs, xacro_args=xacro_args)
    by_link: dict[str, list[Geometry]] = {}
    for shape in geometry.geometries:
        by_link.setdefault(shape.link, []).append(shape)
    _check_same_robot(described, constants_of(model).description, list(by_link), notes)
    rules = None if srdf is None else read_srdf(srdf, model.link_names, notes)

    fits = spheres_for(by_link, max_spheres, tolerance, notes, weights, model)
    if not fits:
        raise RobotFileError(
            f"{described.name!r} has no collision geometry: expected a <collision> in a URDF's "
            "link, or a geom that can collide in an MJCF's body."
        )
    links = [link for link, fit in fits.items() for _ in fit.spheres]
    spheres = np.concatenate([fit.spheres for fit in fits.values()])
    coverage = {link: fit.coverage for link, fit in fits.items() if fit.coverage}
    # This checks the ignored pairs, and orders them as the others are.
    ignored = Shapes(links, spheres[:, :3], spheres[:, 3], ignore, coverage=coverage)

    filtered = rules is not None or geometry.pairs is not None
    skipped = set(ignored.pairs)
    pairs = [x for x in moving_pairs(model, fits, adjacent=filtered) if x not in skipped]
    if rules is not None:
        pairs = [pair for pair in pairs if rules.allow(*pair)]
    elif geometry.pairs is not None:
        pairs = [pair for pair in pairs if not geometry.pairs.isdisjoint([pair, pair[::-1]])]
    pairs = separable(model, ignored, pairs, notes, option="ignore", expected=not filtered)
    warn_once(label, notes)
    return Shapes(links, spheres[:, :3], spheres[:, 3], pairs, coverage=coverage)


def _check_same_robot(
    file: Description, model: Description, shaped: list[str], notes: list[str]
) -> None:
    """Robots of one family share their links' names, so the joints' places are compared too."""
    mismatch = f"The file of {file.name!r} does not match the model of {model.name!r}"
    ours = {link.name: link for link in model.links}
    if unknown := [name for name in shaped if name not in ours]:
        raise ArgumentError(f"{mismatch}: the model has no links {quoted(unknown)}.")
    moved = [
        link.name
        for link in file.links
        if (other := ours.pop(link.name, None))
        and min(link.parent, other.parent) >= 0
        and file.links[link.parent].name == model.links[other.parent].name
        and all(any(joint.nv == 1 for joint in x.joints) for x in (link, other))
        and not np.allclose(link.origin, other.origin, rtol=0, atol=_SAME_PLACE)
    ]
    if moved:
        raise ArgumentError(f"{mismatch}: the joints of the links {quoted(moved)} lie elsewhere.")
    if absent := [name for name, link in ours.items() if link.mass > 0]:
        notes.append(f"The file lacks the model's links {quoted(absent)}, so they have no spheres.")
