"""Which parts of a robot are worth testing against each other."""

from collections.abc import Collection, Sequence

import numpy as np

from torchrbd.api.toolkit import WORLD, Model, constants_of
from torchrbd.collision.clearances import Pair, Samples
from torchrbd.collision.shapes import Shapes

_SAMPLES = 500
_ALWAYS = 0.95
_OFTEN = 0.5
_MOST_SHOWN = 6


def ancestors(model: Model, frame: str) -> list[int]:
    """The rigid body that carries a frame, then each one above it, and last the world."""
    constants = constants_of(model)
    return [*constants.tree.path(constants.body_of(frame)), WORLD]


def moving_pairs(model: Model, links: Collection[str], *, adjacent: bool) -> list[Pair]:
    """The pairs of `links` that move against each other, with or without the `adjacent` ones.

    Two links are adjacent if one hangs from the other with none of `links` moving in between.
    """
    chains = {link: ancestors(model, link) for link in links}
    occupied = {chain[0] for chain in chains.values()}
    skipped = {
        link: [x for x in chain if x in occupied][: 1 if adjacent else 2]
        for link, chain in chains.items()
    }
    order = list(links)
    return [
        (first, second)
        for k, first in enumerate(order)
        for second in order[k + 1 :]
        if chains[first][0] not in skipped[second] and chains[second][0] not in skipped[first]
    ]


def separable(
    model: Model,
    shapes: Shapes,
    pairs: Sequence[Pair],
    notes: list[str],
    *,
    option: str,
) -> list[Pair]:
    """`pairs` less those that nearly always overlap, since they would leave nothing free.

    `notes` gets the pairs that are dropped, and those that are kept although they may overlap by
    the fit's excess alone. A file's own spheres are no exception: they may be a saved, coarse fit.
    """
    if not pairs:
        return []
    rows, owners = np.column_stack([shapes.centers, shapes.radii]), np.array(shapes.parts)
    carriers = dict(zip(shapes.parts, shapes.links, strict=True))
    parts = {part: (link, rows[owners == part]) for part, link in carriers.items()}
    gaps = Samples(model, parts, _SAMPLES).gaps(pairs, 0.0)
    share = {pair: float((x[1:] < 0).double().mean()) for pair, x in gaps.items()}
    neutral = {pair: float(x[0]) for pair, x in gaps.items()}
    excess = {part: coverage.excess for part, coverage in shapes.coverage.items()}
    bulge = {pair: sum(excess.get(part, 0.0) for part in pair) for pair in pairs}
    kept = [x for x in pairs if share[x] < _ALWAYS]
    dropped = [x for x in pairs if share[x] >= _ALWAYS]
    may_be_free = all(neutral[x] >= -bulge[x] for x in kept)
    doubtful = [x for x in kept if share[x] > _OFTEN or (may_be_free and neutral[x] < 0)]
    if dropped:
        notes.append(
            "These pairs are not tested, since their spheres overlap in nearly every "
            f"configuration: {_listed(dropped)}. If the real parts can collide, use more spheres. "
            f"If not, name them in `{option}`."
        )
    if doubtful:
        notes.append(
            "These pairs are tested, but their spheres overlap in most configurations or slightly "
            f"in the neutral one: {_listed(doubtful)}. If the real parts do not, use more spheres "
            f"or name them in `{option}`."
        )
    return kept


def _listed(pairs: Sequence[Pair]) -> str:
    shown = ", ".join(map(repr, pairs[:_MOST_SHOWN]))
    return shown + (f" and {len(pairs) - _MOST_SHOWN} more" * (len(pairs) > _MOST_SHOWN))
