import re

import numpy as np
import pinocchio as pin
import pytest
import torch

import torchrbd as rbd
from torchrbd import sysid
from torchrbd.cli import main

from support.logs import as_csv
from support.robots import urdf_tree

SOURCE = urdf_tree(
    [(0, "revolute"), (1, "prismatic"), (2, "revolute"), (3, "revolute"), (0, "revolute")]
)
MODEL = rbd.load(SOURCE)
BASE = pin.SE3(pin.rpy.rpyToMatrix(1.6, 0.2, 3.0), np.array([2.0, -1, 0.5]))
POINTS = {"1": np.array([0.1, 0.2, -0.3]), "2": np.array([-0.1, 0, 0.05])}


def markers_of(source, q, errors=0.0, offsets=0.0):
    """By Pinocchio, with `errors (joints, 6)` in the placements and `offsets` in the encoders."""
    peer = pin.buildModelFromXML(source)
    for j, twist in enumerate(errors + np.zeros((5, 6)), 1):
        peer.jointPlacements[j] = peer.jointPlacements[j] * pin.exp6(twist)
    data, order, poses = peer.createData(), [MODEL.joint_names.index(x) for x in peer.names[1:]], []
    for x in q + offsets:
        pin.framesForwardKinematics(peer, data, x[order])
        poses.append(BASE * data.oMf[peer.getFrameId("link4")])
    return {name: np.array([pose.act(point) for pose in poses]) for name, point in POINTS.items()}


def test_offsets_base_and_markers_are_found_within_their_errors(backend):
    rng, q = np.random.default_rng(0), MODEL.sample(60, dtype=torch.float64).numpy()
    offsets = np.array([0, 0.004, -0.03, 0, 0])
    markers = {
        x: y + rng.normal(0, 2e-4, y.shape) for x, y in markers_of(SOURCE, q, 0, offsets).items()
    }
    markers["2"][::3, 1] = np.nan
    result = sysid.calibrate(MODEL, q, markers, "link4", "offset")
    found = {x.owner: x for x in result.estimates if x.parameter == "offset"}
    assert [x.status for x in found.values()] == ["unseen", "determined", "determined", "unseen"]
    for j in (1, 2):
        estimate = found[f"joint{j + 1}"]
        assert abs(estimate.after - offsets[j]) < 4 * estimate.standard_error < 2e-3
    assert result.noise == pytest.approx(2e-4, rel=0.2)
    np.testing.assert_allclose(result.base, BASE.homogeneous, atol=2e-3)
    np.testing.assert_allclose(result.markers["1"], POINTS["1"], atol=1e-3)
    np.testing.assert_allclose(result.model.origin[[1, 4, 5]], MODEL.origin[[1, 4, 5]], atol=1e-6)


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "arm.urdf").write_text(SOURCE)
    return tmp_path


ERRORS = np.random.default_rng(1).normal(0, 0.004, (5, 6))


def write(folder, heading="{axis}{name}", scale=1.0, count=22):
    q = MODEL.sample(count, dtype=torch.float64).numpy()
    columns = {name: q[:, j] for j, name in enumerate(MODEL.joint_names[:4])}
    for name, points in markers_of(SOURCE, q, ERRORS).items():
        points[5] *= name == "1"
        for axis, x in zip("xyz", scale * points.T, strict=True):
            columns[heading.format(axis=axis, name=name)] = x
    (folder / "markers.csv").write_text(as_csv(columns))
    return ["calibrate", "arm.urdf", "markers.csv", "--frame", "link4"]


@pytest.mark.parametrize(("heading", "scale"), [("{axis}{name}", 1), ("m{name}.{axis} [mm]", 1000)])
def test_the_written_file_predicts_new_poses_in_pinocchio(folder, capsys, heading, scale):
    assert main([*write(folder, heading, scale), "--out", "fit.urdf"]) == 0
    out, err = capsys.readouterr()
    was, now = map(float, re.search(r"held-out poses +m?1 +([\d.]+) +([\d.]+)", out).groups())
    assert now < 0.01 < 1 < was and "row 7: the marker" in err
    q = MODEL.sample(30, dtype=torch.float64).numpy()
    markers = markers_of(SOURCE, q, ERRORS)
    assert sysid.calibrate(rbd.load("fit.urdf"), q, markers, "link4", ()).noise < 1e-5


def test_mistakes_are_named_and_write_nothing(folder, capsys):
    words = [*write(folder), "--out", "fit.urdf", "--fit", "offset"]
    for more, message in (
        (["--frame", "link2"], "fit.urdf is not written: it misses the markers"),
        (["--frame", "link5"], "no column for 'q_joint5'"),
        (["--frame", "link0"], "No joint moves"),
        (["--marker", "3"], "no marker is named '3'"),
        (["--joints", "joint5"], "no hinge or slider that moves 'link4' is named 'joint5'"),
    ):
        assert main(words + more) == 1 and message in capsys.readouterr().err
    assert main(write(folder, scale=1000)) == 1 and "--length-unit" in capsys.readouterr().err
    assert main(write(folder, count=6)) == 1 and "needs 6" in capsys.readouterr().err
    assert not (folder / "fit.urdf").exists()
