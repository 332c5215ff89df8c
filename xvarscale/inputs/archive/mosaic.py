"""One lazy array laid together from the same variable in many files."""

from __future__ import annotations

import uuid
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import xarray as xr

from xvarscale.inputs.archive.boxes import as_slice, outer_index, surrounding_box
from xvarscale.inputs.chunking import block_shape

# The least worth reading from one file when a block draws on many.
SMALLEST_READ_BYTES = 2**19


class Disagreement(ValueError):
    """Files give different values for the same place."""


@dataclass(frozen=True, eq=False)
class Tile:
    """A file's variable and its place in the archive."""

    path: str
    variable: xr.Variable  # unread, and in the file's own dim order
    # Along each joined dim, where the file's labels go; -1 drops one. The variable lacks the dim
    # if its label is a scalar.
    positions: Mapping[Hashable, np.ndarray]

    def read(self, box: Mapping[Hashable, slice]) -> tuple[tuple[Any, ...], np.ndarray] | None:
        """The place in ``box`` that this tile fills and its values there, over the box's dims."""
        taken = dict(box)
        placed: dict[Hashable, Any] = dict.fromkeys(box, slice(None))
        for dim, positions in self.positions.items():
            inside = np.flatnonzero((positions >= box[dim].start) & (positions < box[dim].stop))
            if not inside.size:
                return None
            taken[dim] = as_slice(inside)
            placed[dim] = as_slice(positions[inside] - box[dim].start)
        own = self.variable.dims
        values = np.asarray(self.variable[tuple(taken[dim] for dim in own)].values)
        values = np.transpose(values, [own.index(dim) for dim in box if dim in own])
        values = values[(*(slice(None) if dim in own else None for dim in box), ...)]
        return outer_index(list(placed.values()), values.shape), values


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
            self.copies[self.footprint(tile)] += 1
        self.dtype = np.result_type(*{tile.variable.dtype for tile in tiles})
        if not self.copies.all():
            self.dtype = with_gaps(self.dtype)[0]

    def footprint(self, tile: Tile) -> tuple[np.ndarray, ...]:
        """The index of a tile's cells in ``copies``."""
        return np.ix_(*(tile.positions[dim][tile.positions[dim] >= 0] for dim in self.joined))

    def __getitem__(self, key: tuple[Any, ...]) -> np.ndarray:
        """Read a block. Dask may have merged a later slicing into ``key``."""
        key = (*key, *[slice(None)] * (self.ndim - len(key)))
        box, within = surrounding_box(key, self.shape)
        return self._read(dict(zip(self.dims, box, strict=True)))[within]

    def _read(self, box: Mapping[Hashable, slice]) -> np.ndarray:
        shape = tuple(span.stop - span.start for span in box.values())
        limits = np.array([(box[dim].start, box[dim].stop) for dim in self.joined]).reshape(-1, 2)
        meets = (self.spans[..., 0] < limits[:, 1]) & (self.spans[..., 1] > limits[:, 0])
        tiles = [self.tiles[number] for number in np.flatnonzero(meets.all(axis=1))]
        copies = self.copies[tuple(box[dim] for dim in self.joined)]

        out = np.empty(shape, self.dtype)
        if not copies.all():
            out[...] = with_gaps(self.dtype)[1]
        for tile in tiles:
            if piece := tile.read(box):
                place, values = piece
                fills_block = len(tiles) == 1 and values.shape == shape
                if fills_block and all(isinstance(index, slice) for index in place):
                    return values.astype(self.dtype, copy=False)
                out[place] = values
        if (copies > 1).any():
            self._check_repeats(tiles, box, out)
        return out

    def _check_repeats(
        self, tiles: Sequence[Tile], box: Mapping[Hashable, slice], block: np.ndarray
    ) -> None:
        for tile in tiles:
            if (piece := tile.read(box)) and not same_values(block[piece[0]], piece[1]):
                raise Disagreement(
                    f"{self.name!r} is repeated in several files, but its values in {tile.path} "
                    "differ from those in a later one; open it from one file, or leave it out "
                    "with variables="
                )

    def lazy(
        self, realization: Hashable, sample: Hashable, chunks: Mapping[Hashable, int]
    ) -> xr.Variable:
        """Wrap it in Dask, with blocks that follow the files and their stored chunks."""
        import dask.array

        sizes = dict(zip(self.dims, self.shape, strict=True))
        unit = self._smallest_read(sample)
        block = block_shape(sizes, self.dtype.itemsize, unit, realization, sample)
        lengths = [
            chunks[dim] if dim in chunks else self._lengths(dim, unit.get(dim, 1), block[dim])
            for dim in self.dims
        ]
        # Hashing thousands of tiles would cost more than building the graph.
        name = f"open_archive-{uuid.uuid4().hex}"
        meta = np.empty((0,) * self.ndim, self.dtype)
        data = dask.array.from_array(self, tuple(lengths), name=name, fancy=False, meta=meta)
        return xr.Variable(self.dims, data)

    def _smallest_read(self, sample: Hashable) -> Mapping[Hashable, int]:
        variable = max((tile.variable for tile in self.tiles), key=lambda variable: variable.size)
        stored = variable.encoding.get("preferred_chunks", {})
        if len(self.tiles) == 1:
            return stored
        itemsize = self.dtype.itemsize
        return block_shape(variable.sizes, itemsize, stored, None, sample, SMALLEST_READ_BYTES)

    def _lengths(self, dim: Hashable, unit: int, longest: int) -> tuple[int, ...] | int:
        """Chunk lengths of at most ``longest``, cut where a file or a ``unit`` of one ends."""
        size = self.shape[self.dims.index(dim)]
        if dim not in self.joined or longest >= size:
            return longest
        spans = np.unique(self.spans[:, self.joined.index(dim)], axis=0)
        cuts = np.unique(np.concatenate([[0, size], *(np.arange(*span, unit) for span in spans)]))
        edges = [0]
        while edges[-1] < size:
            cut = int(cuts[np.searchsorted(cuts, edges[-1] + longest, side="right") - 1])
            edges.append(cut if cut > edges[-1] else edges[-1] + longest)
        return tuple(np.diff(edges).tolist())


def with_gaps(dtype: np.dtype) -> tuple[np.dtype, Any]:
    """The smallest dtype that holds ``dtype`` and a gap, and the gap's value."""
    if dtype.kind in "mM":
        return dtype, np.array("NaT", dtype)
    if dtype.kind in "biuf":
        return np.result_type(dtype, np.float32), np.nan
    return dtype, {"S": b"", "U": ""}.get(dtype.kind, np.nan)


def same_values(first: np.ndarray, second: np.ndarray) -> bool:
    """Whether two arrays are equal, gaps included, to the precision of the coarser float."""
    if first.shape != second.shape:
        return False
    if first.dtype.kind == second.dtype.kind == "f":
        coarser = min(first.dtype, second.dtype, key=lambda dtype: dtype.itemsize)
        first, second = first.astype(coarser, copy=False), second.astype(coarser, copy=False)
    return bool(np.all((first == second) | ((first != first) & (second != second))))


def _span(positions: np.ndarray) -> tuple[int, int]:
    kept = positions[positions >= 0]
    return (kept.min(), kept.max() + 1) if kept.size else (0, 0)
