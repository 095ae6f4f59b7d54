"""Pinocchio's joints as a torchrbd robot, and the way between the two sets of coordinates.

Each part of a joint is a link. A continuous joint is one angle there, and a planar joint is a
floating one that stays in its plane.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from torchrbd.api.toolkit import (
    Description,
    Joint,
    Link,
    Mimic,
    Site,
    as_tuples,
    is_rigid,
    model_of,
)
from torchrbd.api.toolkit import Model as Robot
from torchrbd.compat.pinocchio.arrays import Values, lift, product, stacked
from torchrbd.compat.pinocchio.joints import JointModel, JointModelMimic, Part
from torchrbd.errors import ArgumentError

_IN_THE_PLANE = (0, 1, 5)
GRAVITY = np.array([0, 0, -9.81, 0, 0, 0])


class Numbers(NamedTuple):
    """`placements (joints, 4, 4)`, `inertias (joints, 13)`, `gravity (6,)` and `armature`."""

    placements: Values
    inertias: Values
    gravity: Values
    armature: Values


class Layout:
    """A torchrbd `robot` for some joints, and the conversions to and from its coordinates.

    The placements and inertias in `numbers` become its constants. Each of `frames`, a parent joint
    and a placement, becomes one of its sites.
    """

    def __init__(
        self,
        joints: Sequence[JointModel],
        parents: Sequence[int],
        names: Sequence[str],
        numbers: Numbers,
        frames: Sequence[tuple[int, Values]],
    ) -> None:
        self.parents, self._numbers = list(parents), numbers
        self.nq, self.nv = (sum(getattr(x, n) for x in joints[1:]) for n in ("nq", "nv"))
        self.quaternions: list[int] = []
        self.floating_quaternions: list[int] = []
        self.cosines: list[int] = []
        """Where each quaternion and each (cos, sin) pair starts in Pinocchio's `q`."""
        self.angle_rates: list[int] = []
        """The continuous joints' entries of Pinocchio's `v`."""
        self._pieces: list[tuple[str, int, int]] = []
        """Runs of Pinocchio's `q`, each `continuous`, `planar` or `plain`."""
        self.columns: list[int] = []
        """For each entry of Pinocchio's `v`, torchrbd's."""
        self.axes: list[tuple[str, int, int, int]] = []
        """By column of `data.J`: torchrbd's joint and axis, and Pinocchio's joint and `v`."""
        self._robot_nv, self._mounts, self.bodies = 0, [0], [0]
        """The links that have each joint's placement, and its inertia."""

        links = [Link("universe", -1)]
        for j, joint in list(enumerate(joints))[1:]:
            if not 0 <= parents[j] < j:
                raise ArgumentError(
                    f"The parent of joint {j} must come before it, not be {parents[j]}."
                )
            self._mounts.append(len(links))
            name, origin = f"{names[j]} [{j}]", as_tuples(numbers.placements[j])
            links.append(Link(name, self.bodies[parents[j]], origin))
            q, v = joint.idx_q, joint.idx_v
            for k, part in enumerate(joint._parts):
                own = self._joint(f"{name} {k}" if k else name, part, joint, joints, names, q, v)
                if k or part.placement != Part("").placement:
                    links.append(
                        Link(
                            f"{name} {k}",
                            len(links) - 1,
                            as_tuples(np.reshape(part.placement, (4, 4))),
                        )
                    )
                links[-1] = replace(links[-1], joints=(own,))
                q, v = q + part.nq, v + part.nv
            mass, *rest = numbers.inertias[j].tolist()
            links[-1] = replace(
                links[-1],
                mass=mass,
                com=tuple(rest[:3]),
                inertia=as_tuples(np.reshape(rest[3:], (3, 3))),
            )
            self.bodies.append(len(links) - 1)

        self.names = tuple(links[body].name for body in self.bodies)
        """torchrbd's frame for each joint."""
        self.sites = {
            (joint, pose.tobytes()): Site(f"frame {k}", self.names[joint], as_tuples(pose))
            for k, (joint, pose) in enumerate(frames)
            if 0 <= joint < len(joints) and is_rigid(pose)
        }
        self.robot = model_of(Description("pinocchio", tuple(links), tuple(self.sites.values())))
        self.robot_axes = tuple(axis[:2] for axis in self.axes)
        self.is_planar = self._robot_nv > self.nv
        self._is_plain = all(kind == "plain" for kind, _, _ in self._pieces)
        self._embedding = np.eye(self._robot_nv)[self.columns]
        self.supports = np.eye(len(joints))
        """Row `j` has a 1 for the joint `j` and for each above it."""
        for j in range(1, len(joints)):
            self.supports[j] += self.supports[parents[j]]
        self._gathers: dict[int, Values] = {}

    def _joint(
        self,
        name: str,
        part: Part,
        joint: JointModel,
        joints: Sequence[JointModel],
        names: Sequence[str],
        q: int,
        v: int,
    ) -> Joint:
        kind: Any = "floating" if part.kind == "planar" else part.kind
        axes = _IN_THE_PLANE if part.kind == "planar" else range(part.nv)
        self.axes += [(name, axis, joint.id, v + k) for k, axis in enumerate(axes)]
        if isinstance(joint, JointModelMimic):
            leader = f"{names[joint._leader]} [{joint._leader}]"
            return Joint(name, kind, part.axis, mimic=Mimic(leader, joint.scaling, joint.offset))
        self.columns += [self._robot_nv + axis for axis in axes]
        self._robot_nv += 6 if part.kind == "planar" else part.nv
        self.quaternions += [q + part.nq - 4] * (part.kind in ("ball", "floating"))
        self.floating_quaternions += [q + 3] * (part.kind == "floating")
        self.cosines += [q + part.nq - 2] * (is_special := part.kind in ("continuous", "planar"))
        self.angle_rates += [v] * (part.kind == "continuous")
        start = (
            self._pieces.pop()[1]
            if not is_special and self._pieces[-1:] and self._pieces[-1][0] == "plain"
            else q
        )
        self._pieces.append((part.kind if is_special else "plain", start, q + part.nq))
        return Joint(name, kind, part.axis)

    def robots(self, numbers: Numbers) -> tuple[Robot, Robot]:
        """The robot with the placements of `numbers`, and the one with all of them."""

        def differs(value: Values, own: Values) -> bool:
            return not (isinstance(value, np.ndarray) and np.array_equal(value, own))

        def by_link(rows: Values, links: list[int], rest: Values) -> Values:
            places = dict(zip(links[1:], range(1, len(links)), strict=True))
            own = (slice(None),) * (rest.ndim - 1)
            return stacked(
                [rows[(..., places[k], *own)] if k in places else x for k, x in enumerate(rest)],
                len(own),
            )

        placed, others = self.robot, dict[str, Any]()
        if differs(numbers.placements, self._numbers.placements):
            placed = placed.replace(
                origin=by_link(numbers.placements, self._mounts, placed.origin.numpy())
            )
        if differs(numbers.inertias, self._numbers.inertias):
            rows = by_link(numbers.inertias, self.bodies, np.zeros((len(placed.link_names), 13)))
            inertia = rows[..., 4:].reshape(*rows.shape[:-1], 3, 3)
            others.update(mass=rows[..., 0], com=rows[..., 1:4], inertia=inertia)
        if differs(numbers.gravity, GRAVITY):
            if (numbers.gravity[..., 3:] != 0).any():
                raise ArgumentError("model.gravity.angular must be zero.")
            others["gravity"] = numbers.gravity[..., :3]
        if differs(numbers.armature, np.zeros(self.nv)):
            others["armature"] = self.embedded(numbers.armature)
        return placed, placed.replace(**others) if others else placed

    def to_robot(self, q: Values) -> Values:
        """Pinocchio's `q (..., nq)` as torchrbd's. It must be a copy, since it may be changed."""
        if self.quaternions and type(q) is np.ndarray and q.ndim == 1:
            for start in self.quaternions:  # scripts pass zeros, which Eigen takes for no rotation
                if not q[start + 3] and not q[start : start + 3].any():
                    q[start + 3] = 1
        if self._is_plain:
            return q
        xp, parts = lift(q)[0], []
        for kind, start, stop in self._pieces:
            angle = kind == "plain" or xp.arctan2(
                q[..., stop - 1 : stop], q[..., stop - 2 : stop - 1]
            )
            if kind == "planar":
                parts += [
                    q[..., start : start + 2],
                    *[0 * angle] * 3,
                    xp.sin(angle / 2),
                    xp.cos(angle / 2),
                ]
            else:
                parts.append(q[..., start:stop] if kind == "plain" else angle)
        return xp.concatenate(parts, -1)

    def from_robot(self, q: Values) -> Values:
        if self._is_plain:
            return q
        xp, parts, k = lift(q)[0], [], 0
        for kind, start, stop in self._pieces:
            own = q[..., k : (k := k + {"continuous": 1, "planar": 7}.get(kind, stop - start))]
            if kind == "planar":
                z, w = own[..., 5:6], own[..., 6:]
                parts += [own[..., :2], w * w - z * z, 2 * w * z]
            else:
                parts += [own] if kind == "plain" else [xp.cos(own), xp.sin(own)]
        return xp.concatenate(parts, -1)

    def embedded(self, v: Values) -> Values:
        """Pinocchio's `v (..., nv)` as torchrbd's."""
        return product(v, self._embedding) if self.is_planar else v

    def selected(self, x: Values, *dims: int) -> Values:
        """`x` with only Pinocchio's entries of `v` along some negative `dims`."""
        for dim in dims if self.is_planar else ():
            x = x[(..., self.columns, *[slice(None)] * (-1 - dim))]
        return x

    def of_joint(self, columns: Values, joint: int) -> Values:
        """A joint's Jacobian `(..., 6, nv)`, from all `columns` as `data.J` has them."""
        if joint not in self._gathers:
            self._gathers[joint] = matrix = np.zeros((len(self.axes), self.nv))
            for row, (_, _, owner, v) in zip(matrix, self.axes, strict=True):
                row[v] = self.supports[joint, owner]
        return product(columns, self._gathers[joint])

    def unit_parts(self) -> list[slice]:
        """The parts of Pinocchio's `q` that have unit length."""
        return [slice(i, i + 2) for i in self.cosines] + [slice(i, i + 4) for i in self.quaternions]
