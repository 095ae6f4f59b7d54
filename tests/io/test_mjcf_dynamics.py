"""MJCF models against MuJoCo, the only oracle for them."""

import pickle
import warnings
from contextlib import suppress
from pathlib import Path

import mujoco
import numpy as np
import pytest
import torch

import torchrbd as rbd

from support import mujoco_oracle as oracle
from support.compare import assert_matches, random_state
from support.mujoco_oracle import TOLERANCE, check_against_mujoco
from support.robots import CASES, MENAGERIE
from support.scenes import body, mixed_scene, random_scene, scene

compiled = mujoco.MjModel.from_xml_string


def gripper(equalities):
    """Joints `a` to `d`, each with a `ref` and armature."""
    rng = np.random.default_rng(1)
    text = scene(
        body(rng, ("hinge",), body(rng, ("slide", "hinge")), body(rng, ("hinge",))),
        more=f"<equality>{equalities}</equality>",
    )
    for name in "abcd":
        text = text.replace("<joint type", f'<joint name="{name}" type', 1)
    return text


def tie(follower, leader, polynomial):
    second = f'joint2="{leader}"' if leader else ""
    return f'<joint joint1="{follower}" {second} polycoef="{polynomial}"/>'


@pytest.mark.parametrize("path", sorted(CASES.glob("mjcf/*.xml")), ids=lambda path: path.stem)
def test_the_cases(path, backend):
    model = rbd.load(path)
    assert model.convention == "mujoco"
    check_against_mujoco(model, mujoco.MjModel.from_xml_path(str(path)))


@pytest.mark.parametrize("seed", range(12))
def test_random_scenes(seed):
    text = random_scene(seed)
    with rbd.backend("torch"):
        check_against_mujoco(rbd.load(text), compiled(text))


def test_a_free_body_after_an_arm_keeps_its_place(backend):
    model = rbd.load(mixed_scene())
    assert not model.floating_base
    assert model.joint_names == [f"joint#{k}" for k in range(5)]
    check_against_mujoco(model, compiled(mixed_scene()))


def test_gradients_through_ball_joints_and_anchors(backend):
    model = rbd.load(CASES / "mjcf/ball_joint.xml")
    state = [x.requires_grad_() for x in random_state(model)]
    assert torch.autograd.gradcheck(lambda *x: rbd.rnea(model, *x), state, fast_mode=True)


@pytest.mark.skipif(not MENAGERIE, reason="MUJOCO_MENAGERIE does not name a checkout")
@pytest.mark.parametrize(
    "path", sorted(Path(MENAGERIE).glob("*/scene*.xml")) if MENAGERIE else [None], ids=str
)
def test_menagerie(path, backend):
    engine = mujoco.MjModel.from_xml_path(str(path))
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", rbd.ModelWarning)
        model = rbd.load(engine)
    try:
        results = list(oracle.comparisons(model, engine))
        with suppress(rbd.NotModelledError):
            oracle.check_forces(model, engine)
    except rbd.BackendError as error:
        pytest.skip(f"too large for one kernel: {error}")
    for name, ours, theirs in results:
        # A base that rolls on a level floor has no bias force, and so no relative error.
        if name == "bias" and np.abs(theirs).max() < 1e-12:
            assert ours.abs().max() < 1e-12
        else:
            assert_matches(ours, np.array(theirs), TOLERANCE)


@pytest.fixture
def eager():
    with rbd.backend("torch"):
        yield


@pytest.mark.usefixtures("eager")
class TestOptions:
    @pytest.mark.parametrize("seed", range(4))
    def test_locking_any_joint_is_holding_it_still(self, seed):
        text = random_scene(seed) if seed else mixed_scene()
        full, engine = rbd.load(text), compiled(text)
        q, v, _ = random_state(full)
        held = np.arange(engine.njnt) % 2 == seed % 2
        positions = np.split(q.numpy(), engine.jnt_qposadr[1:])
        model = rbd.load(
            text, locked_joints={f"joint#{k}": positions[k] for k in np.flatnonzero(held)}
        )
        entries, columns = np.repeat(~held, list(map(len, positions))), ~held[engine.dof_jntid]
        data = oracle.at(engine, q, v * torch.from_numpy(columns))
        q, v = q[entries], v[columns]
        poses = rbd.forward_kinematics(model, q, oracle.frame_names(engine, model))
        assert_matches(poses, oracle.poses(engine, data))
        assert_matches(rbd.crba(model, q), oracle.mass_matrix(engine, data)[columns][:, columns])
        assert_matches(rbd.rnea(model, q, v, 0 * v), data.qfrc_bias[columns])

    def test_floating_base_adds_or_removes_the_freejoint(self):
        rng = np.random.default_rng(2)
        table, robot = body(rng, ()), body(rng, ("free",), body(rng, ("hinge",)))
        free = scene('<site pos="1 2 3"/>', table, robot)
        fixed = free.replace("<freejoint/>", "")
        for text in (free, fixed):
            for floating, twin in ((True, free), (False, fixed)):
                model = rbd.load(text, floating_base=floating)
                assert model.floating_base == floating
                check_against_mujoco(model, compiled(twin))

    def test_floating_base_frees_the_arm_and_not_the_cube(self):
        rng = np.random.default_rng(3)
        arm, cube = body(rng, ("free",), body(rng, ("hinge",))), body(rng, ("free",))
        model = rbd.load(scene(arm.replace("<freejoint/>", ""), cube), floating_base=True)
        check_against_mujoco(model, compiled(scene(arm, cube)))

    def test_replaced_parameters_are_mujocos_arrays(self):
        engine = compiled(mixed_scene())
        model = rbd.load(engine)
        engine.body_mass[:] *= np.linspace(0.5, 2, engine.nbody)
        engine.body_ipos[1:] += 0.1
        engine.dof_armature[:] = np.linspace(0.1, 0.5, engine.nv)
        mujoco.mj_setConst(engine, mujoco.MjData(engine))
        values = {"mass": engine.body_mass, "com": engine.body_ipos, "origin": model.origin}
        check_against_mujoco(model.replace(armature=engine.dof_armature, **values), engine)

    def test_other_functions_speak_mujocos_coordinates(self):
        model, engine = rbd.load(random_scene(1)), compiled(random_scene(1))
        q, v, _ = (x.numpy() for x in random_state(model))
        data, moved = oracle.at(engine, q, v), q.copy()
        mujoco.mj_integratePos(engine, moved, v, 0.1)
        assert_matches(rbd.integrate(model, q, 0.1 * v), moved)
        assert_matches(rbd.difference(model, q, moved), 0.1 * v)
        inverse = np.linalg.inv(oracle.mass_matrix(engine, data))
        assert_matches(rbd.mass_matrix_inverse(model, q), inverse, TOLERANCE)
        velocities = rbd.frame_velocity(model, q, v, oracle.frame_names(engine, model))
        assert_matches(velocities, oracle.jacobians(engine, data) @ v)

    def test_a_model_survives_pickling(self):
        model = pickle.loads(pickle.dumps(rbd.load(mixed_scene())))
        check_against_mujoco(model, compiled(mixed_scene()))

    def test_wrenches_are_mujocos(self):
        model, engine = rbd.load(mixed_scene()), compiled(mixed_scene())
        (q, v, a), wrench = random_state(model), torch.randn(6, dtype=torch.float64)
        data, applied = oracle.at(engine, q, v), np.zeros(engine.nv)
        force, torque = wrench.numpy().reshape(2, 3)
        mujoco.mj_applyFT(engine, data, force, torque, data.site_xpos[1], 2, applied)
        expected = oracle.acceleration(engine, data, a.numpy() + applied)
        assert_matches(rbd.aba(model, q, v, a, {"site#1": wrench}), expected, TOLERANCE)

    @pytest.mark.parametrize(
        "more",
        [
            '<option><flag gravity="disable"/></option>',
            '<actuator><motor joint="a" gear="3" armature="0.2"/><motor joint="c" gear="-2" '
            'armature="0.1"/><position jointinparent="a" gear="2" armature="0.3"/></actuator>',
            '<compiler boundmass="2" boundinertia="0.02"/>',
        ],
    )
    def test_settings_that_change_the_dynamics(self, more):
        text = gripper("").replace("</mujoco>", f"{more}</mujoco>")
        check_against_mujoco(rbd.load(text), compiled(text))

    def test_frames_that_mujoco_rounds_together(self):
        text = scene(
            '<body><joint/><inertial pos="4e-7 0 0" mass="1" diaginertia="1 1.5 2"/>'
            '<site pos="0 4e-7 0"/><site pos="1 0 0" euler="4e-7 0 0"/></body>'
        )
        check_against_mujoco(rbd.load(text), compiled(text))

    def test_free_joints_with_armature(self):
        text = mixed_scene().replace("<freejoint/>", '<joint type="free" armature="0.3"/>')
        check_against_mujoco(rbd.load(text), compiled(text))
        with pytest.warns(rbd.ModelWarning, match="armature of the free joints 'joint#3'"):
            rbd.load(text, convention="pinocchio")

    @pytest.mark.parametrize(
        ("equalities", "independent"),
        [
            (tie("c", "a", "0.2 -1.5"), "abd"),
            (tie("a", "b", "0.1 2") + tie("b", "d", "-0.3 0.5"), "cd"),
            (tie("a", "b", "0.1 2") + tie("a", "c", "0.2 -1"), "cd"),
            (tie("a", "b", "0.2 2") + tie("b", "a", "-0.1 0.5"), "bcd"),
            (tie("b", None, "0.3") + tie("c", "b", "0.1 2"), "ad"),
            (tie("a", "b", "0.3 0"), "bcd"),
        ],
        ids=["one", "chain", "shared follower", "ring", "held", "no slope"],
    )
    def test_equalities_as_mimic_joints(self, equalities, independent):
        text = gripper(equalities)
        model, engine = rbd.load(text, mimic=True), compiled(text)
        assert model.joint_names == list(independent)
        q, v, tau = (x.numpy() for x in random_state(model))
        # Solve MuJoCo's own constraint equations for the other coordinates.
        engine.opt.jacobian = mujoco.mjtJacobian.mjJAC_DENSE
        data, free = oracle.at(engine, 0.0), np.isin(list("abcd"), list(independent))
        rows = data.efc_J.reshape(-1, 4)
        inverse, gears, qpos = np.linalg.pinv(rows[:, ~free]), np.eye(4)[:, free], np.zeros(4)
        gears[~free], qpos[~free] = -inverse @ rows[:, free], -inverse @ data.efc_pos
        data = oracle.at(engine, qpos + gears @ q, gears @ v)
        assert np.abs(data.efc_pos).max() < 1e-12

        poses = rbd.forward_kinematics(model, q, oracle.frame_names(engine, model))
        assert_matches(poses, oracle.poses(engine, data))
        mass = gears.T @ oracle.mass_matrix(engine, data) @ gears
        expected = np.linalg.solve(mass, tau - gears.T @ data.qfrc_bias)
        assert_matches(rbd.aba(model, q, v, tau), expected, TOLERANCE)

    def test_a_curved_equality_stays_a_loop(self):
        model = rbd.load(gripper(tie("a", "b", "0 1") + tie("c", "d", "0 1 0.5")), mimic=True)
        assert (model.joint_names, model.loop_names) == (list("bcd"), ["equality#1"])

    @pytest.mark.parametrize("left", [tie("a", "b", "0.1 1"), tie("b", "a", "0 0.999")])
    def test_contradictory_equalities_are_named(self, left):
        with pytest.warns(rbd.ModelWarning, match="Not modelled: .* constraints 'equality#1'"):
            model = rbd.load(gripper(tie("a", "b", "0 1") + left), mimic=True)
        assert model.joint_names == list("bcd")


@pytest.mark.parametrize("axis", ["0 0 1", "1 2 -3"])
def test_a_urdfs_planar_joint(tree, axis, backend):
    origin = '<origin xyz="0.1 0.2 0.3" rpy="0.3 -0.4 0.5"/>'
    text = tree(
        ("base", "planar", "root", "a", f'{origin}<axis xyz="{axis}"/>'),
        ("arm", "continuous", "a", "b", origin),
    ).replace("<inertial>", f"<inertial>{origin}")
    keep_root = '<mujoco><compiler fusestatic="false"/></mujoco></robot>'
    model = rbd.load(text, convention="mujoco")
    engine = compiled(text.replace("</robot>", keep_root))
    assert model.joint_names == ["base_x", "base_y", "base_angle", "arm"]
    for name, ours, theirs in oracle.comparisons(model, engine):
        expected = np.array(theirs)  # MuJoCo has a body for the world, and the URDF has none
        assert_matches(ours, expected[:, 1:] if name in ("poses", "jacobians") else expected)


def test_a_urdfs_floating_joint_keeps_mujocos_place(tree):
    text = tree(("z", "continuous", "root", "arm", ""), ("a", "floating", "root", "box", ""))
    model = rbd.load(text, convention="mujoco")
    assert (model.joint_names, model.floating_base) == (["z", "a"], False)
    assert model.neutral().tolist() == compiled(text.replace("root", "world")).qpos0.tolist()
