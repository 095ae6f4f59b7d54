"""Inverse kinematics: its tasks and bounds, and solvers for one pose and for a trajectory."""
