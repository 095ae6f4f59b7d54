import numpy as np
import pinocchio as pin
import pytest
import torch
import trimesh

import torchrbd as rbd
from torchrbd import collision
from torchrbd.cli import main

from support.shapes import arm_of, ball, collision_of

MESH = '<mesh filename="part.stl"/>'
URDF = arm_of(
    f"<!-- café --><visual><geometry>{MESH}</geometry></visual>{collision_of(MESH, '0 0 0.1')}",
    collision_of('<capsule radius="0.02" length="0.05"/>') + collision_of(ball(0.03), "0.1 0 0"),
    collision_of(ball(0.04)),
)


@pytest.fixture
def robot(tmp_path):
    trimesh.creation.box([0.04, 0.04, 0.1]).export(tmp_path / "part.stl")
    (path := tmp_path / "robot.urdf").write_bytes(URDF.encode())
    return path


def spheres(robot, out, *more):
    return main(["spheres", str(robot), "--max-spheres", "6", "--out", str(out), *more])


@pytest.mark.parametrize("name", ["out.urdf", "elsewhere/out.urdf"])
def test_we_and_pinocchio_read_the_same_spheres_back(robot, name, capsys):
    (out := robot.parent / name).parent.mkdir(exist_ok=True)
    assert spheres(robot, out) == 0 and "6 spheres on 3 links" in capsys.readouterr().out
    model = rbd.load(out)
    fitted, saved = collision.load(robot, model, max_spheres=6), collision.load(out, model)
    assert saved.links == fitted.links and not saved.coverage
    assert torch.equal(saved.centers, fitted.centers) and torch.equal(saved.radii, fitted.radii)
    peer = pin.buildModelFromUrdf(str(out))
    found = pin.buildGeomFromUrdf(peer, str(out), pin.COLLISION).geometryObjects
    rows = [[*x.placement.translation, x.geometry.radius] for x in found]
    np.testing.assert_allclose(rows, np.column_stack([saved.centers, saved.radii]), atol=1e-15)
    pictures = pin.buildGeomFromUrdf(peer, str(out), pin.VISUAL, package_dirs=[str(out.parent)])
    assert pictures.ngeoms == 1


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
def test_the_rest_of_the_file_keeps_its_bytes(robot, encoding):
    text = URDF.replace("\n", "\r\n")
    robot.write_bytes(text.encode(encoding))
    out = robot.with_name("out.urdf")
    assert spheres(robot, out) == 0
    saved = out.read_bytes()
    assert saved.startswith(text[: text.index("<collision>")].encode(encoding))
    assert saved.decode(encoding).endswith(text[text.index('<link name="c">') :])


def test_no_file_is_lost_by_accident(robot, capsys):
    (other := robot.with_name("other.urdf")).write_text("mine")
    (link := robot.with_name("link.urdf")).symlink_to(robot)
    assert spheres(robot, other) == 1 and "--force" in capsys.readouterr().err
    assert spheres(robot, link, "--force") == 1 and "would lose" in capsys.readouterr().err
    assert spheres(robot, other, "--force", "--tolerance", "5") == 1
    assert other.read_text() == "mine" and robot.read_bytes() == URDF.encode()
    assert spheres(robot, other, "--force") == 0 and b"<sphere" in other.read_bytes()


def test_an_mjcf_is_reported_but_not_saved(tmp_path, capsys):
    body = '<body name="rod"><joint/><geom type="capsule" size="0.05 0.1"/></body>'
    (path := tmp_path / "rod.xml").write_text(f"<mujoco><worldbody>{body}</worldbody></mujoco>")
    assert main(["spheres", str(path)]) == 0 and "rod" in capsys.readouterr().out
    assert spheres(path, tmp_path / "out.urdf") == 1 and "is MJCF" in capsys.readouterr().err


def test_a_pair_that_a_coarse_fit_drops_is_named_again_at_each_load(tmp_path):
    rod = collision_of('<capsule radius="0.02" length="1.4"/>', rpy="1.5708 0 0")
    (robot := tmp_path / "robot.urdf").write_text(arm_of(rod, *[collision_of(ball(0.04))] * 2))
    out = tmp_path / "out.urdf"
    assert main(["spheres", str(robot), "--max-spheres", "3", "--out", str(out)]) == 0
    with pytest.warns(rbd.ModelWarning, match=r"not tested.*\('a', 'c'\)"):
        assert collision.load(out, rbd.load(out)).pairs == []


def test_package_dir_reaches_xacros_find(tmp_path):
    head = '<robot name="arm" xmlns:xacro="http://www.ros.org/wiki/xacro">'
    (package := tmp_path / "src/repository/parts").mkdir(parents=True)
    (package / "package.xml").write_text("<package><name>parts</name></package>")
    (package / "a.xacro").write_text(
        f'{head}<link name="a">{collision_of(ball(0.1))}</link></robot>'
    )
    robot, out = tmp_path / "robot.xacro", tmp_path / "out.urdf"
    robot.write_text(f'{head}<xacro:include filename="$(find parts)/a.xacro"/></robot>')
    assert spheres(robot, out, "--package-dir", str(tmp_path / "src")) == 0
    model = rbd.load(out)
    assert collision.load(robot, model, package_dirs=tmp_path / "src").radii.tolist() == [0.1]
    with pytest.raises(rbd.RobotFileError, match="'parts' was not found.*package_dirs"):
        collision.load(robot, model)
