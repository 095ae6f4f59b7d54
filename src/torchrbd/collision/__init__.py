"""Batched, differentiable distances between a robot, itself and its surroundings."""

from torchrbd.collision.attaching import attach
from torchrbd.collision.loading import load
from torchrbd.collision.obstacles import Boxes, Capsules, Cylinders, Grid, HeightField, Spheres
from torchrbd.collision.queries import (
    distance,
    is_free,
    is_motion_free,
    pair_distances,
    penalty,
    self_distance,
    sphere_centers,
    sphere_distances,
)
from torchrbd.collision.shapes import Coverage, Shapes
from torchrbd.collision.voxels.grid import distance_grid
from torchrbd.collision.world import World

__all__ = [
    "Boxes",
    "Capsules",
    "Coverage",
    "Cylinders",
    "Grid",
    "HeightField",
    "Shapes",
    "Spheres",
    "World",
    "attach",
    "distance",
    "distance_grid",
    "is_free",
    "is_motion_free",
    "load",
    "pair_distances",
    "penalty",
    "self_distance",
    "sphere_centers",
    "sphere_distances",
]
