"""Every verb and method on files, through the accessor and the command, beside reading them.

Usage: python -m benchmarks.verbs [MEGABYTES of each archive]...
"""

import sys
from functools import partial

import numpy as np
import pandas as pd
import xarray as xr

import xvarscale
from benchmarks.command import COMMAND, execute, scratch_folder
from benchmarks.files import only_read
from benchmarks.timing import best_times, print_table
from xvarscale.methods import METHODS

MEMBERS, LEADS = 20, pd.to_timedelta(np.arange(1, 5) * 12, "h")
TRAINING = "t2m.nc --obs obs.nc"
OUTPUT = "-o out.nc --overwrite"


def write_files(megabytes: float) -> None:
    """Daily starts of temperature and of rain totals, their observations, stations and models."""
    starts = pd.date_range("2000", periods=800 if megabytes > 100 else 60)
    side = round((megabytes * 1e6 / (4 * len(starts) * len(LEADS) * MEMBERS)) ** 0.5)
    grid = {"lat": np.linspace(60, 40, side), "lon": np.linspace(0, 20, side)}
    random = np.random.default_rng(0)

    def field(name, units, scale, **labels):
        shape = [len(each) for each in (labels | grid).values()]
        values = scale * random.random(shape, "f4")
        return xr.DataArray(values, labels | grid, name=name, attrs={"units": units})

    cases = {"time": starts, "step": LEADS, "member": range(MEMBERS)}
    field("t2m", "degC", 10, **cases).to_netcdf("t2m.nc")
    field("tp", "mm", 5, **cases).cumsum("step", keep_attrs=True).to_netcdf("tp.nc")
    times = pd.date_range("2000", periods=2 * len(starts) + 4, freq="12h")
    observed = field("t2m", "degC", 12, time=times)
    observed.to_netcdf("obs.nc")
    gauges = field("tp", "mm", 6, time=times).assign_attrs(varscale_interval="12 h before")
    gauges.to_netcdf("gauges.nc")
    places = {dim: ("station", random.uniform(x.min(), x.max(), 200)) for dim, x in grid.items()}
    observed.interp(xr.Dataset(places)).to_netcdf("sites.nc")
    forecasts = xvarscale.open_archive("t2m.nc")
    for name, period in {"early": slice(8), "late": slice(8, None)}.items():
        forecasts.isel(time=period).varscale.fit(observed).save(f"{name}.nc")


def jobs():
    """Each job's name, its call on the opened temperatures, and its command."""
    opened, early, late = xvarscale.open_archive, *map(xvarscale.load, ("early.nc", "late.nc"))
    obs = opened("obs.nc")

    def call(verb, *arguments, **options):
        return lambda ds: getattr(ds.varscale, verb)(*arguments, **options)

    for method in METHODS:
        line = f"fit {TRAINING} --method {method} {OUTPUT}"
        yield f"fit, {method}", call("fit", obs, method=method), line
    yield "cross_fit", call("cross_fit", obs), f"cross-fit {TRAINING} {OUTPUT}"
    yield "update", call("update", early, obs), f"update early.nc {TRAINING} {OUTPUT}"
    yield "merge", lambda _: xvarscale.merge([early, late]), f"merge early.nc late.nc {OUTPUT}"
    for verb, levels, option in (
        ("transform", [], ""),
        ("rescale", [], "--product members"),
        ("quantile", [[0.1, 0.5, 0.9]], "-q 0.1,0.5,0.9"),
        ("exceedance", [8], "--threshold 8"),
        ("categories", [[3, 7]], "--edges 3,7"),
    ):
        yield verb, call(verb, *levels, late), f"apply late.nc t2m.nc {option} {OUTPUT}"
    line = f"verify {TRAINING} --model early.nc"
    yield "verify", call("verify", obs, early), line
    events = call("verify", obs, early, scores="brier", thresholds=[8])
    yield "verify, an event", events, f"{line} --scores brier --thresholds 8"
    yield "cross_validate", call("cross_validate", obs), f"cross-validate {TRAINING}"
    terciles = partial(xvarscale.climatology, obs, [0.33, 0.67])
    yield "climatology", lambda _: terciles(), f"climatology obs.nc -q 0.33,0.67 {OUTPUT}"

    yield prepared("at", [opened("sites.nc")], "--at sites.nc", target="sites.nc")
    yield prepared("lagged", [2], "--lagged 2")
    yield prepared("aggregate", ["day", "mean"], "--aggregate day --how mean")
    yield prepared("deaccumulate", [], "--deaccumulate", "tp.nc", "gauges.nc")


def prepared(verb, arguments, options, source="t2m.nc", target="obs.nc"):
    def then_fit(_):
        forecasts = getattr(xvarscale.open_archive(source).varscale, verb)(*arguments)
        return forecasts.varscale.fit(xvarscale.open_archive(target))

    return f"{verb}, then fit", then_fit, f"fit {source} {options} --obs {target} {OUTPUT}"


def rows(megabytes):
    write_files(megabytes)
    read = partial(only_read, lambda: xvarscale.open_archive("t2m.nc").t2m)
    for job, call, line in jobs():
        rivals = {
            "read": read,
            "accessor": lambda call=call: call(xvarscale.open_archive("t2m.nc")).compute(),
            "command": partial(execute, [*COMMAND, *line.split()]),
        }
        floor, accessor, command = best_times(rivals, repeats=3).values()
        yield job, f"{megabytes:g}", f"{accessor:.2f}", f"{accessor / floor:.1f}×", f"{command:.2f}"


if __name__ == "__main__":
    for megabytes in map(float, sys.argv[1:] or [2, 500]):
        with scratch_folder():
            print_table(["job", "MB", "accessor, s", "over a read", "command, s"], rows(megabytes))
