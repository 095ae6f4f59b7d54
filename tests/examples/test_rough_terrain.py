import importlib
import json
import runpy

import numpy as np
import pytest
import torch

from torchrbd import sim

from support.robots import ROOT

FOLDER = ROOT / "examples" / "rough_terrain"
mujoco = pytest.importorskip("mujoco")
pytest.importorskip("skrl")
on_mujocos_height_field = pytest.mark.skipif(
    tuple(map(int, mujoco.__version__.split(".")[:2])) < (4, 2),
    reason="in MuJoCo 3.17, a level height field does not act as a plane",
)

CORNERS = [(-1, -1), (1, 1), (-1, 1), (1, -1)]
LEGS = "".join(
    f"""<body pos="{0.2 * x} {0.15 * y} 0">
      <joint name="leg{k}" type="slide" axis="0 0 1" damping="20"/>
      <geom size="0.03" pos="0 0 -0.2" mass="0.5" conaffinity="1"/>
    </body>"""
    for k, (x, y) in enumerate(CORNERS)
)
SERVOS = "".join(f'<position joint="leg{k}" kp="500" forcerange="-40 40"/>' for k in range(4))
KEY = '<key name="stand" qpos="0 0 0.5 1 0 0 0 0.02 0.02 0.02 0.02"/>'
ROBOT = f"""<mujoco>
  <option timestep="0.005"/>
  <default><geom contype="0" conaffinity="0"/></default>
  <worldbody>
    <geom type="plane" size="0 0 1" contype="1"/>
    <body><freejoint/><geom type="box" size="0.2 0.1 0.05" mass="4"/>{LEGS}</body>
  </worldbody>
  <actuator>{SERVOS}</actuator>
  <keyframe>{KEY}</keyframe>
</mujoco>"""


@pytest.fixture
def scene(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(FOLDER)  # the example's modules name each other without a package
    monkeypatch.setattr(importlib.import_module("tracking_env"), "EPISODE_SECONDS", 0.3)
    (path := tmp_path / "robot.xml").write_text(ROBOT)
    return path


@pytest.fixture
def train(scene):
    main = runpy.run_path(str(FOLDER / "train.py"))["main"]
    common = [str(scene), str(scene.parent / "run"), "--envs", "8", "--episodes", "0"]
    return lambda *arguments: main([*common, *arguments])


@on_mujocos_height_field
def test_it_trains_resumes_and_tests_in_both_simulators(train, tmp_path, capsys):
    path = tmp_path / "run" / "checkpoint.pt"
    train("--updates", "2")
    first = torch.load(path)
    report = train("--updates", "3", "--episodes", "4")
    second = torch.load(path)
    assert "Resuming at update 2" in capsys.readouterr().out
    assert second["history"][:2] == first["history"] and len(second["history"]) == 3
    steps = [x["modules"]["optimizer"]["state"][0]["step"] for x in (first, second)]
    assert steps[1] == 1.5 * steps[0]
    assert not torch.equal(*(x["modules"]["policy"]["net.0.weight"] for x in (first, second)))
    assert json.loads((path.parent / "report.json").read_text()) == report
    assert report["torchrbd"] == pytest.approx(report["MuJoCo"], rel=0.05)

    before = path.read_bytes()
    with pytest.raises(SystemExit):
        train("--roughness", "0.01")
    assert "roughness 0.08, not 0.01" in capsys.readouterr().err and path.read_bytes() == before
    path.write_bytes(before[:100])
    with pytest.raises(SystemExit):
        train()
    assert "not a readable checkpoint" in capsys.readouterr().err


@on_mujocos_height_field
def test_both_simulators_have_the_same_ground_masses_and_frictions(scene):
    quadruped, trials = map(importlib.import_module, ("quadruped", "trials"))
    robot = quadruped.Quadruped(scene)
    assert robot.height == pytest.approx(0.21) and robot.ctrl == pytest.approx(0.02)
    feet = [robot.engine.body_pos[robot.engine.site(x).bodyid[0], :2] for x in quadruped.FEET]
    assert np.array_equal(np.sign(feet), quadruped.QUADRANTS)

    ground = sim.terrain.rough(0.08, size=trials.SIZE, generator=torch.Generator().manual_seed(0))
    ours, theirs = (kind(robot, ground, 8, 0) for kind in (trials.TrackingEnv, trials.MujocoEnv))
    mujoco.mj_forward(theirs.engine, theirs.data)
    for x, y in ours.state.q[:, :2].tolist():
        drop = mujoco.mj_rayHfield(theirs.engine, theirs.data, 0, [x, y, 1], [0, 0, -1])
        assert ours.physics.height(torch.tensor([x, y])).item() == pytest.approx(1 - drop, abs=1e-5)

    # On level ground, how far a pushed robot slides shows its friction, and its sag its mass.
    level = sim.terrain.rough(0.0, size=trials.SIZE)
    ours, theirs = (kind(robot, level, 8, 0) for kind in (trials.TrackingEnv, trials.MujocoEnv))
    for env in (ours, theirs):
        for step in range(60):
            env.state.v[:, 0] += 0.5 * (step == 30)
            env.step(torch.zeros(8, 4))
    torch.testing.assert_close(ours.state.q, theirs.state.q, atol=2e-3, rtol=0)

    mask, before = torch.arange(8) < 3, (ours.state.q, ours.friction, ours.mass_scale)
    before = [x.clone() for x in before]
    ours.reset(mask)
    for old, new in zip(before, (ours.state.q, ours.friction, ours.mass_scale), strict=True):
        assert torch.equal((old != new).reshape(8, -1).any(1), mask)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        (KEY, "", "needs a keyframe"),
        (SERVOS, '<motor joint="leg0"/>', "position servos"),
        (' conaffinity="1"', "", "four feet"),
        ("<freejoint/>", "<nonsense/>", "cannot be loaded"),
    ],
    ids=["keyframe", "motors", "feet", "syntax"],
)
def test_an_unsuitable_file_is_refused(train, scene, capsys, old, new, message):
    scene.write_text(ROBOT.replace(old, new))
    with pytest.raises(SystemExit):
        train()
    assert message in capsys.readouterr().err
