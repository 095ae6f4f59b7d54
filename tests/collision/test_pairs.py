import warnings

import mujoco
import numpy as np
import pytest
import torch
import trimesh

import torchrbd as rbd
from torchrbd import collision

from support.shapes import arm_of, ball, collision_of

BALL = collision_of(ball(0.05))
URDF = arm_of(*[BALL] * 4)
pytestmark = pytest.mark.filterwarnings("error::torchrbd.errors.ModelWarning")


def pairs_of(source, rules=None, **options):
    srdf = None if rules is None else f'<robot name="arm">{rules}</robot>'
    return {"".join(x) for x in collision.load(source, rbd.load(source), srdf, **options).pairs}


def rule(pair, verb="disable"):
    return f'<{verb}_collisions link1="{pair[0]}" link2="{pair[1]}"/>'


def test_adjacent_links_are_skipped_even_across_a_link_without_shapes():
    assert pairs_of(URDF) == {"ac", "ad", "bd"}
    assert pairs_of(URDF, ignore=[("d", "a")]) == {"ac", "bd"}
    assert pairs_of(arm_of(BALL, "", BALL, BALL)) == {"ad"}


def test_links_that_always_overlap_are_skipped():
    urdf = arm_of(collision_of(ball(0.75)), BALL, BALL, BALL)
    with pytest.warns(rbd.ModelWarning, match=r"not tested.*\('a', 'c'\).*are tested.*'a', 'd'"):
        assert pairs_of(urdf) == {"ad", "bd"}
    assert pairs_of(urdf, ignore=[("a", "c"), ("a", "d")]) == {"bd"}
    with pytest.warns(rbd.ModelWarning, match=r"not tested.*\('a', 'b'\), \('a', 'c'\)"):
        assert pairs_of(urdf, rule("ad")) == {"bc", "bd", "cd"}


def test_an_srdf_decides():
    assert pairs_of(URDF, rule("ba") + rule("bd")) == {"ac", "ad", "bc", "cd"}
    default = '<disable_default_collisions link="a"/>'
    assert pairs_of(URDF, default + rule("ca", "enable")) == {"ac", "bc", "bd", "cd"}
    with pytest.warns(rbd.ModelWarning, match="links 'z', which the model lacks"):
        assert "ab" not in pairs_of(URDF, rule("ab") + rule("az"))


@pytest.mark.parametrize(
    ("rules", "message"),
    [
        (rule("xy"), "another robot's"),
        ('<link name="a"/>', "expected an SRDF"),
        ('<disable_collisions link1="a"/>', "link2"),
    ],
)
def test_a_wrong_srdf_is_refused(rules, message):
    with pytest.raises(rbd.RobotFileError, match=message):
        pairs_of(URDF, rules)


@pytest.mark.parametrize("seed", range(8))
def test_an_mjcfs_pairs_are_those_that_mujoco_collides(seed):
    """All spheres coincide at rest, so MuJoCo finds a contact for each pair that it tests."""
    random, spec, names = np.random.default_rng(seed), mujoco.MjSpec(), "abcdefgh"
    bodies = [spec.worldbody]
    for name in names:
        bodies.append(body := bodies[random.integers(len(bodies))].add_body(name=name))
        if random.random() < 0.8:
            body.add_joint(
                type=mujoco.mjtJoint.mjJNT_SLIDE, axis=random.normal(size=3), range=[-1, 1]
            )
        contype, conaffinity = random.integers(1, 4, 2)
        body.add_geom(name=name, size=[0.01, 0, 0], contype=contype, conaffinity=conaffinity)
    spec.add_exclude(bodyname1="b", bodyname2="g")
    spec.add_pair(geomname1="c", geomname2="h")
    if seed % 2:
        spec.option.disableflags |= mujoco.mjtDisableBit.mjDSBL_FILTERPARENT.value
    engine = spec.compile()
    mujoco.mj_kinematics(engine, data := mujoco.MjData(engine))
    mujoco.mj_collision(engine, data)
    weld = engine.body_weldid[engine.geom_bodyid]
    touching = [(a, b) for a, b in data.contact.geom if weld[a] != weld[b]]
    expected = {frozenset(engine.geom(int(k)).name for k in pair) for pair in touching}
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", rbd.ModelWarning)
        assert expected and set(map(frozenset, pairs_of(spec.to_xml()))) == expected


@pytest.fixture
def robot():
    model = rbd.load(URDF)
    return model, collision.load(URDF, model)


def test_an_attached_object_moves_with_its_link_and_comes_off(robot):
    model, shapes = robot
    pose = trimesh.transformations.compose_matrix(angles=[0, np.pi / 2, 0], translate=[0, 0, 0.1])
    held = collision.attach(model, shapes, "d", collision.Spheres([0, 0, 0.2], 0.03), pose=pose)
    world = collision.World(collision.Spheres([0.5, 0, 1], 0.1))
    with rbd.backend("torch"):
        distance = collision.distance(model, torch.zeros(3).double(), held, world)
    assert distance == pytest.approx(0.17)
    assert {part for part, other in held.pairs if other == "object"} == {*"abc"}
    dropped = held.without("object")
    assert dropped.pairs == shapes.pairs and torch.equal(dropped.centers, shapes.centers)


def test_an_object_may_touch_what_it_is_told_to(robot):
    def partners(**options):
        held = collision.attach(*robot, "c", collision.Spheres([0.2, 0, 0], 0.01), **options)
        return {part for part, other in held.pairs if other == "object"}

    assert partners() == {*"ab"}
    assert partners(touch_below=False, touch_links=["a"]) == {*"bd"}


@pytest.mark.parametrize(
    ("thing", "surface"),
    [
        (collision.Boxes(np.eye(4), [0.04, 0.02, 0.1]), trimesh.creation.box([0.04, 0.02, 0.1])),
        (collision.Capsules(np.eye(4), 0.02, 0.1), trimesh.creation.capsule(0.1, 0.02)),
        (collision.Cylinders(np.eye(4), 0.02, 0.1), trimesh.creation.cylinder(0.02, 0.1)),
        (trimesh.creation.cone(0.02, 0.1),) * 2,
    ],
    ids=["box", "capsule", "cylinder", "mesh"],
)
def test_an_attached_object_is_covered_closely(robot, thing, surface):
    held = collision.attach(*robot, "d", thing, max_spheres=3).without(*"abcd")
    gaps = (torch.cdist(torch.tensor(surface.sample(2000)), held.centers) - held.radii).amin(1)
    assert gaps.max() <= 0.002 and held.radii.max() < 0.035


@pytest.mark.parametrize(
    ("thing", "options", "message"),
    [
        (collision.Spheres(np.zeros((2, 1, 3)), 0.1), {}, "no leading dimensions"),
        (collision.Spheres([0, 0, 0], 0.1), {"name": "a"}, "no link or object has yet"),
        (collision.Spheres([0, 0, 0], 0.1), {"pose": 2 * np.eye(4)}, "not rigid"),
        (collision.Spheres([0, 0, 0], 0.1), {"touch_links": ["z"]}, "Unknown link"),
        ([], {}, "empty"),
        (3, {}, "not int"),
    ],
)
def test_a_bad_object_is_refused(robot, thing, options, message):
    with pytest.raises(rbd.ArgumentError, match=message):
        collision.attach(*robot, "d", thing, **options)
