"""What a program or a file from an earlier release relies on. write.py recorded each folder."""

import json
import pickle
import runpy
from pathlib import Path

import pytest
import torch

import torchrbd as rbd
from torchrbd import sim, sysid
from torchrbd.compat import bard, pinocchio

from support.compare import assert_matches

HERE = Path(__file__).parent
RELEASES = [path.parent for path in sorted(HERE.glob("*/interface.json"))]
pytestmark = pytest.mark.parametrize("release", RELEASES, ids=lambda path: path.name)


def test_every_name_argument_and_flag_is_still_there(release):
    now = runpy.run_path(HERE / "write.py")["interface"]()
    then = json.loads((release / "interface.json").read_text())
    assert len(then) > 300 and then.keys() - now.keys() == set()
    for name, old in then.items():
        if old is not None and name != "torchrbd.Model.__init__":  # it takes internal objects
            positional = [x for x in old if x[1] != "KEYWORD_ONLY"]
            assert now[name][: len(positional)] == positional, name
            assert [x for x in old if x not in now[name]] == [], name
            assert [x for x in now[name] if x not in old and x[2] is None] == [], name


@pytest.mark.parametrize("file", ["objects.pickle", "objects.pt"])
def test_stored_objects_open_whole(release, file):
    with (release / file).open("rb") as stream:
        stored = (
            torch.load(stream, weights_only=False) if file.endswith("pt") else pickle.load(stream)
        )
    heavy, dog, q, v = (stored[name] for name in ("heavy", "dog", "q", "v"))
    for tau in (rbd.rnea(heavy, q, v, v), stored["state"].rnea(v), stored["fused"](heavy, q, v, v)):
        assert_matches(tau, stored["tau"])
    assert "tip" in heavy.frame_names and dog.convention == "mujoco"
    resting, ones = dog.neutral(dtype=torch.float64), torch.ones(2, dog.nv).double()
    resting[2] = 0.715
    rates = sim.step(dog, resting, *ones, 5e-5, stored["ground"])[1][6:12].tolist()
    released = [1.02338, 1.02149, 0.96185, 1.09926, 0.35769, 0.99468]  # as 0.1.0 computes them
    torch.testing.assert_close(rates, released, rtol=1e-4, atol=1e-4)
    # The stored step turns a joint by 3 rad, so it changed with the rule for Coriolis forces.
    start = dog.neutral(), *torch.ones(2, dog.nv), 0.01
    new_dog = rbd.load("spined_quadruped", convention="mujoco")
    stepped = sim.step(new_dog, *start, sim.Ground({"FL_foot": 0.5}, friction=torch.tensor(0.4)))
    assert all(map(torch.equal, sim.step(dog, *start, stored["ground"]), stepped))
    assert [x.shape for x in stored["stepped"]] == [x.shape for x in stepped]
    assert stored["solved"].success.all() and stored["solved"].q.shape == q.shape

    arm, (peer, data) = rbd.load("arm7"), stored["pinocchio"]
    assert_matches(data.tau, rbd.rnea(arm, v[0], v[0], v[0]))
    assert_matches(pinocchio.crba(peer, data, q[0].numpy()), rbd.crba(arm, q[0]))
    data = bard.create_data(stored["bard"], 3)
    bard.update_kinematics(stored["bard"], data, q)
    assert_matches(bard.crba(stored["bard"], data), rbd.crba(arm, q))

    fit, fitted = stored["fit"], rbd.load(release / "fitted.urdf")
    for model in (fit.model, fitted):
        assert_matches(model.armature, arm.armature + 0.2, 1e-2)
        assert_matches(sysid.torque_offset(model), torch.full((7,), 0.5), 1e-2)
    assert torch.equal(fitted.armature, fit.model.armature) and len(fit.estimates) == 14
