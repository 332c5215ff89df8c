"""Real archives from the shell: netcal's θ without glue, and no new CF errors."""

import shlex

import pytest

import xvarscale

# The forecasts, the words that pair them, and netcal's θ on data that was paired separately.
ARCHIVES = {
    "mogreps grid": ("mogreps_uk/grid_t2m/history/*", "mogreps_uk/grid_t2m/truth/*", 4.5394082),
    "mogreps sites": ("mogreps_uk/sites_t2m/history/*", "mogreps_uk/sites_t2m/truth/*", 3.4197439),
    "glofas": ("glofas/*reforecast*", "glofas/*reanalysis*", 3.7681041),
    "seas5": ("seas5_era5_grid/*exp.nc", "seas5_era5_grid/*obs.nc", 1.6808923),
    "subx": ("subx_rmm1/GMAO*", "subx_rmm1/RMM1* --target rmm1 --offset -12h", 10.1598843),
    "cesm": ("cesm_decadal/CESM*", "cesm_decadal/ERSST* --lead-unit years", 378.00925),
    "mpi": (
        "mpi_cftime/*ds_mm.nc",
        "mpi_cftime/*ds_mm.nc --variables tos --sel member=1..9 --obs-sel member=0",
        1.2384422,
    ),
    "era5 grib": (
        "grib_ensembles/era5*",
        "grib_ensembles/era5* --open-variables t --sel number=1.. --obs-sel number=0",
        0.8719469,
    ),
}
WARNINGS = {"mogreps sites": "3 members", "cesm": "anomaly"}


def training(real_data, name):
    forecast, observed, _ = ARCHIVES[name]
    observed, *options = shlex.split(observed)
    return [*sorted(real_data.glob(forecast)), "--obs", *real_data.glob(observed), *options]


@pytest.mark.parametrize("name", ARCHIVES)
def test_theta(command, real_data, name):
    result = command.attempt("fit --method nll --feature '' -o m.nc", *training(real_data, name))
    assert result.code == 0, result.err
    assert xvarscale.load("m.nc").theta.item() == pytest.approx(ARCHIVES[name][2], rel=1e-7)
    lines = result.err.splitlines()
    assert [WARNINGS.get(name, "none") in line for line in lines] == [True] * (name in WARNINGS)


def test_unclear_leads_are_refused(command, real_data):
    files = training(real_data, "cesm")[:-2]
    assert "a lead unit or offset" in command.refusal("fit -o m.nc", *files)


@pytest.mark.parametrize("name", ARCHIVES)
def test_outputs_pass_the_cf_checker(command, real_data, cf_errors, name):
    sources = sorted(real_data.glob(ARCHIVES[name][0]))
    assert command.attempt("fit --method ratio -o m.nc", *training(real_data, name)).code == 0
    products = ("moments", "members", "quantiles", "exceedance")
    outputs = " ".join(f"--product {product} -o {product}.nc" for product in products)
    line = f"apply m.nc {outputs} -q 0.1,0.9 --threshold 1,2 --fallback raw --overwrite"
    for files in dict.fromkeys([tuple(sources[:1]), tuple(sources)]):
        command(line, *files)
        for product in products:
            assert not cf_errors(f"{product}.nc"), product
    if "grib" not in name:
        command("attach m.nc -o attached.nc", sources[0])
        assert cf_errors("attached.nc") <= cf_errors(sources[0])
