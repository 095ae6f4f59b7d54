"""The learning curve and the animation."""

from pathlib import Path

import numpy as np
from environment import LEGS, MODEL, PERIOD
from evaluation import REQUIRED_SHARE, REQUIRED_SPEED
from matplotlib.animation import PillowWriter
from matplotlib.figure import Figure
from matplotlib.ticker import MultipleLocator
from torch import Tensor

import torchrbd as rbd

ANIMATED_SECONDS, STEPS_PER_FRAME = 4.0, 2
BODIES = {"rear_body": 0.0, "front_body": 0.08}  # the x of each box's centre, in m
BOX = np.array([[-1, 0, -0.5], [1, 0, -0.5], [1, 0, 0.5], [-1, 0, 0.5]]) * 0.07
SPINE = ["spine1", "spine2", "spine3"]


def draw_curve(history: list[dict], path: Path) -> None:
    def series(name):
        records = [record for record in history if name in record]
        return [r["steps"] / 1e6 for r in records], [r[name] for r in records]

    figure = Figure(figsize=(13, 3.8), layout="constrained")
    speed, reward, success = panels = figure.subplots(1, 3, sharex=True)
    speed.plot(*series("speed"), label="training, with noise")
    speed.plot(*series("check_speed"), "o-", label="checks, without")
    speed.axhline(REQUIRED_SPEED, color="k", linestyle="--", linewidth=1, label="goal")
    speed.set(ylabel="forward speed (m/s)")
    reward.plot(*series("task"), label="task")
    reward.plot(*series("style"), label="style")
    reward.set(ylabel="reward per step, before weighting")
    success.plot(*series("success"), "o-", color="C1", label="checks")
    success.axhline(REQUIRED_SHARE, color="k", linestyle="--", linewidth=1, label="goal")
    success.set(ylabel="share of episodes that succeed", ylim=(-0.03, 1.03))
    for panel in panels:
        panel.set(xlabel="environment steps (millions)")
        panel.legend()
    figure.suptitle("AMP on generated reference gaits")
    figure.savefig(path, dpi=110)


def draw_animation(motion: Tensor, path: Path) -> None:
    """The start of an episode `(steps, nq)` from the right, at its real speed."""
    motion = motion[: round(ANIMATED_SECONDS / PERIOD) : STEPS_PER_FRAME]
    poses = dict(
        zip(
            MODEL.frame_names,
            rbd.forward_kinematics(MODEL, motion).numpy().swapaxes(0, 1),
            strict=True,
        )
    )
    figure = Figure(figsize=(6.4, 3.2))
    axes = figure.add_axes((0.03, 0.1, 0.94, 0.8), aspect="equal", ylim=(-0.03, 0.42), yticks=[])
    axes.axhspan(-0.03, 0, color="0.75")
    axes.xaxis.set_major_locator(MultipleLocator(0.25))
    boxes = {name: axes.fill([0], [0], color="0.45", zorder=2)[0] for name in BODIES}
    lines = [(SPINE, axes.plot([], [], "o-", color="C3", linewidth=5, zorder=2)[0])]
    for leg in LEGS:
        style = {"color": "C0", "zorder": 3} if leg[1] == "R" else {"color": "#a8c8e0", "zorder": 1}
        line = axes.plot([], [], "o-", linewidth=4, markersize=16, markevery=[2], **style)[0]
        lines.append(([f"{leg}_{part}" for part in ("thigh", "shank", "foot")], line))

    writer = PillowWriter(fps=round(1 / (STEPS_PER_FRAME * PERIOD)))
    with writer.saving(figure, path, dpi=80):
        for frame, x in enumerate(motion[:, 0].tolist()):
            for name, box in boxes.items():
                pose, corners = poses[name][frame], np.add(BOX, [BODIES[name], 0, 0])
                box.set_xy((corners @ pose[:3, :3].T + pose[:3, 3])[:, ::2])
            for names, line in lines:
                line.set_data(*np.array([poses[name][frame, [0, 2], 3] for name in names]).T)
            seconds = frame * STEPS_PER_FRAME * PERIOD
            axes.set(xlim=(x - 0.35, x + 0.7), title=f"{seconds:.2f} s, {x:.2f} m")
            writer.grab_frame()
