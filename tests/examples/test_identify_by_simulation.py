import runpy

import pytest

from support.robots import ROOT

pytest.importorskip("mujoco")


@pytest.mark.parametrize(("friction", "payload"), [(0.35, 0.8), (0.2, 0.5), (0.6, 1.2)])
def test_it_recovers_the_friction_and_the_payload(friction, payload):
    main = runpy.run_path(str(ROOT / "examples" / "identify_by_simulation.py"))["main"]
    found = main(["--friction", str(friction), "--payload", str(payload)])
    assert found == pytest.approx({"friction": friction, "payload": payload}, rel=0.02)
