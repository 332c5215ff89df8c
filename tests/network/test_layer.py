import copy

import numpy as np
import pytest
import torch
import xarray as xr
from numpy.testing import assert_allclose

from tests.network.archives import archive, fit
from xvarscale import VarianceScaling


def call(layer, data, forecast=None, **more):
    forecast = torch.tensor(data.x.values) if forecast is None else forecast
    return layer(forecast, time=data.time, **more)


def assert_equals_transform(model, data, forecast=None, **more):
    found = call(model.to_torch(), data, forecast, **more)
    expected = list(data.varscale.transform(model).values())[:2]
    assert_allclose(torch.stack(found).detach(), expected, rtol=1e-7, atol=1e-9)
    return found


def with_gaps(data):
    """A member and a whole case are missing, a case has no spread, and a predictor has a gap."""
    data = data.copy(deep=True)
    data.x[0, 0, 0] = data.x[:, 1, 0] = data.cloud[3, 0] = np.nan
    data.x[:, 2, 0] = 0
    return data


@pytest.mark.parametrize(
    ("kind", "options"),
    [
        ("bent", {}),
        ("bent", {"method": "nll", "groupby": "time.month"}),
        ("bent", {"method": "ratio", "feature": []}),
        ("rain", {"method": "auto", "bounds": (0, None)}),
        ("bent", {"method": "emos", "distribution": "normal", "power": 1, "harmonics": 0}),
        ("bent", {"method": "emos", "distribution": "skewed", "harmonics": 2}),
        ("bent", {"method": "emos", "distribution": "normal", "bounds": (-20, 20)}),
        ("rain", {"method": "emos", "distribution": "logistic", "power": 0.5, "bounds": (0, None)}),
        ("flow", {"method": "emos", "distribution": "normal", "power": 0, "bounds": (0, None)}),
    ],
)
def test_it_equals_transform_and_has_finite_gradients(kind, options):
    past = archive(kind)
    past.obs[:, -1] = np.nan  # an untrained cell
    model = past.varscale.fit("obs", **options)
    data = with_gaps(archive(kind, 20, members=21, seed=1))
    members = torch.tensor(data.x.values, requires_grad=True)
    sum(x.nansum() for x in assert_equals_transform(model, data, members)).backward()
    assert members.grad.isfinite().all()
    assert members.grad.any()


@pytest.mark.parametrize("kind", ["bent", "rain"])
def test_a_network_has_the_right_gradients(kind, request):
    model, data = request.getfixturevalue(kind), with_gaps(archive(kind, 20, seed=1))
    members = torch.tensor(data.x.values, requires_grad=True)
    sum(
        x.nansum() for x in assert_equals_transform(model, data, members, cloud=data.cloud)
    ).backward()
    assert members.grad.isfinite().all()

    data, layer = archive(kind, 2, seed=2), model.to_torch()
    inputs = [torch.tensor(x.values, requires_grad=True) for x in (data.x + 0.1, data.cloud)]
    assert torch.autograd.gradcheck(
        lambda x, cloud: call(layer, data, x, cloud=cloud), inputs, fast_mode=True, rtol=1e-3
    )


def test_a_pair_is_not_converted_to_a_size():
    model, data = archive().varscale.fit("obs", method="emos"), archive(times=9, seed=1)
    given = xr.Dataset({"x_mean": data.x.mean("member"), "x_stddev": data.x.std("member")})
    assert_equals_transform(model, given, tuple(torch.tensor(x.values) for x in given.values()))


def test_other_ensembles_heights_leads_and_a_deterministic_forecast():
    data = (
        archive().rename(station="step").assign_coords(step=np.arange(6) * np.timedelta64(20, "D"))
    )
    data = data.assign(other=data.x[1:].rename(member="run"), x=data.x[0])
    data = data.assign_coords(height=("step", np.arange(6.0)))
    model = fit(data, "emos", variables="x", predictors=["other", "height"], harmonics=1)
    assert_equals_transform(model, data, other=torch.tensor(data.other.values))


def test_a_cross_fit_uses_the_fold_of_each_start():
    data = archive(times=40)
    assert_equals_transform(data.isel(time=slice(30)).varscale.cross_fit("obs", folds=3), data)


def test_what_is_missing_is_asked_for(bent):
    data, layer = archive(times=4), bent.to_torch()
    members = torch.tensor(data.x.values)
    with pytest.raises(ValueError, match=r"layer\(x, cloud=values\)"):
        layer(members, time=data.time)
    with pytest.raises(ValueError, match="time=starts"):
        layer(members, cloud=data.cloud)
    with pytest.raises(ValueError, match="time=starts"):
        archive().varscale.fit("obs", groupby="time.month").to_torch()(members)
    with pytest.raises(ValueError, match="does not broadcast"):
        call(layer, data, cloud=torch.ones(4))
    with pytest.raises(ValueError, match="'station': 6"):
        call(layer, data, members[..., :5], cloud=0.0)
    with pytest.raises(ValueError, match="negative"):
        call(layer, data, (members[0], -members[0].abs()), cloud=0.0)
    assert call(layer, data, cloud=float("nan"))[1].isfinite().all()


def test_it_moves_and_keeps_the_dtype_of_its_input(rain):
    data, layer = archive("rain", 4), rain.to_torch()
    expected = torch.stack(call(layer, data, cloud=data.cloud))
    single = copy.deepcopy(layer).to(torch.float32)
    found = torch.stack(call(single, data, torch.tensor(data.x.values).float(), cloud=data.cloud))
    assert found.dtype == torch.float32
    assert_allclose(found, expected, rtol=1e-3, atol=1e-4)
    assert not list(layer.parameters())
    assert {buffer.device.type for buffer in layer.to("meta").buffers()} == {"meta"}


@pytest.mark.parametrize("form", ["members", "pair"])
def test_the_estimator_keeps_a_gradient(form):
    data = archive(times=30)
    estimator = VarianceScaling().fit(data.x.values, data.obs.values)
    members = torch.tensor(data.x.values[:, :2], requires_grad=True)

    def stddev(x):
        return estimator.transform(x if form == "members" else (x[0], x[1].abs()))

    assert_allclose(stddev(members).detach(), stddev(members.detach()))
    assert torch.autograd.gradcheck(stddev, members, fast_mode=True)
    assert_allclose(
        estimator.to_model().to_torch()(members)[1].detach(), estimator.transform(members.detach())
    )
