#!/bin/sh
# An operational chain on netCDF files: fit on reforecasts, update, apply, verify.
#
#     sh examples/chain.sh [OUTPUT_FOLDER]
#
# `python` and `xvarscale` must be on the PATH, with the `plot` extra.
set -eu
mkdir -p "${1:-build/chain}"
cd "${1:-build/chain}"

# Stand-ins for an archive: 11-member reforecasts, 31-member forecasts, and analyses.
python - <<'END'
import xvarscale

ds = xvarscale.tutorial.ensemble(members=31, lat=9, lon=12)
for year, part in ds.groupby("time.year"):
    kind, members = ("reforecast", 11) if year < 2023 else ("forecast", 31)
    part[["t2m"]].isel(member=slice(members)).to_netcdf(f"{kind}_{year}.nc")
    part[["obs"]].rename(obs="t2m").to_netcdf(f"analysis_{year}.nc")
END

echo "== Fit once, on three years of reforecasts"
xvarscale fit reforecast_2019.nc reforecast_202[01].nc --obs analysis_*.nc -o model.nc --overwrite

echo "== Add a year when it has verified, without reading the others again"
xvarscale update model.nc reforecast_2022.nc --obs analysis_2022.nc --in-place

echo "== Apply to the forecasts; θ is converted from 11 members to 31"
xvarscale apply model.nc forecast_2023.nc --overwrite \
    --product members -o members.nc \
    --product quantiles -q 0.1,0.5,0.9 -o quantiles.nc

echo "== Did it help?"
xvarscale verify forecast_2023.nc --obs analysis_2023.nc --model model.nc --overwrite \
    --scores crps,spread_skill,coverage,reliability,rank_histogram,spread_error \
    -o scores.nc --figure summary.png
