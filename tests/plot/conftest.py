import matplotlib.pyplot as plt
import pytest

import xvarscale

plt.switch_backend("agg")


@pytest.fixture(autouse=True)
def _close_figures():
    yield
    plt.close("all")


@pytest.fixture(scope="module")
def ds():
    return xvarscale.tutorial.ensemble(starts=40, lat=4, lon=5)


@pytest.fixture(scope="module")
def model(ds):
    return ds.varscale.fit("obs")
