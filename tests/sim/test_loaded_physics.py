"""What `sim.load` offers beside its physics: states, terrains, URDFs, transforms and messages."""

import pickle

import numpy as np
import pytest
import torch

import torchrbd as rbd
from torchrbd import collision, sim

from support.compare import assert_matches
from support.counting import count_launches
from support.physics_scenes import free, scene

BALL = """<robot name="ball"><link name="ball">
  <inertial><mass value="1"/><inertia ixx="0.004" iyy="0.004" izz="0.004" ixy="0" ixz="0"
    iyz="0"/></inertial>
  <collision><geometry><sphere radius="0.1"/></geometry></collision></link></robot>"""
INERTIA = (
    '<inertial><mass value="1"/>'
    '<inertia ixx="0.01" iyy="0.02" izz="0.015" ixy="0" ixz="0" iyz="0"/></inertial>'
)
HINGED = f"""<robot name="hinged">
  <link name="trunk">{INERTIA}<collision><geometry><box size="0.3 0.2 0.1"/></geometry>
    </collision></link>
  <link name="leg">{INERTIA}<collision><origin xyz="0.1 0 0" rpy="0 1 0"/>
    <geometry><cylinder radius="0.05" length="0.2"/></geometry></collision></link>
  <joint name="hip" type="revolute"><parent link="trunk"/><child link="leg"/><origin xyz="0.2 0 0"/>
    <axis xyz="0 1 0"/><limit lower="-0.2" upper="0.2" effort="3" velocity="9"/>
    <dynamics damping="0.1" friction="0.2"/></joint></robot>"""
PLANE = '<geom name="floor" type="plane" size="0 0 1" friction="0.1" priority="1"/>'


def mjcf(bodies=None, rest="", **options):
    pytest.importorskip("mujoco", minversion="3.3.5")
    ball = free("ball", "0 0 0.1", '<geom name="ball" size="0.1"/><site name="imu"/>')
    return scene(PLANE + (ball if bodies is None else bodies), rest, **options)


@pytest.fixture(scope="module")
def ball():
    return sim.load(BALL, terrain=sim.terrain.flat())


def dropped(physics, xy, height=0.5, steps=1500):
    q = physics.model.neutral(len(xy), dtype=torch.float64)
    q[:, :2], q[:, 2] = torch.tensor(xy), height
    return physics.step(physics.state(q), steps=steps)


def test_a_urdf_moves_as_mujoco_moves_it():
    mujoco = pytest.importorskip("mujoco", minversion="4.2")
    spec = mujoco.MjSpec.from_string(
        HINGED.replace("<link", '<mujoco><compiler fusestatic="false"/></mujoco><link', 1)
    )
    spec.body("trunk").add_freejoint()
    spec.worldbody.add_geom(type=mujoco.mjtGeom.mjGEOM_PLANE, size=[0, 0, 1])
    spec.option.integrator, spec.option.tolerance = mujoco.mjtIntegrator.mjINT_IMPLICITFAST, 1e-14
    engine = spec.compile()
    physics, data, theirs = (
        sim.load(HINGED, terrain=sim.terrain.flat()),
        mujoco.MjData(engine),
        rbd.load(engine),
    )
    data.qpos[2], data.qvel, data.qfrc_applied[6] = 0.15, [1, 0.5, 0, 2, 1, 3, 0], 3
    start = rbd.convert(theirs, physics.model, data.qpos.copy(), data.qvel.copy())
    state = physics.step(physics.state(*start), np.array([5.0]), steps=200)  # beyond its effort
    mujoco.mj_step(engine, data, 200)
    assert data.ncon and data.qpos[7] > 0.2 and isinstance(state.q, np.ndarray)
    assert physics.model.convention == "pinocchio"
    assert_matches(rbd.convert(physics.model, theirs, state.q, state.v)[1], data.qvel, 1e-8)
    assert not sim.load(HINGED).model.floating_base


def test_balls_come_to_rest_on_each_environments_own_stairs():
    physics = sim.load(BALL, terrain=sim.terrain.stairs(torch.tensor([0.05, 0.1, 0.12]), count=2))
    xy = [[0.0, 0], [1.15, 0], [2, 1]]
    state = dropped(physics, xy)
    assert_matches(physics.height(torch.tensor(xy).double()), [0, 0.1, 0.24], 1e-12)
    assert_matches(state.q[:, 2], [0.1, 0.2, 0.34], 2e-3)
    assert_matches(physics.contact_forces(state, "ball"), [[0, 0, 9.81]] * 3, 1e-6)
    assert_matches(
        dropped(physics.replace(terrain=sim.terrain.stairs(0.2, count=2)), xy, 1).q[:, 2],
        [0.1, 0.3, 0.5],
        2e-3,
    )
    with pytest.raises(rbd.ArgumentError, match=r"has \['3 Boxes'\].*loaded with \['2 Boxes'\]"):
        physics.replace(terrain=sim.terrain.stairs(0.2, count=3))


def test_a_height_field_replaces_the_floor_and_keeps_its_settings():
    text = mjcf(rest='<sensor><contact name="down" geom1="ball" geom2="floor"/></sensor>')
    physics = sim.load(text, terrain=sim.terrain.slope(-0.5))
    q = physics.reset(dtype=torch.float64).q + torch.tensor(
        [2, 0.1, 0.1 * 1.25**0.5 - 0.6, 0, 0, 0, 0]
    )
    state = physics.step(physics.state(q), steps=250)
    # It slides down, since the floor's friction of 0.1 cannot make it roll.
    assert state.v[:3].norm().item() == pytest.approx(
        0.5 * 9.81 * (0.5 - 0.1) / 1.25**0.5, rel=0.02
    )
    with rbd.backend("torch"):
        assert physics.sensors(physics.state(q - 1e-4 * torch.eye(7)[2]))["down"] == 1


@pytest.mark.parametrize(("body", "geom"), [(0, 0.5), (-0.5, 0), (0.5, -0.5)])
def test_a_floor_that_a_terrain_would_miss_is_named(body, geom, recwarn):
    # Its body turns it from a wall into a floor.
    floor = (
        f'<body pos="0 0 {body}" euler="90 0 0"><geom name="deck" type="plane" size="0 0 1" '
        f'pos="0 {geom} 0" euler="-90 0 0"/></body>'
    )
    physics = sim.load(mjcf().replace(PLANE, floor), terrain=sim.terrain.stairs(0.1))
    said = [x for x in recwarn if "'deck' is not the plane z = 0" in str(x.message)]
    assert len(said) == (body + geom != 0) and physics.geom_names == ["deck", "ball"]


def test_a_robot_that_would_fall_through_its_terrain_is_named():
    with pytest.warns(rbd.ModelWarning, match="Nothing can touch the terrain"):
        sim.load(BALL.replace("collision>", "visual>"), terrain=sim.terrain.flat())


def test_writing_into_the_files_friction_is_an_error():
    physics = sim.load(BALL, terrain=sim.terrain.flat())
    state, friction = physics.reset(2), physics.geom_friction
    halved = rbd.fuse(lambda x: x * physics.geom_friction[0, 0] / 2)
    assert halved(torch.ones(2, 1)).tolist() == [[0.5], [0.5]]
    pickle.loads(pickle.dumps(physics)).step(state)
    friction[:, 0] = 0.1
    with pytest.raises(rbd.ArgumentError, match=r"physics\.geom_friction was changed in place"):
        physics.step(state)
    assert physics.geom_friction[:, 0].tolist() == [1, 1]


def test_a_files_height_field_and_fixed_shapes_have_mujocos_heights(backend):
    mujoco, rng = pytest.importorskip("mujoco"), np.random.default_rng(0)
    elevation = " ".join(map(str, rng.random(20)))
    shapes = (
        '<body pos="0.1 0.2 -0.3" euler="0 0 20"><geom type="hfield" hfield="land"/></body>'
        + "".join(
            f'<geom type="{kind}" size="0.2 0.3 0.25" pos="{0.5 * k - 1} 0.7 0.1" '
            f'euler="{40 * k} 30 0"/>'
            for k, kind in enumerate(("sphere", "capsule", "ellipsoid", "cylinder", "box"))
        )
    )
    asset = (
        f'<asset><hfield name="land" nrow="4" ncol="5" size="1 0.8 0.3 0.1" '
        f'elevation="{elevation}"/></asset>'
    )
    engine = mujoco.MjModel.from_xml_string(
        scene(shapes + free("ball", "0 0 9", '<geom size="0.1"/>'), asset)
    )
    physics, data, points = (
        sim.load(engine),
        mujoco.MjData(engine),
        rng.uniform(-1.3, 1.3, (200, 2)),
    )
    mujoco.mj_forward(engine, data)
    found = np.zeros(1, np.int32)
    rays = np.array(
        [mujoco.mj_ray(engine, data, [*x, 5], [0, 0, -1], None, 1, -1, found) for x in points]
    )
    heights = physics.height(points)
    assert (rays < 0).any() and np.array_equal(heights == -np.inf, rays < 0)
    assert_matches(heights[rays > 0], 5 - rays[rays > 0], 1e-6)

    turned = physics.state(
        torch.tensor([0.2, 0.1, 3, 0.5**0.5, 0, 0, 0.5**0.5], dtype=torch.float64)
    )
    own = torch.tensor(points[:, ::-1] - [0.1, 0.2]) * torch.tensor([1, -1])
    assert np.allclose(physics.height_scan(turned, "ball", own), heights)


def test_the_height_follows_a_fixed_body_that_was_moved(backend):
    table = '<body name="table" pos="0 0 0.5"><geom type="box" size="0.5 0.5 0.1"/></body>'
    physics = sim.load(mjcf(table + free("ball", "0 0 2", '<geom size="0.1"/>')))
    origin, point = physics.model.origin.repeat(2, 1, 1, 1), torch.zeros(1, 2, dtype=torch.float64)
    origin[1, physics.model.link_names.index("table"), 2, 3] += 0.3
    moved = physics.replace(origin=origin)
    assert moved.height(point).tolist() == pytest.approx([0.6, 0.9])
    assert moved[1].height(point.float()).tolist() == pytest.approx([0.9])
    scan = moved.height_scan(moved.reset(2, dtype=torch.float64), "ball", point)
    assert scan[:, 0].tolist() == pytest.approx([0.6, 0.9])
    heavy = physics.replace(mass=physics.model.mass.repeat(3, 1))
    assert heavy.height(point).tolist() == pytest.approx([0.6])


def test_rough_ground_is_seeded_and_as_high_as_asked():
    first, second = (
        sim.terrain.rough(
            torch.tensor([0.0, 0.1]), size=4, generator=torch.Generator().manual_seed(1)
        )
        for _ in "ab"
    )
    assert torch.equal(first.heights, second.heights) and first.heights.shape == (2, 41, 41)
    assert not first.heights[0].any() and 0.04 < first.heights[1].abs().max() <= 0.0501


def test_one_environment_diverges_alone_and_is_reset(backend, ball):
    start = ball.reset(4)
    start.q[:, 2], start.v[1, 0], start.v[2, 3] = 0.09, torch.nan, 1e30
    state = ball.step(start, steps=2)
    assert state.diverged.tolist() == [False, True, True, False]
    assert torch.equal(state.q[0], state.q[3]) and state.q[1:3].isnan().all()
    assert ball.contact_forces(state, ["ball"]).isnan().any(-1)[:, 0].tolist() == [
        False,
        True,
        True,
        False,
    ]
    again = state.reset(state.diverged, ball.reset())
    assert torch.equal(again.q[[0, 3]], state.q[[0, 3]]) and torch.equal(again.q[1], ball.reset().q)
    assert not again.diverged.any()
    assert torch.equal(state.reset(state.diverged.numpy(), ball.reset()).q, again.q)


def test_contacts_that_find_no_room_are_counted(backend):
    balls = "".join(f'<geom size="0.1" pos="{k} 0 {k // 5}"/>' for k in range(13))
    physics = sim.load(mjcf(free("rake", "0 0 0.099", balls)), max_contacts=3)
    state = physics.reset(2)
    state.q[1, 2] = 1
    assert physics.step(state, steps=2).dropped_contacts.tolist() == [4, 0]


def test_all_steps_are_one_launch_and_their_number_compiles_nothing(ball, monkeypatch):
    from torchrbd.compiler.codegen import llvm

    state = ball.step(ball.reset(3))
    monkeypatch.setattr(llvm, "object_code", None)
    launches = count_launches(monkeypatch)
    together = ball.step(state, steps=7)
    assert len(launches) == 1
    for _ in range(7):
        state = ball.step(state)
    assert all(map(torch.equal, together, state))


def test_within_fuse_vmap_and_compile():
    physics = sim.load(mjcf(rest='<sensor><gyro name="gyro" site="imu"/></sensor>'))
    varied = physics.replace(geom_friction=torch.rand(3, 2, 3), mass=1 + torch.rand(3, 2))
    state = physics.state(physics.reset(3).q - 1e-3 * torch.eye(7)[2], torch.randn(3, 6))

    def advance(physics, state):
        state = physics.step(state, steps=2)
        return state, physics.sensors(state)

    expected = advance(varied, state)
    compiled = torch.compile(advance, backend="aot_eager", fullgraph=True)
    for function in (rbd.fuse(advance), torch.vmap(advance), compiled):
        got = function(varied, state)
        assert isinstance(got[0], sim.State)
        assert_matches(got[0].v, expected[0].v, 1e-5)
        assert_matches(got[1]["gyro"], expected[1]["gyro"], 1e-5)
    assert torch.equal(advance(pickle.loads(pickle.dumps(varied)), state)[0].v, expected[0].v)
    assert torch.equal(advance(varied[1], sim.State(*(x[1] for x in state)))[0].v, expected[0].v[1])


def test_a_whole_step_of_an_environment_compiles():
    physics = sim.load(BALL, terrain=sim.terrain.slope(0.2, size=4))
    start, points = physics.reset(3), torch.rand(3, 5, 2) + 1

    def advance(state, mass):
        varied = physics.replace(mass=mass, geom_friction=physics.geom_friction / 2)
        state = varied.step(state, wrenches={"ball": torch.ones(6)})
        state = state.reset(mass[:, 0] < 0.5, start)
        scan, force = (
            varied.height_scan(state, "ball", points),
            varied.contact_forces(state, "ball"),
        )
        return state.v, scan, force, varied.height(points)

    compiled, mass = torch.compile(advance, backend="aot_eager", fullgraph=True), torch.rand(3, 1)
    torch.testing.assert_close(compiled(start, mass), advance(start, mass))


def test_keyframes_and_a_missing_visual_mesh(tmp_path):
    rest = (
        '<keyframe><key name="up" qpos="0 0 2 1 0 0 0" qvel="1 0 0 0 0 0"/></keyframe>'
        '<asset><mesh name="m" file="gone.stl"/></asset>'
    )
    geoms = '<geom size="0.1"/><geom type="mesh" mesh="m" mass="0" contype="0" conaffinity="0"/>'
    (path := tmp_path / "scene.xml").write_text(mjcf(free("ball", "0 0 1", geoms), rest))
    state = sim.load(path).reset(2, 3, key="up")
    assert (
        state.q.shape == (2, 3, 7) and (state.q[..., 2] == 2).all() and (state.v[..., 0] == 1).all()
    )
    present = sim.load(
        path.read_text().replace('file="gone.stl"', 'vertex="0 0 0 1 0 0 0 1 0 0 0 1"')
    )
    with rbd.backend("torch"):
        assert present.step(present.reset()).v[2] < 0
    path.write_text(path.read_text().replace('contype="0"', ""))
    with pytest.raises(rbd.RobotFileError, match=r"a shape that collides.*gone\.stl"):
        sim.load(path)


@pytest.mark.parametrize(
    ("changes", "name"),
    [
        ({"option": 'integrator="implicit"'}, "integrator 'implicit'"),
        ({"option": 'noslip_iterations="3"'}, "noslip"),
        ({"option": 'density="1000"'}, "fluid"),
        ({"flags": 'override="enable"'}, "'override'"),
        (
            {"rest": '<actuator><adhesion name="suck" body="ball" ctrlrange="0 1"/></actuator>'},
            "'suck'",
        ),
    ],
)
def test_what_is_not_covered_is_refused_by_name(changes, name):
    with pytest.raises(rbd.NotModelledError, match=name):
        sim.load(mjcf(**changes))


def test_a_sensor_that_is_not_covered_is_named():
    with pytest.warns(rbd.ModelWarning, match="'range'.*rangefinder"):
        physics = sim.load(mjcf(rest='<sensor><rangefinder name="range" site="imu"/></sensor>'))
    with pytest.raises(rbd.NotModelledError, match="'range'"):
        physics.sensors(physics.reset(), ["range"])
    with pytest.raises(KeyError, match="No sensor that was read is named 'range'"):
        physics.sensors(physics.reset())["range"]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda p, s: p.step(s, torch.zeros(4, 2)), r"ctrl has shape \(4, 2\)"),
        (lambda p, s: p.step((s.q, s.v)), "state must come from"),
        (lambda p, s: p.step(s, steps=0), "steps must be"),
        (lambda p, s: p.step(s, wrenches={"bal": torch.zeros(6)}), "No frame is named 'bal'"),
        (lambda p, s: p.state(s.q, s.v[:3]), "do not broadcast"),
        (lambda p, s: p.state(s.v), r"q has shape \(4, 6\)"),
        (lambda p, s: p.state(s.q, s.v.double()), "v has dtype"),
        (lambda p, s: p.reset(2, key="home"), "Unknown keyframe 'home'"),
        (lambda p, s: p.contact_forces(s, ["foot"]), "Unknown link 'foot'"),
        (lambda p, s: p.sensors(s, ["gyro"]), "Unknown sensor 'gyro'"),
        (lambda p, s: p.replace(geom_friction=torch.ones(4)), r"expected \(\.\.\., 2, 3\)"),
        (lambda p, s: p.replace(masses=1), "No parameter is named 'masses'"),
        (lambda p, s: p.replace(mass=torch.ones(3, 1)).step(s), "mass"),
        (lambda p, s: s.reset(torch.tensor([1]), s), "no indices"),
        (lambda p, s: s.reset(torch.ones(3, dtype=torch.bool), s), r"mask has shape \(3,\)"),
        (lambda p, s: p.height_scan(s, "ball", torch.zeros(5, 3)), r"expected \(\.\.\., n, 2\)"),
        (lambda p, s: p.to(torch.int32), "dtype must be"),
        (lambda p, s: sim.load(mjcf(), self_collision=False), "are for a URDF"),
        (lambda p, s: sim.load(BALL), "nv = 0"),
        (lambda p, s: sim.load(BALL, terrain="flat"), "terrain must come from"),
        (
            lambda p, s: sim.load(BALL, terrain=collision.Grid(torch.ones(2, 2, 2), 1)),
            "cannot hold a Grid",
        ),
        (lambda p, s: sim.load(BALL, iterations=0), "iterations must be"),
        (lambda p, s: sim.load(BALL, dt=-1), "dt must be"),
        (lambda p, s: sim.terrain.stairs(-0.1), "rise must not be negative"),
        (lambda p, s: sim.terrain.rough(0.1, spacing=1e-4), "limit"),
    ],
)
def test_mistakes_are_named(ball, call, message):
    with pytest.raises(rbd.ArgumentError, match=message):
        call(ball, ball.reset(4))
