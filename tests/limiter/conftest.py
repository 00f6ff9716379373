import pytest


@pytest.fixture
def any_lab(vendor, new_lab):
    """A machine with one device of the test's vendor: see tests.limiter.vendors."""
    return vendor.lab(new_lab)
