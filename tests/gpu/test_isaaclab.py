"""The Isaac Lab binding, with the simulator's tensors on the card and TF32 on."""

import pytest
import torch

import torchrbd as rbd
from torchrbd.integrations.isaaclab import bind

from support.articulation import StandIn
from support.compare import assert_matches
from support.gpu import GPU
from support.robots import urdf_tree

ROBOT = urdf_tree([(0, "revolute"), (1, "fixed"), (2, "prismatic"), (0, "revolute")])


@pytest.mark.parametrize("version", ["newton", "2.x"])
@pytest.mark.parametrize("floating", [True, False])
def test_a_bound_model_gives_the_simulators_numbers_and_gradients(floating, version):
    robot = StandIn(ROBOT, floating, version, environments=40, device=GPU)
    bound = bind(ROBOT, robot)
    assert_matches(bound.body_link_jacobian(), robot.truth["body_link_jacobian_w"], 3e-6)
    assert_matches(bound.mass_matrix(armature=False), robot.truth["mass_matrix"], 3e-6)
    forces = bound.gravity_compensation_forces()
    assert_matches(forces, robot.truth["gravity_compensation_forces"], 3e-6)

    q, v = bound.state()
    a = torch.zeros_like(v, requires_grad=True)
    rbd.rnea(bound.model, q, v, a).sum().backward()
    assert_matches(a.grad, rbd.crba(bound.model, q).sum(-1), 3e-6)
