"""What the stand-in adds to Pinocchio: batches, gradients, and errors for what it lacks."""

import copy
import pickle

import numpy as np
import pytest
import torch

import torchrbd as rbd
from torchrbd.compat import NotCoveredError
from torchrbd.compat import pinocchio as pin

from support.compare import assert_matches
from support.robots import ARM, BRANCHED, CASES, GEARED


@pytest.fixture(autouse=True)
def without_compiling():
    with rbd.backend("torch"):
        yield


@pytest.fixture
def model():
    pin.seed(0)
    return pin.buildModelFromXML(BRANCHED, pin.JointModelFreeFlyer())


def draw(model, *batch, dtype=torch.float64):
    bound = torch.ones(*batch, model.nq, dtype=dtype)
    v, a = torch.randn(2, *batch, model.nv, dtype=dtype)
    return pin.randomConfiguration(model, -bound, bound), v, a


def everything(model, q, v, a):
    data, tip = model.createData(), model.nframes - 1
    fext = [pin.Force.Zero() for _ in model.joints]
    fext[-1].linear = a[..., :3]
    pin.computeJointJacobians(model, data, q)
    pin.forwardKinematics(model, data, q, v, a)
    moved = pin.integrate(model, q, 0.3 * v)
    results = [
        pin.log6(pin.updateFramePlacement(model, data, tip) * data.oMf[0] * data.liMi[2]).vector,
        pin.Jlog6(data.oMi[2] * pin.exp6(v[..., :6])),
        pin.getFrameJacobian(model, data, tip, pin.LOCAL_WORLD_ALIGNED),
        pin.getFrameClassicalAcceleration(model, data, tip).vector,
        data.J,
        pin.difference(model, q, pin.interpolate(model, q, moved, 0.4)),
        pin.rnea(model, data, q, v, a, fext),
        pin.computeABADerivatives(model, data, q, v, a, fext)[0],
        pin.centerOfMass(model, data, q, v, a),
        pin.ccrba(model, data, q, v),
    ]
    results += [data.acom[0], data.Ig.matrix(), data.com[0], pin.SE3ToXYZQUAT(data.oMi[2])]
    results += [pin.dDifference(model, q, moved)[1], pin.rpy.matrixToRpy(data.oMi[2].rotation)]
    pin.computeForwardKinematicsDerivatives(model, data, q, v, a)
    results += pin.getFrameVelocityDerivatives(model, data, tip, pin.LOCAL)
    results.append(pin.getFrameJacobianTimeVariation(model, data, tip, pin.LOCAL_WORLD_ALIGNED))
    contact = pin.RigidConstraintModel(pin.CONTACT_6D, model, 3, pin.SE3(np.eye(3), [0.1, 0, 0]))
    contact.corrector.Kp = 2.0
    return (
        *results,
        pin.constraintDynamics(model, data, q, v, a, [contact], [contact.createData()]),
    )


@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float64, 1e-11), (torch.float32, 1e-4)])
def test_a_batch_equals_its_samples(model, dtype, tolerance):
    state = draw(model, 2, 3, dtype=dtype)
    single = everything(model, *(x[1, 2].numpy() for x in state))
    for batched, expected in zip(everything(model, *state), single, strict=True):
        assert (batched.dtype, expected.dtype) == (dtype, np.float64)
        assert_matches(batched[1, 2], expected, tolerance)


def test_gradients(model):
    def total(q, v, a, gravity, armature):
        model.gravity.linear, model.armature = gravity, armature
        model.inertias[2].mass, model.jointPlacements[3].translation = 1 + armature[0], gravity
        model.frames[-1].placement.translation = gravity
        return torch.cat([x.flatten() for x in everything(model, q, v, a)])

    parameters = torch.randn(3, dtype=torch.float64), torch.rand(model.nv, dtype=torch.float64)
    inputs = [x.requires_grad_() for x in (*draw(model, 2), *parameters)]
    assert torch.autograd.gradcheck(total, inputs, fast_mode=True)


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_a_field_first_read_without_gradients_keeps_them(model, mode):
    q, data = draw(model, 2)[0].requires_grad_(), model.createData()
    pin.framesForwardKinematics(model, data, q)
    with mode():
        data.oMf[5].copy()
    for source in (data, data.copy()):
        (gradient,) = torch.autograd.grad(source.oMf[5].translation.sum(), q, retain_graph=True)
        assert_matches(gradient[:, :3], torch.ones(2, 3))


def test_random_configurations(model):
    with pytest.raises(RuntimeError, match=r"q\[0\] has no limits"):
        pin.randomConfiguration(model)
    model.lowerPositionLimit[:3], model.upperPositionLimit[:3] = 4, 5
    pin.seed(0)
    q = np.array([pin.randomConfiguration(model) for _ in range(50)])
    assert ((model.lowerPositionLimit <= q) & (q <= model.upperPositionLimit)).all()
    assert (q.std(0) > 0.2).all()
    assert_matches(np.linalg.norm(q[:, 3:7], axis=1), np.ones(50))
    assert_matches(np.linalg.norm(q[:, -2:], axis=1), np.ones(50))
    pin.seed(0)
    assert (pin.randomConfiguration(model) == q[0]).all()


@pytest.mark.parametrize(
    "clone", [copy.copy, copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))]
)
def test_copies_are_equal_and_independent(model, clone):
    data, q = model.createData(), draw(model)[0].numpy()
    pin.framesForwardKinematics(model, data, q)
    weight, other, kept, pose = (
        pin.computeGeneralizedGravity(model, data, q),
        *map(clone, (model, data, data.oMf[5])),
    )
    model.gravity.linear[:] = 0
    pin.framesForwardKinematics(model, data, pin.neutral(model))
    assert kept.oMf[5] == pose != data.oMf[5]
    assert_matches(kept.g, weight)
    assert_matches(pin.computeGeneralizedGravity(other, kept, q), weight)
    other.frames[5].placement.translation[0] += 1
    pin.framesForwardKinematics(other, kept, q)
    assert np.linalg.norm(kept.oMf[5].translation - pose.translation) == pytest.approx(1)


def test_names_that_are_not_covered(model):
    for owner in (
        pin,
        model,
        model.createData(),
        pin.SE3,
        pin.SE3(),
        model.joints[1],
        model.frames[1],
    ):
        assert not hasattr(owner, "saveToText")
        with pytest.raises(NotCoveredError, match="saveToText is not covered"):
            owner.saveToText()


@pytest.mark.parametrize(
    "statement",
    [
        "model.nq = 3",
        "model.joints[1] = model.joints[2]",
        "model.frames.append(model.frames[1])",
        "model.gravity.lineer = np.ones(3)",
        "data.oMi = []",
        "pin.buildModelFromXML(ARM, model)",
        "pin.computeCollisions(model, data)",
        "pin.RobotWrapper(model).initViewer()",
        "pin.visualize.MeshcatVisualizer(model)",
        "pin.buildModelFromUrdf(CASES / 'mjcf/armature.xml')",
    ],
)
@pytest.mark.filterwarnings("ignore::torchrbd.ModelWarning")
def test_what_cannot_take_effect_raises(model, statement):
    names = {"np": np, "ARM": ARM, "CASES": CASES, "pin": pin, "model": model}
    with pytest.raises((NotCoveredError, ValueError), match="not covered|read-only"):
        exec(statement, {**names, "data": model.createData()})


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda m, d, q: pin.crba(m, d, q[:-1]), r"q has shape \(10,\)"),
        (lambda m, d, q: pin.crba(m, d, None), "q must be real numbers"),
        (lambda m, d, q: pin.crba(m, q, d), "a Model and its Data"),
        (lambda m, d, q: pin.crba(pin.buildModelFromXML(ARM), d, q), "other sizes"),
        (lambda m, d, q: pin.computeFrameJacobian(m, d, q, m.getFrameId("?")), "unknown name"),
        (lambda m, d, q: pin.computeFrameJacobian(m, d, q, "link1"), "by its id"),
        (lambda m, d, q: pin.getFrameJacobian(m, d, 1), "must be a ReferenceFrame"),
        (lambda m, d, q: pin.rnea(m, d, q, q[2:], q[2:], [pin.Force()]), "expected njoints"),
        (
            lambda m, d, q: pin.computeABADerivatives(m, d, pin.aba(m, d, q, q[2:], q[2:])),
            "Give q, v and tau",
        ),
        (lambda m, d, q: pin.centerOfMass(m, d), "forwardKinematics first"),
        (lambda m, d, q: pin.centerOfMass(m, d, 3), "level is 0, 1 or 2"),
        (lambda m, d, q: pin.rnea(m, d, q, q[2:], None), "a must be real numbers"),
        (lambda m, d, q: m.addJoint(9, pin.JointModelRX(), pin.SE3(), "x"), "no joint 9"),
        (lambda m, d, q: pin.impulseDynamics(m, d, q[2:], np.eye(9)), "reuses data.M"),
        (lambda m, d, q: (m.gravity.setRandom(), pin.crba(m, d, q)), "angular must be zero"),
    ],
)
def test_bad_arguments(model, call, message):
    with pytest.raises(rbd.ArgumentError, match=message):
        call(model, model.createData(), pin.neutral(model))


def test_forward_dynamics_with_mimic_joints_inverts_rnea():
    model = pin.buildModelFromXML(GEARED, mimic=True)
    data, (q, v, a) = model.createData(), draw(model, 3)
    assert_matches(pin.aba(model, data, q, v, pin.rnea(model, data, q, v, a)), a)


def test_a_name_shared_by_a_link_and_a_joint():
    model = pin.buildModelFromXML(ARM.replace('"joint1"', '"link2"'))
    with pytest.raises(ValueError, match="Several frames"):
        model.getFrameId("link2")
    data = model.createData()
    pin.framesForwardKinematics(model, data, np.ones(2))
    assert data.oMf[model.getFrameId("link2", pin.JOINT)] == data.oMi[1]
    assert data.oMf[model.getFrameId("link2", pin.BODY)] == data.oMi[2] != data.oMi[1]
