"""Masked arrays, pandas objects and tensors."""

import numpy as np
import pandas as pd
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal

from xvarscale import VarianceScaling
from xvarscale.estimator import arrays


def test_masked_values_are_missing(ensemble):
    X, y = ensemble()
    X[:2, 0], X[:, 1], y[2] = np.nan, np.nan, np.nan
    masked = [np.ma.array(np.nan_to_num(a, nan=-999), mask=np.isnan(a)) for a in (X, y)]
    found, expected = (VarianceScaling().fit_transform(*pair) for pair in (masked, (X, y)))
    assert_array_equal(found.filled(np.nan), expected)
    assert found.mask.sum() == 3


@pytest.fixture
def frames(ensemble):
    X, y = ensemble()
    labels = {"index": pd.date_range("2020", periods=40), "columns": list("abc")}
    return [pd.DataFrame(values, **labels) for values in (X.mean(0), X.std(0), y)]


def test_pandas_gives_netcals_array(stock, frames):
    mean, stddev, y = frames
    expected = stock.fit_transform((mean.values, stddev.values), y.values)
    found = VarianceScaling().fit_transform((mean, stddev), y)
    assert type(found) is np.ndarray
    assert_allclose(found, expected)
    assert_allclose(VarianceScaling().fit_transform((mean.a, stddev.a), y.a), expected[:, :1])


def test_nullable_columns_have_gaps(frames):
    mean, stddev, y = frames
    y.iloc[0] = np.nan
    thetas = [VarianceScaling().fit((mean, stddev), v).theta_ for v in (y, y.astype("Float64"))]
    assert_array_equal(*thetas)


def test_pandas_output_keeps_the_labels(frames):
    mean, stddev, y = frames
    fitted = VarianceScaling().set_output(transform="pandas")
    found = fitted.fit_transform((mean, stddev), y)
    pd.testing.assert_frame_equal(found, stddev * fitted.theta_)
    assert fitted.feature_names_in_.tolist() == ["a", "b", "c"]


def test_a_frame_of_members_has_its_samples_in_the_columns(ensemble):
    X, y = ensemble(8, 5)
    fitted = VarianceScaling().set_output(transform="pandas")
    found = fitted.fit_transform(pd.DataFrame(X, columns=list("vwxyz")), y)
    assert (list(found.index), list(found.columns)) == (list("vwxyz"), ["x0"])


def test_labels_in_another_order_are_refused(frames):
    mean, stddev, y = frames
    fitted = VarianceScaling().fit((mean, stddev), y)
    with pytest.raises(ValueError, match=r"rows of y.*another order"):
        fitted.fit((mean, stddev), y[::-1])
    with pytest.raises(ValueError, match=r"columns of X.*another order"):
        fitted.transform((mean[list("cab")], stddev[list("cab")]))


@pytest.fixture(params=["host", "as if on a device", "cuda"])
def device(request, monkeypatch):
    if request.param == "cuda" and not torch.cuda.is_available():
        pytest.skip("no GPU")
    if request.param == "as if on a device":
        monkeypatch.setattr(arrays, "HOST_DEVICES", ())
        monkeypatch.setattr(arrays, "VALUES_PER_BLOCK", 100)
    return "cuda" if request.param == "cuda" else "cpu"


@pytest.mark.parametrize("form", ["members", "pair"])
@pytest.mark.parametrize(
    "dtype", [torch.float64, torch.float32, torch.float16, torch.bfloat16, torch.int32], ids=str
)
def test_tensors_come_back_as_tensors(stock, ensemble, device, dtype, form):
    X, y = (torch.tensor(50 * a).to(device, dtype) for a in ensemble())
    X = X.requires_grad_(dtype.is_floating_point) if form == "members" else (X[0], X[1].abs() + 9)

    def plain(tensor):
        return tensor.double().numpy(force=True)

    copies = plain(X) if form == "members" else tuple(map(plain, X))
    found = VarianceScaling().fit_transform(X, y)
    assert found.device == y.device
    assert found.dtype == (dtype if dtype.is_floating_point else torch.float64)
    rtol = max(1e-9, torch.finfo(found.dtype).eps)
    assert_allclose(plain(found), stock.fit_transform(copies, plain(y)), rtol=rtol)


def test_tensors_follow_the_rules_for_gaps(ensemble, device):
    X, y = ((101325 + a).astype("f4") for a in ensemble())
    X[:, 0], X[:7, 1], X[:5, 2], X[0, 3], X[1, 4] = np.nan, np.nan, np.inf, -np.inf, 9.96921e36
    X[:, 5] = X[:, 6] = 101325
    X[0, 6] = np.nextafter(X[0, 6], 0)
    found = VarianceScaling().fit(torch.tensor(X, device=device), y)
    expected = VarianceScaling().fit(X, y)
    for name, values in expected.to_model().parameters.items():
        assert_allclose(found.to_model().parameters[name], values, rtol=1e-9)
    stddev = found.transform(torch.tensor(X, device=device)).cpu()
    assert_allclose(stddev, expected.transform(X), rtol=1e-6)


def test_only_moments_leave_a_device(monkeypatch):
    """The meta device holds no values, so any other attempt to read one fails."""
    copied = []

    def record_copy(tensor):
        copied.append(tuple(tensor.shape))
        return np.full(tensor.shape, 50.0)

    monkeypatch.setattr(arrays, "_on_host", record_copy)
    found = VarianceScaling().fit_transform(torch.empty(50, 7, 3, device="meta"), np.ones((7, 3)))
    assert (found.device.type, found.shape, found.dtype) == ("meta", (7, 3), torch.float32)
    assert set(copied) == {(7, 3)}
