"""bard's functions. Its `"world"` is Pinocchio's: world axes, at the world's origin."""

import torch
from torch import Tensor

from torchrbd.api import dynamics, frame_motion, kinematics
from torchrbd.api.toolkit import Model as Robot
from torchrbd.compat.bard.data import Data
from torchrbd.compat.bard.model import Model
from torchrbd.errors import ArgumentError


def create_data(model: Model, max_batch_size: int = 1024) -> Data:
    """An empty state. Nothing is allocated, but larger batches are refused, as in bard."""
    return model.create_data(max_batch_size)


def update_kinematics(model: Model, data: Data, q: Tensor, qd: Tensor | None = None) -> Data:
    """Keep copies of `q (B, nq)` and `qd (B, nv)` for the calls that follow."""
    position = _configuration(model, data, q)
    velocity = None if qd is None else _rows(model, "qd", qd, model.nv).clone()
    if velocity is not None and len(velocity) not in (1, len(position)):
        raise ArgumentError(f"q has {len(position)} rows, but qd has {len(velocity)}.")
    data._q, data._v = position, velocity
    return data


def forward_kinematics(
    model: Model, data: Data, frame_id: int, *, q: Tensor | None = None
) -> Tensor:
    """A frame's pose `(B, 4, 4)` in the world. A given `q` is used without changing `data`."""
    position = data._position() if q is None else _configuration(model, data, q)
    return kinematics.forward_kinematics(model._robot, position, model._link(frame_id))


def jacobian(
    model: Model,
    data: Data,
    frame_id: int,
    *,
    q: Tensor | None = None,
    reference_frame: str = "world",
    return_pose: bool = False,
) -> Tensor | tuple[Tensor, Tensor]:
    """A frame's Jacobian `(B, 6, nv)`, linear rows first, and on request its pose as well."""
    position = data._position() if q is None else _configuration(model, data, q)
    link = model._link(frame_id)
    matrix = kinematics.jacobian(model._robot, position, link, _reference(reference_frame))
    if return_pose:
        return matrix, kinematics.forward_kinematics(model._robot, position, link)
    return matrix


def rnea(model: Model, data: Data, qdd: Tensor, *, gravity: Tensor | None = None) -> Tensor:
    """The generalised forces `(B, nv)`, in N m and N, that give `qdd (B, nv)`.

    `gravity` is `(3,)` or `(B, 3)`, in world axes, in m/s².
    """
    v, a = data._velocity(), model.ensure_tensor(qdd)
    return dynamics.rnea(_under(model, gravity), data._position(), v, a)


def aba(model: Model, data: Data, tau: Tensor, *, gravity: Tensor | None = None) -> Tensor:
    """The acceleration `(B, nv)` under `tau (B, nv)`. `gravity` is as for `rnea`."""
    v, forces = data._velocity(), model.ensure_tensor(tau)
    return dynamics.aba(_under(model, gravity), data._position(), v, forces)


def crba(model: Model, data: Data) -> Tensor:
    """The mass matrix `(B, nv, nv)`."""
    return dynamics.crba(model._robot, data._position())


def spatial_acceleration(
    model: Model, data: Data, qdd: Tensor, frame_id: int, *, reference_frame: str = "world"
) -> Tensor:
    """A frame's spatial acceleration `(B, 6)`, linear part first, without gravity."""
    v, a = data._velocity(), model.ensure_tensor(qdd)
    link, reference = model._link(frame_id), _reference(reference_frame)
    return frame_motion.frame_acceleration(
        model._robot, data._position(), v, a, link, reference, spatial=True
    )


def _rows(model: Model, name: str, value: Tensor, width: int) -> Tensor:
    rows = model.ensure_tensor(value)
    if rows.ndim != 2 or rows.shape[1] != width:
        raise ArgumentError(f"{name} has shape {tuple(rows.shape)}; expected (B, {width}).")
    return rows


def _configuration(model: Model, data: Data, q: Tensor) -> Tensor:
    """A copy of `q` with its quaternion as xyzw."""
    q = _rows(model, "q", q, model.nq)
    if len(q) > data.max_batch_size:
        raise ArgumentError(f"A batch of {len(q)} exceeds max_batch_size={data.max_batch_size}.")
    if not model.has_floating_base:
        return q.clone()
    return torch.cat([q[:, :3], q[:, 4:7], q[:, 3:4], q[:, 7:]], 1)


def _reference(name: str) -> str:
    if name not in ("world", "local"):
        raise ArgumentError(f"reference_frame is 'world' or 'local', not {name!r}.")
    return name


def _under(model: Model, gravity: Tensor | None) -> Robot:
    return model._robot.replace(
        gravity=model.ensure_tensor(model.gravity if gravity is None else gravity)
    )
