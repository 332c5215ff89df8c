"""``method="emos"`` beside a SciPy minimisation in each cell: ``python -m benchmarks.emos``."""

import numpy as np
import xarray as xr
from scipy.optimize import minimize
from scipy.special import ndtr

import xvarscale  # noqa: F401 (registers the accessor)
from benchmarks.timing import best_times, print_table

CELLS, CASES, MEMBERS = 10_000, 500, 11
PEER_CELLS, SEASONAL_PEER_CELLS = 100, 10
PLAIN = {"distribution": "normal", "power": 1, "harmonics": 0}


def simulate(cases: int, seed: int) -> xr.Dataset:
    """A narrow ensemble, with another bias, slope and error in every cell."""
    bias, tilt, scale = np.random.default_rng(0).normal(size=(3, CELLS))
    rng = np.random.default_rng(seed)
    signal, noise, other, spread = rng.standard_normal((4, cases, CELLS), np.float32)
    spread = np.exp(0.3 * spread)
    members = rng.standard_normal((MEMBERS, cases, CELLS), np.float32)
    members *= 0.7 * spread
    members += 2 * signal
    observed = bias + (2 + 0.2 * tilt) * signal + spread * noise + np.exp(0.3 * scale) * other
    return xr.Dataset(
        {"x": (("member", "time", "cell"), members), "obs": (("time", "cell"), observed)},
        {"time": xr.date_range("2001", periods=cases, freq="3D")},
    )


def moments(data: xr.Dataset) -> np.ndarray:
    """Mean, variance and observation over (cell, field, case)."""
    fields = data.x.mean("member"), data.x.var("member"), data.obs
    return np.stack([field.values.T for field in fields], axis=1, dtype=float)


def crps(p: np.ndarray, mean: np.ndarray, variance: np.ndarray, observed: np.ndarray) -> float:
    """The mean CRPS under an intercept, a slope, the root of a floor, and θ."""
    stddev = np.sqrt(p[2] ** 2 + p[3] ** 2 * variance)
    z = (observed - p[0] - p[1] * mean) / stddev
    density = np.exp(-z * z / 2) / np.sqrt(2 * np.pi)
    return np.mean(stddev * (z * (2 * ndtr(z) - 1) + 2 * density - 1 / np.sqrt(np.pi)))


def fit_with_scipy(cells: np.ndarray, method: str) -> list[np.ndarray]:
    return [minimize(crps, [0, 1, 1, 1], tuple(cell), method=method).x for cell in cells]


def fit_with_xvarscale(data: xr.Dataset) -> np.ndarray:
    p = data.varscale.fit("obs", method="emos", **PLAIN).parameters
    return np.stack([p.intercept, p.slope, np.sqrt(p.floor), p.theta], axis=1)


def time_the_defaults(data: xr.Dataset) -> None:
    """With a seasonal bias, beside SciPy on three harmonics in the location and in the scale."""
    angles = np.outer(np.arange(1, 4), 2 * np.pi * data.time.dt.dayofyear / 365)
    waves = np.vstack([np.cos(angles), np.sin(angles)])
    data = data.assign(obs=data.obs + xr.DataArray(waves[0] + waves[4] / 2, dims="time"))
    cells = moments(data.isel(cell=slice(SEASONAL_PEER_CELLS)))

    def seasonal(p: np.ndarray, mean: np.ndarray, variance: np.ndarray, y: np.ndarray) -> float:
        factor = np.exp(p[10:] @ waves)
        return crps([p[0] + p[4:10] @ waves, p[1], p[2] * factor, p[3] * factor], mean, variance, y)

    start = [0, 1, 1, 1, *[0] * 12]
    rivals = {
        "xvarscale": lambda: data.varscale.fit("obs", method="emos"),
        "SciPy": lambda: [minimize(seasonal, start, tuple(cell)) for cell in cells],
    }
    ours, theirs = best_times(rivals, repeats=2).values()
    ratio = theirs * CELLS / SEASONAL_PEER_CELLS / ours
    print(f"With seasons, the defaults take {ours:.2f} s. SciPy's BFGS takes {ratio:.0f}× as long.")


def main() -> None:
    data, sample = simulate(CASES, seed=1), {"cell": slice(PEER_CELLS)}
    cells, unseen = moments(data[sample]), moments(simulate(CASES, seed=2)[sample])
    rivals = {
        "xvarscale": lambda: fit_with_xvarscale(data),
        "SciPy, Nelder-Mead": lambda: fit_with_scipy(cells, "Nelder-Mead"),
        "SciPy, BFGS": lambda: fit_with_scipy(cells, "BFGS"),
    }
    seconds = best_times(rivals, repeats=3)
    rows = []
    for label, fit in rivals.items():
        total = seconds[label] * (1 if label == "xvarscale" else CELLS / PEER_CELLS)
        score = np.mean([crps(p, *cell) for p, cell in zip(fit(), unseen, strict=False)])
        rows.append([label, f"{total:.2f}", f"{total / seconds['xvarscale']:.0f}×", f"{score:.4f}"])
    print(f"{CELLS:,} cells of {CASES} cases and {MEMBERS} members, in the plain normal form.")
    print(f"SciPy was given the moments, timed on one core for {PEER_CELLS} cells, and scaled up.")
    print_table(["Fit", "Seconds", "÷ xvarscale", "CRPS on new cases"], rows)
    time_the_defaults(data)


if __name__ == "__main__":
    main()
