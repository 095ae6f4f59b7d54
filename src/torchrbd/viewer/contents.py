"""`show`: decide what there is to draw."""

import math
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import cache, partial
from numbers import Real
from typing import Any

from torchrbd import collision
from torchrbd.api.load import load
from torchrbd.api.toolkit import Array, Model, check_model, constants_of
from torchrbd.collision.matching import check_file, check_shapes
from torchrbd.errors import ArgumentError, ArgumentTypeError, RobotFileError, require
from torchrbd.io import RobotSource
from torchrbd.io.geometry import read_geometry
from torchrbd.io.geometry.packages import Folders, as_folders
from torchrbd.io.xacro import finding_in
from torchrbd.viewer import obstacles
from torchrbd.viewer import robot as drawn
from torchrbd.viewer.layers import Layer, Still
from torchrbd.viewer.motion import Motion
from torchrbd.viewer.page import Viewer


def show(
    robot: RobotSource | Model | None = None,
    q: Array | None = None,
    *,
    dt: float | None = None,
    model: Model | None = None,
    world: collision.World | None = None,
    shapes: collision.Shapes | None = None,
    spacing: float | None = None,
    package_dirs: Folders = (),
    xacro_args: Mapping[str, Any] | None = None,
    host: str = "127.0.0.1",
    port: int = 8080,
) -> Viewer:
    """Serve a page with a robot, a batch of them, a trajectory or a world, and return at once.

    Args:
        robot: Anything that `rbd.load` takes. A `Model` has no geometry, so it shows as a skeleton.
        q: `(nq,)` for one robot with sliders, or `(..., nq)` for a batch. It is copied.
        dt: The seconds between steps, which makes `q` a trajectory `(..., T, nq)`.
        model: The model that `q` belongs to, if it was loaded with options or has replaced
            parameters. The default is `rbd.load(robot)`.
        world: Obstacles, shared or per environment.
        shapes: The robot's spheres. Without them, they are fitted when their switch is first
            turned on.
        spacing: The distance in m between the environments of a batch. By default they stand
            clear of each other, unless they share one world.
        package_dirs: Further folders in which to look for meshes, and for xacro's `$(find)`.
        xacro_args: As for `rbd.load`.
        host: The address to listen at. The default admits this computer only.
        port: If it is busy, the next free one is taken. With 0, the system chooses.
    """
    require("viser", "viewer", "The viewer")
    _check(robot, model, q, world, shapes, spacing)
    source = None if isinstance(robot, Model) else robot
    folders, is_given = as_folders(package_dirs), model is not None
    if model is None and robot is not None:
        with finding_in(folders):
            model = robot if isinstance(robot, Model) else load(robot, xacro_args=xacro_args)
    world_batch = () if world is None else world._batch()
    motion = Motion(model, q, dt, world_batch)

    layers: dict[str, Layer] = {}
    shown: list[str] = []
    if motion.model is not None:
        options = {"package_dirs": folders, "xacro_args": xacro_args}
        layers, shown = _layers(source, motion.model, shapes, options, check=is_given)
        if q is None:
            motion.stand(layers[shown[0]].instances)
    if world is not None:
        shared = math.prod(world_batch) == 1 and not spacing
        layers["World"] = Still("/world", partial(obstacles.instances, world), once=shared)
        shown.append("World")
        spacing = 0.0 if shared else spacing
    return Viewer(motion, layers, shown, spacing, host, port)


def _layers(
    source: RobotSource | None,
    model: Model,
    shapes: collision.Shapes | None,
    options: Any,
    *,
    check: bool,
) -> tuple[dict[str, Layer], list[str]]:
    """The robot's layers by their labels, and those that are on at first.

    With `check`, the model may come from another file than `source`.
    """
    layers, shown, description = {}, ["Skeleton"], constants_of(model).description
    if source is not None:
        read: Callable[..., Any] = cache(lambda x: read_geometry(source, x, **options).geometries)
        if check:
            shaped = [x.link for x in read("visual")]
            with finding_in(options["package_dirs"]):
                check_file(source, options["xacro_args"], description, shaped)
        shown = _best_view(model, read)
        opacity = 1.0 if "Collision shapes" in shown else 0.5
        layers["Visual shapes"] = Layer("/visual", lambda: drawn.visuals(model, read("visual")))
        layers["Collision shapes"] = Layer(
            "/collision", lambda: drawn.collisions(model, read("collision"), opacity)
        )
        layers["Spheres"] = Layer(
            "/spheres", lambda: drawn.spheres(model, collision.load(source, model, **options))
        )
    if shapes is not None:
        check_shapes(shapes._places, description)
        given = drawn.spheres(model, shapes)
        layers["Spheres"] = Layer("/spheres", lambda: given)
        shown.append("Spheres")
    layers["Skeleton"] = Layer("/skeleton", partial(drawn.skeleton, model))
    layers["Inertias"] = Layer("/inertias", partial(drawn.inertias, model))
    return layers, shown


def _best_view(model: Model, read: Callable[[str], Any]) -> list[str]:
    """The first kind of shape that shows at least half of what moves. Scenery does not count."""
    links, moves = constants_of(model).description.links, {-1: False}
    for number, link in enumerate(links):
        moves[number] = moves[link.parent] or any(joint.moves for joint in link.joints)
    moving = [link for number, link in enumerate(links) if moves[number]] or links
    needed = max(sum(link.mass > 0 for link in moving) / 2, 1)

    def suffices(role: str) -> bool:
        return len({x.link for x in read(role)} & {link.name for link in moving}) >= needed

    if suffices("visual"):
        return ["Visual shapes"]
    with suppress(RobotFileError):  # its switch gives the message
        if suffices("collision"):
            return ["Collision shapes"]
    return ["Skeleton", "Visual shapes"] if read("visual") else ["Skeleton"]


def _check(robot: Any, model: Any, q: Any, world: Any, shapes: Any, spacing: Any) -> None:
    if robot is None and (world is None or any(x is not None for x in (model, q, shapes))):
        raise ArgumentError("Pass a robot as the first argument, or only world=.")
    if isinstance(robot, collision.World):
        raise ArgumentTypeError("Pass the world by its name: show(world=world).")
    if isinstance(q, Model):
        raise ArgumentTypeError("Pass the model by its name: show(robot, q, model=model).")
    if model is not None:
        check_model(model)
    for name, value, kind in (
        ("world", world, collision.World),
        ("shapes", shapes, collision.Shapes),
    ):
        if value is not None and not isinstance(value, kind):
            raise ArgumentTypeError(
                f"{name} must be a collision.{kind.__name__}, not a {type(value).__name__}."
            )
    if spacing is not None and not (isinstance(spacing, Real) and 0 <= float(spacing) < math.inf):
        raise ArgumentError(f"spacing must be a distance in m, not {spacing!r}.")
