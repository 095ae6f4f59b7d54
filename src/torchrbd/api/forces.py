"""Tendons, springs and actuators."""

from torchrbd.algorithms import actuators, springs
from torchrbd.algorithms.tendons import Tendons
from torchrbd.api.binding import Binding, operation, simple_operation
from torchrbd.api.evaluate import Array, evaluate
from torchrbd.api.robot_checks import check_modelled, needs
from torchrbd.model.constants import ModelConstants
from torchrbd.model.model import Model


def tendon_length(model: Model, q: Array, *, out: Array | None = None) -> Array:
    """The lengths `(..., tendons)` of `model.tendon_names` at `q (..., nq)`.

    That of a spatial tendon is in m. That of a fixed one is a weighted sum of joint positions.
    """
    return evaluate(_tendon_length, model, (), {"q": q}, out)


_tendon_length = simple_operation(
    "tendon_length", lambda data: Tendons(data).length, check=needs("tendon_length", "tendons")
)


def tendon_jacobian(model: Model, q: Array, *, out: Array | None = None) -> Array:
    """`(..., tendons, nv)`, which maps `v` to the rates of `tendon_length`: the moment arms."""
    return evaluate(_tendon_jacobian, model, (), {"q": q}, out)


_tendon_jacobian = simple_operation(
    "tendon_jacobian",
    lambda data: Tendons(data).jacobian.dense(),
    check=needs("tendon_jacobian", "tendons"),
)


def spring_torque(model: Model, q: Array, v: Array, *, out: Array | None = None) -> Array:
    """The forces of joint springs, of tendon springs and dampers, and of gravity compensation.

    They are `(..., nv)` in N m and N, at `q (..., nq)` and `v (..., nv)`: add them to the `tau` of
    `aba`. With the joints' damping, which is in `passive_torque`, they are MuJoCo's `qfrc_passive`.
    """
    return evaluate(_spring_torque, model, (), {"q": q, "v": v}, out)


def _check_springs(constants: ModelConstants, replaced: tuple[str, ...]) -> None:
    check_modelled(constants, "spring_torque", "springs")
    if "tendon_stiffness" in replaced or "tendon_damping" in replaced:
        check_modelled(constants, "spring_torque", "tendons")


_spring_torque = simple_operation("spring_torque", springs.spring_torque, "v", check=_check_springs)


def actuator_torque(
    model: Model, q: Array, v: Array, ctrl: Array, *, out: Array | None = None
) -> Array:
    """The generalised forces `(..., nv)` of the actuators, in N m and N: MuJoCo's `qfrc_actuator`.

    `ctrl (..., actuators)` is in the order of `model.actuator_names`. Controls and forces are
    clamped to the file's ranges. For a URDF, `ctrl` is each joint's torque, within its `effort`.
    """
    return evaluate(_actuator_torque, model, (), {"q": q, "v": v, "ctrl": ctrl}, out)


@operation
def _actuator_torque(constants: ModelConstants) -> Binding:
    check_modelled(constants, "actuator_torque", "actuators")
    return Binding(
        {"v": (constants.nv,), "ctrl": (len(constants.actuators),)}, actuators.actuator_torque
    )


def actuator_force(
    model: Model, q: Array, v: Array, ctrl: Array, *, out: Array | None = None
) -> Array:
    """Each actuator's own force `(..., actuators)`, before its gear: MuJoCo's `actuator_force`.

    The arguments are those of `actuator_torque`.
    """
    return evaluate(_actuator_force, model, (), {"q": q, "v": v, "ctrl": ctrl}, out)


@operation
def _actuator_force(constants: ModelConstants) -> Binding:
    check_modelled(constants, "actuator_force", "actuators")
    return Binding(
        {"v": (constants.nv,), "ctrl": (len(constants.actuators),)},
        lambda data, v, ctrl: actuators.Actuators(data, v).forces(ctrl),
    )
