import shlex
import warnings
from typing import NamedTuple

import netCDF4
import pytest

import xvarscale
from xvarscale.cli import run


class Result(NamedTuple):
    code: int
    out: str
    err: str


class Command:
    """Runs `xvarscale` in this process, in the test's own folder."""

    def __init__(self, capsys):
        self._capsys = capsys

    def attempt(self, line, *more):
        with warnings.catch_warnings():
            warnings.simplefilter("default", UserWarning)  # for the command to print
            code = run([*shlex.split(line), *map(str, more)])
        return Result(code, *self._capsys.readouterr())

    def __call__(self, line, *more):
        """What a run prints, which must succeed without a warning."""
        result = self.attempt(line, *more)
        assert (result.code, result.err) == (0, "")
        return result.out

    def refusal(self, line, *more, code=1):
        """The one line that a failing run prints."""
        result = self.attempt(line, *more)
        assert result.code == code, result
        (message,) = result.err.splitlines()
        assert message.startswith("xvarscale: error: ")
        return message


@pytest.fixture
def command(capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return Command(capsys)


@pytest.fixture(scope="session")
def generated():
    return xvarscale.tutorial.ensemble(starts=60, members=7, lat=3, lon=4).drop_vars("true_theta")


@pytest.fixture
def ds(generated, command):
    """Generated forecasts with their observations, also in `paired.nc`."""
    generated.to_netcdf("paired.nc")
    return generated.copy()


@pytest.fixture
def model(ds):
    """A fit on `ds`, also in `model.nc`."""
    fitted = ds.varscale.fit("obs")
    fitted.save("model.nc")
    return fitted


@pytest.fixture
def cf_errors(monkeypatch):
    """The checker's errors in a file."""
    with warnings.catch_warnings(action="ignore"):
        base = pytest.importorskip("compliance_checker.base")
        from compliance_checker.cf.cf_base import CFBaseCheck
        from compliance_checker.suite import CheckSuite

        suite = CheckSuite()
        suite.load_all_available_checkers()
    # These two would go online. The table of names that comes with the checker is used instead.
    monkeypatch.setattr(CFBaseCheck, "_find_cf_standard_name_table", lambda self, ds: False)
    offline = ["check_taxa"]

    def failures(results):
        for result in results:
            passed, run = result.value if isinstance(result.value, tuple) else (result.value, 1)
            if result.weight == base.BaseCheck.HIGH and passed < run:
                yield from result.msgs
            yield from failures(result.children or ())

    def errors(path):
        with netCDF4.Dataset(path) as file, warnings.catch_warnings(action="ignore"):
            ((results, _),) = suite.run_all(file, ["cf:1.11"], skip_checks=offline).values()
        # It takes any dim called `time` for the valid time, which CF does not ask.
        return {
            text for text in failures(results) if "found: 'forecast_reference_time'" not in text
        }

    return errors
