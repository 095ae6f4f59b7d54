"""From a robot's file to its spheres and pairs."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from torchrbd.api.toolkit import Model, check_model, constants_of
from torchrbd.collision.fitting.budget import TOLERANCE
from torchrbd.collision.fitting.outlines import spheres_for
from torchrbd.collision.matching import check_file, places_of
from torchrbd.collision.pairs import moving_pairs, separable
from torchrbd.collision.shapes import Shapes
from torchrbd.errors import RobotFileError, quoted
from torchrbd.io import RobotSource
from torchrbd.io.geometry import Geometry, read_geometry
from torchrbd.io.geometry.packages import Folders, as_folders
from torchrbd.io.reader import warn_once
from torchrbd.io.srdf import read_srdf
from torchrbd.io.xacro import finding_in

_BUDGET = 100


def load(
    source: RobotSource,
    model: Model,
    srdf: RobotSource | None = None,
    package_dirs: Folders = (),
    *,
    ignore: Iterable[Iterable[str]] = (),
    max_spheres: int | None = None,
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
        package_dirs: Further folders in which to look for meshes, and for xacro's `$(find)`.
        ignore: Further pairs of links to skip.
        max_spheres: The budget for the whole robot, with the file's own spheres. It is 100 by
            default, which a file that has only spheres may exceed without a warning.
        weights: How much the excess of some links counts. With 2, a link gets spheres until it
            has about half the excess that it would be left with.
        tolerance: How far in m a surface may lie outside the fitted spheres.
        xacro_args: As for `torchrbd.load`.
    """
    check_model(model)
    label = f"The shapes of {model.name!r}"
    notes: list[str] = []
    folders, robot = as_folders(package_dirs), constants_of(model).description
    geometry = read_geometry(source, "collision", package_dirs=folders, xacro_args=xacro_args)
    by_link: dict[str, list[Geometry]] = {}
    for shape in geometry.geometries:
        by_link.setdefault(shape.link, []).append(shape)
    with finding_in(folders):
        described = check_file(source, xacro_args, robot, by_link)
    known = {link.name for link in described.links}
    if absent := [x.name for x in robot.links if x.mass > 0 and x.name not in known]:
        notes.append(f"The file lacks the model's links {quoted(absent)}, so they have no spheres.")
    if geometry.only_visual:
        notes.append(
            f"The links {quoted(geometry.only_visual)} have a <visual> but no <collision>, so they "
            "have no spheres and collide with nothing."
        )
    rules = None if srdf is None else read_srdf(srdf, model.link_names, notes)

    fits = spheres_for(by_link, max_spheres, tolerance, notes, weights, model, default=_BUDGET)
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
    pairs = separable(model, ignored, pairs, notes, option="ignore")
    warn_once(label, notes)
    shapes = Shapes(links, spheres[:, :3], spheres[:, 3], pairs, coverage=coverage)
    return shapes._made_for(places_of(robot))
