"""The state that bard's functions share."""

import torch
from torch import Tensor

from torchrbd.compat.uncovered import StandIn, not_covered
from torchrbd.errors import ArgumentError


class Data(StandIn):
    """Copies of what `update_kinematics` was last given. It has none of bard's buffers."""

    def __init__(
        self,
        n_nodes: int,
        nv: int,
        max_batch_size: int = 1024,
        dtype: torch.dtype = torch.float32,
        device: str | torch.device = "cpu",
    ) -> None:
        self.max_batch_size = max_batch_size
        self._q: Tensor | None = None
        self._v: Tensor | None = None

    @property
    def batch_size(self) -> int:
        """The rows of the last `q`, or 0 before there is one."""
        return 0 if self._q is None else len(self._q)

    @property
    def has_velocity(self) -> bool:
        """Whether the last `update_kinematics` was given `qd`."""
        return self._v is not None

    def __setattr__(self, name: str, value: object) -> None:
        if name not in ("max_batch_size", "_q", "_v"):
            raise not_covered(f"Setting Data.{name}", "Call update_kinematics.")
        super().__setattr__(name, value)

    def _position(self) -> Tensor:
        if self._q is None:
            raise ArgumentError("data holds no state yet. Call update_kinematics(model, data, q).")
        return self._q

    def _velocity(self) -> Tensor:
        if self._v is None:
            raise ArgumentError(
                "data holds no velocity. Call update_kinematics(model, data, q, qd) with qd."
            )
        return self._v
