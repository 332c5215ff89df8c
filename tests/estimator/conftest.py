import numpy as np
import pytest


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
