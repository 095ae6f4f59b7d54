"""A fitted URDF stores armature in an element that the other libraries do not read."""

import numpy as np
import pinocchio
import pytest
import torch

from torchrbd.cli import main
from torchrbd.compat import bard
from torchrbd.compat import pinocchio as stand_in

from support.robots import ARM

DRIVE = '<torchrbd version="1"><drive joint="joint1" armature="0.25"/></torchrbd></robot>'


@pytest.fixture
def path(tmp_path):
    (tmp_path / "fitted.urdf").write_text(ARM.replace("</robot>", DRIVE))
    return str(tmp_path / "fitted.urdf")


def mass_matrix(pin, path):
    model = pin.buildModelFromUrdf(path)
    return pin.crba(model, model.createData(), pin.neutral(model))


def test_the_stand_ins_leave_it_out(path):
    expected = mass_matrix(pinocchio, path)
    np.testing.assert_allclose(mass_matrix(stand_in, path), expected, atol=1e-12)
    model = bard.build_model_from_urdf(path)
    data = bard.update_kinematics(model, bard.create_data(model), torch.zeros(1, model.nq))
    np.testing.assert_allclose(bard.crba(model, data)[0], expected, atol=1e-12)


def test_the_benchmark_gives_it_to_pinocchio(path, capsys):
    assert main(["bench", path, "--batch", "8", "--seconds", "0"]) == 0
    rows = [line.split() for line in capsys.readouterr().out.splitlines()[2:]]
    assert len(rows) == 5 and all(float(row[-1]) < 1e-12 for row in rows)
