"""Matching the dims of observations, weights or a model to a forecast's, by label."""

from __future__ import annotations

import itertools
import math
import warnings
from collections.abc import Collection, Hashable, Iterable, Iterator, Mapping, Sequence

import numpy as np
import xarray as xr

from xvarscale.align.gather import Positions, gather
from xvarscale.cases import UNNAMED
from xvarscale.conventions.coordinates import (
    Labels,
    check_same_projection,
    collapsed,
    identical,
    read,
    show,
    show_coord,
    spread_over,
)
from xvarscale.conventions.lookup import (
    MISSING,
    MOST_DEGREES,
    REPEATED,
    Key,
    find,
    make_key,
    nearest_stations,
    spelled_like,
)
from xvarscale.conventions.roles import GEOGRAPHIC, TIME_ROLES, is_station_id

_GRID_SLACK_DEGREES = 2e-3


def locate(
    coords: xr.Coordinates, sizes: Mapping[str, int], wanted: Labels, *, allow_unknown: bool
) -> dict[str, xr.Variable]:
    """For each of a model's feature dims, the position there of each of the `wanted` cells.

    `coords` and `sizes` are the model's. With `allow_unknown`, a label that it never saw gives -1
    instead of an error. A new station among known ones always does.
    """
    trained, dims = Labels.along(sizes, coords.variables, "the model"), list(sizes)
    if (lead := trained.coords.get(trained.roles.lead)) is not None and lead.dtype.kind == "m":
        wanted = wanted.with_lead(trained.roles.lead)
    remedy = 'Select the labels it was trained on, or pass fallback="raw" or "pooled"'
    if _ids(trained, dims) and not _ids(wanted, wanted.sizes):
        remedy = "It was trained at stations: bring the forecast there with varscale.at(stations)"
    matcher = Matcher(trained, wanted, remedy=remedy, exact_places=True)
    matcher.check_scalars()
    positions = matcher.match(dims, optional=dims if allow_unknown else ())
    return {dim: positions[dim] for dim in dims}


def with_new_stations(
    coords: xr.Coordinates, sizes: Mapping[str, int], other: Labels
) -> tuple[xr.Coordinates, dict[str, int]]:
    """A model's coordinates and feature sizes, with the stations that only `other` has put last."""
    trained = Labels.along(sizes, coords.variables, "the model")
    sizes, variables = dict(sizes), dict(coords.variables)
    if not any(map(trained.lists_stations, sizes)):
        return coords, sizes
    remedy = "Select the model's cells, or fit again on all the data"
    matcher = Matcher(trained, other, remedy, exact_places=True)
    for dim, found in matcher.match(list(sizes)).items():
        if found.ndim != 1 or not (is_new := found.values < 0).any():
            continue
        for name in [name for name, coord in variables.items() if dim in coord.dims]:
            ours = variables.pop(name)
            if ours.ndim > 1 or ours.dtype.kind in "mM":
                continue
            theirs = matcher.shared.get(name)
            if name == dim and _is_counter(ours) and _has_labels(trained, dim):
                added = read(ours).max() + 1 + np.arange(is_new.sum())
            elif theirs is not None and theirs.dims == found.dims:
                added = spelled_like(read(theirs)[is_new], read(ours))
            else:
                added = np.full(is_new.sum(), np.nan if ours.dtype.kind in "fiub" else "")
            variables[name] = xr.Variable(dim, np.concatenate([read(ours), added]), ours.attrs)
        sizes[str(dim)] += int(is_new.sum())
        coords = xr.Coordinates(variables)
    return coords, sizes


def align_to(array: xr.DataArray, forecast: xr.DataArray, what: str) -> xr.Variable:
    """Put `array` on a forecast's labels and dim names. `what` names it in an error.

    The result has only the dims along which `array` runs, in the forecast's order.
    """
    matcher = Matcher(
        Labels.of(array, what),
        Labels.of(forecast, f"forecast {forecast.name or UNNAMED!r}"),
        remedy="Give a value for each of the forecast's labels",
    )
    positions = matcher.match(array.dims, spare_singles=True)
    spanned = {dim for position in positions.values() for dim in position.dims}
    sizes = {dim: size for dim, size in forecast.sizes.items() if dim in spanned}
    chunks = forecast.variable.chunksizes if array.chunks else {}
    aligned = gather(array.variable, positions, sizes, chunks)
    aligned.attrs = array.attrs
    return aligned


class Matcher:
    """Finds where each label of `wanted`, a forecast, sits in `source`."""

    def __init__(
        self,
        source: Labels,
        wanted: Labels,
        remedy: str,
        expect_labels: bool = False,
        exact_places: bool = False,
    ) -> None:
        self.source, self.wanted = source, wanted
        self.remedy = remedy  # for a label that the source lacks
        self.expect_labels = expect_labels  # of the source, wherever the forecast has them
        self.exact_places = exact_places  # or else a station meets its nearest grid point
        self.partners = {name: wanted.counterpart(source, name) for name in source.meanings}
        self.shared = {
            name: wanted.coords[partner]
            for name, partner in self.partners.items()
            if name in source.coords and partner in wanted.coords
        }
        for dim in source.sizes:
            self._share_renamed_ids(dim)
        self._settled: set[Hashable] = set()  # coordinates known to agree
        self._by_position: set[Hashable] = set()  # dims that no real label matched

    def _share_renamed_ids(self, dim: Hashable) -> None:
        """Where stations share no labels by name, compare ids that hold some of the same values."""
        ours = _ids(self.source, [dim])
        if not ours or any(self._tells_rows_apart(name, dim) for name in self.shared):
            return
        for name, other in itertools.product(ours, _ids(self.wanted, self.wanted.sizes)):
            theirs = self.wanted.coords[other]
            if (find([make_key(self.source.coords[name], theirs, "station", "ids")]) >= 0).any():
                self.shared[name], self.partners[dim] = theirs, theirs.dims[0]
                self.partners[name] = self.partners[dim] if name == dim else other
                return

    def _tells_rows_apart(self, name: Hashable, dim: Hashable) -> bool:
        return dim in self.source.coords[name].dims and not (name == dim and self._only_counts(dim))

    def match(
        self,
        dims: Sequence[Hashable],
        *,
        optional: Collection[Hashable] = (),
        known: Positions | None = None,
        spare_singles: bool = False,
    ) -> Positions:
        """Positions along the source's `dims`, added to those `known`.

        Only along `optional` dims may a label be absent. With `spare_singles`, a dim of length 1
        that the forecast lacks is no obstacle.
        """
        positions = dict(known or {})
        for dim in dims:
            if dim not in positions:
                open_dims = [other for other in dims if other not in positions]
                positions |= self._match_dim(dim, open_dims, dim in optional, spare_singles)
        for name in self.shared:
            along = self.source.coords[name].dims
            if name not in self._settled and along and set(along) <= set(positions):
                self._cross_check(name, positions, matched_here=set(along) & set(dims))
        return positions

    def key(self, name: Hashable) -> Key:
        """A coordinate that both sides have, on one scale."""
        what = f"{name!r} of {self.source.owner} and {self.wanted.owner}"
        meant = self.source.meanings[name] or self.wanted.meanings[self.partners[name]]
        return make_key(self.source.coords[name], self.shared[name], meant, what)

    def agree(self, name: Hashable) -> bool:
        """Whether a scalar of the source equals every value the forecast has for it."""
        if identical(self.source.coords[name], self.shared[name]):
            return True
        key = self.key(name)
        return bool(key.agree(key.source, key.wanted).all())

    def check_scalars(self, skip: Collection[Hashable] = ()) -> None:
        """Refuse another level, lead, place or map projection."""
        scalars = [name for name in self.shared if not self.source.coords[name].ndim]
        place = [name for name in scalars if self.source.meanings[name] in GEOGRAPHIC]
        if (found := self._nearest(place, None)) is not None and (found >= 0).all():
            skip = [*skip, *place]
        for name, theirs in self.shared.items():
            ours = self.source.coords[name]
            if ours.ndim or ours is theirs or name in skip or "grid_mapping_name" in ours.attrs:
                continue
            if self.source.identifies(name) and not self.agree(name):
                raise ValueError(
                    f"{self.wanted.owner} has {self.partners[name]} = {show_coord(theirs)}, but "
                    f"{name} = {show_coord(ours)} in {self.source.owner}. Select the same on both "
                    f"sides, or, if they do belong together, use drop_vars({self.partners[name]!r})"
                )
        check_same_projection(self.source, self.wanted)

    def _match_dim(
        self, dim: Hashable, open_dims: list[Hashable], optional: bool, spare_singles: bool
    ) -> Positions:
        partner, size = self.partners[dim], self.source.sizes[dim]
        along = [name for name in self.shared if dim in self.source.coords[name].dims]
        same_length = self.wanted.sizes.get(partner) == size
        if same_length and all(self._is_identical(name) for name in along):
            self._settled.update(along)
            if not along:
                self._warn_if_half_labelled(dim, partner)
            return {dim: xr.Variable((partner,), np.arange(size))}

        if dim not in self.shared or self._only_counts(dim):
            attempts = []
            for names in self._other_keys(dim, along, open_dims):
                found, found_dims = self._find(names)
                if (found < 0).any() and (nearest := self._nearest(names, dim)) is not None:
                    found = nearest if (nearest >= 0).sum() >= (found >= 0).sum() else found
                is_id = is_station_id(names[0], self.source.coords[names[0]])
                is_usable = (found != REPEATED).all()
                if (found >= 0).all() or (is_id and is_usable and (found >= 0).any()):
                    attempts = [(names, found, found_dims)]
                    break
                if is_usable:
                    attempts.append((names, found, found_dims))
            if attempts:
                self._settled.add(dim)  # row numbers contradict nothing
                best = max(attempts, key=lambda attempt: (attempt[1] >= 0).sum())
                return self._positions(*best, optional)
            self._by_position.add(dim)
        if dim in self.shared:
            return self._positions([dim], *self._find([dim]), optional)
        if same_length:
            return {dim: xr.Variable((partner,), np.arange(size))}
        if size == 1 and partner not in self.wanted.sizes and (spare_singles or partner):
            return {dim: xr.Variable((), 0)}
        raise self._unmatched(dim)

    def _is_identical(self, name: Hashable) -> bool:
        ours, theirs = self.source.coords[name], self.shared[name]
        in_order = tuple(self.partners[dim] for dim in ours.dims) == theirs.dims
        return in_order and identical(ours, theirs)

    def _only_counts(self, dim: Hashable) -> bool:
        return _is_counter(self.source.coords[dim]) or _is_counter(self.shared[dim])

    def _other_keys(
        self, dim: Hashable, along: list[Hashable], open_dims: list[Hashable]
    ) -> Iterator[list[Hashable]]:
        """Sets of coordinates that may label a dim better than its index, the surest first."""
        coords = self.source.coords
        usable = [name for name in along if name != dim and set(coords[name].dims) <= {*open_dims}]
        flat = [name for name in usable if coords[name].ndim == 1]
        place = [name for name in usable if self.source.meanings[name] in GEOGRAPHIC]
        ids = [name for name in flat if is_station_id(name, coords[name])]
        yield from ([name] for name in ids)
        if len(place) > 1 and coords[place[0]].ndim == coords[place[1]].ndim:
            yield place
            if ids and coords[place[0]].ndim == 1:
                yield place + ids
        elif len(projected := [n for n in flat if self.source.meanings[n] in ("x", "y")]) == 2:
            yield projected
        yield from ([name] for name in flat if coords[name].dtype.kind in "OSU" and name not in ids)
        if flat and dim not in self.shared:
            yield flat

    def _find(self, names: list[Hashable]) -> tuple[np.ndarray, tuple[Hashable, ...]]:
        """Flat positions in the first coordinate, and the forecast dims they are on."""
        own_dims = self.source.coords[names[0]].dims
        spanned = {dim for name in names for dim in self.shared[name].dims}
        dims = tuple(dim for dim in self.wanted.sizes if dim in spanned)
        shape = [self.wanted.sizes[dim] for dim in dims]
        keys = []
        for name in names:
            key = self.key(name)
            ours = spread_over(key.source, self.source.coords[name].dims, own_dims)
            theirs = np.broadcast_to(spread_over(key.wanted, self.shared[name].dims, dims), shape)
            keys.append(Key(ours, theirs, key.tolerance, key.is_longitude))
        return find(keys), dims

    def _nearest(self, names: list[Hashable], dim: Hashable | None) -> np.ndarray | None:
        """For forecasts at grid points, the stations along `dim` that they were picked for."""
        ours, theirs = [self.source.coords[n] for n in names], [self.shared[n] for n in names]
        meant = {self.source.meanings[name] for name in names}
        is_pair = len(names) == 2 and meant in ({*GEOGRAPHIC}, {"x", "y"})
        if self.exact_places or not is_pair or ours[0].ndim > 1:
            return None
        if theirs[0].ndim > 1 or theirs[0].dims != theirs[1].dims:
            return None
        guess = np.arange(ours[0].size) if ours[0].size == theirs[0].size else None
        if dim in self.shared and self.shared[dim].dims == theirs[0].dims:
            guess = self._find([dim])[0]
        return nearest_stations([self.key(name) for name in names], guess)

    def _positions(
        self, names: list[Hashable], found: np.ndarray, dims: tuple[Hashable, ...], optional: bool
    ) -> Positions:
        name, ours = names[0], self.source.coords[names[0]]
        if ours.ndim == 1 and self.source.lists_stations(ours.dims[0]):
            # A few places of a wrong grid coincide by chance, which ids do not.
            needed = min(ours.size, found.size) / 2 if len(names) > 1 else 1
            optional = optional or bool((found >= 0).sum() >= needed)
        for code in (REPEATED,) if optional else (REPEATED, MISSING):
            if (found == code).any():
                raise self.not_found(names, found == code, dims, code)
        self._settled.update(names)
        if ours.ndim == 1:
            return {ours.dims[0]: xr.Variable(dims, found)}
        places = np.unravel_index(np.maximum(found, 0), self.source.coords[name].shape)
        plural = [dim for dim in dims if self.wanted.sizes[dim] > 1]
        return {
            dim: collapsed(xr.Variable(dims, np.where(found < 0, MISSING, place)), plural)
            for dim, place in zip(ours.dims, places, strict=True)
        }

    def _cross_check(self, name: Hashable, positions: Positions, matched_here: set) -> None:
        """Refuse a match that a second coordinate contradicts."""
        ours, theirs = self.source.coords[name], self.shared[name]
        meant = self.source.meanings[name]
        by_position = bool(matched_here & self._by_position)
        if not (
            by_position or self.source.tells_place(name) or (meant in TIME_ROLES and matched_here)
        ):
            return
        picks = [positions[dim] for dim in ours.dims]
        dims = list(dict.fromkeys(dim for part in (theirs, *picks) for dim in part.dims))
        at = tuple(spread_over(pick.values, pick.dims, dims) for pick in picks)
        slack = 0.0
        if meant in GEOGRAPHIC and not by_position:
            slack = MOST_DEGREES if ours.ndim == 1 else _GRID_SLACK_DEGREES
        key = self.key(name)
        wrong = ~key.agree(key.source[at], spread_over(key.wanted, theirs.dims, dims), slack)
        for pick in at:
            wrong = wrong & (pick >= 0)
        if wrong.any():
            found, expected = (
                show(np.broadcast_to(values, wrong.shape)[wrong])
                for values in (read(ours)[at], spread_over(read(theirs), theirs.dims, dims))
            )
            raise ValueError(
                f"along {list(ours.dims)}, {self.wanted.owner} has {self.partners[name]} = "
                f"{expected} where it is {found} in {self.source.owner}. Bring both to the same "
                f"places and times, or, if that does not matter, use drop_vars({name!r})"
            )

    def _warn_if_half_labelled(self, dim: Hashable, partner: Hashable) -> None:
        labelled = _has_labels(self.source, dim) or (
            self.expect_labels and _has_labels(self.wanted, partner)
        )
        if labelled and self.source.sizes[dim] > 1:
            warnings.warn(
                f"{self.wanted.owner} and {self.source.owner} share no labels along {dim!r}, so "
                "they are paired by position. Use assign_coords to label both alike",
                stacklevel=2,
            )

    def not_found(
        self, names: list[Hashable], where: np.ndarray, dims: tuple[Hashable, ...], code: int
    ) -> ValueError:
        """The error for the labels at `where`, which are `MISSING` or `REPEATED` in the source."""
        theirs = self.shared[names[0]]
        labels = np.broadcast_to(spread_over(read(theirs), theirs.dims, dims), where.shape)[where]
        listed = f"{self.partners[names[0]]} = {show(labels, theirs.attrs.get('units'))}"
        if code == REPEATED:
            return ValueError(
                f"{listed} of {self.wanted.owner} occurs more than once in {self.source.owner}. "
                f"Keep one of each, as with drop_duplicates({names[0]!r})"
            )
        return ValueError(
            f"{labels.size} of the {where.size} {' and '.join(map(str, names))} labels of "
            f"{self.wanted.owner} are not in {self.source.owner}: {listed} against "
            f"{show_coord(self.source.coords[names[0]])}. {self.remedy}"
        )

    def _unmatched(self, dim: Hashable) -> ValueError:
        partner, size = self.partners[dim], self.source.sizes[dim]
        if partner in self.wanted.sizes:
            return ValueError(
                f"{dim!r} has length {size} in {self.source.owner} and "
                f"{self.wanted.sizes[partner]} in {self.wanted.owner}, and no labels that both "
                "share. Use assign_coords to label it on both sides"
            )
        start = self.wanted.roles.start
        lacks_lead = self.source.meanings[dim] == "lead" and start and not self.wanted.roles.lead
        hint = f". A file of one start gets its leads when opened with along={start!r}"
        hint = hint if lacks_lead else ""
        if _ids(self.source, [dim]):
            hint = ". To take a grid at stations that have positions, use varscale.at(stations)"
        return ValueError(
            f"{self.wanted.owner}, with dims {list(self.wanted.sizes)}, has nothing to match the "
            f"dim {dim!r} (length {size}) of {self.source.owner}. Rename the dim if it is spelled "
            "otherwise, or select one of its labels and keep that as a coordinate on both sides"
            + hint
        )


def _ids(labels: Labels, dims: Iterable[Hashable]) -> list[Hashable]:
    """The coordinates that name the stations along any of `dims`."""
    return [
        name
        for dim in filter(labels.lists_stations, dims)
        for name, coord in labels.coords.items()
        if coord.dims == (dim,)
        and not labels.tells_time(name)
        and not _is_counter(coord)
        and (coord.dtype.kind in "OSU" or name == dim or is_station_id(name, coord))
    ]


def _has_labels(labels: Labels, dim: Hashable) -> bool:
    return any(
        not _is_counter(coord) if name == dim else labels.tells_place(name)
        for name, coord in labels.coords.items()
        if dim in coord.dims
    )


def _is_counter(index: xr.Variable) -> bool:
    """Whether labels merely number the rows, and so say nothing about which row is which."""
    if index.dtype.kind not in "iu" or not index.size or "cf_role" in index.attrs:
        return False
    values = read(index)
    return values.min() in (0, 1) and values.max() - values.min() + 1 == math.prod(index.shape)
