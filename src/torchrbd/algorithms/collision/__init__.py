"""Distances between a robot's spheres and obstacles, or each other. Samples lie last."""
