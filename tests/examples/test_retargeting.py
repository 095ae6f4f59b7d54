import runpy
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from scipy.spatial.transform import Rotation

import torchrbd as rbd

from support.robots import ROOT

example = SimpleNamespace(**runpy.run_path(str(ROOT / "examples" / "retargeting.py")))


def test_a_motion_comes_back_from_its_markers(tmp_path):
    model = example.load_robot(example.G1)
    q, t = model.neutral(8), torch.arange(8) / 30
    q[:, 2], q[:, 7 + model.joint_names.index("left_elbow_joint")] = 0.8, 1.5 * t
    clip = np.zeros((8, 53, 3))
    with rbd.backend("torch"):  # quicker than compiling for 35 degrees of freedom
        for name, (column, *_) in example.MARKERS.items():
            clip[:, column] = rbd.forward_kinematics(model, q, name)[:, :3, 3]
        clip[3, 7] = np.nan
        np.save(tmp_path / "clip.npy", clip)
        paths = [str(tmp_path / name) for name in ("clip.npy", "motion.npz")]
        result = example.main([*paths, "--fps", "30", "--every", "1", "--height", "1.32"])
    assert result.feasible.all() and result.position_error.max() < 0.01
    with np.load(paths[1]) as saved:
        assert saved["fps"] == 30 and saved["foot_contact"].all()
        elbow = list(saved["joint_names"]).index("left_elbow_joint")
        assert np.array_equal(saved["joint_pos"][:, elbow], result.q[:, 7 + elbow])
        wrist = list(saved["body_names"]).index("left_wrist_yaw_link")
        assert np.linalg.norm(saved["body_pos_w"][:, wrist] - clip[:, 8], axis=-1).max() < 0.01
        for place, rate in (("joint_pos", "joint_vel"), ("body_pos_w", "body_lin_vel_w")):
            np.testing.assert_allclose(
                30 * np.gradient(saved[place], axis=0), saved[rate], atol=0.02
            )
        turns = Rotation.from_quat(np.roll(saved["body_quat_w"][:, wrist], -1, -1))
        spins = 15 * (turns[2:] * turns[:-2].inv()).as_rotvec()
        np.testing.assert_allclose(spins, saved["body_ang_vel_w"][1:-1, wrist], atol=0.02)
        assert np.abs(spins).max() > 1


@pytest.mark.parametrize(("joints", "words"), [(22, "(frames, 51 or more, 3)"), (53, "Is z up")])
def test_another_skeleton_is_refused(tmp_path, capsys, joints, words):
    np.save(tmp_path / "clip.npy", np.zeros((40, joints, 3)))
    with pytest.raises(SystemExit):
        example.main([str(tmp_path / "clip.npy"), str(tmp_path / "motion.npz")])
    assert words in capsys.readouterr().err
