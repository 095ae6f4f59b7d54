"""From a file to a `Physics`."""

import math
from collections.abc import Mapping
from numbers import Real
from typing import Any

import numpy as np

from torchrbd.algorithms.simulation.heights import ground_of
from torchrbd.algorithms.simulation.sensors import READERS
from torchrbd.api import toolkit
from torchrbd.api.load import load as load_model
from torchrbd.collision.batched import contents
from torchrbd.collision.obstacles import Obstacle
from torchrbd.collision.world import World
from torchrbd.errors import ArgumentError, ModelWarning, quoted, warn
from torchrbd.io import RobotSource, scene
from torchrbd.io.geometry.packages import Folders
from torchrbd.io.mjcf.compiler import names_of
from torchrbd.sim.launching import Keyframe, Loaded
from torchrbd.sim.physics import Physics, checked_count, physics_of
from torchrbd.sim.scenery import as_world, furnished

MAX_COLUMNS = 128
_MOST_ITERATIONS, _MOST_CONTACTS = 1000, 256


def load(
    source: RobotSource,
    iterations: int | None = None,
    terrain: World | Obstacle | None = None,
    *,
    dt: float | None = None,
    max_contacts: int = 16,
    floating_base: bool | None = None,
    self_collision: bool | None = None,
    package_dirs: Folders = (),
    xacro_args: Mapping[str, Any] | None = None,
) -> Physics:
    """Load a scene, to be simulated with MuJoCo's model of physics.

    Args:
        source: Anything that `rbd.load` takes.
        iterations: The most Newton steps of the solver. By default it converges, whatever the
            file says.
        terrain: From `sim.terrain`, or obstacles of `torchrbd.collision`. It is added, in world
            coordinates, to the file's floor or else to the plane z = 0. A height field takes the
            place of that floor.
        dt: The time of a step, in s. By default the file's, and 0.002 for a URDF.
        max_contacts: The most contacts between one moving body and the world. All moving bodies
            together can have three times as many with each other.
        floating_base: For a URDF, as in `rbd.load`. By default it floats if there is a `terrain`.
        self_collision: Whether the links of a URDF collide with each other, neighbours apart.
            By default they do not.
        package_dirs: Further folders in which to look for a URDF's meshes.
        xacro_args: As in `rbd.load`.
    """
    options: dict[str, Any] = {
        "max_contacts": checked_count("max_contacts", max_contacts, _MOST_CONTACTS)
    }
    if iterations is not None:
        options["iterations"] = checked_count("iterations", iterations, _MOST_ITERATIONS)
    if dt is not None:
        if not isinstance(dt, Real) or not 0 < dt < math.inf:
            raise ArgumentError(f"dt must be a positive number of seconds, not {dt!r}.")
        options["timestep"] = float(dt)
    world = None if terrain is None else as_world(terrain)

    keys: dict[str, Keyframe] = {}
    if (engine := scene.as_mujoco_model(source, xacro_args)) is None:
        floats = True if floating_base is None and world is not None else floating_base
        model = load_model(source, floating_base=floats, xacro_args=xacro_args)
        description = toolkit.constants_of(model).description
        setting = scene.from_urdf(
            source, description, bool(self_collision), package_dirs, xacro_args
        )
    else:
        if floating_base is not None or self_collision is not None:
            raise ArgumentError(
                "floating_base and self_collision are for a URDF. An MJCF decides both itself."
            )
        model = toolkit.model_of(scene.simulated_robot(engine))
        setting = scene.from_mjcf(engine, toolkit.constants_of(model).description)
        rows = zip(
            *(x.tolist() for x in (engine.key_qpos, engine.key_qvel, engine.key_ctrl)), strict=True
        )
        keys = dict(zip(names_of(engine, "key"), rows, strict=True))
    if not 0 < model.nv <= MAX_COLUMNS:
        raise ArgumentError(
            f"{model.name!r} has nv = {model.nv}, and a simulation needs 1 to {MAX_COLUMNS}."
        )
    if unread := [x for x in setting.scene.sensors if x.kind not in READERS]:
        names = quoted(x.name for x in unread)
        kinds = ", ".join(dict.fromkeys(x.kind for x in unread))
        warn(
            f"{model.name!r}: the sensors {names} are not modelled ({kinds}).",
            ModelWarning,
        )

    whole, obstacles = furnished(toolkit.constants_of(model), setting, world)
    whole = whole._replace(options=whole.options._replace(**options))
    ground = ground_of(toolkit.constants_of(model), whole)
    friction = np.reshape([x.surface.friction[1:4] for x in whole.named_geoms], (-1, 3))
    loaded = Loaded(
        model,
        whole,
        toolkit.scene_to_text(whole),
        keys,
        obstacles._kinds,
        own_groups=0 if world is None else len(world.obstacles),
        geom_names=tuple(x.name for x in whole.named_geoms),
        ground_meshes=tuple(x.name for x in ground if x.kind == "mesh"),
        exposed=toolkit.Exposed("physics", {"geom_friction": friction.astype(float)}),
    )
    return physics_of(loaded, *contents(obstacles))
