"""How the files beside this one were made.

They stand for users' saved models, so they are never written again: a later format gets a folder
of its own.
"""

from pathlib import Path

import xvarscale

FITS = {
    "nll": {},
    "grouped": {"method": "ratio", "groupby": "time.season", "bounds": (275, None)},
    "emos": {"method": "emos"},
    "bounded": {},
}


def main(folder: Path) -> None:
    if any(folder.glob("*.nc")):
        raise SystemExit(f"{folder} already has its models.")
    ds = xvarscale.tutorial.ensemble(starts=108, members=7, lat=2, lon=3)[["t2m", "obs"]]
    ds = ds.isel(step=[0, 3]).assign_coords(site=("lon", ["Bø", "Ås", "Mo"]), height=2.0)
    training = ds.isel(time=slice(104))
    new = ds[["t2m"]].isel(time=slice(104, None), member=slice(5))
    for name, options in FITS.items():
        if name == "bounded":  # a name from which bounds are inferred
            training.obs.attrs["long_name"] = "rainfall temperature"
        model = training.varscale.fit("obs", **options)
        model.save(folder / f"{name}.nc")
        model.save(folder / f"{name}.pt")
        outputs = new.varscale.transform(model).assign(rescaled=new.varscale.rescale(model).t2m)
        outputs.attrs = {}
        tagged = new.varscale.attach(model).merge(outputs)
        tagged.to_netcdf(folder / f"{name}-attached.nc", format="NETCDF3_CLASSIC")


if __name__ == "__main__":
    main(Path(__file__).parent)
