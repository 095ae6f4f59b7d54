"""How the algorithms work: lazy tiers, paths, levels, and the traps in the mathematics."""

import pytest
import torch

import torchrbd as rbd
from torchrbd.algorithms import kinematics_cache
from torchrbd.algorithms.rnea import body_forces, inwards, joint_forces
from torchrbd.api.operation_program import example_configurations, tables_for
from torchrbd.cli.kernel import program_of
from torchrbd.cli.options import Algorithm
from torchrbd.model.tensors import ModelTensors
from torchrbd.spatial.inertia import Moments

from support.calls import CORE
from support.compare import assert_matches, random_state
from support.counting import Operations, count_calls
from support.oracle import Oracle
from support.robots import ARM, BRANCHED, chain_urdf, random_urdf, urdf_tree


@pytest.mark.parametrize("name", CORE)
def test_each_algorithm_builds_only_the_tiers_that_it_needs(name, monkeypatch):
    model = rbd.load(BRANCHED, floating_base=True)
    made = count_calls(monkeypatch, kinematics_cache.KinematicsCache, "__init__")
    with rbd.backend("torch"):
        CORE[name](model, *random_state(model, 2))
    built = {tier for self, *_ in made for tier in ("adjoints", "poses") if tier in vars(self)}
    assert built == {"forward_kinematics": {"poses"}, "jacobian": {"poses"}, "crba": set()}.get(
        name, {"adjoints"}
    )


@pytest.mark.parametrize("name", ["forward_kinematics", "jacobian"])
def test_one_frame_touches_only_its_own_path(name):
    model = rbd.load("spined_quadruped")
    path = [7 + model.joint_names.index(joint) for joint in ("RL_hip", "RL_knee")]
    with rbd.backend("torch"), Operations() as operations:
        getattr(rbd, name)(model, model.neutral(), "RL_foot")
    assert [args[0].numel() for op, args in operations.calls if op == "sin"] == [2]
    nodes = program_of(model, Algorithm(name), "RL_foot").graph().nodes
    assert sorted(node[2] for node in nodes if node[0] == "input" and node[2] >= 7) == path


@pytest.mark.parametrize("name", CORE)
def test_a_level_moves_in_one_step_without_matmul(name):
    def operations(legs):
        joints = [(parent, "revolute") for leg in range(legs) for parent in (0, 2 * leg + 1)]
        model = rbd.load(urdf_tree(joints), floating_base=True)
        state = random_state(model, 2)
        with rbd.backend("torch"):
            CORE[name](model, *state)
            with Operations() as seen:
                CORE[name](model, *state)
        return seen.names

    few, many = operations(3), operations(30)
    assert len(many) < 1.02 * len(few)
    assert not {"mm", "bmm", "mv", "addmm"} & set(many)


SLIDING_BASE = urdf_tree([(0, "prismatic"), (1, "prismatic"), (2, "revolute"), (3, "revolute")])


@pytest.mark.parametrize(("urdf", "floating"), [(BRANCHED, True), (SLIDING_BASE, False)])
def test_a_float32_jacobian_is_accurate_a_kilometre_away(urdf, floating, backend):
    model = rbd.load(urdf, floating_base=floating)
    q = model.sample(20)
    q[:, :2] += 1000
    expected = Oracle(urdf, model, floating).over("jacobian", q, frames=["link4"])
    assert_matches(rbd.jacobian(model, q, ["link4"]), expected, 2e-6)


@pytest.mark.parametrize("seed", range(20))
def test_the_algorithms_agree_with_each_other_on_random_trees(seed):
    model = rbd.load(random_urdf(100 + seed, 12), floating_base=seed % 2 == 0)
    model = model.replace(armature=torch.rand(model.nv) * (seed % 3))
    q, v, a = random_state(model, 4)
    with rbd.backend("torch"):
        tau, bias, matrix = (
            rbd.rnea(model, q, v, a),
            rbd.rnea(model, q, v, 0 * a),
            rbd.crba(model, q),
        )
        assert_matches(rbd.aba(model, q, v, tau), a, 1e-10)
    assert_matches((matrix @ a[..., None])[..., 0] + bias, tau)
    assert torch.equal(matrix, matrix.mT) and (torch.linalg.eigvalsh(matrix) > 0).all()


@pytest.mark.parametrize("seed", range(8))
def test_regrouping_leaves_no_mass_on_an_axis_and_changes_no_effort(seed):
    constants = rbd.load(random_urdf(200 + seed, 10), floating_base=seed % 2 == 0)._constants
    q = example_configurations(constants).T
    state = kinematics_cache.KinematicsCache(
        ModelTensors(constants, tables_for(constants, q), {}), q
    )
    v, a = torch.randn(2, constants.nv, q.shape[1], dtype=q.dtype)
    true, regrouped = Moments.of(state.model.inertias), state.model.regrouped
    efforts = (
        joint_forces(state, inwards(state, body_forces(state, v, a, None, bodies)))
        for bodies in (true, regrouped)
    )
    assert_matches(*efforts, 1e-13)
    hinges = [k for k, body in enumerate(constants.tree.bodies) if body.joint.kind == "revolute"]
    assert true.mass[hinges].any() and not regrouped.mass[hinges].any()


def with_rpy(angle):
    start, end = ARM.rindex('rpy="'), ARM.rindex('"/><axis')
    return f'{ARM[:start]}rpy="{angle} 0 0{ARM[end:]}'


def test_rounding_noise_folds_but_a_rounded_angle_does_not():
    exact, rounded = rbd.load(with_rpy(torch.pi / 2)), rbd.load(with_rpy(1.5708))
    q = exact.sample(3, dtype=torch.float64)
    assert exact.origin[2, 1, 1] == 0
    expected = Oracle(with_rpy(1.5708), rounded).over("forward_kinematics", q, frames=["link2"])
    assert_matches(rbd.forward_kinematics(rounded, q, ["link2"]), expected, 1e-14)


@pytest.mark.parametrize("algorithm", [Algorithm.rnea, Algorithm.aba])
def test_operation_counts_grow_linearly(algorithm):
    short, long = (
        program_of(rbd.load(chain_urdf(n)), algorithm, "").graph().operations() for n in (8, 16)
    )
    assert long < 2.5 * short


@pytest.mark.parametrize("mimic", ["", '<mimic joint="joint1"/>'])
def test_a_massless_moving_leaf_is_named_by_forward_dynamics(mimic, backend):
    leaves = "".join(
        f'<link name="{name}"/><joint name="{name}_hinge" type="continuous">'
        f'<parent link="link2"/><child link="{name}"/>{extra}</joint>'
        for name, extra in (("wisp", ""), ("follower", mimic))[: 1 + bool(mimic)]
    )
    model = rbd.load(ARM.replace("</robot>", f"{leaves}</robot>"))
    state = random_state(model, 2)
    assert rbd.rnea(model, *state).isfinite().all()
    with pytest.raises(rbd.SingularModelError, match="joint 'wisp_hinge'\\."):
        rbd.aba(model, *state)
    assert rbd.aba(model.replace(armature=torch.ones(model.nv)), *state).isfinite().all()
