"""Each field of `Data` as a function of the call that last wrote it. Results are fresh arrays."""

from collections.abc import Callable
from typing import Any, NamedTuple

from torch import Tensor

from torchrbd.algorithms.frame_motion import world_axes
from torchrbd.algorithms.kinematics_cache import KinematicsCache
from torchrbd.api import centroidal, derivatives, dynamics, kinematics, terms, toolkit
from torchrbd.api.kinematic_derivatives import centroidal_derivatives
from torchrbd.compat.pinocchio import state, subtrees
from torchrbd.compat.pinocchio.arrays import Values, cloned, hat, joined, stacked, transposed
from torchrbd.compat.pinocchio.inertia import Inertia
from torchrbd.compat.pinocchio.state import State, planar_inverse
from torchrbd.compat.pinocchio.vectors import Force
from torchrbd.spatial.algebra import transpose


@toolkit.operation
def _joint_columns(
    constants: toolkit.ModelConstants, axes: tuple[tuple[str, int], ...], rates: bool
) -> toolkit.Binding:
    """Some `axes` in the world, `(6, axes)`. Each is a joint's name, and a number among its own."""
    tree = constants.tree
    rows = {body.joint.name: row for row, body in enumerate(tree.bodies)}
    order = toolkit.index(tree.axes_of(rows[name])[axis] for name, axis in axes)

    def compute(data: KinematicsCache, *v: Tensor) -> Tensor:
        if not len(order):
            return data.tables.zeros(6, 0)
        return transpose(data.tables.take(world_axes(data, *v), order))

    return toolkit.Binding({"v": (constants.nv,)} if rates else {}, compute)


def joint_columns(s: State) -> Values:
    return toolkit.evaluate(_joint_columns, s.placed, (s.layout.robot_axes, False), {"q": s.q})


def _column_rates(s: State) -> Values:
    return toolkit.evaluate(
        _joint_columns, s.placed, (s.layout.robot_axes, True), {"q": s.q, "v": s.v}
    )


def _turning_of_forces(s: State) -> Values:
    """What `Σ Jᵀ f` gains by `q`, `(..., nv, nv)`, because `fext` turns with the joints."""
    forces = s.wrenches or {}
    matrices, wrenches = (
        kinematics.jacobian(s.placed, s.q, list(forces)),
        stacked(forces.values(), 1),
    )
    turns = joined([hat(wrenches[..., :3]), hat(wrenches[..., 3:])], -2)
    return -(transposed(matrices) @ turns @ matrices[..., 3:, :]).sum(-3)


def rnea_derivatives(s: State) -> list[Values]:
    by_q, by_v, mass = derivatives.rnea_derivatives(s.robot, s.q, s.v, s.a, s.wrenches)
    by_q = by_q - _turning_of_forces(s) if s.wrenches else by_q
    return [s.layout.selected(x, -1, -2) for x in (by_q, by_v, mass)]


def aba_derivatives(s: State) -> list[Values]:
    if s.layout.is_planar:
        inverse = s.once(planar_inverse)
        return [*(-inverse @ x for x in s.once(rnea_derivatives)[:2]), inverse]
    by_q, by_v, inverse = derivatives.aba_derivatives(s.robot, s.q, s.v, s.tau, s.wrenches)
    return [by_q + inverse @ _turning_of_forces(s) if s.wrenches else by_q, by_v, inverse]


def _inverse_mass(s: State) -> Values:
    return (
        cloned(s.once(planar_inverse))
        if s.layout.is_planar
        else terms.mass_matrix_inverse(s.robot, s.q)
    )


def _centroidal_map_rate(s: State) -> Values:
    momentum_by_q, _, rate_by_v = centroidal_derivatives(s.robot, s.q, s.v, s.a)
    return rate_by_v - momentum_by_q


def _torque_regressor(s: State) -> Values:
    columns = [10 * link + k for link in s.layout.bodies[1:] for k in range(10)]
    return s.layout.selected(derivatives.regressor(s.placed, s.q, s.v, s.a)[..., columns], -2)


def _static_regressor(s: State) -> Values:
    poses = s.once(state.poses)[..., 1:, :3, :]
    matrix = joined(
        [poses[..., j, :, [3, 0, 1, 2][k], None] for j in range(poses.shape[-3]) for k in range(4)],
        -1,
    )
    return matrix / subtrees.masses(s)[..., :1, None]


class Field(NamedTuple):
    """How to `compute` a field, and its `shape` before that, in which a name stands for a size.

    The result has torchrbd's entries of `v` along `dims`, and is the array of a `kind` of value.
    """

    shape: tuple[Any, ...]
    compute: Callable[[State], Values] | None
    dims: tuple[int, ...] = ()
    kind: Any = None


def _vector(compute: Callable[[State], Values]) -> Field:
    return Field(("nv",), compute, (-1,))


def _matrix(compute: Callable[[State], Values]) -> Field:
    return Field(("nv", "nv"), compute, (-1, -2))


def _derivative(of: Callable[[State], list[Values]], place: int) -> Field:
    return Field(("nv", "nv"), lambda s: cloned(s.once(of)[place]))


FIELDS = {
    "tau": _vector(lambda s: dynamics.rnea(s.robot, s.q, s.v, s.a, s.wrenches)),
    "ddq": _vector(lambda s: cloned(s.a)),
    "nle": _vector(lambda s: terms.bias_forces(s.robot, s.q, s.v)),
    "g": _vector(lambda s: terms.gravity_torque(s.robot, s.q)),
    "M": _matrix(lambda s: dynamics.crba(s.robot, s.q)),
    "C": _matrix(lambda s: terms.coriolis_matrix(s.robot, s.q, s.v)),
    "Minv": Field(("nv", "nv"), _inverse_mass),
    "dtau_dq": _derivative(rnea_derivatives, 0),
    "dtau_dv": _derivative(rnea_derivatives, 1),
    "ddq_dq": _derivative(aba_derivatives, 0),
    "ddq_dv": _derivative(aba_derivatives, 1),
    "J": Field((6, "nv"), joint_columns),
    "dJ": Field((6, "nv"), _column_rates),
    "Jcom": Field((3, "nv"), lambda s: centroidal.com_jacobian(s.robot, s.q), (-1,)),
    "Ag": Field((6, "nv"), lambda s: centroidal.centroidal_map(s.robot, s.q), (-1,)),
    "dAg": Field((6, "nv"), _centroidal_map_rate, (-1,)),
    "hg": Field((6,), lambda s: centroidal.centroidal_momentum(s.robot, s.q, s.v), kind=Force),
    "dhg": Field(
        (6,), lambda s: centroidal.centroidal_momentum_rate(s.robot, s.q, s.v, s.a), kind=Force
    ),
    "Ig": Field((13,), lambda s: subtrees.centroidal_inertia(s)._array, kind=Inertia),
    "kinetic_energy": Field((), lambda s: terms.kinetic_energy(s.robot, s.q, s.v)),
    "potential_energy": Field((), lambda s: terms.potential_energy(s.robot, s.q)),
    "mechanical_energy": Field(
        (), lambda s: terms.kinetic_energy(s.robot, s.q, s.v) + terms.potential_energy(s.robot, s.q)
    ),
    "jointTorqueRegressor": Field(("nv", "parameters"), _torque_regressor),
    "staticRegressor": Field((3, "moments"), _static_regressor),
    "dq_after": Field(("nv",), None),
    "lambda_c": Field((0,), None),
    "impulse_c": Field((0,), None),
}
"""The fields that are one array each. Those with no `compute` are set by the call itself."""
