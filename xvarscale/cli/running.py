"""Where Dask runs, and how far it has come."""

from __future__ import annotations

import logging
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from importlib.util import find_spec
from typing import Any

import click
import dask
from dask.callbacks import Callback
from dask.system import CPU_COUNT

from xvarscale.cli import console
from xvarscale.reduce.deferred import is_lazy


@dataclass(frozen=True)
class Runner:
    """This process's threads, or a cluster's."""

    threads: int
    client: Any = None

    def compute(self, title: str, result: Any) -> Any:
        """Compute a Model or a Dataset, under a progress bar."""
        with console.progress(title) as report:
            if report is None or not is_lazy(result):
                return result.compute()
            if self.client is not None:
                return self._watch(self.client.compute(result), report)

            def finished(key: Any, value: Any, graph: Any, state: Any, worker: Any) -> None:
                stages = ("finished", "running", "ready", "waiting")
                report(len(state["finished"]), sum(len(state[stage]) for stage in stages))

            with Callback(posttask=finished):
                return result.compute()

    def _watch(self, future: Any, report: console.Report) -> Any:
        from distributed.diagnostics.progressbar import ProgressBar

        class Relay(ProgressBar):
            def _draw_bar(self, remaining: int, all: int, **status: Any) -> None:
                report(all - remaining, all)

        self.client.sync(Relay([future], self.client.scheduler.address).listen)
        return future.result()


@contextmanager
def runner(
    threads: int | None = None, workers: int | None = None, scheduler: str | None = None
) -> Iterator[Runner]:
    """Set Dask up as the options say."""
    if scheduler is not None and (workers or threads):
        raise click.UsageError("A --scheduler has its own workers and threads.")
    if scheduler is None and workers is None:
        with dask.config.set(scheduler="threads", num_workers=threads):
            yield Runner(threads or CPU_COUNT)
        return
    if find_spec("distributed") is None:
        raise ImportError(
            "--workers and --scheduler need an extra: pip install 'xvarscale[distributed]'"
        )
    from distributed import Client, KilledWorker

    warnings.filterwarnings("ignore", "Sending large graph")  # the model; no option changes that
    with ExitStack() as stack:
        cluster = scheduler or stack.enter_context(_local_cluster(workers, threads))
        client = stack.enter_context(Client(cluster))
        if workers:  # they pass their warnings on to this process, which prints them
            client.run(warnings.simplefilter, "ignore")
        try:
            yield Runner(max(sum(client.nthreads().values()), 1), client)
        except KilledWorker as error:
            raise MemoryError(
                "Workers died again and again, probably for lack of memory. Use fewer of them, or "
                "smaller --chunks."
            ) from error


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
