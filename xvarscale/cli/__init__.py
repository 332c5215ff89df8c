"""The ``xvarscale`` command: a front door for shell scripts, with no arithmetic of its own.

Each verb imports the layers below when it runs, so that ``--help`` and usage errors need none.
"""

from xvarscale.cli.process import main, run

__all__ = ["main", "run"]
