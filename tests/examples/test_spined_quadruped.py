import importlib
import json
import lzma
import os
import re
import socket
import subprocess
import sys

import numpy as np
import pytest
import torch

import torchrbd as rbd

from support.compare import assert_matches, random_state
from support.robots import ROOT, load_in

FOLDER = ROOT / "examples" / "spined_quadruped"
pytest.importorskip("skrl")


@pytest.fixture
def example(monkeypatch):
    """Imports the example's modules, which name each other without a package."""
    monkeypatch.syspath_prepend(FOLDER)
    return importlib.import_module


def test_the_spine_obeys_its_impedance_law_in_flight(example):
    controller, model = example("controller"), example("environment").MODEL
    q, v, _ = random_state(model, 4)
    q[:, 7:] *= 0.05
    action = 0.3 * torch.randn(4, 11, dtype=torch.float64)
    spine = controller.columns(model, controller.SPINE)
    moving = [*range(6), *spine]

    def task(q):
        rear, front = rbd.forward_kinematics(model, q, ["rear_body", "front_body"]).unbind(-3)
        pose = rear.inverse() @ front
        return torch.stack([pose[..., 0, 3], pose[..., 2, 3], pose[..., 0, 2].asin()], -1)

    with rbd.backend("torch"):
        tau = rbd.fuse(controller.torque)(model, q, v, action)
        mass, a = rbd.crba(model, q)[:, moving][:, :, moving], torch.zeros_like(v)
        a[:, moving] = torch.linalg.solve(mass, (tau - rbd.bias_forces(model, q, v))[:, moving])
        h = 1e-4
        before, x, after = (task(rbd.integrate(model, q, t * v + t**2 / 2 * a)) for t in (-h, 0, h))
        jacobian = rbd.jacobian(
            model, torch.cat([model.neutral(4)[:, :7], q[:, 7:]], 1), "front_body"
        )
    jacobian = jacobian[:, [0, 2, 4]][:, :, spine]
    mobility = jacobian @ mass.inverse()[:, 6:, 6:] @ jacobian.mT
    target = torch.tensor(controller.REST) + torch.tensor(controller.SPINE_SCALE) * action[:, :3]
    spring = torch.tensor(controller.SPINE_STIFFNESS) * (target - x)
    motion = (after - 2 * x + before) / h**2 + controller.SPINE_DAMPING * (after - before) / (2 * h)
    assert_matches(motion, (mobility @ spring[..., None])[..., 0], 1e-3)


def test_the_controller_and_the_features_do_not_depend_on_the_convention(example):
    controller, gaits = example("controller"), example("gaits")
    first, other = (load_in(name, "spined_quadruped") for name in ("pinocchio", "isaaclab2"))
    q, v, _ = random_state(first, 4)
    q[:, 7:] *= 0.05
    action, torque = torch.randn(4, 11, dtype=torch.float64), rbd.fuse(controller.torque)
    with rbd.backend("torch"):
        *state, tau = rbd.convert(first, other, q, v, tau=torque(first, q, v, action))
        assert_matches(torque(other, *state, action), tau, 1e-9)
        assert_matches(gaits.features(other, *state), gaits.features(first, q, v))


def test_in_the_gaits_two_feet_stand_still_on_the_ground(example):
    model, feet = example("environment").MODEL, list(example("environment").FEET)
    q, v = example("gaits").reference_states(model, 200)
    with rbd.backend("torch"):
        height, lowest = rbd.forward_kinematics(model, q, feet)[..., 2, 3].sort()
        speed = rbd.frame_velocity(model, q, v, feet)[..., :3].norm(dim=-1).gather(1, lowest)
    assert (height[:, :2] - 0.02).abs().max() < 1e-5 and height.max() > 0.05
    assert speed[:, :2].max() < 0.005
    assert ((model.lower_limit < q) & (q < model.upper_limit)).all()


def test_pinocchio_gives_the_controller_the_same_dynamics(example):
    model = example("environment").MODEL
    q, v, _ = random_state(model, 4, dtype=torch.float32)
    with rbd.backend("torch"):
        ours = rbd.fuse(example("controller").dynamics)(model, q, v)
    for got, expected in zip(ours, example("peers").Pinocchio()(q, v), strict=True):
        assert_matches(got, expected, 1e-5)


def test_an_episode_that_ends_is_drawn_again_in_the_same_step(example):
    env = example("environment").RunningEnv(3)
    first, _ = env.reset(seed=1)
    assert np.array_equal(env.reset(seed=1)[0], first) and first in env.observation_space
    mass, friction = env.model.mass.clone(), env.ground.friction.clone()
    env.q[0, 3:7], env.age[1] = torch.tensor([1.0, 0, 0, 0]), 499
    observation, _, fell, timed_out, info = env.step(np.zeros((3, 11)))
    assert fell.tolist() == [True, False, False] and timed_out.tolist() == [False, True, False]
    changed = [True, True, False]
    assert (env.model.mass != mass).any(1).tolist() == changed
    assert (env.ground.friction != friction).tolist() == changed
    assert (observation != info["final_obs"]).any(1).tolist() == changed
    assert env.age.tolist() == [0, 0, 1]


def test_standing_still_fails_the_test_and_stands_as_high_in_mujoco(example):
    pytest.importorskip("mujoco")
    evaluation, ours = example("evaluation"), example("environment").RunningEnv(2)
    result = evaluation.evaluate(lambda observation: torch.zeros(2, 11), ours, 0)
    assert (result.success, result.upright) == (0, 1) and abs(result.speed) < 0.01
    theirs = evaluation.MujocoEnv(2)
    theirs.reset(seed=0)
    for _ in range(50):
        theirs.step(np.zeros((2, 11)))
    assert theirs.q[0, 2].item() == pytest.approx(result.motion[50, 2].item(), abs=0.005)


def test_a_run_resumes_and_reports(example, tmp_path, monkeypatch, capsys):
    train = example("train")
    monkeypatch.setattr(example("pictures"), "ANIMATED_SECONDS", 0.1)
    monkeypatch.setattr(example("evaluation"), "EPISODE_STEPS", 5)
    arguments = [str(tmp_path), "--envs", "16", "--mujoco-episodes", "0"]
    train.main([*arguments, "--updates", "1", "--episodes", "0"])
    before = torch.load(tmp_path / "checkpoint.pt")
    train.main([*arguments, "--updates", "2", "--episodes", "2"])
    after = torch.load(tmp_path / "checkpoint.pt")
    assert after["history"][:-1] == before["history"]
    steps = [x["modules"]["optimizer"]["state"][0]["step"] for x in (before, after)]
    assert steps[1] == 2 * steps[0]
    assert json.loads((tmp_path / "report.json").read_text())["passed"] is False
    assert (tmp_path / "learning.png").read_bytes().startswith(b"\x89PNG")
    assert (tmp_path / "running.gif").read_bytes().startswith(b"GIF")

    report = (tmp_path / "report.json").read_text()
    train.main([*arguments, "--updates", "2", "--episodes", "0"])
    assert (tmp_path / "report.json").read_text() == report
    policy = example("checkpoint").load_policy(tmp_path)
    assert torch.equal(policy[0].weight, after["modules"]["policy"]["net.0.weight"])
    train.main([*arguments, "--updates", "3", "--episodes", "0"])
    assert [path.name for path in tmp_path.iterdir()] == ["checkpoint.pt"]

    with pytest.raises(SystemExit, match="2"):
        train.main([*arguments, "--seed", "7"])
    (tmp_path / "checkpoint.pt").write_bytes(b"cut short")
    with pytest.raises(SystemExit, match="2"):
        train.main(arguments)
    errors = capsys.readouterr().err
    assert "--seed 0, not 7" in errors and "not a readable checkpoint" in errors


def test_a_checkpoint_in_format_1_still_loads_and_resumes(example, tmp_path):
    # A real checkpoint of one update, whose tensors repeat their first seven entries so that it
    # packs small. Never replace it: users have files like this.
    stored = ROOT / "tests/examples/checkpoint_format_1.pt.xz"
    (path := tmp_path / "checkpoint.pt").write_bytes(lzma.decompress(stored.read_bytes()))
    before = torch.load(path)
    weights, expected = before["modules"]["policy"], torch.linspace(-1, 1, 45)
    got = example("checkpoint").load_policy(tmp_path)(expected)
    for layer in (0, 2, 4):
        expected = weights[f"net.{layer}.weight"] @ expected + weights[f"net.{layer}.bias"]
        expected = expected.relu() if layer < 4 else expected
    torch.testing.assert_close(got, expected)

    arguments = [str(tmp_path), "--envs", "16", "--updates", "2", "--episodes", "0"]
    example("train").main(arguments)
    after = torch.load(path)
    assert after["history"][:-1] == before["history"] and after["history"][-1]["steps"] == 512
    steps = [x["modules"]["optimizer"]["state"][0]["step"] for x in (before, after)]
    assert steps[1] == 2 * steps[0]

    torch.save(before | {"version": example("checkpoint").VERSION + 1}, path)
    with pytest.raises(example("checkpoint").CannotResume, match="newer torchrbd"):
        example("checkpoint").load_policy(tmp_path)


def test_the_environment_refuses_misuse_and_survives_inference_mode(example):
    env, still = example("environment").RunningEnv(2), np.zeros((2, 11))
    with pytest.raises(Exception, match="reset before step"):
        env.step(still)
    with pytest.raises(ValueError, match="reset_mask"):
        env.reset(options={"reset_mask": np.ones(2, bool)})
    first, _ = env.reset(seed=0)
    with pytest.raises(ValueError, match="NaN"):
        env.step(still * np.nan)
    with torch.inference_mode():
        env.step(torch.zeros(2, 11))
    assert np.array_equal(env.reset(seed=0)[0], first)


def test_two_ranks_end_with_equal_weights_and_share_a_cold_cache(tmp_path):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    cache = tmp_path / "cache"
    environment = os.environ | {
        "TORCHRBD_CACHE_DIR": str(cache),
        "TORCHRBD_BACKEND": "fused",
        "OMP_NUM_THREADS": "1",
        "GLOO_SOCKET_IFNAME": socket.if_indextoname(1),  # loopback
    }
    launch = ["--nproc-per-node=2", "--master-addr=127.0.0.1", f"--master-port={port}"]
    options = [tmp_path, "--envs=32", "--updates=1", "--episodes=0"]
    command = [
        sys.executable,
        "-m",
        "torch.distributed.run",
        *launch,
        FOLDER / "train.py",
        *options,
    ]
    done = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stderr
    weights = dict(re.findall(r"rank (\d): 16 environments, weights (\w+)", done.stdout))
    assert weights["0"] == weights["1"]

    def entries():
        return {path: path.stat().st_ino for path in cache.rglob("*") if path.is_file()}

    # A third process finds every kernel whole, and so writes none.
    written = entries()
    code = (
        "import environment as e; x = e.RunningEnv(2); x.reset(); x.step(x.action_space.sample())"
    )
    subprocess.run([sys.executable, "-c", code], env=environment, cwd=FOLDER, check=True)
    assert written and entries() == written
