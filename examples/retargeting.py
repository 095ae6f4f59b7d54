"""Retarget human motion capture to a Unitree G1, and save it for imitation learning.

    python examples/retargeting.py CLIP.npy motion.npz --view

A clip is an array `(frames, joints, 3)` of a person's joint positions, in m with z up, and NaN
where a joint was lost. The defaults fit the climbing clips of github.com/amazon-far/holosoma, and
the G1 of `pip install example-robot-data`. For another skeleton or robot, edit `MARKERS`.

The file has `fps`, `joint_names`, `body_names` and `foot_names`, and for each frame `joint_pos`,
`joint_vel`, `foot_contact`, and in world axes `body_pos_w`, `body_quat_w` (wxyz), `body_lin_vel_w`
and `body_ang_vel_w`. Those are of the links' own frames, and the first is the base. `qpos` and
`qvel` have base and joints together, as MuJoCo has them.
"""

import argparse
import sysconfig
from pathlib import Path

import numpy as np
import torch
from scipy.ndimage import binary_opening
from scipy.spatial.transform import Rotation

import torchrbd as rbd

G1 = (
    Path(sysconfig.get_path("purelib"))
    / "cmeel.prefix/share/example-robot-data/robots/g1_description/urdf/g1_29dof_rev_1_0.urdf"
)
ROBOT_HEIGHT = 1.32
HERE, TOE = (0.0, 0.0, 0.0), (0.14, 0.0, -0.035)
# Each marker's place among the clip's joints, and the link and the point in it that follow it.
MARKERS = {
    "waist": (2, "pelvis", HERE),
    "left_shoulder": (6, "left_shoulder_roll_link", HERE),
    "left_elbow": (7, "left_elbow_link", HERE),
    "left_wrist": (8, "left_wrist_yaw_link", HERE),
    "right_shoulder": (25, "right_shoulder_roll_link", HERE),
    "right_elbow": (26, "right_elbow_link", HERE),
    "right_wrist": (27, "right_wrist_yaw_link", HERE),
    "left_hip": (43, "left_hip_pitch_link", HERE),
    "left_knee": (44, "left_knee_link", HERE),
    "left_ankle": (45, "left_ankle_pitch_link", HERE),
    "left_toe": (46, "left_ankle_roll_link", TOE),
    "right_hip": (47, "right_hip_pitch_link", HERE),
    "right_knee": (48, "right_knee_link", HERE),
    "right_ankle": (49, "right_ankle_pitch_link", HERE),
    "right_toe": (50, "right_ankle_roll_link", TOE),
}
HEELS = {f"{x}_heel": (f"{x}_ankle_roll_link", (-0.05, 0.0, -0.035)) for x in ("left", "right")}
TOES = ["left_toe", "right_toe"]
POSTURE_WEIGHT, MAX_VELOCITY, RESTING_SPEED = 0.03, 7.0, 0.12


def load_robot(urdf):
    model = rbd.load(urdf, floating_base=True, convention="mujoco")
    for name, (*_, link, point) in (MARKERS | HEELS).items():
        model = model.with_frame(name, link, point)
    return model


def load_markers(path, every, height):
    """Positions `(T, 3)` for each marker, scaled to the robot."""
    with Path(path).open("rb") as file:
        clip = np.lib.format.read_array(file)
    needed = 1 + max(column for column, *_ in MARKERS.values())
    if clip.ndim != 3 or clip.shape[1] < needed or clip.shape[2] != 3 or len(clip) <= every:
        raise ValueError(f"{path} has shape {clip.shape}; expected (frames, {needed} or more, 3).")
    scaled = torch.tensor(clip[::every] * (ROBOT_HEIGHT / height), dtype=torch.float32)
    markers = {name: scaled[:, column] for name, (column, *_) in MARKERS.items()}
    rise = (markers["left_shoulder"] - markers["left_ankle"]).nanmedian(0).values
    if not 0.2 < rise[2] < 2 * ROBOT_HEIGHT:
        raise ValueError(f"In {path} the shoulder is not about 1 m above the ankle. Is z up, in m?")
    return markers


def rests(positions, dt):
    """Booleans `(T,)`: where a marker hardly moves, for three frames or more."""
    speed = torch.gradient(positions, spacing=dt, dim=0)[0].norm(dim=-1)
    return torch.from_numpy(binary_opening((speed < RESTING_SPEED).numpy(), iterations=1))


def retarget(model, markers, dt, huber=0.05, **options):
    return rbd.solve_ik_trajectory(
        model,
        markers,
        dt,
        weights={name: x.isfinite().all(-1, keepdim=True) for name, x in markers.items()},
        posture=model.neutral(),
        posture_weight=POSTURE_WEIGHT,
        huber=huber,
        max_velocity=MAX_VELOCITY,
        **options,
    )


def on_the_ground(markers, dt):
    """The options that hold resting toes still, and keep the soles above z = 0."""
    contacts = {name: rests(markers[name], dt) for name in TOES}
    return {"contacts": contacts, "floor": dict.fromkeys([*TOES, *HEELS], 0.0)}


def save(path, model, q, dt, contacts):
    steps = rbd.difference(model, q[:-1], q[1:]) / dt
    v = 0.5 * (torch.cat([steps[:1], steps]) + torch.cat([steps, steps[-1:]]))
    poses = rbd.forward_kinematics(model, q, model.link_names)
    velocities = rbd.frame_velocity(model, q, v, model.link_names)
    xyzw = Rotation.from_matrix(poses[..., :3, :3].flatten(0, 1).numpy()).as_quat()
    wxyz = torch.from_numpy(np.roll(xyzw, 1, -1)).float().view(len(q), -1, 4)
    # A quaternion and its negative are one rotation, but a learner would see a jump.
    wxyz[1:] *= torch.where((wxyz[1:] * wxyz[:-1]).sum(-1, keepdim=True) < 0, -1, 1).cumprod(0)
    np.savez(
        path,
        fps=1 / dt,
        joint_names=model.joint_names,
        body_names=model.link_names,
        foot_names=list(contacts),
        qpos=q.numpy(),
        qvel=v.numpy(),
        joint_pos=q[:, 7:].numpy(),
        joint_vel=v[:, 6:].numpy(),
        foot_contact=torch.stack(list(contacts.values()), -1).numpy(),
        body_pos_w=poses[..., :3, 3].numpy(),
        body_quat_w=wxyz.numpy(),
        body_lin_vel_w=velocities[..., :3].numpy(),
        body_ang_vel_w=velocities[..., 3:].numpy(),
    )


def show(urdf, model, q, dt, markers):
    """The viewer, with the markers as red points."""
    from torchrbd import viewer

    page, points = viewer.show(urdf, q, dt=dt, model=model), torch.stack([*markers.values()], 1)
    cloud = page.server.scene.add_point_cloud(
        "/markers", points[0].numpy(), (220, 40, 40), point_size=0.03, point_shape="circle"
    )
    step = page.sliders["Step"]
    step.on_update(lambda _: setattr(cloud, "points", points[int(step.value)].numpy()))
    return page


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("clip", type=Path, help="the .npy file to read")
    parser.add_argument("out", type=Path, help="the .npz file to write")
    parser.add_argument("--urdf", type=Path, default=G1)
    parser.add_argument("--fps", type=float, default=120, help="the clip's frames a second")
    parser.add_argument("--every", type=int, default=4, help="keep one in so many frames")
    parser.add_argument("--height", type=float, default=1.78, help="the person's, in m")
    parser.add_argument("--view", action="store_true", help="show the motion in a browser")
    options = parser.parse_args(arguments)
    if options.urdf == G1 and not G1.exists():
        parser.error("pass a G1 with --urdf, or pip install example-robot-data")
    if min(options.fps, options.every, options.height) <= 0:
        parser.error("--fps, --every and --height must be positive")
    if not options.out.parent.is_dir():
        parser.error(f"there is no folder {options.out.parent}")
    try:
        markers = load_markers(options.clip, options.every, options.height)
    except (OSError, ValueError) as error:
        parser.error(str(error))

    model, dt = load_robot(options.urdf), options.every / options.fps
    ground = on_the_ground(markers, dt)
    result = retarget(model, markers, dt, **ground)
    reached = rbd.forward_kinematics(model, result.q, list(markers))[..., :3, 3]
    distance = (reached - torch.stack([*markers.values()], 1)).norm(dim=-1).nanmean()
    print(
        f"{len(result.q)} frames, {1e3 * distance:.0f} mm from the markers on average. "
        f"{int((~result.feasible).sum())} break a contact or the floor."
    )
    save(options.out, model, result.q, dt, ground["contacts"])
    if options.view:
        show(options.urdf, model, result.q, dt, markers).wait()
    return result


if __name__ == "__main__":
    main()
