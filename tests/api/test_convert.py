from itertools import product

import mujoco
import numpy as np
import pytest
import torch

import torchrbd as rbd

from support import mujoco_oracle
from support.compare import assert_matches, random_state
from support.oracle import Oracle
from support.robots import ARM, BRANCHED, CONVENTIONS, GEARED, load_in, urdf_tree
from support.scenes import mixed_scene

PAIRS = list(product(CONVENTIONS, repeat=2))


def floating(convention, text=BRANCHED):
    model = load_in(convention, text, floating_base=True)
    assert model.com[0].abs().min() > 0.005  # or some wrong conventions would pass
    return model


def full_state(model, *batch):
    return *random_state(model, *batch), torch.randn(*batch, model.nv, dtype=torch.float64)


@pytest.fixture
def eager():
    with rbd.backend("torch"):
        yield


@pytest.mark.parametrize(("old", "new"), PAIRS)
def test_both_states_are_one_state_to_pinocchio(old, new, backend):
    models = floating(old), floating(new)
    state = full_state(models[0], 3)
    states = state, rbd.convert(*models, *state)
    oracles = [Oracle(BRANCHED, model, add_base=True) for model in models]
    for sample in range(3):
        seen = []
        for oracle, (q, v, a, tau) in zip(oracles, states, strict=True):
            q, v, a, tau = (x[sample].numpy() for x in (q, v, a, tau))
            seen.append(np.concatenate([*oracle.state(q, v, a), oracle.tangent(q) @ tau]))
        assert_matches(*seen)
    assert_matches(*((v * tau).sum(-1) for _, v, _, tau in states))


@pytest.mark.parametrize(("old", "new"), PAIRS)
@pytest.mark.parametrize("text", [mixed_scene(), GEARED], ids=["scene", "geared"])
def test_dynamics_and_power_are_the_same_in_every_convention(text, old, new, eager):
    load = floating if text is GEARED else load_in
    source, target = load(old, text), load(new, text)
    q, v, a = random_state(source, 3)
    tau = rbd.rnea(source, q, v, a)
    converted = q2, v2, a2, tau2 = rbd.convert(source, target, q, v, a, tau)
    assert_matches(rbd.forward_kinematics(target, q2), rbd.forward_kinematics(source, q))
    assert_matches(rbd.rnea(target, q2, v2, a2), tau2)
    assert_matches((v2 * tau2).sum(-1), (v * tau).sum(-1))
    for back, given in zip(rbd.convert(target, source, *converted), (q, v, a, tau), strict=True):
        assert_matches(back, given)


@pytest.mark.parametrize("convention", CONVENTIONS)
def test_an_mjcf_in_any_convention_moves_as_in_mujoco(convention, eager):
    engine = mujoco.MjModel.from_xml_string(mixed_scene())
    model, native = load_in(convention, engine), rbd.load(engine)
    q, v, tau = (x.numpy() for x in random_state(model))
    qpos, qvel, qacc, force = rbd.convert(model, native, q, v, rbd.aba(model, q, v, tau), tau)
    data = mujoco_oracle.at(engine, qpos, qvel)
    assert_matches(qacc, mujoco_oracle.acceleration(engine, data, force))
    assert_matches(rbd.convert(model, native, model.neutral(dtype=torch.float64)), engine.qpos0)


def test_a_robots_urdf_and_its_mjcf(eager):
    spec = mujoco.MjSpec.from_string(BRANCHED)
    spec.body("link0").add_freejoint().name = "free"
    source, target = floating("isaaclab3"), rbd.load(spec)
    q, v, a = random_state(source, 3)
    *state, tau = rbd.convert(source, target, q, v, a, rbd.rnea(source, q, v, a))
    assert_matches(rbd.rnea(target, *state), tau, 1e-9)


def test_placement_inertia_and_frames_do_not_matter(eager):
    spec = mujoco.MjSpec.from_string(ARM)
    spec.body("link0").pos, spec.body("link0").quat = [1, 2, 3], [0.5, 0.5, 0.5, 0.5]
    spec.body("link2").mass = 9
    target = rbd.load(spec, joint_order=["joint2", "joint1"]).with_frame("tool", "link2")
    assert rbd.convert(rbd.load(ARM), target, torch.tensor([1.0, 2.0])).tolist() == [2, 1]


def test_results_follow_the_arguments(backend):
    source, target = floating("mujoco"), floating("pinocchio")
    q, v, a, tau = (x.float() for x in full_state(source, 2))
    expected = rbd.convert(source, target, q, v, a, tau)
    heavy = source.replace(mass=torch.ones(5, 1, len(source.link_names), requires_grad=True))
    alone = rbd.convert(heavy, target, q)
    assert torch.equal(alone, expected[0]) and not alone.requires_grad
    q2, tau2 = rbd.convert(source, target, q[0].numpy(), tau=tau.numpy())
    assert (type(tau2), q2.shape, tau2.dtype) == (np.ndarray, q.shape, np.float32)
    assert_matches(tau2[0], expected[3][0], 1e-6)
    copy = rbd.convert(source, source, q)
    assert torch.equal(copy, q) and copy.data_ptr() != q.data_ptr()


def test_gradients(backend):
    source, target = floating("isaaclab2"), floating("pinocchio")
    state = [x.requires_grad_() for x in full_state(source, 2)]
    assert torch.autograd.gradcheck(
        lambda *x: rbd.convert(source, target, *x), state, check_forward_ad=True, fast_mode=True
    )


def test_under_torch_compile():
    source = floating("mujoco").replace(gravity=torch.zeros(3))
    compiled = torch.compile(rbd.convert, fullgraph=True, backend="aot_eager")
    q, v, a = random_state(source, 3)
    for target in (floating("pinocchio"), floating("isaaclab3")):
        results = (f(source, target, q, v, a) for f in (compiled, rbd.convert))
        for got, expected in zip(*results, strict=True):
            assert_matches(got, expected)


def test_inside_fuse():
    source, target = floating("mujoco"), floating("pinocchio")
    q, v, a = random_state(source, 3)
    fused = rbd.fuse(lambda q, v, a: rbd.convert(source, target, q, v, a)[2])
    assert_matches(fused(q, v, a), rbd.convert(source, target, q, v, a)[2])


def planar_arm(length=1, axis="0 1 0", kind="hinge"):
    geom = '<geom size="0.1"/>'
    return f"""<mujoco><worldbody><body><joint axis="0 1 0"/>{geom}
        <body pos="{length} 0 0"><joint type="{kind}" axis="{axis}"/>{geom}</body>
        </body></worldbody></mujoco>"""


@pytest.mark.parametrize(
    ("source", "target", "options", "words"),
    [
        (ARM, "arm7", {}, "only target has the joints 'joint3'"),
        (ARM, ARM, {"floating_base": True}, "only target has the joints 'root_joint'"),
        (ARM, ARM, {"locked_joints": {"joint1": 0}}, "only source has the joints 'joint1'"),
        (GEARED, GEARED, {"mimic": False}, "same floating_base, locked_joints and mimic"),
        (ARM, urdf_tree([(0, "revolute"), (1, "revolute")], 5), {}, "lies differently"),
        (ARM, urdf_tree([(0, "revolute"), (0, "revolute")]), {}, "hangs from another"),
        (urdf_tree([(0, "floating")]), urdf_tree([(0, "floating")], 1), {}, "another origin"),
        (planar_arm(), planar_arm(length=1.1), {}, "lies differently"),
        (planar_arm(), planar_arm(axis="0 -1 0"), {}, "lies differently"),
        (planar_arm(), planar_arm(kind="slide"), {}, "revolute in source and prismatic in"),
    ],
    ids=range(10),
)
def test_two_different_robots_are_refused(source, target, options, words):
    source, target = rbd.load(source), rbd.load(target, **options)
    with pytest.raises(rbd.ArgumentError, match=f"one robot.*{words}"):
        rbd.convert(source, target, source.neutral())


def test_bad_arguments():
    model = floating("mujoco")
    q, v, a = random_state(model)
    with pytest.raises(rbd.ArgumentError, match="a needs v"):
        rbd.convert(model, model, q, a=a)
    with pytest.raises(rbd.ArgumentError, match=r"tau has shape \(10,\)"):
        rbd.convert(model, model, q, v, tau=q)
    with pytest.raises(rbd.ArgumentTypeError, match="target must come from rbd.load"):
        rbd.convert(model, "pinocchio", q)
