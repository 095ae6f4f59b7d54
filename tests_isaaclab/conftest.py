"""These tests need the real Isaac Lab. Run them with `make test-isaaclab`."""

import os
import sysconfig
from pathlib import Path

import pytest
import torch

PACKAGED = "cmeel.prefix/share/example-robot-data/robots/go2_description/urdf/go2.urdf"
LARGEST_ERRORS = {}


@pytest.fixture(scope="session")
def go2():
    path = Path(os.environ.get("GO2_URDF") or Path(sysconfig.get_path("purelib"), PACKAGED))
    assert path.is_file(), f"There is no Go2 at {path}. Set GO2_URDF."
    return path


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@pytest.fixture
def compare():
    """Assert that the largest absolute error is within a limit, and keep it for the summary."""

    def within(label, ours, theirs, limit):
        assert ours.shape == theirs.shape
        error = (ours - theirs).abs().max().item()
        before = LARGEST_ERRORS.get(label, (0.0, 0.0))
        LARGEST_ERRORS[label] = max(before[0], error), max(before[1], theirs.abs().max().item())
        assert error <= limit, label

    return within


def pytest_terminal_summary(terminalreporter):
    terminalreporter.section("largest absolute errors against Isaac Lab")
    for label, (error, size) in LARGEST_ERRORS.items():
        terminalreporter.line(f"{label:32} {error:.1e} in values up to {size:.3g}")
