import numpy as np
import torch


def relative_error(got, expected):
    """The largest error, relative to the largest expected value."""
    got, expected = (np.asarray(torch.as_tensor(x).detach().cpu()) for x in (got, expected))
    assert got.shape == expected.shape
    if not expected.size:
        return 0.0
    return np.abs(got - expected).max() / (np.abs(expected).max() or 1.0)


def assert_matches(got, expected, tolerance=1e-12):
    assert relative_error(got, expected) <= tolerance


def random_state(model, *batch, dtype=torch.float64):
    """`q`, `v` and `a`."""
    v, a = torch.randn(2, *batch, model.nv, dtype=dtype)
    return model.sample(*batch, dtype=dtype), v, a
