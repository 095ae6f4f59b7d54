"""The samples of one run, ready to be fitted."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from torchrbd.sysid.parameters import Floats

_BLOCK_SECONDS = 0.5


@dataclass
class Motion:
    """Samples `(count, nv)` at `time (count,)`. `cutoff` is None if nothing was filtered.

    `tau` is NaN where it is not known. It was logged `lag` seconds late, and is shifted back.
    """

    label: str
    time: Floats
    q: Floats
    v: Floats
    a: Floats
    tau: Floats
    rest_speed: Floats
    cutoff: float | None = None
    stretches: int = 1
    lag: float = 0.0

    def slowest_to_fit(self) -> Floats:
        """`rest_speed`, raised to clear the reversals, where filtering smears friction's step."""
        speeds = self.rest_speed.copy()
        for j, (v, a) in enumerate(zip(self.v.T, self.a.T, strict=True)):
            moving = np.abs(v) >= speeds[j]
            if self.cutoff and moving.any():
                smeared = np.sqrt(np.square(a[moving]).mean()) * 0.5 / self.cutoff
                speeds[j] = max(speeds[j], min(smeared, np.quantile(np.abs(v[moving]), 0.25)))
        return speeds

    def fittable(self) -> NDArray[np.bool_]:
        """`(count, nv)`: where a joint is fast enough to be fitted and its torque is known."""
        return np.asarray((np.abs(self.v) >= self.slowest_to_fit()) & np.isfinite(self.tau))

    def scored(self) -> NDArray[np.bool_]:
        """`(count, nv)`: where a joint moves and its torque is known."""
        return np.asarray((np.abs(self.v) >= self.rest_speed) & np.isfinite(self.tau))

    def held_out(self) -> NDArray[np.bool_]:
        """Every fourth half second, or every fourth eighth of a log shorter than 4 s."""
        block = min(_BLOCK_SECONDS, self.time[-1] / 8)
        held: NDArray[np.bool_] = np.floor(self.time / block + 1e-6) % 4 == 3
        if not 0.1 < held.mean() < 0.4:  # sparse samples can keep step with the blocks
            held = np.arange(len(held)) * 8 // len(held) % 4 == 3
        return held
