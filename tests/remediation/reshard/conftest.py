import pytest


@pytest.fixture(autouse=True)
def long_lease(settings):
    """The thread that renews a lease would wait for the test's own transaction."""
    settings.KEYWATCH_LEASE_SECONDS = 200
