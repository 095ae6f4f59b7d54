"""Which models shapes accept, and what loading and attaching tell their user."""

import json
import pickle

import pytest
import torch
import trimesh

import torchrbd as rbd
from torchrbd import collision

from support.shapes import arm_of, ball, collision_of

BALL = collision_of(ball(0.05))
URDF, LONGER = arm_of(*[BALL] * 4), arm_of(*[BALL] * 4, step=0.4)
THING = collision.Spheres([0, 0, 0.1], 0.01)
pytestmark = pytest.mark.filterwarnings("error::torchrbd.errors.ModelWarning")


@pytest.fixture
def model():
    return rbd.load(URDF)


@pytest.fixture
def shapes(model):
    return collision.load(URDF, model)


def test_another_robot_with_the_same_names_is_refused(model, shapes, backend):
    other, held = rbd.load(LONGER), collision.attach(model, shapes, "d", THING)
    pickled = pickle.loads(pickle.dumps(shapes))
    for each in (shapes, shapes.padded(0.01), shapes.without("a"), held, pickled):
        with pytest.raises(rbd.ArgumentError, match="another robot.*'b', 'c', 'd' lie elsewhere"):
            collision.self_distance(other, other.neutral(), each)
    with pytest.raises(rbd.ArgumentError, match="another robot"):
        collision.attach(other, shapes, "d", THING)
    with pytest.raises(rbd.ArgumentError, match="does not match the model"):
        collision.load(URDF, other)


def test_the_same_robot_is_accepted_in_every_form(model, shapes):
    def gap(model, shapes=shapes):
        with rbd.backend("torch"):
            return collision.self_distance(model, model.neutral(), shapes).item()

    for same in (
        rbd.load(URDF, convention="mujoco", floating_base=True),
        rbd.load(URDF, joint_order=["to_d", "to_b", "to_c"]),
        rbd.load(URDF, locked_joints={"to_d": 1.0}),
        model.with_frame("tip", "d", [0, 0, 1]).with_loop("tip", "a"),
    ):
        assert gap(same) == gap(model, collision.load(URDF, same)) == pytest.approx(0.5)
    stretched = model.replace(origin=rbd.load(LONGER).origin)
    assert gap(stretched) == gap(stretched.with_frame("tip", "d")) == pytest.approx(0.7)
    assert gap(model, pickle.loads(pickle.dumps(shapes))) == pytest.approx(0.5)
    # What is made by hand, or was stored without the joints' places, suits any robot.
    by_hand = collision.Shapes(shapes.links, shapes.centers, shapes.radii, shapes.pairs)
    assert by_hand._text == json.dumps(json.loads(shapes._text)[:5])
    assert gap(rbd.load(LONGER), by_hand) == pytest.approx(0.7)


def test_without_takes_lists(shapes):
    assert shapes.without(["a", "b"], "c").links == ["d"]
    with pytest.raises(rbd.ArgumentTypeError, match="list of names"):
        shapes.without(3)


def test_the_repr_says_what_its_figures_cover(model, shapes):
    held = collision.attach(model, shapes, "d", collision.Capsules(torch.eye(4), 0.01, 0.02))
    assert "; fitted only to 'object': covered to" in repr(held)
    assert "pairs, covered to" in repr(held.without([*"abcd"]))


def test_loading_says_what_it_leaves_out_or_exceeds(model, tmp_path):
    seen = f"<visual><geometry>{ball(0.1)}</geometry></visual>"
    with pytest.warns(rbd.ModelWarning, match="links 'b' have a <visual> but no <collision>"):
        collision.load(arm_of(BALL + seen, seen, "", BALL), model)
    with pytest.warns(rbd.ModelWarning, match="own 4 spheres .* max_spheres is exceeded"):
        collision.load(URDF, model, max_spheres=3)
    assert len(collision.load(arm_of(BALL * 101, "", "", ""), model).links) == 101
    with pytest.raises(rbd.RobotFileError, match=r"gone.srdf: no such SRDF file\.$"):
        collision.load(URDF, model, tmp_path / "gone.srdf")


def test_attaching_names_the_mistake(model, shapes):
    with pytest.raises(rbd.ArgumentError, match="'object' is attached already, to 'd'"):
        collision.attach(model, collision.attach(model, shapes, "d", THING), "c", THING)
    with pytest.raises(rbd.ArgumentError, match="'package://cups/cup.stl' is an address"):
        collision.attach(model, shapes, "d", "package://cups/cup.stl")
    with pytest.warns(rbd.ModelWarning, match=r"millimetres, pass a Trimesh after apply_scale"):
        collision.attach(model, shapes, "d", trimesh.creation.box([40, 40, 90]), max_spheres=1)
