"""From a loaded scene and its tensors to a call of one of the `operations`."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from torch import Tensor

from torchrbd.api import toolkit
from torchrbd.api.toolkit import Exposed, Model, Scene
from torchrbd.collision.binding import obstacle_inputs
from torchrbd.collision.world import World
from torchrbd.errors import NotModelledError, quoted
from torchrbd.sim import operations
from torchrbd.sim.state import State

Wrenches = Mapping[str, Tensor] | None
Keyframe = tuple[Sequence[float], Sequence[float], Sequence[float]]


@dataclass(frozen=True, eq=False)
class Loaded:
    """All of a `Physics` but its tensors. `text` is the `scene` as an option of a kernel.

    `kinds` has the class of each group of obstacles. The first `own_groups` are the user's terrain,
    and the rest are the file's height fields.
    """

    model: Model
    scene: Scene
    text: str
    keys: dict[str, Keyframe]
    kinds: tuple[type, ...]
    own_groups: int
    geom_names: tuple[str, ...]
    ground_meshes: tuple[str, ...]
    exposed: Exposed


class Launcher(NamedTuple):
    """A scene with the tensors of one `Physics`. `friction` is None unless it was replaced."""

    loaded: Loaded
    model: Model
    terrain: World | None
    friction: Tensor | None

    def on_state(self, name: str, state: State, wrenches: Wrenches, choice: Any, steps: int) -> Any:
        """Run the operation `name`. `choice` has the sensors or the links that it reads."""
        frames, external = toolkit.wrench_inputs(wrenches)
        inputs = {
            k: toolkit.as_tensor(k, x)
            for k, x in (*zip(State._fields, state, strict=True), *external.items())
        }
        terrain, counts, tensors = self._terrain_inputs(inputs["q"])
        if self.friction is not None:
            tensors["geom_friction"] = self.friction.to(inputs["q"].dtype)
        has_friction = self.friction is not None
        options = (self.loaded.text, terrain, has_friction, frames, choice, (*counts, steps))
        return toolkit.evaluate(name, self.model, options, {**inputs, **tensors})

    def heights(self, q: Tensor, frame: str | None, points: Tensor) -> Tensor:
        if meshes := self.loaded.ground_meshes:
            raise NotModelledError(f"The height of the meshes {quoted(meshes)} is not modelled.")
        terrain, counts, tensors = self._terrain_inputs(q)
        options = (self.loaded.text, terrain, frame, (*counts, points.shape[-2]))
        inputs = {"q": q, "points": points, **tensors}
        return toolkit.evaluate(operations.HEIGHTS, self.model, options, inputs)

    def _terrain_inputs(
        self, like: Tensor
    ) -> tuple[operations.Terrain, list[int], dict[str, Tensor]]:
        kinds, counts, tensors = obstacle_inputs(self.terrain, like)
        sizes = tuple(
            (kind, 0 if kind == "HeightField" else n) for kind, n in zip(kinds, counts, strict=True)
        )
        return sizes, [n for (_, size), n in zip(sizes, counts, strict=True) if not size], tensors
