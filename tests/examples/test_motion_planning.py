import runpy

import pytest
import torch

import torchrbd as rbd
from torchrbd import collision

from support.robots import ROOT


@pytest.mark.filterwarnings("ignore::torchrbd.ModelWarning")  # so few spheres fit loosely
def test_the_arm_gets_around_the_shelf_within_its_limits():
    main = runpy.run_path(str(ROOT / "examples" / "motion_planning.py"))["main"]
    model, shapes, world, (q, v, a, duration) = main(["--spheres", "24"])
    straight = torch.lerp(q[0], q[-1], torch.linspace(0, 1, 200)[:, None])
    assert not collision.is_free(model, straight, shapes, world).all()
    assert collision.distance(model, q, shapes, world).min() > 0

    dt = duration / (len(q) - 1)
    torch.testing.assert_close((q[2:] - q[:-2]) / (2 * dt), v[1:-1], atol=2e-3, rtol=0)
    used = (v.abs() / model.velocity_limit, rbd.rnea(model, q, v, a).abs() / model.effort_limit)
    assert 0.99 < torch.cat(used).max() <= 1
    assert v[[0, -1]].abs().max() < 1e-4
