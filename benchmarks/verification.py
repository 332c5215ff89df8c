"""`verify` against scores and xskillscore, `cross_validate` against `verify`, and their memory.

Run as ``python -m benchmarks.verification [--gigabytes 1] [--repeats 2]``.
"""

import argparse
import operator
import tracemalloc
from functools import partial

import numpy as np
import pandas as pd
import scores.probability
import xarray as xr
import xskillscore

import xvarscale  # noqa: F401
from benchmarks.timing import best_times, print_table

STARTS, MEMBERS, LONGITUDES = 200, 50, 160
THRESHOLDS, EDGES = [278.0, 279.0, 280.0, 281.0, 282.0], [279.4, 280.6]


def archive(gigabytes: float) -> xr.Dataset:
    """Float32 forecasts over 20 years, in memory."""
    latitudes = max(1, round(gigabytes * 1.024e9 / (4 * STARTS * MEMBERS * LONGITUDES)))
    rng = np.random.default_rng(0)
    forecast = rng.standard_normal((STARTS, MEMBERS, latitudes, LONGITUDES), np.float32)
    forecast += 280
    observed = 280 + 1.5 * rng.standard_normal((STARTS, latitudes, LONGITUDES), np.float32)
    return xr.Dataset(
        {
            "t2m": (("time", "member", "lat", "lon"), forecast),
            "obs": (("time", "lat", "lon"), observed),
        },
        {"time": pd.date_range("2000-01-01", "2019-12-01", STARTS).round("D")},
    )


def gaussian_crps(ds: xr.Dataset) -> xr.DataArray:
    """scores has no closed form for it."""
    mean, stddev = ds.t2m.mean("member", skipna=False), ds.t2m.std("member", skipna=False)
    return xskillscore.crps_gaussian(ds.obs, mean, stddev, dim="time")


def fair_crps(ds: xr.Dataset) -> xr.DataArray:
    return scores.probability.crps_for_ensemble(
        ds.t2m, ds.obs, "member", method="fair", reduce_dims=["time"]
    )


def plain_crps(ds: xr.Dataset) -> xr.DataArray:
    """xskillscore has no fair CRPS; the plain one takes the same work."""
    return xskillscore.crps_ensemble(ds.obs, ds.t2m, dim="time")


def ranks_by_scores(ds: xr.Dataset) -> xr.DataArray:
    return scores.probability.rank_histogram(ds.t2m, ds.obs, "member", reduce_dims="all")


def ranks_by_xskillscore(ds: xr.Dataset) -> xr.DataArray:
    return xskillscore.rank_histogram(ds.obs, ds.t2m, random_for_tied=False)


def brier_by_scores(ds: xr.Dataset) -> xr.DataArray:
    return scores.probability.brier_score_for_ensemble(
        ds.t2m,
        ds.obs,
        "member",
        THRESHOLDS,
        reduce_dims=["time"],
        event_threshold_operator=operator.gt,
    )


def brier_by_xskillscore(ds: xr.Dataset) -> xr.DataArray:
    return xskillscore.threshold_brier_score(ds.obs, ds.t2m, THRESHOLDS, dim="time")


def rps_by_xskillscore(ds: xr.Dataset) -> xr.DataArray:
    return xskillscore.rps(ds.obs, ds.t2m, np.array(EDGES), dim="time", fair=True)


def rps_by_scores(ds: xr.Dataset) -> xr.DataArray:
    """scores has no RPS, which is a sum of Brier scores."""
    brier = scores.probability.brier_score_for_ensemble
    return brier(ds.t2m, ds.obs, "member", EDGES, reduce_dims=["time"]).sum("threshold")


EVENT_PEERS = {
    "brier": {"scores": brier_by_scores, "xskillscore": brier_by_xskillscore},
    "rps": {"scores": rps_by_scores, "xskillscore": rps_by_xskillscore},
}
OPTIONS = {
    "rank_histogram": {"feature": []},
    "brier": {"thresholds": THRESHOLDS},
    "rps": {"edges": EDGES},
}
PEERS = {
    "crps": {"xskillscore": gaussian_crps},
    "crps_ensemble": {"scores": fair_crps, "xskillscore": plain_crps},
    "rank_histogram": {"scores": ranks_by_scores, "xskillscore": ranks_by_xskillscore},
}


def computed(function, *args, **options):
    return lambda: function(*args, **options).compute()


def against_peers(ds: xr.Dataset, label: str, repeats: int):
    """Rows for each score, then for the default call against the peers' three scores together."""
    verify, together = partial(computed, ds.varscale.verify, "obs"), 0.0
    chunked = ds if ds.chunks else ds.chunk(time=10)  # the peers' temporaries need the room
    for name, peers in (EVENT_PEERS | PEERS).items():
        rivals = {peer: computed(function, chunked) for peer, function in peers.items()}
        times = best_times(rivals | {"ours": verify(scores=name, **OPTIONS.get(name, {}))}, repeats)
        ours, peer = times.pop("ours"), min(times, key=times.get)
        together += times[peer] * (name in PEERS)
        yield label, name, peer, f"{times[peer]:.2f}", f"{ours:.3f}", f"{times[peer] / ours:.1f}"
    ours = best_times({"ours": verify()}, repeats)["ours"]
    row = f"{together:.2f}", f"{ours:.3f}", f"{together / ours:.1f}"
    yield label, "all defaults, against those three", "the faster", *row


def cross_validation(ds: xr.Dataset, label: str, repeats: int):
    """20 folds of ``nll`` and ``ratio``, against one `verify` of a fitted model."""
    model = ds.varscale.fit("obs").compute()
    plan = {"folds": "time.year", "methods": ["nll", "ratio"], "reference": None}
    for kept, dims in (("each cell", None), ("pooled", [])):
        rivals = {
            "verify": computed(ds.varscale.verify, "obs", model, feature=dims),
            "cross_validate": computed(ds.varscale.cross_validate, "obs", by=dims, **plan),
        }
        once, folds = best_times(rivals, repeats).values()
        yield label, kept, f"{once:.3f}", f"{folds:.3f}", f"{folds / once:.1f}"


def memory(ds: xr.Dataset):
    """The most that NumPy holds during each call, beside the size of its result."""
    few_starts = ds.isel(time=slice(10))
    daily = {"methods": ["nll", "ratio"], "groupby": "time.dayofyear"}
    calls = {
        "verify": partial(few_starts.varscale.verify, "obs", few_starts.varscale.fit("obs")),
        "cross_validate by day of year": partial(
            ds.isel(lat=slice(20)).varscale.cross_validate, "obs", **daily
        ),
    }
    for name, call in calls.items():
        call()  # which compiles
        tracemalloc.start()
        result = call()
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        yield name, f"{result.nbytes / 1e6:.0f}", f"{peak / 1e6:.0f}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--gigabytes", type=float, default=1.0)
    parser.add_argument("--repeats", type=int, default=2)
    options = parser.parse_args()
    ds = archive(options.gigabytes)
    inputs = {"NumPy": ds, "Dask": ds.chunk(time=25, lat=max(1, ds.sizes["lat"] // 4))}
    for header, rows in (
        (["Input", "Score", "Faster peer", "Peer (s)", "verify (s)", "Speed-up"], against_peers),
        (["Input", "Scores", "verify (s)", "cross_validate (s)", "Ratio"], cross_validation),
    ):
        table = (row for name, data in inputs.items() for row in rows(data, name, options.repeats))
        print_table(header, table)
    print_table(["Call", "Result (MB)", "Peak (MB)"], memory(ds))


if __name__ == "__main__":
    main()
