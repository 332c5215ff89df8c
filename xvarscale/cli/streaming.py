"""Writing lazy Datasets to netCDF and zarr in bounded memory, and to CSV.

Workers only compute, and this process alone writes. HDF5 is not safe with several writers, and a
cluster need not see the output's disk. Several files are written in one pass over their input.
"""

from __future__ import annotations

import errno
import json
import math
import warnings
from collections.abc import Hashable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple

import dask
import dask.array as da
import netCDF4
import numpy as np
import xarray as xr
from dask.base import get_scheduler
from dask.core import flatten
from dask.optimization import cull
from dask.order import order

from xvarscale._compat import NETCDF_LOCK, ArrayWriter
from xvarscale.cli import console, spreadsheets
from xvarscale.cli.cf import with_cf_metadata
from xvarscale.cli.running import Runner
from xvarscale.storage.atomic import flushing

# Two batches are in memory: one is written while the next is computed.
BATCH_BYTES_PER_THREAD = 32 * 2**20
LARGEST_BATCH_BYTES = 256 * 2**20
STORED_CHUNK_BYTES = 4 * 2**20
_CF_ENCODING = ("units", "calendar", "bounds", "grid_mapping", "cell_measures")


class Block(NamedTuple):
    """One Dask chunk, and its place in a file."""

    key: Any
    variable: Any
    region: tuple[slice, ...]
    nbytes: int


def write(datasets: Mapping[Path, xr.Dataset], runner: Runner) -> None:
    """Write each Dataset to its path, in the format that the suffix names."""
    warnings.filterwarnings("ignore", "endian-ness")  # zarr's "<f4" is our "=f4"
    pending = ArrayWriter()  # takes the Dask arrays, encoded, and writes all others at once
    with ExitStack() as stack:
        for path, dataset in datasets.items():
            start = {".csv": _csv, ".zarr": _zarr}.get(path.suffix.lower(), _netcdf)
            stack.enter_context(start(dataset, path, pending))
        report = stack.enter_context(console.progress("writing"))
        done, total = 0, sum(array.nbytes for array in pending.sources)
        for block, values in _computed_blocks(pending.sources, pending.targets, runner):
            with _writing():
                block.variable[block.region or ...] = values
            if report:
                report(done := done + block.nbytes, total)


@contextmanager
def _netcdf(dataset: xr.Dataset, path: Path, pending: ArrayWriter) -> Iterator[None]:
    dataset = _for_netcdf(with_cf_metadata(dataset))
    is_compressed = any(
        one.chunks and one.encoding.get("zlib") for one in dataset.variables.values()
    )
    unwritten = ArrayWriter() if is_compressed else pending
    with _new_file(path) as store, flushing(path):
        with _writing():
            dataset.dump_to_store(store, writer=unwritten)
        if not is_compressed:
            yield
            return
    from xvarscale.cli.deflating import reopened

    with flushing(path), reopened(path, unwritten, pending):
        yield


@contextmanager
def _zarr(dataset: xr.Dataset, path: Path, pending: ArrayWriter) -> Iterator[None]:
    """In format 2, which every reader knows, and which has a type for text."""
    import zarr

    dataset = with_cf_metadata(dataset)
    for variable in dataset.variables.values():
        variable.encoding = {k: v for k, v in variable.encoding.items() if k in _CF_ENCODING}
        if variable.chunks:
            variable.encoding["chunks"] = tuple(max(*lengths, 1) for lengths in variable.chunks)
    store = xr.backends.ZarrStore.open_group(path, mode="w", zarr_format=2, safe_chunks=False)
    dataset.dump_to_store(store, writer=pending)
    yield
    zarr.consolidate_metadata(path)


@contextmanager
def _csv(dataset: xr.Dataset, path: Path, pending: ArrayWriter) -> Iterator[None]:
    table = spreadsheets.as_table(dataset).copy(deep=False)
    for variable in table.variables.values():
        if variable.chunks is not None:
            pending.add(variable.data, values := np.empty(variable.shape, variable.dtype))
            variable.data = values
    yield
    spreadsheets.write_csv(table, path)


@contextmanager
def _writing() -> Iterator[None]:
    try:
        yield
    except RuntimeError as error:  # how netCDF4 reports a failed write, without its cause
        raise OSError(errno.EIO, f"the disk may be full ({error})") from error


@contextmanager
def _new_file(path: Path) -> Iterator[Any]:
    store = xr.backends.NetCDF4DataStore.open(path, "w", lock=NETCDF_LOCK)
    try:
        store.ds.set_fill_off()  # or every variable is written twice
        yield store
    except Exception:
        with suppress(RuntimeError):
            store.close()
        raise
    with _writing():
        store.close()


def _for_netcdf(dataset: xr.Dataset) -> xr.Dataset:
    dataset = dataset.copy(deep=False)
    items: list[Any] = [dataset, *dataset.variables.values()]
    for item in items:
        item.attrs = {key: _attribute(value) for key, value in item.attrs.items()}
    for variable in dataset.variables.values():
        _mark_gaps(variable)
        if variable.chunks and variable.encoding.get("zlib"):
            chunk = _stored_chunk(variable.chunks, variable.dtype.itemsize)
            variable.encoding.update(chunksizes=chunk, original_shape=variable.shape)
    return dataset


def _mark_gaps(variable: xr.Variable) -> None:
    """Floats that are stored as integers need a fill value, or NaN would be cast to a number."""
    encoding = variable.encoding
    stored = np.dtype(encoding.get("dtype", float))
    has_marker = any(encoding.get(key) is not None for key in ("_FillValue", "missing_value"))
    if variable.dtype.kind != "f" or stored.kind not in "iu" or has_marker:
        return
    if stored.itemsize > 1 and "_Unsigned" not in encoding:
        encoding["_FillValue"] = netCDF4.default_fillvals[stored.str[1:]]
    else:  # every stored number is a value, so keep the unpacked ones
        packing = ("dtype", "scale_factor", "add_offset", "_Unsigned")
        variable.encoding = {key: encoding[key] for key in encoding.keys() - packing}
        variable.attrs = {k: v for k, v in variable.attrs.items() if not k.startswith("valid_")}


def _attribute(value: Any) -> Any:
    """A zarr store may hold any JSON. What netCDF has no type for becomes text."""
    items = value if isinstance(value, list) else [value]
    kinds = {type(item) for item in items}
    is_json_only = kinds & {bool, dict, list, type(None)} or (str in kinds and len(kinds) > 1)
    return json.dumps(value) if is_json_only else value


def _stored_chunk(blocks: Sequence[Sequence[int]], itemsize: int) -> tuple[int, ...]:
    """Cut a compressed variable where its blocks are cut, so that nothing is compressed twice."""
    shape = [math.gcd(*(lengths[:-1] or lengths)) for lengths in blocks]
    for axis in range(len(shape) - 1):
        if math.prod(shape) * itemsize > STORED_CHUNK_BYTES:
            shape[axis] = 1
    return tuple(shape)


def _computed_blocks(
    arrays: Sequence[da.Array], variables: Sequence[Any], runner: Runner
) -> Iterator[tuple[Block, Any]]:
    """Every block with its values, a batch at a time."""
    keys = [list(flatten(array.__dask_keys__())) for array in arrays]
    if not keys:
        return
    whole = dask.highlevelgraph.HighLevelGraph.merge(*(array.dask for array in arrays))
    graph = dict(da.optimize(whole, keys))
    rank = order(graph)  # which puts blocks that come from the same read next to each other
    blocks = sorted(
        (block for item in zip(arrays, keys, variables, strict=True) for block in _blocks(*item)),
        key=lambda block: rank[block.key],
    )
    get = get_scheduler()

    def compute(batch: list[Block]) -> list[tuple[Block, Any]]:
        wanted = [block.key for block in batch]
        return list(zip(batch, get(cull(graph, wanted)[0], wanted), strict=True))

    ahead, running = ThreadPoolExecutor(1), []
    try:
        for batch in _batches(blocks, runner.threads):
            running.append(ahead.submit(compute, batch))
            if len(running) > 1:
                yield from running.pop(0).result()
        yield from running.pop().result()
    finally:
        ahead.shutdown(wait=False, cancel_futures=True)


def _blocks(array: da.Array, keys: Sequence[Hashable], variable: Any) -> Iterator[Block]:
    for key, region in zip(keys, da.core.slices_from_chunks(array.chunks), strict=True):
        size = math.prod(span.stop - span.start for span in region)
        yield Block(key, variable, region, size * array.dtype.itemsize)


def _batches(blocks: Sequence[Block], threads: int) -> Iterator[list[Block]]:
    budget = min(threads * BATCH_BYTES_PER_THREAD, LARGEST_BATCH_BYTES)
    batch: list[Block] = []
    size = 0
    for block in blocks:
        if size >= budget:
            yield batch
            batch, size = [], 0
        batch.append(block)
        size += block.nbytes
    yield batch
