"""Where Dask runs, and how far it has come."""

from __future__ import annotations

import logging
import signal
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import Any

import click
import dask
from dask import threaded
from dask.callbacks import Callback
from dask.system import CPU_COUNT

from xvarscale._compat import follow_progress
from xvarscale.cli import console
from xvarscale.cli.outputs import require


@dataclass(frozen=True)
class Runner:
    """This process's threads, or a cluster's."""

    threads: int
    client: Any = None

    def compute(self, title: str, *results: Any) -> tuple[Any, ...]:
        """Compute Models or Datasets together, under a progress bar."""
        with console.progress(title) as report:
            if report is None:
                return dask.compute(*results)
            if self.client is not None:
                return self._watch(dask.persist(*results), report)

            def finished(key: Any, value: Any, graph: Any, state: Any, worker: Any) -> None:
                stages = ("finished", "running", "ready", "waiting")
                report(len(state["finished"]), sum(len(state[stage]) for stage in stages))

            with Callback(posttask=finished):
                return dask.compute(*results)

    def _watch(self, started: tuple[Any, ...], report: console.Report) -> tuple[Any, ...]:
        from distributed import futures_of

        follow_progress(self.client, futures_of(started), report)
        return dask.compute(*started)


@contextmanager
def runner(
    threads: int | None = None, workers: int | None = None, scheduler: str | None = None
) -> Iterator[Runner]:
    """Set Dask up as the options say."""
    if scheduler is not None and (workers or threads):
        raise click.UsageError("A --scheduler has its own workers and threads.")
    if scheduler is None and workers is None:
        # Given the name "threads", Dask would import all of distributed to look for a client.
        with dask.config.set(scheduler=threaded.get, num_workers=threads):
            yield Runner(threads or CPU_COUNT)
        return
    require("distributed", "distributed", "--workers" if workers else "--scheduler")
    from distributed import Client, KilledWorker

    warnings.filterwarnings("ignore", "Sending large graph")  # the model; no option changes that
    with ExitStack() as stack:
        cluster = scheduler or stack.enter_context(_local_cluster(workers, threads))
        client = stack.enter_context(Client(cluster))
        if workers:
            client.run(_keep_quiet)
        try:
            yield Runner(max(sum(client.nthreads().values()), 1), client)
        except KilledWorker as error:
            raise MemoryError(
                "Workers died again and again, probably for lack of memory. Use fewer of them, or "
                "smaller --chunks."
            ) from error


def _keep_quiet() -> None:
    """Leave warnings, which a worker passes on, and Ctrl-C to the command's own process."""
    warnings.simplefilter("ignore")
    signal.signal(signal.SIGINT, signal.SIG_IGN)


def _local_cluster(workers: int | None, threads: int | None) -> Any:
    from distributed import LocalCluster

    return LocalCluster(
        n_workers=workers,
        threads_per_worker=threads or 1,
        host="127.0.0.1",
        dashboard_address=None,
        scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
        silence_logs=logging.CRITICAL,
    )
