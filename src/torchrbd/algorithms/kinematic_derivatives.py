"""Dense derivatives of kinematics, by differentiating the algorithms themselves.

A derivative by a configuration is along the tangent of `integrate`.
"""

from collections.abc import Callable

from torch import Tensor

from torchrbd.algorithms.centroidal import centroidal_momentum, centroidal_momentum_rate
from torchrbd.algorithms.configuration import difference, integrate
from torchrbd.algorithms.frame_motion import frame_acceleration, frame_velocity
from torchrbd.algorithms.kinematics_cache import KinematicsCache
from torchrbd.control import Tensors, control_for
from torchrbd.spatial.algebra import join


def integrate_derivatives(data: KinematicsCache, v: Tensor) -> Tensors:
    """Those `(nv, nv, B)` of `integrate` by `q` and by `v`."""
    end = integrate(data, data.q, v)
    return _by_steps(data, lambda q, e: difference(data, end, integrate(data, q, v + e)))


def difference_derivatives(data: KinematicsCache, end: Tensor) -> Tensors:
    """Those `(nv, nv, B)` of `difference` by its start and by its `end`."""
    return _by_steps(data, lambda q, e: difference(data, q, integrate(data, end, e)))


def frame_derivatives(
    data: KinematicsCache,
    v: Tensor,
    a: Tensor,
    frames: tuple[int, ...],
    reference: str,
    classical: bool,
) -> Tensors:
    """Each `(frames, 6, nv, B)`: the velocity's by `q`, and the acceleration's by `q` and `v`."""

    def motion(q: Tensor, e: Tensor) -> Tensor:
        moved = KinematicsCache(data.model, q)
        velocity = frame_velocity(moved, v + e, frames, reference)
        acceleration = frame_acceleration(moved, v + e, a, frames, reference, classical)
        return join([velocity, acceleration], 0).flatten(0, 1)

    by_q, by_v = (x.unflatten(0, (2, len(frames), 6)) for x in _by_steps(data, motion))
    return by_q[0], by_q[1], by_v[1]


def centroidal_derivatives(data: KinematicsCache, v: Tensor, a: Tensor) -> Tensors:
    """Each `(6, nv, B)`: the momentum's by `q`, and its rate's by `q` and `v`."""

    def momentum(q: Tensor, e: Tensor) -> Tensor:
        moved = KinematicsCache(data.model, q)
        return join(
            [centroidal_momentum(moved, v + e), centroidal_momentum_rate(moved, v + e, a)], 0
        )

    by_q, by_v = _by_steps(data, momentum)
    return by_q[:6], by_q[6:], by_v[6:]


def _by_steps(data: KinematicsCache, function: Callable[[Tensor, Tensor], Tensor]) -> Tensors:
    """The Jacobians of `function(integrate(q, d), e)` by `d` and by `e`, where both are zero."""
    nv = data.model.constants.nv
    if not nv:
        return (data.tables.zeros(len(function(data.q, data.tables.zeros(0))), 0),) * 2

    def stepped(steps: Tensor) -> Tensor:
        return function(integrate(data, data.q, steps[:nv]), steps[nv:])

    matrix = control_for(data.q).linearise(stepped, data.tables.zeros(2 * nv))[1]
    return matrix[:, :nv], matrix[:, nv:]
