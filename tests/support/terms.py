"""Pinocchio's answers for the terms of the dynamics and for contacts, in a model's coordinates."""

import re
from functools import cache
from xml.etree import ElementTree

import numpy as np
import pinocchio as pin
import pytest
import torch

import torchrbd as rbd

from .motion import MIXED, MotionOracle, with_ball
from .robots import BRANCHED, CONVENTIONS, GEARED, load_in

_TREES = {"branched": BRANCHED, "geared": GEARED, "mixed": MIXED, "replaced": BRANCHED}
_FUSED = dict(zip(["ball", "replaced", "mixed", "geared"], CONVENTIONS, strict=True))

# Kernels cost time to compile, so the fused backend meets each robot and each convention once.
every_case = pytest.mark.parametrize(
    ("kind", "convention", "backend"),
    [(kind, convention, "torch") for kind in [*_TREES, "ball"] for convention in CONVENTIONS]
    + [(kind, convention, "fused") for kind, convention in _FUSED.items()],
    indirect=["backend"],
)


@cache
def case(kind, convention):
    """A small model and its oracle. Only `"mixed"` and `"ball"` have a fixed base."""
    if kind == "ball":
        model, oracle = with_ball(convention)
        for k in (1, 2, 3):
            parts = (x[k].numpy() for x in (model.com, model.inertia))
            oracle.pin.inertias[k] = pin.Inertia(model.mass[k].item(), *parts)
        return model, TermsOracle(model, oracle)
    urdf, floating = _TREES[kind], kind != "mixed"
    model = load_in(convention, urdf, floating_base=floating or None)
    if kind == "replaced":
        urdf = _rebuilt(urdf)
        other = load_in(convention, urdf, floating_base=True)
        model = model.replace(
            **{name: getattr(other, name) for name in ("mass", "com", "inertia", "origin")},
            armature=np.linspace(0.1, 0.5, model.nv),
            gravity=[1.0, -2.0, -7.0],
        )
    return model, oracle_for(urdf, model, floating)


def _rebuilt(urdf):
    """The same joints, with other placements and inertias."""

    def scaled(match):
        return f'{match[1]}"{" ".join(str(0.8 * float(x)) for x in match[2].split())}"'

    return re.sub(r'(origin xyz=|rpy=|mass value=|i[xyz]{2}=)"([^"]*)"', scaled, urdf)


def oracle_for(urdf, model, add_base):
    free = load_in(model.convention, urdf, floating_base=add_base or None, mimic=False)
    joints = ElementTree.fromstring(urdf).findall("joint")
    mimics = {j.get("name"): m.attrib for j in joints if (m := j.find("mimic")) is not None}
    return TermsOracle(model, MotionOracle(urdf, free, add_base, mimic=False), mimics)


class TermsOracle:
    """Most of Pinocchio refuses mimic joints, so they are set free there and coupled here."""

    over = MotionOracle.over

    def __init__(self, model, free, mimics=()):
        self.model, self.free, self.pin = model, free, free.pin
        self.pin.gravity.linear = model.gravity.numpy()
        self.armature = np.diag(model.armature.numpy())
        names = [self.pin.names[joint.id] for joint in free.joints]
        own = [k for k, name in enumerate(names) if name not in mimics]

        def gearing(widths):
            starts = np.cumsum([0, *widths])
            matrix, offset = np.eye(starts[-1]), np.zeros(starts[-1])
            for name in mimics:
                row, leader = (starts[names.index(x)] for x in (name, mimics[name]["joint"]))
                matrix[row, leader] = float(mimics[name].get("multiplier", 1))
                offset[row] = float(mimics[name].get("offset", 0))
            return matrix[:, [i for k in own for i in range(starts[k], starts[k + 1])]], offset

        self._q_gear, self._q_offset = gearing(free.q_widths)
        self._gear, _ = gearing([joint.nv for joint in free.joints])

    def _free(self, q, *rates):
        return self._q_gear @ q + self._q_offset, *(self._gear @ x for x in rates)

    def _run(self, function, q, *rates):
        """Pinocchio's function of `q`, or of `q` and `v`, or of all three, on fresh data."""
        state = self.free.state(*self._free(q, *(rates or [np.zeros(self.model.nv)])))
        return np.array(function(self.pin, self.pin.createData(), *state[: 1 + len(rates)]))

    def _tangent(self, q):
        return self.free.tangent(*self._free(q)) @ self._gear

    def crba(self, q):
        return self._gear.T @ self.free.crba(*self._free(q)) @ self._gear + self.armature

    def rnea(self, q, v, a, *wrenches, frames=()):
        tau = self.free.rnea(*self._free(q, v, a), *wrenches, frames=frames)
        return self._gear.T @ tau + self.armature @ a

    def aba(self, q, v, tau, *wrenches, frames=()):
        return np.linalg.solve(self.crba(q), tau - self.rnea(q, v, 0 * v, *wrenches, frames=frames))

    def jacobian(self, q, frames, reference="world_aligned"):
        return np.array(self.free.jacobian(*self._free(q), frames, reference)) @ self._gear

    def drift(self, q, v, frames):
        return np.array(
            self.free.frame_acceleration(*self._free(q, v, 0 * v), frames, "world_aligned")
        )

    def bias_forces(self, q, v):
        return self.rnea(q, v, 0 * v)

    def gravity_torque(self, q):
        return self._tangent(q).T @ self._run(pin.computeGeneralizedGravity, q)

    def mass_matrix_inverse(self, q):
        return np.linalg.inv(self.crba(q))

    def coriolis_matrix(self, q, v):
        """`Tᵀ (C T + M Ṫ)`."""
        turn, turning = self._tangent(q), np.zeros((self.pin.nv, self.pin.nv))
        for i in (joint.idx_v for joint in self.free.joints if joint.nv == 6):
            for part in {"pinocchio": (), "mujoco": (0,)}.get(self.model.convention, (0, 3)):
                block = slice(i + part, i + part + 3)
                turning[block, block] = -pin.skew((turn @ v)[i + 3 : i + 6])
        coriolis = self._run(pin.computeCoriolisMatrix, q, v)
        return turn.T @ (coriolis + self._run(pin.crba, q) @ turning) @ turn

    def kinetic_energy(self, q, v):
        return self._run(pin.computeKineticEnergy, q, v) + v @ self.armature @ v / 2

    def potential_energy(self, q):
        return self._run(pin.computePotentialEnergy, q)

    def center_of_mass(self, q):
        return self._run(pin.centerOfMass, q)

    def com_jacobian(self, q):
        return self._run(pin.jacobianCenterOfMass, q) @ self._tangent(q)

    def centroidal_map(self, q):
        return self._run(pin.computeCentroidalMap, q) @ self._tangent(q)

    def centroidal_momentum(self, q, v):
        return self._run(pin.computeCentroidalMomentum, q, v)

    def regressor(self, q, v, a):
        """Pinocchio's regressor of each link's frame, projected by that frame's Jacobian."""
        links, data = self.model.link_names, self.pin.createData()
        pin.rnea(self.pin, data, *self.free.state(*self._free(q, v, a)))
        blocks = [
            jacobian.T @ pin.frameBodyRegressor(self.pin, data, self.free.frame(link))
            for link, jacobian in zip(links, self.jacobian(q, links, "local"), strict=True)
        ]
        return np.hstack(blocks)

    def derivatives(self, q, v, x, *wrenches, of, frames=()):
        """Eighth-order central differences of `"rnea"` or `"aba"`, good to about 1e-12."""
        step, weights = 0.01, np.array([4 / 5, -1 / 5, 4 / 105, -1 / 280])
        multiples = np.array([1, 2, 3, 4, -1, -2, -3, -4])
        moves = step * multiples[:, None, None] * np.eye(len(v))
        with rbd.backend("torch"):
            moved = rbd.integrate(self.model, q, moves)
        results = []
        for state in ((moved, v, x), (q, v + moves, x), (q, v, x + moves)):
            rows = [
                np.broadcast_to(y, (*moves.shape[:2], y.shape[-1])) for y in (*state, *wrenches)
            ]
            values = self.over(of, *(torch.tensor(y).flatten(0, 1) for y in rows), frames=frames)
            results.append(np.tensordot(np.r_[weights, -weights], values.reshape(moves.shape), 1).T)
        return np.array(results) / step

    def held(self, q, free, wanted, active, frames, widths):
        """Solve the contacts' equations with least norm: the motion, then the flat wrenches."""
        rows = np.concatenate(
            [(np.arange(6) < n) & bool(on) for n, on in zip(widths, active, strict=True)]
        )
        jacobian = np.vstack(self.jacobian(q, frames))[rows]
        response = np.linalg.solve(self.crba(q), jacobian.T)
        forces = np.zeros(len(rows))
        gap = wanted.ravel()[rows] - jacobian @ free
        forces[rows] = np.linalg.pinv(jacobian @ response, rcond=1e-12) @ gap
        return np.r_[free + response @ forces[rows], forces]
