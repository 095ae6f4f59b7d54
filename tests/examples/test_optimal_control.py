import runpy

from support.robots import ROOT


def run(name, plot, *options):
    result = runpy.run_path(str(ROOT / "examples" / name))["main"]([str(plot), *options])
    assert plot.read_bytes().startswith(b"\x89PNG")
    return result


def test_mppi_follows_the_circle_and_clears_the_obstacle(tmp_path):
    errors, gap = run("mppi.py", tmp_path / "plot.png", "--steps", "160", "--rollouts", "256")
    assert errors[-30:].mean() < 0.03
    assert gap > 0


def test_ilqr_reaches_its_goals(tmp_path):
    assert run("ilqr.py", tmp_path / "plot.png", "--goals", "4").max() < 5e-3
