"""θ against NumPy, netcal, simulation and real forecasts."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st

import xvarscale
from tests.helpers import nothing_computes
from tests.oracle import assert_close, chunked, ensembles, simulate, theta_and_count

CASE_DIMS = ["time", "row", "column"]


@given(ensembles(), st.sampled_from(["nll", "ratio"]), st.data())
def test_any_layout_and_chunking_equals_numpy(ds, method, data):
    feature = data.draw(st.sampled_from([["row", "column"], ["row"], ["column"], ["time"], []]))
    sample = [dim for dim in CASE_DIMS if dim not in feature]
    theta, count = theta_and_count(ds.x, ds.obs, sample, method)
    untouched = ds.copy(deep=True)
    for version in (ds, data.draw(chunked(ds))):
        with nothing_computes():
            model = version.varscale.fit("obs", method=method, feature=feature)
        model = model.compute()
        assert_close(model.theta, theta)
        assert_close(model.count, count)
    xr.testing.assert_identical(ds, untouched)


@given(ensembles(), st.sampled_from(["nll", "ratio"]), st.data())
def test_weights_equal_numpy(ds, method, data):
    dims = data.draw(st.lists(st.sampled_from(CASE_DIMS), unique=True, min_size=1))
    values = np.random.default_rng(0).choice([0, np.nan, 0.5, 1, 7], [ds.sizes[d] for d in dims])
    values.flat[0] = 1
    weights = xr.DataArray(values, {dim: ds[dim] for dim in dims})
    theta, count = theta_and_count(ds.x, ds.obs, ["time", "row"], method, weights)
    options = {"method": method, "weights": weights, "feature": "column"}
    model = data.draw(chunked(ds)).varscale.fit("obs", **options).compute()
    assert_close(model.theta, theta)
    assert_close(model.count, count)


def test_a_case_worked_by_hand():
    members = [[1, 1, 3, 3], [0, 0, 4, 4], [5, 5, 5, 5], [1, np.nan, np.nan, 3], [1, 2, 3, 4]]
    ds = xr.Dataset({"x": (("sample", "member"), members), "obs": ("sample", [5, 4, 6, 2, np.nan])})
    fitted = ds.varscale.fit("obs").parameters
    assert fitted.theta == pytest.approx(np.sqrt((9 / 1 + 4 / 4) / 2))
    counts = ("count", "n_missing", "n_zero_spread", "n_few_members")
    assert [fitted[name].item() for name in counts] == [2, 1, 1, 1]
    ratio = ds.varscale.fit("obs", method="ratio")
    assert ratio.theta == pytest.approx(np.sqrt((9 + 4 + 1 + 0) / (1 + 4 + 0 + 1)))


@pytest.mark.parametrize(
    ("dtype", "centre", "spread", "tolerance"),
    [
        ("f8", 280, 2, 1e-9),
        ("f4", 280, 2, 1e-6),
        (">f4", 280, 2, 1e-6),
        ("f4", 101325, 0.5, 1e-6),
        ("f2", 0, 2, 1e-6),
        ("i2", 0, 5000, 1e-9),
        ("u1", 128, 20, 1e-9),
    ],
)
def test_equals_netcal(dtype, centre, spread, tolerance):
    from netcal.regression import VarianceScaling

    rng = np.random.default_rng(1)
    members = rng.normal(centre, spread, (20, 3000, 40)).astype(dtype)
    observed = rng.normal(centre, spread, (3000, 40)).astype(dtype)
    expected = VarianceScaling().fit(members.astype(float), observed.astype(float))._weight[0]
    dims = ("realization", "sample", "feature")
    ds = xr.Dataset({"x": (dims, members), "obs": (dims[1:], observed)})
    np.testing.assert_allclose(ds.varscale.fit(target="obs").theta, expected, rtol=tolerance)


@pytest.mark.parametrize("kind", ["stddev", "variance"])
def test_moments_give_the_theta_of_their_members(kind):
    ds = simulate(500, 8, 4)
    spread = ds.x.std("member") if kind == "stddev" else ds.x.var("member")
    moments = xr.Dataset({"m": ds.x.mean("member"), "s": spread, "obs": ds.obs})
    for version in (moments, moments.chunk(sample=100)):
        model = version.varscale.fit("obs", mean="m", **{kind: "s"})
        assert_close(model.theta, ds.varscale.fit("obs").theta)


@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize("value", [0, 0.1, 273.15])
def test_identical_members_have_zero_spread(value, dtype):
    ds = simulate(50, 50, 4).astype(dtype)
    flat = ds.assign(x=ds.x.where(ds.sample >= 10, np.array(value, dtype)))
    model = flat.varscale.fit("obs")
    assert model.parameters.n_zero_spread == 10
    assert_close(model.theta, ds.isel(sample=slice(10, None)).varscale.fit("obs").theta)


@pytest.mark.parametrize("members", [5, 11, 51])
def test_a_perfect_ensemble_has_the_theta_of_its_size(members):
    ds = simulate(200_000, members, 1)
    for method, lost in (("nll", 3), ("ratio", 1)):
        expected = np.sqrt((members + 1) / (members - lost))
        assert ds.varscale.fit("obs", method=method).theta == pytest.approx(expected, rel=0.03)


def test_the_tutorial_has_the_theta_it_states():
    ds = xvarscale.tutorial.ensemble(starts=2000, lat=3, lon=4)
    assert_close(ds.varscale.fit(target="obs").theta, ds.true_theta, rtol=0.12)


@pytest.mark.parametrize("feature", [[], ["cell"]])
@pytest.mark.parametrize("order", [(0, 1, 2), (1, 0, 2), (0, 2, 1)])
def test_threads_within_and_between_fits(order, feature):
    rng = np.random.default_rng(2)
    members = xr.DataArray(rng.normal(size=(8, 5, 70_000)), dims=("time", "member", "cell"))
    members = members.transpose(*np.array(members.dims)[list(order)])
    members = members.copy(data=np.ascontiguousarray(members, "f4"))
    observed = xr.DataArray(rng.normal(size=(8, 70_000)), dims=("time", "cell"))
    sample = [dim for dim in observed.dims if dim not in feature]
    theta, _ = theta_and_count(members, observed, sample)
    with ThreadPoolExecutor(4) as pool:
        options = {"feature": feature, "method": "nll"}
        for model in pool.map(lambda _: members.varscale.fit(observed, **options), range(4)):
            assert_close(model.theta, theta)


@pytest.mark.filterwarnings("ignore:.*has 3 members")
@pytest.mark.parametrize(
    ("name", "theta"),
    [
        ("cesm", 1.6879771),
        ("ecmwf_seasonal", 1.2752103),
        ("glofas_G0518", 3.7681041),
        ("mogreps_grid_t2m", 4.5394082),
        ("mogreps_sites_t2m", 3.4197439),
        ("seas5", 1.6808923),
        ("subx", 10.1598843),
    ],
)
def test_real_forecasts(real_data, client, name, theta):
    with xr.open_dataset(real_data / "paired" / f"{name}.nc") as ds:
        lazy = ds.chunk(time=-(-ds.sizes["time"] // 3), member=2).varscale.fit(
            "obs", method="nll", feature=[]
        )
        models = (
            ds.varscale.fit("obs", method="nll", feature=[]),
            lazy.compute(),
            lazy.compute(scheduler=client),
        )
    for model in models:
        assert model.theta == pytest.approx(theta, abs=1e-7)
