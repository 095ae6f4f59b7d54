import runpy

import torchrbd as rbd

from support.robots import ROOT


def run(name, folder, *arguments):
    plot = folder / "plot.png"
    result = runpy.run_path(str(ROOT / "examples" / name))["main"]([str(plot), *arguments])
    assert plot.read_bytes().startswith(b"\x89PNG")
    return result


def test_a_stiffer_controller_tracks_more_closely(tmp_path):
    soft, medium, stiff = run("operational_space.py", tmp_path, "--seconds", "0.5")
    assert stiff < medium < soft and stiff < 0.003


def test_the_humanoid_reaches_only_the_near_targets(tmp_path):
    with rbd.backend("torch"):  # quicker than compiling for 35 degrees of freedom
        result = run("whole_body_ik.py", tmp_path, "--grid", "3", "--iterations", "12")
    assert result.success[0, 1] and not result.success[2].any()
