"""What every public function promises about its arguments and results."""

import os
import subprocess
import sys

import numpy as np
import pytest
import torch

import torchrbd as rbd

from support.calls import CORE, TOOLBOX
from support.compare import assert_matches, random_state
from support.robots import ARM, BRANCHED

every_algorithm = pytest.mark.parametrize("call", CORE.values(), ids=CORE)


@pytest.fixture
def model():
    return rbd.load(BRANCHED, floating_base=True)


@every_algorithm
def test_any_leading_dimensions(call, model, backend):
    state = random_state(model, 6)
    flat = call(model, *state)
    assert_matches(
        call(model, *(x.unflatten(0, (2, 1, 3)) for x in state)), flat.unflatten(0, (2, 1, 3))
    )
    assert_matches(call(model, *(x[4] for x in state)), flat[4])
    assert call(model, *(x[:0] for x in state)).shape == (0, *flat.shape[1:])


@pytest.mark.parametrize("call", TOOLBOX.values(), ids=TOOLBOX)
def test_the_other_functions_take_no_batch_or_an_empty_one(call, model):
    state = random_state(model, 2)
    with rbd.backend("torch"):
        both = call(model, *state)
        assert_matches(call(model, *(x[1] for x in state)), both[1])
        assert call(model, *(x[:0] for x in state)).shape == (0, *both.shape[1:])


def test_arguments_broadcast_from_the_right(model, backend):
    q, v, a = random_state(model, 3)
    wrench = torch.randn(2, 1, 1, 6, dtype=torch.float64)
    full = [x.expand(2, 3, 3, -1).contiguous() for x in (q[:, None], v, a[0], wrench)]
    expected = rbd.rnea(model, *full[:3], {"link4": full[3]})
    assert_matches(rbd.rnea(model, q[:, None], v, a[0], {"link4": wrench}), expected)
    assert rbd.rnea(model, q[0], v[:0], a[:1]).shape == (0, model.nv)


LAYOUTS = {
    "columns of a wider tensor": lambda x: torch.cat([x[:, :1], x, x], 1)[:, 1 : 1 + x.shape[1]],
    "transposed": lambda x: x.T.contiguous().T,
    "every other row": lambda x: x.repeat_interleave(2, 0)[::2],
    "every other column": lambda x: x.repeat_interleave(2, 1)[:, ::2],
    "lazily negated": lambda x: torch._neg_view(-x),
    "parameter": lambda x: torch.nn.Parameter(x, requires_grad=False),
}


@pytest.mark.parametrize("layout", LAYOUTS.values(), ids=LAYOUTS)
def test_any_strides(layout, model, backend):
    state = random_state(model, 5)
    assert_matches(rbd.rnea(model, *map(layout, state)), rbd.rnea(model, *state))


@every_algorithm
def test_results_are_fresh(call, model, backend):
    state = random_state(model, 2)
    first = call(model, *state)
    kept = first.clone()
    call(model, *random_state(model, 2)).zero_()
    assert torch.equal(first, kept) and first.is_contiguous()
    first.zero_()
    assert torch.equal(call(model, *state), kept)


def test_a_constant_result_is_fresh_too(backend):
    model, q = rbd.load(ARM), torch.zeros(2)
    rbd.forward_kinematics(model, q, "link0").zero_()
    assert torch.equal(rbd.forward_kinematics(model, q, "link0"), torch.eye(4))
    assert torch.equal(rbd.jacobian(model, q.expand(3, 2), "link0"), torch.zeros(3, 6, 2))
    assert rbd.jacobian(model, q, []).shape == (0, 6, 2)
    assert rbd.forward_kinematics(model, q).shape == (len(model.frame_names), 4, 4)


@every_algorithm
@pytest.mark.parametrize("poison", [float("nan"), float("inf")])
def test_a_non_finite_number_stays_in_its_row(call, poison, model, backend):
    q, v, a = random_state(model, 19)
    clean, others = call(model, q, v, a), torch.arange(19) != 9
    q[9] = poison
    result = call(model, q, v, a)
    assert torch.equal(result[others], clean[others]) and not result[9].isfinite().all()


@every_algorithm
def test_float32_keeps_its_precision_under_autocast(call, model, backend):
    state = random_state(model, 4, dtype=torch.float32)
    with torch.autocast("cpu", torch.bfloat16):
        result = call(model, *state)
    assert result.dtype == torch.float32
    assert_matches(result, call(model, *(x.double() for x in state)), 1e-5)


def test_quaternions_are_normalised(model, backend):
    q, v, a = random_state(model, 3)
    scaled = q.clone()
    scaled[:, 3:7] *= -7
    assert_matches(rbd.rnea(model, scaled, v, a), rbd.rnea(model, q, v, a))


def test_numpy_in_gives_numpy_out(model, backend):
    q, v, a = random_state(model, 3)
    expected = rbd.rnea(model, q, v, a)
    reversed_rows, read_only, swapped = (
        q.flip(0).numpy()[::-1],
        np.broadcast_to(v, v.shape),
        a.numpy().astype(">f8"),
    )
    result = rbd.rnea(
        model.replace(mass=model.mass.clone().requires_grad_()), reversed_rows, read_only, swapped
    )
    assert isinstance(result, np.ndarray)
    assert_matches(result, expected)
    assert isinstance(rbd.rnea(model, q, v.numpy(), a), torch.Tensor)
    out = np.empty((3, model.nv))
    assert rbd.rnea(model, q.numpy(), v.numpy(), a.numpy(), out=out) is out
    assert_matches(out, expected)


@every_algorithm
def test_out(call, model, backend):
    state = random_state(model, 5)
    expected = call(model, *state)
    for out in (
        torch.empty_like(expected),
        torch.empty(*expected.shape, 2, dtype=torch.float64)[..., 0],
    ):
        assert call(model, *state, out=out) is out
        assert torch.equal(out, expected) and out._version > 0


def test_out_may_overlap_an_input(model, backend):
    q, v, a = random_state(model, 40)
    expected, memory = rbd.rnea(model, q, v, a), torch.cat([a, a])
    assert torch.equal(rbd.rnea(model, q, v, memory[:40], out=memory[9:49]), expected)


BAD_CALLS = [
    (
        lambda m, q, v: rbd.crba(m, q[:, 1:]),
        ValueError,
        r"q has shape \(3, 9\); expected \(..., 10\)",
    ),
    (lambda m, q, v: rbd.crba(m, q[0, 0]), ValueError, r"q has shape \(\)"),
    (lambda m, q, v: rbd.aba(m, q, v, q), ValueError, "tau has shape"),
    (
        lambda m, q, v: rbd.rnea(m, q, v[:2], v),
        ValueError,
        r"of v do not broadcast.*q \(3,\), v \(2,\)",
    ),
    (lambda m, q, v: rbd.rnea(m, q, v, v.float()), TypeError, "a has dtype torch.float32, but q"),
    (lambda m, q, v: rbd.crba(m, q.half()), TypeError, "q has dtype torch.float16"),
    (lambda m, q, v: rbd.crba(m, q.long()), TypeError, "q has dtype torch.int64"),
    (lambda m, q, v: rbd.crba(m, q.long().numpy()), TypeError, "q has dtype int64"),
    (lambda m, q, v: rbd.crba(m, q.to_sparse()), TypeError, "q has layout"),
    (lambda m, q, v: rbd.crba(m, q.tolist()), TypeError, "q must be a tensor"),
    (lambda m, q, v: rbd.crba(q, m), TypeError, "model must come from rbd.load"),
    (lambda m, q, v: rbd.rnea(m, q, v.to("meta"), v), ValueError, "v is on device meta"),
    (lambda m, q, v: rbd.jacobian(m, q, "lnk4"), ValueError, "'lnk4'.*'link4'"),
    (lambda m, q, v: rbd.jacobian(m, q, 4), TypeError, "frames must be"),
    (lambda m, q, v: rbd.jacobian(m, q, [4]), TypeError, "by its name"),
    (lambda m, q, v: rbd.jacobian(m, q, [["link4"]]), TypeError, "names"),
    (lambda m, q, v: rbd.jacobian(m, q, "link4", "body"), ValueError, "'body'.*'local'"),
    (lambda m, q, v: rbd.rnea(m, q, v, v, {"foot": v[:, :6]}), ValueError, "'foot'"),
    (
        lambda m, q, v: rbd.rnea(m, q, v, v, {"link4": v[:, :3]}),
        ValueError,
        r"wrenches\['link4'\] has shape",
    ),
    (lambda m, q, v: rbd.rnea(m, q, v, v, v[:, :6]), TypeError, "wrenches maps"),
    (lambda m, q, v: rbd.rnea(m, q, v, v, out=v[:2].clone()), ValueError, "out has shape"),
    (lambda m, q, v: rbd.rnea(m, q, v, v, out=v.float()), TypeError, "out has dtype"),
    (lambda m, q, v: rbd.rnea(m, q, v, v, out=v.to("meta")), ValueError, "out is on device"),
    (lambda m, q, v: rbd.rnea(m, q.requires_grad_(), v, v, out=v.clone()), ValueError, "gradient"),
    (lambda m, q, v: rbd.backend("cuda"), ValueError, "'cuda'.*'fused'"),
]


@pytest.mark.parametrize(("call", "kind", "words"), BAD_CALLS)
def test_bad_input_is_named(call, kind, words, model, backend):
    q, v, _ = random_state(model, 3)
    with pytest.raises(kind, match=words) as caught:
        call(model, q, v)
    assert isinstance(caught.value, rbd.Error)


def test_a_tensor_without_memory_is_refused(model):
    q = model.sample(3)
    q.untyped_storage().resize_(0)
    with pytest.raises(rbd.ArgumentError, match="freed"):
        rbd.crba(model, q)


def test_the_variable_sets_the_default_backend_and_import_is_light():
    script = (
        "import sys, torchrbd as rbd\n"
        "from torchrbd.api.backend import current_backend\n"
        "model = rbd.load('arm7')\n"
        "with rbd.backend('fused'): rbd.fuse(rbd.crba)(model, model.sample(2))\n"
        "print(current_backend(), 'torch._dynamo' in sys.modules)"
    )
    environment = os.environ | {"TORCHRBD_BACKEND": "torch"}
    output = subprocess.check_output([sys.executable, "-c", script], env=environment, text=True)
    assert output.split() == ["torch", "False"]
