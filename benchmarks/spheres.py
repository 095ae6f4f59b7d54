"""Sphere fitting: its time, and its accuracy as measured on the shapes that Pinocchio reads.

    python benchmarks/spheres.py ur5.urdf panda.urdf
    python benchmarks/spheres.py panda.urdf --srdf panda.srdf --problems problems.json

Without files it fits the arms of example-robot-data. With the problems of MotionBenchMaker, it
counts those whose start and goal are free.
"""

import argparse
import json
import os
import sysconfig
import tempfile
import time
from pathlib import Path

import coal
import numpy as np
import pinocchio as pin
import torch
import trimesh
from scipy.spatial import ConvexHull
from scipy.spatial.distance import cdist

import torchrbd as rbd
from torchrbd import collision

SHARE = Path(sysconfig.get_path("purelib")) / "cmeel.prefix/share"
ARMS = {
    "ur_description/urdf": ["ur3_robot", "ur5_robot", "ur10_robot"],
    "panda_description/urdf": ["panda"],
    "xarm_description/urdf": ["xarm7"],
    "kinova_description/robots": ["kinova"],
    "z1_description/urdf": ["z1"],
    "so_arm_description/urdf": ["so101"],
}


def surface_of(part):
    shape = part.geometry
    if part.meshPath.endswith(".obj"):  # coal scrambles the faces of one that also has lines
        return trimesh.load_mesh(part.meshPath).apply_scale(part.meshScale)
    if isinstance(shape, coal.Box):
        return trimesh.creation.box(2 * shape.halfSide)
    if isinstance(shape, coal.Cylinder):
        return trimesh.creation.cylinder(shape.radius, 2 * shape.halfLength, sections=512)
    if isinstance(shape, coal.Sphere):
        return trimesh.creation.icosphere(4, shape.radius)
    faces = [[face[0], face[1], face[2]] for face in map(shape.tri_indices, range(shape.num_tris))]
    return trimesh.Trimesh(shape.vertices(), faces)


def surfaces(path):
    """Each link's collision shapes as one mesh in its own frame."""
    model, parts = pin.buildModelFromUrdf(str(path)), {}
    folders = [str(SHARE), str(Path(path).parent)]
    found = pin.buildGeomFromUrdf(model, str(path), pin.COLLISION, package_dirs=folders)
    for shape in found.geometryObjects:
        link = model.frames[shape.parentFrame]
        pose = link.placement.actInv(shape.placement).homogeneous
        parts.setdefault(link.name, []).append(surface_of(shape).apply_transform(pose))
    return {link: trimesh.util.concatenate(meshes) for link, meshes in parts.items()}


def measure(surface, centers, radii, samples=100_000):
    """How far the surface lies outside the spheres, and how far those reach beyond its hull."""
    points = np.vstack(
        [surface.vertices, trimesh.sample.sample_surface(surface, samples, seed=1)[0]]
    )
    uncovered = (cdist(points, centers) - radii).min(1).max()
    hull = ConvexHull(surface.vertices)
    directions = np.vstack([hull.equations[:, :3], trimesh.creation.icosphere(4).vertices])
    corners = hull.points[hull.vertices]
    support = np.array([(corners @ direction).max() for direction in directions])
    return uncovered, (centers @ directions.T + radii[:, None] - support).max()


def measure_links(path, shapes):
    links, centers, radii = np.array(shapes.links), shapes.centers.numpy(), shapes.radii.numpy()
    return {
        link: measure(surface, centers[links == link], radii[links == link])
        for link, surface in surfaces(path).items()
        if link in shapes.coverage
    }


def world_of(obstacles):
    pose = np.array([pin.XYZQUATToSE3(x["position"] + x["xyzw"]).homogeneous for x in obstacles])
    size = np.array([x.get("size") or [x["radius"], x["length"], 0] for x in obstacles])
    box = np.array([x["kind"] == "box" for x in obstacles])
    cylinders = collision.Cylinders(pose[~box], size[~box, 0], size[~box, 1])
    return collision.World(collision.Boxes(pose[box], size[box]), cylinders)


def count_free(model, shapes, problems):
    ends = [torch.tensor([x["start"], x["goal"]], dtype=torch.float64) for x in problems]
    worlds = [world_of(x["obstacles"]) for x in problems]
    return sum(
        bool(collision.is_free(model, q, shapes, world).all())
        for q, world in zip(ends, worlds, strict=True)
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("robots", nargs="*", type=Path)
    parser.add_argument("--srdf", type=Path)
    parser.add_argument("--problems", type=Path)
    parser.add_argument("--max-spheres", type=int, default=100)
    options = parser.parse_args()
    examples = SHARE / "example-robot-data/robots"
    arms = [examples / folder / f"{name}.urdf" for folder in ARMS for name in ARMS[folder]]
    print(f"{'robot':<28} spheres  uncovered, mm  excess, mm   fit, s  cached, s")
    for path in options.robots or arms:
        model, seconds = rbd.load(path), []
        for _ in range(2):
            start = time.perf_counter()
            shapes = collision.load(path, model, options.srdf, max_spheres=options.max_spheres)
            seconds.append(time.perf_counter() - start)
        uncovered, excess = 1e3 * np.max([(0, 0), *measure_links(path, shapes).values()], 0)
        fit = f"{len(shapes.links):7} {uncovered:14.2f} {excess:11.1f}"
        print(f"{path.stem:<28} {fit} {seconds[0]:8.1f} {seconds[1]:10.2f}", flush=True)
        if options.problems:
            problems = json.loads(options.problems.read_text())["problems"]
            print(f"Free start and goal: {count_free(model, shapes, problems)} of {len(problems)}")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        os.environ["TORCHRBD_CACHE_DIR"] = folder
        main()
