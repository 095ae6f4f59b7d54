import pytest

from torchrbd.compat import NotCoveredError
from torchrbd.compat import pinocchio as pin


@pytest.mark.parametrize("name", ["Symmetric3", "liegroups"])
def test_an_unrelated_name_gets_no_suggestion(name):
    with pytest.raises(NotCoveredError, match=r"not covered by torchrbd\.compat\.$"):
        getattr(pin, name)


@pytest.mark.parametrize(("name", "meant"), [("RNEA", "rnea"), ("intergrate", "integrate")])
def test_a_near_miss_gets_one(name, meant):
    with pytest.raises(NotCoveredError, match=f"Similar names: '{meant}'"):
        getattr(pin, name)
