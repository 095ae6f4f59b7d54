import sys

import pytest
import torch

import torchrbd as rbd
from torchrbd.cli import main

from support.compare import assert_matches, random_state
from support.exported import Exported
from support.mechanisms import SPRUNG_FOUR_BAR
from support.robots import ARM, BRANCHED, CASES, GEARED

QUICK = ["--batch", "8", "--seconds", "0"]


@pytest.fixture
def run(capsys):
    def run(*words):
        code = main([str(word) for word in words])
        return code, *capsys.readouterr()

    return run


@pytest.fixture
def saved(tmp_path):
    def save(urdf):
        (path := tmp_path / "robot.urdf").write_text(urdf)
        return path

    return save


def row(out, first):
    return next(words for words in map(str.split, out.splitlines()) if words[:1] == [first])


def test_info_shows_loops_tendons_and_actuators(run, saved):
    code, out, _ = run("info", saved(SPRUNG_FOUR_BAR))
    assert code == 0 and row(out, "pin") == ["pin", "point", "coupler,", "rocker", "0:3"]
    assert row(out, "band") == ["band", "spatial", "site:a,", "site:b", "9", "0.1"]
    assert row(out, "winch") == ["winch", "tendon", "band", "1", "-", "-"]
    assert "Degrees of freedom: 1. The loops have 3 rows, of rank 2." in out


def test_info_shows_the_tree_and_the_layout(run):
    code, out, _ = run("info", CASES / "same/mimic_chain.urdf", "--floating-base")
    assert code == 0 and "7.27 kg, floating base, nq = 8, nv = 7" in out
    assert "    fore " in out and "-1.5 * shoulder +0.2" in out and "xyzw" in out
    assert row(out, "shoulder") == ["shoulder", "revolute", "7", "6", "-2.5", "2.5", "3", "40"]


def test_names_stay_text(run, saved):
    _, out, _ = run("info", saved(ARM.replace("link2", "[/bold]:smile:&#155;")))
    assert "[/bold]:smile:\\x9b" in out


@pytest.mark.parametrize("urdf", [BRANCHED, GEARED], ids=["branched", "geared"])
def test_bench_compares_with_pinocchio(urdf, run, saved):
    code, out, _ = run("bench", saved(urdf), "--floating-base", *QUICK)
    compared = ["forward_kinematics", "jacobian", "rnea", "crba"] + ["aba"] * (urdf is BRANCHED)
    assert code == 0 and all(float(row(out, name)[-1]) < 1e-12 for name in compared)
    assert ("refuses mimic joints" in out) == (urdf is GEARED)


def test_bench_works_without_pinocchio(run, saved, monkeypatch):
    monkeypatch.setitem(sys.modules, "pinocchio", None)
    code, out, _ = run("bench", saved(ARM), *QUICK)
    assert code == 0 and len(row(out, "aba")) == 3 and "not installed" in out


@pytest.mark.parametrize(
    ("target", "sign"),
    [("cpu", "kernel:"), ("sm_90", ".target sm_90"), ("sm_130", ".target sm_120")],
)
def test_kernel_prints_code_and_a_count(target, sign, run, saved):
    code, out, err = run("kernel", saved(ARM), "rnea", "--dtype", "float64", "--target", target)
    assert code == 0 and sign in out and int(err.split()[0]) > 50


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["info", "missing.urdf"], "missing.urdf"),
        (["info", CASES / "refuse/negative_mass.urdf"], "forearm"),
        (["info"], "ROBOT"),
        (["inof", "arm7"], "inof"),
        (["bench", "arm7", "--frame", "toll"], "'tool'"),
        (["bench", "arm7", "--batch", "0"], "--batch"),
        (["bench", "arm7", "--batch", "99999999999"], "--batch"),
        (["kernel", "arm7", "rna"], "rnea"),
        (["kernel", "arm7", "rnea", "--target", "gpu"], "sm_90"),
    ],
)
def test_a_mistake_gives_one_line(words, cause, run):
    code, out, err = run(*words)
    assert code != 0 and not out and len(err.splitlines()) == 1 and cause.lower() in err.lower()


def test_export_writes_a_robots_dynamics_and_its_layout(run, saved, tmp_path):
    urdf = BRANCHED.replace('<robot name="', '<robot name="*/ ??/&#10;#error ')
    stem = tmp_path / "legs"
    code, out, _ = run("export", saved(urdf), "aba", "--floating-base", "--out", stem)
    model = rbd.load(urdf, floating_base=True)
    state = random_state(model)
    assert code == 0 and "legs.h" in out
    assert_matches(Exported(stem)(state, [(model.nv,)])[0], rbd.aba(model, *state))
    header = stem.with_suffix(".h").read_text()
    assert "legs(const double *q, const double *v, const double *tau, double *result);" in header
    assert "xyzw" in header and all(repr(name) in header for name in model.joint_names)


@pytest.mark.filterwarnings("always:--frame")
@pytest.mark.parametrize("command", ["export", "kernel"])
def test_a_frame_that_has_no_effect_gets_a_warning(command, run, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    code, _, err = run(command, "arm7", "crba", "--frame", "link1")
    assert code == 0 and err.startswith("warning: --frame has no effect on crba")


def test_export_takes_a_frame_a_dtype_and_derivatives(run, saved, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    options = "--frame", "link1", "--dtype", "float32", "--derivatives"
    assert run("export", saved(ARM), "forward_kinematics", *options)[0] == 0
    model = rbd.load(ARM)
    q = model.sample()
    (got,) = Exported(tmp_path / "forward_kinematics")([q], [(4, 4, model.nq)], "_jacobian")
    expected = torch.func.jacfwd(lambda q: rbd.forward_kinematics(model, q, "link1"))(q)
    assert_matches(got, expected, 1e-6)
