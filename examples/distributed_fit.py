"""Fit and apply on a Dask cluster, reading the forecasts from a file per year.

    python examples/distributed_fit.py [OUTPUT_FOLDER]

This needs the `distributed` extra. For a real cluster, replace LocalCluster with your own. Its
workers need xvarscale, and must see the files.
"""

import sys
from pathlib import Path

from distributed import Client, LocalCluster

import xvarscale


def main(output: Path) -> None:
    (output / "hindcasts").mkdir(parents=True, exist_ok=True)
    generated = xvarscale.tutorial.ensemble()[["t2m", "obs"]]
    for year, part in generated.groupby("time.year"):
        part.to_netcdf(output / "hindcasts" / f"{year}.nc")

    loopback = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with LocalCluster(n_workers=2, threads_per_worker=1, **loopback) as cluster, Client(cluster):
        archive = xvarscale.open_archive(output / "hindcasts" / "*.nc")

        # Nothing is read yet. Each worker will reduce its chunks to sums, and only those travel.
        model = archive.varscale.fit(target="obs")
        print(model)

        # Saving runs the fit. The model keeps the result, so the next step does not fit again.
        model.save(output / "model.nc")
        print(model)

        archive.varscale.transform(model).to_netcdf(output / "calibrated.nc")
    print(f"The model and the calibrated forecasts are in {output}")


if __name__ == "__main__":  # worker processes import this file
    main(Path(sys.argv[1] if len(sys.argv) > 1 else "build/distributed"))
