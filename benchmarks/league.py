"""Held-out skill against the best of three peers: ``python -m benchmarks.league [FOLDER]``.

Each archive is fitted on the starts that its coordinate ``train`` marks, with every ``x_*`` as a
predictor and no other option. The other starts are scored by twice the mean pinball loss of 100
quantiles, worked out here so that the package does not mark its own work.
"""

import argparse
import time
from pathlib import Path

import numpy as np
import xarray as xr
from scipy.stats import gmean

import xvarscale  # noqa: F401 (registers the accessor)
from benchmarks.skill import add_arguments, at_observations, score_quantiles
from benchmarks.timing import print_table

# The lowest CRPS of the raw forecast, crch-style EMOS, isotonic distributional regression and a
# quantile forest, each in several variants, picked for each archive with its test scores in view.
BEST = {
    "league/axams_rain_predictors": 0.73,
    "league/folsom_inflow_hefs": 12.024,
    "league/frankfurt_rain": 0.647,
    "league/hannover_t2m_5leads": 0.794,
    "league/hannover_t2m_predictors": 0.605,
    "league/ibk_tmin": 1.248,
    "league/monsoon_rain_10leads": 1.421,
    "league/norway_rain_stations": 0.633,
    "league/southasia_ond_rain_nmme": 0.399,
    "league/surfrad_solar_7stations": 48.51,
    "league/toulouse_t2m_multimodel": 0.649,
    "paired/glofas_G0518": 5.939,
    "paired/subx": 0.434,
    "paired/ecmwf_seasonal": 1.413,
}


def held_out(path: Path, method: str, backward: bool = False) -> dict[str, float]:
    """The scores of one archive, and the seconds that its fit took."""
    data = xr.load_dataset(path)
    trains = data.train.values[:: -1 if backward else 1]
    train, test = data.isel(time=trains), data.isel(time=~trains)
    options = {"variables": "forecast"} if "forecast" in data else {}
    predictors = [name for name in data.data_vars if str(name).startswith("x_")]
    started = time.perf_counter()
    model = train.varscale.fit("obs", method=method, predictors=predictors or None, **options)
    seconds = time.perf_counter() - started

    crps, coverage = score_quantiles(test, model)
    heavy, observed = test.obs.quantile(0.95).item(), test.obs.values[test.obs.notnull().values]
    chance = at_observations(test.varscale.exceedance(heavy, model, fallback="raw"), test.obs)
    mean = at_observations(test.varscale.transform(model, fallback="raw"), test.obs)
    return {
        "crps": crps,
        "coverage": coverage,
        "heavy": chance.mean() / np.mean(observed > heavy),
        "total": mean.sum() / observed.sum(),
        "seconds": seconds,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add_arguments(parser)
    parser.add_argument("--method", default="emos")
    parser.add_argument("--only", default="", help="the archives whose names hold this text")
    arguments = parser.parse_args()
    rows, ratios, coverages = [], [], []
    for name in (name for name in BEST if arguments.only in name):
        if not (path := arguments.folder / f"{name}.nc").exists():
            parser.error(f"{path} is missing")
        scores = held_out(path, arguments.method, arguments.backward)
        ratios.append(np.nan if arguments.backward else scores["crps"] / BEST[name])
        coverages.append(scores["coverage"])
        rain = [f"{scores[key]:.2f}" if "rain" in name else "" for key in ("heavy", "total")]
        skill = f"{scores['crps']:.4g}", f"{ratios[-1]:.3f}", f"{coverages[-1]:.3f}"
        rows.append([path.stem, *skill, *rain, f"{scores['seconds']:.1f}"])
    rows.append(["mean", "", f"{gmean(ratios):.3f}", f"{np.mean(coverages):.3f}", "", "", ""])
    heads = "CRPS", "÷ best peer", "90% coverage", "Heavy rain", "Rain total", "Seconds"
    print_table([arguments.method, *heads], rows)


if __name__ == "__main__":
    main()
