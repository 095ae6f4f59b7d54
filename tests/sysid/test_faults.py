"""Recordings that once gave wrong parameters in silence, and sound ones that resemble them."""

import re

import numpy as np
import pytest

import torchrbd as rbd
from torchrbd import sysid
from torchrbd.sysid.logs.signals import motion_of
from torchrbd.sysid.logs.torque_checks import synchronised, torque_lag, wrong_scale

from support.logs import as_csv, read_log, scattered_log, smooth_log, waves
from support.robots import ARM

KINDS = ("q", "v", "a", "tau")
TIME = np.arange(1000) / 250
COLUMNS = smooth_log(ARM, TIME, KINDS)


@pytest.fixture
def prepare(tmp_path):
    def prepare(columns):
        path, notes = tmp_path / "log.csv", []
        path.write_text(as_csv(columns))
        return motion_of(read_log(path, rbd.load(ARM), notes), None, notes), "\n".join(notes)

    return prepare


def assert_true_motion(motion):
    """Within the 5% of noise that the choice of the cutoff allows."""
    for found, true in zip((motion.q, motion.v, motion.a), waves(motion.time, 2), strict=True):
        assert np.linalg.norm(found - true) < 0.05 * np.linalg.norm(true)


def test_differences_of_an_encoder_are_filtered(prepare):
    q = np.round(COLUMNS["q_joint2"] / 4e-4) * 4e-4
    v = np.gradient(q, TIME)
    columns = COLUMNS | {"q_joint2": q, "v_joint2": v, "a_joint2": np.gradient(v, TIME)}
    motion, notes = prepare(columns)
    assert_true_motion(motion)
    assert not notes
    assert "too short to filter" in prepare({name: x[:40] for name, x in columns.items()})[1]


@pytest.mark.parametrize("role", ["v_joint1", "a_joint2"])
@pytest.mark.parametrize("value", [0, 1.5, np.nan])
def test_a_dead_rate_is_derived_instead(prepare, role, value):
    motion, notes = prepare(COLUMNS | {role: np.full(1000, value)})
    assert_true_motion(motion)
    assert role in notes and "\n" not in notes


@pytest.mark.parametrize("case", ["smooth", "steady", "poses", "held poses"])
def test_sound_logs_are_left_alone(prepare, case):
    poses, zero = np.random.default_rng(0).uniform(-1, 1, 1000), np.zeros(1000)
    q, v, a = {
        "smooth": [COLUMNS[f"{kind}_joint1"] for kind in "qva"],
        "steady": (0.2 * TIME, zero + 0.2, zero),
        "poses": (poses, zero, zero),
        "held poses": (poses[:20].repeat(50), zero, zero),
    }[case]
    motion, notes = prepare(COLUMNS | {"q_joint1": q, "v_joint1": v, "a_joint1": a})
    assert (motion.cutoff, len(motion.time), notes) == (None, 1000, "")


@pytest.mark.parametrize(("kind", "lag"), [("v", 0.02), ("v", -0.008), ("a", 0.02)])
def test_a_late_rate_is_measured_and_derived_instead(prepare, kind, lag):
    late = waves(TIME - lag, 2)["qva".index(kind)][:, 1]
    motion, notes = prepare(COLUMNS | {f"{kind}_joint2": late})
    assert_true_motion(motion)
    size, side = re.search(rf"([\d.]+) ms (\w+): '{kind}_joint2'", notes).groups()
    assert float(size) / 1000 * {"late": 1, "early": -1}[side] == pytest.approx(lag, rel=0.1)
    assert "joint1" not in notes


@pytest.mark.parametrize("kinds", [KINDS, ("q", "tau")])
@pytest.mark.parametrize("lag", [0, 0.006, -0.05, 0.2])
def test_a_lag_of_the_torques_is_found_and_undone(prepare, kinds, lag):
    late, noise = smooth_log(ARM, TIME - lag), np.random.default_rng(0).normal(0, 0.01, (2, 1000))
    torques = {f"tau_joint{j + 1}": late[f"tau_joint{j + 1}"] + noise[j] for j in range(2)}
    motion, _ = prepare(smooth_log(ARM, TIME, kinds) | torques)
    found = torque_lag(rbd.load(ARM), motion)
    assert found == pytest.approx(lag, abs=5e-4 * bool(lag))
    shifted, truth = (
        synchronised(motion, found).tau[:, 0],
        smooth_log(ARM, motion.time)["tau_joint1"],
    )
    assert np.nanmedian(np.abs(shifted - truth)) < 0.02
    assert np.isnan(shifted).sum() == np.ceil(abs(found) * 250)


@pytest.mark.parametrize(
    ("scale", "words"), [(1, None), (2, None), (0.1, "10, 10"), (-1, "-1, -1")]
)
def test_a_wrong_scale_is_named_with_its_gain(prepare, scale, words):
    motion, _ = prepare({name: x * scale ** name.startswith("tau") for name, x in COLUMNS.items()})
    message = wrong_scale(rbd.load(ARM), motion)
    assert f"gains of about {words}." in message if words else message is None


def test_a_freeze_is_left_out_but_a_rest_is_not(prepare):
    frozen, resting = np.arange(1000), np.r_[:400, np.full(100, 400), 400:900]
    frozen[400:500] = 400
    motion, notes = prepare({name: x[frozen] for name, x in COLUMNS.items()} | {"time": TIME})
    assert_true_motion(motion)
    assert "row 403" in notes and "99 such rows" in notes
    _, notes = prepare({name: x[resting] for name, x in COLUMNS.items()} | {"time": TIME})
    assert "freezes" not in notes


def doubts(signals, *fit):
    with pytest.warns(sysid.IdentificationWarning) as caught:
        sysid.identify(rbd.load(ARM), *signals, *fit)
    assert caught[0].filename == __file__
    return "\n".join(str(each.message) for each in caught)


@pytest.mark.parametrize("kind", ["v", "a", "tau"])
def test_identify_names_a_dead_column(kind):
    signals = {k: np.c_[COLUMNS[f"{k}_joint1"], COLUMNS[f"{k}_joint2"]] for k in KINDS}
    signals[kind][:, 1] = 0
    assert f"{kind} of 'joint2' is the same" in doubts(signals.values(), "damping")


def test_identify_names_one_flipped_joint():
    q, v, a, tau = scattered_log(ARM, rbd.load(ARM))
    tau[:, 1] *= -1
    assert "torques of 'joint2' by" in doubts((q, v, a, tau), ["damping", "friction"])


def test_torques_that_were_not_measured_do_not_count():
    model = rbd.load(ARM)
    q, v, a, tau = scattered_log(ARM, model)
    tau[:, 1], tau[::2, 0] = np.nan, 1e6
    start = model.replace(damping=[3.0, 3.0])
    result = sysid.identify(start, q, v, a, tau, "damping", measured=tau < 1e5)
    assert result.model.damping.tolist() == pytest.approx([float(model.damping[0]), 3])
    assert result.residuals.isnan().sum() == 300
    for measured, words in (([1, 0], "booleans"), ([True] * 3, "broadcast"), (False, "no torque")):
        with pytest.raises(rbd.ArgumentError, match=words):
            sysid.identify(model, q, v, a, tau, measured=measured)


def test_identify_names_a_wild_sample():
    q, v, a, tau = (x.reshape(4, 50, 2) for x in scattered_log(ARM, rbd.load(ARM)))
    tau[2, 7, 1] = 9999
    text = doubts((q, v, a, tau))
    assert "at sample 2, 7, where the torque of 'joint2'" in text and "signs" not in text
