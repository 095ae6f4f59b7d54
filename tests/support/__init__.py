"""What the tests share: robots, the Pinocchio oracle, and comparisons."""
