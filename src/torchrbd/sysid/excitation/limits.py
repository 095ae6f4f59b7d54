"""What an excitation trajectory must stay within. Tensors are float64."""

import math
from collections.abc import Mapping
from typing import TYPE_CHECKING

import torch
from torch import Tensor

from torchrbd.api.toolkit import Model, constants_of
from torchrbd.errors import ArgumentError
from torchrbd.sysid.fitting.selection import names_among
from torchrbd.sysid.parameters import column_joints, predict_torque, torque_offset
from torchrbd.validation import positive_number

if TYPE_CHECKING:
    from torchrbd.collision import Shapes, World

_TURN = 6.3  # 2π, as people round it
_CLEARANCE = 0.02  # of a joint's range, at each end
_SAFETY = 0.9999  # for what lies between two samples of the fine grid
_TORQUE_UNIT, _DISTANCE_UNIT = 0.05, 0.02  # of the limit, and in m
_POSES, _CLOSE = 2000, 0.04  # parts that never get this far beyond the margin may keep less


class Limits:
    """The arguments are those of `design_excitation`, with `speeds` its three that limit them."""

    _lower: Tensor
    _upper: Tensor
    _start: Tensor
    _speed: Tensor
    _acceleration: float

    def __init__(
        self,
        model: Model,
        start: Mapping[str, float],
        ranges: Mapping[str, tuple[float, float]],
        speeds: tuple[float, float | None, float | None],
        shapes: "Shapes | None",
        world: "World | None",
        margin: float,
        generator: torch.Generator,
    ) -> None:
        if constants_of(model).description.loops:
            raise ArgumentError("An excitation cannot be designed for a robot with closed loops.")
        if world is not None and shapes is None:
            raise ArgumentError("world needs the robot's shapes.")
        margin = positive_number("margin", margin, finite=True) if margin else 0.0
        if (share := positive_number("limit_share", speeds[0])) > 1:
            raise ArgumentError(f"limit_share must be at most 1, not {share}.")
        self._model, self._shapes, self._world = model, shapes, world
        slides = torch.tensor([x.kind == "prismatic" for x in column_joints(model)])
        self._lower, self._upper, self._start = _positions(model, slides, start, ranges)
        speed, self._torque = (
            share * torch.where(x > 0, x, math.inf)
            for x in (model.velocity_limit, model.effort_limit)
        )
        if speeds[1] is not None:
            speed = speed.clamp(max=positive_number("max_velocity", speeds[1]))
        self._speed = torch.where(speed.isfinite(), speed, torch.where(slides, 0.5, 2.0))
        self._acceleration = (
            1e30 if speeds[2] is None else positive_number("max_acceleration", speeds[2])
        )

        self._shares = 0.2 + 0.6 * torch.rand(_POSES, model.nv, generator=generator).double()
        anywhere = torch.rand(_POSES, model.nv, generator=generator).double()
        distances = self._distances(self._lower.lerp(self._upper, anywhere))
        most, least = distances.amax(0), distances.amin(0)
        usual = torch.where(least > 0, least, distances.median(0).values)
        usual = torch.where(most < margin + _CLOSE, usual, math.inf)
        self._margins = torch.where(most - least < 1e-9, -math.inf, (usual / 2).clamp(0, margin))
        self._units = ((usual - self._margins) / 4).clamp(1e-4, _DISTANCE_UNIT)

    def start_at(self, shares: Tensor) -> Tensor:
        return torch.where(self._start.isnan(), self._lower.lerp(self._upper, shares), self._start)

    def resting_shares(self, count: int) -> Tensor:
        """Some starts at which the robot can stand with room to spare."""
        q = self.start_at(self._shares)
        worst = self.excess(q, 0 * q, 0 * q).amax(-1)
        if not (is_good := worst < 0).any():
            best = q[worst.argmin()]
            limit = self.tightest(best, 0 * best, 0 * best)
            raise ArgumentError(f"No start was found at which the robot stands within {limit}.")
        order = worst[is_good].clamp(min=-1).argsort(stable=True)
        return self._shares[is_good][order].repeat(count, 1)[:count]

    def amplitude(self, period: float) -> Tensor:
        """`(nv,)`: about the most that a joint can swing at the lowest frequency."""
        return 0.5 * (self._upper - self._lower).minimum(self._speed * period / (2 * math.pi))

    def scale(self, start: Tensor, way: Tensor, v: Tensor, a: Tensor) -> Tensor:
        """`(..., nv)`, up to 1: the factor that fits motions `(..., times, nv)` to the limits."""
        rooms = (self._upper - start, start - self._lower, self._speed, torch.ones_like(start))
        needs = (x.amax(-2) for x in (way, -way, v.abs(), a.abs() / self._acceleration))
        ratios = [need / room for need, room in zip(needs, rooms, strict=True)]
        return _SAFETY / torch.stack(ratios).amax(0).clamp(min=1)

    def excess(self, q: Tensor, v: Tensor, a: Tensor) -> Tensor:
        """`(..., rows)`: above 0 where a torque or distance breaks its limit. -1 is well clear."""
        torque = (predict_torque(self._model, q, v, a) - torque_offset(self._model)).abs()
        parts = [(torque / self._torque - _SAFETY) / _TORQUE_UNIT]
        parts.append((self._margins - self._distances(q)) / self._units)
        return torch.cat(parts, -1).clamp(min=-2)

    def tightest(self, q: Tensor, v: Tensor, a: Tensor) -> str:
        """The limit with the largest `excess`, in words."""
        names = [f"the torque limit of {name!r}" for name in self._model.joint_names]
        if self._shapes:
            names += [f"the margin between {x!r} and {y!r}" for x, y in self._shapes.pairs]
            names += [f"the margin between {x!r} and the world" for x in self._shapes.links]
        excess = self.excess(q, v, a)
        return names[int(excess.reshape(-1, excess.shape[-1]).amax(0).argmax())]

    def _distances(self, q: Tensor) -> Tensor:
        parts = [q[..., :0]]
        if self._shapes is not None:
            from torchrbd import collision

            parts.append(collision.pair_distances(self._model, q, self._shapes))
            if self._world is not None:
                parts.append(collision.sphere_distances(self._model, q, self._shapes, self._world))
        return torch.cat(parts, -1).clamp(max=1e3)


def _positions(
    model: Model,
    slides: Tensor,
    start: Mapping[str, float],
    ranges: Mapping[str, tuple[float, float]],
) -> tuple[Tensor, Tensor, Tensor]:
    """The lower and upper positions, and the start, which is NaN where it is free."""
    names, first = model.joint_names, torch.full((model.nv,), math.nan, dtype=torch.float64)
    lower, upper = model.lower_limit.clone(), model.upper_limit.clone()
    for name in names_among("ranges", "independent joint", ranges, names):
        j, (least, most) = names.index(name), ranges[name]
        if not max(least, lower[j]) < min(most, upper[j]):
            raise ArgumentError(
                f"The range {least:g} to {most:g} of {name!r} leaves nothing of its limits, "
                f"{lower[j]:g} to {upper[j]:g}."
            )
        reach = max((abs(x) for x in (least, most) if math.isfinite(x)), default=0.0)
        is_inside = -math.inf < lower[j] <= least and most <= upper[j] < math.inf
        if not is_inside and (reach > _TURN or (least < lower[j] and upper[j] < most)):
            raise ArgumentError(
                f"The range {least:g} to {most:g} of {name!r} is more than it can move. "
                "Give it in rad or m."
            )
        lower[j], upper[j] = max(least, float(lower[j])), min(most, float(upper[j]))
    if stuck := [name for name, x in zip(names, lower < upper, strict=True) if not x]:
        raise ArgumentError(f"The limits of {stuck[0]!r} leave it no room to move. Lock it.")
    for name in names_among("start", "independent joint", start, names):
        first[j := names.index(name)] = start[name]
        if not lower[j] < start[name] < upper[j]:
            raise ArgumentError(
                f"The start {start[name]:g} of {name!r} is not inside {lower[j]:g} to {upper[j]:g}."
            )
    # More than a turn, or a metre, shows nothing new.
    span = (upper - lower).minimum(torch.where(slides, 1.0, 2 * math.pi))
    lower = (first.nan_to_num(0.0) - span / 2).minimum(upper - span).maximum(lower)
    lower, upper = lower + _CLEARANCE * span, lower + (1 - _CLEARANCE) * span
    nearer = 0.5 * _CLEARANCE * span
    lower, upper = (
        torch.where(first <= lower, 0.5 * (first + lower) - nearer, lower),
        torch.where(first >= upper, 0.5 * (first + upper) + nearer, upper),
    )
    return lower, upper, first
