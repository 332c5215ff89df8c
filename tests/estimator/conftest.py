import numpy as np
import pytest

from xvarscale.kernels import small


@pytest.fixture(params=["short cut", "tiles"])
def both_routes(request, monkeypatch):
    if request.param == "tiles":
        monkeypatch.setattr(small, "MOST_VALUES", 0)


@pytest.fixture
def stock():
    from netcal.regression import VarianceScaling

    return VarianceScaling()


@pytest.fixture
def ensemble():
    """Makes members of a given shape, and observations that they are too confident about."""

    def make(members=8, *shape):
        rng, shape = np.random.default_rng(0), shape or (40, 3)
        return rng.normal(size=(members, *shape)), 2 * rng.normal(size=shape)

    return make
