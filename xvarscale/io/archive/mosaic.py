"""One lazy array laid together from the same variable in many files."""

import bisect
import math
import uuid
from collections.abc import Hashable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr

from xvarscale._compat import lazily_indexed, untouched_source
from xvarscale.io.archive.parts import same_values
from xvarscale.io.chunking import block_shape, is_worth_reading
from xvarscale.io.decoding import masker, valid_limits

Box = tuple[slice, ...]  # a start and a stop along every axis
Stamp = tuple[int, int]  # a file's size and modification time
# The least worth reading from one file when a block draws on many.
SMALLEST_READ_BYTES = 2**19


class StoredArray:
    """An unread variable, whose values can be read straight into a part of a block.

    It pickles as its address, and opens its file for each read.
    """

    def __init__(self, path: Path, shape: tuple[int, ...], dtype: np.dtype) -> None:
        self.path, self.stamp, self.shape, self.dtype = path, stamp_of(path), shape, dtype

    def fill(self, box: Box, out: np.ndarray) -> None:
        """Write the values in ``box`` to ``out``."""
        raise NotImplementedError

    def read(self, box: Box, out: np.ndarray) -> None:
        """`fill`, from the file as it was when it was opened."""
        try:
            self.fill(box, out)
        finally:
            if stamp_of(self.path) != self.stamp:
                raise ValueError(f"{self.path} has changed since it was opened; open it again")

    def __getitem__(self, key: tuple[int | slice, ...]) -> np.ndarray:
        box, within = surrounding_box(key, self.shape)
        out = np.empty([span.stop - span.start for span in box], self.dtype)
        if out.size:
            self.read(box, out)
        return out[within]


def stamp_of(path: Path) -> Stamp:
    """What changes when a file is written to."""
    status = path.stat()
    return status.st_size, status.st_mtime_ns


def surrounding_box(
    key: Sequence[int | slice], shape: Sequence[int]
) -> tuple[Box, tuple[Any, ...]]:
    """The smallest box around a selection, and the index that picks the selection from it."""
    box: list[slice] = []
    within: list[int | slice] = []
    for index, size in zip(key, shape, strict=True):
        if isinstance(index, slice):
            chosen = range(size)[index]
            first, last = sorted((chosen[0], chosen[-1])) if chosen else (0, -1)
            within.append(slice(None, None, chosen.step))
        else:
            first = last = range(size)[index]
            within.append(0)
        box.append(slice(first, last + 1))
    return tuple(box), (*within, ...)


class Disagreement(ValueError):
    """Files give different values for the same place."""


class Tile:
    """A file's variable and its place in the archive.

    ``positions`` says where the file's labels go along each joined dim; -1 drops one. The variable
    lacks the dim if its label is a scalar. With ``masks``, the gaps that the variable declares
    become NaN, as its markers and its valid range may not hold for other files.
    """

    def __init__(
        self,
        path: str,
        variable: xr.Variable,
        positions: Mapping[Hashable, np.ndarray],
        masks: bool,
    ):
        stored = untouched_source(variable)  # which knows every gap but those outside the range
        masks = masks and variable.dtype.kind in "fiu"
        self.mask = masker(variable) if masks and (not stored or valid_limits(variable)) else None
        self.path, self.positions = path, positions
        self.dims, self.shape, self.dtype = variable.dims, variable.shape, variable.dtype
        self.stored_chunks = variable.encoding.get("preferred_chunks", {})
        self.source = stored or variable

    def write(self, box: Mapping[Hashable, slice], block: np.ndarray) -> np.ndarray:
        """Fill in this tile's part of a block. Returns the block, or values that replace it."""
        taken = dict(box)
        placed: dict[Hashable, Any] = dict.fromkeys(box, slice(None))
        for dim, positions in self.positions.items():
            inside = np.flatnonzero((positions >= box[dim].start) & (positions < box[dim].stop))
            if not inside.size:
                return block
            taken[dim] = _as_slice(inside)
            placed[dim] = _as_slice(positions[inside] - box[dim].start)
        key, place = tuple(taken[dim] for dim in self.dims), tuple(placed.values())
        is_view = all(isinstance(index, slice) for index in (*key, *place))

        source = self.source
        if isinstance(source, StoredArray):
            if is_view and self.dtype == block.dtype and self.mask is None:
                own = (slice(None) if dim in self.dims else 0 for dim in box)
                order = [dim for dim in box if dim in self.dims]
                part = block[(*place, ...)][(*own, ...)]
                with self._naming_the_file():
                    source.read(key, part.transpose([order.index(dim) for dim in self.dims]))
                return block
            source = xr.Variable(self.dims, lazily_indexed(source))
        with self._naming_the_file():
            values = source[key].load().set_dims(list(box)).values
        if self.mask is not None:
            values = self.mask(values)
        if is_view and (values.shape, values.dtype) == (block.shape, block.dtype):
            return values
        block[_outer_index(place, values.shape)] = values
        return block

    @contextmanager
    def _naming_the_file(self) -> Iterator[None]:
        try:
            yield
            Path(self.path).stat()  # zarr takes the chunks of a store that is gone for gaps
        except (RuntimeError, OSError, EOFError, ValueError) as error:
            raise ValueError(f"cannot read {self.path}: {error}") from error


class Mosaic:
    """An array that reads each block from the tiles it meets. Gaps between them are NaN.

    Tiles may overlap only where they repeat a variable, such as a land mask, and must then agree.
    """

    def __init__(self, name: Hashable, sizes: Mapping[Hashable, int], tiles: Sequence[Tile]):
        self.name, self.tiles = name, tiles
        self.dims, self.shape, self.ndim = tuple(sizes), tuple(sizes.values()), len(sizes)
        self.joined = tuple(dim for dim in sizes if dim in tiles[0].positions)
        # Over tiles and joined dims: the first position of each, and the one past its last.
        self.spans = np.array(
            [[_span(tile.positions[dim]) for dim in self.joined] for tile in tiles], np.int64
        ).reshape(len(tiles), len(self.joined), 2)
        self.copies = np.zeros([sizes[dim] for dim in self.joined], np.int32)
        for tile in tiles:
            own = (tile.positions[dim] for dim in self.joined)
            self.copies[np.ix_(*(at[at >= 0] for at in own))] += 1
        self.dtype = np.result_type(*{tile.dtype for tile in tiles})
        self.masks = any(tile.mask for tile in tiles)
        self.has_gaps = self.masks or not self.copies.all()
        if self.has_gaps:
            self.dtype = with_gaps(self.dtype)[0]

    def __getitem__(self, key: tuple[Any, ...]) -> np.ndarray:
        """Read a block. Dask may have merged a later slicing into ``key``."""
        key = (*key, *[slice(None)] * (self.ndim - len(key)))
        box, within = surrounding_box(key, self.shape)
        return self._read(dict(zip(self.dims, box, strict=True)))[within]

    def _read(self, box: Mapping[Hashable, slice]) -> np.ndarray:
        shape = tuple(span.stop - span.start for span in box.values())
        limits = np.array([(box[dim].start, box[dim].stop) for dim in self.joined]).reshape(-1, 2)
        meets = (self.spans[..., 0] < limits[:, 1]) & (self.spans[..., 1] > limits[:, 0])
        tiles = [self.tiles[number] for number in np.flatnonzero(meets.all(axis=1)).tolist()]
        copies = self.copies[tuple(box[dim] for dim in self.joined)]

        out = np.empty(shape, self.dtype)
        if not copies.all():
            out[...] = with_gaps(self.dtype)[1]
        if not out.size:
            return out
        is_repeated = (copies > 1).any()
        for tile in tiles:
            filled = tile.write(box, out)
            if filled is not out and not is_repeated:
                return filled
            out[...] = filled
        for tile in tiles if is_repeated else ():
            if not same_values(tile.write(box, out.copy()), out):
                raise Disagreement(
                    f"{self.name!r} is repeated in several files, but its values in {tile.path} "
                    "differ from those in a later one; open it from one file, or leave it out "
                    "with variables="
                )
        return out

    def lazy(
        self, realization: Hashable, sample: Hashable, chunks: Mapping[Hashable, int]
    ) -> xr.Variable:
        """Wrap it in Dask, with blocks that follow the files and their stored chunks."""
        sizes = dict(zip(self.dims, self.shape, strict=True))
        unit = self._smallest_read(sample)
        block = block_shape(sizes, self.dtype.itemsize, unit, realization, sample)
        lengths = [
            chunks[dim] if dim in chunks else self._lengths(dim, unit.get(dim, 1), block[dim])
            for dim in self.dims
        ]
        return xr.Variable(self.dims, self._in_chunks(lengths))

    def rechunked(self, chunks: Sequence[tuple[int, ...]]) -> Any:
        """A Dask array that reads these chunks from the files, or None if that is wasteful."""
        unit = self._smallest_read(None)
        is_cheap = is_worth_reading(chunks, [unit.get(dim, 1) for dim in self.dims])
        return self._in_chunks(chunks) if is_cheap else None

    def _in_chunks(self, chunks: Sequence[Any]) -> Any:
        import dask.array

        # Hashing thousands of tiles would cost more than building the graph.
        name = f"open_archive-{uuid.uuid4().hex}"
        meta = np.empty((0,) * self.ndim, self.dtype)
        return dask.array.from_array(self, tuple(chunks), name=name, fancy=False, meta=meta)

    def _smallest_read(self, sample: Hashable) -> Mapping[Hashable, int]:
        tile = max(self.tiles, key=lambda tile: math.prod(tile.shape))
        if len(self.tiles) == 1:
            return tile.stored_chunks
        sizes, itemsize = dict(zip(tile.dims, tile.shape, strict=True)), self.dtype.itemsize
        return block_shape(sizes, itemsize, tile.stored_chunks, None, sample, SMALLEST_READ_BYTES)

    def _lengths(self, dim: Hashable, unit: int, longest: int) -> tuple[int, ...] | int:
        """Chunk lengths of at most ``longest``, cut where a file or a ``unit`` of one ends."""
        size = self.shape[self.dims.index(dim)]
        if dim not in self.joined or longest >= size:
            return longest
        spans = np.unique(self.spans[:, self.joined.index(dim)], axis=0)
        cuts = sorted({0, size}.union(*(range(first, stop, unit) for first, stop in spans)))
        edges = [0]
        while edges[-1] < size:
            cut = cuts[bisect.bisect(cuts, edges[-1] + longest) - 1]
            edges.append(cut if cut > edges[-1] else edges[-1] + longest)
        return tuple(np.diff(edges).tolist())


def with_gaps(dtype: np.dtype) -> tuple[np.dtype, Any]:
    """The smallest dtype that holds ``dtype`` and a gap, and the gap's value."""
    if dtype.kind in "mM":
        return dtype, np.array("NaT", dtype)
    if dtype.kind in "biuf":
        return np.result_type(dtype, np.float32), np.nan
    return dtype, {"S": b"", "U": ""}.get(dtype.kind, np.nan)


def _as_slice(indices: np.ndarray) -> Any:
    """``indices`` as a slice if they are consecutive, which is far quicker to index with."""
    if indices.size == 1 or (np.diff(indices) == 1).all():
        return slice(int(indices[0]), int(indices[-1]) + 1)
    return indices


def _outer_index(indices: Sequence[Any], shape: Sequence[int]) -> tuple[Any, ...]:
    """An index in which each array acts on its own axis, as slices do."""
    if sum(not isinstance(index, slice) for index in indices) < 2:
        return tuple(indices)
    return np.ix_(
        *(
            (index.start or 0) + np.arange(size) if isinstance(index, slice) else index
            for index, size in zip(indices, shape, strict=True)
        )
    )


def _span(positions: np.ndarray) -> tuple[int, int]:
    kept = positions[positions >= 0]
    return (kept.min(), kept.max() + 1) if kept.size else (0, 0)
