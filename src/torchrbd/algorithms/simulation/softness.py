"""A soft constraint's stiffness and target ("Solver parameters" in MuJoCo's documentation).

reference = -b speed - k d(violation) violation     the acceleration that the constraint wants
D = d / ((1 - d) weight)                            the stiffness with which it wants it
"""

from collections.abc import Callable, Mapping, Sequence

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from torchrbd.model.description import Vector
from torchrbd.model.scene import Options, Softness

Floats = NDArray[np.float64]
Settings = Callable[[str], Tensor]
"""From the name of one of `coefficients` to its values `(n, B)`."""

TINY = 1e-15
IMPEDANCES = (1e-4, 1 - 1e-4)  # the range to which MuJoCo clips them


def coefficients(softness: Sequence[Softness], options: Options) -> dict[str, Floats]:
    """What can be worked out at load, with an entry for each constraint."""
    low, high, width, middle, power = np.reshape([x.solimp for x in softness], (-1, 5)).T
    low, high, middle = np.clip([low, high, middle], *IMPEDANCES)
    is_flat, power = width <= TINY, np.maximum(power, 1)
    k, b = spring_and_damper([x.solref for x in softness], high, options)
    return {
        "k": k,
        "b": b,
        "margin": np.array([x.margin for x in softness]),
        "low": np.where(is_flat, (low + high) / 2, low),
        "rise": np.where(is_flat, 0, high - low),
        "per_width": 1 / np.where(is_flat, 1, width),
        "middle": middle,
        "power": power,
        "first": middle ** (1 - power),
        "second": (1 - middle) ** (1 - power),
    }


def spring_and_damper(solrefs: Sequence[Vector], high: Floats, options: Options) -> Floats:
    """`k` and `b`, from a time constant and a damping ratio, or from their own negatives."""
    first, second = np.reshape(solrefs, (-1, 2)).T
    time = np.maximum(first, 2 * options.timestep * options.refsafe)
    from_time = 1 / np.maximum([(high * time * second) ** 2, high * time / 2], TINY)
    return np.where(first > 0, from_time, [-first / high**2, -second / high])


def impedance(of: Settings, known: Mapping[str, Floats], violation: Tensor) -> Tensor:
    """`d (n, B)`. `known` has all the values that `of` can give."""
    x = violation.abs() * of("per_width")
    x = torch.where(x > 1, 1.0, x)
    is_early = x <= of("middle")
    base = torch.where(is_early, x, 1 - x)
    if (known["power"] == 2).all():
        curve = base * base
    else:  # at zero, a power's gradient is NaN
        curve = torch.where(base > 0, torch.where(base > 0, base, 1.0) ** of("power"), 0.0)
    return of("low") + of("rise") * torch.where(
        is_early, of("first") * curve, 1 - of("second") * curve
    )


def stiffness(d: Tensor, weight: Tensor) -> Tensor:
    """`D`."""
    return d / ((1 - d) * torch.where(weight < TINY, TINY, weight))
