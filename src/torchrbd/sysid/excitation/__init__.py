"""The design of trajectories to record for identification."""
