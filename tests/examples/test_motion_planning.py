import runpy

import pytest
import torch

import torchrbd as rbd
from torchrbd import collision

from support.robots import ROOT
from support.shapes import arm_of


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


@pytest.mark.parametrize("unknown", ["effort", "velocity"])
def test_a_limit_of_zero_is_no_limit(unknown):
    plan = runpy.run_path(str(ROOT / "examples" / "motion_planning.py"))["plan"]
    model = rbd.load(arm_of("", "").replace(f'{unknown}="1"', f'{unknown}="0"'))
    shapes, start = collision.Shapes(["b"], [[0, 0, 0]], [0.1]), torch.zeros(1)
    world = collision.World(collision.Spheres([5, 5, 5], 0.1))
    with rbd.backend("torch"):
        q, v, a, _ = plan(model, shapes, world, start, start + 1, 2, attempts=1, iterations=20)
        limited = v if unknown == "effort" else rbd.rnea(model, q, v, a)
    assert 0.99 < limited.abs().max() <= 1
