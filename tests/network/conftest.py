import pytest

from tests.network.archives import archive, fit


@pytest.fixture(scope="session")
def bent():
    return fit(archive())


@pytest.fixture(scope="session")
def rain():
    return fit(archive("rain"), bounds=(0, None))
