"""Which links need the closest fit: those that meet the surroundings, or another link.

An arm's base stays where it was put, while its wrist and hand enter shelves and bins.
"""

from collections.abc import Mapping

import numpy as np

from torchrbd.api.toolkit import Model
from torchrbd.collision.clearances import Samples
from torchrbd.collision.fitting.budget import Outline
from torchrbd.collision.pairs import moving_pairs
from torchrbd.collision.triangles import Floats, sample, thin

_CONFIGURATIONS = 100
_POINTS = 120
_NEAR = 0.04  # m
_FAR_TRAVEL = 0.7  # of the longest
_LEAST = 0.1


def priorities(model: Model, outlines: Mapping[str, Outline]) -> dict[str, float]:
    """From 0.1 to 1 for each link: by how far it travels, or how often another link is near."""
    parts = {link: (link, rows) for link, x in outlines.items() if len(rows := _sketch(x))}
    if len(parts) < 2:
        return dict.fromkeys(parts, 1.0)
    samples = Samples(model, parts, _CONFIGURATIONS)
    travel = {link: float(x.var(0).sum(1).mean().sqrt()) for link, x in samples.centers.items()}
    far = max(_FAR_TRAVEL * max(travel.values()), 1e-6)
    found = {link: min(length / far, 1.0) ** 3 for link, length in travel.items()}
    for pair, gaps in samples.gaps(moving_pairs(model, parts, adjacent=False), _NEAR).items():
        for link in pair:
            found[link] = max(found[link], float((gaps < _NEAR).double().mean()))
    # Rounded, since they are part of the cache's key.
    return {link: round(max(x, _LEAST), 1) for link, x in found.items()}


def _sketch(outline: Outline) -> Floats:
    """Spheres and points, as rows of a centre and a radius, that roughly trace an outline."""
    rows = [outline.spheres]
    rows += [np.linspace([*x[:3], x[6]], x[3:], 8) for x in outline.capsules]
    if len(outline.triangles):
        points = sample(outline.triangles, 10 * _POINTS, np.random.default_rng(0))
        # The radius makes up for the space between the points.
        radius = 0.25 * np.ptp(points, axis=0).max() / np.sqrt(_POINTS)
        rows.append(np.insert(points[thin(points, _POINTS)], 3, radius, 1))
    return np.concatenate(rows)
