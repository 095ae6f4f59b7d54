import os
import sysconfig
from pathlib import Path

import numpy as np
import pytest

import torchrbd as rbd

ROOT = Path(__file__).parents[2]
CASES = ROOT / "tests" / "cases"
EXAMPLE_ROBOTS = (
    Path(sysconfig.get_path("purelib")) / "cmeel.prefix/share/example-robot-data/robots"
)
MENAGERIE = os.environ.get("MUJOCO_MENAGERIE")
CONVENTIONS = ["pinocchio", "mujoco", "isaaclab3", "isaaclab2"]

# Other people's files, so they are not in the repository. Each has the frame that the paper times.
PAPER_ROBOTS = {
    "xarm7": "link7",
    "spined_dog": "front_right_leg_lower",
    "go2": "RR_calf",
    "h1": "right_elbow_link",
    "g1_23dof": "right_wrist_roll_rubber_hand",
}


def paper_robot(name):
    """Its path, and whether its base floats. Skips the test where the file is absent."""
    path = ROOT.parent / "shared" / "robots" / f"{name}.urdf"
    if not path.exists():
        pytest.skip(f"the paper's robots are not in {path.parent}")
    return path, name != "xarm7"


def load_in(convention, source, **options):
    """A model in a convention. Those that need a joint order get the default one reversed."""
    if convention.startswith("isaaclab"):
        options["joint_order"] = rbd.load(source, **options).joint_names[::-1]
    return rbd.load(source, convention=convention, **options)


def _numbers(values):
    return " ".join(repr(float(value)) for value in values)


def _origin(rng, turned=True):
    quarter_turns = rng.integers(-2, 3, 3) * np.pi / 2
    rpy = rng.uniform(-3, 3, 3) if turned else quarter_turns
    return f'<origin xyz="{_numbers(rng.uniform(-0.4, 0.4, 3))}" rpy="{_numbers(rpy)}"/>'


def _link(rng, name):
    x, y, z = (float(spread) for spread in rng.uniform(0.005, 0.05, 3))
    return (
        f'<link name="{name}"><inertial>{_origin(rng)}<mass value="{rng.uniform(0.5, 3)}"/>'
        f'<inertia ixx="{y + z}" iyy="{x + z}" izz="{x + y}" ixy="0" ixz="0" iyz="0"/>'
        "</inertial></link>"
    )


def _joint(rng, child, parent, kind, extra=""):
    oblique, aligned = rng.normal(size=3), np.eye(3)[rng.integers(3)] * rng.choice([-1, 1])
    axis = oblique / np.linalg.norm(oblique) if rng.random() < 0.5 else aligned
    damping, friction = rng.uniform(0.1, 1, 2) * (kind != "floating")
    return (
        f'<joint name="joint{child}" type="{kind}"><parent link="link{parent}"/>'
        f'<child link="link{child}"/>{_origin(rng, rng.random() < 0.5)}'
        f'<axis xyz="{_numbers(axis)}"/><limit lower="-2" upper="2" effort="50" velocity="5"/>'
        f'<dynamics damping="{damping}" friction="{friction}"/>{extra}</joint>'
    )


def urdf_tree(joints, seed=0):
    """URDF text with random geometry and inertias.

    `joints[k]` is `(parent, kind)` or `(parent, kind, leader)` and carries `link{k + 1}`; it is
    called `joint{k + 1}`, and mimics `joint{leader}`.
    """
    rng, parts = np.random.default_rng(seed), []
    for child, (parent, kind, *leader) in enumerate(joints, 1):
        follows = f'multiplier="{rng.uniform(-2, 2)}" offset="{rng.uniform(-1, 1)}"'
        mimic = f'<mimic joint="joint{leader[0]}" {follows}/>' if leader else ""
        parts += [_link(rng, f"link{child}"), _joint(rng, child, parent, kind, mimic)]
    return f'<robot name="tree{seed}">{_link(rng, "link0")}{"".join(parts)}</robot>'


def random_urdf(seed, joints=7, kinds=("revolute", "continuous", "prismatic", "fixed")):
    rng = np.random.default_rng(seed)
    parents = [rng.integers(max(0, child - 3), child) for child in range(1, joints + 1)]
    return urdf_tree([(parent, rng.choice(kinds)) for parent in parents], seed)


def chain_urdf(joints):
    return urdf_tree([(parent, "revolute") for parent in range(joints)])


# Small enough to compile in a moment. Between them they have every feature of a tree.
ARM = chain_urdf(2)
BRANCHED = urdf_tree([(0, "revolute"), (1, "fixed"), (2, "prismatic"), (0, "continuous")], seed=1)
GEARED = urdf_tree(
    [(0, "revolute"), (1, "revolute", 1), (0, "prismatic"), (3, "revolute", 1)], seed=2
)
