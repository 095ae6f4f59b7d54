"""`bind`, and what it returns."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import torch
from torch import Tensor

from torchrbd.api import toolkit
from torchrbd.api.backend import backend
from torchrbd.api.convert import convert
from torchrbd.api.kinematics import forward_kinematics
from torchrbd.api.load import load
from torchrbd.api.toolkit import Frames, Model, as_tensor, constants_of, frame_option
from torchrbd.errors import ArgumentError, check_shape, suggest
from torchrbd.integrations.isaaclab import coordinates, matching
from torchrbd.integrations.isaaclab.parameters import Parameters, pose_matrices
from torchrbd.integrations.isaaclab.readers import Reader, reader_for
from torchrbd.io import RobotSource


def bind(
    model: Model | RobotSource,
    articulation: Any,
    *,
    names: Mapping[str, str] | None = None,
    copy_parameters: bool = True,
    check: bool = True,
) -> "BoundArticulation":
    """Bind a robot to an Isaac Lab `Articulation`, once the simulation has started.

    Args:
        model: A `Model`, which keeps its convention and joint order, or anything that `load`
            takes, which gets the simulator's.
        articulation: Such as `scene["robot"]`.
        names: The model's name for each joint or body that the simulator calls otherwise.
        copy_parameters: Whether each environment gets the simulator's masses, centres of mass,
            inertias, armature and gravity in place of the model's.
        check: Whether to compare the two robots' geometry. Names are always compared.
    """
    reader = reader_for(articulation)
    if names is not None:
        reader.rename(names)
    if isinstance(model, Model):
        matching.check_names(model, reader)
    else:
        loaded = load(model, floating_base=reader.floating, mimic=False)
        matching.check_names(loaded, reader)
        model = _in_simulator_layout(loaded, reader)
    bound = BoundArticulation(model, reader, copy_parameters)
    if check:
        bound.check()
    return bound


class SimulatorState(NamedTuple):
    """A state as Isaac Lab's writers take it. The root's parts are empty for a fixed base."""

    root_link_pose: Tensor
    """`(..., 7)` in the world: a position in m, then xyzw in Isaac Lab 3 and wxyz in 2."""
    root_link_velocity: Tensor
    """`(..., 6)` in m/s and rad/s, in world axes at the root link's origin."""
    joint_position: Tensor
    """`(..., joints)` in rad or m, in the simulator's order."""
    joint_velocity: Tensor
    """`(..., joints)` in rad/s or m/s, in the simulator's order."""


class BoundArticulation:
    """A model and an articulation that are the same robot, as returned by `bind`.

    Every `q`, `v` and `tau` is in the convention and joint order of `model`, and has one row per
    environment. A `q` that is left out is the simulator's present one.
    """

    def __init__(self, model: Model, reader: Reader, copy_parameters: bool) -> None:
        self._reader, self._joints = reader, tuple(reader.joint_names)
        self._parameters = Parameters(model, reader)
        self._model = model.replace(**self._parameters.values) if copy_parameters else model
        self._simulated = _in_simulator_layout(model, reader)
        self._same_layout = model.joint_names == reader.joint_names and (
            model.convention == reader.convention or not reader.floating
        )
        self._root_com = self._parameters.values["com"][:, int(self._parameters.links[0])]
        self._moving_bodies = tuple(reader.body_names[not reader.floating :])

    @property
    def model(self) -> Model:
        """The model to compute with. `refresh` updates its copied parameters in place."""
        return self._model

    @property
    def placement(self) -> Tensor:
        """`(environments, 4, 4)`: the model's world in the simulator's.

        It is the identity for a floating base. A fixed base stays where its file puts it, so
        `placement @ pose` takes a pose from `forward_kinematics` to the simulator's world.
        """
        return self._parameters.placement

    def state(self) -> tuple[Tensor, Tensor]:
        """The present `q (environments, nq)` and `v (environments, nv)`, as fresh tensors."""
        reader = self._reader
        positions, velocities = [reader.field("joint_pos")], [reader.field("joint_vel")]
        if reader.floating:
            pose, velocity = reader.root()
            positions, velocities = [pose, *positions], [velocity, *velocities]
        q, v = torch.cat(positions, 1), torch.cat(velocities, 1)
        return (q, v) if self._same_layout else convert(self._simulated, self._model, q, v)

    def simulator_state(self, q: Tensor, v: Tensor) -> SimulatorState:
        """The inverse of `state`, for resets. `q` and `v` may have any number of rows."""
        q, v = convert(self._model, self._simulated, as_tensor("q", q), as_tensor("v", v))
        root = self._reader.floating
        parts = q[..., : 7 * root], v[..., : 6 * root], q[..., 7 * root :], v[..., 6 * root :]
        return SimulatorState(*(part.contiguous() for part in parts))

    def joint_efforts(self, tau: Tensor) -> Tensor:
        """The joints' entries of `tau (..., nv)`, as `(..., joints)` in the simulator's order."""
        tau = as_tensor("tau", tau)
        check_shape("tau", tau, self._model.nv)
        return tau.index_select(-1, self._parameters.columns)

    def refresh(self) -> None:
        """Copy the simulator's parameters again. Call it after they are randomised."""
        self._parameters.read()

    def body_link_jacobian(self, q: Tensor | None = None, frames: Frames = None) -> Tensor:
        """Isaac Lab's `body_link_jacobian_w`, `(environments, frames, 6, nv)`.

        It maps `root_com_vel_w` and `joint_vel` to velocities at the frames' origins, in world
        axes. `frames` are any of the model's, and one name drops their axis. The default is the
        simulator's bodies, less the root of a fixed base.
        """
        return self._jacobian(q, frames, {})

    def body_com_jacobian(self, q: Tensor | None = None, bodies: Frames = None) -> Tensor:
        """Isaac Lab's `body_com_jacobian_w`: `body_link_jacobian` at bodies' centres of mass."""
        names, known = frame_option(bodies), self._reader.body_names
        names = self._moving_bodies if names is None else names
        listed = [names] if isinstance(names, str) else names
        for name in listed:
            if name not in known:
                hint = suggest(str(name), known)
                raise ArgumentError(f"The simulator has no body named {name!r}. {hint}")
        com, links = self._parameters.values["com"], self._model.link_names
        centres = [com[:, links.index(name), None] for name in listed]
        return self._jacobian(q, names, {"body_com": torch.cat([com[:, :0], *centres], 1)})

    def mass_matrix(self, q: Tensor | None = None, *, armature: bool = True) -> Tensor:
        """The mass matrix `(environments, nv, nv)` for `root_com_vel_w` and `joint_vel`.

        Newton's `mass_matrix` leaves out the armature that its step uses, as `armature=False` does.
        """
        model = self._model
        if not armature:
            model = model.replace(armature=self._root_com.new_zeros(model.nv))
        return self._evaluate(coordinates.isaaclab_mass_matrix, model, q)

    def gravity_compensation_forces(self, q: Tensor | None = None) -> Tensor:
        """The forces `(environments, nv)`, in N and N m, that hold the robot still.

        The base's are in world axes, with its torque about the root's centre of mass.
        """
        return self._evaluate(coordinates.isaaclab_gravity, self._model, q)

    def check(self) -> None:
        """Raise unless the model gives the simulator's present poses and joint axes."""
        reader, model = self._reader, self._model
        # One use does not pay for compiling a kernel.
        with backend("torch"), torch.no_grad():
            q = self.state()[0].double()
            if not q.isfinite().all():
                raise ArgumentError("The simulator's state is not finite, so it cannot be checked.")
            theirs = pose_matrices(reader.body_poses())
            poses = forward_kinematics(model, q, reader.body_names)
            ours = self.placement.double()[:, None] @ poses
            matching.check_poses(model, reader.body_names, ours, theirs)
            if self._joints and (jacobians := reader.jacobians()) is not None:
                joints = slice(-len(self._joints), None)
                columns = self.body_link_jacobian(q)[..., joints], jacobians[..., joints]
                matching.check_axes(model, reader.joint_names, *columns, theirs)

    def _jacobian(self, q: Tensor | None, frames: Frames, points: dict[str, Tensor]) -> Tensor:
        names = self._moving_bodies if frames is None else frame_option(frames)
        inputs = {"placement": self.placement[:, :3, :3], **points}
        return self._evaluate(
            coordinates.isaaclab_jacobian, self._model, q, names, bool(points), **inputs
        )

    def _evaluate(
        self, name: str, model: Model, q: Tensor | None, *options: Any, **inputs: Tensor
    ) -> Tensor:
        q = self.state()[0] if q is None else as_tensor("q", q)
        cast = {key: x.to(q.dtype) for key, x in {"root_com": self._root_com, **inputs}.items()}
        result: Tensor = toolkit.evaluate(name, model, (self._joints, *options), {"q": q, **cast})
        return result


def _in_simulator_layout(model: Model, reader: Reader) -> Model:
    """The file's robot, in the simulator's convention and joint order."""
    description, order = constants_of(model).description, tuple(reader.joint_names)
    return toolkit.model_of(replace(description, convention=reader.convention, joint_order=order))
