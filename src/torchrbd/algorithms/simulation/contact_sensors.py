"""What is read from the contacts: forces on links, and touch and contact sensors."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from torchrbd.algorithms.simulation import rays
from torchrbd.algorithms.simulation.contact_rows import frames
from torchrbd.algorithms.simulation.detection import column
from torchrbd.algorithms.simulation.forward import Forward
from torchrbd.algorithms.simulation.narrow_phase.shapes import ABSENT
from torchrbd.model.scene import Place, Sensor
from torchrbd.spatial.algebra import apply, cross, dot, identity, join, transpose
from torchrbd.spatial.choices import least, root

_LAST = 1e30


class _Matches(NamedTuple):
    """Contacts, each with a `sign (n, B)` that is zero unless it exists and matches.

    `force` and `torque (n, 3, B)` act on its second geom, and are in its `frame`.
    """

    sign: Tensor
    distance: Tensor
    position: Tensor
    frame: Tensor
    force: Tensor
    torque: Tensor


def link_force(forward: Forward, link: int) -> Tensor:
    """The sum `(3, B)` of the contact forces on a link's geoms, in world axes."""
    found = _matches(forward, _sides(forward, link))
    return (found.sign[:, None] * apply(transpose(found.frame), found.force)).sum(0)


def touch(forward: Forward, sensor: Sensor) -> Tensor:
    """The normal forces of the contacts from which a ray out of the body meets the site."""
    (site,), found = sensor.places, _matches(forward, _sides(forward, sensor.places[0].link))
    _, last = _through(forward, site, found.position, -found.sign[:, None] * found.frame[:, 0])
    return torch.where((found.sign != 0) & (last >= 0), found.force[:, 0], 0.0).sum(0)[None]


def contact(forward: Forward, sensor: Sensor) -> Tensor:
    tables, found = forward.data.tables, _matches(forward, _directions(forward, sensor))
    sign = found.sign
    for site in sensor.places:
        first, last = _through(forward, site, found.position, found.frame[:, 0])
        sign = torch.where((first <= 0) & (last >= 0), sign, 0.0)
    count, origin = sign.abs().sum(0), forward.bodies.origin
    if sensor.reduce == "netforce":
        net = _net(found._replace(sign=sign), count[None], origin)
        slot = join([net[x] for x in sensor.fields], 0)
        return join([slot, tables.zeros(sensor.width - len(slot))], 0)

    flip = join([torch.ones_like(sign)[:, None].expand(-1, 2, -1), sign[:, None]], 1)
    fields = {
        "found": count[None, None],
        "force": found.force * flip,
        "torque": found.torque * flip,
        "dist": found.distance[:, None],
        "pos": found.position + origin,
        "normal": found.frame[:, 0] * sign[:, None],
        "tangent": found.frame[:, 1] * sign[:, None],
    }
    rows = join([fields[x] for x in sensor.fields], 1)
    order = tables.constant(np.arange(len(sign), dtype=float))
    ranks: dict[str, Callable[[], Tensor]] = {
        "none": lambda: order,
        "mindist": lambda: found.distance,
        "maxforce": lambda: -dot(found.force, found.force) - dot(found.torque, found.torque),
    }
    rank, slots = torch.where(sign != 0, ranks[sensor.reduce](), _LAST), []
    for k in range(sensor.width // rows.shape[1]):
        is_next = order == least(rank, order.expand_as(rank))[1]
        slots.append(torch.where((is_next & (count > k))[:, None], rows, 0.0).sum(0))
        rank = torch.where(is_next, _LAST, rank)
    return join(slots, 0)


def _net(found: _Matches, count: Tensor, origin: Tensor) -> dict[str, Tensor]:
    """One wrench in world axes, at the centroid of the contacts as weighted by their forces."""
    sign, to_world = found.sign[:, None], transpose(found.frame)
    force, torque = (sign * apply(to_world, x) for x in (found.force, found.torque))
    weight = root(dot(force, force))[:, None]
    total = weight.sum(0)
    point = (weight * found.position).sum(0) / torch.where(total > 0, total, 1.0)
    return {
        "found": count,
        "force": force.sum(0),
        "torque": (torque + cross(found.position - point, force)).sum(0),
        "dist": torch.zeros_like(total),
        "pos": torch.where(total > 0, point + origin, 0.0),
        "normal": torch.where(count > 0, identity(3, total)[0], 0.0),
        "tangent": torch.where(count > 0, identity(3, total)[1], 0.0),
    }


def _sides(forward: Forward, link: int) -> NDArray[np.float64]:
    """For each pair: 1 if its second geom is the link's, and -1 if its first is."""
    columns = forward.given.table.columns
    return np.where(columns["link1"] == link, 1.0, -1.0 * (columns["link0"] == link))


def _directions(forward: Forward, sensor: Sensor) -> NDArray[np.float64]:
    """For each pair: 1 if it matches the sensor's two sides in their order, and -1 if swapped."""
    owners = [forward.given.table.columns[f"owner{k}"] for k in (0, 1)]
    (a0, a1), (b0, b1) = (
        [np.isin(x, side or ()) | (side is None) for x in owners] for side in sensor.geoms
    )
    return np.where(a0 & b1, 1.0, -1.0 * (a1 & b0))


def _matches(forward: Forward, signs: NDArray[np.float64]) -> _Matches:
    tables, bodies = forward.data.tables, forward.bodies
    parts = []
    for number, contacts in enumerate(forward.contacts):
        records, pairs, count, _ = contacts.found
        if not signs[pairs].any():
            continue
        exists = records[:, 0] <= contacts.setting(records, "range")
        if count is not None:
            exists = tables.constant(np.arange(len(records), dtype=float)) < count
        sign = torch.where(exists, column(bodies, signs, pairs, records[:, 10], count is None), 0.0)
        wrench = forward.contact_forces[number] * contacts.scales(records)
        wrench = join([wrench, tables.zeros(1, 6 - wrench.shape[1])], 1)
        parts.append((sign, records[:, 0], records[:, 1:4], frames(records), *wrench.split(3, 1)))
    zero = tables.zeros(1, 3)
    parts = parts or [(zero[:, 0], ABSENT + zero[:, 0], zero, identity(3, zero)[None], zero, zero)]
    return _Matches(*(join(x, 0) for x in zip(*parts, strict=True)))


def _through(forward: Forward, site: Place, points: Tensor, directions: Tensor) -> rays.Span:
    rotation, position = forward.bodies.poses([site])
    back, size = transpose(rotation), forward.data.tables.constant(np.array([site.size]))
    return rays.span(site.kind, size, apply(back, points - position), apply(back, directions))
