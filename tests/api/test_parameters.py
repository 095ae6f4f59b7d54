"""`model.replace`."""

import copy

import numpy as np
import pinocchio as pin
import pytest
import torch

import torchrbd as rbd
from torchrbd.compiler.program import Program

from support.compare import assert_matches, random_state
from support.counting import count_calls, count_launches
from support.oracle import Oracle
from support.robots import ARM, BRANCHED, urdf_tree

NAMES = ["mass", "com", "inertia", "origin", "armature", "damping", "friction", "gravity"]
TREE = urdf_tree([(0, "revolute"), (1, "fixed"), (2, "fixed"), (3, "prismatic"), (0, "revolute")])


def varied(model, name, count):
    """Other plausible values of a parameter, one set for each of `count` environments."""
    value = getattr(model, name)
    if name == "origin":
        moves = [
            [
                pin.exp6(np.random.default_rng([k, n]).normal(size=6) / 4).homogeneous
                for k in range(len(value))
            ]
            for n in range(count)
        ]
        moves = torch.tensor(np.array(moves))
        moves[:, 0] = torch.eye(4)  # Pinocchio's URDF reader has no place for the root's origin
        return value @ moves
    noise = torch.rand(count, *value.shape, dtype=torch.float64)
    return value + (noise @ noise.mT / 50 if name == "inertia" else noise)


def rebuilt(model, values):
    """An oracle from a URDF that holds other values."""
    values = {name: values.get(name, getattr(model, name)).numpy() for name in NAMES}
    parts = []
    for k, link in enumerate(model._constants.description.links):
        xyz, origin = " ".join(map(str, values["com"][k])), values["origin"][k]
        moments = " ".join(
            f'i{"xyz"[i]}{"xyz"[j]}="{values["inertia"][k][i, j]}"'
            for i, j in zip(*np.triu_indices(3), strict=True)
        )
        parts.append(
            f'<link name="{link.name}"><inertial><origin xyz="{xyz}"/>'
            f'<mass value="{values["mass"][k]}"/><inertia {moments}/></inertial></link>'
        )
        for joint in link.joints if link.parent >= 0 else ():
            xyz, rpy, axis = (
                " ".join(map(str, x))
                for x in (origin[:3, 3], pin.rpy.matrixToRpy(origin[:3, :3].copy()), joint.axis)
            )
            parts.append(
                f'<joint name="{joint.name}" type="{joint.kind}"><origin xyz="{xyz}" rpy="{rpy}"/>'
                f'<parent link="{model.link_names[link.parent]}"/><child link="{link.name}"/>'
                f'<axis xyz="{axis}"/><limit effort="1" velocity="1"/></joint>'
            )
    oracle = Oracle(f'<robot name="rebuilt">{"".join(parts)}</robot>', model, model.floating_base)
    oracle.pin.armature, oracle.pin.gravity.linear = values["armature"], values["gravity"]
    return oracle


@pytest.mark.parametrize(
    "names",
    [["mass"], ["com"], ["inertia"], ["origin"], ["armature", "gravity"], NAMES],
    ids="+".join,
)
def test_per_environment_values_match_pinocchio_rebuilt_with_them(names, backend):
    model = rbd.load(TREE, floating_base=names != NAMES)
    values = {name: varied(model, name, 2) for name in names}
    changed, (q, v, a) = model.replace(**values), random_state(model, 2)
    results = rbd.rnea(changed, q, v, a), rbd.aba(changed, q, v, a), rbd.crba(changed, q)
    jacobians = rbd.jacobian(changed, q, ["link4"])
    for n in range(2):
        oracle = rebuilt(model, {name: value[n] for name, value in values.items()})
        state = [x[n].numpy() for x in (q, v, a)]
        expected = oracle.rnea(*state), oracle.aba(*state), oracle.crba(state[0])
        for got, wanted in zip(results, expected, strict=True):
            assert_matches(got[n], wanted, 1e-11)
        assert_matches(jacobians[n], np.array(oracle.jacobian(state[0], ["link4"])))


def test_the_roots_origin_places_a_fixed_base(backend):
    model, q = rbd.load(ARM), torch.rand(2, dtype=torch.float64)
    origin = model.origin.clone()
    origin[0] = torch.tensor(pin.exp6(np.arange(6.0)).homogeneous)
    assert_matches(
        rbd.forward_kinematics(model.replace(origin=origin), q),
        origin[0] @ rbd.forward_kinematics(model, q),
    )


def test_gradients_match_pinocchios_regressor(backend):
    urdf = urdf_tree([(0, "revolute"), (1, "prismatic"), (0, "revolute")])
    model = rbd.load(urdf, floating_base=True)
    oracle, state = Oracle(urdf, model, add_base=True), random_state(model)

    def torque(parameters):
        """From Pinocchio's ten numbers per body, whose inertia is about the body's origin."""
        mass, moment = parameters[:, 0], parameters[:, 1:4]
        about_origin = parameters[:, 4:][:, torch.tensor([[0, 1, 3], [1, 2, 4], [3, 4, 5]])]
        shift = (
            moment.square().sum(-1)[:, None, None] * torch.eye(3)
            - moment[:, None] * moment[..., None]
        )
        inertia = about_origin - shift / mass[:, None, None]
        return rbd.rnea(
            model.replace(mass=mass, com=moment / mass[:, None], inertia=inertia), *state
        )

    parameters = torch.tensor(
        np.array([body.toDynamicParameters() for body in oracle.pin.inertias][1:])
    )
    expected = pin.computeJointTorqueRegressor(oracle.pin, oracle.data, *(x.numpy() for x in state))
    assert_matches(torch.func.jacrev(torque)(parameters).flatten(1), expected)


def test_every_parameter_is_differentiable(backend):
    model = rbd.load(urdf_tree([(0, "revolute"), (1, "fixed")]))
    state = random_state(model, 2)
    values = [
        varied(model, name, 2)[slice(None) if k % 2 else 0].clone().requires_grad_()
        for k, name in enumerate(NAMES)
    ]

    def function(*values):
        return rbd.aba(model.replace(**dict(zip(NAMES, values, strict=True))), *state)

    assert torch.autograd.gradcheck(function, values, fast_mode=True, check_forward_ad=True)
    assert torch.autograd.gradgradcheck(function, values, fast_mode=True)


def test_parameters_broadcast_and_are_cast(backend):
    model = rbd.load(BRANCHED)
    mass, q = varied(model, "mass", 3), model.sample(3, 4)
    result = rbd.crba(model.replace(mass=mass[:, None]), q)
    assert result.dtype == torch.float32
    torch.testing.assert_close(result[2], rbd.crba(model.replace(mass=mass[2].tolist()), q[2]))
    torch.testing.assert_close(
        result[:, 1], torch.vmap(rbd.crba)(model.replace(mass=mass), q[:, 1])
    )
    assert rbd.forward_kinematics(model.replace(mass=mass), q[0, 0], "link1").shape == (3, 4, 4)


def test_new_values_never_recompile_and_shared_ones_are_not_expanded(monkeypatch):
    model = rbd.load(BRANCHED)
    q, mass = model.sample(4, dtype=torch.float64), model.mass.clone()
    launches = count_launches(monkeypatch)
    rbd.crba(model.replace(mass=mass), q)
    compiled = count_calls(monkeypatch, Program, "_compile")
    launches.clear()
    plans = len(model._constants.cache)
    for value in (mass.mul_(2), varied(model, "mass", 4)):
        rbd.crba(model.replace(mass=value), q)
    assert not compiled and len(model._constants.cache) == plans
    assert launches[0][2][2:4] == [mass.data_ptr(), 0]


class Learner(torch.nn.Module):
    def __init__(self, model):
        super().__init__()
        self.mass = torch.nn.Parameter(torch.ones(len(model.link_names)))
        self.model = model.replace(mass=self.mass)


def test_a_parameter_is_learned_inside_a_copied_module(backend):
    model = rbd.load(ARM)
    state, learner = random_state(model, 32), copy.deepcopy(Learner(model)).double()
    measured, optimiser = (
        rbd.rnea(model, *state),
        torch.optim.LBFGS(learner.parameters(), tolerance_change=0),
    )

    def loss():
        optimiser.zero_grad()
        value = (rbd.rnea(learner.model, *state) - measured).square().mean()
        value.backward()
        return value

    optimiser.step(loss)
    assert_matches(learner.mass[1:], model.mass[1:], 1e-4)


def test_replace_changes_only_what_it_is_given():
    model = rbd.load(ARM)
    mass = model.mass * 2
    changed = model.replace(mass=mass).replace(gravity=(0, 0, -1.6))
    assert changed.mass is mass and torch.equal(changed.inertia, model.inertia)
    assert changed.gravity.tolist() == [0, 0, -1.6] and model.gravity.tolist() == [0, 0, -9.81]
    assert [
        x is y
        for x, y in zip(
            torch.utils._pytree.tree_leaves(changed), (mass, changed.gravity), strict=True
        )
    ] == [True] * 2


@pytest.mark.parametrize(
    ("values", "words"),
    [
        ({"masses": torch.ones(3)}, "'masses'.*'mass'"),
        ({"mass": torch.ones(3, 1)}, r"mass has shape \(3, 1\); expected \(..., 3\)"),
        ({"armature": 0.1}, r"armature has shape \(\)"),
        ({"com": "centre"}, "com must be"),
    ],
)
def test_bad_parameters(values, words):
    with pytest.raises(rbd.ArgumentError, match=words):
        rbd.load(ARM).replace(**values)
