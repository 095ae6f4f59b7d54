import numpy as np
import pinocchio as pin
import pytest
import torch

import torchrbd as rbd
from torchrbd import collision, sysid
from torchrbd.cli import main

from support.obstacles import centers_by_pinocchio, distances_by_coal
from support.robots import ARM

LIMIT = '<limit lower="-3" upper="3" velocity="2.5" effort="{}"/>'
BALL = '<collision><origin xyz="0 0 {}"/><geometry><sphere radius="0.1"/></geometry></collision>'
MASS = (
    '<inertial><origin xyz="0.02 0 0.2"/><mass value="1"/>'
    '<inertia ixx="0.01" iyy="0.01" izz="0.01" ixy="0" ixz="0" iyz="0"/></inertial>'
)
# Its hand can hit its base and the floor, and its shoulder cannot hold it out straight.
SOURCE = f"""<robot name="r"><link name="base">{BALL.format(0)}</link>
<link name="upper">{MASS}{BALL.format(0.3)}</link><link name="lower">{MASS}{BALL.format(0.4)}</link>
<joint name="shoulder" type="revolute"><parent link="base"/><child link="upper"/>
<origin xyz="0 0 0.1"/><axis xyz="0 1 0"/>{LIMIT.format(7)}</joint>
<joint name="elbow" type="revolute"><parent link="upper"/><child link="lower"/>
<origin xyz="0 0 0.4"/><axis xyz="0 1 0"/>{LIMIT.format(50)}</joint></robot>"""


def test_the_file_keeps_every_limit_by_pinocchio_and_coal(tmp_path, capsys, backend):
    (tmp_path / "arm.urdf").write_text(SOURCE)
    out = tmp_path / "motion.csv"
    words = [
        "excite",
        str(tmp_path / "arm.urdf"),
        "--out",
        str(out),
        "--harmonics",
        "3",
        "--rate",
        "40",
    ]
    words += ["--floor", "0.2", "--start", "shoulder=0.1", "--within", "elbow=-3:2"]
    words += ["--max-acceleration", "3", "--iterations", "60" if backend == "fused" else "10"]
    assert main(words) == 0
    table, peer = np.loadtxt(out, delimiter=",", skiprows=1), pin.buildModelFromXML(SOURCE)
    (q, v, a, tau), data = np.hsplit(table[:, 1:], 4), peer.createData()
    assert table[-1, 0] == 10 and q[0, 0] == 0.1 and np.abs([v[0], a[0], q[-1] - q[0]]).max() < 1e-9
    np.testing.assert_allclose(np.gradient(q, 1 / 40, axis=0)[1:-1], v[1:-1], atol=2e-3)
    np.testing.assert_allclose(np.gradient(v, 1 / 40, axis=0)[1:-1], a[1:-1], atol=2e-3)
    states = list(zip(q, v, a, strict=True))
    np.testing.assert_allclose([pin.rnea(peer, data, *x).copy() for x in states], tau, atol=1e-7)
    assert (
        np.abs(q).max() < 3 and q[:, 1].max() < 2 and np.abs(v).max() <= 2 and np.abs(a).max() <= 3
    )
    assert 4 < np.abs(tau[:, 0]).max() < 0.8 * 7
    model = rbd.load(SOURCE)
    shapes = collision.load(SOURCE, model)
    centers = centers_by_pinocchio(SOURCE, model, torch.tensor(q), shapes)
    assert centers[:, 1:, 2].min() > 0.31
    assert (
        min(distances_by_coal(x, shapes, collision.World())[1].min() for x in centers[::4]) > 0.01
    )
    printed = capsys.readouterr().out
    assert "condition number is" in printed and "\n\nThe nearest links" in printed
    assert "margin cannot hold" not in printed
    assert main(words) == 1 and "--force" in capsys.readouterr().err
    assert main([*words[:2], "--lock", "elbow=90"]) == 1 and "rad or m" in capsys.readouterr().err


def test_links_that_cannot_keep_the_margin_are_pointed_out(tmp_path, capsys):
    (tmp_path / "arm.urdf").write_text(SOURCE)
    options = "--harmonics", "3", "--iterations", "10", "--margin", "2"
    assert main(["excite", str(tmp_path / "arm.urdf"), *options]) == 0
    assert "margin cannot hold" in capsys.readouterr().out


def test_the_condition_number_falls_and_is_the_regressor_s():
    model = rbd.load(ARM)
    found = sysid.design_excitation(model, period=4, harmonics=3, iterations=40)
    slopes = sysid.base_parameters(model, sysid.PARAMETERS).regressor(
        *found.at(np.arange(900) / 225)
    )
    assert found.condition_number == pytest.approx(np.linalg.cond(slopes.flatten(0, 1)), rel=0.02)
    assert found.condition_number < 0.6 * found.random_condition_number


@pytest.mark.parametrize(
    ("words", "options"),
    [
        ("harmonics is 1", {"harmonics": 1}),
        ("period must be finite", {"period": np.inf}),
        ("at most 1", {"limit_share": 80}),
        ("is not inside", {"start": {"elbow": 90}}),
        ("leaves nothing", {"ranges": {"elbow": (4, 5)}}),
        ("Give it in rad", {"ranges": {"elbow": (-30, 0)}}),
        ("Give it in rad", {"ranges": {"elbow": (-5, 5)}}),
        ("no independent joint is named 'knee'", {"start": {"knee": 0}}),
        ("the torque limit of 'shoulder'", {"start": {"shoulder": 1.5, "elbow": 0}}),
    ],
)
def test_bad_arguments(words, options):
    with pytest.raises(rbd.ArgumentError, match=words):
        sysid.design_excitation(rbd.load(SOURCE), **options)
