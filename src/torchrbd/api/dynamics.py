"""Inverse dynamics, forward dynamics and the mass matrix."""

from collections.abc import Mapping

from torchrbd.algorithms.aba import aba as accelerations_of
from torchrbd.algorithms.crba import crba_entries
from torchrbd.algorithms.rnea import rnea as forces_of
from torchrbd.api.binding import Binding, operation
from torchrbd.api.evaluate import Array, evaluate
from torchrbd.api.frames import wrench_binding, wrench_inputs
from torchrbd.api.operation_program import check_invertible
from torchrbd.model.constants import ModelConstants
from torchrbd.model.model import Model


def rnea(
    model: Model,
    q: Array,
    v: Array,
    a: Array,
    wrenches: Mapping[str, Array] | None = None,
    *,
    out: Array | None = None,
) -> Array:
    """Inverse dynamics: the generalised forces `(..., nv)`, in N m and N, that give `a`.

    `q` is `(..., nq)`, and `v` and `a` are `(..., nv)`. `wrenches` maps frame names to external
    `(force, torque)` pairs `(..., 6)`, in world axes at the frame's origin. Gravity and armature
    are included; damping and friction are not.
    """
    frames, external = wrench_inputs(wrenches)
    return evaluate(_rnea, model, (frames,), {"q": q, "v": v, "a": a, **external}, out)


@operation
def _rnea(constants: ModelConstants, frames: tuple[str, ...]) -> Binding:
    return wrench_binding(constants, frames, "a", forces_of)


def aba(
    model: Model,
    q: Array,
    v: Array,
    tau: Array,
    wrenches: Mapping[str, Array] | None = None,
    *,
    out: Array | None = None,
) -> Array:
    """Forward dynamics: the acceleration `(..., nv)` under `tau`. It inverts `rnea`.

    `q` is `(..., nq)`, and `v` and `tau` are `(..., nv)`. `wrenches` are as for `rnea`.
    """
    frames, external = wrench_inputs(wrenches)
    return evaluate(_aba, model, (frames,), {"q": q, "v": v, "tau": tau, **external}, out)


@operation
def _aba(constants: ModelConstants, frames: tuple[str, ...]) -> Binding:
    binding = wrench_binding(constants, frames, "tau", accelerations_of)
    return binding._replace(check=check_invertible)


def crba(model: Model, q: Array, *, out: Array | None = None) -> Array:
    """The mass matrix `(..., nv, nv)` at `q (..., nq)`: both triangles, armature included."""
    return evaluate(_crba, model, (), {"q": q}, out)


@operation
def _crba(constants: ModelConstants) -> Binding:
    return Binding({}, crba_entries)
