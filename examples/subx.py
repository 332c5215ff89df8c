"""Fit, save, reload and apply on real forecasts: 17 years of the Madden-Julian Oscillation index.

    python examples/subx.py DATA_FOLDER [OUTPUT_FOLDER]

DATA_FOLDER holds the two files named below, from https://github.com/pangeo-data/climpred-data (MIT
licence). The forecasts are NASA GMAO's, for the SubX project; the observed index is M. Wheeler's.
"""

import sys
from pathlib import Path

import xarray as xr

import xvarscale

if len(sys.argv) < 2:
    sys.exit(__doc__)
data = Path(sys.argv[1])
output = Path(sys.argv[2] if len(sys.argv) > 2 else "build/subx")
output.mkdir(parents=True, exist_ok=True)

# The dims S (start), M (member) and L (lead) are recognised as they are.
forecasts = xr.load_dataset(data / "GMAO-GEOS-V2p1.RMM1.nc")
observed = xr.load_dataset(data / "RMM1.observed.interannual.1974-06.2017-07.nc").rmm1

# A lead of 0.5 is the middle of the first day, whose observation is stamped at midnight.
forecasts.coords["valid_time"] = xvarscale.valid_time_from_lead(forecasts, offset="-12 hours")
past, unseen = forecasts.sel(S=slice("2010")), forecasts.sel(S=slice("2011", None))

# Four members often agree by chance, which throws the default method. Compare before choosing.
trial = past.varscale.cross_validate(observed, folds="S.year", by=[])
print(trial[["crps", "crps_gain", "crps_gain_lower", "crps_gain_upper"]].to_pandas().round(3))
best = trial.crps.sel(forecast=["nll", "ratio", "emos"]).idxmin().item()

past.varscale.fit(observed, method=best).save(output / "model.nc")
model = xvarscale.load(output / "model.nc")
print(f"\n{model}\n")
unseen.varscale.transform(model).to_netcdf(output / "calibrated.nc")

scores = unseen.varscale.verify(observed, model, feature=[])
print(scores[["crps", "bias", "spread_skill"]].to_pandas().round(3))
xvarscale.plot.fan(unseen.isel(S=-1), model, observed).figure.savefig(output / "fan.png")
print(f"\nThe model, the calibrated forecasts and a fan chart are in {output}")
