"""The binding, against a stand-in. tests_isaaclab compares it with Isaac Lab itself."""

import subprocess
import sys
import xml.etree.ElementTree as ET
from types import SimpleNamespace

import numpy as np
import pytest
import torch

import torchrbd as rbd
from torchrbd.integrations.isaaclab import bind

from support.articulation import StandIn
from support.compare import assert_matches, relative_error
from support.robots import CONVENTIONS, urdf_tree

# The simulator merges link2 into link1, and link5 into the root.
JOINTS = [(0, "revolute"), (1, "fixed"), (2, "prismatic"), (0, "revolute"), (0, "fixed")]
ROBOT = urdf_tree(JOINTS, seed=3)
FLOAT32 = 3e-6


@pytest.fixture(autouse=True)
def uncompiled():
    with rbd.backend("torch"):
        yield


def model_in(convention, floating=True):
    order = ["joint3", "joint1", "joint4"]
    return rbd.load(ROBOT, floating_base=floating, convention=convention, joint_order=order)


def edited(path, **attributes):
    robot = ET.fromstring(ROBOT)
    robot.find(path).attrib.update(attributes)
    return ET.tostring(robot, "unicode")


def assert_agrees(bound, robot):
    (q, v), truth, placement = bound.state(), robot.truth, bound.placement[:, None]
    poses = placement @ rbd.forward_kinematics(bound.model, q, robot.body_names)
    assert_matches(poses, truth["transforms"], FLOAT32)
    velocity = rbd.frame_velocity(bound.model, q, v, robot.body_names).unflatten(-1, (2, 3))
    in_world = (velocity @ placement[..., :3, :3].mT).flatten(-2)
    assert_matches(in_world, truth["body_link_vel_w"], FLOAT32)
    assert_matches(bound.body_link_jacobian(), truth["body_link_jacobian_w"], FLOAT32)
    assert_matches(bound.body_com_jacobian(), truth["body_com_jacobian_w"], FLOAT32)
    forces = bound.gravity_compensation_forces()
    assert_matches(forces, truth["gravity_compensation_forces"], FLOAT32)
    assert_matches(bound.mass_matrix(armature=False), truth["mass_matrix"], FLOAT32)
    rotors = torch.nn.functional.pad(truth["joint_armature"], (6 * bound.model.floating_base, 0))
    assert_matches(bound.mass_matrix(), truth["mass_matrix"] + rotors.diag_embed(), FLOAT32)


@pytest.mark.parametrize("version", ["newton", "physx", "2.x"])
@pytest.mark.parametrize("floating", [True, False])
@pytest.mark.parametrize("convention", [None, *CONVENTIONS])
def test_a_bound_model_gives_the_simulators_numbers(convention, floating, version):
    robot = StandIn(ROBOT, floating, version)
    bound = bind(model_in(convention, floating) if convention else ROBOT, robot)
    native = "isaaclab2" if version == "2.x" else "isaaclab3"
    assert bound.model.convention == (convention or native)
    assert (bound.model.joint_names == robot.joint_names) == (convention is None)
    assert_agrees(bound, robot)


@pytest.mark.parametrize("floating", [True, False])
def test_kernels_give_them_too(floating):
    robot = StandIn(ROBOT, floating)
    with rbd.backend("fused"):
        assert_agrees(bind(model_in("pinocchio", floating), robot), robot)


@pytest.mark.parametrize("floating", [True, False])
def test_refresh_updates_the_same_model_in_any_mode(floating):
    robot = StandIn(ROBOT, floating)
    with torch.inference_mode():
        bound = bind(ROBOT, robot)
    model, stale = bound.model, bound.model.mass.clone()
    robot.randomise()
    assert torch.equal(model.mass, stale)
    bound.refresh()
    assert bound.model is model
    assert_matches(model.mass.sum(1), robot.truth["body_mass"].sum(1), FLOAT32)
    assert_agrees(bound, robot)


@pytest.mark.parametrize("version", ["newton", "physx", "ovphysx", "2.x"])
def test_gravity_is_the_scenes_own_also_where_it_is_zero(version, monkeypatch):
    robot = StandIn(ROBOT, version=version)
    module = SimpleNamespace(OvPhysxManager=robot.scene)
    monkeypatch.setitem(sys.modules, "isaaclab_ov.physics.ovphysx_manager", module)
    bound = bind(ROBOT, robot)
    for gravity in ([0, 0, 0], [0, 1, -1.62]):
        robot.gravity = np.array(gravity)
        robot.randomise()
        bound.refresh()
        assert torch.equal(bound.model.gravity, torch.tensor([gravity] * 3, dtype=torch.float32))
        assert_agrees(bound, robot)


def test_without_its_scene_gravity_has_the_models_strength():
    robot = StandIn(ROBOT, version="physx")
    del robot.data._physics_sim_view
    assert_matches(bind(ROBOT, robot).model.gravity, 9.81 * robot.truth["GRAVITY_VEC_W"], FLOAT32)


def test_the_files_parameters_can_be_kept():
    robot, model = StandIn(ROBOT), model_in("isaaclab3")
    bound = bind(model, robot, copy_parameters=False)
    assert bound.model is model
    assert_matches(bound.body_com_jacobian(), robot.truth["body_com_jacobian_w"], FLOAT32)
    assert relative_error(bound.mass_matrix(armature=False), robot.truth["mass_matrix"]) > 0.01
    assert_matches(bound.mass_matrix()[:, 0, 0], model.mass.sum().expand(3), FLOAT32)


@pytest.mark.parametrize("floating", [True, False])
@pytest.mark.parametrize("convention", ["pinocchio", "mujoco", "isaaclab3"])
def test_states_and_efforts_go_back_in_the_simulators_layout(convention, floating):
    robot = StandIn(ROBOT, floating)
    bound = bind(model_in(convention, floating), robot)
    q, v = bound.state()
    fields = ("root_link_pose_w", "root_link_vel_w", "joint_pos", "joint_vel")
    for part, name in zip(bound.simulator_state(q[:2], v[:2]), fields, strict=True):
        width = None if floating or name.startswith("joint") else 0
        assert_matches(part, robot.truth[name][:2, :width], FLOAT32)
    assert torch.equal(bound.joint_efforts(v), robot.truth["joint_vel"])


def test_nothing_shares_memory_with_the_simulator():
    robot = StandIn(ROBOT, floating=False)
    bound = bind(ROBOT, robot)
    held = [*bound.state(), bound.model.mass, bound.model.armature, bound.model.gravity]
    copies = [x.clone() for x in held]
    for field in robot.truth.values():
        field.zero_()
    assert all(map(torch.equal, held, copies))


def test_frames_and_configurations_can_be_chosen():
    robot = StandIn(ROBOT)
    bound = bind(model_in("mujoco").with_frame("tip", "link3", [0.1, 0.2, 0.3]), robot)
    q, place = bound.state()[0], robot.body_names.index("link3")
    link, centre = (robot.truth[f"body_{at}_jacobian_w"][:, place] for at in ("link", "com"))
    assert_matches(bound.body_com_jacobian(q.double(), "link3"), centre, FLOAT32)
    assert_matches(bound.body_com_jacobian(q, ["link3"])[:, 0], centre, FLOAT32)
    arm = robot.truth["transforms"][:, place, :3, :3] @ torch.tensor([0.1, 0.2, 0.3])
    tip = link[:, :3] + torch.linalg.cross(link[:, 3:], arm[..., None], dim=1)
    assert_matches(bound.body_link_jacobian(q, "tip")[:, :3], tip, FLOAT32)

    history = torch.stack([bound.model.sample(3), q])
    before, now = bound.mass_matrix(history, armature=False)
    assert_matches(now, robot.truth["mass_matrix"], FLOAT32)
    assert relative_error(before, now) > 0.01


def test_gradients_reach_the_configuration():
    bound = bind(ROBOT, StandIn(ROBOT, environments=1))
    q = bound.state()[0].double().requires_grad_()
    for function in (bound.mass_matrix, bound.body_com_jacobian):
        assert torch.autograd.gradcheck(function, q, fast_mode=True)


def test_mimic_joints_are_independent_as_in_the_simulator():
    geared = urdf_tree([(0, "revolute"), (1, "revolute", 1)])
    robot = StandIn(geared)
    assert_agrees(bind(geared, robot), robot)
    with pytest.raises(rbd.ArgumentError, match="'joint2'. Load it with mimic=False"):
        bind(rbd.load(geared, floating_base=True), robot)


def test_a_distant_robot_is_not_refused_for_its_rounding():
    robot = StandIn(ROBOT)
    robot.randomise(distance=1e5)
    assert_matches(
        bind(ROBOT, robot).body_link_jacobian(), robot.truth["body_link_jacobian_w"], 1e-5
    )


def _floating(source=ROBOT, **options):
    return rbd.load(source, floating_base=True, **options)


def _misplaced(row, column, amount):
    model = _floating()
    origin = model.origin.repeat(3, 1, 1, 1)
    origin[2, model.link_names.index("link4"), row, column] += amount
    return model.replace(origin=origin)


MISMATCHES = {
    "base floats. Load it with floating_base=True": lambda: rbd.load(ROBOT),
    "only the simulator moves 'joint4'. Valid names: .*'hip'": lambda: ROBOT.replace(
        "joint4", "hip"
    ),
    "without locked_joints": lambda: _floating(locked_joints={"joint1": 0.0}),
    "only the model moves 'joint2'": lambda: edited("joint[@name='joint2']", type="revolute"),
    "only one-axis joints": lambda: edited("joint[@name='joint4']", type="floating"),
    "no link 'link4'": lambda: ROBOT.replace("link4", "leg"),
    "'link4' is 0.00.* m out of place in environment 2": lambda: _misplaced(0, 3, 0.003),
    "'link4' is turned by .* in environment 2": lambda: _misplaced(0, 1, 0.01),
    "'link4' is nan m": lambda: _misplaced(0, 3, torch.nan),
    "'joint1' moves another way": lambda: edited("joint[@name='joint1']/axis", xyz="0.6 0 0.8"),
    "'joint3' moves another way": lambda: edited("joint[@name='joint3']", type="revolute"),
}


@pytest.mark.filterwarnings("ignore:.*ignored on a floating joint")
@pytest.mark.parametrize("message", MISMATCHES)
def test_another_robot_is_refused_even_with_its_joints_at_zero(message):
    robot = StandIn(ROBOT)
    robot.randomise(spread=0.0)
    with pytest.raises(rbd.ArgumentError, match=f"does not match the articulation: .*{message}"):
        bind(MISMATCHES[message](), robot)


def test_bodies_must_be_all_there_and_distinct():
    robot = StandIn(ROBOT)
    robot.body_names[1] = "link5"
    with pytest.raises(rbd.ArgumentError, match="no body for 'link4'"):
        bind(ROBOT, robot)
    robot.body_names[1] = "link0"
    with pytest.raises(rbd.ArgumentError, match="two bodies the same name"):
        bind(ROBOT, robot)


def test_names_that_the_usd_converter_changed_can_be_mapped():
    robot = StandIn(ROBOT)
    ours = ROBOT.replace("joint1", "hip-pitch").replace("link3", "3.leg")
    with pytest.raises(rbd.ArgumentError, match="pass names="):
        bind(ours, robot)
    bound = bind(ours, robot, names={"joint1": "hip-pitch", "link3": "3.leg"})
    assert bound.model.joint_names[robot.joint_names.index("joint1")] == "hip-pitch"
    assert_matches(bound.mass_matrix(armature=False), robot.truth["mass_matrix"], FLOAT32)
    with pytest.raises(rbd.ArgumentError, match="no joint or body 'hip-pitch'"):
        bind(ours, robot, names={"hip-pitch": "joint1"})
    with pytest.raises(rbd.ArgumentTypeError, match="names maps"):
        bind(ours, robot, names=["hip-pitch"])
    with pytest.raises(rbd.ArgumentError, match="'joint3' moves another way|out of place"):
        bind(ROBOT, robot, names={"joint3": "joint4", "joint4": "joint3"})


def test_the_check_of_geometry_can_wait():
    bound = bind(_misplaced(0, 3, 0.1), StandIn(ROBOT), check=False)
    with pytest.raises(rbd.ArgumentError, match="out of place"):
        bound.check()


def test_bad_arguments_are_named():
    robot = StandIn(ROBOT)
    bound = bind(ROBOT, robot)
    with pytest.raises(rbd.ArgumentError, match="no body named 'link2'"):
        bound.body_com_jacobian(bodies=["link2"])
    with pytest.raises(rbd.ArgumentError, match=r"tau has shape \(3, 3\); expected \(..., 9\)"):
        bound.joint_efforts(torch.zeros(3, 3))
    with pytest.raises(rbd.ArgumentError, match="q"):
        bound.mass_matrix(bound.model.sample(2))
    with pytest.raises(rbd.ArgumentTypeError, match="must be an Isaac Lab Articulation"):
        bind(robot, bound.model)
    robot.truth["joint_pos"][1, 0] = torch.nan
    with pytest.raises(rbd.ArgumentError, match="state is not finite"):
        bound.check()
    robot.data.joint_pos = [[0.0]]
    with pytest.raises(rbd.ArgumentTypeError, match="data are of type list"):
        bind(ROBOT, robot)
    robot.is_initialized = False
    with pytest.raises(rbd.ArgumentError, match="after sim.reset"):
        bind(ROBOT, robot)


def test_it_imports_without_isaac_lab():
    blocked = "import sys; sys.modules.update(isaaclab=None, warp=None, newton=None)"
    code = f"{blocked}; from torchrbd.integrations.isaaclab import bind"
    subprocess.run([sys.executable, "-c", code], check=True)
