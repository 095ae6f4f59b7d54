"""The report's figures, from made-up times whose ratios are known."""

import dataclasses
import json

import pytest
from suite.cells import Cell
from suite.report import speedups, tables
from suite.results import Results, Writer
from suite.settings import Settings

# In µs for RNEA, on go2 and on h1.
TIMES = {
    ("fused", "float64", 4096): (100, 400),
    ("fused", "float32", 4096): (50, 100),
    ("pinocchio_threaded", "float64", 4096): (1000, 36000),  # 10× and 90×; 20× and 360×
    ("pinocchio_generated", "float64", 4096): (400, 1600),
    ("torch", "float64", 4096): (5000, 5000),
    ("torch", "float32", 4096): (4000, 4000),
    ("bard", "float64", 4096): (15000, 15000),
    ("bard", "float32", 4096): (6000, 6000),
    ("fused", "float64", 0): (12, 1000),
    ("pinocchio_loop", "float64", 0): (2, 1),
    ("fused", "float64", 8): (10, 40),
    ("pinocchio_loop", "float64", 8): (20, 20),
    ("fused", "float64", 262144): (64 * 300, 64 * 600),  # 3× and 1.5× per sample
}


def results_of(folder, memory_floor=100, counts=(100, 200, 400), skip=None):
    header = {
        "machine": {},
        "settings": dataclasses.asdict(Settings(algorithms=("rnea",), joints=(8, 16, 32))),
        "rules": [],
        "robots": {"go2": {}, "h1": {}},
        "peers": {p: {"label": p, "ours": p in ("fused", "torch")} for p, *_ in TIMES},
        "operations": [
            {"algorithm": "rnea", "shape": "chain", "joints": joints, "count": count}
            for joints, count in zip((8, 16, 32), counts, strict=True)
        ],
    }
    with Writer(folder / "results.json", header) as writer:

        def add(*cell, **values):
            writer.add({**Cell(*cell)._asdict(), "status": "ok", **values})

        for (peer, dtype, batch), times in TIMES.items():
            for robot, time in zip(("go2", "h1"), times, strict=True):
                if (robot, peer) != skip:
                    add(robot, peer, "rnea", dtype, batch, seconds=time * 1e-6)
        go2 = ("go2", "fused", "rnea", "float64")
        add(*go2, 262144, "floor", memory_seconds=64 * memory_floor * 1e-6)
        add(*go2, 4096, "floor", memory_seconds=25e-6, arithmetic_seconds=40e-6)
        return Results(folder / "results.json")  # before it is closed, as after an interruption


def test_speed_ups_are_geometric_means(tmp_path):
    assert "| RNEA | threaded | 30× / 85× | 4.0× / 11.3× | 3.0× / 1.5× |" in speedups.summary(
        results_of(tmp_path)
    )


def test_no_speed_up_is_given_for_only_some_of_the_robots(tmp_path):
    results = results_of(tmp_path, skip=("go2", "pinocchio_threaded"))
    assert "| RNEA | threaded | – | 4.0× / 11.3× | 3.0× / 1.5× |" in speedups.summary(results)


def test_the_summary_says_where_torchrbd_is_slower(tmp_path):
    text = speedups.summary(results_of(tmp_path))
    assert "on go2 takes 6.0× as long as Pinocchio's" in text
    assert "0.50× the speed of another library (pinocchio_loop: h1 RNEA, float64, batch 8)" in text


@pytest.mark.parametrize(("floor", "mark"), [(100, ""), (200, "†")])
def test_scaling_is_per_sample_and_marks_what_bandwidth_limits(floor, mark, tmp_path):
    table = tables.scaling(results_of(tmp_path, memory_floor=floor))
    assert f"| RNEA | 3.0×{mark} / – | 1.5× / – |" in table


@pytest.mark.parametrize(
    ("counts", "row"),
    [
        ((90, 190, 390), "90 | 190 | 390 | 12.5, 12.5"),
        ((64, 256, 1024), "64 | 256 | 1,024 | 24, 48"),
    ],
)
def test_operations_per_added_joint(counts, row, tmp_path):
    assert f"| RNEA, chain | {row} |" in tables.growth(results_of(tmp_path, counts=counts))


def test_tables_compare_equal_precision_and_the_higher_floor(tmp_path):
    results = results_of(tmp_path)
    table = tables.per_algorithm(results)
    assert "| pinocchio_threaded | 1,000 / · | 36,000 / · | 30× / – |" in table
    assert "| bard | 15,000 / 6,000 | 15,000 / 6,000 | 75× / 85× |" in table
    assert "| RNEA | 2.5× a / – | – |" in tables.floors(results)


@pytest.mark.parametrize(("status", "expected"), [("ok", 3), ("wrong answer", None)])
def test_the_median_round_counts_unless_one_is_wrong(tmp_path, status, expected):
    results_of(tmp_path)
    header = json.loads((tmp_path / "results.json").read_text())
    del header["cells"]
    cell = Cell("go2", "fused", "rnea", "float64", 4096)
    again = cell._replace(mode="again")._asdict()
    with Writer(tmp_path / "results.json", header) as writer:
        writer.add({**cell._asdict(), "status": "ok", "seconds": 9})
        writer.add({**again, "status": status, "seconds": 1})
        writer.add({**again, "status": "ok", "seconds": 3})
    assert Results(tmp_path / "results.json").value(cell) == expected
