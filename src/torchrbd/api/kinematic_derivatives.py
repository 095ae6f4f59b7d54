"""Dense derivatives of steps, of frames' motion and of momentum.

Each derivative by a configuration is along the tangent of `integrate`.
"""

from torch import Tensor

from torchrbd.algorithms import kinematic_derivatives as algorithms
from torchrbd.algorithms.kinematics_cache import KinematicsCache
from torchrbd.api.binding import Binding, operation, simple_operation
from torchrbd.api.evaluate import Array, evaluate_all
from torchrbd.api.frame_motion import is_classical
from torchrbd.api.frames import Frames, frame_option, select_frames
from torchrbd.api.robot_checks import check_mass
from torchrbd.model.constants import ModelConstants
from torchrbd.model.model import Model

_integrate = simple_operation("integrate_derivatives", algorithms.integrate_derivatives, "v")
_centroidal = simple_operation(
    "centroidal_derivatives", algorithms.centroidal_derivatives, "v", "a", check=check_mass
)


def integrate_derivatives(model: Model, q: Array, v: Array) -> tuple[Array, Array]:
    """The derivatives of `integrate` by `q` and by `v`, each `(..., nv, nv)`.

    A change of a configuration, the result's too, is the velocity that `integrate` would take.
    """
    return evaluate_all(_integrate, model, (), {"q": q, "v": v})


def difference_derivatives(model: Model, q0: Array, q1: Array) -> tuple[Array, Array]:
    """The derivatives of `difference` by `q0` and by `q1`, each `(..., nv, nv)`."""
    return evaluate_all(_difference_derivatives, model, (), {"q0": q0, "q1": q1})


@operation
def _difference_derivatives(constants: ModelConstants) -> Binding:
    shape = (constants.nq,)
    return Binding({"q1": shape}, algorithms.difference_derivatives, first=("q0", shape))


def frame_derivatives(
    model: Model,
    q: Array,
    v: Array,
    a: Array,
    frames: Frames,
    reference: str = "world_aligned",
    *,
    spatial: bool = False,
) -> tuple[Array, Array, Array]:
    """The derivatives of `frame_velocity` by `q`, and of `frame_acceleration` by `q` and by `v`.

    Each is `(..., 6, nv)` for one name, else `(..., frames, 6, nv)`. The first by `v` and the
    second by `a` are the `jacobian`.
    """
    options = (frame_option(frames), reference, is_classical(spatial))
    return evaluate_all(_frame_derivatives, model, options, {"q": q, "v": v, "a": a})


@operation
def _frame_derivatives(
    constants: ModelConstants, frames: Frames, reference: str, classical: bool
) -> Binding:
    chosen = select_frames(constants, frames, reference)

    def compute(data: KinematicsCache, v: Tensor, a: Tensor) -> list[Tensor]:
        found = algorithms.frame_derivatives(data, v, a, chosen.ids, reference, classical)
        return [chosen.shaped(x) for x in found]

    return Binding(dict.fromkeys("va", (constants.nv,)), compute)


def centroidal_derivatives(
    model: Model, q: Array, v: Array, a: Array
) -> tuple[Array, Array, Array]:
    """The derivatives of `centroidal_momentum` by `q`, and of its rate by `q` and by `v`.

    Each is `(..., 6, nv)`. The first by `v` and the second by `a` are the `centroidal_map`.
    """
    return evaluate_all(_centroidal, model, (), {"q": q, "v": v, "a": a})
