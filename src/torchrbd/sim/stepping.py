"""`sim.step`: one step of the faster and rougher of the two simulators."""

from typing import Any

import numpy as np
from torch import Tensor

from torchrbd.algorithms import stepping
from torchrbd.algorithms.kinematics_cache import KinematicsCache
from torchrbd.algorithms.passive import Spheres
from torchrbd.api import toolkit
from torchrbd.api.toolkit import Array, Binding, Model, ModelConstants
from torchrbd.errors import ArgumentTypeError
from torchrbd.sim.ground import MATERIAL, Ground, Scalar, checked_scalar, value_names
from torchrbd.spatial.algebra import join


def step(
    model: Model, q: Array, v: Array, tau: Array, dt: Scalar, ground: Ground | None = None
) -> tuple[Array, Array]:
    """`q (..., nq)` and `v (..., nv)` after `dt` seconds under the forces `tau (..., nv)`.

    Gravity, armature, joint damping, friction and position limits act, and so does `ground`.
    `tau`, in N m and N, is applied as it is, whatever the effort limits. `dt` is a number or a
    tensor `(...)`. All are in the model's convention.
    """
    if ground is not None and not isinstance(ground, Ground):
        raise ArgumentTypeError(f"ground must be a sim.Ground, not a {type(ground).__name__}.")
    frames = () if ground is None else ground._frames
    scalars = {"dt": checked_scalar("dt", dt), **(ground._values() if ground and frames else {})}
    inputs: dict[str, Any] = {"q": q, "v": v, "tau": tau}
    is_numpy = all(isinstance(x, np.ndarray) for x in inputs.values())
    like = toolkit.as_tensor("q", q)
    for name, value in scalars.items():
        if isinstance(value, Tensor):
            tensor = value.to(like.dtype) if value.dim() else value.to(like.device, like.dtype)
            inputs[name] = tensor.detach().numpy() if is_numpy else tensor
        else:
            inputs[name] = toolkit.scalar_input(value, "q", q)
    q, v = toolkit.evaluate_all(_sim_step, model, (frames,), inputs)
    return q, v


@toolkit.operation
def _sim_step(constants: ModelConstants, frames: tuple[str, ...]) -> Binding:
    ids, joint = toolkit.select_frames(constants, frames).ids, (constants.nv,)

    def compute(
        data: KinematicsCache, v: Tensor, tau: Tensor, dt: Tensor, *ground: Tensor
    ) -> tuple[Tensor, Tensor]:
        material, radii = ground[: len(MATERIAL)], ground[len(MATERIAL) :]
        spheres = Spheres(ids, join([x[None] for x in radii], 0), *material) if frames else None
        return stepping.step(data, v, tau, dt, spheres)

    scalars = dict.fromkeys(["dt", *(value_names(frames) if frames else ())], ())
    return Binding({"v": joint, "tau": joint, **scalars}, compute, toolkit.check_invertible)
