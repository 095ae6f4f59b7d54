"""Where a compiled model's bodies, inertias, geoms and sites lie."""

from typing import Any

from torchrbd.model.description import ZERO, Matrix, Vector
from torchrbd.model.placements import as_tuples, pose_from_xyzw

_NO_TURN: Vector = (1.0, 0.0, 0.0, 0.0)
Frame = tuple[Vector, Vector]
"""A position, and a quaternion as wxyz."""


def inertial_frame(model: Any, body: int) -> Frame:
    frame = frame_of(model.body_ipos[body], model.body_iquat[body])
    return _as_flagged(model.body_sameframe[body], frame, frame)


def place_of(model: Any, kind: str, number: int) -> Matrix:
    """The pose of a site or a geom in its body, or of an `"xbody"` in its parent.

    For a `"body"`, it has the axes of its inertia, and no shift.
    """
    if kind == "xbody":
        return _pose(*frame_of(model.body_pos[number], model.body_quat[number]))
    if kind == "body":
        return _pose(ZERO, inertial_frame(model, number)[1])
    position, turn, body, flag = (
        getattr(model, f"{kind}_{x}")[number] for x in ("pos", "quat", "bodyid", "sameframe")
    )
    return _pose(*_as_flagged(flag, frame_of(position, turn), inertial_frame(model, body)))


def _as_flagged(flag: int, own: Frame, inertial: Frame) -> Frame:
    """MuJoCo flags a frame that nearly coincides with another, and then uses that other one."""
    # In the order of mjtSameFrame: neither, the body's, its inertia's, or only turned as those.
    return (own, (ZERO, _NO_TURN), inertial, (own[0], _NO_TURN), (own[0], inertial[1]))[flag]


def frame_of(position: Any, wxyz: Any) -> Frame:
    # As in MuJoCo, a quaternion of length zero is no turn.
    return tuple(position.tolist()), tuple(wxyz.tolist()) if wxyz.any() else _NO_TURN


def _pose(position: Vector, wxyz: Vector) -> Matrix:
    return as_tuples(pose_from_xyzw(position, (*wxyz[1:], wxyz[0])))
