"""The report's figures, from made-up times whose ratios are known."""

import dataclasses
import json

import pytest
from suite.cells import Cell
from suite.report import tables, targets
from suite.results import Results, Writer
from suite.settings import Settings

# In µs for RNEA, on go2 and on h1.
TIMES = {
    ("fused", "float64", 4096): (100, 400),
    ("fused", "float32", 4096): (50, 100),
    ("pinocchio_threaded", "float64", 4096): (1000, 36000),  # 10× and 90×; 20× and 360×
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


def results_of(folder, vector_bits=256, memory_floor=100, counts=(100, 200, 400), skip=None):
    header = {
        "machine": {"vector_bits": vector_bits},
        "settings": dataclasses.asdict(Settings(algorithms=("rnea",))),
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


def check(results, start):
    (found,) = (rest for name, *rest in targets.checks(results) if name.startswith(start))
    return found


@pytest.mark.parametrize(
    ("bits", "wanted", "met"),
    [(256, ("≥ 22.5×", "≥ 45×"), True), (512, ("≥ 45×", "≥ 90×"), False)],
)
def test_speed_ups_are_geometric_means_and_targets_halve_without_avx512(
    bits, wanted, met, tmp_path
):
    results = results_of(tmp_path, bits)
    assert check(results, "RNEA in float64") == [wanted[0], "30×", met]
    assert check(results, "RNEA in float32") == [wanted[1], "85×", met]


def test_a_target_is_not_judged_on_some_of_the_robots(tmp_path):
    results = results_of(tmp_path, skip=("go2", "pinocchio_threaded"))
    assert check(results, "RNEA in float64")[1:] == ["–", None]
    assert "| – | not measured |" in targets.table(results)


def test_the_other_targets(tmp_path):
    results = results_of(tmp_path)
    assert check(results, "One Go2")[1:] == ["6.0×", False]
    assert check(results, "Torch backend's RNEA")[1:] == ["3.0× / 1.5×", False]
    assert check(results, "Fastest")[1:] == [
        "5 of 6; at worst 0.50× the speed of pinocchio_loop (h1 RNEA, float64, batch 8)",
        False,
    ]


@pytest.mark.parametrize(("floor", "met"), [(100, False), (200, True)])
def test_only_bandwidth_excuses_poor_scaling(floor, met, tmp_path):
    assert check(results_of(tmp_path, memory_floor=floor), "Time per sample")[2] is met


@pytest.mark.parametrize(("counts", "met"), [((90, 190, 390), True), ((64, 256, 1024), False)])
def test_linearity(counts, met, tmp_path):
    assert check(results_of(tmp_path, counts=counts), "RNEA's and ABA's")[2] is met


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
