import runpy

import numpy as np
import pytest
import torch
import trimesh

import torchrbd as rbd
from torchrbd import collision
from torchrbd.collision.fitting import budget

from support.counting import count_calls
from support.robots import EXAMPLE_ROBOTS, ROOT
from support.shapes import BOX, arm_of, ball, collision_of

BENCHMARK = runpy.run_path(str(ROOT / "benchmarks/spheres.py"))
pytestmark = pytest.mark.filterwarnings("ignore::torchrbd.errors.ModelWarning")


def fitted(urdf, **options):
    return collision.load(urdf, rbd.load(urdf), **options)


def check_report(shapes, surface, tolerance=0.002):
    """The report bounds what is uncovered, and gives the excess."""
    uncovered, excess = BENCHMARK["measure"](surface, shapes.centers.numpy(), shapes.radii.numpy())
    assert uncovered <= shapes.coverage["a"].uncovered + 1e-7 <= tolerance + 2e-7
    assert excess == pytest.approx(shapes.coverage["a"].excess, abs=3e-4)


def test_an_arm_is_covered_within_the_promised_bounds():
    path = EXAMPLE_ROBOTS / "panda_description/urdf/panda.urdf"
    shapes = fitted(path)
    measured = BENCHMARK["measure_links"](path, shapes)
    assert len(shapes.links) <= 100 and len(measured) == 11
    for link, (uncovered, excess) in measured.items():
        assert uncovered <= 0.002 and excess <= 0.03
        assert excess == pytest.approx(shapes.coverage[link].excess, abs=3e-4)
    assert measured["panda_hand"][1] < measured["panda_link0"][1] / 2


@pytest.mark.parametrize(
    ("shape", "surface", "tolerance"),
    [
        (BOX, trimesh.creation.box([0.1, 0.06, 0.3]), 0.002),
        ('<cylinder radius=".2" length=".1"/>', trimesh.creation.cylinder(0.2, 0.1, 512), 0),
        ('<capsule radius=".05" length=".4"/>', trimesh.creation.capsule(0.4, 0.05), 0.002),
        (
            '<ellipsoid a=".1" b=".2" c=".05"/>',
            trimesh.creation.icosphere(4).apply_scale([0.1, 0.2, 0.05]),
            0,
        ),
    ],
    ids=["box", "cylinder", "capsule", "ellipsoid"],
)
def test_primitives_are_covered_where_they_are_placed(shape, surface, tolerance):
    urdf = arm_of(collision_of(shape, "0.1 0.2 0.3", "0.4 0.5 0.6"))
    pose = trimesh.transformations.compose_matrix(angles=[0.4, 0.5, 0.6], translate=[0.1, 0.2, 0.3])
    shapes = fitted(urdf, max_spheres=4, tolerance=tolerance)
    check_report(shapes, surface.copy().apply_transform(pose), tolerance)


@pytest.mark.parametrize("fault", ["open", "soup", "slivers"])
def test_broken_meshes_are_covered(fault, tmp_path):
    box, random = trimesh.creation.box([0.1, 0.2, 0.3]).triangles, np.random.default_rng(0)
    triangles = {
        "open": box[:7],
        "soup": random.uniform(0, 0.2, (20, 3, 3)),
        "slivers": np.concatenate([box, box[:4, ::-1], box[:, [0, 0, 1]], box[:, [0, 0, 0]]]),
    }[fault]
    mesh = trimesh.Trimesh(**trimesh.triangles.to_kwargs(triangles), process=False)
    mesh.export(path := tmp_path / "part.stl")
    check_report(fitted(arm_of(collision_of(f'<mesh filename="{path}"/>')), max_spheres=4), mesh)


@pytest.mark.parametrize("size", [(0.1, 0.2, 0), (0.2, 0, 0), (1e-6, 1e-6, 1e-6), (90, 60, 200)])
def test_flat_tiny_and_huge_boxes_are_covered(size):
    urdf = arm_of(collision_of('<box size="{} {} {}"/>'.format(*size)))
    shapes = fitted(urdf, max_spheres=2)
    points = (torch.rand(2000, 3, dtype=torch.float64) - 0.5) * torch.tensor(size)
    points[:, 2] = size[2] / 2
    assert (torch.cdist(points, shapes.centers) - shapes.radii).amin(1).max() <= 0.002


def test_a_files_own_spheres_stay_and_count_against_the_budget():
    urdf = arm_of(collision_of(ball(0.05), "1 2 3") + collision_of(BOX), collision_of(ball(0.07)))
    shapes = fitted(urdf, max_spheres=5)
    assert shapes.links == [*"aaaab"] and list(shapes.coverage) == ["a"]
    assert shapes.centers[0].tolist() == [1, 2, 3] and shapes.radii[[0, 4]].tolist() == [0.05, 0.07]


def test_weights_move_spheres_between_links():
    urdf = arm_of(*[collision_of('<capsule radius=".02" length=".2"/>')] * 2)
    plain, weighted = (fitted(urdf, max_spheres=12, weights=x) for x in (None, {"a": 50}))
    assert plain.links.count("a") < 6 < weighted.links.count("a")


def test_the_cache_follows_the_mesh_and_survives_damage(tmp_path, monkeypatch):
    monkeypatch.setenv("TORCHRBD_CACHE_DIR", str(cache := tmp_path / "cache"))
    fits = count_calls(monkeypatch, budget, "_fit")
    trimesh.creation.box([0.1, 0.1, 0.2]).export(path := tmp_path / "part.stl")
    urdf = arm_of(collision_of(f'<mesh filename="{path}"/>'))
    first = fitted(urdf, max_spheres=1)
    assert fitted(urdf, max_spheres=1).coverage == first.coverage and len(fits) == 1
    for entry in cache.iterdir():
        entry.write_bytes(entry.read_bytes()[:-3])
    assert torch.equal(fitted(urdf, max_spheres=1).radii, first.radii) and len(fits) == 2
    assert fitted(urdf, max_spheres=1, tolerance=0).radii > first.radii
    trimesh.creation.box([0.1, 0.1, 0.4]).export(path)
    assert fitted(urdf, max_spheres=1).radii > 1.5 * first.radii


@pytest.mark.parametrize(
    ("size", "message"), [("0.1 0.1 1", "stick out of 'a'"), ("100 100 300", "millimetres")]
)
def test_a_poor_fit_warns(size, message):
    with pytest.warns(rbd.ModelWarning, match=message):
        fitted(arm_of(collision_of(f'<box size="{size}"/>')), max_spheres=1)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"max_spheres": 0}, "from 1 to 1,000"),
        ({"max_spheres": 1001}, "from 1 to 1,000"),
        ({"tolerance": 2}, "from 0 to 0.1 m"),
        ({"tolerance": float("nan")}, "from 0 to 0.1 m"),
        ({"weights": {"z": 1}}, "Unknown link"),
        ({"weights": {"a": 0}}, "above zero"),
    ],
)
def test_bad_options_are_named(options, message):
    with pytest.raises(rbd.ArgumentError, match=message):
        fitted(arm_of(collision_of(BOX)), **options)


def test_a_file_without_shapes_or_of_another_robot_is_refused():
    with pytest.raises(rbd.RobotFileError, match="no collision geometry"):
        fitted(arm_of("", ""))
    links = [collision_of(ball(0.1))] * 2
    with pytest.raises(rbd.ArgumentError, match="lie elsewhere"):
        collision.load(arm_of(*links), rbd.load(arm_of(*links, step=0.5)))
    with pytest.raises(rbd.ArgumentError, match="no links 'b'"):
        collision.load(arm_of(*links), rbd.load(arm_of("")))
