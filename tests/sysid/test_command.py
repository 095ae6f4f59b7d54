import re
import sys
from pathlib import Path

import numpy as np
import pinocchio as pin
import pytest
import torch
from scipy.signal import butter, filtfilt

import torchrbd as rbd
from torchrbd import sysid
from torchrbd.cli import main

from support.logs import as_csv, measured, smooth_log, waves
from support.robots import ARM, ROOT


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    start = re.sub("<dynamics[^>]*>", "", ARM).replace("tree0", "&lt;b&gt;arm")
    (tmp_path / "arm.urdf").write_text(start)
    (tmp_path / "log.csv").write_text(as_csv(smooth_log(ARM, np.arange(1500) / 300)))
    return tmp_path


def test_from_a_log_to_a_urdf_and_a_report(folder, capsys):
    assert main(["identify", "arm.urdf", "log.csv", "--out", "fit.urdf", "--report", "r.html"]) == 0
    fitted, truth = rbd.load("fit.urdf"), rbd.load(ARM)
    torch.testing.assert_close(fitted.damping, truth.damping, rtol=0.05, atol=0)
    torch.testing.assert_close(fitted.friction, truth.friction, rtol=0.05, atol=0)
    assert float(re.search(r"held-out data: ([\d.]+)%", capsys.readouterr().out)[1]) < 2
    page = (folder / "r.html").read_text(encoding="utf-8")
    assert "&lt;b&gt;arm" in page and "<b>" not in page
    assert [source[:15] for source in re.findall('(?:src|href)="(.*?)"', page)] == [
        "data:image/png;"
    ] * 2


def test_a_wild_sample_is_named_by_its_time(folder, capsys):
    columns = smooth_log(ARM, np.arange(1500) / 300)
    columns["tau_joint2"][780] = 9999
    (folder / "log.csv").write_text(as_csv(columns))
    assert main(["identify", "arm.urdf", "log.csv"]) == 0
    out, err = capsys.readouterr()
    assert "2.600 s into the log, where the torque of 'joint2'" in err and "signs" not in err
    assert re.search(r"unit +rms torque.*\njoint1 +N m ", out)


def test_held_out_samples_do_not_reach_the_fit(folder):
    columns = smooth_log(ARM, np.arange(500) / 100, ("q", "v", "a", "tau"))
    columns["tau_joint1"] = columns["tau_joint1"] + 5 * (columns["time"] % 2 >= 1.5)
    (folder / "log.csv").write_text(as_csv(columns))
    words = [
        "identify",
        "arm.urdf",
        "log.csv",
        "--out",
        "fit.urdf",
        "--fit",
        "damping,friction,offset",
        "--force",
    ]
    for extra, offset in (([], 0), (["--no-holdout"], 1.0)):
        assert main(words + extra) == 0
        found = float(sysid.torque_offset(rbd.load("fit.urdf"))[0])
        assert found == pytest.approx(offset, rel=0.3, abs=1e-5)


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["--out", "log.csv"], "overwrite the log"),
        (["--report", "arm.urdf"], "overwrite the robot's file"),
        (["--out", "none/fit.urdf"], "no folder"),
        (["--fit", "mas"], "'mass'"),
        (["--floating-base"], "--fixed-base"),
        (["--cutoff", "500"], "half the sampling rate"),
        (["--cutoff", "0.1"], "too short"),
        (["--column", "q_joint1=encoder"], "no column for 'encoder'"),
        (["--lock", "joint1=x"], "JOINT=NUMBER"),
        (["--gain", "1,2,3"], "3 numbers for 'joint1', 'joint2'"),
        (["--gain", "jiont1=2"], "no independent joint is named 'jiont1'"),
        (["--gain", "0"], "cannot be zero"),
        (["--layout", "time=1,q=2-4"], "--order"),
        (["--layout", "time=0"], "counted from 1"),
        (["--layout", "time=1,q=2-3,tau=3-4"], "a column twice"),
        (["--layout", "time=1,q=2-3,tau=5-6"], "there are only 5"),
        (["--payload-mass", "2"], "--payload LOG"),
        (["--validate", "log.csv"], "given twice"),
        (["--ignore-torque", "joint1,joint2"], "no torque to fit"),
    ],
)
def test_mistakes_get_one_line(folder, capsys, words, message):
    assert main(["identify", "arm.urdf", "log.csv", *words]) == 1
    assert message in capsys.readouterr().err.splitlines()[-1]


def test_a_poor_fit_is_written_only_by_force(folder, capsys):
    columns = smooth_log(ARM, np.arange(500) / 100, ("q", "v", "a", "tau"))
    noise = np.random.default_rng(0).normal(0, 1.2 * columns["tau_joint2"].std(), 500)
    source = (folder / "arm.urdf").read_text()

    def run(name, out, *more):
        words = ["identify", "arm.urdf", name, "--fit", "damping,friction", "--out", out, *more]
        return main(words), capsys.readouterr().err

    (folder / "noisy.csv").write_text(as_csv(columns | {"tau_joint2": noise}))
    status, text = run("noisy.csv", "fit.urdf", "--report", "r.html")
    assert status == 1 and "fit.urdf is not written" in text and not (folder / "fit.urdf").exists()
    assert "The fit is poor" in (folder / "r.html").read_text(encoding="utf-8")
    assert run("log.csv", "fit.urdf", "--validate", "noisy.csv")[0] == 1
    assert run("noisy.csv", "fit.urdf", "--force")[0] == 0 and (folder / "fit.urdf").exists()
    # Currents fit well, so only the robot's own file is spared.
    assert main(["identify", "arm.urdf", "log.csv", "--gain", "0.1", "--out", "fit.urdf"]) == 0
    assert "scale of the torques looks wrong" in capsys.readouterr().err
    assert main(["identify", "arm.urdf", "log.csv", "--gain", "0.1", "--out", "arm.urdf"]) == 1
    assert (folder / "arm.urdf").read_text() == source


def test_the_summary_is_by_joint_and_fits_a_screen(folder, capsys):
    columns = smooth_log(ARM, np.arange(500) / 100, ("q", "v", "a", "tau"))
    columns["tau_joint1"] += 1000
    columns["tau_joint2"] += np.random.default_rng(0).normal(
        0, 0.3 * columns["tau_joint2"].std(), 500
    )
    (folder / "log.csv").write_text(as_csv(columns))
    assert main(["identify", "arm.urdf", "log.csv"]) == 0
    text = capsys.readouterr().out
    assert float(re.search(r"([\d.]+)% for the worst, 'joint2'", text)[1]) > 15
    assert len(text.splitlines()) < 24 and "std. error" not in text
    assert main(["identify", "arm.urdf", "log.csv", "--details"]) == 0
    assert re.search(r"joint2.damping +N m s/rad +0 +[\d.]+ +[\d.]+", capsys.readouterr().out)


def test_a_report_spares_a_robot_that_is_named_from_home(folder, capsys, monkeypatch):
    monkeypatch.setenv("HOME", str(Path.cwd()))
    assert main(["identify", "~/arm.urdf", "log.csv", "--report", "arm.urdf"]) == 1
    assert "overwrite the robot's file" in capsys.readouterr().err


def test_the_extra_is_named(folder, capsys, monkeypatch):
    monkeypatch.setitem(sys.modules, "scipy", None)
    assert main(["identify", "arm.urdf", "log.csv"]) == 1
    assert ".[sysid]" in capsys.readouterr().err


def test_a_real_arm_as_pinocchio_scores_it(tmp_path):
    urdf, log = (ROOT.parent / "shared/logs" / name for name in ("tx40.urdf", "tx40.csv"))
    if not log.exists():
        pytest.skip(f"the TX40's recording is not in {log.parent}")
    out = tmp_path / "fitted.urdf"
    assert main(["identify", str(urdf), str(log), "--out", str(out)]) == 0
    model, peer = rbd.load(out), pin.buildModelFromUrdf(str(out))
    np.testing.assert_allclose(peer.damping[:4], [8.05, 5.53, 1.97, 1.11], rtol=0.2)
    np.testing.assert_allclose(peer.friction[:4], [7.14, 8.26, 6.34, 2.48], rtol=0.2)
    least, middle, most = np.linalg.eigvalsh(model.inertia[1:7]).T
    assert (least > 0).all() and (least + middle > most).all()

    table = np.loadtxt(log, delimiter=",", skiprows=1)
    q, tau = np.hsplit(filtfilt(*butter(4, 30, fs=1000), table[:, 1:], axis=0), 2)
    v = np.gradient(q, 0.001, axis=0)
    a = np.gradient(v, 0.001, axis=0)
    q, v, a, tau = (x[table[:, 0] % 2 >= 1.5] for x in (q, v, a, tau))
    data = peer.createData()
    predicted = np.array(
        [pin.rnea(peer, data, *state).copy() for state in zip(q, v, a, strict=True)]
    )
    predicted += model.armature.numpy() * a + peer.damping * v + peer.friction * np.sign(v)
    predicted += sysid.torque_offset(model).numpy()
    moving = np.abs(v) > 0.01
    assert np.linalg.norm((predicted - tau)[moving]) < 0.12 * np.linalg.norm(tau[moving])


@pytest.mark.parametrize(("lock", "held"), [("--lock=joint2=0.4", 0.4), ("--lock-unlogged", 0.0)])
def test_a_locked_joint_needs_no_columns(folder, lock, held):
    model, time = rbd.load(ARM, locked_joints={"joint2": held}), np.arange(100) / 20
    q, v, a = waves(time, 1)
    full = [torch.tensor(np.c_[x, np.full(100, y)]) for x, y in ((q, held), (v, 0), (a, 0))]
    tau = measured(ARM, rbd.load(ARM), *full).numpy()
    signals = zip(("q", "v", "a", "tau"), (q, v, a, tau), strict=True)
    columns = {"time": time} | {f"{kind}_joint1": x[:, 0] for kind, x in signals}
    (folder / "log.csv").write_text(as_csv(columns))
    options = [lock, "--fit", "damping", "--fit", "friction", "--out", "arm.urdf"]
    assert main(["identify", "arm.urdf", "log.csv", *options]) == 0
    expected = [float(model.damping[0]), 0]
    np.testing.assert_allclose(rbd.load("arm.urdf").damping, expected, atol=1e-5)


def test_a_recording_is_never_overwritten(folder, capsys):
    (folder / "other.csv").write_text("time\n")
    for flag in ("--out", "--report"):
        assert main(["identify", "arm.urdf", "log.csv", flag, "other.csv"]) == 1
        assert "looks like a recording" in capsys.readouterr().err


def test_a_mass_that_takes_up_a_wrong_gain_stays_out_of_the_source(folder, capsys):
    heavy = rbd.load(ARM).mass * torch.tensor([1, 1, 8])
    sysid.write_urdf(rbd.load(ARM).replace(mass=heavy), ARM, "heavy.urdf")
    columns = smooth_log(
        (folder / "heavy.urdf").read_text(), np.arange(500) / 100, ["q", "v", "a", "tau"]
    )
    (folder / "log.csv").write_text(as_csv(columns))
    assert main(["identify", "arm.urdf", "log.csv", "--out", "arm.urdf"]) == 1
    assert "the mass of 'link2' went from" in capsys.readouterr().err


def test_a_validation_log_must_move(folder, capsys):
    columns = smooth_log(ARM, np.zeros(300), ("q", "tau")) | {"time": np.arange(300) / 100}
    (folder / "still.csv").write_text(as_csv(columns))
    assert main(["identify", "arm.urdf", "log.csv", "--validate", "still.csv"]) == 1
    assert "validates nothing" in capsys.readouterr().err
