"""A URDF's <loop_joint>."""

import pytest
import torch

import torchrbd as rbd
from torchrbd import sysid

from support.compare import assert_matches, random_state
from support.robots import chain_urdf

pytestmark = pytest.mark.filterwarnings("error::torchrbd.errors.ModelWarning")
ENDS = '<link1 link="link0" xyz="0.1 0.2 0.3" rpy="0.4 0 0"/><link2 link="link6" xyz="0 0 -0.1"/>'


def urdf(kind="spherical", inside=ENDS):
    loop = f'<loop_joint name="pin" type="{kind}">{inside}</loop_joint>'
    return chain_urdf(6).replace("</robot>", f"{loop}</robot>")


@pytest.fixture(autouse=True)
def without_compiling():
    with rbd.backend("torch"):
        yield


def relative_pose(model, q):
    first, second = torch.eye(4, dtype=torch.float64).repeat(2, 1, 1)
    first[:3, 3], second[2, 3] = first.new_tensor([0.1, 0.2, 0.3]), -0.1
    first[1:3, 1:3] = first.new_tensor([[0, -0.4], [0.4, 0]]).matrix_exp()
    poses = rbd.forward_kinematics(model, q, ["link0", "link6"])
    return torch.linalg.solve(poses[0] @ first, poses[1] @ second)


@pytest.mark.parametrize(("kind", "rows"), [("spherical", 3), ("fixed", 6)])
def test_the_ends_are_poses_in_their_links(kind, rows):
    model = rbd.load(urdf(kind))
    q = random_state(model)[0]
    error, pose = rbd.loop_error(model, q), relative_pose(model, q)
    assert model.loop_rows == {"pin": slice(0, rows)}
    assert_matches(error[:3], pose[:3, 3])
    if kind == "fixed":
        turn = torch.linalg.cross(torch.eye(3).double(), error[None, 3:])
        assert_matches(turn.matrix_exp(), pose[:3, :3])


@pytest.mark.parametrize("axis", [(0, -1, 0), (0.6, 0, 0.8), None])
@pytest.mark.parametrize("kind", ["revolute", "prismatic"])
def test_the_axis_is_what_stays_free(kind, axis):
    given = f'<axis xyz="{" ".join(map(str, axis))}"/>' if axis else ""
    model, axis = rbd.load(urdf(kind, ENDS + given)), torch.tensor(axis or (1, 0, 0), dtype=float)
    q = random_state(model)[0]
    error, pose = rbd.loop_error(model, q), relative_pose(model, q)
    if kind == "revolute":
        assert_matches(error[3:].norm(), torch.linalg.cross(axis, pose[:3, :3] @ axis).norm())
    else:
        assert_matches(error[:2].norm(), torch.linalg.cross(axis, pose[:3, 3]).norm())


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (urdf("sperical"), "'spherical'"),
        (urdf(inside=ENDS.replace("link6", "link60")), "not defined"),
        (urdf(inside=ENDS.replace("rpy", "ryp")), "ryp"),
        (urdf(inside=ENDS.replace("0 0 -0.1", "0 0")), "xyz"),
        (urdf(inside='<link1 link="link0"/>'), "one <link1> and one <link2>"),
        (urdf().replace("loop_joint", "loop"), "only <loop_joint>"),
    ],
    ids=range(6),
)
def test_a_faulty_loop_leaves_the_tree_and_stops_the_functions_of_loops(text, words):
    with pytest.warns(rbd.ModelWarning, match=words):
        model = rbd.load(text)
    assert rbd.crba(model, model.neutral()).shape == (6, 6)
    with pytest.raises(rbd.NotModelledError, match="the loop on"):
        rbd.close_loops(model, model.neutral())


def test_writing_parameters_keeps_the_loop_and_names_what_a_urdf_cannot_hold(tmp_path):
    model, path = rbd.load(urdf()), tmp_path / "new.urdf"
    sysid.write_urdf(model.replace(mass=2 * model.mass), urdf(), path)
    assert rbd.load(path).loop_names == ["pin"]
    with pytest.raises(rbd.ArgumentError, match="stiffness"):
        sysid.write_urdf(model.replace(stiffness=torch.ones(6)), urdf(), path)
    with pytest.warns(rbd.ModelWarning, match="'extra' are not in"):
        sysid.write_urdf(model.with_loop("link1", "link5", name="extra"), urdf(), path)
