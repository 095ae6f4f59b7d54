"""A model bound to an Isaac Lab `Articulation`. Isaac Lab itself is never imported."""

from torchrbd.integrations.isaaclab.binding import BoundArticulation, SimulatorState, bind

__all__ = ["BoundArticulation", "SimulatorState", "bind"]
