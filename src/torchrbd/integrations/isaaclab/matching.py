"""Whether a model and an articulation are the same robot."""

import torch
from torch import Tensor

from torchrbd.api.toolkit import WORLD, Model, constants_of
from torchrbd.errors import ArgumentError, quoted, suggest
from torchrbd.integrations.isaaclab.readers import Reader

TOLERANCE = 1e-3
"""On positions in m, and on the entries of rotations and Jacobians."""

_ROUNDINGS = 16
_RENAMING = "Where only a name differs, pass names={the simulator's: the model's}."


def mismatch(model: Model, cause: str) -> ArgumentError:
    return ArgumentError(f"The model {model.name!r} does not match the articulation: {cause}")


def check_names(model: Model, reader: Reader) -> None:
    if model.floating_base != reader.floating:
        base = "floats" if reader.floating else "is fixed"
        raise mismatch(
            model, f"the simulator's base {base}. Load it with floating_base={reader.floating}."
        )
    _check_joints(model, reader)
    _check_bodies(model, reader)


def _check_joints(model: Model, reader: Reader) -> None:
    joints = {joint.name: joint for joint in constants_of(model).description.joints}
    ours, theirs = model.joint_names, reader.joint_names
    if wide := [name for name in ours if joints[name].nv != 1]:
        raise mismatch(model, f"only one-axis joints can be bound, unlike {quoted(wide)}.")
    if missing := [name for name in theirs if name not in ours]:
        first = joints.get(missing[0])
        if first and first.mimic:
            advice = "Load it with mimic=False: the simulator lists mimic joints too."
        elif first and first.locked:
            advice = "Load it without locked_joints."
        else:
            advice = f"{suggest(missing[0], ours)} {_RENAMING}"
        raise mismatch(model, f"only the simulator moves {quoted(missing)}. {advice}")
    if extra := [name for name in ours if name not in theirs]:
        raise mismatch(model, f"only the model moves {quoted(extra)}. Pass them as locked_joints.")
    if len(theirs) != len(ours):
        raise mismatch(model, "the simulator gives two joints the same name.")


def _check_bodies(model: Model, reader: Reader) -> None:
    """A link may be absent from the simulator only where it was merged into another."""
    links = model.link_names
    if unknown := [name for name in reader.body_names if name not in links]:
        hint = suggest(unknown[0], links)
        raise mismatch(model, f"it has no link {quoted(unknown)}. {hint} {_RENAMING}")
    if len(set(reader.body_names)) != len(reader.body_names):
        raise mismatch(model, "the simulator gives two bodies the same name.")
    carrier = {name: constants_of(model).body_of(name) for name in links}
    simulated = {WORLD, *(carrier[name] for name in reader.body_names)}
    if lost := [name for name in links if carrier[name] not in simulated]:
        raise mismatch(model, f"the simulator has no body for {quoted(lost)}.")


def check_poses(model: Model, names: list[str], ours: Tensor, theirs: Tensor) -> None:
    """Compare the bodies' world poses `(environments, bodies, 4, 4)`."""
    gap = (ours - theirs).abs()
    _check(model, names, gap[..., :3, 3].amax(-1), _allowance(theirs), "is {:.3g} m out of place")
    _check(model, names, gap[..., :3, :3].amax((-2, -1)), TOLERANCE, "is turned by {:.3g} or more")


def check_axes(model: Model, names: list[str], ours: Tensor, theirs: Tensor, poses: Tensor) -> None:
    """Compare the joints' columns `(environments, bodies, 6, joints)` of the bodies' Jacobians.

    Poses alone cannot tell a reversed axis from the right one while its joint is at zero.
    """
    gap = (ours - theirs).abs().amax((1, 2))
    _check(model, names, gap, _allowance(poses), "moves another way (Jacobians differ by {:.3g})")


def _allowance(poses: Tensor) -> Tensor:
    """The simulator's float32 positions lose precision far from the world's origin."""
    reach = poses[..., :3, 3].abs().amax((-2, -1))[:, None]
    return TOLERANCE + _ROUNDINGS * torch.finfo(torch.float32).eps * reach


def _check(
    model: Model, names: list[str], gap: Tensor, allowed: Tensor | float, fault: str
) -> None:
    if len(wrong := (~(gap <= allowed)).nonzero()):
        environment, place = wrong[0].tolist()
        cause = fault.format(gap[environment, place].item())
        raise mismatch(model, f"{names[place]!r} {cause} in environment {environment}.")
