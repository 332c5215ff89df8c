"""``method="emos"`` beside a SciPy minimisation in each cell: ``python -m benchmarks.emos``."""

import numpy as np
import xarray as xr
from scipy.optimize import minimize
from scipy.special import ndtr

import xvarscale  # noqa: F401 (registers the accessor)
from benchmarks.timing import best_times, print_table

CELLS, CASES, MEMBERS = 10_000, 500, 11
PEER_CELLS = 100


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
        {"x": (("member", "time", "cell"), members), "obs": (("time", "cell"), observed)}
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
    p = data.varscale.fit("obs", method="emos").parameters
    return np.stack([p.intercept, p.slope, np.sqrt(p.floor), p.theta], axis=1)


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
    print(f"{CELLS:,} cells of {CASES} cases and {MEMBERS} members.")
    print(f"SciPy was given the moments, timed on one core for {PEER_CELLS} cells, and scaled up.")
    print_table(["Fit", "Seconds", "÷ xvarscale", "CRPS on new cases"], rows)


if __name__ == "__main__":
    main()
