import pytest
import torch
import xarray as xr
from numpy.testing import assert_allclose

from tests.network.archives import archive, crps, fit
from xvarscale import VarianceScaling

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")


def test_a_network_trains_on_a_gpu_repeatably(bent):
    torch.cuda.reset_peak_memory_stats()
    model, new = fit(archive(), device="cuda"), archive(seed=1)
    assert torch.cuda.max_memory_allocated() > 2**20
    assert_allclose(crps(new, model), crps(new, bent), rtol=0.03)
    xr.testing.assert_identical(fit(archive(), device="cuda").parameters, model.parameters)


@pytest.mark.parametrize("method", ["nll", "emos", "network"])
@pytest.mark.parametrize("kind", ["bent", "rain"])
def test_a_layer_gives_the_same_values_and_gradients(kind, method):
    options = {"predictors": None} if method == "nll" else {}
    bounds = (0 if kind == "rain" else None, None)
    layer = fit(archive(kind), method, bounds=bounds, **options).to_torch()
    data, results = archive(kind, 9, members=12, seed=1), []
    for device in "cpu", "cuda":
        members = torch.tensor(data.x.values, device=device, requires_grad=True)
        given = {} if options else {"cloud": torch.tensor(data.cloud.values, device=device)}
        mean, stddev = layer.to(device)(members, time=data.time, **given)
        (mean + stddev).sum().backward()
        assert {x.device.type for x in (mean, stddev, *layer.buffers())} == {device}
        results.append(torch.cat([mean[None], stddev[None], members.grad]).detach().cpu())
    assert_allclose(*results, rtol=1e-5, atol=1e-7)


def test_the_estimator_keeps_the_device_and_the_gradient():
    data = archive(times=30)
    members = torch.tensor(data.x.values, device="cuda", requires_grad=True)
    stddev = VarianceScaling().fit_transform(members, data.obs.values)
    stddev.sum().backward()
    assert stddev.is_cuda
    assert members.grad.any()
    expected = VarianceScaling().fit_transform(data.x.values, data.obs.values)
    assert_allclose(stddev.detach().cpu(), expected)
