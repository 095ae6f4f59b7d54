import numpy as np
import pinocchio as pin
import pytest
import torch

import torchrbd as rbd

from support.compare import assert_matches, random_state
from support.oracle import REFERENCES, Oracle
from support.robots import ARM, chain_urdf, paper_robot, urdf_tree
from support.terms import case, every_case, oracle_for

TOLERANCE = 1e-10
WIDTHS = {"point": 3, "6d": 6}
HELD = {
    "branched": {"link3": "point", "link4": "6d"},
    "geared": {"link2": "point", "link4": "point"},
    "mixed": {"link3": "6d"},
    "replaced": {"link3": "point"},
    "ball": {"link3": "point"},
}
CORNERS = {f"corner{k}": (0.1 * (k % 2) - 0.04, 0.06 * (k // 2) - 0.03, -0.05) for k in range(4)}


def flat(motion, forces):
    return torch.cat([motion, forces.flatten(1)], 1)


def assert_solves(got, oracle, q, free, wanted, active, held):
    widths, nv = [WIDTHS[kind] for kind in held.values()], oracle.model.nv
    free, wanted = torch.as_tensor(free), torch.as_tensor(wanted)
    expected = oracle.over("held", q, free, wanted, active, frames=list(held), widths=widths)
    assert_matches(got[0], expected[:, :nv], TOLERANCE)
    assert_matches(got[1].flatten(1), expected[:, nv:], TOLERANCE)


def masked_case(kind, convention):
    model, oracle = case(kind, convention)
    active = torch.tensor([[True, False], [False, True], [False, False], [True, True]])
    return model, oracle, HELD[kind], active[:, : len(HELD[kind])]


@every_case
def test_constrained_dynamics(kind, convention, backend):
    model, oracle, held, active = masked_case(kind, convention)
    (q, v, tau), frames = random_state(model, 4), list(held)
    target, push = torch.randn(4, len(held), 6).double(), torch.randn(4, 6).double()
    options = {"active": active, "acceleration": target, "wrenches": {"link2": push}}
    got = rbd.constrained_dynamics(model, q, v, tau, frames, list(held.values()), **options)
    free = oracle.over("aba", q, v, tau, push, frames=["link2"])
    wanted = target.numpy() - oracle.over("drift", q, v, frames=frames)
    assert_solves(got, oracle, q, free, wanted, active, held)
    assert not got[1][~active].any()


@every_case
def test_impulse_dynamics(kind, convention, backend):
    model, oracle, held, active = masked_case(kind, convention)
    (q, v, _), frames, bounce = random_state(model, 4), list(held), torch.rand(4).double()
    kinds = list(held.values())
    got = rbd.impulse_dynamics(model, q, v, frames, kinds, active=active, restitution=bounce)
    wanted = np.einsum("b,bfij,bj->bfi", -bounce, oracle.over("jacobian", q, frames=frames), v)
    assert_solves(got, oracle, q, v, wanted, active, held)


@every_case
def test_operational_space_inertia(kind, convention, backend):
    (model, oracle), reference = case(kind, convention), list(REFERENCES)[len(convention) % 3]
    shape = "point" if kind == "ball" else "6d"
    q, frames = model.sample(3, dtype=torch.float64), ["link3"] + ["link2"] * (kind != "ball")
    rows = oracle.over("jacobian", q, frames=frames, reference=reference)[:, :, : WIDTHS[shape]]
    mobility = rows @ oracle.over("mass_matrix_inverse", q)[:, None] @ rows.swapaxes(-1, -2)
    got = rbd.operational_space_inertia(model, q, frames, reference, kind=shape)
    assert_matches(got, np.linalg.inv(mobility), TOLERANCE)


@pytest.mark.parametrize(
    ("robot", "held"),
    [
        ("go2", dict.fromkeys(["FL_foot", "FR_foot", "RL_foot", "RR_foot"], "point")),
        ("g1_23dof", {"left_ankle_roll_link": "6d", "right_ankle_roll_link": "point"}),
    ],
)
@rbd.backend("torch")
def test_real_robots_match_pinocchios_own_solvers(robot, held):
    path, _ = paper_robot(robot)
    model = rbd.load(path, floating_base=True)
    oracle, (q, v, tau) = Oracle(path, model, True), (x.numpy() for x in random_state(model))
    contacts, frames, kinds = [], list(held), list(held.values())
    for name, kind in held.items():
        frame = oracle.pin.frames[oracle.frame(name)]
        type_ = pin.ContactType.CONTACT_3D if kind == "point" else pin.ContactType.CONTACT_6D
        place = (frame.parentJoint, frame.placement, pin.LOCAL_WORLD_ALIGNED)
        contacts.append(pin.RigidConstraintModel(type_, oracle.pin, *place))
    datas, settings = [contact.createData() for contact in contacts], pin.ProximalSettings()
    pin.initConstraintDynamics(oracle.pin, oracle.data, contacts, datas)
    rows = np.array([np.arange(6) < WIDTHS[kind] for kind in kinds])

    after, impulses = rbd.impulse_dynamics(model, q, v, frames, kinds)
    expected = pin.impulseDynamics(oracle.pin, oracle.data, q, v, contacts, datas, 0.0, settings)
    assert_matches(after, expected, TOLERANCE)
    assert_matches(impulses[rows], oracle.data.impulse_c, TOLERANCE)

    a, forces = rbd.constrained_dynamics(model, q, after, tau, frames, kinds)
    expected = pin.constraintDynamics(oracle.pin, oracle.data, q, after, tau, contacts, datas)
    assert_matches(a, expected, TOLERANCE)
    assert_matches(forces[rows], oracle.data.lambda_c, TOLERANCE)


def flat_foot():
    """A floating hinge that stands on four corners: twelve rows, of rank six."""
    urdf = urdf_tree([(0, "revolute")], seed=6)
    for name, place in CORNERS.items():
        urdf = urdf.replace(
            "</robot>",
            f'<link name="{name}"/><joint name="to_{name}" type="fixed"><parent link="link1"/>'
            f'<child link="{name}"/><origin xyz="{" ".join(map(str, place))}"/></joint></robot>',
        )
    model = rbd.load(urdf, floating_base=True)
    return model, oracle_for(urdf, model, True)


def test_redundant_contacts_share_their_load_with_least_norm(backend):
    (model, oracle), held = flat_foot(), dict.fromkeys(CORNERS, "point")
    active = (torch.arange(16)[:, None] >> torch.arange(4)) % 2 == 1
    (q, v, tau), frames = random_state(model, 16), list(CORNERS)
    with rbd.backend("torch"):
        v, _ = rbd.impulse_dynamics(model, q, v, frames, active=active)
    got = rbd.constrained_dynamics(model, q, v, tau, frames, active=active)
    wanted = -oracle.over("drift", q, v, frames=frames)
    assert_solves(got, oracle, q, oracle.over("aba", q, v, tau), wanted, active, held)

    single = rbd.constrained_dynamics(
        model, q.float(), v.float(), tau.float(), frames, active=active
    )
    for rough, exact in zip(single, got, strict=True):
        assert_matches(rough, exact, 1e-3)


def test_contacts_that_conflict_spoil_only_their_own_sample(backend):
    model, _ = flat_foot()
    q, v, tau = random_state(model, 3)
    v[0], v[1:] = 0, 5 * v[1:]  # a spinning body cannot keep four points unaccelerated
    active = torch.tensor([[True] * 4, [True] * 4, [True, False, False, False]])
    a, forces = rbd.constrained_dynamics(model, q, v, tau, list(CORNERS), active=active)
    result = flat(a, forces[..., :3])
    assert result[1].isnan().all()
    assert result[[0, 2]].isfinite().all()


PLANAR = """<robot name="planar"><link name="base"/>
<link name="upper">{0}</link><link name="fore">{0}</link><link name="tip"/>
<joint name="shoulder" type="continuous"><parent link="base"/><child link="upper"/>
  <origin rpy="0.3 0.4 0.5"/><axis xyz="0 1 0"/></joint>
<joint name="elbow" type="continuous"><parent link="upper"/><child link="fore"/>
  <origin xyz="1 0 0"/><axis xyz="0 1 0"/></joint>
<joint name="end" type="fixed"><parent link="fore"/><child link="tip"/><origin xyz="1 0 0"/></joint>
</robot>""".format(
    '<inertial><origin xyz="0.5 0 0"/><mass value="1"/>'
    '<inertia ixx="0.1" iyy="0.1" izz="0.1" ixy="0" ixz="0" iyz="0"/></inertial>'
)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_a_planar_arm_bent_straight_and_straight_but_swinging(dtype, backend):
    model = rbd.load(PLANAR)
    q = torch.tensor([[0.3, 1.0], [0.3, 0.0], [0.3, 0.0]], dtype=dtype)
    v = torch.tensor([[0.0, 0.0], [0.0, 0.0], [1.0, -2.0]], dtype=dtype)
    a, force = rbd.constrained_dynamics(model, q, v, 0 * v, "tip")
    assert force.shape == (3, 6)
    assert a[0].abs().max() < 1e-4
    with rbd.backend("torch"):
        assert_matches(rbd.aba(model, q, v, 0 * v, {"tip": force})[:2], a[:2], 1e-4)
    assert_matches(a[1, 1], -2 * a[1, 0], 1e-4)  # the elbow can still sag
    assert a[2].isnan().all()  # the tip is bound to move inwards


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_a_point_on_an_oblique_hinges_axis_does_not_brake_it(dtype, backend):
    urdf = PLANAR.replace('xyz="0 1 0"', 'xyz="1 2 3"')
    model = rbd.load(urdf).with_frame("bearing", "upper", [0.1, 0.2, 0.3])
    state = random_state(model, 32, dtype=dtype)
    a, force = rbd.constrained_dynamics(model, *state, "bearing")
    with rbd.backend("torch"):
        assert_matches(a, rbd.aba(model, *state), 1e-5)
    assert not force.any()


def test_inertia_at_a_singular_configuration_is_nan(backend):
    urdf = PLANAR.replace('<link name="base"/>', '<link name="base"/><link name="floor"/>').replace(
        "</robot>",
        '<joint name="rail" type="prismatic"><parent link="floor"/><child link="base"/>'
        '<limit lower="-1" upper="1"/></joint></robot>',
    )
    q = torch.tensor([[0.0, 0.3, 1.0], [0.0, 0.3, 0.0]], dtype=torch.float64)
    inertia = rbd.operational_space_inertia(rbd.load(urdf), q, "tip", kind="point")
    assert (torch.linalg.eigvalsh(inertia[0]) > 0).all()
    assert inertia[1].isnan().all()


def test_gradients(backend):
    model = rbd.load(chain_urdf(4))
    active = torch.tensor([[True, True], [False, True], [False, False]])

    def outputs(q, v, tau, bounce):
        twice = ["link4", "link4"]  # so that the rank is short, and differs between samples
        return (
            flat(*rbd.constrained_dynamics(model, q, v, tau, twice, active=active)),
            flat(*rbd.impulse_dynamics(model, q, v, "link4", restitution=bounce)),
            rbd.operational_space_inertia(model, q, "link4", kind="point"),
        )

    inputs = [x.requires_grad_() for x in (*random_state(model, 3), torch.rand(3).double())]
    assert torch.autograd.gradcheck(outputs, inputs, fast_mode=True)


def test_a_new_mask_or_restitution_reuses_the_program():
    model = rbd.load(ARM)
    q, v, _ = (x.numpy() for x in random_state(model))
    kept, _ = rbd.impulse_dynamics(model, q, v, "link2", active=np.array(False))
    known = set(model._constants.cache)
    both, _ = rbd.impulse_dynamics(
        model, q, v, "link2", active=np.array([False, True]), restitution=0.5
    )
    assert set(model._constants.cache) == known
    assert np.array_equal(kept, v)
    assert np.array_equal(both[0], v)
    assert not np.allclose(both[1], v)


def test_contacts_run_inside_fuse():
    model = rbd.load(ARM)

    def land(q, v, touching):
        after, _ = rbd.impulse_dynamics(model, q, v, "link2", active=touching, restitution=0.2)
        return rbd.kinetic_energy(model, q, after)

    (q, v, _), touching = random_state(model, 4), torch.tensor([True, False, True, False])
    assert_matches(rbd.fuse(land)(q, v, touching), land(q, v, touching))


@pytest.mark.parametrize(
    ("arguments", "options", "words"),
    [
        (([],), {}, "at least one frame"),
        ((None,), {}, "at least one frame"),
        (("lnk2",), {}, "No frame is named 'lnk2'"),
        (("link2", "weld"), {}, "Unknown kind 'weld'.*'point', '6d'"),
        (("link2", 6), {}, "kind must be"),
        ((["link1", "link2"], ["6d"]), {}, "kind has 1 entries, but frames has 2"),
        ((["link1", "link2"],), {"active": torch.ones(3).bool()}, r"active has shape \(3,\)"),
        (("link2",), {"active": torch.ones(())}, "expected bool"),
        (("link2",), {"restitution": 1.5}, "from 0 to 1"),
    ],
)
def test_bad_arguments(arguments, options, words):
    with pytest.raises(rbd.ArgumentError, match=words):
        rbd.impulse_dynamics(rbd.load(ARM), torch.zeros(2), torch.zeros(2), *arguments, **options)


def test_inertia_needs_enough_joints():
    with pytest.raises(rbd.ArgumentError, match="'link4' has 4 of the 6.*kind=\"point\""):
        rbd.operational_space_inertia(rbd.load(chain_urdf(4)), torch.zeros(4), "link4")
