"""Robots, worlds and motions in a browser. It needs the `viewer` extra."""

from torchrbd.viewer.page import Viewer
from torchrbd.viewer.show import show

__all__ = ["Viewer", "show"]
