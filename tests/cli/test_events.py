"""Thresholds, edges, the climatology and regions in the command."""

import numpy as np
import xarray as xr

import xvarscale
from tests.cli.test_verify import assert_written, rows


def test_terciles_from_observations_to_products_and_scores(command):
    ds = xvarscale.tutorial.ensemble(starts=160, lat=2, lon=2).isel(step=[0, 1])
    model, north = ds.varscale.fit("obs"), (ds.lat > 50).astype(int).rename("north")
    terciles = xvarscale.climatology(ds.obs, [0.33, 0.67], groupby="time.month")
    model.save("long-model.nc")
    for name, data in {"long": ds, "long-obs": ds.obs, "north": north}.items():
        data.to_netcdf(f"{name}.nc")

    command("climatology long-obs.nc -q 0.33,0.67 --groupby time.month -o edges.nc")
    command("apply long-model.nc long.nc --product categories --edges edges.nc -o p.nc")
    found = xr.load_dataset("p.nc", decode_timedelta=True).t2m_probability
    np.testing.assert_allclose(found, ds.t2m.varscale.categories(terciles, model))

    out = command(
        "verify long.nc --target obs --model long-model.nc --thresholds 280,290 --edges edges.nc "
        "--reference climatology --by season,north.nc --scores brier,rps -o scores.nc"
    )
    options = {"thresholds": [280, 290], "edges": terciles, "reference": "climatology"}
    options["scores"] = ["brier", "rps"]
    assert_written("scores.nc", ds.varscale.verify("obs", model, by=["season", north], **options))
    pooled = ds.varscale.verify("obs", model, by=[], **options).sel(threshold=290, forecast="raw")
    assert rows(out, "290.0", "raw")[0][:2] == [
        f"{pooled.brier:#.4g}",
        f"{pooled.brier_skill:+.1%}",
    ]

    cross = "cross-validate long.nc --target obs --methods ratio --scores crps"
    assert "t2m: climatology is beaten by ratio" in command(cross)
    assert "climatology" not in command(f"{cross} --reference none")
