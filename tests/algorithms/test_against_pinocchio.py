import json
import warnings

import pytest
import torch

import torchrbd as rbd
from torchrbd import robots

from support.compare import assert_matches, random_state
from support.oracle import REFERENCES, Oracle
from support.robots import (
    BRANCHED,
    CASES,
    CONVENTIONS,
    EXAMPLE_ROBOTS,
    GEARED,
    PAPER_ROBOTS,
    load_in,
    paper_robot,
    random_urdf,
    urdf_tree,
)

KINEMATICS, INVERSE, FORWARD = 1e-14, 1e-13, 1e-10


def check_kinematics(model, oracle, frames, references=("world_aligned",)):
    q = model.sample(3, dtype=torch.float64)
    expected = oracle.over("forward_kinematics", q, frames=frames)
    assert_matches(rbd.forward_kinematics(model, q, frames), expected, KINEMATICS)
    for reference in references:
        expected = oracle.over("jacobian", q, frames=frames, reference=reference)
        assert_matches(rbd.jacobian(model, q, frames, reference), expected, KINEMATICS)


def check_dynamics(model, oracle, pushed=(), forward=True):
    q, v, a = random_state(model, 3)
    values = torch.randn(len(pushed), 3, 6, dtype=torch.float64)
    wrenches = dict(zip(pushed, values, strict=True))
    expected = oracle.over("rnea", q, v, a, *values, frames=pushed)
    assert_matches(rbd.rnea(model, q, v, a, wrenches), expected, INVERSE)
    assert_matches(rbd.crba(model, q), oracle.over("crba", q), INVERSE)
    if forward:
        expected = oracle.over("aba", q, v, a, *values, frames=pushed)
        assert_matches(rbd.aba(model, q, v, a, wrenches), expected, FORWARD)


@pytest.mark.parametrize("name", PAPER_ROBOTS)
def test_the_papers_robots(name, backend):
    path, floating = paper_robot(name)
    model = rbd.load(path, floating_base=floating)
    oracle = Oracle(path, model, floating)
    assert model.joint_names == list(oracle.pin.names)[1 + floating :]
    check_kinematics(model, oracle, [PAPER_ROBOTS[name]], REFERENCES)
    check_dynamics(model, oracle)


@pytest.mark.parametrize("name", robots.NAMES)
def test_built_in_robots(name, backend):
    model = rbd.load(name)
    oracle = Oracle(robots.path(name), model, model.floating_base)
    check_kinematics(model, oracle, model.link_names[-2:])
    check_dynamics(model, oracle)


@pytest.mark.parametrize("seed", range(8))
def test_random_trees_in_every_convention(seed, backend):
    kinds = ["revolute", "revolute", "continuous", "prismatic", "fixed"] + ["floating"] * (seed > 3)
    urdf, add_base = random_urdf(seed, 6, kinds), seed % 3 > 0 and seed < 4
    model = load_in(CONVENTIONS[seed % 4], urdf, floating_base=add_base or None)
    oracle = Oracle(urdf, model, add_base)
    check_kinematics(model, oracle, model.frame_names, [list(REFERENCES)[seed % 3]])
    check_dynamics(model, oracle, pushed=["link0", "link3", "link6", "joint6"])


@pytest.mark.parametrize("convention", CONVENTIONS)
@pytest.mark.parametrize("urdf", [BRANCHED, GEARED], ids=["branched", "geared"])
def test_floating_base_in_every_convention(urdf, convention, backend):
    model = load_in(convention, urdf, floating_base=True)
    oracle = Oracle(urdf, model, add_base=True)
    check_kinematics(model, oracle, ["link4", "link2"], ["local"])
    check_dynamics(model, oracle, pushed=["link2"])


def test_a_level_with_floating_and_one_axis_joints(backend):
    urdf = urdf_tree([(0, "revolute"), (0, "floating"), (1, "floating"), (2, "prismatic")])
    model = rbd.load(urdf, convention="mujoco")
    oracle = Oracle(urdf, model)
    check_kinematics(model, oracle, model.link_names, REFERENCES)
    check_dynamics(model, oracle)


@pytest.mark.parametrize(
    "path", sorted(CASES.glob("same/*.clean.urdf")), ids=lambda path: path.stem
)
def test_odd_files_give_the_dynamics_of_their_clean_twins(path):
    model = rbd.load(path.with_name(path.name.replace(".clean", "")))
    oracle = Oracle(path, model)
    turned = ("fore", "hand") if path.name.startswith("axis_negative") else ()
    with rbd.backend("torch"):
        shared = [name for name in rbd.load(path).link_names if name not in turned]
        check_kinematics(model, oracle, shared)
        check_dynamics(model, oracle)


@pytest.mark.parametrize(
    ("name", "words"), json.loads((CASES / "refuse/expected.json").read_text()).items()
)
def test_broken_files_are_refused(name, words):
    with pytest.raises(rbd.RobotFileError) as caught:
        rbd.load(CASES / "refuse" / name)
    assert any(word in str(caught.value).lower() for word in words)


EXAMPLES = sorted(path for path in EXAMPLE_ROBOTS.rglob("*.urdf") if path.name != "ur3.urdf")
SINGULAR = ("romeo.urdf", "romeo_laas_small.urdf")


def test_example_robot_data_is_complete():
    assert len(EXAMPLES) == 68


@pytest.mark.parametrize("path", EXAMPLES, ids=lambda path: path.stem)
def test_example_robot_data(path):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", rbd.ModelWarning)
        model = rbd.load(path, floating_base=True, mimic=False)
    has_own_base = 'type="floating"' in path.read_text() and "root_joint" not in model.frame_names
    oracle = Oracle(path, model, add_base=not has_own_base, mimic=False)
    with rbd.backend("torch"):
        check_kinematics(model, oracle, model.link_names[::5])
        check_dynamics(model, oracle, forward=path.name not in SINGULAR)
        if path.name in SINGULAR:
            with pytest.raises(rbd.SingularModelError, match="joint '"):
                rbd.aba(model, *random_state(model))
