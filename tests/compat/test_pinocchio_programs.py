"""More scripts for both libraries: algebra, contacts, files and wrappers."""

import itertools
import subprocess
import sys
from importlib.resources import files

import numpy as np
import pytest

import torchrbd as rbd
from torchrbd.compat import NotCoveredError
from torchrbd.compat import pinocchio as ours

from support.pinocchio_scripts import assert_same, draw
from support.robots import EXAMPLE_ROBOTS, GEARED

UR5 = EXAMPLE_ROBOTS / "ur_description/urdf/ur5_robot.urdf"
SOLO = EXAMPLE_ROBOTS / "solo_description"
PACKAGES = str(EXAMPLE_ROBOTS.parents[1])

pytestmark = pytest.mark.filterwarnings("ignore::torchrbd.ModelWarning", "ignore::UserWarning")


@pytest.fixture(autouse=True)
def without_compiling():
    with rbd.backend("torch"):
        yield


def solo(pin):
    return pin.buildModelFromUrdf(SOLO / "robots/solo12.urdf", pin.JointModelFreeFlyer())


def rotations(pin, _, rng):
    for size in (0, 1e-9, 0.5, 1.7):
        x, y = size * rng.normal(size=(2, 6))
        M, N = pin.exp6(x), pin.exp6(y + 1)
        p, q = pin.Quaternion(M.rotation), pin.Quaternion(N.rotation)
        quaternions = (
            p,
            p * q,
            q.inverse(),
            p.slerp(0.3, q),
            pin.Quaternion(*y[:4] + 1).normalized(),
        )
        quaternions += (pin.Quaternion.FromTwoVectors(x[:3] + 1, y[3:] - [0.1, 0.5, -1]),)
        for k, each in enumerate(quaternions):
            yield f"quaternion {k}", each.coeffs()
        yield "numbers", np.array([q.w, q.x, q[1], q.norm(), p.angularDistance(q), p.dot(q)])
        yield "turned", q * y[:3]
        for value in (
            pin.SE3(q, x[:3]),
            pin.XYZQUATToSE3(pin.SE3ToXYZQUAT(M)),
            pin.SE3.Interpolate(M, N, 0.3),
        ):
            yield "pose", value
        yield "xyzquat", pin.SE3ToXYZQUAT(N)
        yield "angle and axis", pin.AngleAxis(N.rotation).angle * pin.AngleAxis(N.rotation).axis
        for name, value in (
            ("Jexp6", x),
            ("Jexp3", x[3:]),
            ("Jlog6", M),
            ("Jlog3", M.rotation),
            ("log3", q),
        ):
            yield name, getattr(pin, name)(value)
        yield "skews", pin.unSkew(pin.skewSquare(x[:3], y[:3]))
        yield "rpy", pin.rpy.matrixToRpy(N.rotation)
        yield (
            "matrix",
            pin.rpy.rpyToMatrix(x[:3]) @ pin.rpy.rpyToMatrix(*y[:3]) @ pin.utils.rotate("y", y[0]),
        )
        for reference in (pin.LOCAL, pin.WORLD):
            yield "rpy Jacobian", pin.rpy.computeRpyJacobian(x[:3], reference)
            yield "its inverse", pin.rpy.computeRpyJacobianInverse(x[:3], reference)
            yield "its rate", pin.rpy.computeRpyJacobianTimeDerivative(x[:3], y[:3], reference)


def inertias(pin, _, rng):
    M, v, kinds = pin.exp6(rng.normal(size=6)), pin.Motion(rng.normal(size=6)), pin.Inertia
    total = kinds.Zero()
    for name, count in (
        ("Sphere", 2),
        ("Ellipsoid", 4),
        ("Box", 4),
        ("Cylinder", 3),
        ("Capsule", 3),
    ):
        yield name, (body := getattr(kinds, f"From{name}")(*rng.uniform(0.1, 1, count)))
        total = M.act(total) + M.actInv(body)
    parameters = total.toDynamicParameters()
    for value in (total, total.lever, total.inertia, total.vxiv(v), total.vtiv(v), parameters):
        yield "total", value
    yield "back", kinds.FromDynamicParameters(parameters)


def contacts(pin, model, rng):
    data, (q, v, tau) = model.createData(), draw(pin, model, rng)
    J, drift = rng.normal(size=(4, model.nv)), rng.normal(size=4)
    for damping in ((), (0.1,)):
        yield "forward", pin.forwardDynamics(model, data, q, v, tau, J, drift, *damping)
        yield "forces", data.lambda_c
        yield "KKT", pin.getKKTContactDynamicMatrixInverse(model, data, J)
        yield "impulse", pin.impulseDynamics(model, data, q, v, J, 0.3, *damping)
        yield "impulses", data.impulse_c
    pin.computeAllTerms(model, data, q, -v)
    yield "without q", pin.forwardDynamics(model, data, tau, J, drift)

    for reference in (pin.LOCAL, pin.LOCAL_WORLD_ALIGNED):
        for kind in (pin.ContactType.CONTACT_3D, pin.ContactType.CONTACT_6D):
            places = [pin.exp6(0.3 * rng.normal(size=6)) for _ in range(3)]
            both = (
                pin.RigidConstraintModel(kind, model, 4, places[0], reference),
                pin.RigidConstraintModel(kind, model, 7, places[1], 13, places[2], reference),
            )
            for gains in ((0.0, 0.0), (3.0, 2.0)):
                own, datas = pin.StdVec_RigidConstraintModel(), pin.StdVec_RigidConstraintData()
                label, corrector = f"{reference} {kind} {gains}", pin.BaumgarteCorrectorParameters
                for constraint in both:
                    constraint.setBaumgarteCorrectorParameters(corrector(*gains))
                    own.append(constraint)
                    datas.append(constraint.createData())
                pin.initConstraintDynamics(model, data, own, datas)
                settings = pin.ProximalSettings(1e-14, 0.1, 3)
                yield label, pin.constraintDynamics(model, data, q, v, tau, own, datas, settings)
                for value in (data.lambda_c, datas[1].contact_force, datas[1].c1Mc2):
                    yield label, value
            # Pinocchio's impulses overlook the velocity of a constraint's second joint.
            del own[1], datas[1]
            pin.initConstraintDynamics(model, data, own, datas)
            settings = pin.ProximalSettings()
            yield "impulse", pin.impulseDynamics(model, data, q, v, own, datas, 0.4, settings)


def in_parallel(pin, model, rng):
    q, v, a = (np.array(x).T for x in zip(*(draw(pin, model, rng) for _ in range(5)), strict=True))
    pool, out = pin.ModelPool(model, 1), np.zeros((model.nv, 5), order="F")
    yield "rnea", pin.rneaInParallel(1, pool, q, v, a)
    pin.abaInParallel(1, pool, q, v, a, out)
    yield "aba", out


def wrapper(pin, _, rng):
    full = pin.RobotWrapper.BuildFromURDF(str(UR5), [PACKAGES, "absent"])
    for robot in (full, full.buildReducedRobot(["elbow_joint", 5], rng.normal(size=6))):
        q, v, a = draw(pin, robot.model, rng)
        yield "sizes", (robot.nq, robot.nv, robot.index("wrist_3_joint"))
        tip = robot.model.getFrameId("tool0")
        for value in (
            robot.q0,
            robot.v0,
            robot.mass(q),
            robot.nle(q, v),
            *robot.com(q, v, a),
            robot.Jcom(q),
        ):
            yield "whole", value
        yield (
            "placements",
            robot.placement(q, 2) * robot.framePlacement(q, tip, update_kinematics=False),
        )
        yield "velocity", robot.frameVelocity(q, v, tip, True, pin.WORLD)
        yield "acceleration", robot.classicalAcceleration(q, v, a, 3)
        for is_visual, shapes, placed in (
            (True, robot.visual_model, robot.visual_data),
            (False, robot.collision_model, robot.collision_data),
        ):
            robot.updateGeometryPlacements(q, is_visual)
            for shape, pose in zip(shapes.geometryObjects, placed.oMg, strict=True):
                yield "object", (shape.name, shape.parentJoint, shape.meshPath)
                yield shape.name, pose
    full.collision_model.addAllCollisionPairs()
    pin.removeCollisionPairs(
        full.model, full.collision_model, str(UR5.parents[1] / "srdf/ur5.srdf")
    )
    yield "pairs", [(pair.first, pair.second) for pair in full.collision_model.collisionPairs]
    pin.loadReferenceConfigurations(model := solo(pin), str(SOLO / "srdf/solo.srdf"))
    yield "standing", model.referenceConfigurations["standing"]


def tree(pin, model, rng):
    yield "names", list(model.names)
    yield "joints", [(x.shortname(), x.idx_q, x.idx_v) for x in model.joints][1:]
    yield "frames", [(x.name, int(x.type), x.parentJoint, x.parentFrame) for x in model.frames]


def numbers(pin, model, rng):
    data, (q, v, a) = model.createData(), draw(pin, model, rng)
    yield from tree(pin, model, rng)
    yield "rnea", pin.rnea(model, data, q, v, a)
    pin.framesForwardKinematics(model, data, q)
    for frame, pose in zip(model.frames, data.oMf, strict=True):
        yield frame.name, pose
    for name in ("lowerPositionLimit", "upperPositionLimit", "armature", "damping"):
        yield name, getattr(model, name)


def quarter_turns(pin, *_):
    """Such as a camera's or a tool's frame, where signs are decided by ties."""
    for rows, signs in itertools.product(itertools.permutations(np.eye(3)), np.ndindex(2, 2, 2)):
        R = np.array(rows) * (1 - 2 * np.array(signs)) + 0.0
        if np.linalg.det(R) > 0:
            yield f"quaternion of {R}", pin.Quaternion(R).coeffs()
            angles = pin.rpy.matrixToRpy(R)
            yield f"rpy of {R}", pin.rpy.rpyToMatrix(angles) if R[2, 0] else angles


def more_terms(pin, model, rng):
    data, (q, v, a) = model.createData(), draw(pin, model, rng)
    for name in ("dccrba", "computeCentroidalMapTimeVariation", "computeMechanicalEnergy"):
        yield name, np.array(getattr(pin, name)(model, data, q, v))
    yield "Ag", data.Ag.copy()
    pin.computeRNEADerivatives(model, data, q, 2 * v, a)
    yield "C", pin.getCoriolisMatrix(model, data)


def from_gymnasium(name):
    return lambda pin: pin.buildModelFromMJCF(
        str(files("gymnasium") / f"envs/mujoco/assets/{name}.xml")
    )


CASES = {
    "rotations": (rotations, lambda pin: None),
    "quarter turns": (quarter_turns, lambda pin: None),
    "more terms": (more_terms, solo),
    "inertias": (inertias, lambda pin: None),
    "contacts": (contacts, solo),
    "in parallel": (in_parallel, solo),
    "wrapper": (wrapper, lambda pin: None),
    "humanoid": (numbers, lambda pin: pin.buildSampleModelHumanoid()),
    "humanoid on six joints": (numbers, lambda pin: pin.buildSampleModelHumanoid(False)),
    "arm with a mimic": (numbers, lambda pin: pin.buildSampleModelManipulator(True)),
    "random humanoid": (tree, lambda pin: pin.buildSampleModelHumanoidRandom(True, True)),
    "made a mimic": (
        numbers,
        lambda pin: pin.transformJointIntoMimic(pin.buildModelFromXML(GEARED), 1, 2, -0.5, 0.1),
    ),
    "walker": (numbers, from_gymnasium("walker2d")),
    "mjcf humanoid": (numbers, from_gymnasium("humanoid")),
}


@pytest.mark.parametrize("case", CASES)
def test_both_libraries_agree(case):
    assert_same(*CASES[case])


def test_kinematics_from_before_an_edit_are_not_reused():
    model = ours.buildModelFromUrdf(UR5)
    data = model.createData()
    ours.forwardKinematics(model, data, ours.neutral(model))
    model.jointPlacements[2].translation[0] += 1
    for call in (ours.centerOfMass, ours.computeJointJacobians, ours.computePotentialEnergy):
        with pytest.raises(rbd.Error, match="jointPlacements changed"):
            call(model, data)


def test_frames_are_found_by_their_present_names():
    model = ours.buildModelFromUrdf(UR5)
    tool, twin = model.getFrameId("tool0"), model.copy()
    model.frames[tool].name = "tip"
    assert model.getFrameId("tip") == twin.getFrameId("tool0") == tool
    added = model.addFrame(ours.Frame("tool0", 6, ours.SE3(), ours.OP_FRAME))
    assert model.getFrameId("tool0") == added != tool and not twin.existFrame("tip")


def test_constraint_dynamics_leaves_the_solved_accelerations():
    model = ours.buildModelFromUrdf(UR5)
    data, (q, v, tau) = model.createData(), draw(ours, model, np.random.default_rng(0))
    held = ours.RigidConstraintModel(ours.CONTACT_3D, model, 6, ours.SE3())
    ours.constraintDynamics(model, data, q, v, tau, [held], [found := held.createData()])
    assert np.abs(ours.getClassicalAcceleration(model, data, 6).linear).max() < 1e-9
    with pytest.raises(NotCoveredError):
        _ = found.contact1_velocity


def test_install_serves_the_imports_of_another_library():
    script = """
from torchrbd.compat import pinocchio as ours
ours.install()
ours.install()
import pinocchio, pinocchio.rpy, sys
from pinocchio.robot_wrapper import RobotWrapper
from pinocchio.utils import zero
from pinocchio.visualize import MeshcatVisualizer
assert pinocchio is ours and RobotWrapper is ours.RobotWrapper and pinocchio.rpy is ours.rpy
sys.modules["pinocchio"] = sys
ours.install()
"""
    result = subprocess.run(
        [sys.executable, "-c", script], capture_output=True, text=True, check=False
    )
    assert result.stderr.endswith("Call install() before that.\n")
