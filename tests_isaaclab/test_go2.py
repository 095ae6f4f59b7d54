"""Go2 in the real Isaac Lab, with other masses, inertias and armature in every environment."""

import re
import shutil
import xml.etree.ElementTree as ET
from pathlib import Path

import offline

# isort: split
import pytest
import torch
from isaaclab.assets import ArticulationCfg
from isaaclab.scene import InteractiveScene
from isaaclab.sim import SimulationContext
from isaaclab.utils.math import matrix_from_quat

import torchrbd as rbd
from torchrbd.integrations.isaaclab import bind

ENVIRONMENTS, DT = 8, 1e-3
SCENES = {
    "depth-first": {},
    "breadth-first": {"joint_ordering": "physx", "body_ordering": "physx"},
    "unmerged": {"merge": False},
    "fixed and tilted": {"fixed": True},
}


@pytest.fixture(scope="module", params=SCENES)
def scene(request, go2, tmp_path_factory):
    torch.manual_seed(1)
    config = offline.simulation(DT)
    config.gravity = (0.5, -1.0, -9.0)
    simulation = SimulationContext(config)
    start = ArticulationCfg.InitialStateCfg(
        pos=(0.1, 0.2, 1.0), rot=(0.1, 0.5, 0.5, 0.7), joint_pos={".*calf_joint": -1.5}
    )
    robot = offline.robot(
        go2, tmp_path_factory.mktemp("go2"), init_state=start, **SCENES[request.param]
    )
    scene = InteractiveScene(offline.scene(ENVIRONMENTS, robot=robot))
    simulation.reset()
    second = scene["robot"].joint_names[1]
    assert ("hip" in second) == (request.param == "breadth-first")
    assert ("FL_foot" in scene["robot"].body_names) == (request.param == "unmerged")
    randomise(scene["robot"])
    yield scene
    SimulationContext.clear_instance()


@pytest.fixture
def robot(scene):
    """In a random state that the simulator itself has reached."""
    robot = scene["robot"]
    low, high = robot.data.joint_pos_limits.torch.unbind(-1)
    position = torch.lerp(low, high, 0.2 + 0.6 * torch.rand_like(low))
    robot.write_joint_position_to_sim_index(position=position)
    robot.write_joint_velocity_to_sim_index(velocity=torch.randn_like(low))
    if not robot.is_fixed_base:
        turn = torch.nn.functional.normalize(torch.randn(ENVIRONMENTS, 4))
        pose = torch.cat([torch.randn(ENVIRONMENTS, 3), turn], 1)
        robot.write_root_link_pose_to_sim_index(root_pose=pose)
        robot.write_root_link_velocity_to_sim_index(root_velocity=torch.randn(ENVIRONMENTS, 6))
    for _ in range(3):
        step(scene, torch.zeros_like(low))
    return robot


@pytest.fixture(params=["from its file", "pinocchio", "mujoco"])
def bound(request, robot, go2):
    if request.param == "from its file":
        return bind(go2, robot)
    return bind(
        rbd.load(go2, floating_base=not robot.is_fixed_base, convention=request.param), robot
    )


@pytest.fixture(params=["torch", "fused"])
def backend(request):
    with rbd.backend(request.param):
        yield


def randomise(robot, least=0.7):
    data = robot.data
    scale = least + 0.6 * torch.rand_like(data.body_mass.torch)
    centres = data.body_com_pos_b.torch
    robot.set_masses_index(masses=data.body_mass.torch * scale)
    robot.set_inertias_index(inertias=data.body_inertia.torch * scale[..., None])
    robot.set_coms_index(coms=centres + 0.01 * torch.randn_like(centres))
    armature = 0.01 + 0.02 * torch.rand_like(data.joint_armature.torch)
    robot.write_joint_armature_to_sim_index(armature=armature)


def step(scene, effort):
    scene["robot"].actuators.target_command.set_effort_index(value=effort)
    scene.write_data_to_sim()
    SimulationContext.instance().step(render=False)
    scene.update(DT)


def test_poses_and_velocities(robot, bound, backend, compare):
    (q, v), names, placement = bound.state(), robot.body_names, bound.placement[:, None]
    ours = placement @ rbd.forward_kinematics(bound.model, q, names)
    theirs = robot.data.body_link_pose_w.torch
    compare("body positions", ours[..., :3, 3], theirs[..., :3], 1e-5)
    compare("body rotations", ours[..., :3, :3], matrix_from_quat(theirs[..., 3:]), 1e-5)
    velocity = rbd.frame_velocity(bound.model, q, v, names).unflatten(-1, (2, 3))
    in_world = (velocity @ placement[..., :3, :3].mT).flatten(-2)
    compare("body_link_vel_w", in_world, robot.data.body_link_vel_w.torch, 2e-5)


def test_jacobians(robot, bound, backend, compare):
    for name in ("body_link_jacobian", "body_com_jacobian"):
        compare(f"{name}_w", getattr(bound, name)(), getattr(robot.data, f"{name}_w").torch, 1e-5)


def test_mass_matrix_and_gravity(robot, bound, backend, compare):
    data = robot.data
    compare("mass_matrix", bound.mass_matrix(armature=False), data.mass_matrix.torch, 1e-4)
    ours, theirs = bound.gravity_compensation_forces(), data.gravity_compensation_forces.torch
    compare("gravity_compensation_forces", ours, theirs, 5e-4)


def test_forward_dynamics_predicts_the_step(scene, robot, bound, compare):
    """The step is the only evidence of armature, which Isaac Lab's mass matrix leaves out."""
    robot.write_joint_friction_coefficient_to_sim_index(joint_friction_coeff=0.0)
    robot.write_joint_viscous_friction_coefficient_to_sim_index(joint_viscous_friction_coeff=0.0)
    q, v = bound.state()
    tau = torch.randn_like(v)
    tau[:, : -robot.num_joints] = 0
    step(scene, bound.joint_efforts(tau))
    joints = slice(-robot.num_joints, None)
    ours, theirs = rbd.aba(bound.model, q, v, tau), (bound.state()[1] - v) / DT
    compare("joint accelerations of a step", ours[:, joints], theirs[:, joints], 2e-3)


def test_a_written_state_reads_back(robot, bound, compare):
    q, v = bound.model.sample(ENVIRONMENTS), torch.randn(ENVIRONMENTS, bound.model.nv)
    state = bound.simulator_state(q, v)
    if not robot.is_fixed_base:
        robot.write_root_link_pose_to_sim_index(root_pose=state.root_link_pose)
        robot.write_root_link_velocity_to_sim_index(root_velocity=state.root_link_velocity)
    robot.write_joint_position_to_sim_index(position=state.joint_position)
    robot.write_joint_velocity_to_sim_index(velocity=state.joint_velocity)
    compare("a written state", torch.cat(bound.state(), 1), torch.cat([q, v], 1), 1e-5)
    bound.check()


def test_refresh_follows_a_new_randomisation(robot, go2, compare):
    bound = bind(go2, robot)
    randomise(robot, least=1.5)
    theirs = robot.data.mass_matrix.torch
    assert (bound.mass_matrix(armature=False) - theirs).abs().max() > 0.01
    bound.refresh()
    compare("mass_matrix", bound.mass_matrix(armature=False), theirs, 1e-4)


def test_the_manual_runs(scene, robot, go2, tmp_path, monkeypatch):
    """Its blocks are marked `py`, so that the ordinary suite, with no Isaac Lab, passes them by."""
    page = (Path(__file__).parents[1] / "docs" / "isaaclab.md").read_text()
    shutil.copy(go2, tmp_path / "go2.urdf")
    monkeypatch.chdir(tmp_path)
    names = {"scene": scene}
    exec("\n".join(re.findall(r"```py\n(.*?)```", page, re.DOTALL)), names)
    assert names["foot"].shape == (ENVIRONMENTS, 6, names["bound"].model.nv)


def test_other_robots_are_refused(robot, go2):
    with pytest.raises(rbd.ArgumentError, match="only the simulator moves 'FL_hip_joint'"):
        bind("arm7", robot)

    model = rbd.load(go2, floating_base=not robot.is_fixed_base)
    longer = model.origin.clone()
    longer[model.link_names.index("RR_calf"), 2, 3] -= 0.005
    with pytest.raises(rbd.ArgumentError, match="'RR_calf' is 0.00.* m out of place"):
        bind(model.replace(origin=longer), robot)

    robot.write_joint_position_to_sim_index(position=torch.zeros(ENVIRONMENTS, robot.num_joints))
    reversed_hip = ET.parse(go2).getroot()
    reversed_hip.find("joint[@name='RL_hip_joint']/axis").set("xyz", "-1 0 0")
    with pytest.raises(rbd.ArgumentError, match="'RL_hip_joint' moves another way"):
        bind(ET.tostring(reversed_hip, "unicode"), robot)
