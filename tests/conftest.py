import os
from pathlib import Path

import dask
import pytest
import xarray as xr
from hypothesis import HealthCheck, settings

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=40,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")
xr.set_options(use_numbagg=False)  # the benchmarks install it; the oracles stay plain NumPy


@pytest.fixture(scope="session")
def real_data():
    """The folder of public forecasts, which is kept outside the repository."""
    default = Path(__file__).resolve().parents[2] / "shared" / "data"
    folder = Path(os.environ.get("XVARSCALE_DATA", default))
    if not folder.is_dir():
        stop = pytest.fail if os.environ.get("CI") == "true" else pytest.skip
        stop(f"no real forecasts at {folder}; set XVARSCALE_DATA to their folder")
    return folder


@pytest.fixture(scope="session")
def client():
    """Two worker processes on loopback. Pass it as `scheduler=`; it is not the default."""
    from distributed import Client, LocalCluster

    with (
        LocalCluster(
            n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address="127.0.0.1:0"
        ) as cluster,
        Client(cluster, set_as_default=False) as client,
    ):
        yield client


@pytest.fixture
def spill_folder(monkeypatch, tmp_path):
    """Where moments wait on disk, however few they are."""
    monkeypatch.setattr("xvarscale.engine.spilling.SPILL_ABOVE", 0)
    with dask.config.set({"temporary-directory": str(tmp_path / "not made yet")}):
        yield tmp_path / "not made yet"
