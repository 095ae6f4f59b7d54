"""Dense derivatives of the dynamics, by the state and by the inertial parameters."""

from collections.abc import Mapping

import torch
from torch import Tensor

from torchrbd.algorithms import derivatives
from torchrbd.algorithms.regressor import inertial_parameters as parameters_of
from torchrbd.algorithms.regressor import regressor as regressor_of
from torchrbd.api.binding import simple_operation
from torchrbd.api.evaluate import Array, check_model, evaluate, evaluate_all
from torchrbd.api.frames import wrench_inputs, wrench_operation
from torchrbd.api.robot_checks import check_invertible
from torchrbd.compiler.signature import Signature
from torchrbd.compiler.tracing.symbolic import active_recording
from torchrbd.model.constants import INERTIAL_PARAMETERS
from torchrbd.model.model import Device, Model

_rnea_derivatives = wrench_operation(derivatives.rnea_derivatives, "a")
_aba_derivatives = wrench_operation(derivatives.aba_derivatives, "tau", check_invertible)
_regressor = simple_operation("regressor", regressor_of, "v", "a")


def rnea_derivatives(
    model: Model, q: Array, v: Array, a: Array, wrenches: Mapping[str, Array] | None = None
) -> tuple[Array, Array, Array]:
    """The derivatives of `rnea` by `q`, `v` and `a`, each `(..., nv, nv)` with a row per force.

    The first is along the tangent of `integrate`, while the convention's own `v` and `a` and the
    world-aligned `wrenches` stay fixed. The last is the mass matrix, with both triangles.
    """
    frames, external = wrench_inputs(wrenches)
    return evaluate_all(_rnea_derivatives, model, (frames,), {"q": q, "v": v, "a": a, **external})


def aba_derivatives(
    model: Model, q: Array, v: Array, tau: Array, wrenches: Mapping[str, Array] | None = None
) -> tuple[Array, Array, Array]:
    """The derivatives of `aba` by `q`, `v` and `tau`, each `(..., nv, nv)`.

    The first is along the tangent of `integrate`, while the convention's own `v` and `tau` and
    the world-aligned `wrenches` stay fixed. The last is the inverse of the mass matrix.
    """
    frames, external = wrench_inputs(wrenches)
    inputs = {"q": q, "v": v, "tau": tau, **external}
    return evaluate_all(_aba_derivatives, model, (frames,), inputs)


def regressor(model: Model, q: Array, v: Array, a: Array, *, out: Array | None = None) -> Array:
    """The matrix `Y (..., nv, 10 links)` with `rnea = Y @ inertial_parameters + armature * a`.

    Every link of `model.link_names` has ten columns; those of a link welded to the world are zero.
    """
    return evaluate(_regressor, model, (), {"q": q, "v": v, "a": a}, out)


def inertial_parameters(
    model: Model, *, dtype: torch.dtype | None = None, device: Device = None
) -> Tensor:
    """The vector `(..., 10 links)` that `regressor` multiplies, from `mass`, `com` and `inertia`.

    Each link has `m, m cx, m cy, m cz, Ixx, Ixy, Iyy, Ixz, Iyz, Izz`, as in Pinocchio. The inertia
    is about the link's origin, in its axes. The leading dimensions are those of replaced
    parameters, as are the default dtype and device; otherwise it is float64 on the CPU.
    """
    check_model(model)
    values = {name: getattr(model, name) for name in INERTIAL_PARAMETERS}
    if active_recording():  # `fuse` watches only those of a model's tensors that its function names
        own = model._constants.parameters
        values |= {k: torch.tensor(own[k]) for k in values if k not in model._replaced}
    like = next((x for name, x in values.items() if name in model._replaced), values["mass"])
    dtype = dtype or (like.dtype if like.is_floating_point() else torch.float64)
    device = like.device if device is None else device
    mass, com, inertia = (x.to(device=device, dtype=dtype) for x in values.values())
    shapes = [model._constants.shapes[name] for name in values]
    Signature(INERTIAL_PARAMETERS, shapes).check([mass, com, inertia])
    return parameters_of(mass[..., None, None], com[..., None], inertia[..., None]).flatten(-3)
