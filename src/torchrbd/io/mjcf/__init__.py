"""MJCF. MuJoCo parses and compiles it, and only the compiled model is read."""
