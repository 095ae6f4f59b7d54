"""The AMP task of examples/isaaclab, in the real Isaac Lab."""

import task
import train

# isort: split
import pytest
import torch
from torch.nn.utils import parameters_to_vector

import torchrbd as rbd

ENVIRONMENTS, UPDATES = 64, 3


@pytest.fixture(scope="module")
def env(tmp_path_factory):
    env = task.SpinedQuadruped(task.configuration(ENVIRONMENTS, tmp_path_factory.mktemp("robot")))
    yield env
    env.close()


def test_a_reset_gives_the_controller_the_new_masses(env, compare):
    env.reset()
    before = env.bound.model.mass.sum(1)
    env.reset()
    after = env.bound.model.mass.sum(1)
    assert (after != before).all() and after.std() > 0.05
    theirs = env.robot.data.mass_matrix.torch
    compare("spined_quadruped's mass_matrix", env.bound.mass_matrix(armature=False), theirs, 1e-4)


def test_the_spine_follows_its_target_while_standing(env):
    env.reset()
    q = env.nominal.neutral(ENVIRONMENTS)
    q[:, :3] = env.scene.env_origins + torch.tensor([0.0, 0.0, 0.24])
    state = env.bound.simulator_state(q, torch.zeros(ENVIRONMENTS, env.nominal.nv))
    env.robot.write_root_link_pose_to_sim_index(root_pose=state.root_link_pose)
    env.robot.write_root_link_velocity_to_sim_index(root_velocity=state.root_link_velocity)
    env.robot.write_joint_position_to_sim_index(position=state.joint_position)
    env.robot.write_joint_velocity_to_sim_index(velocity=state.joint_velocity)

    action = torch.zeros(ENVIRONMENTS, task.controller.ACTIONS)
    action[::2, 1], action[1::2, 1] = 1.0, -1.0
    for _ in range(40):
        assert not env.step(action)[2].any()
    q = env.bound.state()[0]
    tip = rbd.forward_kinematics(env.nominal, q, task.controller.TIP, relative_to="rear_body")
    target = task.controller.SPINE_SCALE[1] * action[:, 1]
    assert ((tip[:, 2, 3] - target).abs() < 0.25 * target.abs()).all()
    assert ((q[:, 2] - 0.24).abs() < 0.04).all()


def test_amp_trains_with_the_controller_on_every_physics_step(env, tmp_path, monkeypatch):
    events, torque, step = [], env.torque, env.sim.step

    def controlled(*arguments):
        events.append("controller")
        return torque(*arguments)

    def stepped(**options):
        events.append("physics")
        step(**options)

    monkeypatch.setattr(env, "torque", controlled)
    monkeypatch.setattr(env.sim, "step", stepped)
    runner = train.runner_for(env, UPDATES, tmp_path)
    networks = runner.agent.models.values()
    before = [parameters_to_vector(network.parameters()).clone() for network in networks]
    with rbd.backend("fused"):
        runner.run("train")

    assert events == ["controller", "physics"] * (UPDATES * train.ROLLOUT * task.DECIMATION)
    assert len(networks) == 3
    for network, old in zip(networks, before, strict=True):
        new = parameters_to_vector(network.parameters())
        assert new.isfinite().all() and not torch.equal(new, old)
    assert list(tmp_path.rglob("agent_*.pt"))
