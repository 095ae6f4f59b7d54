import pytest

import torchrbd as rbd


@pytest.fixture(autouse=True)
def without_compiling(request):
    """Every fitted model would need kernels of its own. Tests that take `backend` cover those."""
    if "backend" in request.fixturenames:
        yield
    else:
        with rbd.backend("torch"):
            yield
