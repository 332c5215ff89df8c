import shlex
import warnings
from typing import NamedTuple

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
