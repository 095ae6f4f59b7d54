"""All that a robot can run into."""

from torch import Tensor

from torchrbd.api.toolkit import Shape
from torchrbd.collision.batched import Batched, assemble
from torchrbd.collision.obstacles import Obstacle
from torchrbd.errors import ArgumentError, ArgumentTypeError

MAX_GROUPS = 32


class World(Batched):
    """`Boxes`, `Spheres`, `Capsules`, `Cylinders`, `HeightField` and `Grid` objects, together.

    Worlds with the same kinds in the same order share their kernels, whatever the number of
    obstacles and their values. So put all boxes into one `Boxes`.
    """

    def __init__(self, *obstacles: Obstacle) -> None:
        if len(obstacles) > MAX_GROUPS:
            raise ArgumentError(
                f"A world takes at most {MAX_GROUPS} arguments, not {len(obstacles)}. Put all "
                "boxes into one Boxes, and so on."
            )
        self._kinds = tuple(map(type, obstacles))
        self._shapes: dict[str, Shape] = {}
        self._replaced: dict[str, Tensor] = {}
        for k, obstacle in enumerate(obstacles):
            if not isinstance(obstacle, Obstacle):
                raise ArgumentTypeError(
                    "A world is made of Boxes, Spheres, Capsules, Cylinders, HeightField and Grid, "
                    f"each an argument of its own, and cannot hold a {type(obstacle).__name__}."
                )
            for name, x in obstacle._replaced.items():
                key = f"obstacles[{k}].{name}"
                self._shapes[key], self._replaced[key] = obstacle._shapes[name], x
        self._batch()

    @property
    def obstacles(self) -> tuple[Obstacle, ...]:
        """What it was made of."""
        found = list[Obstacle]()
        for k, kind in enumerate(self._kinds):
            keys = [key for key in self._shapes if key.startswith(f"obstacles[{k}].")]
            shapes = {key.partition(".")[2]: self._shapes[key] for key in keys}
            found.append(assemble(kind, shapes, [self._replaced[key] for key in keys]))
        return tuple(found)

    def __repr__(self) -> str:
        return f"World({', '.join(map(repr, self.obstacles))})"
