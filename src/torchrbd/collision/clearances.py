"""Where a robot's spheres go in seeded random configurations, and how near they come."""

from collections.abc import Mapping, Sequence

import torch
from torch import Tensor

from torchrbd.api.backend import backend
from torchrbd.api.kinematics import forward_kinematics
from torchrbd.api.toolkit import Model, without_replaced
from torchrbd.collision.triangles import Floats

Pair = tuple[str, str]


class Samples:
    """The neutral configuration and `count` random ones, seen from the first part's link.

    Each part has a link, and spheres as rows of a centre and a radius in that link's frame.
    """

    def __init__(self, model: Model, parts: Mapping[str, tuple[str, Floats]], count: int) -> None:
        model = without_replaced(model)
        with torch.device("cpu"), backend("torch"):
            q = model.sample(count, dtype=torch.float64, generator=torch.Generator().manual_seed(0))
            q = torch.cat([model.neutral(1, dtype=torch.float64), q])
            poses = forward_kinematics(model, q, [link for link, _ in parts.values()])
        poses = torch.linalg.solve(poses[:, :1], poses)
        self.centers: dict[str, Tensor] = {}
        self._radii: dict[str, Tensor] = {}
        self._bounds: dict[str, tuple[Tensor, Tensor]] = {}
        for (part, (_, rows)), pose in zip(parts.items(), poses.unbind(1), strict=True):
            local, radii = torch.from_numpy(rows[:, :3]), torch.from_numpy(rows[:, 3])
            self.centers[part] = local @ pose[:, :3, :3].mT + pose[:, None, :3, 3]
            self._radii[part] = radii
            reach = ((local - local.mean(0)).norm(dim=1) + radii).max()
            self._bounds[part] = self.centers[part].mean(1), reach

    def gaps(self, pairs: Sequence[Pair], within: float) -> dict[Pair, Tensor]:
        """Each pair's signed distances `(1 + count,)`. Beyond `within` m they are lower bounds."""
        found = {}
        for first, second in pairs:
            (a, r), (b, s) = self._bounds[first], self._bounds[second]
            gaps = (a - b).norm(dim=1) - r - s
            for rows in (gaps <= within).nonzero()[:, 0].split(64):
                between = torch.cdist(self.centers[first][rows], self.centers[second][rows])
                between -= self._radii[first][:, None] + self._radii[second]
                gaps[rows] = between.amin((1, 2))
            found[first, second] = gaps
        return found
