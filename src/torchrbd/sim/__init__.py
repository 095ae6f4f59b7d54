"""Differentiable simulation: `load` has MuJoCo's physics, and `step` is faster and rougher."""

from torchrbd.sim import terrain
from torchrbd.sim.ground import Ground
from torchrbd.sim.loading import load
from torchrbd.sim.physics import Physics
from torchrbd.sim.state import State
from torchrbd.sim.stepping import step

__all__ = ["Ground", "Physics", "State", "load", "step", "terrain"]
