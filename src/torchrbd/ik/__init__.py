"""Inverse kinematics: damped least squares with restarts, differentiated implicitly."""

from torchrbd.ik.solve import IKResult, solve_ik

__all__ = ["IKResult", "solve_ik"]
