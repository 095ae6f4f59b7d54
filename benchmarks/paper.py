"""The five robots of the bard paper's benchmark, each with the frame that it times."""

from pathlib import Path

import torchrbd as rbd

BATCH = 4096
ROBOTS = {
    "xarm7": "link7",
    "spined_dog": "front_right_leg_lower",
    "go2": "RR_calf",
    "h1": "right_elbow_link",
    "g1_23dof": "right_wrist_roll_rubber_hand",
}


def floats(name):
    return name != "xarm7"


def load(folder, name):
    return rbd.load(folder / f"{name}.urdf", floating_base=floats(name))


def models(folder=None):
    """Each robot by name, with its frame. Without a folder, they are the built-in ones."""
    if folder:
        return {name: (load(Path(folder), name), frame) for name, frame in ROBOTS.items()}
    built_in = {"arm7": "tool", "spined_quadruped": "FL_foot"}
    return {name: (rbd.load(name), frame) for name, frame in built_in.items()}
