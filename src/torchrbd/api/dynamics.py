"""Inverse dynamics, forward dynamics and the mass matrix."""

from collections.abc import Mapping

from torchrbd.algorithms.aba import aba as accelerations_of
from torchrbd.algorithms.crba import crba_entries
from torchrbd.algorithms.rnea import rnea as forces_of
from torchrbd.api.binding import simple_operation
from torchrbd.api.evaluate import Array, evaluate
from torchrbd.api.frames import wrench_inputs, wrench_operation
from torchrbd.api.robot_checks import check_invertible
from torchrbd.model.model import Model

_rnea = wrench_operation(forces_of, "a")
_aba = wrench_operation(accelerations_of, "tau", check_invertible)
_crba = simple_operation("crba", crba_entries)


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


def crba(model: Model, q: Array, *, out: Array | None = None) -> Array:
    """The mass matrix `(..., nv, nv)` at `q (..., nq)`: both triangles, armature included."""
    return evaluate(_crba, model, (), {"q": q}, out)
