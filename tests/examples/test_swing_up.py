import runpy

from support.robots import ROOT


def test_swing_up_lowers_its_cost_and_draws_a_plot(tmp_path):
    main, plot = (
        runpy.run_path(str(ROOT / "examples" / "swing_up.py"))["main"],
        tmp_path / "plot.png",
    )
    costs = main([str(plot), "--starts", "8", "--iterations", "20"])
    assert costs[-1].median() < 0.7 * costs[0].median()
    assert plot.read_bytes().startswith(b"\x89PNG")
