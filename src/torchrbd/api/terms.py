"""The terms of the equation of motion `M a + C v + g = tau + passive`, and energies."""

from torchrbd.algorithms import centroidal, coriolis, crba, passive
from torchrbd.algorithms.rnea import rnea
from torchrbd.api.binding import simple_operation
from torchrbd.api.evaluate import Array, evaluate
from torchrbd.api.robot_checks import check_invertible
from torchrbd.model.model import Model

_bias_forces = simple_operation("bias_forces", lambda data, v: rnea(data, v, None), "v")
_gravity_torque = simple_operation(
    "gravity_torque", lambda data: rnea(data, data.tables.zeros(data.model.constants.nv), None)
)
_coriolis_matrix = simple_operation("coriolis_matrix", coriolis.coriolis_matrix, "v")
_mass_matrix_inverse = simple_operation(
    "mass_matrix_inverse", crba.mass_matrix_inverse, check=check_invertible
)
_passive_torque = simple_operation(
    "passive_torque", lambda data, v: passive.passive_torque(data.model, v), "v"
)
_kinetic_energy = simple_operation("kinetic_energy", centroidal.kinetic_energy, "v")
_potential_energy = simple_operation("potential_energy", centroidal.potential_energy)


def bias_forces(model: Model, q: Array, v: Array, *, out: Array | None = None) -> Array:
    """`C v + g` as `(..., nv)`, in N m and N: `rnea` at zero acceleration.

    `q` is `(..., nq)` and `v` is `(..., nv)`. Damping and friction are not included.
    """
    return evaluate(_bias_forces, model, (), {"q": q, "v": v}, out)


def gravity_torque(model: Model, q: Array, *, out: Array | None = None) -> Array:
    """The generalised forces `(..., nv)`, in N m and N, that hold the robot still at `q`."""
    return evaluate(_gravity_torque, model, (), {"q": q}, out)


def coriolis_matrix(model: Model, q: Array, v: Array, *, out: Array | None = None) -> Array:
    """`C` as `(..., nv, nv)`, in Pinocchio's factorisation, at `q (..., nq)` and `v (..., nv)`.

    In every convention, `C v` is `bias_forces` less `gravity_torque`, and `C + Cᵀ` is the rate of
    the mass matrix.
    """
    return evaluate(_coriolis_matrix, model, (), {"q": q, "v": v}, out)


def mass_matrix_inverse(model: Model, q: Array, *, out: Array | None = None) -> Array:
    """The inverse `(..., nv, nv)` of `crba` at `q (..., nq)`: both triangles, armature included."""
    return evaluate(_mass_matrix_inverse, model, (), {"q": q}, out)


def passive_torque(model: Model, q: Array, v: Array, *, out: Array | None = None) -> Array:
    """`-damping · v - friction · tanh(v / FRICTION_SPEED)` as `(..., nv)`, in N m and N.

    These forces oppose `v (..., nv)`: add them to the `tau` of `aba`, or subtract them from the
    result of `rnea`. They do not depend on `q (..., nq)`.
    """
    return evaluate(_passive_torque, model, (), {"q": q, "v": v}, out)


def kinetic_energy(model: Model, q: Array, v: Array, *, out: Array | None = None) -> Array:
    """`½ vᵀ M v` as `(...)`, in J, armature included. `q` is `(..., nq)` and `v` is `(..., nv)`."""
    return evaluate(_kinetic_energy, model, (), {"q": q, "v": v}, out)


def potential_energy(model: Model, q: Array, *, out: Array | None = None) -> Array:
    """The energy `(...)` of gravity at `q (..., nq)`, in J.

    It is zero with the centre of mass at the world's origin. Links welded to the world are left
    out.
    """
    return evaluate(_potential_energy, model, (), {"q": q}, out)
