"""θ and the calibrated stddev, against netcal and plain NumPy."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from xvarscale import VarianceScaling

NEVER_WRITTEN = 9.969209968386869e36
SEVERAL_TILES = [(5000,), (1500, 3), (3, 2048), (3, 2049), (3000, 5)]


@pytest.mark.parametrize("form", ["members", "tuple", "list"])
@pytest.mark.parametrize(
    "shape", [(50,), (50, 1), (50, 3), (1, 3), (1,), (9, 3, 4), (9, 1, 4), *SEVERAL_TILES], ids=str
)
def test_equals_netcal(stock, ensemble, shape, form):
    X, y = ensemble(7, *shape)
    X = {"members": X, "tuple": (X.mean(0), X.std(0)), "list": [X.mean(0), X.std(0)]}[form]
    ours, expected = VarianceScaling(), stock.fit_transform(X, y)
    assert_allclose(ours.fit_transform(X, y), expected, rtol=1e-9, strict=True)
    assert_allclose(ours.theta_, stock._weight[0], rtol=1e-9, strict=True)


def test_threads_give_netcals_answer(stock, ensemble):
    X, y = ensemble(5, 250_000)
    assert_allclose(VarianceScaling().fit_transform(X, y), stock.fit_transform(X, y), rtol=1e-9)


@pytest.mark.parametrize(
    ("dtype", "centre", "spread", "result"),
    [("f4", 101325, 0.5, "f4"), ("i2", 100, 9000, "f8"), (">f8", 0, 1, "f8"), ("f2", 0, 1, "f4")],
)
def test_any_dtype_equals_netcal_on_float64_copies(stock, ensemble, dtype, centre, spread, result):
    X, y = ((centre + spread * a.clip(-3, 3)).astype(dtype) for a in ensemble())
    found = VarianceScaling().fit_transform(X, y)
    assert found.dtype == result
    assert_allclose(found, stock.fit_transform(X.astype("f8"), y.astype("f8")), rtol=1e-6)


@pytest.mark.parametrize(
    "view", [np.asfortranarray, lambda a: a[..., ::-1], lambda a: a[..., ::2, :]]
)
def test_any_layout_is_read_and_left_alone(stock, ensemble, view):
    X, y = map(view, ensemble())
    X.flags.writeable = y.flags.writeable = False
    assert_allclose(VarianceScaling().fit_transform(X, y), stock.fit_transform(X, y), rtol=1e-9)


def test_another_ensemble_size_is_not_converted(ensemble):
    fitted, (X, _) = VarianceScaling().fit(*ensemble(5)), ensemble(51)
    assert_allclose(fitted.transform(X), fitted.theta_ * X.std(0))


@given(
    seed=st.integers(0, 999),
    gap=st.sampled_from([np.nan, np.inf, -np.inf, NEVER_WRITTEN]),
    faults=st.sets(st.sampled_from(["members", "observations", "spread"])),
)
def test_gaps_and_zero_spread_are_left_out(seed, gap, faults):
    rng = np.random.default_rng(seed)
    X, y = rng.normal(size=(6, 30, 2)), rng.normal(size=(30, 2))
    X[:, rng.random(y.shape) < 0.1 * ("spread" in faults)] = 0.1
    X[1:5][rng.random(X[1:5].shape) < 0.3 * ("members" in faults)] = np.nan
    y[rng.random(y.shape) < 0.1 * ("observations" in faults)] = np.nan
    mean, stddev = np.nanmean(X, 0), np.nanstd(X, 0)
    used = ~np.isnan(y) & (stddev > 1e-12) & ((~np.isnan(X)).sum(0) >= 4)
    theta = np.sqrt(np.mean(((y - mean) / np.where(used, stddev, 1)) ** 2, 0, where=used))
    X, y = np.nan_to_num(X, nan=gap), np.nan_to_num(y, nan=gap)
    assert_allclose(VarianceScaling().fit_transform(X, y), theta * stddev, atol=1e-12)


@pytest.mark.parametrize("bad", [(0, 0), (0, np.nan), (np.nan, 1), (NEVER_WRITTEN, 1), (1e20, 1)])
def test_unusable_moments_are_left_out(bad):
    X = tuple(np.array([(0, 1), (0, 2), bad], float).T)
    assert VarianceScaling().fit(X, [3, -6, 1]).theta_.tolist() == [3]


def test_a_feature_without_cases_is_nan(ensemble):
    X, y = ensemble()
    y[:, 1] = np.nan
    assert_array_equal(np.isnan(VarianceScaling().fit_transform(X, y)), np.isnan(y))


def test_the_sums_are_those_of_the_accessor(ensemble):
    X, y = ensemble()
    dims = ("realization", "sample", "feature")
    ds = xr.Dataset({"t": (dims, X), "obs": (dims[1:], y)})
    expected = ds.varscale.fit("obs", method="nll", bounds=(None, None))
    found = VarianceScaling().fit(X, y).to_model()
    xr.testing.assert_allclose(found.parameters, expected.parameters, rtol=1e-12)


def test_concurrent_fits_do_not_mix(ensemble):
    X, y = ensemble()
    with ThreadPoolExecutor(4) as pool:
        found = pool.map(lambda k: VarianceScaling().fit(X, k * y).theta_, range(50))
    expected = [np.sqrt(((k * y - X.mean(0)) ** 2 / X.var(0)).mean(0)) for k in range(50)]
    assert_allclose(list(found), expected)


ONES = np.ones((5, 3))
MEMBERS = np.random.default_rng(1).normal(size=(4, 5, 3))


@pytest.mark.parametrize(
    ("X", "y", "error", "message"),
    [
        (MEMBERS, ONES[:, 0], ValueError, "one observation per case"),
        (MEMBERS, ONES[:1], ValueError, "one observation per case"),
        (MEMBERS[:, :1], ONES[0], ValueError, "one observation per case"),
        (MEMBERS, None, TypeError, "y is missing"),
        (MEMBERS, ONES * np.nan, ValueError, "no usable case"),
        (MEMBERS * 0 + 0.1, ONES, ValueError, "no usable case"),
        (MEMBERS[:, :0], ONES[:0], ValueError, "no cases"),
        (MEMBERS[:, :, :0], ONES[:, :0], ValueError, "no cases"),
        (MEMBERS[:1], ONES, ValueError, "at least two members"),
        (ONES[0], ONES[0], ValueError, r"shape \(3,\). Pass"),
        (list(MEMBERS), ONES, ValueError, "list of 4 items"),
        ((ONES, ONES[:, 0]), ONES, ValueError, "The mean has shape"),
        ((0.0, 1.0), 1.0, ValueError, "The mean has shape"),
        ((ONES, np.ones((5, 3, 3))), ONES, ValueError, "covariance"),
        ((ONES[:, 0], np.ones((5, 1, 1))), ONES[:, 0], ValueError, "covariance"),
        ((ONES, -ONES), ONES, ValueError, "negative stddev"),
        (MEMBERS.astype(str), ONES, TypeError, "real numbers"),
        (MEMBERS, ONES * 1j, TypeError, "real numbers"),
        (xr.DataArray(MEMBERS), ONES, TypeError, r"X\.varscale"),
    ],
)
def test_a_mistake_is_named_and_keeps_the_earlier_fit(X, y, error, message):
    fitted = VarianceScaling().fit(([0], [1]), [2])
    with pytest.raises(error, match=message):
        fitted.fit(X, y)
    assert fitted.theta_.tolist() == [2]


def test_transform_checks_its_input():
    three, one = (VarianceScaling().fit(MEMBERS[..., :d], ONES[:, :d]) for d in (3, 1))
    for fitted, X in ((three, MEMBERS[..., 0]), (one, MEMBERS)):
        with pytest.raises(ValueError, match="but θ has shape"):
            fitted.transform(X)
    with pytest.raises(ValueError, match="negative stddev"):
        three.transform((ONES, -ONES))
    assert three.transform(MEMBERS[:, :0]).shape == (0, 3)


def test_three_members_are_fitted_with_a_warning(stock):
    with pytest.warns(UserWarning, match="3 members.*ratio"):
        fitted = VarianceScaling().fit(MEMBERS[:3], ONES)
    assert_allclose(fitted.theta_, stock.fit(MEMBERS[:3], ONES)._weight[0])
