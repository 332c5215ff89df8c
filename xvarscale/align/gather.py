"""Putting an array on a forecast's dims by position, in memory or one Dask chunk at a time."""

import functools
import itertools
import math
from collections.abc import Hashable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import xarray as xr

from xvarscale._compat import is_in_memory
from xvarscale.conventions.coordinates import FEW_CHUNKS, chunk_count, spread_over

Chunks = Mapping[Any, tuple[int, ...]]
Positions = dict[Hashable, xr.Variable]  # for each source dim, on forecast dims; negative: absent
_Picks = list[np.ndarray]
_Chunks = tuple[tuple[int, ...], ...]
_Needs = tuple[list[int], list[np.ndarray], np.ndarray]


def gather(
    source: xr.Variable, positions: Positions, sizes: Mapping[Hashable, int], chunks: Chunks
) -> xr.Variable:
    """Pick from `source` to make a variable of the given dims, with NaN where nothing is picked.

    It repeats along dims that no position spans. With the forecast's `chunks`, the result is lazy
    unless it is a mere view.
    """
    dims, shape = tuple(sizes), tuple(sizes.values())
    picks = [spread_over(positions[dim].values, positions[dim].dims, dims) for dim in source.dims]
    data = source.data
    dtype = data.dtype
    if dtype.kind != "f" and any((pick < 0).any() for pick in picks):
        dtype = np.dtype(np.float64)
    count = chunk_count(source)
    if not count and (not chunks or (_are_separable(picks) and all(map(_as_slice, picks)))):
        return xr.Variable(dims, _filling(_take(data, picks, dtype), shape))
    if not picks:
        return source.set_dims(sizes)
    if count <= FEW_CHUNKS:
        data, picks = _cropped(data, picks)
    wanted = tuple(chunks.get(dim, (size,)) for dim, size in sizes.items())
    if count:
        data, picks = _thinned(data, picks)
    return xr.Variable(dims, _gather_lazily(data, picks, wanted, dtype))


def arranged(source: xr.Variable, sizes: Mapping[Hashable, int], chunks: Chunks) -> xr.Variable:
    """`gather` for a source that matches by position already, in any order of dims."""
    if chunks and chunk_count(source) and any(source.chunksizes[d] != chunks[d] for d in sizes):
        # Dask's rechunk would make two tasks a chunk, and all at once, which can take seconds.
        positions = {dim: xr.Variable((dim,), np.arange(size)) for dim, size in sizes.items()}
        return gather(source, positions, sizes, chunks)
    return source if source.dims == tuple(sizes) else source.transpose(*sizes)


def narrowed(array: xr.DataArray, positions: Positions) -> tuple[xr.DataArray, Positions]:
    """Cut a file's unread variable down to the stored chunks that are picked from."""
    if is_in_memory(array.variable) or chunk_count(array.variable):
        return array, positions
    stored = array.encoding.get("preferred_chunks", {})
    box = {dim: _extent(positions[dim].values, stored.get(dim, 1)) for dim in array.dims}
    return array.isel(box), positions | {dim: positions[dim] - box[dim].start for dim in box}


def _extent(pick: np.ndarray, multiple: int = 1) -> slice:
    low = int(pick[pick >= 0].min()) if (pick >= 0).any() else 0
    return slice(low - low % multiple, int(pick.max(initial=0)) + 1)


def _filling(values: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    return values if values.shape == shape else np.broadcast_to(values, shape)


def _spans(pick: np.ndarray) -> list[int]:
    return [axis for axis, size in enumerate(pick.shape) if size != 1]


def _are_separable(picks: Sequence[np.ndarray]) -> bool:
    """Whether no two source dims run along the same forecast dim."""
    axes = [axis for pick in picks for axis in _spans(pick)]
    return len(axes) == len(set(axes))


def _as_slice(pick: np.ndarray) -> slice | None:
    flat = pick.ravel()
    if not flat.size:
        return slice(0, 0)
    step = int(flat[1] - flat[0]) if flat.size > 1 else 1
    if not step or min(flat[0], flat[-1]) < 0 or (np.diff(flat) != step).any():
        return None
    stop = int(flat[-1]) + step
    return slice(int(flat[0]), stop if stop >= 0 else None, step)


def _cropped(data: Any, picks: Sequence[np.ndarray]) -> tuple[Any, list[np.ndarray]]:
    """Cut away the margins that nothing is picked from, so that they are not copied or read."""
    box = [_extent(pick) for pick in picks]
    return data[(*box, ...)], [pick - cut.start for cut, pick in zip(box, picks, strict=True)]


def _thinned(data: Any, picks: _Picks) -> tuple[Any, list[np.ndarray]]:
    """Shrink each chunk to its picked rows, so that a task can wait for many without harm."""
    rows = [np.unique(pick[pick >= 0]) for pick in picks]
    if not 0 < math.prod(map(len, rows)) <= data.size // 2:
        return data, picks
    counts = (
        np.diff(kept.searchsorted(np.cumsum((0, *sizes))))
        for kept, sizes in zip(rows, data.chunks, strict=True)
    )
    chunks = tuple(tuple(count[count > 0].tolist()) for count in counts)
    thin = _gather_lazily(data, list(np.ix_(*rows)), chunks, data.dtype)
    return thin, [_among(kept, pick) for kept, pick in zip(rows, picks, strict=True)]


def _among(rows: np.ndarray, pick: np.ndarray) -> np.ndarray:
    return np.where(pick < 0, -1, rows.searchsorted(pick))


def _take(data: np.ndarray, picks: Sequence[np.ndarray], dtype: np.dtype) -> np.ndarray:
    if not picks:
        return np.asarray(data)
    shape = np.broadcast_shapes(*(pick.shape for pick in picks))
    if _are_separable(picks):  # one axis at a time is several times faster than point by point
        data, picks = _cropped(data, picks)
        slices = [_as_slice(pick) for pick in picks]
        data = data[tuple(cut or slice(None) for cut in slices)]
        for axis, (pick, cut) in enumerate(zip(picks, slices, strict=True)):
            if cut is None:
                data = data.take(pick.ravel(), axis=axis, mode="clip")
        axes = [axis for pick in picks for axis in _spans(pick)]
        data = data.reshape([shape[axis] for axis in axes]).transpose(np.argsort(axes))
    else:
        data = _take_rows(data, picks)
    data = data.reshape(shape).astype(dtype, copy=False)
    for pick in picks:
        if (absent := pick < 0).any():  # never a slice, so `data` is a copy
            np.copyto(data, np.nan, where=absent)
    return data


def _take_rows(data: np.ndarray, picks: Sequence[np.ndarray]) -> np.ndarray:
    """Pick point by point only along the dims that need it. The others, as of cells, go whole.

    From (time, cell), a pick of times by (start, lead) takes rows of cells: (start, lead, cell).
    A ``dim`` is an axis of the data, and its span holds the axes of the result that its pick has.
    """
    spans = [_spans(pick) for pick in picks]
    used = [axis for span in spans for axis in span]
    alone = [dim for dim, span in enumerate(spans) if len(span) == 1 and used.count(span[0]) == 1]
    cuts = {dim: cut for dim in alone if (cut := _as_slice(picks[dim]))}
    whole = [spans[dim][0] for dim in cuts]
    points = [
        np.maximum(x, 0).squeeze(tuple(whole)) for dim, x in enumerate(picks) if dim not in cuts
    ]
    rows = np.moveaxis(data, list(cuts), range(-len(cuts), 0))[(*points, *cuts.values())]
    return np.moveaxis(rows, range(-len(cuts), 0), whole)


def _gather_lazily(data: Any, picks: _Picks, chunks: _Chunks, dtype: np.dtype) -> Any:
    import dask.array as da
    from dask.base import tokenize
    from dask.highlevelgraph import HighLevelGraph, MaterializedLayer

    if isinstance(data, np.ndarray):
        data = da.from_array(data, chunks="16MiB", name=False)
    name = f"gather-{tokenize(data.name, picks, chunks)}"
    layer = MaterializedLayer(_GatherTasks(name, data, picks, chunks, dtype))
    graph = HighLevelGraph.from_collections(name, layer, dependencies=[data])
    return da.Array(graph, name, chunks, meta=np.empty((0,) * len(chunks), dtype))


class _GatherTasks(Mapping):
    """A task for each forecast chunk, which depends on just the source chunks it picks from.

    Tasks are made when Dask asks for them, so building a graph costs nothing per chunk.
    """

    def __init__(self, name: str, source: Any, picks: _Picks, chunks: _Chunks, dtype: Any) -> None:
        self.name, self.picks, self.chunks, self.dtype = name, picks, chunks, dtype
        self.source_name = source.name
        self.source_edges = [np.cumsum((0, *sizes)) for sizes in source.chunks]
        self.edges = [np.cumsum((0, *sizes)).tolist() for sizes in chunks]
        self.spans = [_spans(pick) for pick in picks]
        self.known_needs: dict[tuple[int, ...], _Needs] = {}

    def __len__(self) -> int:
        return math.prod(map(len, self.chunks))

    def __iter__(self) -> Iterator[tuple]:
        return itertools.product([self.name], *(range(len(sizes)) for sizes in self.chunks))

    def __contains__(self, key: object) -> bool:
        return (
            isinstance(key, tuple)
            and len(key) == len(self.chunks) + 1
            and key[0] == self.name
            and all(0 <= at < len(sizes) for at, sizes in zip(key[1:], self.chunks, strict=True))
        )

    def __getitem__(self, key: tuple) -> tuple:
        if key not in self:
            raise KeyError(key)
        block = key[1:]
        needs = [self._needs(axis, block) for axis in range(len(self.picks))]
        shape = tuple(sizes[at] for sizes, at in zip(self.chunks, block, strict=True))
        sources = itertools.product([self.source_name], *(need[0] for need in needs))
        return (functools.partial(_gather_block, needs, shape, self.dtype), *sources)

    def _needs(self, axis: int, block: tuple[int, ...]) -> _Needs:
        """Along one source axis: the chunks to read, the rows of each, and picks among those."""
        memo = (axis, *(block[span] for span in self.spans[axis]))
        if memo not in self.known_needs:
            window: list[Any] = [slice(None)] * len(block)
            for span in self.spans[axis]:
                window[span] = slice(*self.edges[span][block[span] : block[span] + 2])
            pick, edges = self.picks[axis][(*window, ...)], self.source_edges[axis]
            rows = np.unique(pick[pick >= 0])
            owners = edges.searchsorted(rows, side="right") - 1
            chunks = list(dict.fromkeys(owners.tolist()))
            within = [rows[owners == chunk] - edges[chunk] for chunk in chunks]
            self.known_needs[memo] = chunks, within, _among(rows, pick)
        return self.known_needs[memo]


def _gather_block(
    needs: list[_Needs], shape: tuple[int, ...], dtype: np.dtype, *blocks: np.ndarray
) -> np.ndarray:
    if not blocks:
        return np.full(shape, np.nan if math.prod(shape) else 0, dtype)
    pieces = np.empty([len(need[0]) for need in needs], object)
    for at, block in zip(np.ndindex(pieces.shape), blocks, strict=True):
        rows = [need[1][chunk] for need, chunk in zip(needs, at, strict=True)]
        pieces[at] = _take(block, np.ix_(*rows), block.dtype)
    joined = pieces.item() if pieces.size == 1 else np.block(pieces.tolist())
    taken = _filling(_take(joined, [need[2] for need in needs], dtype), shape)
    # A view would keep its whole source chunk in memory.
    return taken.copy() if np.may_share_memory(taken, blocks[0]) else taken
