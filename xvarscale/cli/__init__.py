"""The ``xvarscale`` command: its verbs, exit codes and signals. It has no arithmetic of its own.

Each verb imports Dask and the kernels when it runs, so that ``--help`` and usage errors need none.
"""

from __future__ import annotations

import gc
import os
import signal
import sys
import threading
import warnings
from collections.abc import Sequence
from typing import Any, NoReturn

import click

from xvarscale.cli import applying, console, modelling, verifying
from xvarscale.version import __version__

FAILED, BUG = 1, 70  # click gives 2 to usage errors; 70 is EX_SOFTWARE
USERS_MISTAKES = (ValueError, TypeError, KeyError, OSError, ImportError, MemoryError)
SIGNALS = [s for s in signal.Signals if s.name in ("SIGINT", "SIGTERM", "SIGHUP")]
SECONDS_TO_CLEAN_UP = 5


@click.group(
    commands=[
        modelling.fit,
        modelling.cross_fit,
        modelling.update,
        modelling.merge,
        applying.apply,
        applying.calibrate,
        verifying.verify,
        verifying.cross_validate,
        verifying.climatology,
        modelling.attach,
        modelling.info,
    ],
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
@click.version_option(__version__, message="xvarscale %(version)s")
def command() -> None:
    """Correct the spread of probabilistic forecasts.

    \b
      xvarscale fit hindcasts/*.nc --obs analyses/*.nc -o model.nc
      xvarscale apply model.nc today.nc -o calibrated.nc

    Forecasts and observations are netCDF, zarr, GRIB or tables: files, folders or quoted globs.
    """


class Stopped(BaseException):
    """A signal asked the process to end."""

    def __init__(self, number: int):
        self.signal = signal.Signals(number)


def run(arguments: Sequence[str]) -> int:
    """Run one command in this process, and return its exit code."""
    with warnings.catch_warnings():
        warnings.showwarning = console.warning_printer()
        try:
            return command.main(arguments, "xvarscale", standalone_mode=False) or 0
        except click.exceptions.NoArgsIsHelpError as error:
            error.show()
            return error.exit_code
        except click.UsageError as error:
            path = error.ctx.command_path if error.ctx else "xvarscale"
            console.complain("error", f"{error.format_message()} See '{path} --help'.")
            return error.exit_code
        except Exception as error:
            is_bug = not isinstance(error, USERS_MISTAKES)
            if is_bug or os.environ.get("XVARSCALE_TRACEBACK"):
                console.print_traceback(error)
            console.complain("error", console.explanation(error))
            return BUG if is_bug else FAILED


def main() -> NoReturn:
    """The entry point."""
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    # Nearly every object is made by an import and lives to the end, so collecting often is waste.
    gc.set_threshold(200_000)
    for number in SIGNALS:
        if signal.getsignal(number) != signal.SIG_IGN:  # as under nohup
            signal.signal(number, _stop)
    try:
        code = run(sys.argv[1:])
    except Stopped as stop:
        console.complain("error", f"stopped by {stop.signal.name}")
        # Dying of the signal tells a shell to end its loop too, and waits for no thread.
        signal.signal(stop.signal, signal.SIG_DFL)
        signal.raise_signal(stop.signal)
        code = 128 + stop.signal
    gc.freeze()
    sys.exit(code)


def _stop(number: int, frame: Any) -> NoReturn:
    """Unwind, which deletes unfinished files. A second signal or a hang cannot prevent the end."""
    for other in SIGNALS:
        signal.signal(other, signal.SIG_IGN)
    deadline = threading.Timer(SECONDS_TO_CLEAN_UP, os._exit, [128 + number])
    deadline.daemon = True
    deadline.start()
    raise Stopped(number)
