"""The centre of mass, and momentum about it. Links welded to the world are left out."""

from torchrbd.algorithms import centroidal
from torchrbd.api.binding import simple_operation
from torchrbd.api.evaluate import Array, evaluate
from torchrbd.api.robot_checks import check_mass
from torchrbd.model.model import Model


def center_of_mass(model: Model, q: Array, *, out: Array | None = None) -> Array:
    """The centre of mass `(..., 3)` of the links that move, in the world, in m."""
    return evaluate(_center_of_mass, model, (), {"q": q}, out)


def com_jacobian(model: Model, q: Array, *, out: Array | None = None) -> Array:
    """The matrix `(..., 3, nv)` from `v` to the velocity of `center_of_mass`, in world axes."""
    return evaluate(_com_jacobian, model, (), {"q": q}, out)


def centroidal_map(model: Model, q: Array, *, out: Array | None = None) -> Array:
    """The matrix `(..., 6, nv)` that maps `v` to `centroidal_momentum`, at `q (..., nq)`."""
    return evaluate(_centroidal_map, model, (), {"q": q}, out)


def centroidal_momentum(model: Model, q: Array, v: Array, *, out: Array | None = None) -> Array:
    """Linear momentum in N s, then angular momentum about the centre of mass in N m s.

    The result is `(..., 6)` in world axes, for `q (..., nq)` and `v (..., nv)`. Armature adds
    nothing to it.
    """
    return evaluate(_centroidal_momentum, model, (), {"q": q, "v": v}, out)


def centroidal_momentum_rate(
    model: Model, q: Array, v: Array, a: Array, *, out: Array | None = None
) -> Array:
    """The time derivative `(..., 6)` of `centroidal_momentum`, in N and N m."""
    return evaluate(_centroidal_momentum_rate, model, (), {"q": q, "v": v, "a": a}, out)


_center_of_mass = simple_operation("center_of_mass", centroidal.center_of_mass, check=check_mass)
_com_jacobian = simple_operation("com_jacobian", centroidal.com_jacobian, check=check_mass)
_centroidal_map = simple_operation("centroidal_map", centroidal.centroidal_map, check=check_mass)
_centroidal_momentum_rate = simple_operation(
    "centroidal_momentum_rate", centroidal.centroidal_momentum_rate, "v", "a", check=check_mass
)
_centroidal_momentum = simple_operation(
    "centroidal_momentum", centroidal.centroidal_momentum, "v", check=check_mass
)
