"""Inverse kinematics, for single configurations and for whole trajectories."""

from torchrbd.ik.solve import IKResult, solve_ik
from torchrbd.ik.trajectory import IKTrajectory, solve_ik_trajectory

__all__ = ["IKResult", "IKTrajectory", "solve_ik", "solve_ik_trajectory"]
