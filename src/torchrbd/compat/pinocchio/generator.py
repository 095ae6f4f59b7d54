"""The random numbers. Like Pinocchio's they start from a fixed seed, apart from NumPy's own."""

import numpy as np

RANDOM = np.random.default_rng(0)


def seed(seed_value: int) -> None:
    """Restart `randomConfiguration` and the `Random` constructors. Draws are not Pinocchio's."""
    RANDOM.bit_generator.state = np.random.default_rng(seed_value).bit_generator.state
