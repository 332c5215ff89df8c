"""Units, weights, groups, gaps and dim order."""

import numpy as np
import pytest
import xarray as xr

from tests.emos.simulate import NAMES, Archive, assert_same, fit, predict, simulate
from xvarscale.methods.emos import layout


@pytest.mark.parametrize(("scale", "offset"), [(1e-9, 0), (1e9, 0), (1.8, 1e5), (-1, 3)])
@pytest.mark.parametrize(("times", "cells"), [(1, 30), (2, 30), (3, 1), (60, 1), (60, 30)])
@pytest.mark.parametrize("kind", ["stations", "rain"])
def test_units_do_not_matter(kind, times, cells, scale, offset):
    archive = simulate(kind, times + 5, cells)
    converted = Archive(
        archive.mean * scale + offset,
        archive.variance * scale**2,
        archive.observed * scale + offset,
    )
    fitted, refitted = (fit(each.at(np.s_[:times])) for each in (archive, converted))
    for prefix in ("", "pooled_"):
        mean, stddev = predict(refitted, converted, prefix)
        found = (mean - offset) / scale, stddev / abs(scale)
        np.testing.assert_allclose(found, predict(fitted, archive, prefix), rtol=1e-5, atol=1e-5)


@pytest.mark.parametrize("gap", [np.nan, np.inf, -np.inf, 9.969209968386869e36])
@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_missing_observations_are_left_out(gap, dtype):
    archive = Archive(*(field.astype(dtype) for field in simulate("stations", 30, 8)))
    expected = fit(archive.at(np.s_[:20]))
    archive.observed[20:] = gap
    assert_same(fit(archive), expected)


@pytest.mark.parametrize("nothing", [0, np.nan])
@pytest.mark.parametrize("unit", [1e-12, 1, 1e12])
def test_only_relative_weights_matter(nothing, unit):
    archive = simulate("stations", 30, 8)
    expected = fit(archive.at(np.s_[:20]))
    archive.observed[20:] += 1000
    weight = xr.Variable("time", np.where(np.arange(30) < 20, unit, nothing))
    assert_same(fit(archive, weight), expected)


def test_heavier_cases_prevail():
    archive = simulate("perfect", 400, 20)
    odd = np.arange(400) % 2
    archive.observed[:] += np.where(odd, 3, -3)[:, None]
    fitted = fit(archive, xr.Variable("time", 1 + 99 * odd))
    np.testing.assert_allclose(fitted["intercept"], 3, atol=0.2)


def test_a_cell_without_cases_is_nan_and_changes_no_other():
    archive = simulate("stations", 30, 8)
    expected = fit(archive.at(np.s_[:, 1:]))
    archive.variance[:, 0] = np.nan
    fitted = fit(archive)
    assert all(np.isnan(fitted[name][0]) for name in NAMES)
    assert_same(fitted | {name: fitted[name][1:] for name in NAMES}, expected)


def test_no_cases_at_all_give_nan():
    fitted = fit(simulate("perfect", 5, 3), xr.Variable("cell", np.zeros(3)))
    assert all(np.isnan(values).all() for values in fitted.values())


def test_scattered_gaps_give_finite_parameters():
    archive = simulate("rain", 6, 300)
    archive.observed[np.random.default_rng(0).random((6, 300)) < 0.7] = np.nan
    fitted = fit(archive)
    for name in NAMES:
        np.testing.assert_array_equal(
            np.isfinite(fitted[name]), np.isfinite(archive.observed).any(0)
        )


def test_each_group_equals_a_fit_on_its_cases():
    archive = simulate("stations", 40, 8)
    time = np.arange(40)
    membership = np.stack([time < 25, time > 10, time == 3, time < 0])
    grouped = fit(archive, membership=membership)
    for group, members in enumerate(membership):
        alone = fit(archive, xr.Variable("time", members.astype(float)))
        assert_same({n: grouped[n][group] for n in NAMES}, {n: alone[n] for n in NAMES})
    assert grouped["pooled_floor"] == fit(archive)["pooled_floor"]


def test_dim_order_does_not_matter_when_cells_are_sampled(monkeypatch):
    monkeypatch.setattr(layout, "TUNING_CASES", 100)
    archive = Archive(*(field.reshape(10, 2, 9, 7) for field in simulate("stations", 20, 63)))
    expected = fit(archive, dims=("time", "lead", "y", "x"), sample=("time", "lead"))
    turned = Archive(*(field.T for field in archive))
    found = fit(turned, dims=("x", "y", "lead", "time"), sample=("lead", "time"))
    assert_same({name: values.T for name, values in found.items()}, expected, tolerance=0)


def test_a_huge_cell_is_sampled_across_its_dims(monkeypatch):
    monkeypatch.setattr(layout, "MOST_CASES", 5000)
    archive = simulate("perfect", 5000, 4)
    archive.observed[:] += [0, 1, 1, 2]
    fitted = fit(archive, dims=("time", "x"), sample=("time", "x"))
    assert fitted["intercept"].shape == ()
    assert fitted["intercept"] == pytest.approx(1, abs=0.1)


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
