"""The convex cost of a constraint, as a function of its residual `x = J a - reference`.

Each law handles `n` constraints of `d` rows. The cost's gradient is minus the constraint's force.
"""

from typing import NamedTuple, Protocol

import torch
from torch import Tensor

from torchrbd.spatial.algebra import dot, identity, join, outer

_TINY_SQUARE = 1e-30


class Along(NamedTuple):
    """A cost on a line, at one point. Each is `(n, B)`.

    `change` is zero only where the cost has been one quadratic since the line's start.
    """

    slope: Tensor
    curvature: Tensor
    change: Tensor


class Law(Protocol):
    def derivatives(self, x: Tensor, D: Tensor, bound: Tensor) -> tuple[Tensor, Tensor]:
        """The gradient `(n, d, B)` and the Hessian `(n, d, d, B)`."""

    def line(self, x: Tensor, step: Tensor, D: Tensor) -> tuple[Tensor, ...]:
        """What `along` needs for the line `x + t step`."""

    def along(self, t: Tensor, bound: Tensor, *line: Tensor) -> Along: ...


class _Rows:
    """Rows that are independent: each has the gradient `D x`, as far as it is `clamped`."""

    def clamped(self, force: Tensor, bound: Tensor) -> tuple[Tensor, Tensor]:
        """The gradient, and whether it is `force` itself."""
        raise NotImplementedError

    def derivatives(self, x: Tensor, D: Tensor, bound: Tensor) -> tuple[Tensor, Tensor]:
        gradient, is_within = self.clamped(D * x, bound)
        return gradient, torch.where(is_within, D, 0.0)[:, None] * identity(x.shape[1], D)

    def line(self, x: Tensor, step: Tensor, D: Tensor) -> tuple[Tensor, ...]:
        return D * x, D * step, step

    def along(self, t: Tensor, bound: Tensor, *line: Tensor) -> Along:
        start, rate, step = line
        force = start + t * rate
        (gradient, is_within), (first, was_within) = (
            self.clamped(x, bound) for x in (force, start)
        )
        change = (torch.where(was_within, force, first) - gradient).abs().sum(1)
        return Along(dot(gradient, step), dot(torch.where(is_within, rate, 0.0), step), change)


class _Equality(_Rows):
    def clamped(self, force: Tensor, bound: Tensor) -> tuple[Tensor, Tensor]:
        return force, torch.ones_like(bound, dtype=torch.bool)


class _OneSided(_Rows):
    def clamped(self, force: Tensor, bound: Tensor) -> tuple[Tensor, Tensor]:
        pushes = force < 0
        return torch.where(pushes, force, 0.0), pushes


class _FrictionLoss(_Rows):
    """The force is at most `bound`."""

    def clamped(self, force: Tensor, bound: Tensor) -> tuple[Tensor, Tensor]:
        sticks = force.abs() < bound
        return torch.where(sticks, force, torch.where(force < 0, -bound, bound)), sticks


class _Pyramid(_OneSided):
    """One-sided rows along the edges `x₀ ± xₖ`, with a `D (n, d - 1, B)` for each `k`."""

    def derivatives(self, x: Tensor, D: Tensor, bound: Tensor) -> tuple[Tensor, Tensor]:
        both = join([D, D], 1)
        forces, pushes = self.clamped(both * _edges(x), bound)
        (plus, minus), (first, second) = (
            forces.chunk(2, 1),
            torch.where(pushes, both, 0.0).chunk(2, 1),
        )
        gradient = join([(plus + minus).sum(1, keepdim=True), plus - minus], 1)
        total, tilt = first + second, first - second
        top = join([total.sum(1, keepdim=True), tilt], 1)[:, None]
        rest = join([tilt[:, :, None], total[:, None] * identity(D.shape[1], D)], 2)
        return gradient, join([top, rest], 1)

    def line(self, x: Tensor, step: Tensor, D: Tensor) -> tuple[Tensor, ...]:
        return super().line(_edges(x), _edges(step), join([D, D], 1))


def _edges(x: Tensor) -> Tensor:
    return join([x[:, :1] + x[:, 1:], x[:, :1] - x[:, 1:]], 1)


class _Ellipse:
    """The squared distance from a round cone, whose slope `μ` is the `bound`.

    With `N = x₀` and `T = |x₁…|`, a contact lets go where `N ≥ μ T`, and sticks, at a cost of
    `D |x|² / 2`, where `μ N + T ≤ 0`. In between it slides, at `D (N - μ T)² / 2 (1 + μ²)`.
    """

    def derivatives(self, x: Tensor, D: Tensor, bound: Tensor) -> tuple[Tensor, Tensor]:
        sticking, sliding, depth, bend, slip = self._zones(x, D, bound)
        way, size = join([torch.ones_like(depth), -bound * slip], 1), x.shape[1]
        across = join([torch.zeros_like(depth), slip], 1)
        tangential = identity(size, D) - outer(*[identity(size, D)[0]] * 2) - outer(across, across)
        hessian = sliding[:, None] * (outer(way, way) + bend[:, None] * tangential)
        return sticking * x + sliding * depth * way, hessian + sticking[:, None] * identity(size, D)

    def line(self, x: Tensor, step: Tensor, D: Tensor) -> tuple[Tensor, ...]:
        return x, step, D

    def along(self, t: Tensor, bound: Tensor, *line: Tensor) -> Along:
        start, step, D = line
        x = start + t * step
        *scalars, slip = self._zones(x, D, bound)
        sticking, sliding, depth, bend = (y[:, 0] for y in scalars)
        stuck, slid = (y[:, 0] for y in self._zones(start, D, bound)[:2])
        outwards, sideways = dot(slip, step[:, 1:]), dot(step[:, 1:], step[:, 1:])
        rate = step[:, 0] - bound[:, 0] * outwards
        return Along(
            sticking * dot(x, step) + sliding * depth * rate,
            sticking * dot(step, step) + sliding * (rate * rate + bend * (sideways - outwards**2)),
            (sticking - stuck).abs() + sliding + slid,
        )

    def _zones(self, x: Tensor, D: Tensor, mu: Tensor) -> tuple[Tensor, ...]:
        """The stiffnesses of sticking and sliding, `s = N - μ T`, `-μ s / T`, and the unit slip."""
        normal, tangent = x[:, :1], x[:, 1:]
        square = dot(tangent, tangent)[:, None]
        inverse = torch.where(square < _TINY_SQUARE, 1.0, square).rsqrt()
        depth, sticks = normal - mu * square * inverse, mu * normal + square * inverse < 0
        slides = (depth < 0) & ~sticks & (square >= _TINY_SQUARE)
        sliding = torch.where(slides, D / (1 + mu * mu), 0.0)
        bend = torch.where(slides, -mu * depth * inverse, 0.0)
        return torch.where(sticks, D, 0.0), sliding, depth, bend, tangent * inverse


EQUALITY, ONE_SIDED, FRICTION_LOSS = _Equality(), _OneSided(), _FrictionLoss()
PYRAMID, ELLIPSE = _Pyramid(), _Ellipse()
