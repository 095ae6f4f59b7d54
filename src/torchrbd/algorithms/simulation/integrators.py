"""MuJoCo's integrators: Euler, implicitfast and RK4.

The first two take the forces that fall with velocity, at the rate `C`, at the step's end. With the
solver's `a`, the velocity changes by `h (M + h C)⁻¹ M a`. For Euler, `C` is the joints' damping.
"""

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from torchrbd.algorithms.configuration import integrate, joint_layout
from torchrbd.algorithms.joints import with_rows
from torchrbd.algorithms.kinematics_cache import KinematicsCache
from torchrbd.algorithms.simulation.forward import Forward, Given
from torchrbd.algorithms.tendons import AxisJacobian, Tendons
from torchrbd.control import Tensors, control_for
from torchrbd.model.tree import Index, Tree, index, moved_by
from torchrbd.spatial.algebra import apply, cross, dot, identity, join
from torchrbd.spatial.factors import SymmetricFactor
from torchrbd.spatial.lie import RotationVector
from torchrbd.spatial.vectors import spatial

_DIVERGED = 1e10  # the bound on q, v and a at which MuJoCo gives up too
_RUNGE_KUTTA = np.array([[0, 1 / 6], [0.5, 1 / 3], [0.5, 1 / 3], [1, 1 / 6]])
"""Each stage's share of the step, and its weight."""


def advance(given: Given, steps: int, q: Tensor, v: Tensor, a: Tensor, lost: Tensor) -> Tensors:
    """The state after some `steps`. `lost (B,)` counts contacts that found no room.

    A sample that has diverged is NaN throughout.
    """
    step = _runge_kutta if given.scene.options.integrator == "RK4" else _semi_implicit

    def checked(state: Tensors) -> Tensors:
        *moving, more = step(given, *state[:3])
        every = join(moving, 0)
        is_sound = dot(every, every) < _DIVERGED**2
        return *(torch.where(is_sound, x, torch.nan) for x in moving), state[3] + more

    return control_for(q).repeat(steps, checked, (q, v, a, lost))


def _semi_implicit(given: Given, q: Tensor, v: Tensor, start: Tensor) -> Tensors:
    forward, options, h = (
        Forward(given, q, v, given.guess(start)),
        given.scene.options,
        given.scene.options.timestep,
    )
    data, a = forward.data, forward.a
    C = data.model.parameter("damping") * identity(len(v), v)
    if options.integrator == "implicitfast":
        C = C + _other_damping(forward)
    if options.integrator == "implicitfast" or (
        options.eulerdamp and data.may_be_nonzero("damping").any()
    ):
        factor = SymmetricFactor(forward.M + h * C)
        a = a - factor.solve(h * apply(C, a))
        if options.integrator == "implicitfast" and len(data.tree.table(_free_bodies)):
            a = _with_gyroscopic_forces(forward, factor, a, h)
    v = v + h * a
    return integrate(data, q, h * v), v, forward.a, forward.detection.overflow


def _runge_kutta(given: Given, q: Tensor, v: Tensor, start: Tensor) -> Tensors:
    """It integrates the step away from `q`, which keeps rotations of fourth order (Munthe-Kaas)."""
    data, h = KinematicsCache(given.model, q), given.scene.options.timestep

    def stage(values: Tensors, rows: Tensors) -> Tensors:
        (rate, a, mean_rate, mean_a, lost), (share, weight) = values, rows[0]
        step = h * share * rate
        forward = Forward(given, integrate(data, q, step), v + h * share * a, a)
        rate = _rate_of(data, step, forward.v)
        means = mean_rate + weight * rate, mean_a + weight * forward.a
        return rate, forward.a, *means, lost + forward.detection.overflow

    first = v, start, *[data.tables.zeros(len(v))] * 2, data.tables.zeros()
    _, a, mean_rate, mean_a, lost = control_for(q).fold(
        stage, first, [data.tables.constant(_RUNGE_KUTTA)]
    )
    return integrate(data, q, h * mean_rate), v + h * mean_a, a, lost


def _rate_of(data: KinematicsCache, step: Tensor, v: Tensor) -> Tensor:
    """How fast a `step (nv, B)` grows while its end moves at `v`."""
    columns = np.concatenate([x[:, -3:].ravel() for x in data.tree.table(joint_layout)[1][1:]])
    if not len(columns):
        return v
    turns, spins = (data.tables.take(x, columns).unflatten(0, (-1, 3)) for x in (step, v))
    return with_rows(
        data.tables, v, columns, RotationVector(-turns).inverse_jacobian(spins).flatten(0, 1)
    )


def _other_damping(forward: Forward) -> Tensor:
    """`(nv, nv, B)`: that of actuators and tendons."""
    data, actuators = forward.data, forward.actuators
    C = _spread(data, actuators.jacobian, actuators.damping(forward.given.control))
    if data.may_be_nonzero("tendon_damping").any():
        C = C + _spread(data, Tendons(data).jacobian, data.model.parameter("tendon_damping"))
    return C


def _spread(data: KinematicsCache, J: AxisJacobian, damping: Tensor) -> Tensor:
    """`Jᵀ damping J`. A row that spans branches of the tree stays explicit, as in MuJoCo."""
    tables, tree, nv = data.tables, data.tree, data.tree.coordinates.nv
    carries, same = (
        tree.table(moved_by)[tree.axis_rows[J.axes]][:, J.axes],
        J.rows[:, None] == J.rows,
    )
    branching = J.rows[(same & ~(carries | carries.T)).any(1)]
    i, j = map(index, np.nonzero(same & ~np.isin(J.rows, branching)))
    terms = tables.take(damping, J.rows[i]) * tables.take(J.values, i) * tables.take(J.values, j)
    places = tree.axis_columns[J.axes[i]] * nv + tree.axis_columns[J.axes[j]]
    return torch.unflatten(tables.add_up(terms, places, nv * nv), 0, (nv, nv))


def _with_gyroscopic_forces(
    forward: Forward, factor: SymmetricFactor, a: Tensor, h: float
) -> Tensor:
    """`a`, with the bias forces of lone free bodies implicit too. They depend on the spin alone."""
    data, tables, rows = forward.data, forward.data.tables, forward.data.tree.table(_free_bodies)
    columns = data.tree.axis_columns[data.tree.first_axes[rows]][:, None] + np.arange(6)
    _, moment, inertia = tables.take_inertia(data.model.inertias, rows)

    def spins(x: Tensor) -> Tensor:
        return torch.unflatten(tables.take(x, columns[:, 3:].ravel(), -2), -2, (-1, 3))

    spin, units = spins(forward.v), identity(3, a)[:, None]
    force = cross(units, cross(spin, moment)) + cross(spin, cross(units, moment))
    torque = cross(units, apply(inertia, spin)) + cross(spin, apply(inertia, units))
    rates = spatial(apply(data.poses_at(rows).rotation, force), torque)
    responses = h * factor.solve(tables.add_up(rates.flatten(1, 2), columns.ravel(), len(a), 1))
    x, y, z = units + spins(responses)
    inverse = join([cross(y, z)[None], cross(z, x)[None], cross(x, y)[None]], 0)
    solution = dot(inverse, spins(a)) / dot(inverse[0], x)  # by Cramer's rule
    owners: NDArray[np.int64] = np.zeros(len(a), dtype=np.int64)
    owners[columns] = np.arange(len(rows))[:, None]
    return a - (responses * tables.take(solution, owners, 1)).sum(0)


def _free_bodies(tree: Tree) -> Index:
    is_root = tree.parents == tree.size
    return np.flatnonzero(
        (tree.widths == 6) & is_root & ~np.isin(np.arange(tree.size), tree.parents)
    )
