"""Steps and differences between configurations, and between poses."""

from numbers import Real
from typing import Any

from torch import Tensor

from torchrbd.algorithms import configuration
from torchrbd.algorithms.jacobian import REFERENCES
from torchrbd.api.binding import Binding, operation, simple_operation
from torchrbd.api.evaluate import Array, evaluate, scalar_input
from torchrbd.errors import check_choice
from torchrbd.model.constants import ModelConstants
from torchrbd.model.description import Description, Link
from torchrbd.model.model import Model, model_of
from torchrbd.spatial.pose import Pose

# Programs belong to a robot, so those about poses alone belong to one without joints.
_NO_ROBOT = model_of(Description("no robot", (Link("world", -1),)))
_integrate = simple_operation(
    "integrate", lambda data, v: configuration.integrate(data, data.q, v), "v"
)


def integrate(model: Model, q: Array, v: Array, *, out: Array | None = None) -> Array:
    """The configuration `(..., nq)` after moving from `q` at `v (..., nv)` for unit time.

    `v` is in rad and m: for a time step, pass `v * dt`. A floating joint moves on SE(3) in the
    `"pinocchio"` convention and on R³×SO(3) in the others. Quaternions come back normalised; limits
    are not applied.
    """
    return evaluate(_integrate, model, (), {"q": q, "v": v}, out)


def difference(model: Model, q0: Array, q1: Array, *, out: Array | None = None) -> Array:
    """The velocity `(..., nv)` with which `integrate` goes from `q0` to `q1`, both `(..., nq)`.

    It is in rad and m, in the axes of the model's convention. Ball and floating joints turn the
    short way, by at most π. Other angles are not wrapped.
    """
    return evaluate(_difference, model, (), {"q0": q0, "q1": q1}, out)


@operation
def _difference(constants: ModelConstants) -> Binding:
    return Binding(
        {"q1": (constants.nq,)},
        lambda data, q1: configuration.difference(data, data.q, q1),
        first=("q0", (constants.nq,)),
    )


def interpolate(
    model: Model, q0: Array, q1: Array, t: Array | float, *, out: Array | None = None
) -> Array:
    """`integrate(model, q0, t * difference(model, q0, q1))`, as `(..., nq)`.

    `q0` and `q1` are `(..., nq)`. `t` is a number, or `(...)` with one value per sample. Outside 0
    to 1 it extrapolates.
    """
    fraction: Any = t
    if not isinstance(t, Tensor) and isinstance(t, Real):
        fraction = scalar_input(float(t), "q0", q0)
    return evaluate(_interpolate, model, (), {"q0": q0, "q1": q1, "t": fraction}, out)


@operation
def _interpolate(constants: ModelConstants) -> Binding:
    return Binding(
        {"q1": (constants.nq,), "t": ()},
        lambda data, q1, t: configuration.interpolate(data, data.q, q1, t),
        first=("q0", (constants.nq,)),
    )


def pose_error(
    pose: Array, target: Array, reference: str = "world_aligned", *, out: Array | None = None
) -> Array:
    """The velocity `(..., 6)` that takes `pose` to `target`, both `(..., 4, 4)`, in unit time.

    It is linear first, in m and rad, and goes with the Jacobian of the same `reference`.
    `"world_aligned"` gives the difference of the positions and the rotation vector, in world axes.
    `"local"` gives SE(3)'s `log(pose⁻¹ target)`, and `"world"` gives `log(target pose⁻¹)`.
    """
    return evaluate(_pose_error, _NO_ROBOT, (reference,), {"pose": pose, "target": target}, out)


@operation
def _pose_error(constants: ModelConstants, reference: str) -> Binding:
    check_choice("reference", reference, REFERENCES)
    return Binding(
        {"target": (4, 4)},
        lambda data, target: configuration.pose_error(
            Pose.from_matrix(data.q), Pose.from_matrix(target), reference
        ),
        first=("pose", (4, 4)),
    )
