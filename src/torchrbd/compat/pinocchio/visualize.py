"""`pinocchio.visualize`. Its names can be imported, so that libraries load, but not used."""

from typing import Any

from torchrbd.compat.uncovered import not_covered


class BaseVisualizer:
    def __init__(self, *arguments: Any, **options: Any) -> None:
        raise not_covered("A viewer", "Use torchrbd.viewer.show.")


MeshcatVisualizer = ViserVisualizer = GepettoVisualizer = BaseVisualizer
Panda3dVisualizer = RVizVisualizer = BaseVisualizer
