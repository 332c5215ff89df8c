"""Units, weights, groups, gaps and dim order."""

import numpy as np
import pytest
import xarray as xr

from tests.emos.simulate import (
    NAMES,
    PLAIN,
    Archive,
    as_dataset,
    assert_same,
    fit,
    predict,
    simulate,
)
from xvarscale.methods.emos import layout


@pytest.mark.parametrize(("scale", "offset"), [(1e-9, 0), (-1.8, 1e5)])
@pytest.mark.parametrize(("times", "cells"), [(1, 30), (3, 1), (60, 8)])
@pytest.mark.parametrize("kind", ["stations", "rain"])
def test_units_do_not_matter(kind, times, cells, scale, offset):
    archive = simulate(kind, times + 5, cells)
    mean, variance, observed = archive
    converted = Archive(mean * scale + offset, variance * scale**2, observed * scale + offset)
    options = PLAIN if offset and kind == "rain" else {}  # a power has its origin at 0
    model, other = (fit(each.at(np.s_[:times]), **options) for each in (archive, converted))
    mean, stddev = predict(other, converted)
    found = (mean - offset) / scale, stddev / abs(scale)
    np.testing.assert_allclose(found, predict(model, archive), rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("gap", [np.nan, np.inf, -np.inf, 9.969209968386869e36])
@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_missing_observations_are_left_out(gap, dtype):
    archive = Archive(*(field.astype(dtype) for field in simulate("stations", 30, 8)))
    expected = fit(archive.at(np.s_[:20]))
    archive.observed[20:] = gap
    assert_same(fit(archive), expected)


@pytest.mark.parametrize("nothing", [0, np.nan])
@pytest.mark.parametrize("unit", [1e-12, 1e12])
def test_only_relative_weights_matter(nothing, unit):
    archive = simulate("stations", 30, 8)
    expected = fit(archive.at(np.s_[:20]))
    archive.observed[20:] += 1000
    weights = xr.DataArray(np.where(np.arange(30) < 20, unit, nothing), dims="time")
    assert_same(fit(archive, weights=weights), expected)


def test_heavier_cases_prevail():
    archive = simulate("perfect", 400, 20)
    odd = np.arange(400) % 2
    archive.observed[:] += np.where(odd, 3, -3)[:, None]
    model = fit(archive, weights=xr.DataArray(1 + 99 * odd, dims="time"), **PLAIN)
    np.testing.assert_allclose(model.parameters.intercept, 3, atol=0.2)


def test_a_cell_without_cases_is_nan_and_changes_no_other():
    archive = simulate("stations", 30, 8)
    expected = fit(archive.at(np.s_[:, 1:]))
    archive.variance[:, 0] = np.nan
    model = fit(archive)
    assert all(np.isnan(model.parameters[name][0]) for name in NAMES)
    assert_same(model, expected, cells={"cell": slice(1, None)})


def test_no_cases_at_all_are_refused():
    with pytest.raises(ValueError, match="no usable case"):
        fit(simulate("perfect", 5, 3), weights=xr.DataArray(np.zeros(3), dims="cell"))


@pytest.mark.parametrize("bounds", [(None, None), (0, None)])
def test_scattered_gaps_give_finite_parameters(bounds):
    archive = simulate("rain", 6, 300)
    archive.observed[np.random.default_rng(0).random((6, 300)) < 0.7] = np.nan
    fitted, is_seen = fit(archive, bounds=bounds).parameters, np.isfinite(archive.observed).any(0)
    for name in NAMES:
        np.testing.assert_array_equal(np.isfinite(fitted[name]), is_seen)


def test_each_group_equals_a_fit_on_its_cases():
    archive = simulate("stations", 40, 8)
    kind = np.where(np.arange(40) == 3, 2, np.arange(40) > 24)
    data = as_dataset(archive).assign_coords(kind=("time", kind))
    roles = {"mean": "x_mean", "variance": "x_variance", "sample": "time"}
    grouped = data.varscale.fit("obs", method="emos", groupby="kind", **roles, **PLAIN).parameters
    for group in range(3):
        alone = fit(archive.at(kind == group), **PLAIN).parameters
        for name in NAMES:
            np.testing.assert_allclose(grouped[name][group], alone[name], atol=0.01)


def test_dim_order_does_not_matter_when_cells_are_sampled(monkeypatch):
    monkeypatch.setattr(layout, "SAMPLE_CASES", 100)
    archive = Archive(*(field.reshape(10, 2, 9, 7) for field in simulate("stations", 20, 63)))
    expected = fit(archive, ("time", "trial", "y", "x"), sample=["time", "trial"])
    turned = Archive(*(field.T for field in archive))
    assert_same(fit(turned, ("x", "y", "trial", "time"), sample=["time", "trial"]), expected, 0)


def test_a_huge_cell_is_sampled_across_its_dims(monkeypatch):
    monkeypatch.setattr(layout, "MOST_VALUES", 20_000)
    archive = simulate("perfect", 5000, 4)
    archive.observed[:] += [0, 1, 1, 2]
    intercept = fit(archive, sample=["time", "cell"], **PLAIN).parameters.intercept
    assert intercept.shape == ()
    assert intercept == pytest.approx(1, abs=0.1)


@pytest.mark.parametrize("dtype", ["f2", "i2", "u1"])
def test_narrow_observations_fit_as_their_values_do(dtype):
    archive = simulate("wind", 20, 4)
    observed = archive.observed.astype(dtype)
    expected = fit(archive._replace(observed=observed.astype(float)))
    assert_same(fit(archive._replace(observed=observed)), expected, tolerance=0)


def test_inputs_are_unchanged():
    archive = simulate("rain", 10, 4)
    for field in archive:
        field.flags.writeable = False
    assert_same(fit(archive), fit(simulate("rain", 10, 4)), tolerance=0)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"distribution": "gamma"}, "distribution must be one of .*'logistic'"),
        ({"power": 2}, "power must be"),
        ({"power": "sqrt"}, "power must be"),
        ({"harmonics": -1}, "harmonics must be"),
        ({"harmonics": 1.5}, "harmonics must be"),
        ({"harmonics": 2}, "has no dates"),
        ({"power": 0}, r"logarithm.*bounds=\(0, None\)"),
    ],
)
def test_wrong_options_are_refused(options, message):
    with pytest.raises(ValueError, match=message):
        fit(simulate("perfect", 20, 3), **options)
