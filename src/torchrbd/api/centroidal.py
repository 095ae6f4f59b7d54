"""The centre of mass, and momentum about it. Links welded to the world are left out."""

from torchrbd.algorithms import centroidal
from torchrbd.api.binding import Binding, operation
from torchrbd.api.evaluate import Array, evaluate
from torchrbd.errors import SingularModelError
from torchrbd.model.constants import ModelConstants
from torchrbd.model.model import Model


def center_of_mass(model: Model, q: Array, *, out: Array | None = None) -> Array:
    """The centre of mass `(..., 3)` of the links that move, in the world, in m."""
    return evaluate(_center_of_mass, model, (), {"q": q}, out)


@operation
def _center_of_mass(constants: ModelConstants) -> Binding:
    return Binding({}, centroidal.center_of_mass, _check_mass)


def com_jacobian(model: Model, q: Array, *, out: Array | None = None) -> Array:
    """The matrix `(..., 3, nv)` from `v` to the velocity of `center_of_mass`, in world axes."""
    return evaluate(_com_jacobian, model, (), {"q": q}, out)


@operation
def _com_jacobian(constants: ModelConstants) -> Binding:
    return Binding({}, centroidal.com_jacobian, _check_mass)


def centroidal_map(model: Model, q: Array, *, out: Array | None = None) -> Array:
    """The matrix `(..., 6, nv)` that maps `v` to `centroidal_momentum`, at `q (..., nq)`."""
    return evaluate(_centroidal_map, model, (), {"q": q}, out)


@operation
def _centroidal_map(constants: ModelConstants) -> Binding:
    return Binding({}, centroidal.centroidal_map, _check_mass)


def centroidal_momentum(model: Model, q: Array, v: Array, *, out: Array | None = None) -> Array:
    """Linear momentum in N s, then angular momentum about the centre of mass in N m s.

    The result is `(..., 6)` in world axes, for `q (..., nq)` and `v (..., nv)`. Armature adds
    nothing to it.
    """
    return evaluate(_centroidal_momentum, model, (), {"q": q, "v": v}, out)


@operation
def _centroidal_momentum(constants: ModelConstants) -> Binding:
    return Binding({"v": (constants.nv,)}, centroidal.centroidal_momentum, _check_mass)


def _check_mass(constants: ModelConstants, replaced: tuple[str, ...]) -> None:
    masses = constants.folded["inertias"][0]
    if not constants.nv or not (masses.any() or "mass" in replaced):
        raise SingularModelError(
            "There is no centre of mass, since no link that moves has mass. Links welded to the "
            "world do not count; floating_base=True sets them free."
        )
