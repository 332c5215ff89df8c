"""Every verb on data in memory, over sizes, layouts and dtypes, beside the fastest alternative."""

import argparse
import warnings
from functools import partial

import numpy as np
import xarray as xr
from netcal.regression import VarianceScaling as Netcal
from scipy.special import ndtr, ndtri
from xskillscore import crps_gaussian

import xvarscale
from benchmarks.ensembles import copy, ensemble, members_first, read, xarray_theta
from benchmarks.timing import best_times, print_table

LEVELS = xr.DataArray([0.1, 0.5, 0.9], dims="quantile")
THRESHOLD = 1000.0

# Times, members and cells.
INPUTS = {
    "1 kB": lambda: ensemble(25, 10, 1),
    "1 MB": lambda: ensemble(100, 25, 100),
    "30 MB": lambda: ensemble(300, 25, 1000),
    "3 GB": lambda: ensemble(300, 51, 50_000),
    "3 members": lambda: ensemble(2000, 3, 10_000),
    "11 members": lambda: ensemble(600, 11, 10_000),
    "1000 members": lambda: ensemble(60, 1000, 1000),
    "members first": lambda: ensemble(250, 25, 10_000, member_axis=0),
    "members last": lambda: ensemble(250, 25, 10_000, member_axis=2),
    "5 members, last": lambda: ensemble(1200, 5, 10_000, member_axis=2),
    "every other cell": lambda: ensemble(250, 25, 20_000).isel(cell=slice(None, None, 2)),
    "cells reversed": lambda: ensemble(250, 25, 10_000).isel(cell=slice(None, None, -1)),
    "one cell": lambda: ensemble(2_500_000, 25, 1),
    "100 cells": lambda: ensemble(25_000, 25, 100),
    "5 cells": lambda: ensemble(500_000, 25, 5),
    "a million cells": lambda: ensemble(6, 11, 1_000_000),
    "float64": lambda: ensemble(125, 25, 10_000, dtype="f8"),
    "int16": lambda: ensemble(500, 25, 10_000, dtype="i2"),
    "30% missing": lambda: ensemble(250, 25, 10_000, missing=0.3),
}


def verbs(ds):
    """Each verb, with our calls and the alternatives."""
    x, members, observed = ds.x, members_first(ds.x), ds.obs.values
    skipna = bool(ds.obs.isnull().any())
    model, ours = ds.varscale.fit("obs"), xvarscale.VarianceScaling().fit(members, observed)
    theirs, theta = Netcal().fit(members, observed), model.theta.astype("f4")

    def moments(skipna):
        return x.mean("member", skipna=skipna), theta * x.std("member", skipna=skipna)

    def stretch(skipna):
        mean = x.mean("member", skipna=skipna)
        return mean + theta * (x - mean)

    def quantiles(skipna):
        mean, stddev = moments(skipna)
        return ndtri(LEVELS).astype("f4") * stddev + mean

    def exceedance(skipna):
        mean, stddev = moments(skipna)
        return ndtr((mean - THRESHOLD) / stddev)

    def peers(expression, netcal=None):
        found = {"numbagg": partial(expression, skipna=True)}  # xarray calls it to skip NaN
        if not skipna:
            found["xarray"] = partial(expression, skipna=False)
        return found | ({"netcal": netcal} if netcal and not skipna else {})

    yield (
        "fit",
        {
            "accessor": lambda: ds.varscale.fit("obs"),
            "estimator": lambda: ours.fit(members, observed),
        },
        peers(partial(xarray_theta, x, ds.obs), lambda: theirs.fit(members, observed)),
    )
    yield (
        "transform",
        {
            "accessor": lambda: ds.varscale.transform(model),
            "estimator": lambda: ours.transform(members),
        },
        peers(moments, lambda: theirs.transform(members)),
    )
    yield "rescale", {"accessor": lambda: ds.varscale.rescale(model)}, peers(stretch)
    yield "quantile", {"accessor": lambda: ds.varscale.quantile(LEVELS, model)}, peers(quantiles)
    yield (
        "exceedance",
        {"accessor": lambda: ds.varscale.exceedance(THRESHOLD, model)},
        peers(exceedance),
    )
    later = ds.assign_coords(time=ds.time + np.timedelta64(3650, "D"))
    yield (
        "update",
        {"accessor": lambda: later.varscale.update(model, "obs")},
        peers(partial(xarray_theta, x, ds.obs)),
    )

    def crps(skipna):
        mean, stddev = x.mean("member", skipna=skipna), x.std("member", skipna=skipna)
        return crps_gaussian(ds.obs, mean, stddev, dim="time")

    yield "crps", {"accessor": lambda: ds.varscale.verify("obs", scores="crps")}, peers(crps)
    yield "verify", {"accessor": lambda: ds.varscale.verify("obs", model)}, {}
    folds = partial(ds.varscale.cross_validate, "obs", methods=["nll", "ratio"])
    yield "cross_validate", {"accessor": folds}, {}
    yield "cross_fit", {"accessor": lambda: ds.varscale.cross_fit("obs")}, {}
    edges = [THRESHOLD - 1, THRESHOLD + 1]
    yield "categories", {"accessor": lambda: ds.varscale.categories(edges, model)}, {}
    yield "emos", {"accessor": lambda: ds.varscale.fit("obs", method="emos")}, {}


def verbs_on_moments(ds):
    mean, stddev, observed = ds["mean"], ds["std"], ds.obs
    pair, model = (mean.values, stddev.values), ds.varscale.fit("obs")
    ours, theirs = (
        kind().fit(pair, observed.values) for kind in (xvarscale.VarianceScaling, Netcal)
    )
    yield (
        "fit",
        {
            "accessor": lambda: ds.varscale.fit("obs"),
            "estimator": lambda: ours.fit(pair, observed.values),
        },
        {
            "xarray": lambda: np.sqrt(
                (((observed - mean) / stddev) ** 2).mean("time", skipna=False)
            ),
            "netcal": lambda: theirs.fit(pair, observed.values),
        },
    )
    yield (
        "transform",
        {
            "accessor": lambda: ds.varscale.transform(model),
            "estimator": lambda: ours.transform(pair),
        },
        {
            "xarray": lambda: stddev * model.theta.astype("f4"),
            "netcal": lambda: theirs.transform(pair),
        },
    )


def verbs_on_variables(ds):
    forecasts = ds.drop_vars("obs")
    model = ds.varscale.fit("obs")
    theta = model.theta.astype("f4").to_dataset("variable")
    yield (
        "fit",
        {"accessor": lambda: ds.varscale.fit("obs")},
        {"xarray": lambda: xarray_theta(forecasts, ds.obs)},
    )
    yield (
        "transform",
        {"accessor": lambda: ds.varscale.transform(model)},
        {
            "xarray": lambda: (
                forecasts.mean("member", skipna=False),
                forecasts.std("member", skipna=False) * theta,
            )
        },
    )


def as_moments():
    ds = ensemble(2000, 2, 10_000, member_axis=0)
    return xr.Dataset({"mean": ds.x[0], "std": ds.x[1] / 20, "obs": ds.obs})


def many_variables():
    forecasts = {f"x{seed}": ensemble(100, 25, 500, seed=seed).x for seed in range(50)}
    return ensemble(100, 25, 500, seed=50).drop_vars("x").assign(forecasts)


CELLS = {name: (make, verbs) for name, make in INPUTS.items()} | {
    "mean and stddev": (as_moments, verbs_on_moments),
    "50 variables": (many_variables, verbs_on_variables),
}


VERBS = ("fit", "transform", "rescale", "quantile", "exceedance", "update", "crps")
WITHOUT_PEER = ("verify", "cross_validate", "cross_fit", "categories", "emos")


def row(name, wanted):
    """Milliseconds, with the speed-up over the fastest peer; after a slash, the estimator's."""
    make, list_verbs = CELLS[name]
    ds = make()
    arrays = [array for key, array in ds.items() if key != "obs"]
    megabytes = sum(array.nbytes for array in arrays) / 1e6
    floors = best_times({"read": lambda: read(*arrays), "copy": lambda: copy(*arrays)})
    entries = dict.fromkeys(wanted, "")
    for verb, ours, peers in list_verbs(ds):
        if verb not in wanted:
            continue
        repeats = 20 if megabytes < 100 else 4 if peers and megabytes < 1000 else 2
        times = best_times(ours | peers, repeats)
        entries[verb] = _milliseconds(times["accessor"])
        if peers:
            fastest = min(times[peer] for peer in peers)
            entries[verb] += f" ({' / '.join(f'{fastest / times[key]:.1f}×' for key in ours)})"
    return name, f"{megabytes:g}", *map(_milliseconds, floors.values()), *entries.values()


def _milliseconds(seconds):
    return f"{seconds * 1e3:,.{1 if seconds < 0.01 else 0}f}"


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--input", action="append", choices=CELLS)
    parser.add_argument("--verb", action="append", choices=(*VERBS, *WITHOUT_PEER))
    options = parser.parse_args(arguments)
    warnings.simplefilter("ignore")  # of three members, and the peers' of NaN
    wanted = options.verb or (*VERBS, *WITHOUT_PEER)
    header = ["Input", "MB", "read", "copy", *wanted]
    print_table(header, (row(name, wanted) for name in options.input or CELLS))


if __name__ == "__main__":
    main()
