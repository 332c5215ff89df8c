"""Chunks that suit both how a variable is stored and how a fit reads it."""

import math
from collections.abc import Hashable, Mapping, Sequence

import xarray as xr

from xvarscale._compat import dask_source, is_in_memory
from xvarscale.conventions.coordinates import chunk_count

# Blocks this small are recycled by the allocator; larger ones fault in fresh pages on every read.
TARGET_BYTES = 30 * 2**20
# Past this a block is cut even inside a stored chunk, which is then decompressed more than once.
CEILING_BYTES = 256 * 2**20
# Neighbouring values worth one read, each of which hands the GIL to another thread.
RUN_VALUES = 2**15
# A fit emits its sums once per cell and block, so that cost is shared among a block's samples.
SAMPLES_PER_BLOCK = 16
# A variable of more blocks than this gets larger ones, to spare the scheduler.
MANY_BLOCKS = 20_000


def streamed(array: xr.DataArray, realization: str | None) -> xr.DataArray:
    """Return ``array`` backed by NumPy or Dask, without ever loading a large file whole.

    Parameters
    ----------
    array
        Comes back as it is, unless it is an unread variable of a file opened without ``chunks``.
        That is loaded if small and chunked otherwise; the caller's object stays unread.
    realization
        The member dim, which no chunk splits.
    """
    variable = array.variable
    if is_in_memory(variable) or variable.chunks is not None:
        return array
    variable = variable.copy(deep=False)  # the copy has its own cache
    if variable.nbytes > TARGET_BYTES:
        stored = variable.encoding.get("preferred_chunks", {})
        variable = variable.chunk(
            block_shape(variable.sizes, variable.dtype.itemsize, stored, realization)
        )
    return array.copy(deep=False, data=variable.data)


def read_in_chunks(array: xr.DataArray, chunks: Mapping[Hashable, tuple[int, ...]]) -> xr.DataArray:
    """An array that is still unread, to be read in a forecast's ``chunks`` if that is cheap.

    Each task then reads its own part, which neither waits in memory nor travels between workers.
    """
    variable = array.variable
    if not chunks or is_in_memory(variable):
        return array
    wanted, data = [chunks[dim] for dim in array.dims], None
    if chunk_count(variable):
        source = dask_source(variable.data)  # a mosaic, if it is straight from `open_archive`
        data = source.rechunked(wanted) if hasattr(source, "rechunked") else None
    elif variable.nbytes > TARGET_BYTES:
        stored = variable.encoding.get("preferred_chunks", {})
        if is_worth_reading(wanted, [stored.get(dim, 1) for dim in array.dims]):
            data = variable.chunk(dict(zip(array.dims, wanted, strict=True))).data
    return array if data is None else array.copy(deep=False, data=data)


def is_worth_reading(chunks: Sequence[tuple[int, ...]], stored: Sequence[int]) -> bool:
    """Whether chunks are large enough to read one by one, and no shorter than the stored ones."""
    longest = [max(lengths) for lengths in chunks]
    return math.prod(longest) >= RUN_VALUES and all(
        length >= unit or len(lengths) == 1
        for length, unit, lengths in zip(longest, stored, chunks, strict=True)
    )


def block_shape(
    sizes: Mapping[Hashable, int],
    itemsize: int,
    stored: Mapping[Hashable, int],
    realization: Hashable | None,
    sample: Hashable | None = None,
    target: int | None = None,
) -> dict[Hashable, int]:
    """Choose a chunk length for each dim: whole members, whole stored chunks, a bounded size.

    Parameters
    ----------
    sizes
        The variable's dims, slowest in storage first.
    itemsize
        Bytes per decoded value.
    stored
        The file's own chunk lengths. Dims left out can be cut anywhere.
    realization
        The member dim, if any.
    sample
        The dim a fit will probably reduce over; by default the slowest.
    target
        Bytes to aim for; by default more for a huge variable than for a modest one.
    """
    sizes = {dim: max(size, 1) for dim, size in sizes.items()}
    free = [dim for dim in sizes if dim != realization]
    unit = {dim: min(stored.get(dim, 1), sizes[dim]) for dim in free}
    block = {**sizes, **unit}
    total = itemsize * math.prod(sizes.values())
    goal = target or min(max(TARGET_BYTES, total // MANY_BLOCKS), CEILING_BYTES // 2)

    def longest(dim: Hashable, budget: int) -> int:
        return budget // (itemsize * math.prod(block.values()) // block[dim])

    def grow(dim: Hashable, limit: int) -> None:
        units = min(longest(dim, goal), limit + unit[dim] - 1) // unit[dim]
        if units * unit[dim] > block[dim]:
            block[dim] = _even_length(sizes[dim], unit[dim], units)

    run = 1
    for dim in reversed(sizes):
        if dim in unit:
            grow(dim, math.ceil(RUN_VALUES / run))
        run *= block[dim]
    if free:
        grow(sample if sample in unit else free[0], SAMPLES_PER_BLOCK)
    for dim in reversed(free):
        grow(dim, sizes[dim])
    for dim in free:
        if (allowed := max(longest(dim, CEILING_BYTES), 1)) < block[dim]:
            block[dim] = _even_length(block[dim], 1, allowed)
    return block


def _even_length(size: int, unit: int, most_units: int) -> int:
    """A multiple of ``unit`` that cuts ``size`` into few pieces of like length."""
    units = math.ceil(size / unit)
    pieces = math.ceil(units / most_units)
    return min(math.ceil(units / pieces) * unit, size)
