"""Dask input gives the same parameters, from one read, without holding the moments."""

import gc
import pickle
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import dask.array as da
import numpy as np
import pytest
import xarray as xr
from dask.callbacks import Callback
from dask.sizeof import sizeof
from threadpoolctl import threadpool_info, threadpool_limits

from tests.emos.simulate import PLAIN, Archive, assert_same, fit, simulate
from tests.helpers import nothing_computes
from xvarscale.engine.spilling import Spilled
from xvarscale.methods.emos import layout, lazy, stages

DIMS = ("y", "time", "x")
WEIGHTS = xr.DataArray(np.linspace(1, 2, 24), dims="time")


@pytest.fixture
def archive():
    fields = simulate("stations", 24, 42)
    fields.observed[:, :9] = np.nan
    return Archive(*(field.reshape(24, 6, 7).swapaxes(0, 1) for field in fields))


@pytest.fixture(autouse=True)
def several_slabs(monkeypatch):
    monkeypatch.setattr(lazy, "SLAB_BYTES", 4000)
    monkeypatch.setattr(lazy, "BUNDLE_BYTES", 6000)


def chunked(archive, chunks):
    return Archive(*(da.from_array(field, chunks) for field in archive))


@pytest.mark.parametrize("chunks", [-1, (-1, 1, -1), (2, -1, 3), (4, 7, 5)])
@pytest.mark.parametrize("sample", [["time"], ["x", "time"], list(DIMS)])
def test_any_chunking_gives_the_same_model(archive, chunks, sample, monkeypatch):
    monkeypatch.setattr(layout, "MOST_VALUES", 20_000)  # so that cells and cases are both sampled
    with nothing_computes():
        found = fit(chunked(archive, chunks), DIMS, weights=WEIGHTS, sample=sample)
    assert_same(found.compute(), fit(archive, DIMS, weights=WEIGHTS, sample=sample))


@pytest.mark.parametrize("lazy_field", Archive._fields)
def test_one_lazy_input_makes_the_result_lazy(archive, lazy_field):
    fields = archive._replace(**{lazy_field: da.from_array(getattr(archive, lazy_field), 5)})
    with nothing_computes():
        found = fit(fields, DIMS)
    assert_same(found.compute(), fit(archive, DIMS))


def test_spilled_moments_travel_between_workers(archive, client, spill_folder):
    found = fit(chunked(archive, (3, 5, -1)), DIMS).compute(scheduler=client)
    assert_same(found, fit(archive, DIMS))


def test_no_task_needs_more_than_a_slab(monkeypatch):
    """A cluster refuses a task whose inputs exceed a worker's memory."""
    monkeypatch.setattr(lazy, "SLAB_BYTES", 200_000)
    monkeypatch.setattr(lazy, "BUNDLE_BYTES", 200_000)
    monkeypatch.setattr(layout, "SAMPLE_CASES", 100)
    needs = []

    def record(key, graph, state):
        if str(key[0]).startswith("slab-"):
            needs.append(sum(sizeof(state["cache"][item]) for item in state["dependencies"][key]))

    theta = fit(chunked(simulate("perfect", 100, 2000), (2, -1)), **PLAIN).theta.data
    with Callback(pretask=record):
        theta.compute(scheduler="sync")
    assert 150_000 < max(needs) < 300_000  # of 4,800,000 in all


def test_a_spilled_array_needs_no_shared_disk(spill_folder):
    values = np.arange(24.0).reshape(4, 3, 2)
    message = pickle.dumps(Spilled(values))
    assert not list(spill_folder.iterdir())
    np.testing.assert_array_equal(pickle.loads(message)[1:3], values[1:3])


def test_moments_wait_on_disk_and_are_removed(spill_folder, monkeypatch):
    for name, size in {"READ_VALUES": 2**17, "SLAB_BYTES": 2**23, "BUNDLE_BYTES": 2**23}.items():
        monkeypatch.setattr(lazy, name, size)
    monkeypatch.setattr(stages, "BLOCK_CASES", 2**14)
    monkeypatch.setattr(layout, "SAMPLE_CASES", 2**14)
    fit(simulate("perfect", 3, 3))  # compile first
    mean, noise = (
        da.random.default_rng(s).normal(size=(400, 4000), chunks=(20, -1)) for s in (0, 1)
    )
    theta = fit(Archive(mean, 1 + 0 * mean, mean + noise), **PLAIN).theta.data
    tracemalloc.start()
    try:
        theta.compute(scheduler="sync")
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    gc.collect()
    assert peak < 3 * mean.nbytes / 2
    assert not list(spill_folder.iterdir())


def test_fits_in_several_threads_give_blas_its_threads_back(archive):
    with threadpool_limits(2, "blas"), ThreadPoolExecutor(3) as threads:
        before = threadpool_info()
        list(threads.map(lambda _: fit(archive, DIMS), range(6)))
        assert all(library in threadpool_info() for library in before)
