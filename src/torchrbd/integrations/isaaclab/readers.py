"""What Isaac Lab 3 calls an articulation's data, and where version 2 differs."""

import sys
from collections.abc import Mapping
from typing import Any

from torch import Tensor

from torchrbd.errors import ArgumentError, ArgumentTypeError, suggest

_OVPHYSX = "isaaclab_ov.physics.ovphysx_manager"


class Reader:
    """Tensors `(environments, ...)` in the simulator's order. Its next step may overwrite them."""

    convention = "isaaclab3"

    def __init__(self, articulation: Any) -> None:
        self.articulation, self.data = articulation, articulation.data
        self.joint_names: list[str] = list(articulation.joint_names)
        self.body_names: list[str] = list(articulation.body_names)
        self.floating = not articulation.is_fixed_base

    def rename(self, names: Mapping[str, str]) -> None:
        """From now on, call some joints and bodies as the model does."""
        if not isinstance(names, Mapping) or not all(isinstance(x, str) for x in names.values()):
            raise ArgumentTypeError(
                f"names maps the simulator's names to the model's, and cannot be {names!r}."
            )
        known = [*self.joint_names, *self.body_names]
        for name in names:
            if name not in known:
                hint = suggest(str(name), known)
                raise ArgumentError(f"names: the simulator has no joint or body {name!r}. {hint}")
        self.joint_names = [names.get(name, name) for name in self.joint_names]
        self.body_names = [names.get(name, name) for name in self.body_names]

    def field(self, name: str) -> Tensor:
        """An attribute of `articulation.data`."""
        tensor: Tensor = getattr(self.data, name).torch
        return tensor

    def root(self) -> tuple[Tensor, Tensor]:
        """The root link's pose `(7,)`, and its velocity `(6,)` at its origin, in world axes."""
        return self.field("root_link_pose_w"), self.field("root_link_vel_w")

    def body_poses(self) -> Tensor:
        """`(bodies, 7)`: each link's position and xyzw quaternion in the world."""
        return self.field("body_link_pose_w")

    def inertials(self) -> tuple[Tensor, Tensor, Tensor]:
        """Mass `(bodies,)`, its centre `(bodies, 3)`, and inertia `(bodies, 9)`, in link axes."""
        # body_inertia is documented as being in world axes, but is measured to be in the link's.
        return self.field("body_mass"), self.field("body_com_pos_b"), self.field("body_inertia")

    def gravity(self, strength: Tensor) -> Tensor:
        """`(3,)` in m/s² in world axes. `strength` serves where only a direction is to be had."""
        backend = getattr(self.data, "__backend_name__", "physx")
        reported = self.field("GRAVITY_VEC_W")
        if backend == "newton":
            return reported
        # The others report the direction at start-up, and OVPhysX gives (0, 0, -1) for no gravity.
        scene = getattr(self.data, "_physics_sim_view", None)
        if backend == "ovphysx" and _OVPHYSX in sys.modules:
            scene = sys.modules[_OVPHYSX].OvPhysxManager
        if scene is None:
            return reported * strength[..., None]
        gravity = scene.get_gravity()
        return reported.new_tensor([gravity[0], gravity[1], gravity[2]]).expand_as(reported)

    def jacobians(self) -> Tensor | None:
        """`body_link_jacobian_w`, where the simulator has it."""
        try:
            return self.field("body_link_jacobian_w")
        except NotImplementedError:
            return None


class Version2(Reader):
    convention = "isaaclab2"

    def field(self, name: str) -> Tensor:
        tensor: Tensor = getattr(self.data, name)
        return tensor

    def root(self) -> tuple[Tensor, Tensor]:
        state = self.field("root_link_state_w")
        return state[:, :7], state[:, 7:]

    def body_poses(self) -> Tensor:
        return self.field("body_link_state_w")[..., [0, 1, 2, 4, 5, 6, 3]]

    def inertials(self) -> tuple[Tensor, Tensor, Tensor]:
        # Only the PhysX view has the randomised values, and it keeps them on the CPU.
        view, device = self.articulation.root_physx_view, self.field("joint_pos").device
        mass, centre, inertia = view.get_masses(), view.get_coms()[..., :3], view.get_inertias()
        return mass.to(device), centre.to(device), inertia.to(device)

    def jacobians(self) -> None:
        return None


def reader_for(articulation: Any) -> Reader:
    if not getattr(articulation, "is_initialized", True):
        raise ArgumentError(
            "The articulation has no data until the simulation starts. Bind it after sim.reset(), "
            "or in an environment after super().__init__()."
        )
    if not all(hasattr(articulation, name) for name in ("data", "joint_names", "is_fixed_base")):
        raise ArgumentTypeError(
            "articulation must be an Isaac Lab Articulation, such as scene['robot'], and cannot "
            f"be a {type(articulation).__name__}."
        )
    positions = articulation.data.joint_pos
    if hasattr(positions, "torch"):
        return Reader(articulation)
    if isinstance(positions, Tensor):
        return Version2(articulation)
    raise ArgumentTypeError(
        f"This articulation's data are of type {type(positions).__name__}, as in neither "
        "Isaac Lab 2.x nor the release of 3.0."
    )
