"""The fit finds the minimum CRPS when it can, and does no harm when it cannot."""

import numpy as np
import pytest
from scipy.optimize import minimize

from tests.emos.simulate import PLAIN, Archive, crps, fit, predict, simulate, skill


def test_each_cell_recovers_its_own_parameters_from_a_long_archive():
    rng = np.random.default_rng(1)
    true = {
        "intercept": np.array([0, 2, -1, 0.5]),
        "slope": np.array([1, 0.6, 1.3, 0.9]),
        "floor": np.array([0.2, 1, 3, 0.5]),
        "theta": np.array([1, 2, 0.7, 1.5]),
    }
    archive = Archive(3 * rng.normal(size=(20_000, 4)), rng.lognormal(size=(20_000, 4)), None)
    mean = true["intercept"] + true["slope"] * archive.mean
    stddev = np.sqrt(true["floor"] + true["theta"] ** 2 * archive.variance)
    fitted = fit(archive._replace(observed=rng.normal(mean, stddev)), **PLAIN).parameters
    for name, values in true.items():
        np.testing.assert_allclose(fitted[name], values, rtol=0.08, atol=0.05, err_msg=name)


@pytest.mark.parametrize("kind", ["stations", "heavy tails", "rain", "wind", "rivers"])
def test_a_long_archive_comes_close_to_scipys_minimum(kind):
    archive = simulate(kind, 2000, 4)
    found = crps(*predict(fit(archive, **PLAIN), archive), archive.observed).mean(0)

    def minimum(mean, variance, observed):
        def score(p):
            stddev = np.sqrt(p[2] ** 2 + p[3] ** 2 * variance)
            return crps(p[0] + p[1] * mean, stddev, observed).mean()

        return minimize(score, [0, 1, 0.1 * observed.std(), 1]).fun

    best = [minimum(*archive.at(np.s_[:, cell])) for cell in range(4)]
    assert np.mean(found / best) < 1.015


@pytest.mark.parametrize("times", [1, 3, 30])
@pytest.mark.parametrize(
    ("kind", "limit"),
    [
        ("perfect", 1.01),
        ("shared weather", 1.08),
        ("persistent errors", 1.03),
        ("heavy tails", 1),
        ("rain", 1),
        ("stations", 0.95),
        ("wind", 1),
        ("rivers", 1.05),
    ],
)
def test_skill_on_new_cases(kind, limit, times):
    archives = [simulate(kind, times + 50, 100, seed) for seed in range(3)]
    ratios = [skill(fit(a.at(np.s_[:times])), a.at(np.s_[times:])) for a in archives]
    assert np.mean(ratios) < limit


@pytest.mark.parametrize(("times", "limit"), [(1, 1.25), (2, 1.2), (10, 1.08), (200, 1.01)])
def test_one_perfect_cell_is_harmed_little(times, limit):
    archives = [simulate("perfect", times + 300, 1, seed) for seed in range(12)]
    ratios = [skill(fit(a.at(np.s_[:times])), a.at(np.s_[times:])) for a in archives]
    assert np.mean(ratios) < limit


def test_a_small_river_is_improved_beside_a_large_one():
    archive = simulate("rivers", 600, 60)
    fitted, new = fit(archive.at(np.s_[:200]), **PLAIN), archive.at(np.s_[200:])
    raw = crps(new.mean, np.sqrt(new.variance), new.observed).mean(0)
    assert (crps(*predict(fitted, new), new.observed).mean(0) / raw).max() < 1.05


@pytest.mark.parametrize("times", [2, 3, 40])
@pytest.mark.parametrize("per_cell", [False, True])
def test_a_bias_far_beyond_the_spread_is_removed(times, per_cell):
    archive = simulate("perfect", times + 100, 100)
    bias = 50 * (np.linspace(-1, 1, 100) if per_cell else 1)
    biased = archive._replace(mean=archive.mean + bias)
    found = predict(fit(biased.at(np.s_[:times])), biased.at(np.s_[times:]))
    new = archive.at(np.s_[times:])
    unbiased = crps(new.mean, np.sqrt(new.variance), new.observed).mean()
    assert crps(*found, new.observed).mean() < unbiased * 1.15 * np.sqrt(1 + 1 / times)


@pytest.mark.parametrize("factor", [0, 1e-3, 1e3])
def test_a_spread_of_the_wrong_size_is_replaced(factor):
    archive = simulate("perfect", 200, 50)
    archive = archive._replace(variance=archive.variance * factor**2)
    mean, stddev = predict(fit(archive.at(np.s_[:100])), archive.at(np.s_[100:]))
    assert 0.86 < np.mean(abs(archive.observed[100:] - mean) < 1.645 * stddev) < 0.93


def test_a_drifting_error_does_not_tilt_a_trend():
    archive = simulate("perfect", 60, 20)
    trend = np.linspace(0, 30, 60)[:, None]
    drifting = Archive(archive.mean + trend, archive.variance, archive.observed + 0.8 * trend)
    assert fit(drifting).parameters.slope.min() > 0.97


def test_a_cell_never_seen_gets_the_shared_bias_and_honest_intervals():
    archive = simulate("stations", 40, 600)
    is_seen = np.arange(600) < 300
    model = fit(archive._replace(observed=np.where(is_seen, archive.observed, np.nan)))
    mean, stddev = predict(model, archive, fallback="pooled")
    assert model.parameters.pooled_intercept == pytest.approx(0.5, abs=0.25)
    assert 0.86 < np.mean((abs(archive.observed - mean) < 1.645 * stddev)[:, ~is_seen]) < 0.93


def test_exact_forecasts_are_left_alone():
    mean = np.arange(30.0).reshape(10, 3) % 7
    archive = Archive(mean, 0 * mean, mean)
    np.testing.assert_array_equal(predict(fit(archive), archive), [mean, 0 * mean])
