"""What the viewer sends to a browser, read back from viser's own handles."""

import re
import socket
import sys
import threading
import time

import mujoco
import numpy as np
import pytest
import torch
from scipy.spatial.transform import Rotation

import torchrbd as rbd
from torchrbd import collision, viewer
from torchrbd.cli import main
from torchrbd.io.geometry.meshes import MAX_MESH_BYTES, MAX_TRIANGLES
from torchrbd.viewer import Viewer
from torchrbd.viewer.instances import MAX_COPIES
from torchrbd.viewer.motion import MAX_ROBOTS, MAX_SHOWN_NUMBERS, Motion
from torchrbd.viewer.obstacles import MAX_TABLES

from support.robots import ROOT
from support.shapes import arm_of, ball, collision_of

HOPPER = """<mujoco><worldbody><body name="trunk" pos="0 0 1" euler="10 20 30"><freejoint/>
  <geom type="ellipsoid" size="0.3 0.2 0.1" pos="0.05 0 0" euler="40 0 0"/>
  <body name="leg" pos="0.2 0 0"><joint name="hip" type="ball"/><geom size="0.05" pos="0 0 -0.3"/>
    <body name="toe" pos="0 0 -0.4"><joint name="spring" type="slide" range="0.1 0.2"/>
      <geom type="box" size="0.01 0.02 0.03" pos="0.1 0 0"/><site name="tip"/>
</body></body></body></worldbody></mujoco>"""
BARE = """<robot name="bare"><link name="a"/><link name="b">{}</link>
  <joint name="j" type="continuous"><parent link="a"/><child link="b"/><origin xyz="0 3 4"/></joint>
</robot>"""
MANY_SPHERES = collision.Shapes(["tool"] * 200, np.zeros((200, 3)), np.ones(200))


@pytest.fixture
def show():
    opened = []

    def show(*args, **options):
        opened.append(viewer.show(*args, port=0, **options))
        return opened[-1]

    yield show
    for each in opened:
        each.close()


def nodes(page, label):
    return [node for node in page._layers[label].nodes if node.visible]


def positions(page, label):
    return np.concatenate([node.batched_positions for node in nodes(page, label)])


def surfaces(node):
    """`(copies, vertices, 3)` in the world."""
    turns = Rotation.from_quat(np.roll(node.batched_wxyzs, -1, -1)).as_matrix()
    scaled = node.batched_scales[:, None] * node.vertices
    return scaled @ turns.transpose(0, 2, 1) + node.batched_positions[:, None]


def bounds(node):
    points = surfaces(node)
    return np.stack([points.min(1), points.max(1)], 1)


def at(*points):
    poses = torch.eye(4).repeat(len(points), 1, 1)
    poses[:, :3, 3] = torch.tensor(points)
    return poses


def test_sliders_move_a_free_a_ball_and_a_sliding_joint_as_mujoco_does(show):
    page, engine = show(HOPPER), mujoco.MjModel.from_xml_string(HOPPER)
    assert page.q[-1] == 0.1  # the nearest to neutral within the limits
    assert (page.sliders["spring"].min, page.sliders["spring"].max) == (0.1, 0.2)
    for label, value in {"base y": 0.5, "hip pitch": 0.6, "hip yaw": -1.0, "spring": 0.15}.items():
        page.sliders[label].value = value
    data = mujoco.MjData(engine)
    data.qpos[1], data.qpos[-1] = 0.5, 0.15
    mujoco.mju_euler2Quat(data.qpos[7:11], [0, 0.6, -1.0], "XYZ")
    mujoco.mj_kinematics(engine, data)
    assert np.allclose(page.q, data.qpos)
    for geom, node in enumerate(nodes(page, "Visual shapes")):
        local = (surfaces(node)[0] - data.geom_xpos[geom]) @ data.geom_xmat[geom].reshape(3, 3)
        assert np.allclose(local.max(0), engine.geom_aabb[geom, 3:], atol=1e-6)
    assert geom == 2

    page.switches["Frames"].value = True
    assert np.allclose(positions(page, "Frames"), [*data.xpos, *data.site_xpos], atol=1e-6)
    page.switches["Inertias"].value = True
    trunk, _, _ = surfaces(*nodes(page, "Inertias"))
    local = (trunk - data.geom_xpos[0]) @ data.geom_xmat[0].reshape(3, 3)
    assert np.allclose(np.linalg.norm(local / [0.3, 0.2, 0.1], axis=-1), 1, atol=1e-5)
    page.switches["Inertias"].value = False
    assert nodes(page, "Inertias") == []


def test_a_floating_robot_starts_on_the_floor(show):
    page = show("spined_quadruped")
    assert page.q[2] == pytest.approx(0.24, abs=1e-6)


def test_scenery_neither_lifts_a_robot_nor_passes_for_it(show):
    steps = '<body><geom type="box" size="1 1 1"/></body>' * 3
    robot = '<body pos="0 0 2"><freejoint/><geom size="0.1" group="3"/></body>'
    page = show(f"<mujoco><worldbody>{robot}{steps}</worldbody></mujoco>")
    assert (page.q[2], page.switches["Collision shapes"].value) == (2, True)


def test_colours_are_sent_as_linear_light(show):
    orange = '<material name="m"><color rgba="1 0.5 0 1"/></material>'
    page = show(BARE.format(f'<visual><geometry><sphere radius="1"/></geometry>{orange}</visual>'))
    assert np.allclose(nodes(page, "Visual shapes")[0].batched_colors, [255, 55, 0], atol=1)


def test_spheres_are_fitted_once_and_only_when_asked(show, monkeypatch):
    calls, load = [], collision.load
    monkeypatch.setattr(collision, "load", lambda *a, **k: calls.append(a) or load(*a, **k))
    page = show(
        BARE.format(
            '<collision><origin xyz="0 1 0"/><geometry><sphere radius="2"/></geometry></collision>'
        )
    )
    assert (calls, page.switches["Collision shapes"].value) == ([], True)
    for value in (True, False, True):
        page.switches["Spheres"].value = value
    page.sliders["j"].value = np.pi / 2
    assert len(calls) == 1
    assert np.allclose(bounds(*nodes(page, "Spheres")), [[[-2, 1, 3], [2, 5, 7]]], atol=1e-6)


def test_without_its_meshes_a_robot_is_a_skeleton_and_the_switch_says_why(show):
    page = show(
        BARE.format('<collision><geometry><mesh filename="lost.stl"/></geometry></collision>')
    )
    balls, rods, _ = nodes(page, "Skeleton")
    assert balls.batched_positions.tolist() == [[0, 0, 0], [0, 3, 4]]
    along = surfaces(rods)[0] @ [0, 0.6, 0.8]
    assert np.allclose([along.min(), along.max()], [0, 5], atol=1e-6)
    page.switches["Collision shapes"].value = True
    assert not page.switches["Collision shapes"].value
    assert "'lost.stl' was not found" in page._message.value


def test_a_batch_of_trajectories_with_parameters_of_their_own(show):
    arm = rbd.load("arm7")
    q, origin = arm.sample(3, 5).requires_grad_(), arm.origin.repeat(3, 1, 1, 1).float()
    origin[..., :3, 3] *= torch.tensor([1.0, 2.0, 3.0])[:, None, None]
    fleet = arm.replace(origin=origin)
    shapes = collision.Shapes(["tool"], [[0.0, 0, 0]], [0.1])
    page = show(fleet, q, dt=0.01, shapes=shapes, spacing=10)
    deadline = time.monotonic() + 30
    while page.sliders["Step"].value == 0:
        assert time.monotonic() < deadline
        time.sleep(0.01)
    page.switches["Play"].value = False
    page.sliders["Step"].value = 4
    tools = rbd.forward_kinematics(fleet, q[:, 4], "tool")[:, :3, 3].detach().numpy()
    expected = tools + np.array([[0, 0, 0], [0, 10, 0], [-10, 0, 0]])
    assert np.allclose(positions(page, "Spheres"), expected, atol=1e-5)


def test_each_kind_of_obstacle(show):
    steps = torch.linspace(-1, 1, 21)
    ball = torch.stack(torch.meshgrid(steps, steps, steps, indexing="ij"), -1).norm(dim=-1) - 0.5
    world = collision.World(
        collision.Boxes(at((1, 0, 0), (9, 9, 9)), [1, 2, 3], enabled=[True, False]),
        collision.Spheres([[0, 1, 0]], 0.5),
        collision.Cylinders(at((0, 0, 1)), 0.5, 4),
        collision.Capsules(at((0, 0, 1)), 0.5, 4),
        collision.HeightField([[0, 0, 0], [0, 0, 7.0]], [2, 3], at((1, 1, 1))[0]),
        collision.Grid(ball, 0.1),
    )
    cylinder = [[-0.5, -0.5, -1], [0.5, 0.5, 3]]
    expected = [
        [[0.5, -1, -1.5], [1.5, 1, 1.5]],
        [[-0.5, 0.5, -0.5], [0.5, 1.5, 0.5]],
        cylinder,
        cylinder,
        [[-0.5, -0.5, -1.5], [0.5, 0.5, -0.5]],
        [[-0.5, -0.5, 2.5], [0.5, 0.5, 3.5]],
        [[1, 1, 1], [3, 7, 8]],
        [[0.45] * 3, [1.55] * 3],
    ]
    # Robots that share a world stand in it together, and it is drawn once.
    for page in (show(world=world), show("arm7", torch.zeros(4, 7), world=world)):
        found = np.concatenate([bounds(node) for node in nodes(page, "World")])
        assert np.allclose(found, expected, atol=1e-6)
    assert np.ptp(nodes(page, "Visual shapes")[0].batched_positions, axis=0).max() == 0


def test_worlds_that_differ_stand_side_by_side(show):
    balls = collision.Spheres([[0, 0, 1]], [[0.1], [0.2]], enabled=[[False], [True]])
    ground = collision.HeightField(torch.tensor([1.0, 2.0])[:, None, None].expand(2, 2, 2), 1.0)
    page = show("arm7", world=collision.World(balls, ground), spacing=5)
    expected = [[[-0.2, 4.8, 0.8], [0.2, 5.2, 1.2]], [[0, 0, 1], [1, 1, 1]], [[0, 5, 2], [1, 6, 2]]]
    assert np.allclose(np.concatenate([bounds(node) for node in nodes(page, "World")]), expected)


def test_it_listens_on_loopback_until_it_is_closed():
    with viewer.show(world=collision.World(), port=0) as page:
        address = page.server.get_host(), page.server.get_port()
        assert page.url == f"http://127.0.0.1:{address[1]}"
        socket.create_connection(address).close()
    assert address[0] == "127.0.0.1"
    page.wait()
    socket.create_server(address).close()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"robot": None}, "Pass a robot"),
        ({"q": torch.zeros(6)}, r"expected \(..., 7\)"),
        ({"q": torch.zeros(7), "dt": 0.1}, r"expected \(..., T, 7\)"),
        ({"q": torch.zeros(2, 7), "dt": 0}, "dt must be"),
        ({"q": torch.zeros(2, 7) / 0}, r"q\[0, 0\] is nan"),
        ({"q": torch.zeros(5000, 7)}, "If q is a trajectory, pass dt"),
        ({"q": torch.zeros(()).expand(10**8, 7), "dt": 1}, "more numbers than the limit"),
        ({"q": "home"}, "q must be a tensor"),
        ({"robot": HOPPER, "q": torch.zeros(12)}, "quaternion .* is zero"),
        ({"model": rbd.load("spined_quadruped")}, "does not match the model"),
        ({"q": torch.zeros(4096, 7), "shapes": MANY_SPHERES}, "copies of a shape"),
        ({"world": collision.World(collision.HeightField(torch.zeros(65, 2, 2), 1))}, "of 64"),
        ({"world": []}, "must be a collision.World"),
        ({"spacing": -1}, "spacing must be"),
        ({"port": 70000}, "port must be"),
        ({"host": ""}, "host must be"),
    ],
)
def test_bad_arguments(arguments, message):
    with pytest.raises(rbd.ArgumentError, match=message):
        viewer.show(**{"robot": "arm7", "port": 0} | arguments)


def test_the_stated_limits_are_those_of_the_code():
    for page, limits in {
        "viewer.md": [MAX_ROBOTS, MAX_SHOWN_NUMBERS, MAX_COPIES, MAX_TABLES],
        "formats.md": [MAX_TRIANGLES, MAX_MESH_BYTES >> 20],
    }.items():
        text = (ROOT / "docs" / page).read_text()
        assert re.search(".*".join(f" {limit:,} " for limit in limits), text, re.DOTALL)


def test_an_address_that_cannot_be_had_is_an_error_and_not_a_hang(monkeypatch):
    def refuse(*_, **__):
        raise OSError("Cannot assign requested address")

    monkeypatch.setattr(socket, "create_server", refuse)
    with pytest.raises(
        rbd.ArgumentError, match="Cannot listen at '127.0.0.1', port 0: Cannot assign"
    ):
        viewer.show("arm7", port=0)


def test_a_busy_port_is_passed_over(show, monkeypatch):
    busy = show(world=collision.World()).server.get_port()
    with viewer.show(world=collision.World(), port=busy) as page:
        assert page.url == f"http://127.0.0.1:{page.server.get_port()}"
        assert page.server.get_port() > busy
    monkeypatch.setattr("torchrbd.viewer.page._PORTS_TRIED", 1)
    with pytest.raises(rbd.ArgumentError, match=f"{busy} are busy"):
        viewer.show(world=collision.World(), port=busy)


def test_no_client_can_have_a_tunnel_opened(show, monkeypatch):
    monkeypatch.setattr("viser._viser.ViserTunnel", lambda *_: pytest.fail("It made a tunnel."))
    assert show(world=collision.World()).server.request_share_url() is None


def test_without_viser_the_extra_is_named(monkeypatch, capsys):
    monkeypatch.setitem(sys.modules, "viser", None)
    assert run("arm7") == 1
    assert "`viewer` extra" in capsys.readouterr().err


def run(*words):
    return main(["view", *map(str, words), "--port", "0"])


def test_the_command_plays_a_motion(tmp_path, monkeypatch, capsys):
    pages = []
    monkeypatch.setattr(Viewer, "wait", lambda page: pages.append(page) or page.close())
    motion = np.arange(21).reshape(3, 7).astype(">f4")
    np.save(tmp_path / "motion.npy", np.asfortranarray(motion))
    assert run("arm7", "--motion", tmp_path / "motion.npy", "--dt", 1000) == 0
    assert f"Open {pages[0].url} " in capsys.readouterr().out
    assert pages[0].url.startswith("http://127.0.0.1:")
    assert (pages[0].sliders["Step"].max, pages[0].q.tolist()) == (2, motion[0].tolist())


@pytest.mark.parametrize(
    ("save", "message"),
    [
        (lambda file: np.save(file, np.zeros((3, 14))), r"\(3, 14\).*--floating-base"),
        (lambda file: np.save(file, np.array([{}])), "expected one array of numbers"),
        (lambda file: np.save(file, np.full((2, 7), "a")), "dtype"),
        (lambda file: np.savez(file, np.zeros((3, 7))), "expected one array of numbers"),
        (lambda file: np.savetxt(file, np.zeros((3, 7))), "expected one array of numbers"),
        (lambda file: (np.save(file, np.ones((9, 7))), file.truncate(200)), "expected one array"),
        (lambda file: np.save(file, np.zeros((7, 3))), r"\(7, 3\); expected \(..., T, 7\)"),
        (lambda file: np.save(file, np.zeros((0, 7))), r"\(0, 7\)"),
        (lambda file: np.save(file, np.full((2, 7), np.inf)), r"q\[0, 0\] is inf"),
        (lambda file: np.save(file, np.zeros((2, 7), complex)), "complex"),
        (lambda file: None, "expected one array of numbers"),
    ],
)
def test_the_command_refuses_what_is_no_motion(tmp_path, capsys, save, message):
    with (tmp_path / "motion.npy").open("wb") as file:
        save(file)
    assert run("arm7", "--motion", tmp_path / "motion.npy") == 1
    assert re.fullmatch(f"error: .*{message}.*\n", capsys.readouterr().err)


@pytest.mark.parametrize("delay", ["before its lock", "within a step"])
def test_a_slow_player_does_not_undo_a_seek(show, monkeypatch, delay):
    q = np.linspace(0, 1, 10_000)[:, None]
    page = show(BARE.format(""), q, dt=0.01)

    def seek():
        page.switches["Play"].value = False
        page.sliders["Step"].value = 9_999

    if delay == "before its lock":
        with page._drawing:
            time.sleep(0.2)
            seek()
    else:
        stepping = threading.Event()

        def moments(_):
            stepping.set()
            time.sleep(0.1)
            return len(q)

        monkeypatch.setattr(Motion, "moments", property(moments))
        assert stepping.wait(30)
        seek()
    time.sleep(0.2)
    assert page.q.tolist() == [1]


def test_another_robots_model_or_shapes_are_refused(show):
    urdf, longer = (arm_of(*[collision_of(ball(0.05))] * 2, step=x) for x in (0.3, 0.4))
    for other in (longer, "arm7"):
        with pytest.raises(rbd.ArgumentError, match="file of 'arm' does not match the model"):
            show(urdf, model=rbd.load(other))
    with pytest.raises(rbd.ArgumentError, match="made for another robot"):
        show(urdf, shapes=collision.load(longer, rbd.load(longer)))


def test_the_first_view_is_of_the_robot_and_not_of_all_its_terrain(show):
    ground = collision.World(collision.HeightField(torch.zeros(3, 3), 50.0))
    near, whole = (
        np.linalg.norm(page.server.initial_camera.position)
        for page in (show(HOPPER, world=ground), show(world=ground))
    )
    assert near < 10 < 100 < whole
