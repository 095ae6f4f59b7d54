"""The Isaac Lab trainer with skrl itself, around a stand-in for the simulated task."""

import runpy
import sys
import types

import pytest
import torch

from support.robots import ROOT

gymnasium = pytest.importorskip("gymnasium")
wrappers = pytest.importorskip("skrl.envs.wrappers.torch")


class Task:
    """Noise, in the shapes of a `DirectRLEnv`. Ctrl-C is pressed after `patience` steps."""

    num_envs, device, state_space = 4, "cpu", None
    observation_space = action_space = amp_observation_space = gymnasium.spaces.Box(-1, 1, (3,))

    def __init__(self, patience):
        self.patience, self.is_closed, self.unwrapped = patience, False, self
        self.single_observation_space = {"policy": self.observation_space}

    def collect_reference_motions(self, count):
        return torch.randn(count, 3)

    def reset(self, seed=None):
        return {"policy": torch.randn(4, 3)}, {}

    def step(self, actions):
        if not self.patience:
            raise KeyboardInterrupt
        self.patience -= 1
        never = torch.zeros(4, dtype=torch.bool)
        return self.reset()[0], torch.rand(4), never, never, {"amp_obs": torch.randn(4, 3)}

    def close(self):
        self.is_closed = True


@pytest.fixture
def train(monkeypatch):
    def run(folder, patience, *words):
        env = Task(patience)
        task = types.SimpleNamespace(SpinedQuadruped=lambda _: env, configuration=lambda *_: None)
        bridge = types.SimpleNamespace(SkrlVecEnvWrapper=lambda x: wrappers.wrap_env(x, "isaaclab"))
        monkeypatch.setitem(sys.modules, "task", task)
        monkeypatch.setitem(sys.modules, "isaaclab_rl.skrl", bridge)
        monkeypatch.setattr(sys, "argv", ["train.py", "--out", str(folder), *map(str, words)])
        runpy.run_path(str(ROOT / "examples/isaaclab/train.py"), run_name="__main__")
        assert env.is_closed
        (final,) = folder.glob("*/final.pt")
        return final

    return run


def test_an_interrupted_run_is_saved_and_resumes(train, tmp_path):
    interrupted = train(tmp_path / "first", 20, "--updates", 50)  # during the second rollout
    at_once = train(tmp_path / "second", 0, "--resume", interrupted, "--seed", 1)
    further = train(tmp_path / "third", 100, "--resume", interrupted, "--updates", 1)
    first, second, third = map(torch.load, (interrupted, at_once, further))
    for name in first.keys() - {"optimizer"}:
        torch.testing.assert_close(second[name], first[name], rtol=0, atol=0)
    steps = [saved["optimizer"]["state"][0]["step"] for saved in (first, third)]
    assert steps[1] == 2 * steps[0] > 0


def test_resuming_from_nothing_is_refused(train, tmp_path, capsys):
    with pytest.raises(SystemExit, match="2"):
        train(tmp_path, 0, "--resume", tmp_path / "absent.pt")
    assert "is not a file" in capsys.readouterr().err
