"""`rescale`."""

import numpy as np
import pytest
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st

import xvarscale
from tests.oracle import assert_close, case_moments, chunked, ensembles, simulate


def stretch_factor(ds, model, **options):
    return (ds.varscale.rescale(model, **options).x.std("member") / ds.x.std("member")).mean()


@given(ensembles(), st.data())
def test_any_layout_and_chunking_equals_numpy(ds, data):
    model = ds.varscale.fit("obs", method="ratio", feature=["column"])
    mean, _, _, _ = case_moments(ds.x)
    expected = mean + model.theta.fillna(1) * (ds.x - mean)
    untouched = ds.copy(deep=True)
    for version in (ds, data.draw(chunked(ds))):
        result = version.varscale.rescale(model, match="stddev", convert=False).compute()
        assert (result.x.dims, result.x.dtype) == (ds.x.dims, ds.x.dtype)
        assert_close(result.x, expected, rtol=1e-6, atol=1e-4)
        xr.testing.assert_identical(result.obs, ds.obs)
    xr.testing.assert_identical(ds, untouched)


@pytest.mark.parametrize("skewed", [False, True])
@pytest.mark.parametrize("members", [5, 11, 51])
@pytest.mark.parametrize("method", ["nll", "ratio"])
def test_a_perfect_ensemble_is_left_alone(method, members, skewed):
    ds = simulate(100_000, members, 1, skewed=skewed)
    assert stretch_factor(ds, ds.varscale.fit("obs", method=method)) == pytest.approx(1, abs=0.015)


@pytest.mark.parametrize(("trained", "size"), [(11, 11), (51, 51), (11, 51)])
@pytest.mark.parametrize("method", ["nll", "ratio", "emos"])
def test_a_narrow_ensemble_gets_a_flat_rank_histogram(method, trained, size):
    # The tails that a few members call for are too heavy for many.
    shape = "normal" if method == "emos" and trained != size else None
    model = simulate(50_000, trained, 5).varscale.fit("obs", method=method, distribution=shape)
    new = simulate(100_000, size, 5, seed=1)
    ranks = (new.varscale.rescale(model).x < new.obs).sum("member")
    np.testing.assert_allclose(np.bincount(ranks) * (size + 1) / ranks.size, 1, atol=0.15)


@pytest.mark.parametrize("method", ["nll", "ratio", "emos"])
def test_members_can_match_the_calibrated_moments(method):
    model = simulate(500, 11, 4).varscale.fit("obs", method=method)
    new = simulate(50, 21, 4, seed=1).x
    members, moments = new.varscale.rescale(model, match="stddev"), new.varscale.transform(model)
    assert_close(members.mean("member"), moments.x_mean)
    assert_close(members.std("member"), moments.x_stddev)
    np.testing.assert_array_equal(members.argsort(), new.argsort())


def test_emos_members_get_the_finite_ensemble_share_of_the_variance():
    ds = simulate(500, 11, 4)
    model = ds.varscale.fit("obs", method="emos")
    variance = ds.varscale.transform(model).x_stddev ** 2
    assert_close(ds.varscale.rescale(model).x.var("member"), variance * 10 / 12)


def test_identical_members_move_to_the_calibrated_mean():
    ds = simulate(500, 11, 4)
    model = ds.assign(obs=ds.obs + 2).varscale.fit("obs", method="emos")
    flat = xr.full_like(ds.x[:1], 10)
    members = flat.varscale.rescale(model)
    assert_close(members, flat.varscale.transform(model).x_mean.broadcast_like(flat))
    assert members.mean() == pytest.approx(12, abs=0.3)


def test_integers_become_floats():
    ds = (simulate(500, 11, 9) * 100).astype("i2")
    model = ds.varscale.fit("obs")
    assert_close(ds.varscale.rescale(model).x, ds.astype(float).varscale.rescale(model).x)


def test_a_data_array_keeps_its_name_labels_and_attributes():
    ds = xvarscale.tutorial.ensemble(starts=10, lat=2, lon=2)
    result = ds.t2m.varscale.rescale(ds.t2m.varscale.fit(ds.obs))
    assert result.name == "t2m"
    assert result.attrs.items() >= ds.t2m.attrs.items()
    assert result.coords.identical(ds.t2m.coords)


def test_moments_have_no_members():
    ds = xr.Dataset({"mean": ("sample", [1.0]), "std": ("sample", [1.0]), "obs": ("sample", [3])})
    with pytest.raises(ValueError, match="transform"):
        ds.varscale.rescale(ds.varscale.fit("obs"))
