"""bard's model."""

import operator
import os
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor
from typing_extensions import Self

from torchrbd.api.toolkit import Model as Robot
from torchrbd.compat.bard.data import Data
from torchrbd.compat.bard.tree import Node, read_tree
from torchrbd.compat.uncovered import StandIn, not_covered
from torchrbd.errors import ArgumentError, ArgumentTypeError, quoted, suggest


class UnknownFrameError(ArgumentError, KeyError):
    """What bard's users catch when a frame's name is wrong."""

    __str__ = ArgumentError.__str__


class FrameIndexError(ArgumentError, IndexError):
    """What bard's users catch when a frame's id is wrong."""


class Model(StandIn):
    """A robot from `build_model_from_urdf`. Results have its `dtype` and `device`.

    `gravity` is `(3,)` in m/s², and may be edited or assigned.
    """

    def __init__(self, robot: Robot, nodes: list[Node]) -> None:
        self._robot, self._nodes = robot, nodes
        self._by_id = sorted(nodes, key=lambda node: node.depth)
        self._ids = {node.name: index for index, node in enumerate(self._by_id)}
        self._dtype = torch.float64
        self._device: str | torch.device = "cpu"
        self.gravity = robot.gravity.clone()

    def __setattr__(self, name: str, value: object) -> None:
        if name != "gravity" and not name.startswith("_"):
            raise not_covered(f"Setting Model.{name}", "Only gravity can be set; see also to().")
        super().__setattr__(name, value)

    @property
    def dtype(self) -> torch.dtype:
        """The dtype that inputs are cast to, and that results have."""
        return self._dtype

    @property
    def device(self) -> str | torch.device:
        """The device that inputs are moved to, and that results are on."""
        return self._device

    @property
    def nq(self) -> int:
        """The width of `q`: `n_joints`, and 7 more for a floating base."""
        return self._robot.nq

    @property
    def nv(self) -> int:
        """The width of `qd`, `qdd` and `tau`: `n_joints`, and 6 more for a floating base."""
        return self._robot.nv

    @property
    def n_joints(self) -> int:
        """How many joints move, the floating base apart."""
        return len(self._robot.joint_names)

    @property
    def n_frames(self) -> int:
        """One for each link, and one more for a floating base."""
        return len(self._nodes)

    @property
    def has_floating_base(self) -> bool:
        """Whether `q` starts with a position in m and a wxyz quaternion."""
        return self._robot.floating_base

    @property
    def joint_limits(self) -> tuple[Tensor, Tensor]:
        """The lower and the upper limits `(n_joints,)`, in rad or m."""
        start = self.nq - self.n_joints
        return (
            self.ensure_tensor(self._robot.lower_limit[start:].clone()),
            self.ensure_tensor(self._robot.upper_limit[start:].clone()),
        )

    def get_frame_id(self, frame_name: str) -> int:
        """A link's place in breadth-first order. A floating base adds a frame before the root."""
        if frame_name not in self._ids:
            hint = suggest(str(frame_name), self._ids)
            raise UnknownFrameError(f"No frame is named {frame_name!r}. {hint}")
        return self._ids[frame_name]

    def get_frame_names(self, exclude_fixed: bool = True) -> list[str]:
        """The links depth-first, which is not the order of their ids."""
        return list(dict.fromkeys(n.name for n in self._nodes if n.moves or not exclude_fixed))

    def get_joint_names(self) -> list[str]:
        """The joints that move, in the order of `q`, without the floating base."""
        return self.get_joint_parameter_names()

    def get_joint_parameter_names(self, exclude_fixed: bool = True) -> list[str]:
        """The joint of each frame in `get_frame_names`."""
        return [node.joint for node in self._nodes if node.moves or not exclude_fixed]

    def ensure_tensor(self, value: Any) -> Tensor:
        """A tensor, array, list, or mapping from every joint's name, in the model's dtype."""
        if isinstance(value, Tensor):
            return value.to(self._device, self._dtype)
        if isinstance(value, (np.ndarray, list)):
            values = value.copy() if isinstance(value, np.ndarray) else value
            return torch.tensor(values, dtype=self._dtype, device=self._device)
        if isinstance(value, Mapping):
            return self._from_names(value)
        raise ArgumentTypeError(
            f"Expected a tensor, an array, a list or a dict, not {type(value).__name__}."
        )

    def unpack_q(self, q: Any) -> tuple[Tensor | None, Tensor]:
        """The base's `(B, 7)`, or None if it is fixed, and the joints' `(B, n_joints)`."""
        return self._unpack(q, 7)

    def unpack_v(self, v: Any) -> tuple[Tensor | None, Tensor]:
        """The base's `(B, 6)`, or None if it is fixed, and the joints' `(B, n_joints)`."""
        return self._unpack(v, 6)

    def pack_q(self, q_base: Tensor | None, q_joints: Tensor) -> Tensor:
        """`q (B, nq)` from the two parts that `unpack_q` gives."""
        return self._pack(q_base, q_joints)

    def pack_v(self, v_base: Tensor | None, v_joints: Tensor) -> Tensor:
        """`qd (B, nv)` from the two parts that `unpack_v` gives."""
        return self._pack(v_base, v_joints)

    def create_data(self, max_batch_size: int = 1024) -> Data:
        """An empty state, for batches of up to `max_batch_size` rows."""
        return Data(self.n_frames, self.nv, max_batch_size, self._dtype, self._device)

    def to(
        self, dtype: torch.dtype | None = None, device: str | torch.device | None = None
    ) -> Self:
        """Change the dtype and device of results, in place. The constants stay float64."""
        if dtype not in (None, torch.float32, torch.float64):
            raise ArgumentTypeError(f"dtype must be torch.float32 or torch.float64, not {dtype!r}.")
        dtype, device = dtype or self._dtype, self._device if device is None else device
        gravity = self.ensure_tensor(self.gravity)
        # A trip through float32 must not round the default for a later float64.
        default = self._robot.gravity.clone()
        if not gravity.requires_grad and torch.equal(gravity, default.to(gravity)):
            gravity = default
        self.gravity, self._dtype, self._device = gravity.to(device, dtype), dtype, device
        return self

    def enable_compilation(self, enabled: bool = True, **compile_kwargs: Any) -> None:
        """There is nothing to switch: every call already is one compiled kernel."""

    def _link(self, frame_id: int) -> str:
        try:
            return self._by_id[operator.index(frame_id)].link
        except IndexError:
            raise FrameIndexError(f"frame_id {frame_id} is not below {self.n_frames}.") from None
        except TypeError:
            raise ArgumentTypeError(
                f"frame_id is a number from get_frame_id, not {frame_id!r}."
            ) from None

    def _from_names(self, values: Mapping[str, Any]) -> Tensor:
        names = self.get_joint_names()
        for name in values:
            if name not in names:
                raise ArgumentError(f"No joint is named {name!r}. {suggest(str(name), names)}")
        if missing := [name for name in names if name not in values]:
            raise ArgumentError(f"Missing values for the joints {quoted(missing)}.")
        columns = (
            torch.as_tensor(values[n], dtype=self._dtype, device=self._device) for n in names
        )
        return torch.stack(torch.broadcast_tensors(*columns), -1)

    def _unpack(self, value: Any, width: int) -> tuple[Tensor | None, Tensor]:
        rows = torch.atleast_2d(self.ensure_tensor(value))
        return (rows[:, :width], rows[:, width:]) if self.has_floating_base else (None, rows)

    def _pack(self, base: Tensor | None, joints: Tensor) -> Tensor:
        if not self.has_floating_base:
            return joints
        if base is None:
            raise ArgumentTypeError("The base floats, so its part cannot be None.")
        return torch.cat(torch.atleast_2d(base, joints), -1)


def build_model_from_urdf(
    path: str | os.PathLike[str],
    *,
    floating_base: bool = False,
    base_frame_name: str = "floating_base",
    dtype: torch.dtype = torch.float64,
    device: str | torch.device = "cpu",
    compile_enabled: bool = False,
    compile_kwargs: Mapping[str, Any] | None = None,
) -> Model:
    """Load a URDF, with mimic joints independent. The two options on compiling change nothing."""
    return Model(*read_tree(path, bool(floating_base), base_frame_name)).to(dtype, device)
