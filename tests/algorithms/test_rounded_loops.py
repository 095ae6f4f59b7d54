"""A mechanism whose numbers are rounded moves as the exact one does."""

import pickle

import pytest
import torch

import torchrbd as rbd

from support.compare import assert_matches
from support.mechanisms import FOUR_BAR

pytestmark = pytest.mark.filterwarnings("error::torchrbd.errors.ModelWarning")
DTYPES = pytest.mark.parametrize("dtype", [torch.float64, torch.float32])


@pytest.fixture(autouse=True)
def without_compiling():
    with rbd.backend("torch"):
        yield


def four_bar(tilt, kind="point"):
    """The rocker is turned out of the plane, about the line from its pivot to the pin."""
    text = FOUR_BAR.replace('pos="0.3 0 0"', f'pos="0.3 0 0" quat="1 0 0 {tilt / 2}"')
    if kind == "point":
        return rbd.load(text)
    model = rbd.load(text[: text.index("<equality>")] + "</mujoco>")
    for name, link, x, z in (("a", "coupler", 0.3, 0.15), ("b", "rocker", 0, 0.25)):
        model = model.with_frame(
            name, link, [[1, 0, 0, x], [0, 0, 1, 0], [0, -1, 0, z], [0, 0, 0, 1]]
        )
    return model.with_loop("a", "b", kind)


def parallelogram(misfit):
    """Its third crank is redundant only where the loops are closed."""
    cranks = "".join(
        f'<body name="c{x}" pos="{x} 0 0"><joint/><geom fromto="0 0 0 0 0 0.2"/></body>'
        for x in (0.2, 0.4)
    )
    return rbd.load(f"""<mujoco>
      <default><joint axis="0 1 0"/><geom type="capsule" size="0.02"/></default>
      <worldbody><body><joint name="motor"/><geom fromto="0 0 0 0 0 0.2"/>
        <body name="bar" pos="0 0 0.2"><joint/><geom fromto="0 0 0 0.4 0 0"/></body>
      </body>{cranks}</worldbody>
      <equality><connect body1="c0.2" body2="bar" anchor="{misfit} 0 0.2"/>
        <connect body1="c0.4" body2="bar" anchor="0 0 0.2"/></equality></mujoco>""")


def check(model, exact, error, dtype, closes=True):
    def results(model, dtype):
        motor = torch.zeros(3, model.nv, dtype=dtype)
        motor[:, 0] = torch.tensor([-0.7, 0.2, 0.6])
        found, free = rbd.close_loops(model, motor, "motor"), rbd.close_loops(model, motor)
        v = rbd.project_velocity(model, found.q, 3 * motor, "motor")
        a = rbd.project_acceleration(model, found.q, v, 50 * motor, "motor")
        tau = rbd.loop_inverse_dynamics(model, found.q, v, a, "motor")
        moved = rbd.loop_dynamics(model, found.q, v, motor)
        assert not closes or (found.success.all() and free.success.all())
        return found.q, v, a, tau, *moved, *[free.q] * closes

    for got, expected in zip(results(model, dtype), results(exact, torch.float64), strict=True):
        assert_matches(got.double(), expected, error + 1e-4 * (dtype == torch.float32))


@DTYPES
@pytest.mark.parametrize("kind", ["point", "revolute"])
@pytest.mark.parametrize("tilt", [1e-8, 4e-6, 1.6e-3])
def test_a_tilted_hinge_jams_nothing(tilt, kind, dtype):
    check(four_bar(tilt, kind), four_bar(0, kind), 3 * tilt, dtype)


@DTYPES
def test_a_rounded_length_jams_nothing(dtype):
    check(parallelogram(2e-6), parallelogram(0), 1e-4, dtype)


def test_a_larger_tilt_is_pointed_out_and_can_be_allowed():
    model, q = four_bar(0.015), torch.zeros(3).double()
    with pytest.warns(rbd.ModelWarning, match="'pin' are almost redundant.*with_loop_rounding"):
        assert rbd.loop_dynamics(model, q, q, q + 1)[0].abs().max() < 1e-3
    allowed = pickle.loads(pickle.dumps(model.with_loop_rounding(0.015)))
    check(allowed, four_bar(0), 0.045, torch.float64)


def test_no_rounding_takes_a_tilt_as_real():
    model, q = four_bar(1e-3).with_loop_rounding(0), torch.zeros(3).double()
    assert rbd.loop_dynamics(model, q, q, q + 1)[0].abs().max() < 1e-3


@DTYPES
def test_tilts_in_a_replaced_origin(dtype):
    flat = four_bar(0)
    check(flat.replace(origin=four_bar(1e-5).origin), flat, 1e-4, dtype, closes=False)
    check(flat.with_loop_rounding(3e-3).replace(origin=four_bar(3e-3).origin), flat, 1e-2, dtype)


def test_the_tolerance_still_tells_an_open_loop():
    q = torch.tensor([1e-3, 0, 0]).double()
    assert not rbd.close_loops(four_bar(4e-6), q, ["motor", "pivot"]).success


def test_the_kernel_allows_for_rounding_too(without_compiling, backend):
    q = torch.zeros(3).double()
    got, expected = (rbd.loop_dynamics(four_bar(x), q, q, q + 1)[0] for x in (4e-6, 0))
    assert_matches(got, expected, 1e-5)
