"""The statistics in plain NumPy, written for reading, as the answer that the kernels must give."""

import warnings

import numpy as np
import xarray as xr
from hypothesis import strategies as st


def case_moments(forecast, member="member"):
    """The mean, variance, member count and zero-spread flag of each case."""
    epsilon = np.finfo(forecast.dtype if forecast.dtype.kind == "f" else float).eps
    values = forecast.astype(float)
    values = values.where(np.isfinite(values))
    size = values.count(member)
    shift = values.fillna(-np.inf).max(member)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", RuntimeWarning)  # cases without members
        mean = (values - shift).mean(member) + shift
        variance = (values - shift).var(member).where(size > 1)
    return mean, variance, size, np.sqrt(variance) <= epsilon * abs(mean)


def theta_and_count(forecast, observed, sample, method="nll", weights=1.0, member="member"):
    mean, variance, size, zero_spread = case_moments(forecast, member)
    error = observed.astype(float) - mean
    weight = xr.ones_like(error) * weights
    used = np.isfinite(error) & (size > 1) & (weight > 0)
    if method == "nll":
        used &= ~zero_spread & ((size >= 4) | (forecast.sizes[member] < 4))
        top, bottom = weight * error**2 / variance.where(used), weight
    else:
        used &= (used & ~zero_spread).any(sample)
        top, bottom = weight * error**2, weight * variance
    theta = np.sqrt(top.where(used).sum(sample) / bottom.where(used).sum(sample, min_count=1))
    return theta, used.sum(sample)


def converted(theta, trained, size, lost_degrees):
    """θ at another ensemble size."""
    scatter = np.maximum(theta**2 * (trained - lost_degrees) / trained - 1 / trained, 0)
    new = np.sqrt((scatter + 1 / size) * size / (size - lost_degrees))
    return xr.where(size == trained, theta, new)


def assert_close(actual, expected, rtol=1e-9, atol=0):
    """Equal values on equal dims, whatever their order and labels."""
    assert set(actual.dims) == set(expected.dims)
    np.testing.assert_allclose(actual, expected.transpose(*actual.dims), rtol=rtol, atol=atol)


def simulate(cases, members, scatter, *, seed=0, skewed=False):
    """Forecasts whose truth has `scatter` times the members' variance; 1 is a perfect ensemble."""
    rng = np.random.default_rng(seed)

    def noise(*shape):
        return (rng.gamma(2, size=shape) - 2) / np.sqrt(2) if skewed else rng.normal(size=shape)

    centre, spread = rng.normal(10, 3, cases), rng.uniform(0.5, 1.5, cases)
    forecast = centre[:, None] + spread[:, None] * noise(cases, members)
    observed = centre + spread * np.sqrt(scatter) * noise(cases)
    return xr.Dataset({"x": (("sample", "member"), forecast), "obs": ("sample", observed)})


@st.composite
def ensembles(draw, min_members=4):
    """Forecasts `x` and `obs` in any dim order and memory layout, with gaps and zero spread."""
    rng = np.random.default_rng(draw(st.integers(0, 2**32 - 1)))
    sizes = {
        "time": draw(st.integers(2, 9)),
        "member": draw(st.sampled_from([min_members, 5, 9, 10, 19])),
        "row": draw(st.integers(1, 4)),
        "column": draw(st.sampled_from([1, 3, 17, 700, 2100])),
    }
    members = xr.DataArray(rng.normal(280, 2, list(sizes.values())), dims=list(sizes))
    first = members.isel(member=0)
    observed = first + rng.normal(0, 3, first.shape)
    pristine = (observed.time == 0) & (observed.row == 0) & (observed.column == 0)

    def sometimes(like):
        chosen = like.copy(data=rng.random(like.shape) < draw(st.sampled_from([0, 0.02, 0.4])))
        return chosen & ~pristine

    members = members.where(~sometimes(first), first).where(~sometimes(members))
    observed = observed.where(~sometimes(observed), draw(st.sampled_from([np.nan, np.inf])))
    dtype = draw(st.sampled_from(["f4", "f8"]))

    def laid_out(array):
        array = array.transpose(*draw(st.permutations(array.dims)))
        array = array.copy(data=np.ascontiguousarray(array, dtype))
        if draw(st.booleans()):  # a view with gaps that runs backwards
            axis = draw(st.integers(0, array.ndim - 1))
            doubled = np.flip(array.values, axis).repeat(2, axis)
            array = array.copy(data=doubled[(slice(None),) * axis + (slice(None, None, -2),)])
        return array.transpose(*draw(st.permutations(array.dims)))

    labels = {dim: np.arange(sizes[dim]) for dim in ("row", "column")}
    labels["time"] = xr.date_range("2020-01-01", periods=sizes["time"], freq="20D")
    return xr.Dataset({"x": laid_out(members), "obs": laid_out(observed)}, labels)


@st.composite
def chunked(draw, ds):
    """`ds` with each variable in memory or in chunks of its own."""

    def some_chunks(array):
        if draw(st.integers(0, 3)) == 0:
            return array
        sizes = array.sizes.items()
        return array.chunk({dim: draw(st.integers(-(-n // 3), n)) for dim, n in sizes})

    return ds.assign({name: some_chunks(array) for name, array in ds.items()})
