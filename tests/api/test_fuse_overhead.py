import pytest

import torchrbd as rbd
from torchrbd.api.fusion.captures import Captures

from support.counting import count_calls
from support.robots import urdf_tree


@pytest.mark.usefixtures("default_cache")
def test_finding_the_cache_during_a_trace_adds_nothing_to_watch(monkeypatch):
    model = rbd.load(urdf_tree([(0, "revolute")], seed=8128))  # new, so that its plan is built
    reads = count_calls(monkeypatch, Captures, "read")
    with rbd.backend("fused"):
        rbd.fuse(lambda q: rbd.crba(model, q))(model.sample(2))
    assert len(reads[-1][0].read()) < 30


@pytest.fixture
def default_cache(monkeypatch, tmp_path):
    monkeypatch.delenv("TORCHRBD_CACHE_DIR")
    for name in ("HOME", "XDG_CACHE_HOME"):
        monkeypatch.setenv(name, str(tmp_path))
