"""The suite from its command line, and with peers that fail."""

import subprocess
import sys
from pathlib import Path

import pytest
from suite import cli, robots, runner
from suite.cells import Cell
from suite.peers import PEERS, Entry
from suite.process import PeerProcess
from suite.reference import problem_of
from suite.report import write_report
from suite.results import Results
from suite.settings import Settings

from torchrbd.robots import path as built_in

from support.robots import ROOT

TINY = Settings(("rnea", "crba"), ("float64",), (2, 5), joints=(), threads=1, seconds=1e-3)


def faulty(name):
    return PEERS["pinocchio_loop"]._replace(label=name, adapter=f"faulty_peers:{name}")


@pytest.fixture
def arm(tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(Path(__file__).parent))
    return robots.describe(built_in("arm7"), tmp_path)


def test_a_tiny_run(tmp_path):
    options = (
        "--floating-base --frame link3 --algorithms jacobian combined --dtypes float64 "
        "--batches 3 --joints 2 3 4 --threads 1 --seconds 0.001 "
        "--peers fused pinocchio_loop pinocchio_threaded mujoco_loop grid"
    )
    command = [sys.executable, ROOT / "benchmarks/suite", built_in("arm7"), "--out", tmp_path]
    subprocess.run([*command, *options.split()], check=True)

    results = Results(tmp_path / "results.json")
    assert results.robots == {"arm7": {"nv": 13, "floating": True, "frame": "link3"}}
    assert {record["status"] for record in results.cells.values()} == {"ok", "unsupported"}
    for algorithm in ("jacobian", "combined"):
        ours = Cell("arm7", "fused", algorithm, "float64", 3)
        for peer in ("fused", "pinocchio_loop", "mujoco_loop"):
            assert results.value(ours._replace(peer=peer)) > 0
            assert results.value(ours._replace(peer=peer), "error") < 1e-9
        assert results.value(ours._replace(batch=0)) > 0
        assert results.value(ours._replace(mode="backward")) > 0
        assert results.value(ours._replace(mode="cached"), "first_seconds") > 0
        assert results.value(ours._replace(mode="floor"), "arithmetic_seconds") > 0
        assert results.cells[ours._replace(peer="grid")]["reason"] == "CUDA only"
        assert results.cells[ours._replace(peer="pinocchio_threaded")]["status"] == "unsupported"
    assert len(results.operations) == 12
    assert "| MuJoCo loop |" in (tmp_path / "report.md").read_text()
    assert "torchrbd fused" in (tmp_path / "headline.svg").read_text()


def test_a_peer_that_fails_costs_only_its_own_cells(arm, tmp_path):
    failures = {
        "WrongLastRow": ("wrong answer", "differs from Pinocchio by"),
        "NotANumber": ("wrong answer", "differs from Pinocchio by nan"),
        "Raising": ("error", "ValueError: no luck"),
        "Refusing": ("unsupported", "no such robot"),
        "Crashing": ("error", "its process crashed (status 3)"),
    }
    peers = {name: faulty(name) for name in failures}
    peers["missing"] = Entry("missing", "nowhere:Peer", "no_such_library")
    peers["broken"] = Entry("broken", "no_such_adapter:Peer", "numpy")
    runner.run([arm], peers, TINY, tmp_path, tmp_path)

    results = Results(tmp_path / "results.json")
    for batch in TINY.batches:
        for peer, (status, reason) in failures.items():
            record = results.cells[Cell("arm7", peer, "rnea", "float64", batch)]
            assert record["status"] == status
            assert record["reason"].startswith(reason)
            assert "seconds" not in record
            assert results.value(Cell("arm7", peer, "crba", "float64", batch)) > 0
    for peer, status in (("missing", "not installed"), ("broken", "error")):
        assert {r["status"] for c, r in results.cells.items() if c.peer == peer} == {status}
    write_report(results, tmp_path)
    report = (tmp_path / "report.md").read_text()
    assert "| WrongLastRow | wrong |" in report
    assert "| Crashing | error |" in report
    assert "- missing: not installed, no module no_such_library" in report


def test_a_peer_that_hangs_is_stopped(arm, tmp_path):
    process = PeerProcess(faulty("Hanging"), problem_of(arm), TINY, tmp_path, tmp_path / "log")
    cell = Cell("arm7", "Hanging", "crba", "float64", 2)
    try:
        assert process.measure(cell)["status"] == "ok"
        process.timeout = 0.1
        hung = process.measure(cell._replace(algorithm="rnea"))
    finally:
        process.stop()
    assert hung == {"status": "error", "reason": "no answer in 0.1 s"}


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([], "either robots or --report-only"),
        (["--report-only"], "results.json does not exist"),
        (["nowhere.urdf"], "nowhere.urdf does not exist"),
        ([__file__], "neither a .urdf file"),
        ([built_in("arm7"), built_in("arm7")], "More than one robot"),
        ([built_in("arm7"), "--frame", "tol"], "tool"),
        ([built_in("arm7"), "--frame", "base"], "No joint"),
        ([built_in("arm7"), "--batches", "0"], "invalid positive_number"),
        ([built_in("arm7"), "--threads", "100000"], "cores"),
    ],
)
def test_bad_input_is_refused_before_any_result_is_replaced(arguments, message, tmp_path, capsys):
    with pytest.raises(SystemExit):
        cli.main([*map(str, arguments), "--out", str(tmp_path)])
    assert message in capsys.readouterr().err
    assert not list(tmp_path.iterdir())
