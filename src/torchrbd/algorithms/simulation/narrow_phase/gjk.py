"""The direction in which two convex shapes overlap least, by Gilbert, Johnson and Keerthi's method.

The overlap along a unit `n` is the support function of the Minkowski difference `a - b`. GJK finds
the point of that set nearest to a target outside it. The first target is the origin, which settles
shapes that are apart. Each later one lies just outside the set along the best `n` so far, and its
nearest point has a normal that is no worse. That descends to a local minimum of the overlap.
"""

from itertools import product
from typing import NamedTuple

import torch
from torch import Tensor

from torchrbd.algorithms.simulation.narrow_phase.shapes import stacked, unit, within
from torchrbd.algorithms.simulation.narrow_phase.supports import Convex
from torchrbd.control import Tensors
from torchrbd.spatial.algebra import cross, dot, join
from torchrbd.spatial.choices import larger

MAX_ITERATIONS = 64
_TOLERANCE, _OUTSIDE = 1e-5, 0.03  # as shares of the smallest half edge
_FAR = 1e30


class Search(NamedTuple):
    """Each is `(n, c, B)`. A vertex of the simplex is a point of `a - b`, then its point of `a`."""

    is_active: Tensor
    normal: Tensor
    overlap: Tensor
    target: Tensor
    last_overlap: Tensor
    direction: Tensor
    square: Tensor
    weights: Tensor
    first: Tensor
    second: Tensor
    third: Tensor


def smallest_half_edge(a: Convex, b: Convex) -> Tensor:
    """The scale `(n, 1, B)` of tolerances."""
    return join([a.half_edges, b.half_edges], 1).detach().amin(1, keepdim=True) + 1e-4


def search(a: Convex, b: Convex, reach: Tensor) -> Search:
    """It stops early once the shapes are known to be further apart than `reach (n, 1, B)`."""
    scale = smallest_half_edge(a, b)
    tolerance = _TOLERANCE * scale

    def step(values: Tensors) -> Tensors:
        s = Search(*values)
        vertex = _support(a, b, s.direction)
        overlap = _inner(vertex[:, :3], s.direction)
        # A triangle's normal is exact, so a later direction wins a tie.
        is_better = overlap <= s.overlap
        normal, least = _choose(is_better, (s.direction, overlap), (s.normal, s.overlap))
        gap = s.square.sqrt() + overlap - _inner(s.target, s.direction)
        square, way, *simplex = _nearest(vertex, (s.first, s.second, s.third), s.target)
        goes_on = (gap > tolerance) & (square < s.square)
        simplex = _choose(goes_on, simplex, (s.weights, s.first, s.second, s.third))
        is_settled = (least > s.last_overlap - tolerance) | (least < -_OUTSIDE * scale)
        is_active = (goes_on | ~is_settled) & (least > -reach)
        same = (s.target, s.last_overlap, unit(way, normal)[0], square)
        anew = (normal * (least + _OUTSIDE * scale), least, normal, torch.full_like(square, _FAR))
        return is_active.to(least.dtype), normal, least, *_choose(goes_on, same, anew), *simplex

    normal, overlap, vertex = _first_guess(a, b)
    one = torch.ones_like(overlap)
    weights = join([one, 0 * one, 0 * one], 1)
    start = Search(
        (overlap > -reach).to(one.dtype), normal, overlap, torch.zeros_like(normal), _FAR * one,
        normal, _FAR * one, weights, vertex, vertex, vertex,
    )  # fmt: skip
    found = a.control.while_loop(lambda x: x[0] > 0, step, start, MAX_ITERATIONS)
    return Search(*(x.detach() for x in found))


def _first_guess(a: Convex, b: Convex) -> Tensors:
    """The best of the line between the centres and the shapes' own axes."""
    between = b.geoms.position - a.geoms.position
    axes = [unit(between, a.geoms.axis)[0]]
    for shape in (a, b):
        count = {"sphere": 0, "capsule": 0, "cylinder": 1}.get(shape.kind, 3)
        axes += shape.geoms.rotation.unbind(2)[3 - count :]
        if shape.kind in ("capsule", "cylinder"):
            axis = shape.geoms.axis
            axes.append(unit(cross(axis, cross(between, axis)), shape.geoms.rotation[:, :, 0])[0])

    if a.kind == b.kind == "box":  # with these, the guess is the answer
        edges = product(a.geoms.rotation.unbind(2), b.geoms.rotation.unbind(2))
        axes += [unit(cross(u, v), u)[0] for u, v in edges]

    def keep(kept: Tensors, rows: Tensors) -> Tensors:
        direction = torch.where(_inner(rows[0], between) < 0, -rows[0], rows[0])
        vertex = _support(a, b, direction)
        overlap = _inner(vertex[:, :3], direction)
        return _choose(overlap < kept[1], (direction, overlap, vertex), kept)

    zero = torch.zeros_like(between)
    start = (axes[0], zero[:, :1] + _FAR, join([zero, zero], 1))
    return a.control.fold(keep, start, [stacked(axes).movedim(1, 0)])


def _support(a: Convex, b: Convex, direction: Tensor) -> Tensor:
    on_a = a.support(direction)
    return join([on_a - b.support(-direction), on_a], 1)


def _nearest(new: Tensor, old: Tensors, target: Tensor) -> Tensors:
    """Among the edges and triangles from the `new` vertex to the `old`, the nearest to `target`.

    It gives the squared distance, the way to the target, the weights, and the three vertices.
    """
    way, edges = target - new[:, :3], [x[:, :3] - new[:, :3] for x in old]
    squares, alongs = [_inner(e, e) for e in edges], [_inner(e, way) for e in edges]
    found: Tensors = ()
    for k, edge in enumerate(edges):
        share = within(alongs[k] / (squares[k] + 1e-30) - 0.5, 0.5) + 0.5
        rest = way - share * edge
        option = (_inner(rest, rest), rest, share, 0 * share, k + 0 * share, k + 0 * share)
        found = _choose(option[0] < found[0], option, found) if found else option
    for i, j in ((0, 1), (1, 2), (2, 0)):
        normal = cross(edges[i], edges[j])
        area = _inner(normal, normal)
        inverse, turned = 1 / larger(area, torch.full_like(area, 1e-30)), cross(normal, way)
        u, v = _inner(turned, edges[j]) * inverse, -_inner(turned, edges[i]) * inverse
        height = _inner(normal, way)
        is_over = (u > 0) & (v > 0) & (u + v < 1) & (area > 1e-10 * squares[i] * squares[j])
        option = (
            height * height * inverse,
            normal * (height * inverse),
            u,
            v,
            i + 0 * u,
            j + 0 * u,
        )
        # Rounding must not let a triangle lose to its own edge, whose direction is less exact.
        found = _choose(is_over & (option[0] < 1.0001 * found[0]), option, found)
    square, rest, u, v, *places = found
    kept = (torch.where(k == 0, old[0], torch.where(k == 1, old[1], old[2])) for k in places)
    return square, rest, join([1 - u - v, u, v], 1), new, *kept


def _inner(a: Tensor, b: Tensor) -> Tensor:
    return dot(a, b)[:, None]


def _choose(flag: Tensor, yes: Tensors, no: Tensors) -> list[Tensor]:
    return [torch.where(flag, x, y) for x, y in zip(yes, no, strict=True)]
