"""VAMP's Panda, and the problems of MotionBenchMaker for it: see docs/performance.md."""

import json
from pathlib import Path

import numpy as np
import torch
from scipy.spatial.transform import Rotation

import torchrbd as rbd
from torchrbd import collision


def panda(folder, urdf="panda_spherized.urdf"):
    """The model, its shapes, and the problems."""
    model = rbd.load(Path(folder, urdf))
    shapes = collision.load(Path(folder, urdf), model, Path(folder, "panda.srdf"))
    return model, shapes, json.loads(Path(folder, "problems.json").read_bytes())["problems"]


def of_kind(problem, kind):
    return [x for x in problem["obstacles"] if x["kind"] == kind]


def poses(obstacles):
    pose = np.tile(np.eye(4, dtype=np.float32), (len(obstacles), 1, 1))
    for matrix, x in zip(pose, obstacles, strict=True):
        matrix[:3, :3], matrix[:3, 3] = Rotation.from_quat(x["xyzw"]).as_matrix(), x["position"]
    return torch.from_numpy(pose)


def world_of(problem):
    boxes, cylinders = of_kind(problem, "box"), of_kind(problem, "cylinder")
    radius, length = (torch.tensor([x[key] for x in cylinders]) for key in ("radius", "length"))
    return collision.World(
        collision.Boxes(poses(boxes), torch.tensor([x["size"] for x in boxes])),
        collision.Cylinders(poses(cylinders), radius, length),
    )


def ends(problem):
    return torch.tensor([problem["start"], problem["goal"]])
