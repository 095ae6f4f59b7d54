"""The state of a simulation."""

from collections.abc import Sequence
from typing import Any, NamedTuple, cast

import numpy as np
import torch
from torch import Tensor

from torchrbd.api import toolkit
from torchrbd.api.toolkit import Model
from torchrbd.errors import ArgumentError, ArgumentTypeError, check_shape


class State(NamedTuple):
    """One row for each environment. It comes from `Physics.reset`, `state` or `step`.

    Attributes:
        q: `(..., nq)`, in the model's convention.
        v: `(..., nv)`.
        ctrl: `(..., actuators)`: the last control.
        warmstart: `(..., nv)`: the last acceleration, from which the solver starts.
        dropped_contacts: `(...)`: how many contacts found no room since the reset. If it is not
            zero, the motion is wrong: load the scene with a larger `max_contacts`.
    """

    q: Tensor
    v: Tensor
    ctrl: Tensor
    warmstart: Tensor
    dropped_contacts: Tensor

    @property
    def diverged(self) -> Tensor:
        """Booleans `(...)`. Such a row is NaN, and stays so until it is reset."""
        total = self.q.sum(-1) + self.v.sum(-1)
        return ~(abs(total) < np.inf)

    def reset(self, mask: Tensor, fresh: "State") -> "State":
        """This state, with the rows of `fresh` where the booleans `mask (...)` are True."""
        if not isinstance(fresh, State):
            raise ArgumentTypeError(f"fresh must be a sim.State, not a {type(fresh).__name__}.")
        library: Any = np if isinstance(self.q, np.ndarray) else torch
        if getattr(mask, "dtype", None) not in (torch.bool, np.bool_):
            raise ArgumentTypeError(
                "mask must hold a boolean for each environment, and no indices."
            )
        if mask.shape != (batch := self.q.shape[:-1]) or fresh.q.shape[:-1] not in (
            batch,
            (),
            (1,),
        ):
            raise ArgumentError(
                f"mask has shape {tuple(mask.shape)}, and fresh the leading dimensions "
                f"{tuple(fresh.q.shape[:-1])}; expected {tuple(batch)}, or for fresh none."
            )
        if fresh.q.dtype != self.q.dtype:
            raise ArgumentTypeError(f"fresh has dtype {fresh.q.dtype}; expected {self.q.dtype}.")
        rows = np.asarray(mask) if library is np else torch.as_tensor(mask, device=self.q.device)
        masks = [rows[..., None]] * 4 + [rows]
        return State(*map(library.where, masks, fresh, self))


def new_state(model: Model, q: Tensor, v: Tensor | None, ctrl: Tensor | None) -> State:
    like = toolkit.as_tensor("q", q)
    widths = {
        "q": model.nq,
        "v": model.nv,
        "ctrl": len(model.actuator_names),
        "warmstart": model.nv,
    }
    parts = []
    for (name, width), x in zip(widths.items(), (q, v, ctrl, None), strict=True):
        parts.append(like.new_zeros(width) if x is None else toolkit.as_tensor(name, x))
        check_shape(name, parts[-1], width)
        if parts[-1].dtype != like.dtype or like.dtype not in (torch.float32, torch.float64):
            raise ArgumentTypeError(
                f"{name} has dtype {parts[-1].dtype}; expected that of q, float32 or float64."
            )
    try:
        batch = torch.broadcast_shapes(*(x.shape[:-1] for x in parts))
    except RuntimeError:
        listed = ", ".join(
            f"{k} {tuple(x.shape)}" for k, x in zip(("q", "v", "ctrl"), parts, strict=False)
        )
        raise ArgumentError(f"The leading dimensions do not broadcast: {listed}.") from None
    tensors = [x.expand(*batch, -1).clone(memory_format=torch.contiguous_format) for x in parts]
    return State(*like_given(q, [*tensors, like.new_zeros(batch)]))


def check_state(state: object) -> None:
    if not isinstance(state, State):
        raise ArgumentTypeError(
            f"state must come from reset, state or step, and cannot be a {type(state).__name__}."
        )


def like_given(given: object, tensors: Sequence[Tensor]) -> Sequence[Tensor]:
    """The tensors, or NumPy arrays if one was `given`."""
    found: Any = [x.detach().numpy() for x in tensors] if isinstance(given, np.ndarray) else tensors
    return cast("Sequence[Tensor]", found)
