"""Work that fits many times, beside one fit: folds, variables and days of the year."""

from functools import partial

import xarray as xr

import xvarscale
from benchmarks.timing import best_times, print_table


def comparisons():
    """Each piece of work, and what it is held against."""
    ds = xvarscale.tutorial.ensemble(starts=400, lat=16, lon=20)[["t2m", "obs"]]
    once = partial(ds.varscale.fit, "obs", method="emos")
    folds = partial(ds.varscale.cross_validate, "obs", methods="emos")
    yield "cross_validate of emos, five folds", folds, "one fit", once
    crossed = partial(ds.varscale.cross_fit, "obs", method="emos")
    yield "cross_fit of emos, five folds", crossed, "one fit", once

    stacked = xvarscale.tutorial.ensemble(starts=100, lat=100, lon=20)[["t2m", "obs"]]
    rows = [stacked.isel(lat=row, drop=True) for row in range(100)]
    many = xr.Dataset(
        {f"x{row}": one.t2m for row, one in enumerate(rows)}
        | {f"x{row}_obs": one.obs for row, one in enumerate(rows)}
    )
    for work, verb, options in (
        ("emos", "fit", {"method": "emos"}),
        ("cross_validate of auto", "cross_validate", {"methods": "auto"}),
    ):
        apart, as_one = (
            partial(getattr(x.varscale, verb), "obs", **options) for x in (many, stacked)
        )
        yield f"{work}, 100 variables of 80 cells", apart, "as one variable", as_one

    few = ds.isel(step=0, lat=slice(5), lon=slice(10))
    plain = partial(few.varscale.fit, "obs", method="emos")
    daily = partial(plain, groupby="time.dayofyear", window=31)
    yield "emos by day of the year, 50 cells", daily, "without groups", plain


def row(work, ours, baseline, theirs):
    seconds, base = best_times({"ours": ours, "baseline": theirs}, repeats=1).values()
    return work, f"{seconds:.2f}", baseline, f"{base:.2f}", f"{seconds / base:.1f}×"


if __name__ == "__main__":
    rows = (row(*comparison) for comparison in comparisons())
    print_table(["Work", "Seconds", "Baseline", "Seconds", "Time"], rows)
