"""Each script runs under Pinocchio and its stand-in, and yields what the two must agree on."""

import numpy as np
import pinocchio
import pytest

import torchrbd as rbd

from support.pinocchio_scripts import REFERENCES, assert_same, draw
from support.robots import ARM, BRANCHED, EXAMPLE_ROBOTS, GEARED, urdf_tree

LOOSE = urdf_tree([(0, "continuous"), (1, "floating"), (0, "fixed"), (3, "revolute")], seed=3)


def by_hand(pin):
    """Every kind of joint that has dynamics throughout."""
    model, rng = pin.Model(), np.random.default_rng(1)
    kinds = [
        pin.JointModelPlanar(),
        pin.JointModelSpherical(),
        pin.JointModelRUBY(),
        pin.JointModelTranslation(),
    ]
    kinds += [pin.JointModelPrismaticUnaligned(0.6, 0, 0.8), pin.JointModelFreeFlyer()]
    for k, (parent, kind) in enumerate(zip([0, 1, 2, 3, 1, 5], kinds, strict=True)):
        joint = model.addJoint(parent, kind, pin.exp6(rng.normal(size=6)), f"joint{k}")
        for _ in range(2):
            body = pin.Inertia.FromBox(*rng.uniform(0.2, 1, 4))
            model.appendBodyToJoint(joint, body, pin.exp6(0.3 * rng.normal(size=6)))
        model.addBodyFrame(
            f"body{k}", joint, pin.exp6(rng.normal(size=6)), model.addJointFrame(joint, -1)
        )
    return model


def reduced(pin):
    model = pin.buildModelFromXML(BRANCHED, pin.JointModelFreeFlyer())
    q = pin.integrate(model, pin.neutral(model), np.linspace(0, 1, model.nv))
    return pin.buildReducedModel(model, [2], q)


ROBOTS = {
    "by hand": by_hand,
    "reduced": reduced,
    "sample": lambda pin: pin.buildSampleModelManipulator(),
    "wheeled": lambda pin: pin.buildModelFromXML(ARM, pin.JointModelPlanar()),
    "arm": lambda pin: pin.buildModelFromXML(ARM),
    "branched": lambda pin: pin.buildModelFromXML(BRANCHED),
    "flying": lambda pin: pin.buildModelFromXML(BRANCHED, pin.JointModelFreeFlyer(), "free"),
    "loose": lambda pin: pin.buildModelFromXML(LOOSE),
    "uncoupled": lambda pin: pin.buildModelFromXML(GEARED),
    "geared": lambda pin: pin.buildModelFromXML(GEARED, True),
    "kinova": lambda pin: pin.buildModelFromUrdf(
        EXAMPLE_ROBOTS / "kinova_description/robots/kinova.urdf"
    ),
    "solo": lambda pin: pin.buildModelFromUrdf(
        str(EXAMPLE_ROBOTS / "solo_description/robots/solo12.urdf"), pin.JointModelFreeFlyer()
    ),
}
WITHOUT_MIMICS = [name for name in ROBOTS if name != "geared"]

pytestmark = pytest.mark.filterwarnings("ignore::torchrbd.ModelWarning")


@pytest.fixture(autouse=True)
def without_compiling():
    with rbd.backend("torch"):
        yield


def structure(pin, model, rng):
    for name in ("name", "nq", "nv", "njoints", "nbodies", "nframes"):
        yield name, getattr(model, name)
    for name in ("names", "parents", "idx_qs", "idx_vs", "nqs", "nvs"):
        yield name, list(getattr(model, name))
    for name in ("supports", "subtrees", "children"):
        yield name, [list(row) for row in getattr(model, name)]
    for name in ("lowerPositionLimit", "upperPositionLimit", "velocityLimit", "effortLimit"):
        yield name, getattr(model, name)
    for name in ("armature", "damping", "friction", "rotorInertia", "rotorGearRatio", "gravity"):
        yield name, getattr(model, name)
    yield "text", str(model)
    for j, placement, body in zip(model.joints, model.jointPlacements, model.inertias, strict=True):
        yield "joint", (j.id, j.idx_q, j.idx_v, j.nq, j.nv, j.shortname())
        yield "placement", placement
        yield "inertia", body.matrix()
    for f in model.frames:
        yield "frame", (f.name, int(f.type), f.parentJoint, f.parentFrame)
        yield f.name, f.placement
    yield (
        "limited",
        [list(x()) for x in (model.hasConfigurationLimit, model.hasConfigurationLimitInTangent)],
    )
    for name in [*(frame.name for frame in model.frames), "absent"]:
        yield name, (model.getFrameId(name), model.getFrameId(name, pin.JOINT))
        yield name, (model.getJointId(name), model.getBodyId(name))
        yield name, (model.existFrame(name), model.existJointName(name), model.existBodyName(name))


def configurations(pin, model, rng):
    yield "neutral", pin.neutral(model)
    for _ in range(5):
        (q, v, _), (other, _, _) = draw(pin, model, rng), draw(pin, model, rng)
        yield "integrate", pin.integrate(model, q, 3 * v)
        yield "difference", pin.difference(model, q, other)
        yield "interpolate", pin.interpolate(model, q, other, 0.3)
        yield "normalize", pin.normalize(model, 2 * q)
    for matrix in (*pin.dIntegrate(model, q, v), *pin.dDifference(model, q, other)):
        yield "derivative", matrix
    yield "transport", pin.dIntegrateTransport(model, q, v, np.outer(v, v), pin.ARG1)
    yield "squares", pin.squaredDistance(model, q, other)
    yield "distance", pin.distance(model, q, other)
    yield "tests", (pin.isNormalized(model, 2 * q), pin.isSameConfiguration(model, q, other, 1e-9))


def kinematics(pin, model, rng):
    offset = pin.exp6(rng.normal(size=6))
    for joint in (0, model.njoints - 1):
        yield "added", model.addFrame(pin.Frame(f"tool{joint}", joint, 0, offset, pin.OP_FRAME))
    data, (q, v, a) = model.createData(), draw(pin, model, rng)
    yield "J", pin.computeJointJacobians(model, data, q)
    pin.forwardKinematics(model, data, q, v, a)
    pin.updateFramePlacements(model, data)
    for field in ("oMi", "liMi", "oMf", "v", "a"):
        for value in getattr(data, field):
            yield field, value
    for name in REFERENCES:
        reference = getattr(pin.ReferenceFrame, name)
        for kind in ("Jacobian", "Velocity", "Acceleration", "ClassicalAcceleration"):
            of_frame = getattr(pin, f"getFrame{kind}")
            of_joint = pin.getJointJacobian if kind == "Jacobian" else getattr(pin, f"get{kind}")
            for frame in (0, 1, *range(model.nframes)[-3:]):
                yield f"{kind} {name} {frame}", of_frame(model, data, frame, reference)
            yield f"{kind} {name} offset", of_frame(model, data, 1, offset, reference)
            yield f"{kind} {name} joint", of_joint(model, data, model.njoints - 1, reference)
        yield name, pin.computeFrameJacobian(model, model.createData(), q, 5, reference)
    yield "default", pin.getFrameVelocity(model, data, 5)
    yield "default", pin.computeFrameJacobian(model, data, q, 5)
    yield "of a joint", pin.computeJointJacobian(model, data, q, 2)


def dynamics(pin, model, rng):
    data, (q, v, a) = model.createData(), draw(pin, model, rng)
    fext = pin.StdVec_Force()
    for _ in range(model.njoints):
        fext.append(pin.Force(rng.normal(size=6)))
    for edited in (False, True):
        for forces in ([], [fext]):
            yield "rnea", pin.rnea(model, data, q, v, a, *forces)
            yield "aba", pin.aba(model, data, q, v, a, *forces)
            for function in (pin.computeRNEADerivatives, pin.computeABADerivatives):
                for matrix in function(model, data, q, v, a, *forces):
                    yield f"{function.__name__} {edited} {len(forces)}", matrix
        for name in ("crba", "computeMinverse", "computeGeneralizedGravity"):
            yield name, getattr(pin, name)(model, data, q)
        yield "nonLinearEffects", pin.nonLinearEffects(model, data, q, v)
        if edited and pin is pinocchio:
            # Its own energy misses the armature of some revolute joints.
            yield "kinetic", v @ pin.crba(model, data, q) @ v / 2
        else:
            yield "kinetic", pin.computeKineticEnergy(model, data, q, v)
        yield "potential", pin.computePotentialEnergy(model, data, q)
        model.gravity.linear[0] = 1.5
        model.armature[-1] += 0.2


def centre_of_mass(pin, model, rng):
    data, (q, v, a) = model.createData(), draw(pin, model, rng)
    yield "com", pin.centerOfMass(model, data, q, v, a, False)
    for name in ("com", "vcom", "acom", "mass"):
        yield name, getattr(data, name)[0]
    pin.centerOfMass(model, data, q, v, a)
    for name in ("com", "vcom", "acom", "mass"):
        yield f"{name} of a subtree", getattr(data, name)[2]
    for level in range(3):
        yield "a level as a number", pin.centerOfMass(model, data, level)
    yield "Jcom", pin.jacobianCenterOfMass(model, data, q)
    yield "in the world", data.com[2]
    yield "Jcom of a subtree", pin.jacobianSubtreeCenterOfMass(model, data, q, 2)
    yield "dhg", pin.computeCentroidalMomentumTimeVariation(model, data, q, v, a)
    yield "Ag", pin.ccrba(model, data, q, v)
    yield "hg", data.hg
    yield "Ig", data.Ig.matrix()
    yield "mass", pin.computeTotalMass(model)
    pin.forwardKinematics(model, data, *draw(pin, model, rng))
    yield "com again", pin.centerOfMass(model, data)
    yield "acom again", data.acom[0]
    yield "Jcom again", pin.jacobianCenterOfMass(model, data)
    yield "J again", pin.computeJointJacobians(model, data)
    yield "hg again", pin.computeCentroidalMomentum(model, data)
    yield "kinetic again", pin.computeKineticEnergy(model, data)
    yield "potential again", pin.computePotentialEnergy(model, data)


def derivatives(pin, model, rng):
    tip = model.addBodyFrame("tip", model.njoints - 1, pin.exp6(rng.normal(size=6)), -1)
    data, (q, v, a) = model.createData(), draw(pin, model, rng)
    pin.computeForwardKinematicsDerivatives(model, data, q, v, a)
    for name in REFERENCES:
        for kind, index in (("Joint", model.njoints - 1), ("Frame", tip)):
            for what in ("Velocity", "Acceleration"):
                getter = getattr(pin, f"get{kind}{what}Derivatives")
                for k, matrix in enumerate(getter(model, data, index, getattr(pin, name))[:4]):
                    yield f"{kind} {what} {name} {k}", matrix
        yield name, pin.getJointJacobianTimeVariation(model, data, 2, getattr(pin, name))
    for k, matrix in enumerate(pin.computeCentroidalDynamicsDerivatives(model, data, q, v, a)):
        yield f"centroidal {k}", matrix
    pin.computeAllTerms(model, data, q, v)
    yield "vcom", pin.getCenterOfMassVelocityDerivatives(model, data)
    fext = [pin.Force(rng.normal(size=6)) for _ in model.joints]
    yield "static", pin.computeStaticTorque(model, data, q, fext)
    yield "static by q", pin.computeStaticTorqueDerivatives(model, data, q, fext)
    yield "gravity by q", pin.computeGeneralizedGravityDerivatives(model, data, q)
    yield "regressor", pin.computeJointTorqueRegressor(model, data, q, v, a)
    yield "static regressor", pin.computeStaticRegressor(model, data, q)
    pin.rnea(model, data, q, v, a, fext)
    for value in (data.a_gf[2], data.f[1], pin.frameBodyRegressor(model, data, tip)):
        yield "after rnea", value


def edits(pin, model, rng):
    data, (q, v, a) = model.createData(), draw(pin, model, rng)
    tip, shifted = model.frames[-1], pin.exp6(rng.normal(size=6))
    for statement in (
        "model.mine = 3",
        "model.inertias[2].mass *= 2",
        "model.inertias[1].lever[0] += 0.1",
        "model.inertias[2] = pin.Inertia.FromCapsule(2, 0.1, 0.3)",
        "model.jointPlacements[2].translation[1] -= 0.2",
        "model.jointPlacements[1] = shifted",
        "tip.placement = shifted",
        "tip.placement.translation[2] = 1",
        "tip.parentJoint = 1",
    ):
        exec(statement, {"pin": pin, "model": model, "tip": tip, "shifted": shifted})
        yield f"oMf before {statement}", data.oMf[-1]
        yield statement, pin.rnea(model, data, q, v, a)
        yield statement, pin.computeFrameJacobian(model, data, q, model.nframes - 1, pin.LOCAL)
        pin.framesForwardKinematics(model, data, q)
    other = model.copy()
    yield "copy", (other == model, other.frames[-1] == tip, hasattr(other, "mine"), model.mine)
    other.inertias[1].mass += 1
    yield "edited copy", (other == model, other != model)
    yield "the original", pin.rnea(model, data, q, v, a)


def geared_dynamics(pin, model, rng):
    q, v, a = draw(pin, model, rng)
    fext = [pin.Force(rng.normal(size=6)) for _ in model.joints]
    yield "rnea", pin.rnea(model, model.createData(), q, v, a, fext)
    yield "crba", pin.crba(model, model.createData(), q)


def inverse_kinematics(pin, model, rng):
    data, q, tip = model.createData(), pin.neutral(model), model.nframes - 1
    pose = data.oMf[tip]
    pin.framesForwardKinematics(model, data, draw(pin, model, rng)[0])
    goal = pose.copy()
    for _ in range(4):
        pin.framesForwardKinematics(model, data, q)
        error = pose.actInv(goal)
        J = -pin.Jlog6(error.inverse()) @ pin.computeFrameJacobian(model, data, q, tip)
        step = -J.T @ np.linalg.solve(J @ J.T + 0.1 * np.eye(6), pin.log(error).vector)
        q = pin.integrate(model, q, 0.5 * step)
        yield "q", q


def algebra(pin, model, rng):
    x, y, z = rng.normal(size=(3, 6))
    M, N, m, f = pin.exp6(x), pin.exp(pin.Motion(y)), pin.Motion(y[:3], y[3:]), pin.Force(z)
    for value in (N, m, f, z[:3]):
        yield "act", M.act(value)
        yield "actInv", M.actInv(value)
        yield "product", M * value
    for name in ("rotation", "translation", "homogeneous", "np", "action", "actionInverse"):
        yield name, getattr(M, name)
    yield "dualAction", M.dualAction
    for w in (m, f):
        for value in (w + w, w - w * 0.3, -w, w / 3, w.se3Action(M), m.cross(w), m ^ w, w.np):
            yield "vectors", value
        yield "zero", (w.isZero(), type(w).Zero().isZero(), w == w.copy(), w.isApprox(w * 1.1))
    yield "power", m.dot(f)
    yield "momentum", model.inertias[1] * m
    yield "logarithms", pin.log3(M.rotation) + pin.exp3(x[:3]) @ pin.skew(y[:3]) @ z[:3]
    yield "at the identity", pin.Jlog6(pin.SE3.Identity())
    yield "tests", (M.isIdentity(), (M * M.inverse()).isIdentity(), M == N, pin.SE3(M.np) == M)
    kept = M.copy()
    M.translation[2] += 1
    M.translation += x[:3]
    M.rotation = N.rotation
    f.linear = np.array([1, 2, 3])
    f += f
    for value in (M, kept, f, pin.SE3(np.eye(3), np.ones((3, 1)))):
        yield "edited", value


def any_order(pin, model, rng):
    """Calls at unrelated states, so that getters and fields show which call wrote what."""
    data, tip = model.createData(), model.getFrameId("link3")
    calls = [
        *(("forwardKinematics", count) for count in (1, 2, 3)),
        *(("centerOfMass", count) for count in (1, 2, 3)),
        *(("computeFrameJacobian", 1, tip, getattr(pin, name)) for name in REFERENCES),
        *((name, 0, tip) for name in ("updateFramePlacement",)),
        ("updateFramePlacements", 0),
        ("computeJointJacobian", 1, 1),
        ("getFrameJacobian", 0, tip, pin.LOCAL),
        ("crba", 1, pin.Convention.WORLD),
        ("aba", 3, pin.Convention.WORLD),
        *((name, 1) for name in ("framesForwardKinematics", "computeJointJacobians", "crba")),
        *((name, 1) for name in ("computeGeneralizedGravity", "computeMinverse")),
        *((name, 1) for name in ("jacobianCenterOfMass", "computeCentroidalMap")),
        *((name, 2) for name in ("nonLinearEffects", "ccrba", "computeAllTerms")),
        *((name, 2) for name in ("computeCoriolisMatrix", "computeCentroidalMomentum")),
        *((name, 2) for name in ("computeKineticEnergy", "computeJointJacobiansTimeVariation")),
        *((name, 3) for name in ("rnea", "computeRNEADerivatives", "computeABADerivatives")),
    ]
    for index in rng.permutation(2 * len(calls)) // 2:
        name, count, *rest = calls[index]
        getattr(pin, name)(model, data, *draw(pin, model, rng)[:count], *rest)
        name = f"{name} {count} {rest}"
        for field in ("oMi", "liMi", "oMf", "v", "a"):
            for place in (-1, tip if field == "oMf" else 1):
                yield f"{field}[{place}] after {name}", getattr(data, field)[place]
        for field in ("J", "M", "tau", "ddq", "nle", "g", "C", "ddq_dv", "dtau_dq"):
            yield f"{field} after {name}", getattr(data, field)
        reference = getattr(pin, rng.choice(REFERENCES))
        yield name, pin.getFrameClassicalAcceleration(model, data, tip, reference)
        yield name, pin.getJointJacobian(model, data, 2, reference)


def reused_calls(pin, model, rng):
    data, (q, v, tau) = model.createData(), draw(pin, model, rng)
    pin.forwardKinematics(model, data, q)
    pin.aba(model, data, q, v, tau)
    yield "a after aba", data.a[2]
    pin.aba(model, data, q, v, tau, pin.Convention.WORLD)
    for matrix in pin.computeABADerivatives(model, data):
        yield "derivatives at the last aba", matrix
    fext = [pin.Force(rng.normal(size=6)) for _ in model.joints]
    pin.aba(model, data, q, v, tau, fext, pin.Convention.WORLD)
    yield "with its forces", pin.computeABADerivatives(model, data, fext)[0]
    yield "inverse at the last aba", pin.computeMinverse(model, data)
    yield "dJ", pin.computeJointJacobiansTimeVariation(model, data, q, v)
    for name in REFERENCES:
        yield name, pin.getFrameJacobianTimeVariation(model, data, 6, getattr(pin, name))
    mass, before = pin.crba(model, data, q), data.copy()
    pin.framesForwardKinematics(model, data, q)
    pin.rnea(model, data, q, v, tau)
    mass[:], q[:], v[:] = 0, pin.neutral(model), 0
    model.gravity = pin.Motion.Zero()
    for value in (data.M, data.oMf[6], before.oMf[6], data.tau, before.tau):
        yield "unmoved by edits", value
    yield "weightless", pin.rnea(model, data, q, v, v)


@pytest.mark.parametrize("robot", [x for x in ROBOTS if x != "reduced"])
def test_structure(robot):
    """In a reduced model, Pinocchio gives a locked joint's frame another `parentFrame`."""
    assert_same(structure, ROBOTS[robot])


@pytest.mark.parametrize("robot", ROBOTS)
@pytest.mark.parametrize("script", [configurations, kinematics])
def test_on_every_robot(script, robot):
    assert_same(script, ROBOTS[robot])


@pytest.mark.parametrize("robot", WITHOUT_MIMICS)
@pytest.mark.parametrize("script", [dynamics, centre_of_mass])
def test_where_pinocchio_has_the_algorithms(script, robot):
    assert_same(script, ROBOTS[robot])


@pytest.mark.parametrize(
    ("script", "robot"),
    [
        (geared_dynamics, "geared"),
        (inverse_kinematics, "kinova"),
        (algebra, "arm"),
        (derivatives, "flying"),
        (edits, "wheeled"),
        (any_order, "flying"),
        (reused_calls, "flying"),
    ],
)
def test_on_one_robot(script, robot):
    assert_same(script, ROBOTS[robot])


@pytest.mark.parametrize(
    "script", [dynamics, centre_of_mass, inverse_kinematics, derivatives, edits]
)
def test_on_the_fused_backend(script):
    with rbd.backend("fused"):
        assert_same(script, ROBOTS["arm"])
