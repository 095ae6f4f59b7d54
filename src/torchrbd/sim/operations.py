"""The kernels of a `Physics`: how its scene and its tensors become their options and inputs."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from torchrbd.algorithms.collision.queries import Obstacles
from torchrbd.algorithms.conversion import Conversion
from torchrbd.algorithms.kinematics_cache import KinematicsCache
from torchrbd.algorithms.simulation import contact_sensors, sensors
from torchrbd.algorithms.simulation.bodies import Bodies
from torchrbd.algorithms.simulation.forward import Forward, Given
from torchrbd.algorithms.simulation.heights import heights
from torchrbd.algorithms.simulation.integrators import advance
from torchrbd.algorithms.simulation.pair_table import PairTable
from torchrbd.algorithms.simulation.weights import inverse_weights
from torchrbd.api import toolkit
from torchrbd.api.toolkit import Binding, ModelConstants, ModelTensors, WrenchSlots
from torchrbd.collision.binding import world_arguments, world_from
from torchrbd.spatial.algebra import join

Terrain = tuple[tuple[str, int], ...]
"""Each group's kind, and its number of solids. A height field has 0 here: its number of entries is
among the `counts`, so that one kernel serves all sizes."""


class _Prepared:
    """A scene, and its robot in MuJoCo's convention, in which all the work is done."""

    def __init__(self, constants: ModelConstants, text: str) -> None:
        self.scene = toolkit.scene_from_text(text)
        self.constants = toolkit.constants_for(replace(constants.description, convention="mujoco"))
        self.table = PairTable(self.constants, self.scene)
        outer, inner = constants.coordinates, self.constants.coordinates
        slots = list(zip(outer.slots.values(), inner.slots.values(), strict=True))
        self.inwards = Conversion(outer, inner, slots)
        self.outwards = Conversion(inner, outer, [(b, a) for a, b in slots])


class _Inputs:
    """The arguments that all operations have after their own."""

    def __init__(
        self,
        constants: ModelConstants,
        text: str,
        terrain: Terrain,
        has_friction: bool,
        counts: Sequence[int],
    ) -> None:
        if (_Prepared, text) not in constants.cache:
            constants.cache[_Prepared, text] = _Prepared(constants, text)
        self.prepared: _Prepared = constants.cache[_Prepared, text]
        entries = iter(counts)
        self._kinds = tuple(kind for kind, _ in terrain)
        sizes = tuple(size or next(entries) for _, size in terrain)
        self.arguments = world_arguments(self._kinds, sizes)
        self._has_friction = has_friction
        if has_friction:
            self.arguments["geom_friction"] = (len(self.prepared.scene.named_geoms), 3)

    def terrain(self, tensors: Sequence[Tensor]) -> list[Obstacles]:
        return world_from(self._kinds, tensors)

    def given(
        self, data: KinematicsCache, control: Tensor, wrenches: Any, tensors: Sequence[Tensor]
    ) -> Given:
        prepared, replaced = self.prepared, dict(data.model.replaced)
        if "rest_position" in replaced:
            (replaced["rest_position"],) = prepared.inwards(
                data.tables, replaced["rest_position"], {}
            )
        model = ModelTensors(prepared.constants, data.tables, replaced)
        weights = inverse_weights(model, prepared.scene.weights)
        friction = tensors[-1] if self._has_friction else None
        return Given(
            model,
            prepared.scene,
            prepared.table,
            weights,
            self.terrain(tensors),
            friction,
            control,
            wrenches,
        )


def _dynamic(name: str, compute: Callable[..., Any]) -> str:
    """An operation `compute(given, prepared, state, choice, count)` on a state, with wrenches."""

    def binder(
        constants: ModelConstants,
        text: str,
        terrain: Terrain,
        has_friction: bool,
        frames: tuple[str, ...],
        choice: Any,
        counts: tuple[int, ...],
    ) -> Binding:
        inputs, slots = (
            _Inputs(constants, text, terrain, has_friction, counts),
            WrenchSlots(constants, frames),
        )
        joint, prepared = (constants.nv,), inputs.prepared
        own = {
            "v": joint,
            "ctrl": (len(constants.actuators),),
            "warmstart": joint,
            "dropped_contacts": (),
        }

        def run(
            data: KinematicsCache,
            v: Tensor,
            control: Tensor,
            a: Tensor,
            dropped: Tensor,
            *rest: Tensor,
        ) -> Any:
            given = inputs.given(
                data, control, slots.gather(rest[: len(frames)]), rest[len(frames) :]
            )
            q, v = prepared.inwards(data.tables, data.q, {"v": v})
            return compute(given, prepared, (q, v, a, dropped), choice, counts[-1])

        arguments = {**own, **slots.arguments, **inputs.arguments}
        return Binding(arguments, run, toolkit.check_invertible, counts=counts)

    binder.__name__ = name
    return toolkit.operation(binder)


def _step(given: Given, prepared: _Prepared, state: Sequence[Tensor], _: None, steps: int) -> Any:
    q, v, a, dropped = advance(given, steps, *state)
    return *prepared.outwards(given.model.tables, q, {"v": v}), given.control, a, dropped


def _sensors(
    given: Given, _: _Prepared, state: Sequence[Tensor], names: tuple[str, ...], __: int
) -> Tensor:
    forward, by_name = Forward(given, *state[:3]), {x.name: x for x in given.scene.sensors}
    return _unless_diverged(forward, join([sensors.read(forward, by_name[x]) for x in names], 0))


def _contact_forces(
    given: Given, _: _Prepared, state: Sequence[Tensor], links: tuple[int, ...], __: int
) -> Tensor:
    forward = Forward(given, *state[:3])
    return _unless_diverged(
        forward, join([contact_sensors.link_force(forward, x)[None] for x in links], 0)
    )


def _unless_diverged(forward: Forward, values: Tensor) -> Tensor:
    """A NaN position touches nothing, which would read as no force."""
    return torch.where((forward.data.q.sum(0) + forward.v.sum(0)).isnan(), torch.nan, values)


STEP = _dynamic("physics_step", _step)
SENSORS = _dynamic("physics_sensors", _sensors)
CONTACT_FORCES = _dynamic("physics_contact_forces", _contact_forces)


@toolkit.operation
def _physics_heights(
    constants: ModelConstants,
    text: str,
    terrain: Terrain,
    frame: str | None,
    counts: tuple[int, ...],
) -> Binding:
    inputs = _Inputs(constants, text, terrain, False, counts)
    number = None if frame is None else constants.frame_id(frame)

    def run(data: KinematicsCache, points: Tensor, *tensors: Tensor) -> Tensor:
        return heights(Bodies(data), inputs.prepared.scene, inputs.terrain(tensors), points, number)

    return Binding({"points": (counts[-1], 2), **inputs.arguments}, run, counts=counts)


HEIGHTS = _physics_heights
