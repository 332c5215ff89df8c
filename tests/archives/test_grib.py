"""GRIB messages keep their meaning: level, window, statistic and parameter."""

import ast

import eccodes
import numpy as np
import pytest
import xarray as xr

from xvarscale import open_archive

GRID = {
    "Ni": 3,
    "Nj": 2,
    "iDirectionIncrementInDegrees": 1,
    "jDirectionIncrementInDegrees": 1,
    "latitudeOfFirstGridPointInDegrees": 51,
    "latitudeOfLastGridPointInDegrees": 50,
    "longitudeOfFirstGridPointInDegrees": 4,
    "longitudeOfLastGridPointInDegrees": 6,
}
T2M = {"productDefinitionTemplateNumber": 1, "paramId": 167}
RAIN = {"productDefinitionTemplateNumber": 11, "paramId": 228228}


def write(path, *kinds, members=range(3), edition=2):
    """A message for each kind and member; returns the path."""
    random = np.random.default_rng(0)
    with path.open("ab") as file:
        for keys in kinds:
            for member in members or [None]:
                message = eccodes.codes_grib_new_from_samples(f"regular_ll_sfc_grib{edition}")
                numbered = {} if member is None else {"number": member}
                for key, value in (GRID | keys | numbered).items():
                    eccodes.codes_set(message, key, value)
                values = random.uniform(1, 9, 6)
                values[1] = 9999 if keys.get("bitmapPresent") else values[1]
                eccodes.codes_set_values(message, values)
                eccodes.codes_write(message, file)
                eccodes.codes_release(message)
    return path


def remedy(paths, match):
    """The archive that the options in the refusal give."""
    with pytest.raises(ValueError, match=match) as raised:
        open_archive(paths)
    options = ast.literal_eval(str(raised.value).partition("grib_options=")[2])
    return open_archive(paths, grib_options=options)


@pytest.mark.parametrize(
    "keys", [{}, {"bitmapPresent": 1}, {"alternativeRowScanning": 1}, {"packingType": "grid_ieee"}]
)
def test_values_and_attributes_are_those_of_cfgrib(tmp_path, keys):
    path = write(tmp_path / "a.grib", *(T2M | keys | {"step": step} for step in (12, 6)))
    write(path, T2M | keys | {"step": 18}, members=[2])
    expected = xr.load_dataset(path, engine="cfgrib", indexpath="").t2m
    xr.testing.assert_identical(open_archive(path).t2m, expected)
    chunks = {"number": 2, "step": 1, "longitude": 2}
    xr.testing.assert_identical(open_archive(path, chunks=chunks).t2m, expected)


def test_options_reach_cfgrib(tmp_path):
    path = write(tmp_path / "a.grib", T2M | {"step": 6}, T2M | {"step": 12})
    options = {
        "filter_by_keys": {"perturbationNumber": [1, 2]},
        "time_dims": ["valid_time"],
        "read_keys": ["bitsPerValue"],
        "values_dtype": np.dtype("f8"),
    }
    expected = xr.load_dataset(path, engine="cfgrib", indexpath="", **options).t2m
    xr.testing.assert_identical(open_archive(path, grib_options=options).t2m, expected)


def test_the_windows_of_all_files_are_listed(tmp_path):
    for window in ("6-12", "0-3", "6-9", "0-6"):
        write(tmp_path / f"{window}.grib", RAIN | {"stepRange": window}, T2M | {"step": window[2:]})
    archive = open_archive(tmp_path / "*.grib")
    assert (archive.tp.GRIB_stepType, archive.tp.GRIB_stepRanges) == ("accum", "0-3 0-6 6-9 6-12")
    assert "GRIB_stepRanges" not in archive.t2m.attrs


def test_windows_in_minutes(tmp_path):
    path = write(tmp_path / "a.grib", RAIN | {"stepUnits": "m", "stepRange": "15m-45m"})
    assert open_archive(path).tp.GRIB_stepRanges == "0.25-0.75"


@pytest.mark.parametrize(("name", "date"), [("a", 20200101), ("b", 20200101), ("b", 20200102)])
def test_two_windows_with_one_end(tmp_path, name, date):
    write(tmp_path / "a.grib", RAIN | {"dataDate": 20200101, "stepRange": "0-12"})
    write(tmp_path / f"{name}.grib", RAIN | {"dataDate": date, "stepRange": "6-12"})
    assert remedy(tmp_path / "*.grib", "'0-12' in .* '6-12' in").tp.GRIB_stepRanges == "0-12"


@pytest.mark.parametrize("name", ["a", "b"])
def test_one_parameter_on_two_types_of_level(tmp_path, name):
    temperature = T2M | {"paramId": 130}
    write(tmp_path / "a.grib", temperature | {"typeOfLevel": "isobaricInhPa", "level": 850})
    write(tmp_path / f"{name}.grib", temperature | {"dataDate": 20200102})
    assert remedy(tmp_path / "*.grib", "'t' has the typeOfLevel").t.isobaricInhPa == 850


def test_means_do_not_join_instants_but_for_the_start_itself(tmp_path):
    cloud = {"centre": 7, "parameterCategory": 6, "parameterNumber": 1}
    instant = {"productDefinitionTemplateNumber": 1, **cloud, "typeOfFirstFixedSurface": 10}
    mean = instant | {"productDefinitionTemplateNumber": 11, "typeOfStatisticalProcessing": 0}
    path = write(tmp_path / "a.grib", instant | {"step": 0}, mean | {"stepRange": "0-6"})
    assert open_archive(path).tcc.GRIB_stepType == "avg"
    write(path, instant | {"step": 12})
    assert remedy(path, "stepType").tcc.GRIB_stepType == "instant"


def test_unknown_parameters_are_told_apart(tmp_path):
    unknown = {"productDefinitionTemplateNumber": 1, "parameterCategory": 1}
    kinds = (unknown | {"parameterNumber": number} for number in (250, 251))
    archive = open_archive(write(tmp_path / "a.grib", T2M, *kinds))
    assert list(archive) == ["t2m", "parameter_0_1_250", "parameter_0_1_251"]


def test_repeats_matter_only_in_the_variables_that_are_kept(tmp_path):
    path = write(tmp_path / "a.grib", T2M, *[T2M | {"paramId": 134}] * 2)
    assert list(open_archive(path, variables="t2m")) == ["t2m"]
    with pytest.raises(ValueError, match=r"a\.grib holds 'sp' .* twice"):
        open_archive(path)


@pytest.mark.parametrize(
    ("edition", "common", "key", "codes"),
    [
        (1, {"localDefinitionNumber": 1, "stream": "enfo"}, "type", ("em", "es")),
        (2, {"centre": 7, "productDefinitionTemplateNumber": 2}, "derivedForecast", (0, 2)),
    ],
)
def test_mean_and_spread(tmp_path, edition, common, key, codes):
    for code in codes:
        kinds = [common | {key: code, "paramId": 167, "day": day} for day in range(1, 5)]
        write(tmp_path / f"{code}.grib", *kinds, members=(), edition=edition)
    mean, spread = (
        xr.load_dataset(tmp_path / f"{code}.grib", engine="cfgrib", indexpath="").t2m
        for code in codes
    )
    archive = open_archive(tmp_path / "*.grib", variables="t2m")
    assert set(archive) == {"t2m_mean", "t2m_stddev"}
    theta = archive.varscale.fit(mean + 2 * spread, method="nll").theta
    np.testing.assert_allclose(theta, 2, rtol=1e-5)
    assert list(open_archive(tmp_path / f"{codes[0]}.grib")) == ["t2m"]
    archive[["t2m_mean"]].to_netcdf(tmp_path / "mean.nc")
    assert list(open_archive(tmp_path / "mean.nc")) == ["t2m_mean"]


def test_several_fields_in_one_message(tmp_path):
    single = write(tmp_path / "single.grib", T2M | {"step": 6}, T2M | {"step": 12}, members=[1])
    joint = eccodes.codes_grib_multi_new()
    with single.open("rb") as file:
        while (message := eccodes.codes_grib_new_from_file(file)) is not None:
            eccodes.codes_grib_multi_append(message, 4, joint)
            eccodes.codes_release(message)
    with (tmp_path / "joint.grib").open("wb") as file:
        eccodes.codes_grib_multi_write(joint, file)
    eccodes.codes_grib_multi_release(joint)
    xr.testing.assert_equal(open_archive(tmp_path / "joint.grib"), open_archive(single))


def test_a_file_that_changed_after_it_was_opened(tmp_path):
    archive = open_archive(write(tmp_path / "a.grib", T2M))
    write(tmp_path / "a.grib", T2M | {"step": 6})
    with pytest.raises(ValueError, match=r"a\.grib.* has changed"):
        archive.load()
