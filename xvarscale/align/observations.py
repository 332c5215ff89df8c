"""Finding the observation of each forecast case: one record, or a statistic of a run of them."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Collection, Hashable, Mapping
from typing import NamedTuple

import numpy as np
import xarray as xr

from xvarscale._compat import is_in_memory
from xvarscale.align.gather import Chunks, Positions, arranged, gather, narrowed
from xvarscale.align.labels import Matcher
from xvarscale.align.time_matching import TIMELESS, is_laid_out_alike, match_times
from xvarscale.align.times import UnknownTimeError, Valid
from xvarscale.cases import DATA_LIMIT
from xvarscale.conventions.coordinates import (
    Labels,
    chunk_count,
    read,
    same_labels,
    show,
    show_coord,
)
from xvarscale.conventions.roles import TABLE, meaning
from xvarscale.io.chunking import TARGET_BYTES, block_shape, read_in_chunks
from xvarscale.io.decoding import readable

_REMEDY = (
    "If they are stations or on another grid, bring the forecast to them with "
    "varscale.at(observations); if they cover less, select that from both"
)
RECORD = "__record__"
STATISTICS = ("sum", "mean", "maximum", "minimum")


class Match(NamedTuple):
    """Where each forecast case finds its observation. It follows from the labels alone."""

    records: list[Positions]  # one, or more for repeated times; none if the labels are the same
    present: xr.Variable | None = None  # which times have an observation; None if all do


def as_single(observed: xr.DataArray, forecast: Labels) -> xr.DataArray:
    """The observations with one value a case: without a dim of members, or of releases."""
    coords, owner = observed.coords.variables, owner_of(observed)
    for dim in [dim for dim in observed.dims if dim not in forecast.sizes]:
        if meaning(dim, coords.get(dim)) == "realization":
            if observed.sizes[dim] != 1:
                raise ValueError(
                    f"{owner} have {observed.sizes[dim]} members along {dim!r}; "
                    "select one, or take their mean"
                )
            observed = observed.isel({dim: 0}, drop=True)
        elif dim == TABLE["scalars"]["releases"] and observed.sizes[dim]:
            order = np.argsort(read(coords[dim])) if dim in coords else range(observed.sizes[dim])
            releases = [readable(observed.isel({dim: i}, drop=True), None, owner) for i in order]
            observed = functools.reduce(xr.DataArray.fillna, releases)
            observed = observed.assign_attrs(releases[0].attrs)
    return observed


def match_cases(
    forecast: Labels,
    valid: Valid,
    labels: Labels,
    given: str | xr.DataArray | None,
) -> Match:
    """Match the labels of a forecast's cases, so without its members, with the observations'.

    `valid` is its valid times, or why they are unknown, which is raised if they turn out to be
    needed. `given` is the argument ``valid_time=``, which overrules the labels.
    """
    overruled = is_overruled(forecast, given)
    by_valid_time = overruled and forecast.roles.lead not in forecast.sizes
    if not by_valid_time and same_labels(forecast, labels):
        return Match([])

    matcher = Matcher(labels, forecast, _REMEDY, expect_labels=True)
    matcher.check_scalars(skip=[labels.roles.lead])
    copies: list[Positions] = [{}]
    if by_valid_time or not is_laid_out_alike(matcher):
        copies = match_times(matcher, valid)
    timely = [dim for dim in labels.sizes if dim == "sample" or labels.tells_time(dim)]
    dims = tuple(dim for dim in labels.sizes if dim not in copies[0])
    positions = matcher.match(dims, optional=timely, known=copies[0], spare_singles=True)
    repeating = _repeating_dims(forecast, given) if copies[0] else ()
    _check_coverage(matcher, positions, valid, repeating)
    records = [positions, *(positions | copy for copy in copies[1:])]
    return Match(records, _present(matcher, positions, [*timely, *copies[0]]))


def is_overruled(forecast: Labels, given: str | xr.DataArray | None) -> bool:
    """Whether the argument ``valid_time=`` says something other than the forecast's labels."""
    return given is not None and not (isinstance(given, str) and given == forecast.roles.valid)


def observe(
    observed: xr.DataArray,
    match: Match,
    sizes: Mapping[Hashable, int],
    valid: object,
    chunks: Chunks,
) -> xr.Variable:
    """The observations on a forecast's cases and chunks. Of a file, only what is needed is read."""
    owner = owner_of(observed)
    if not match.records:
        variable = readable(read_in_chunks(observed, chunks), None, owner).variable
        return arranged(variable, sizes, chunks)

    def read_at(positions: Positions) -> xr.Variable:
        array, positions = narrowed(observed, positions)
        variable = readable(array, None, owner).variable
        if TIMELESS in positions:
            variable = variable.set_dims((TIMELESS, *variable.dims))
        return gather(variable, positions, sizes, chunks)

    def merged(first: xr.Variable, again: xr.Variable) -> xr.Variable:
        """Two records of the same times as one. Lazy records are compared when they are read."""
        merge = functools.partial(_merge_block, owner)
        dtypes = [np.result_type(first.dtype, again.dtype)]
        return xr.apply_ufunc(merge, first, again, valid, dask="parallelized", output_dtypes=dtypes)

    return functools.reduce(merged, map(read_at, match.records))


def observe_windows(
    observed: xr.DataArray,
    windows: Windows,
    forecast: Labels,
    given: str | xr.DataArray | None,
    chunks: Chunks,
) -> xr.Variable:
    """`observe`, where each case takes a statistic of several records."""
    timely = [name for name in forecast.coords if forecast.tells_time(name)]
    cells = forecast.without([*timely, *windows.which.dims, *_repeating_dims(forecast, given)])
    labels = Labels.of(observed, owner_of(observed))

    def read_records(dates: np.ndarray, record_chunks: Chunks) -> xr.Variable:
        times = xr.Variable(RECORD, dates, {"standard_name": "time"})
        sizes, coords = {RECORD: dates.size, **cells.sizes}, {RECORD: times, **cells.coords}
        wanted = Labels(forecast.owner, sizes, coords)
        match = match_cases(wanted, times, labels, None)
        return observe(observed, match, wanted.sizes, times, record_chunks)

    is_large = not is_in_memory(observed.variable) and observed.nbytes > TARGET_BYTES
    is_lazy = bool(chunks or chunk_count(observed.variable) or is_large)
    values, which = reduced(windows, read_records, cells.sizes, is_lazy)
    positions = {dim: xr.Variable((dim,), np.arange(size)) for dim, size in cells.sizes.items()}
    return gather(values, {RECORD: which, **positions}, forecast.sizes, chunks)


def owner_of(observed: xr.DataArray) -> str:
    """The words for the observations in an error."""
    return "the observations" + ("" if observed.name is None else f" {observed.name!r}")


def _repeating_dims(forecast: Labels, given: str | xr.DataArray | None) -> Collection[Hashable]:
    """In an archive indexed by valid time, the dims of the starts or leads that share each one."""
    roles = forecast.roles
    name = roles.valid if given is None else given
    if not (isinstance(name, str) and name in forecast.sizes) or forecast.meanings[name] == "start":
        return ()
    if given is None and name == "time":  # beside a lead it may be a start, mislabelled by a tool
        return forecast.dims_of(roles.start)
    return (*forecast.dims_of(roles.start), *forecast.dims_of(roles.lead))


def _check_coverage(
    matcher: Matcher,
    positions: Positions,
    valid: Valid,
    repeating: Collection[Hashable],
) -> None:
    """Refuse to use one observation all along a dim of the forecast."""
    forecast, source = matcher.wanted, matcher.source
    covered = {dim for position in positions.values() for dim in position.dims}
    for dim, size in forecast.sizes.items():
        if size <= 1 or dim in covered or dim in repeating:
            continue
        if forecast.tells_time(dim) and any(map(source.tells_time, source.meanings)):
            if isinstance(valid, UnknownTimeError):
                raise valid
            raise UnknownTimeError(
                forecast, f"the valid times {show_coord(valid)} do not depend on its dim {dim!r}"
            )
        raise ValueError(
            f"{forecast.owner} has the dim {dim!r} (length {size}), which {matcher.source.owner}, "
            f"with dims {list(matcher.source.sizes)}, lack. Select along it; or pass valid_time= "
            f"if it is a lead; or, if one observation holds all along it, use expand_dims on them"
        )


def _present(matcher: Matcher, positions: Positions, timely: list[Hashable]) -> xr.Variable | None:
    positions = {dim: at for dim, at in positions.items() if dim in timely}
    found = [position >= 0 for position in positions.values() if (position.values < 0).any()]
    if not found:
        return None
    present = functools.reduce(xr.Variable.__and__, found)
    if not present.values.any():
        dims = [dim for dim, position in positions.items() if (position.values < 0).any()]
        sides = "; ".join(
            f"{name} is {show_coord(theirs)} against {show_coord(matcher.source.coords[name])}"
            for name, theirs in matcher.shared.items()
            if set(matcher.source.coords[name].dims) & set(dims)
        )
        raise ValueError(
            f"the times of {matcher.wanted.owner} and {matcher.source.owner} do not overlap: "
            f"{sides}. Pass observations of the same times"
        )
    return present.transpose(*(dim for dim in matcher.wanted.sizes if dim in present.dims))


def _merge_block(owner: str, first: np.ndarray, again: np.ndarray, times: np.ndarray) -> np.ndarray:
    conflict = (first != again) & ~np.isnan(first) & ~np.isnan(again)
    if conflict.any():
        when, one, other = (
            np.broadcast_to(values, conflict.shape)[conflict][:1]
            for values in (times, first, again)
        )
        raise ValueError(
            f"{owner} have duplicate times with conflicting values: {one[0]} and {other[0]} at "
            f"{show(when)}. Keep one of each, as with drop_duplicates"
        )
    return np.where(np.isnan(first), again, first)


class Windows(NamedTuple):
    """Runs of records, each from `first` up to `last`, and the run that each case takes."""

    which: xr.Variable  # negative: none
    first: np.ndarray
    last: np.ndarray
    dates: np.ndarray  # the records' time stamps
    lengths: np.ndarray  # and their weights in a mean
    statistic: str

    @property
    def present(self) -> xr.Variable | None:
        """Which cases have a window; None if all do."""
        return self.which >= 0 if self.which.values.min() < 0 else None


def reduced(
    windows: Windows,
    read: Callable[[np.ndarray, Chunks], xr.Variable],
    cells: Mapping[Hashable, int],
    is_lazy: bool,
) -> tuple[xr.Variable, xr.Variable]:
    """Each window's statistic along `RECORD`, and the position there of each case's.

    ``read(dates, chunks)`` gives the records of these dates, over `RECORD` and `cells`. A window
    that holds a NaN is NaN.
    """
    order = np.argsort(windows.first, kind="stable")
    first, last = windows.first[order], windows.last[order]
    # Windows that begin near each other share a block, so that a record is read twice at most.
    per_record = 8 * math.prod(cells.values()) * max(first.size / (last.max() - first[0]), 1)
    reach = max((last - first).max(), TARGET_BYTES / per_record) if is_lazy else np.inf
    groups = np.split(np.arange(first.size), np.flatnonzero(np.diff(first // reach)) + 1)
    rows, runs = [], []
    for group in groups:
        marks = np.zeros(last[group].max() - first[group[0]] + 1, int)
        np.add.at(marks, first[group] - first[group[0]], 1)
        np.add.at(marks, last[group] - first[group[0]], -1)
        rows.append(first[group[0]] + np.flatnonzero(np.cumsum(marks)))
        edges = rows[-1].searchsorted(np.stack([first[group], last[group]], axis=1))
        runs.append((edges, windows.lengths[rows[-1]]))

    chunks: dict[Hashable, tuple[int, ...]] = {}
    if is_lazy:
        from dask.array.core import normalize_chunks

        tallest = max(map(len, [*rows, *groups]))
        block = block_shape({RECORD: tallest, **cells}, 8, {}, RECORD)
        chunks = {dim: normalize_chunks(block[dim], (size,))[0] for dim, size in cells.items()}
        chunks[RECORD] = tuple(map(len, rows))
    records = read(windows.dates[np.concatenate(rows)], chunks).transpose(RECORD, *cells)
    if is_lazy:
        data = records.chunk(chunks).data
        data = data.map_blocks(
            functools.partial(_reduce_block, runs, windows.statistic),
            chunks=(tuple(map(len, groups)), *data.chunks[1:]),
            meta=np.empty((0,) * data.ndim),
        )
    else:
        data = _reduce_block(runs, windows.statistic, records.values)
    position = np.append(np.argsort(order), -1)[windows.which.values]
    return xr.Variable(records.dims, data), xr.Variable(windows.which.dims, position)


def _reduce_block(
    runs: list[tuple[np.ndarray, np.ndarray]],
    statistic: str,
    block: np.ndarray,
    block_id: tuple[int, ...] = (0,),
) -> np.ndarray:
    from xvarscale.align.loops import reduce_runs

    edges, lengths = runs[block_id[0]]
    dtype = np.float32 if block.dtype == np.float32 else np.float64
    records = np.ascontiguousarray(block, dtype).reshape(len(block), -1)
    sign = -1.0 if statistic == "minimum" else 1.0  # min x = −max(−x)
    weights = lengths / lengths.min() if statistic == "mean" else np.full(len(block), sign)
    values = np.empty((len(edges), records.shape[1]))
    reduce_runs(records, edges, weights, statistic in ("sum", "mean"), DATA_LIMIT, values)
    if statistic == "mean":
        values /= np.diff(np.append(0, weights.cumsum())[edges])
    elif statistic == "minimum":
        values *= sign
    return values.reshape(len(edges), *block.shape[1:])
