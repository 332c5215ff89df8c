"""Time and peak memory as archives grow: on disk, on a cluster, and in the graph. Linux only."""

import argparse
import os
import re
import signal
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context
from pathlib import Path
from typing import Any

import dask
import xarray as xr

import xvarscale
from benchmarks.archives import (
    STORAGES,
    count_starts,
    generate,
    local_client,
    write_archive,
    write_unfilled,
)
from benchmarks.timing import print_table

VERBS = ("fit", "verify", "rescale", "emos", "network", "events", "cross_fit", "cross_validate")
OPENERS = ("open_archive", "xarray")
CHUNK_GIGABYTES = 0.05  # of generated data, and of what open_mfdataset is asked for
Rows = Iterator[list[object]]


def peak_megabytes() -> int:
    """The most memory this process has held. `getrusage` would count its parent's too."""
    status = Path("/proc/self/status").read_text()
    return int(re.findall(r"VmHWM:\s*(\d+)", status)[0]) * 1024 // 10**6


def timed(run: Callable[[], Any]) -> tuple[Any, float]:
    started = time.perf_counter()
    return run(), time.perf_counter() - started


def open_files(opener: str, paths: list[Path], side: int) -> xr.Dataset:
    if opener == "open_archive":
        return xvarscale.open_archive(paths)
    if len(paths) == 1:
        return xr.open_dataset(paths[0])
    return xr.open_mfdataset(paths, chunks={"time": count_starts(CHUNK_GIGABYTES, side)})


def run_verb(verb: str, opener: str, paths: list[Path], obs: Path, side: int) -> tuple[float, int]:
    """Seconds and peak MB from opening the files to the result. `fit` must have run before."""
    started = time.perf_counter()
    forecasts, observed = open_files(opener, paths, side), open_files(opener, [obs], side)
    saved = obs.with_name("model.nc")
    if verb == "fit":
        forecasts.varscale.fit(observed).save(saved)
    elif verb in ("emos", "network"):
        forecasts.varscale.fit(observed, method=verb).compute()
    elif verb == "cross_fit":
        forecasts.varscale.cross_fit(observed).compute()
    elif verb == "events":
        levels = [270, 275, 280, 285, 290]
        events = {"thresholds": levels, "edges": levels, "scores": ["brier", "rps"]}
        forecasts.varscale.verify(observed, xvarscale.load(saved), **events).compute()
    elif verb == "cross_validate":
        forecasts.varscale.cross_validate(observed, methods=["nll", "ratio"]).compute()
    elif verb == "verify":
        forecasts.varscale.verify(observed, model=xvarscale.load(saved)).compute()
    else:
        forecasts.varscale.rescale(xvarscale.load(saved)).to_netcdf(obs.with_name("rescaled.nc"))
    return time.perf_counter() - started, peak_megabytes()


def disk_rows(options: argparse.Namespace, gigabytes: float, storage: str) -> Rows:
    starts, side = count_starts(gigabytes, options.side), options.side
    with tempfile.TemporaryDirectory(dir=options.folder) as folder:
        paths, obs = write_archive(Path(folder), storage, starts, side)
        for opener in options.openers:
            for verb in dict.fromkeys(["fit", *options.verbs]):
                if verb == "rescale" and opener != "open_archive":
                    continue  # without chunks, the result would be computed in memory
                with ProcessPoolExecutor(1, get_context("spawn")) as fresh:
                    seconds, peak = fresh.submit(run_verb, verb, opener, paths, obs, side).result()
                obs.with_name("rescaled.nc").unlink(missing_ok=True)
                yield [gigabytes, storage, opener, verb, f"{seconds:.1f}", peak]


def on_disk(options: argparse.Namespace) -> None:
    """Each verb in a fresh process, whose imports and loading of kernels are in the time."""
    rows = (
        row
        for gigabytes in options.gigabytes
        for storage in options.storages
        for row in disk_rows(options, gigabytes, storage)
    )
    print_table(["GB", "storage", "opened with", "verb", "seconds", "peak MB"], rows)


def bytes_sent(dask_worker: Any) -> int:
    return dask_worker.transfer_outgoing_bytes_total


def tasks_done(dask_worker: Any) -> int:
    return dask_worker.state.executed_count


def fit_on_cluster(data: xr.Dataset, method: str, workers: int, *, kill: bool) -> tuple[Any, ...]:
    """The model, seconds, workers restarted, MB sent between workers and a worker's peak MB."""
    with local_client(workers, memory_limit="1GB") as client:
        before = set(client.run(os.getpid).values())
        started = time.perf_counter()
        future = client.compute(data.varscale.fit("obs", method=method).parameters)
        if kill:
            while sum(client.run(tasks_done).values()) < data.t2m.data.npartitions / 2:
                time.sleep(0.2)
            if future.done():
                raise RuntimeError("the fit ended before the kill; ask for more gigabytes")
            os.kill(min(before), signal.SIGKILL)
        found, seconds = future.result(), time.perf_counter() - started
        client.wait_for_workers(workers)
        restarts = len(before - set(client.run(os.getpid).values()))
        sent, peaks = client.run(bytes_sent).values(), client.run(peak_megabytes).values()
    return found, seconds, restarts, round(sum(sent) / 1e6), max(peaks)


def on_cluster(options: argparse.Namespace) -> None:
    """Generated data on workers of 1 GB: undisturbed, then with one worker killed halfway."""

    def rows() -> Rows:
        side, starts = options.side, count_starts(CHUNK_GIGABYTES, options.side)
        for method, gigabytes in zip(("auto", "emos"), options.generated_gigabytes, strict=True):
            data = generate(count_starts(gigabytes, side) // starts, starts, side)
            job = method, f"{data.t2m.nbytes / 1e9:.0f}"
            first, seconds, *counts = fit_on_cluster(data, method, options.workers, kill=False)
            yield [*job, "undisturbed", f"{seconds:.1f}", *counts, ""]
            other, seconds, *counts = fit_on_cluster(data, method, options.workers, kill=True)
            change = max(float(abs(other[name] - x).max()) for name, x in first.items())
            yield [*job, "a worker killed", f"{seconds:.1f}", *counts, f"{change:.0e}"]

    header = ["method", "GB", "run", "seconds", "restarts", "MB between workers"]
    print_table([*header, "peak MB of a worker", "largest change in a parameter"], rows())


def graph_rows(options: argparse.Namespace) -> Rows:
    chunks, side = options.chunks, options.side
    generate(2, 1, 2).varscale.fit("obs").compute()  # imports are not graph building
    with tempfile.TemporaryDirectory(dir=options.folder) as folder:
        path, obs = write_unfilled(Path(folder), chunks, side)
        whole_fields = {"time": 1, "lat": -1, "lon": -1}
        model, seconds = timed(
            lambda: xvarscale.open_archive(path, chunks=whole_fields).varscale.fit(
                xvarscale.open_archive(obs)
            )
        )
    yield [f"open_archive and fit, {chunks:,} chunks, not computed", f"{seconds:.2f} s"]
    tasks, seconds = timed(lambda: len(dask.optimize(model.theta.data)[0].dask))
    yield [f"Dask's expansion of that graph into {tasks:,} tasks", f"{seconds:.1f} s"]

    # With next to no data in a chunk, what remains is the cost of its tasks.
    few = options.tiny_chunks
    compute = generate(few, 1, 2).varscale.fit("obs").theta.data.compute
    _, seconds = timed(partial(compute, scheduler="threads"))
    yield ["a tiny chunk, on threads", f"{1e3 * seconds / few:.2f} ms"]
    with local_client(options.workers) as client:
        generate(4 * options.workers, 1, 2).varscale.fit("obs").compute()
        here, there = time.process_time(), client.run(time.process_time)
        _, seconds = timed(compute)
        here = time.process_time() - here
        workers = sum(client.run(time.process_time).values()) - sum(there.values())
    yield ["a tiny chunk, on the cluster", f"{1e3 * seconds / few:.2f} ms"]
    yield ["its CPU time in the client and scheduler", f"{1e3 * here / few:.2f} ms"]
    yield ["its CPU time in the workers", f"{1e3 * workers / few:.2f} ms"]


def in_graph(options: argparse.Namespace) -> None:
    print_table(["step", "time"], graph_rows(options))


def main() -> None:
    parts = {"disk": on_disk, "cluster": on_cluster, "graph": in_graph}
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--parts", nargs="+", choices=parts, default=list(parts))
    add("--side", type=int, default=160, help="grid points along each axis")
    add("--gigabytes", type=float, nargs="+", default=[2, 20], help="on disk; needs twice the room")
    add("--storages", nargs="+", choices=STORAGES, default=["plain", "file per member"])
    add("--openers", nargs="+", choices=OPENERS, default=OPENERS)
    add("--verbs", nargs="+", choices=VERBS, default=VERBS)
    add("--folder", help="where the files go; by default the temporary folder")
    add("--generated-gigabytes", type=float, nargs=2, default=[200, 10], help="for auto and emos")
    add("--workers", type=int, default=2)
    add("--chunks", type=int, default=100_000, help="in the graph that is only built")
    add("--tiny-chunks", type=int, default=5000, help="in the graph that is run")
    options = parser.parse_args()
    for part in options.parts:
        parts[part](options)


if __name__ == "__main__":
    main()
