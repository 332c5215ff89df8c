"""The calls whose results are recorded, made alike by the writer and by the tests."""

SETTINGS = ("method", "realization", "sample", "feature", "groupby", "window", "ensemble_size")
SETTINGS += ("units", "periods", "bounds")


def settings(model):
    return {name: {key: getattr(model[name], key) for key in SETTINGS} for name in model}


def products(data, model):
    """Every product of the forecasts in ``data``."""
    forecast = data.drop_vars(["obs", "rain_obs", "weight"], errors="ignore")
    thresholds = {name: [0.5, 3.0] for name in model}
    results = {
        "transform": forecast.varscale.transform(model),
        "raw": forecast.varscale.transform(model, fallback="raw"),
        "pooled": forecast.varscale.transform(model, fallback="pooled"),
        "quantile": forecast.varscale.quantile([0.02, 0.9], model),
        "exceedance": forecast.varscale.exceedance(thresholds, model),
    }
    if "member" in forecast.dims:
        fewer = forecast.isel(member=slice(5)).varscale
        results |= {
            "ranks": forecast.varscale.rescale(model),
            "stddev": forecast.varscale.rescale(model, match="stddev"),
            "fewer transform": fewer.transform(model),
            "fewer ranks": fewer.rescale(model),
            "fewer unconverted": fewer.transform(model, convert=False),
        }
    return results


def target(data):
    return {"x": "obs", "rain": "rain_obs"} if "rain" in data else "obs"


def updated(data, model):
    return data.varscale.update(model, target(data), decay=0.9, weights=data.get("weight"))
