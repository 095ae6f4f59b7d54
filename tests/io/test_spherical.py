"""A URDF's spherical joint, which is MuJoCo's ball joint."""

import mujoco
import numpy as np
import pytest
import torch

import torchrbd as rbd
from torchrbd import sysid
from torchrbd.compat import bard, pinocchio
from torchrbd.errors import Error, ModelWarning

from support.compare import assert_matches


@pytest.fixture
def path(cases):
    return cases / "calls/spherical.urdf"


def test_dynamics_are_mujocos(path):
    more = '<axis xyz="0 0 0"/><dynamics damping="2" friction="1"/></joint>'
    text = path.read_text().replace("</joint>", more).replace('"0 0 1"', '"0 0 1" rpy="1 2 3"')
    model, engine = rbd.load(text, convention="mujoco"), mujoco.MjModel.from_xml_string(text)
    data = mujoco.MjData(engine)
    data.qpos[:], data.qvel[:] = np.array([1, 2, -2, 4]) / 5, (0.3, -1, 2)
    mujoco.mj_forward(engine, data)
    assert (model.nq, model.nv) == (4, 3)
    assert_matches(rbd.rnea(model, data.qpos, data.qvel, np.zeros(3)), data.qfrc_bias)
    assert_matches(rbd.aba(model, data.qpos, data.qvel, data.qfrc_passive), data.qacc_smooth)
    assert model.damping.tolist() == engine.dof_damping.tolist()
    assert model.friction.tolist() == engine.dof_frictionloss.tolist()


def test_its_limit_is_ignored_with_a_warning(path):
    with pytest.warns(ModelWarning, match="ignored on a spherical joint"):
        model = rbd.load(path.read_text().replace("</joint>", '<limit upper="1"/></joint>'))
    assert model.upper_limit.isinf().all()


def test_its_parameters_are_written_back(path, tmp_path):
    model = rbd.load(path).replace(damping=[0.5] * 3, armature=[0.25] * 3)
    sysid.write_urdf(model, path, tmp_path / "fitted.urdf")
    fitted = rbd.load(tmp_path / "fitted.urdf")
    assert (fitted.damping.tolist(), fitted.armature.tolist()) == ([0.5] * 3, [0.25] * 3)
    with pytest.raises(Error, match="damping"):
        sysid.write_urdf(model.replace(damping=[1, 2, 3]), path, tmp_path / "fitted.urdf")


def test_the_pinocchio_stand_in_takes_it_and_bards_refuses_it(path):
    ours, model = rbd.load(path), pinocchio.buildModelFromUrdf(str(path))
    q = ours.sample(3, dtype=torch.float64)
    torch.testing.assert_close(pinocchio.crba(model, model.createData(), q), rbd.crba(ours, q))
    with pytest.raises(Error, match="spherical joint 'socket'"):
        bard.build_model_from_urdf(str(path))
