"""Parts of the scene that are switched on and off together.

Nodes are named by number, so that no name from a file is ever taken for a path.
"""

from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np

from torchrbd.errors import require
from torchrbd.viewer.instances import Floats, Instances, Rgb

# Beyond this many triangles, the browser draws distant copies more coarsely.
_MOST_IN_FULL = 500_000


class Layer:
    """Surfaces that are made only once they are wanted."""

    def __init__(self, path: str, make: Callable[[], list[Instances]]) -> None:
        self.path, self._make = path, make
        self.nodes: list[Any] = []

    @cached_property
    def instances(self) -> list[Instances]:
        return self._make()

    @property
    def is_made(self) -> bool:
        return "instances" in vars(self)

    def draw(self, scene: Any, frames: Floats) -> None:
        if not self.nodes:
            self.nodes = [
                self._add(scene, f"{self.path}/{number}", each, frames)
                for number, each in enumerate(self.instances)
            ]
            return
        for node, each in zip(self.nodes, self.instances, strict=True):
            _move(node, each.placed(frames)[0])

    def bounds(self, frames: Floats) -> list[Floats]:
        return [each.bounds(frames) for each in self.instances]

    def hide(self) -> None:
        for node in self.nodes:
            node.visible = False

    @staticmethod
    def _add(scene: Any, path: str, instances: Instances, frames: Floats) -> Any:
        (poses, scales), mesh = instances.placed(frames), instances.mesh
        return scene.add_batched_meshes_simple(
            path,
            mesh.vertices,
            mesh.faces,
            _wxyz(poses),
            poses[:, :3, 3],
            batched_scales=scales,
            batched_colors=_linear(instances.color),
            opacity=instances.opacity if instances.opacity < 1 else None,
            flat_shading=not instances.smooth,
            side="front" if instances.opacity < 1 else "double",
            lod="auto"
            if len(poses) > 1 and len(poses) * len(mesh.faces) > _MOST_IN_FULL
            else "off",
        )


class Still(Layer):
    """What never moves. If all environments share one place for it, it is drawn `once`."""

    def __init__(self, path: str, make: Callable[[], list[Instances]], once: bool) -> None:
        super().__init__(path, make)
        self._once = once

    def draw(self, scene: Any, frames: Floats) -> None:
        if not self.nodes:
            super().draw(scene, self._where(frames))
        for node in self.nodes:
            node.visible = True

    def bounds(self, frames: Floats) -> list[Floats]:
        return super().bounds(self._where(frames))

    def _where(self, frames: Floats) -> Floats:
        return frames[(0,) * (frames.ndim - 3)] if self._once else frames


class Axes(Layer):
    """The axes of the frames numbered `chosen`. `clicked` is given the number of one."""

    def __init__(
        self, path: str, chosen: list[int], length: float, clicked: Callable[[int], None]
    ) -> None:
        super().__init__(path, list)
        self.instances = []
        self._chosen, self._length, self._clicked = chosen, length, clicked

    def draw(self, scene: Any, frames: Floats) -> None:
        poses = frames[..., self._chosen, :, :].reshape(-1, 4, 4)
        if self.nodes:
            _move(self.nodes[0], poses)
            return
        sizes = {"axes_length": self._length, "axes_radius": self._length / 25}
        self.nodes = [scene.add_batched_axes(self.path, _wxyz(poses), poses[:, :3, 3], **sizes)]
        self.nodes[0].on_click(
            lambda event: self._clicked(self._chosen[event.instance_index % len(self._chosen)])
        )


def _move(node: Any, poses: Floats) -> None:
    node.batched_wxyzs, node.batched_positions = _wxyz(poses), poses[:, :3, 3].astype(np.float32)
    node.visible = True


def _linear(color: Rgb) -> Rgb:
    """Files give sRGB, but viser takes a batched mesh's colour as linear light."""
    return tuple(round(255 * (x / 255) ** 2.2) for x in color)


def _wxyz(poses: Floats) -> Any:
    so3 = require("viser.transforms", "viewer", "The viewer").SO3
    return so3.from_matrix(poses[:, :3, :3]).wxyz.astype(np.float32)
