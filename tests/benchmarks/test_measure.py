"""The checks, the rules and the meters, in this process."""

import sys

import numpy as np
import pytest
from suite import plan, robots
from suite.cells import Cell
from suite.floors import instruction_count
from suite.measure import measure
from suite.memory import peak_host_bytes
from suite.peers import PEERS, mujoco, ours, pinocchio
from suite.reference import problem_of
from suite.settings import Settings

import torchrbd as rbd
from torchrbd.compiler.listing import Listing

from support.robots import urdf_tree

SETTINGS = Settings(threads=1, compiled_robot="tree")
ADAPTERS = {
    "pinocchio_loop": pinocchio.Loop,
    "pinocchio_threaded": pinocchio.Threaded,
    "mujoco_loop": mujoco.Loop,
    "mujoco_threaded": mujoco.Threaded,
    "torch": ours.Plain,
}


@pytest.fixture(scope="module", params=[False, True], ids=["fixed", "floating"])
def problem(request, tmp_path_factory):
    """A branching robot with every kind of joint."""
    file = tmp_path_factory.mktemp("given") / "tree.urdf"
    kinds = ["revolute", "continuous", "revolute", "fixed", "prismatic", "revolute"]
    file.write_text(urdf_tree(list(zip([0, 1, 0, 2, 4, 1], kinds, strict=True))))
    return problem_of(robots.describe(file, tmp_path_factory.mktemp("plain"), request.param))


@pytest.mark.parametrize("name", ADAPTERS)
def test_peers_agree_on_a_users_robot(name, problem):
    peer = ADAPTERS[name](problem.robot, SETTINGS)
    for algorithm in PEERS[name].algorithms:
        with rbd.backend("torch"):
            record = measure(peer, problem, Cell("tree", name, algorithm, "float64", 3), 0, False)
        assert record.get("error", 1) < 1e-6, (algorithm, record)


def test_a_wrong_gradient_is_not_timed(problem):
    class Detached(ours.Plain):
        def function(self, cell):
            return lambda q, v, a: rbd.rnea(self.model, q, v.detach(), a)

    def status(adapter, mode):
        cell = Cell("tree", "torch", "rnea", "float64", 4, mode)
        with rbd.backend("torch"):
            return measure(adapter(problem.robot, SETTINGS), problem, cell, 0, False)["status"]

    assert status(ours.Plain, "backward") == status(Detached, "forward") == "ok"
    assert status(Detached, "backward") == "wrong answer"


@pytest.mark.parametrize(
    ("peer", "batch", "previous", "left_out"),
    [
        ("fused", 262144, (16384, 9.0), False),
        ("fused", 2**30, None, True),
        ("torch", 262144, (16384, 1e-6), True),
        ("torch", 16384, (4096, 0.1), False),
        ("torch", 16384, (4096, 0.2), True),
        ("torch", 4096, (512, 0.2), False),
        ("torch_compiled", 4096, None, False),
        ("torch_compiled", 8, None, True),
    ],
)
def test_the_budget_rules(peer, batch, previous, left_out, problem):
    cell = Cell("tree", peer, "rnea", "float32", batch)
    record = plan.refusal(cell, PEERS[peer], problem.robot, SETTINGS, previous)
    assert (record or {}).get("status") == ("over budget" if left_out else None)


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux can reset a process's peak")
def test_peak_memory_is_per_case():
    for megabytes in (60, 10, 10):  # the last two fit where the first was, and reuse the heap
        peak = peak_host_bytes(lambda size=megabytes: np.ones(size * 10**6, np.uint8).max())
        assert peak / 1e6 == pytest.approx(megabytes, abs=4)


def test_a_sine_and_its_cosine_count_once_and_a_product_joins_its_sum():
    nodes = [("input", 0, 0), ("sin", 0), ("cos", 0), ("mul", 1, 2), ("add", 3, 0)]
    assert instruction_count(Listing(nodes, [[4]], [()])) == 25 + 1
