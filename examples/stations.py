"""From a folder of rain summed since the start, and a table of gauges, to probabilities.

    python examples/stations.py [OUTPUT_FOLDER]

Most of this file makes stand-ins for the inputs. The work is the one command at its end.
"""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import xarray as xr

folder = Path(sys.argv[1] if len(sys.argv) > 1 else "build/stations")
(folder / "forecasts").mkdir(parents=True, exist_ok=True)
rng = np.random.default_rng(0)
days = pd.date_range("2024-01-01", periods=122)
grid = {"latitude": [61.0, 60.0, 59.0], "longitude": [5.0, 8.0, 11.0]}
weather = rng.normal(1.5, 1.5, (len(days), 3, 3))  # the root of each day's rain, before chance


def rain(root):
    return np.maximum(root, 0) ** 2


# A file for each start: 15 members that agree too well, in metres, in steps of six hours.
for at, start in enumerate(days[:-2]):
    daily = rain(weather[at : at + 3, None] + rng.normal(0, 0.2, (3, 15, 3, 3)))
    totals = np.repeat(daily / 4000, 4, axis=0).cumsum(axis=0)
    coords = {"step": pd.to_timedelta(range(6, 78, 6), "h"), "number": range(15), **grid}
    attrs = {"units": "m", "long_name": "Total precipitation"}
    forecast = xr.DataArray(totals, coords, name="tp", attrs=attrs).assign_coords(time=start)
    forecast.to_netcdf(folder / "forecasts" / f"{start:%Y%m%d}.nc")

# Daily totals, as a spreadsheet saves them in much of Europe.
gauges = [("01317", "Bergen", 60.38, 5.33, (1, 0)), ("01492", "Oslo", 59.94, 10.72, (1, 2))]
rows = [
    (number, name, lat, lon, day, rain(weather[at, *cell] + rng.normal(0, 0.6)).round(1))
    for number, name, lat, lon, cell in gauges
    for at, day in enumerate(days)
]
table = pd.DataFrame(rows, columns=["Station", "Name", "Lat", "Lon", "Date", "Rain (mm)"])
table.to_csv(folder / "gauges.csv", sep=";", decimal=",", date_format="%d.%m.%Y", index=False)

command = """xvarscale calibrate forecasts --obs gauges.csv --at gauges.csv --aggregate day
    --method emos --threshold 0.001,0.01 -o probabilities.csv --overwrite"""
subprocess.run([sys.executable, "-m", *command.split()], cwd=folder, check=True)
print(pd.read_csv(folder / "probabilities.csv", dtype={"station": str}).tail(6).to_string())
