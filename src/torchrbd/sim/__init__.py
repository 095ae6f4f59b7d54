"""A small differentiable simulator: joints, their limits, and spheres on flat ground."""

from torchrbd.sim.ground import Ground
from torchrbd.sim.stepping import step

__all__ = ["Ground", "step"]
