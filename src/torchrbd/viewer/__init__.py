"""Robots, worlds and motions in a browser. It needs the `viewer` extra."""

from torchrbd.viewer.contents import show
from torchrbd.viewer.page import Viewer

__all__ = ["Viewer", "show"]
