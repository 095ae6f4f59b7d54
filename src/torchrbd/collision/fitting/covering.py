"""Cover a surface of triangles with spheres that stick out as little as possible.

A sphere at `c` that reaches a point `p` sticks out by `|p - c| - depth(c)`, where the depth is
measured from the outside of the solid. Placing `n` spheres is the k-centre problem with that
cost. They are added one by one, and moved by L-BFGS on a smooth maximum over sample points. The
radii then come from the triangles themselves, so coverage is a bound and not an estimate.
"""

import numpy as np
from scipy.optimize import minimize
from scipy.spatial.distance import cdist

from torchrbd.collision.fitting.solid import Solid
from torchrbd.collision.triangles import Floats, bisect, sample, thin

_SAMPLES = 20_000
_POINTS = 500
_CANDIDATES = 400
_POWER = 8  # of the norm that ranks candidates: near the maximum, but it sees ties
_CHUNK = 2**14
_FINISH = (0.03, 0.02, 0.02, 0.01, 0.01, 0.01, 0.005, 0)  # softness, as a share of the excess


class Covering:
    """Spheres on `triangles (n, 3, 3)`. Gaps that a ball of radius `probe` cannot enter are solid.

    `excess` estimates how far the spheres stick out when they cover everything.
    """

    def __init__(self, triangles: Floats, probe: float) -> None:
        self._random = np.random.default_rng(0)
        self._triangles = triangles
        samples = sample(triangles, _SAMPLES, self._random)
        self._solid = solid = Solid(triangles, samples, probe)
        corners = solid.corners
        self._dense = np.concatenate([corners[thin(corners, 2000)], samples[::3]])
        self._points = self._dense[thin(self._dense, _POINTS)]
        self._hardest = self._points[:0]
        inner = solid.inner[thin(solid.inner, _CANDIDATES)]
        self._candidates = np.concatenate([inner, self._points[::5]])
        self._scores = self._powers(self._candidates)
        self.centers = self._candidates[[self._scores.sum(1).argmin()]]
        self.centers, self.excess = self._refined(self.centers, (0.1, 0.03))

    def __len__(self) -> int:
        return len(self.centers)

    def grow(self, count: int) -> None:
        """Add `count` spheres."""
        self.centers, self.excess = self._refined(self._added(self.centers, count), (0.1, 0.03))

    def improve(self) -> None:
        """Try to leave a local minimum, by taking a sphere away and putting it elsewhere."""
        kept = self._random.permutation(len(self))[1 + (len(self) > 5) :]
        if len(kept):
            centers = self._added(self.centers[kept], len(self) - len(kept), shuffle=True)
            centers, excess = self._refined(centers, (0.1, 0.03))
            if excess < self.excess:
                self.centers, self.excess = centers, excess

    def finish(self) -> tuple[Floats, Floats]:
        """Centres, and radii with which every point of every triangle is in a sphere."""
        centers, tried = self.centers, []
        for share in _FINISH:
            radii, decisive = self._radii(centers)
            tried.append(((radii - self._solid.depth(centers)).max(), centers, radii))
            if share:
                self._dense = np.concatenate([self._dense, decisive])
                centers, _ = self._refined(centers, (share, share / 2))
        _, centers, radii = min(tried, key=lambda x: x[0])
        return centers[radii > 0], radii[radii > 0]

    def beyond_hull(self, centers: Floats, radii: Floats) -> float:
        return float((radii + self._solid.hull_distance(centers)).max())

    def _costs(self, centers: Floats, points: Floats) -> Floats:
        costs: Floats = cdist(centers, points) - self._solid.depth(centers)[:, None]
        return costs

    def _powers(self, centers: Floats) -> Floats:
        shares = self._costs(centers, self._points).clip(0) / self._solid.size
        powers: Floats = shares**_POWER
        return powers

    def _added(self, centers: Floats, count: int, shuffle: bool = False) -> Floats:
        least, chosen = self._powers(centers).min(0), []
        for _ in range(count):
            totals = np.minimum(self._scores, least).sum(1)
            if shuffle:
                totals *= self._random.uniform(1, 2, len(totals))
            chosen.append(totals.argmin())
            least = np.minimum(least, self._scores[chosen[-1]])
        return np.concatenate([centers, self._candidates[chosen]])

    def _note_hardest(self, centers: Floats) -> float:
        """The excess on the dense samples. The worst of them join the points that are optimised."""
        every = self._costs(centers, self._dense)
        costs = every.min(0)
        worst = np.flatnonzero(costs >= costs.max() - 0.4 * abs(costs.max()))
        worst = worst[np.argsort(-costs[worst])]
        # Take the worst of each sphere in each of 26 directions.
        owners = every[:, worst].argmin(0)
        offsets = self._dense[worst] - centers[owners]
        sectors = np.rint(offsets / (np.abs(offsets).max(1, keepdims=True) + 1e-300)) @ [1, 3, 9]
        first = np.unique(27 * owners + sectors, return_index=True)[1]
        worst = worst[np.sort(first)[: 20 + 10 * len(centers)]]
        self._hardest = np.concatenate([self._dense[worst], self._hardest])[
            : 80 + 30 * len(centers)
        ]
        return max(float(costs.max()), 1e-6 * self._solid.size)

    def _refined(self, centers: Floats, softness: tuple[float, ...]) -> tuple[Floats, float]:
        excess = self._note_hardest(centers)
        best = centers, excess
        for share in softness:
            points = np.concatenate([self._points, self._hardest])
            result = minimize(
                self._smooth_excess,
                centers.ravel() / excess,
                (points, self._solid.planes_near(centers), excess, share * excess),
                "L-BFGS-B",
                jac=True,
                options={"maxfun": 25, "ftol": 1e-4},
            )
            centers = result.x.reshape(-1, 3) * excess
            excess = self._note_hardest(centers)
            if excess < best[1]:
                best = centers, excess
        return best

    def _smooth_excess(
        self, x: Floats, points: Floats, planes: Floats, unit: float, softness: float
    ) -> tuple[float, Floats]:
        """A smooth maximum over points of a smooth minimum over spheres, and its gradient."""
        centers = x.reshape(-1, 3) * unit
        depth, slope = self._solid.smooth_depth(centers, planes, softness / 2)
        distances = cdist(centers, points) + 1e-9 * unit
        costs = (distances - depth[:, None]) / softness
        least = costs.min(0)
        shares = np.exp(np.maximum(least - costs, -30))
        totals = shares.sum(0)
        weights = np.exp(least - least.max()) / totals
        shares *= weights / (totals * weights.sum())
        pulls = shares / distances
        gradient = pulls.sum(1)[:, None] * centers - pulls @ points - shares.sum(1)[:, None] * slope
        return (least.max() + np.log(weights.sum())) * softness / unit, gradient.ravel()

    def _radii(self, centers: Floats) -> tuple[Floats, Floats]:
        """Radii that cover the triangles, and the points that decided them.

        A triangle is covered when one sphere holds its three corners. The others are halved.
        """
        depth, slack = self._solid.depth(centers), 0.005 * self.excess
        radii, decisive = np.full(len(centers), -np.inf), np.empty((0, 3))
        pending = [self._triangles, np.repeat(self._dense[:, None], 3, 1)]
        while pending:
            triangles = pending.pop()
            if len(triangles) > _CHUNK:
                pending += np.array_split(triangles, 2)
                continue
            corners = triangles.reshape(-1, 3)
            distances = cdist(corners, centers)
            outside = np.flatnonzero((distances > radii).all(1))
            nearest = (distances[outside] - depth).argmin(1)
            np.maximum.at(radii, nearest, distances[outside, nearest])
            decisive = np.concatenate([decisive, corners[outside]])[-2000:]
            held = (distances.reshape(len(triangles), 3, -1).max(1) <= radii + slack).any(1)
            if not held.all():
                pending.append(bisect(triangles[~held]))
        return radii + slack, decisive
