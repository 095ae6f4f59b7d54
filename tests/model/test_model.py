import copy
import io
import pickle

import numpy as np
import pinocchio as pin
import pytest
import torch

import torchrbd as rbd
from torchrbd.model import description
from torchrbd.model.model import restore

from support.calls import CORE
from support.compare import assert_matches, random_state
from support.oracle import Oracle
from support.robots import ARM, BRANCHED, CASES, GEARED, ROOT, chain_urdf, random_urdf


def test_names_and_sizes():
    model = rbd.load(BRANCHED, floating_base=True)
    assert (model.nq, model.nv, model.joint_names) == (10, 9, ["joint1", "joint3", "joint4"])
    assert model.frame_names == [
        *model.link_names,
        "root_joint",
        *(f"joint{k}" for k in range(1, 5)),
    ]
    assert model.lower_limit.tolist() == [-np.inf] * 7 + [-2, -2, -np.inf]
    assert model.effort_limit.tolist() == [np.inf] * 6 + [50] * 3
    assert model.neutral().tolist() == [0] * 6 + [1] + [0] * 3
    assert rbd.load(BRANCHED, floating_base=True, convention="mujoco").neutral(2)[1, 3] == 1


def test_a_link_wins_a_name_collision():
    model = rbd.load(ARM.replace('name="joint2"', 'name="link1"'))
    assert model.frame_names[-2:] == ["joint1", "joint:link1"]
    poses = rbd.forward_kinematics(
        model, model.sample(), ["link1", "joint:joint1", "joint:link1", "link2"]
    )
    assert torch.equal(poses[::2], poses[1::2])


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_samples_are_seeded_and_within_limits(dtype):
    model = rbd.load(
        BRANCHED.replace('lower="-2" upper="2"', 'lower="0.1" upper="0.1000001"'),
        floating_base=True,
    )
    q, again = (
        model.sample(50, 20, dtype=dtype, generator=torch.Generator().manual_seed(1))
        for _ in range(2)
    )
    assert torch.equal(q, again) and q.dtype == dtype and q.shape == (50, 20, 10)
    assert ((model.lower_limit <= q) & (q <= model.upper_limit)).all()
    assert 3 < q[..., -1].max() <= np.pi
    assert_matches(q[..., 3:7].norm(dim=-1), torch.ones(50, 20), 1e-6)
    assert model.sample((2, 3)).shape == (2, 3, 10) and model.sample().dtype == torch.float32


def test_joint_order(backend):
    plain, order = rbd.load(BRANCHED), [2, 0, 1]
    model = rbd.load(BRANCHED, joint_order=[plain.joint_names[k] for k in order])
    state = random_state(plain, 3)
    assert_matches(rbd.aba(model, *(x[:, order] for x in state)), rbd.aba(plain, *state)[:, order])
    assert torch.equal(model.damping, plain.damping[order])


def test_locked_joints_match_pinocchios_reduced_model(backend):
    urdf = random_urdf(3, 5, ["revolute", "prismatic"])
    full, locked = rbd.load(urdf), {"joint2": 0.7, "joint3": -0.4}
    model, oracle = rbd.load(urdf, locked_joints=locked), Oracle(urdf, full)
    held = np.array([locked.get(name, 0.0) for name in full.joint_names])
    reduced = pin.buildReducedModel(
        oracle.pin, [oracle.pin.getJointId(name) for name in locked], held
    )
    state = random_state(model)
    assert_matches(
        rbd.aba(model, *state), pin.aba(reduced, reduced.createData(), *(x.numpy() for x in state))
    )
    held[[full.joint_names.index(name) for name in model.joint_names]] = state[0]
    assert_matches(rbd.forward_kinematics(model, state[0]), rbd.forward_kinematics(full, held))


def test_followers_are_locked_with_their_leader():
    path = CASES / "same/mimic_chain.urdf"
    model, full = rbd.load(path, locked_joints={"shoulder": 0.3}), rbd.load(path)
    q = torch.tensor([0.3], dtype=torch.float64)
    assert_matches(rbd.forward_kinematics(model, q[:0]), rbd.forward_kinematics(full, q))


@pytest.mark.parametrize("call", CORE.values(), ids=CORE)
def test_a_robot_without_joints(call, backend):
    model = rbd.load(chain_urdf(0))
    result = call(model, *random_state(model, 3))
    assert len(result) == 3 and result.shape[-1] in (0, 4)


def test_floating_base_follows_or_overrides_the_file():
    path = CASES / "same/floating_joint.urdf"
    assert [rbd.load(path, floating_base=flag).nv for flag in (None, True, False)] == [8, 8, 2]
    assert rbd.load(path).joint_names == ["shoulder", "elbow"]


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"joint_order": ["joint1"]}, "leaves out 'joint3'"),
        ({"joint_order": ["joint1", "joint3", "joint3"]}, "'joint3' more than once"),
        ({"joint_order": ["joint1", "joint3", "joint2"]}, "'joint2' mimics 'joint1'"),
        ({"joint_order": ["joint1", "jiont3"]}, "'jiont3'.*'joint3'"),
        ({"joint_order": "joint1"}, "a list"),
        ({"locked_joints": ["joint1"]}, "maps joint names to positions"),
        ({"locked_joints": {"knee": 0}}, "'knee'"),
        ({"locked_joints": {"joint1": float("nan")}}, "finite"),
        ({"locked_joints": {"joint1": [0, 1]}}, "expected 1"),
        ({"floating_base": "yes"}, "floating_base"),
        ({"convention": "isaac"}, "'isaaclab3'"),
        ({"convention": "isaaclab3"}, "needs joint_order"),
    ],
)
def test_bad_options(options, words):
    with pytest.raises(rbd.ArgumentError, match=words):
        rbd.load(GEARED, **options)


def test_with_frame(backend):
    plain, pose = rbd.load(BRANCHED), pin.exp6(np.arange(6.0) / 4)
    model = plain.with_frame("tip", "link2", pose.homogeneous).with_frame(
        "beyond", "tip", (0, 0, 0.1)
    )
    oracle, q = Oracle(BRANCHED, plain), plain.sample(3, dtype=torch.float64)
    parent = oracle.pin.frames[oracle.frame("link2")]
    place = parent.placement * pose * pin.SE3(np.eye(3), np.array([0, 0, 0.1]))
    oracle.pin.addFrame(pin.Frame("beyond", parent.parentJoint, place, pin.BODY))
    oracle.data = oracle.pin.createData()
    expected = oracle.over("jacobian", q, frames=["beyond"], reference="local")
    assert_matches(rbd.jacobian(model, q, ["site:beyond"], "local"), expected)
    assert model.frame_names == [*plain.frame_names, "tip", "beyond"]


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (("link1", "link2"), "exists already"),
        (("tip", "nowhere"), "'nowhere'"),
        (("tip", "link2", np.eye(3)), "shape"),
        (("tip", "link2", 2 * np.eye(4)), "rigid"),
        (("tip", "link2", torch.ones(3, requires_grad=True)), "gradient"),
    ],
)
def test_bad_frames(arguments, words):
    with pytest.raises(rbd.ArgumentError, match=words):
        rbd.load(ARM).with_frame(*arguments)


def saved_and_loaded(model):
    torch.save(model, buffer := io.BytesIO())
    return torch.load(io.BytesIO(buffer.getvalue()), weights_only=False)


@pytest.mark.parametrize(
    "clone", [copy.deepcopy, lambda m: pickle.loads(pickle.dumps(m)), saved_and_loaded]
)
def test_models_pickle_and_copy(clone):
    model = rbd.load(GEARED, floating_base=True, convention="mujoco", locked_joints={"joint3": 0.2})
    model = model.with_frame("tip", "link4", (1, 2, 3)).replace(mass=torch.rand(5))
    q = model.sample(2)
    expected, other = rbd.crba(model, q), clone(model)
    model.mass.zero_()
    assert torch.equal(rbd.crba(other, q), expected) and other.frame_names == model.frame_names


def test_a_model_stored_in_format_1_opens():
    stored = (ROOT / "tests/model/format_1.json").read_text()
    # The pickle that a released version wrote: a call of `restore` on that text and no parameters.
    written = b"ctorchrbd.model.model\nrestore\n(" + pickle.dumps(stored, 0)[:-1] + b"(dtR."
    model, fresh = (
        pickle.loads(written),
        rbd.load(CASES / "same/mimic_chain.urdf", floating_base=True),
    )
    state = random_state(model, 2)
    assert_matches(rbd.rnea(model, *state), rbd.rnea(fresh, *state))
    assert model.frame_names == [*fresh.frame_names, "tip"]
    assert model.actuator_names == fresh.actuator_names and model.loop_names == []
    with pytest.raises(rbd.RobotFileError, match="Upgrade"):
        description.from_json(stored.replace('"version": 1', '"version": 99'))


def test_format_1_has_lost_the_actuators_of_an_mjcf_but_not_those_of_a_urdf():
    stored = (ROOT / "tests/model/format_1_mjcf.json").read_text()
    model, zero = restore(stored, {}), torch.zeros(1)
    assert_matches(rbd.aba(model, zero, zero, zero + 3), [1.5])
    with pytest.raises(rbd.NotModelledError, match="format 1"):
        rbd.spring_torque(model, zero, zero)
    model = restore((ROOT / "tests/model/format_1_world.json").read_text(), {})
    assert model.link_names[0] == "world" and rbd.actuator_torque(model, zero, zero, zero + 3) == 3


EDITS = [lambda m: m.mass.mul_(2), lambda m: m.com[1].zero_(), lambda m: m.gravity.requires_grad_()]


@pytest.mark.parametrize("edit", EDITS)
def test_an_edited_constant_raises_and_the_model_is_kept(edit, backend):
    model, q = rbd.load(ARM), torch.zeros(2)
    expected = rbd.crba(model, q)
    edit(model)
    with pytest.raises(rbd.ArgumentError, match="immutable"):
        rbd.crba(model, q)
    assert torch.equal(rbd.crba(model, q), expected) and torch.equal(model.mass, rbd.load(ARM).mass)
    with pytest.raises(AttributeError):
        model.mass = model.mass * 2


def test_a_chain_of_a_thousand_links():
    """Pinocchio's data for it would take over 20 GB, so the poses are multiplied out here."""
    model = pickle.loads(pickle.dumps(rbd.load(chain_urdf(1000))))
    q, v, a = (x.numpy() for x in random_state(model))
    expected = np.eye(4)
    for link, angle in zip(model._constants.description.links[1:], q, strict=True):
        turn = pin.exp6(np.r_[0, 0, 0, angle * np.array(link.joints[0].axis)])
        expected = expected @ link.origin @ turn.homogeneous
    with rbd.backend("torch"):
        assert_matches(rbd.forward_kinematics(model, q, "link1000"), expected)
        assert_matches(rbd.aba(model, q, 0 * v, rbd.rnea(model, q, 0 * v, a)), a, 1e-5)
