"""Batched, differentiable distances between a robot, itself and its surroundings."""

from torchrbd.collision.shapes import Coverage, Shapes

__all__ = ["Coverage", "Shapes"]
