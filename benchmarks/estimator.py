"""`VarianceScaling` beside netcal's, on float32: ``python -m benchmarks.estimator``."""

from collections.abc import Iterator
from functools import partial
from timeit import timeit

import numpy as np
from netcal.regression import VarianceScaling as Stock

from benchmarks.timing import best_times, print_table
from xvarscale import VarianceScaling

# Members (None for a mean and a stddev), the shape of the cases, and the speed-ups aimed at.
CASES = [
    (50, (200, 25_600), {"fit": 8, "transform": 5}),
    (30, (4_000_000,), {"fit": 8, "transform": 5}),
    (None, (20_000_000,), {"fit": 3}),
    (10, (1000,), {"fit": 1, "transform": 1}),
]


def compare(members: int | None, shape: tuple[int, ...], targets: dict[str, int]) -> Iterator[list]:
    rng = np.random.default_rng(0)
    y = rng.standard_normal(shape, np.float32)
    if members is None:
        X = rng.standard_normal(shape, np.float32), 0.5 + rng.random(shape, np.float32)
    else:
        X = rng.standard_normal((members, *shape), np.float32)
    rivals = {"netcal": Stock().fit(X, y), "ours": VarianceScaling().fit(X, y)}
    # netcal sums float32 in float32, so this only shows that both did the same job.
    np.testing.assert_allclose(rivals["ours"].theta_, rivals["netcal"]._weight[0], rtol=1e-2)
    calls, repeats = (100, 50) if y.size < 100_000 else (1, 5)
    for verb, arguments in {"fit": (X, y), "transform": (X,)}.items():
        runs = {
            label: partial(timeit, partial(getattr(estimator, verb), *arguments), number=calls)
            for label, estimator in rivals.items()
        }
        stock, ours = (1000 * seconds / calls for seconds in best_times(runs, repeats).values())
        label = f"mean and stddev, {shape}" if members is None else (members, *shape)
        target = f"{targets[verb]}×" if verb in targets else ""
        yield [verb, label, f"{stock:.3g}", f"{ours:.3g}", f"{stock / ours:.2f}×", target]


def main() -> None:
    header = ["Call", "X", "netcal (ms)", "xvarscale (ms)", "Speed-up", "Target"]
    print_table(header, (row for case in CASES for row in compare(*case)))


if __name__ == "__main__":
    main()
