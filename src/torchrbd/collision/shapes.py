"""A robot as spheres, and which of them may collide with each other."""

import json
from collections.abc import Iterable, Mapping
from types import MappingProxyType
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from torchrbd.collision.matching import Places
from torchrbd.errors import ArgumentError, ArgumentTypeError, quoted, suggest

MAX_SPHERES = 1000


class Coverage(NamedTuple):
    """How well fitted spheres match a link, in m.

    No point of its surface lies more than `uncovered` outside the spheres, and no sphere reaches
    more than `excess` beyond its convex hull.
    """

    uncovered: float
    excess: float


class Shapes:
    """Spheres fixed to a robot's links. `load` makes them from a file, and they are immutable.

    Those from `load` remember where their robot's joints lie, and refuse another robot's model.

    Args:
        links: For each sphere, the name of its link, or of any other frame.
        centers: `(n, 3)` in m, each in its link's frame.
        radii: `(n,)` in m.
        pairs: The pairs of parts to test against each other.
        parts: For each sphere, the name of what it belongs to. That is its link, but for an
            attached object.
        coverage: A `Coverage` for each part whose spheres were fitted.
    """

    __slots__ = ("_coverage", "_text")

    def __init__(
        self,
        links: Iterable[str],
        centers: ArrayLike | Tensor,
        radii: ArrayLike | Tensor,
        pairs: Iterable[Iterable[str]] = (),
        *,
        parts: Iterable[str] | None = None,
        coverage: Mapping[str, Coverage] | None = None,
    ) -> None:
        links = _names("links", links)
        parts = links if parts is None else _names("parts", parts)
        if not 0 < len(links) <= MAX_SPHERES:
            raise ArgumentError(f"There are {len(links):,} spheres; expected 1 to {MAX_SPHERES:,}.")
        if len(parts) != len(links) or len({*zip(parts, links, strict=True)}) > len({*parts}):
            raise ArgumentError("parts needs a name for each sphere, and each part one link.")
        sizes = _numbers("radii", radii, (len(links),))
        if min(sizes) < 0:
            raise ArgumentError(f"radii must not be negative, and one is {min(sizes):g}.")
        places = _numbers("centers", centers, (len(links), 3))
        # Kernels are made for these numbers, and a compiled graph can name them only by a string.
        self._text = json.dumps([links, places, sizes, _pairs(pairs, parts), parts])
        self._coverage = dict(coverage or {})

    @property
    def links(self) -> list[str]:
        """The name of each sphere's link."""
        return Fields.of(self._text).links

    @property
    def centers(self) -> Tensor:
        """A float64 copy of the centres `(n, 3)` in m, each in its link's frame."""
        return torch.tensor(Fields.of(self._text).centers, dtype=torch.float64)

    @property
    def radii(self) -> Tensor:
        """A float64 copy of the radii `(n,)` in m."""
        return torch.tensor(Fields.of(self._text).radii, dtype=torch.float64)

    @property
    def pairs(self) -> list[tuple[str, str]]:
        """The pairs of parts that are tested against each other."""
        return [(first, second) for first, second in Fields.of(self._text).pairs]

    @property
    def parts(self) -> list[str]:
        """What each sphere belongs to: its link, or an attached object."""
        return Fields.of(self._text).parts

    @property
    def coverage(self) -> Mapping[str, Coverage]:
        """For each part whose spheres were fitted, how well they match it."""
        return MappingProxyType(self._coverage)

    def padded(self, margin: float) -> "Shapes":
        """The same spheres, with `margin` m added to every radius."""
        radii = self.radii + margin
        padded = Shapes(self.links, self.centers, radii, self.pairs, parts=self.parts)
        return padded._made_for(self._places)

    def without(self, *names: str | Iterable[str]) -> "Shapes":
        """The other spheres, once some links or attached objects are taken away.

        Each argument is a name or a list of names.
        """
        gone = [x for y in names for x in ([y] if isinstance(y, str) else _names("names", y))]
        parts = self.parts
        _check_parts(gone, parts)
        kept = [k for k, part in enumerate(parts) if part not in gone]
        links = self.links
        return Shapes(
            [links[k] for k in kept],
            self.centers[kept],
            self.radii[kept],
            [pair for pair in self.pairs if {*pair}.isdisjoint(gone)],
            parts=[parts[k] for k in kept],
            coverage={part: x for part, x in self._coverage.items() if part not in gone},
        )._made_for(self._places)

    @property
    def _places(self) -> Places:
        return Fields.of(self._text).places

    def _made_for(self, places: Places) -> "Shapes":
        """Note the robot's `places` in new shapes, so that each kernel checks them only once."""
        self._text = json.dumps(Fields.of(self._text)._replace(places=dict(places)))
        return self

    def __repr__(self) -> str:
        fit = ""
        if self._coverage:
            uncovered, excess = 1e3 * np.max(list(self._coverage.values()), 0)
            fit = f"covered to {uncovered:.1f} mm, with at most {excess:.1f} mm of excess"
            is_whole = self._coverage.keys() >= {*self.parts}
            fit = f", {fit}" if is_whole else f"; fitted only to {quoted(self._coverage)}: {fit}"
        counts = f"{len(self.links)} spheres on {len({*self.links})} links, {len(self.pairs)} pairs"
        return f"<Shapes: {counts}{fit}>"


class Fields(NamedTuple):
    """What the text of a `Shapes` holds."""

    links: list[str]
    centers: list[list[float]]
    radii: list[float]
    pairs: list[list[str]]
    parts: list[str]
    places: Places = MappingProxyType({})

    @staticmethod
    def of(text: str) -> "Fields":
        return Fields(*json.loads(text))


def _names(name: str, given: Iterable[str]) -> list[str]:
    names = list(given) if isinstance(given, Iterable) and not isinstance(given, str) else None
    if names is None or not all(isinstance(x, str) for x in names):
        raise ArgumentTypeError(f"{name} must be a list of names, not {given!r}.")
    return names


def _numbers(name: str, given: Any, shape: tuple[int, ...]) -> Any:
    if isinstance(given, Tensor) and given.requires_grad:
        raise ArgumentError(f"{name} requires a gradient, but a robot's spheres are constants.")
    try:
        values = np.asarray(given.tolist() if isinstance(given, Tensor) else given, np.float64)
    except (TypeError, ValueError):
        raise ArgumentTypeError(f"{name} must be numbers, not {given!r}.") from None
    if values.shape != shape:
        raise ArgumentError(f"{name} has shape {values.shape}; expected {shape}.")
    if not np.isfinite(values).all():
        raise ArgumentError(f"{name} must be finite.")
    return values.tolist()


def _pairs(given: Iterable[Iterable[str]], parts: list[str]) -> list[tuple[str, ...]]:
    """Each pair once, in the order of the spheres."""
    rank = {part: k for k, part in enumerate(dict.fromkeys(parts))}
    pairs = [_names("a pair", pair) for pair in given]
    for pair in pairs:
        if len(pair) != 2 or pair[0] == pair[1]:
            raise ArgumentError(f"A pair names two different parts, not {pair!r}.")
        _check_parts(pair, rank)
    ordered = {tuple(sorted(pair, key=rank.__getitem__)) for pair in pairs}
    return sorted(ordered, key=lambda pair: [rank[name] for name in pair])


def _check_parts(names: Iterable[str], parts: Iterable[str]) -> None:
    known = dict.fromkeys(parts)
    for name in names:
        if name not in known:
            raise ArgumentError(f"No sphere belongs to {name!r}. {suggest(str(name), known)}")
