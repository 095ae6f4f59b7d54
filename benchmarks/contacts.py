"""How far the simulator's approximate contacts are from MuJoCo's, over random shallow contacts.

    python benchmarks/contacts.py [--samples 300] [--float32] [--stairs] [box-box hfield-sphere ...]

Each row compares the deepest point of a pair. The shapes are brought together until MuJoCo finds
them touching, and are then moved by between -1 and 5 mm along its normal. The height field has
cells of 5 cm with random heights of up to 2 cm, or cells of 2 cm and steps of 20 by 10 cm.
"""

import argparse
from itertools import combinations_with_replacement

import mujoco
import numpy as np
import torch

from torchrbd.algorithms.collision.fields import HeightField
from torchrbd.algorithms.simulation.narrow_phase.closed_forms import BETWEEN
from torchrbd.algorithms.simulation.narrow_phase.pairs import contact_points
from torchrbd.algorithms.simulation.narrow_phase.shapes import Geoms
from torchrbd.control import control_for
from torchrbd.io.hulls import hull_vertices

SOLIDS = ("sphere", "capsule", "ellipsoid", "cylinder", "box", "mesh")
APPROXIMATE = [
    ("plane", "mesh"),
    *(("hfield", kind) for kind in SOLIDS),
    *(pair for pair in combinations_with_replacement(SOLIDS, 2) if pair not in BETWEEN),
]
SIZES = ("0.05 0.09 0.07", "0.03 0.06 0.045")


class Pair:
    """Two shapes in MuJoCo. The first is fixed, and the second is a free body."""

    def __init__(self, kinds, margin=0.0, stairs=False):
        self.kinds, self.margin, rng = kinds, margin, np.random.default_rng(0)
        (rows, relief), assets, geoms = (51, 0.5) if stairs else (21, 0.02), [], []
        for k, (kind, size) in enumerate(zip(kinds, SIZES, strict=True)):
            attributes = f'size="{size}"'
            if kind == "mesh":
                points = rng.normal(size=(40, 3))
                points *= np.array(size.split(), float) / np.linalg.norm(points, axis=1)[:, None]
                assets.append(f'<mesh name="m{k}" vertex="{" ".join(map(str, points.ravel()))}"/>')
                attributes = f'mesh="m{k}"'
            elif kind == "hfield":
                shape = f'nrow="{rows}" ncol="{rows}" size="0.5 0.5 {relief} 1"'
                assets.append(f'<hfield name="h" {shape}/>')
                attributes = 'hfield="h"'
            geoms.append(f'<geom type="{kind}" {attributes} margin="{margin * k}"/>')
        self.model = mujoco.MjModel.from_xml_string(
            f"""<mujoco><option ccd_tolerance="1e-9" ccd_iterations="200"/>
            <asset>{"".join(assets)}</asset><worldbody>
            <body mocap="true">{geoms[0]}</body><body><freejoint/>{geoms[1]}</body>
            </worldbody></mujoco>"""
        )
        count = len(self.model.hfield_data)
        self.model.hfield_data[:] = (
            np.arange(count) % rows // 10 / 5 if stairs else rng.random(count)
        )
        self.data = mujoco.MjData(self.model)

    def collide(self, position):
        """MuJoCo's contacts, deepest first, as rows of a distance, a position and a normal."""
        self.data.qpos[:3] = position
        mujoco.mj_kinematics(self.model, self.data)
        mujoco.mj_collision(self.model, self.data)
        found = self.data.contact
        return np.c_[found.dist, found.pos, found.frame[:, :3]][np.argsort(found.dist)]

    def pose(self):
        """Both shapes' rotations and positions, `(2, 12)`."""
        return np.c_[self.data.geom_xmat, self.data.geom_xpos]

    def shallow(self, count, seed=0):
        """Poses `(count, 2, 12)`, and MuJoCo's contacts in each."""
        rng, poses, contacts = np.random.default_rng(seed), [], []
        for _ in range(count):
            self.data.qpos[3:], start = rng.normal(size=4), np.zeros(3)
            if self.kinds[0] in ("plane", "hfield"):
                start[:2], way = rng.uniform(-0.3, 0.3, 2), np.array([0, 0, 1.0])
            else:
                self.data.mocap_quat[0], way = rng.normal(size=4), rng.normal(size=3)
            way, near, far = way / np.linalg.norm(way), 0.0, 0.8
            for _ in range(13):
                middle = (near + far) / 2
                near, far = (
                    (middle, far) if len(self.collide(start + middle * way)) else (near, middle)
                )
            normal = self.collide(start + near * way)[0, 4:]
            contacts.append(self.collide(start + near * way - rng.uniform(-1e-3, 5e-3) * normal))
            poses.append(self.pose())
        return np.array(poses), contacts

    def points(self, poses):
        """Ours, for `poses (2, 12, B)`, or `(2, n, 12, B)`."""
        a, b = (self.shape(k, poses[k].reshape(-1, *poses.shape[-2:])) for k in range(2))
        margin = poses.new_full((1, 1), self.margin)
        return contact_points(control_for(poses), self.kinds, a, b, margin)

    def shape(self, k, pose):
        """The first or second, at `pose (n, 12, B)`."""

        def constant(x):
            return pose.new_tensor(np.array(x).tolist())[..., None]

        model, size, vertices = self.model, self.model.geom_size[k], None
        if self.kinds[k] == "hfield":
            frame = np.eye(4)
            frame[:2, 3] = -model.hfield_size[0, :2]
            rows, relief = model.hfield_nrow[0], model.hfield_size[0, 2]
            heights = model.hfield_data.reshape(rows, rows).T.ravel().astype(float) * relief
            given = ([0.0] * 3, heights, [rows] * 2, [1 / (rows - 1)] * 2, frame)
            return HeightField(control_for(pose), *map(constant, given))
        if self.kinds[k] == "mesh":
            first, count = (
                x[model.geom_dataid[k]] for x in (model.mesh_vertadr, model.mesh_vertnum)
            )
            hull = hull_vertices(model.mesh_vert[first : first + count])[0]
            size, vertices = np.abs(hull).max(0), constant(hull)[None]
        return Geoms(pose[:, :9].unflatten(1, (3, 3)), pose[:, 9:], constant(size)[None], vertices)


def compare(kinds, count, dtype=torch.float64, stairs=False):
    """The share of contacts that both find, and their errors in distance (m) and normal (rad)."""
    pair = Pair(kinds, stairs=stairs)
    poses, contacts = pair.shallow(count)
    points = pair.points(torch.tensor(poses, dtype=dtype).movedim(0, -1))
    distance, index = (x.numpy() for x in points.distance[0].double().min(0))
    normals = points.normal[0].double().expand(points.distance.shape[1], 3, count).numpy()
    theirs = np.array([x[0] if len(x) else np.ones(7) for x in contacts])
    both, either = (distance < 0) & (theirs[:, 0] < 0), (distance < 0) | (theirs[:, 0] < 0)
    chord = np.linalg.norm(normals[index, :, np.arange(count)] - theirs[:, 4:], axis=1)[both]
    return (
        both.sum() / either.sum(),
        np.abs(distance - theirs[:, 0])[both],
        2 * np.arcsin(chord / 2),
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("pairs", nargs="*", help="such as box-box; by default all")
    parser.add_argument("--samples", type=int, default=300)
    parser.add_argument("--float32", action="store_true")
    parser.add_argument("--stairs", action="store_true")
    options = parser.parse_args()
    print("| pair | both find | distance, median | 99% (mm) | normal, median | 99% (degrees) |")
    print("|---|---|---|---|---|---|")
    for kinds in [tuple(x.split("-")) for x in options.pairs] or APPROXIMATE:
        dtype = torch.float32 if options.float32 else torch.float64
        share, distance, angle = compare(kinds, options.samples, dtype, options.stairs)
        errors = [
            *np.percentile(1e3 * distance, [50, 99]),
            *np.percentile(np.degrees(angle), [50, 99]),
        ]
        print(f"| {'-'.join(kinds)} | {share:.1%} |", *(f"{x:.3f} |" for x in errors), flush=True)


if __name__ == "__main__":
    main()
