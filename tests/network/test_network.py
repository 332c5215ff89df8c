import subprocess
import sys

import dask
import numpy as np
import pytest
import torch
import xarray as xr
from numpy.testing import assert_allclose

import xvarscale
from tests.network.archives import archive, crps, fit
from xvarscale.cli import run


def moments(data, model, **options):
    result = data.varscale.transform(model, **options)
    return np.stack([result.x_mean, result.x_stddev])


def test_it_learns_what_no_linear_term_can(bent):
    new = archive(seed=1)
    assert crps(new, bent) < 0.8 * crps(new, fit(archive(), "emos"))
    assert "below the linear model's" in repr(bent)


@pytest.mark.parametrize("times", [5, 15, 60])
def test_it_does_no_harm_where_there_is_nothing_to_learn(times):
    past, new = archive("perfect", times), archive("perfect", seed=1)
    assert crps(new, fit(past)) < 1.02 * crps(new, fit(past, "emos"))


def test_the_seed_alone_decides(bent):
    data, state = archive(), torch.get_rng_state()
    lazy = data.transpose("station", "time", "member").chunk(time=70, station=4)
    with torch.inference_mode():
        both = fit(lazy, device=torch.device("cpu")), fit(lazy, seed=1)
        again, other = dask.compute(*both, scheduler="synchronous")
    assert_allclose(moments(data, again), moments(data, bent), rtol=1e-7, atol=1e-9)
    assert abs(moments(data, other) - moments(data, bent)).max() > 1e-3
    assert torch.equal(state, torch.get_rng_state())


def test_a_cluster_gives_the_same_model(bent, client):
    model = fit(archive().chunk(time=70, station=4)).compute(scheduler=client)
    assert_allclose(moments(archive(), model), moments(archive(), bent), rtol=1e-7, atol=1e-9)


def test_a_large_archive_is_sampled_alike_in_any_chunks(monkeypatch):
    monkeypatch.setattr("xvarscale.methods.network.sampling.MOST_CASES", 900)
    data = archive(times=100, stations=30).coarsen(station=5).construct(station=("y", "site"))
    data = data.drop_vars("station").assign_coords(y=range(6), site=range(5))
    data["obs"] = data.obs.where(data.cloud < 2)
    model, other = fit(data), fit(data.transpose("site", ...).chunk(y=4, time=30)).compute()
    assert model.parameters.network_weight > 0
    assert_allclose(moments(data, other), moments(data, model), rtol=1e-7, atol=1e-9)


@pytest.mark.parametrize("kind", ["bent", "rain"])
def test_products_and_scores_describe_one_distribution(kind, request):
    model, data = request.getfixturevalue(kind), archive(kind, 12, seed=1)
    levels = (np.arange(4000) + 0.5) / 4000
    (quantiles,) = data.varscale.quantile(levels, model).values()
    (chance,) = data.varscale.exceedance(1.0, model).values()
    assert (quantiles.diff("quantile") >= 0).all()
    assert_allclose(chance.squeeze(), (quantiles > 1).mean("quantile"), atol=1e-3)
    sampled = quantiles.mean("quantile"), quantiles.std("quantile")
    assert_allclose(moments(data, model), sampled, rtol=0.05, atol=0.03)
    members = data.varscale.rescale(model).x.transpose("member", ...)
    by_rank = np.arange(0.5, 8) / 8 if kind == "rain" else np.arange(1, 9) / 9
    (expected,) = data.varscale.quantile(by_rank, model).values()
    assert_allclose(np.sort(members, 0), expected.transpose("quantile", ...), atol=1e-9)
    scores = data.varscale.verify("obs", model).sel(forecast="calibrated")
    assert_allclose(scores.crps.mean(), crps(data, model), rtol=0.01)


def test_the_likelihood_is_that_of_the_probabilities(bent):
    data = archive(times=12, seed=1)
    data["obs"] = data.varscale.transform(bent).x_mean + np.sin(9 * data.cloud)
    above, below = (data.varscale.exceedance(data.obs + x, bent) for x in (1e-5, -1e-5))
    (density,) = ((below - above) / 2e-5).values()
    scores = data.varscale.verify("obs", bent).sel(forecast="calibrated")
    assert_allclose(scores.nll.mean(), -np.log(density).mean(), rtol=1e-4)


def test_a_shape_that_was_asked_for_is_kept():
    data = archive()
    model = fit(data, distribution="normal")
    (quantiles,) = data.varscale.quantile([0.1, 0.9], model).values()
    assert model.parameters.network_weight > 0
    assert_allclose(quantiles.mean("quantile"), moments(data, model)[0], atol=1e-9)


def test_the_plain_form_can_be_corrected():
    past, new = archive(), archive(seed=1)
    past, new = (x.assign(obs=x.obs + 3 * np.sin(x.x.mean("member"))) for x in (past, new))
    plain = {"distribution": "normal", "power": 1, "harmonics": 0, "predictors": None}
    assert crps(new, fit(past, **plain)) < 0.9 * crps(new, fit(past, "emos", **plain))


def test_gaps_and_unknown_stations_get_a_forecast(bent):
    data = archive(seed=1)
    linear = fit(archive(), "emos")
    cloudless = data.assign(cloud=np.nan)
    assert_allclose(moments(cloudless, bent), moments(cloudless, linear), atol=1e-6)
    moved = data.assign_coords(station=data.station + 1)
    found, expected = (moments(moved, x, fallback="pooled") for x in (bent, linear))
    assert_allclose(found[..., -1], expected[..., -1])
    assert np.isfinite(found).all()


def test_a_deterministic_forecast_in_groups():
    past, new = (archive(seed=k).isel(member=0, drop=True) for k in (0, 1))
    options = {"variables": "x", "groupby": "time.season"}
    assert crps(new, fit(past, **options)) < 0.95 * crps(new, fit(past, "emos", **options))


def test_it_needs_the_dates_that_it_was_trained_with(bent):
    with pytest.raises(ValueError, match="depends on the date"):
        archive().drop_vars("time").varscale.transform(bent)


@pytest.mark.parametrize("where", ["model.nc", "model.pt", "attached"])
def test_it_is_saved_whole(rain, where, tmp_path):
    data, path = archive("rain", 10), tmp_path / where
    if where == "attached":
        data.to_netcdf(path)
    (rain.attach_to if where == "attached" else rain.save)(path)
    xr.testing.assert_identical(xvarscale.load(path).parameters, rain.parameters)
    assert_allclose(moments(data, xvarscale.load(path)), moments(data, rain), rtol=0)


def test_applying_it_does_not_import_torch(bent, tmp_path):
    bent.save(tmp_path / "model.nc")
    archive(times=3).to_netcdf(tmp_path / "new.nc")
    script = (
        "import sys, xarray, xvarscale; folder = sys.argv[1]\n"
        "model = xvarscale.load(f'{folder}/model.nc')\n"
        "xarray.load_dataset(f'{folder}/new.nc').varscale.transform(model)\n"
        "assert 'torch' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", script, tmp_path], check=True)


def test_the_command_takes_a_seed_and_is_silent_in_a_pipe(tmp_path, capfd):
    (data := archive(times=80)).to_netcdf(tmp_path / "past.nc")
    expected = fit(data, seed=3)
    assert capfd.readouterr() == ("", "")
    options = "--target obs --method network --predictors cloud --seed 3 --device cpu"
    run(["fit", str(tmp_path / "past.nc"), "-o", str(tmp_path / "model.nc"), *options.split()])
    found = xvarscale.load(tmp_path / "model.nc")
    assert_allclose(moments(data, found), moments(data, expected), rtol=1e-7, atol=1e-9)


def test_cross_validation_agrees_with_a_cross_fit():
    data, options = archive(), {"predictors": ["cloud"], "folds": 2}
    scores = data.varscale.cross_validate("obs", methods=["emos", "network"], **options)
    linear, network = scores.crps.mean("station").sel(forecast=["emos", "network"])
    held_out = data.varscale.cross_fit("obs", method="network", **options)
    assert network < 0.95 * linear
    assert_allclose(crps(data, held_out), network, rtol=0.01)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"seed": -1}, "seed must be"),
        ({"seed": 0.5}, "seed must be"),
        ({"device": "abacus"}, "device='cpu'"),
        ({"device": "cuda:99"}, "device='cpu'"),
        ({"method": "emos", "seed": 1}, r"is for the methods \['network'\]"),
    ],
)
def test_bad_options_are_refused_at_once(options, message):
    with pytest.raises(ValueError, match=message):
        fit(archive(times=20).chunk(), **options)
