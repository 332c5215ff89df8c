"""Finding labels among other labels, however each side spells them, and stations among points."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
import xarray as xr

from xvarscale.conventions import calendars
from xvarscale.conventions.coordinates import show_coord
from xvarscale.conventions.roles import GEOGRAPHIC
from xvarscale.conventions.units import MONTHS_IN, conversion, time_unit, units_of

MISSING = -1
REPEATED = -2  # the label is there more than once
_DEGREES = 1e-4  # about 10 m, and several times float32's error in a longitude
_FLOAT32_ERROR = 2 * float(np.finfo(np.float32).eps)
MOST_DEGREES = 3.0  # from a station to its grid point: over half the step of the coarsest grids
_LONE_DEGREES = 1.5  # the same where the points do not show the step


@dataclass(frozen=True)
class Key:
    """One coordinate from each side, as numbers that are close where the labels are the same."""

    source: np.ndarray
    wanted: np.ndarray
    tolerance: float = 0
    is_longitude: bool = False

    def agree(self, source: np.ndarray, wanted: np.ndarray, slack: float = 0) -> np.ndarray:
        """Compare values drawn from the two sides, one by one. NaN contradicts nothing."""
        if not self.tolerance:
            return source == wanted
        gap = source - wanted
        if self.is_longitude:
            gap = (gap + 180) % 360 - 180
        return ~(np.abs(gap) > max(self.tolerance, slack))


def make_key(source: xr.Variable, wanted: xr.Variable, meant: str | None, what: str) -> Key:
    """Bring two coordinates to one scale. `what` names them in an error."""
    ours, theirs = calendars.dates(source), calendars.dates(wanted)
    in_calendars = calendars.calendar_of(ours), calendars.calendar_of(theirs)
    if in_calendars[0] != in_calendars[1]:
        kinds = [f"dates in the {name} calendar" if name else "no dates" for name in in_calendars]
        raise ValueError(
            f"{what}: cannot compare {show_coord(source)} ({kinds[0]}) with {show_coord(wanted)} "
            f"({kinds[1]}). Bring one side to the other's kind: with convert_calendar, text with "
            "pd.to_datetime, or dates to years with assign_coords(time=data.time.dt.year)"
        )
    if in_calendars[0]:
        return Key(calendars.stamps(ours), calendars.stamps(theirs))
    if meant == "lead" or "m" in (ours.dtype.kind, theirs.dtype.kind):
        (ours, our_unit), (theirs, their_unit) = _lead(ours, source), _lead(theirs, wanted)
        if our_unit and their_unit and our_unit == their_unit:
            return _numeric_key(ours, theirs, None)
        if (our_unit and their_unit) or "m" in (source.dtype.kind, wanted.dtype.kind):
            raise ValueError(
                f"{what}: cannot compare {show_coord(source)} with {show_coord(wanted)}. "
                "Give both in one unit, named in their `units` attribute"
            )
        return _numeric_key(calendars.dates(source), calendars.dates(wanted), None)
    ours, theirs = _plain(ours), _plain(theirs)
    if ours.dtype.kind == theirs.dtype.kind == "U":
        if meant == "station":
            ours, theirs = _without_zeros(ours, theirs)
        codes, _ = pd.factorize(np.concatenate([ours.ravel(), theirs.ravel()]).astype(object))
        return Key(codes[: ours.size].reshape(ours.shape), codes[ours.size :].reshape(theirs.shape))
    ours, theirs = _numbers(ours), _numbers(theirs)
    if meant not in (*GEOGRAPHIC, "station"):
        scale, offset = conversion(units_of(source), units_of(wanted), what)
        if (scale, offset) != (1, 0):
            ours = np.asarray(ours.astype(np.float64) * scale + offset)
    return _numeric_key(ours, theirs, meant)


def _without_zeros(*sides: np.ndarray) -> Sequence[np.ndarray]:
    """A spreadsheet turns station "03002" into "3002". Zeros stay if they tell stations apart."""
    bare = [np.where(np.strings.isdigit(ids), np.strings.lstrip(ids, "0"), ids) for ids in sides]
    pairs = zip(sides, bare, strict=True)
    return bare if all(np.unique(a).size == np.unique(b).size for a, b in pairs) else sides


def _lead(values: np.ndarray, coord: xr.Variable) -> tuple[np.ndarray, str | None]:
    """A lead in seconds or in months, if its unit is known."""
    unit = time_unit(coord.attrs.get("units"))
    if unit in MONTHS_IN:
        return np.asarray(values * float(MONTHS_IN[unit])), "months"
    if unit and values.dtype.kind != "m":
        values = calendars.duration(values, unit)
    if values.dtype.kind == "m":
        return np.asarray(np.round(values / np.timedelta64(1, "s"), 3)), "seconds"
    return values, None


def _plain(values: np.ndarray) -> np.ndarray:
    """Numbers as they are; text of any kind as str, without the padding of a character array."""
    if values.dtype.kind in "fiub":
        return values
    if values.dtype.kind == "O":
        labels = [x.decode("utf-8", "replace") if isinstance(x, bytes) else x for x in values.flat]
        if all(isinstance(label, int | float | np.number) for label in labels):
            return np.array(labels).reshape(values.shape)
        values = np.array([str(label) for label in labels]).reshape(values.shape)
    elif values.dtype.kind == "S":
        values = np.strings.decode(values, "utf-8", "replace")
    elif values.dtype.kind != "U":
        values = np.array([str(label) for label in values.flat]).reshape(values.shape)
    return np.asarray(np.strings.strip(values))


def spelled_like(labels: np.ndarray, others: np.ndarray) -> np.ndarray:
    """Ids as text if the `others` are text, and as numbers if they are numbers and these can be."""
    labels = _plain(labels)
    if others.dtype.kind == "S":
        return np.strings.encode(labels.astype(str))
    if others.dtype.kind not in "fiub":
        return labels.astype(str)
    return numbers if np.isfinite(numbers := _numbers(labels)).all() else labels


def _numbers(values: np.ndarray) -> np.ndarray:
    """Station 3002 is "03002" in another file. Other text equals no number."""
    if values.dtype.kind != "U":
        return values
    parsed = pd.to_numeric(values.ravel().astype(object), errors="coerce")
    return np.nan_to_num(parsed, nan=np.inf).reshape(values.shape)


def _numeric_key(source: np.ndarray, wanted: np.ndarray, meant: str | None) -> Key:
    if source.dtype.kind not in "fiub" or wanted.dtype.kind not in "fiub":
        ours, theirs = (xr.DataArray(side).variable for side in (source, wanted))
        return make_key(ours, theirs, None, "labels")
    if meant not in GEOGRAPHIC and "f" not in (source.dtype.kind, wanted.dtype.kind):
        return Key(source.astype(np.int64), wanted.astype(np.int64))
    source, wanted = source.astype(np.float64), wanted.astype(np.float64)
    if meant in GEOGRAPHIC:
        return Key(source, wanted, _DEGREES, is_longitude=meant == "longitude")
    both = np.concatenate([source.ravel(), wanted.ravel()])
    both = both[np.isfinite(both)]
    if (both == np.round(both)).all():  # whole numbers may be ids, where near is not equal
        return Key(source, wanted, 0.25)
    return Key(source, wanted, _FLOAT32_ERROR * np.abs(both).max())


def find(keys: Sequence[Key]) -> np.ndarray:
    """For each wanted label, its flat position in the source, `MISSING` or `REPEATED`.

    Several keys, of one shape on each side, label a place together.
    """
    if not keys[0].source.size:
        return np.full(keys[0].wanted.shape, MISSING)
    return _find_sorted(keys[0]) if len(keys) == 1 else _find_jointly(keys)


def _find_sorted(key: Key) -> np.ndarray:
    order = np.argsort(key.source, axis=None, kind="stable")
    order = order[np.isfinite(key.source.ravel()[order])]
    ranked, wanted = key.source.ravel()[order], key.wanted.ravel()
    found = np.full(wanted.shape, MISSING)
    if not ranked.size:
        return found.reshape(key.wanted.shape)
    steps = np.diff(ranked)
    repeated = np.append(steps == 0, False) | np.append(False, steps == 0)
    # On a very fine axis, rounding must not reach the neighbouring label.
    reach = key.tolerance and min(key.tolerance, steps[steps > 0].min(initial=np.inf) / 4)
    for turn in (0, 360, -360) if key.is_longitude else (0,):
        (open_,) = np.nonzero(found == MISSING)
        labels = wanted[open_] + turn
        at = np.minimum(np.searchsorted(ranked, labels - reach), ranked.size - 1)
        hit = (ranked[at] >= labels - reach) & (ranked[at] <= labels + reach)
        found[open_[hit]] = np.where(repeated[at[hit]], REPEATED, order[at[hit]])
    return found.reshape(key.wanted.shape)


def _find_jointly(keys: Sequence[Key]) -> np.ndarray:
    from scipy.spatial import KDTree

    size = keys[0].source.size
    columns = []  # in tolerances, so that the same place is within 1 along each
    turns = [360 / key.tolerance if key.is_longitude else 0 for key in keys]
    for key, turn in zip(keys, turns, strict=True):
        both = np.concatenate([key.source.ravel(), key.wanted.ravel()])
        column = both / key.tolerance if key.tolerance else 2.0 * pd.factorize(both)[0]
        column = np.nan_to_num(column, nan=-1e15, posinf=1e15, neginf=-1e15)
        columns.append(column % turn % turn if turn else column)  # -1e-20 % turn is turn
    points = np.stack(columns, axis=1)
    tree = KDTree(points[:size], balanced_tree=False, compact_nodes=False, boxsize=turns)
    distance, at = tree.query(points[size:], k=2, p=np.inf, distance_upper_bound=1)
    found = np.where(np.isfinite(distance[:, 1]), REPEATED, at[:, 0])
    return np.where(np.isfinite(distance[:, 0]), found, MISSING).reshape(keys[0].wanted.shape)


def find_every(source: np.ndarray, wanted: np.ndarray, most: int) -> list[np.ndarray]:
    """Flat positions of the first, second, ... copy of each wanted integer in the source."""
    order = np.argsort(source, axis=None, kind="stable")
    ranked = source.ravel()[order]
    first = np.searchsorted(ranked, wanted)
    copies = np.searchsorted(ranked, wanted, side="right") - first
    copies = np.where(wanted == calendars.NO_STAMP, 0, copies)
    return [
        np.where(copy < copies, order.take(first + copy, mode="clip"), MISSING)
        for copy in range(min(copies.max(initial=0), most))
    ]


def nearest_stations(keys: Sequence[Key], guess: np.ndarray | None) -> np.ndarray | None:
    """For each of a forecast's grid points, the position of the station it was picked for.

    `keys` are their two coordinates. `guess` has the positions that the order of the rows
    suggests: only they can tell apart stations that share a point.
    """
    shape, is_geographic = keys[0].wanted.shape, any(key.is_longitude for key in keys)
    keys = [replace(key, source=key.source.ravel(), wanted=key.wanted.ravel()) for key in keys]
    rows, columns = (np.unique(key.source).size for key in keys)
    if min(rows, columns) > 1 and rows * columns == keys[0].source.size:
        return None  # a flattened grid
    cells = [replace(key, tolerance=_half_step(key.wanted)) for key in keys]
    if guess is not None and (known := guess.ravel() >= 0).any():
        paired = [(key.source[guess.ravel()[known]], key.wanted[known]) for key in keys]

        def are_within(spans: Sequence[Key], slack: float = 0) -> bool:
            both = zip(spans, paired, strict=True)
            return all(span.agree(*pair, slack).all() for span, pair in both)

        is_close = not is_geographic or are_within(keys, MOST_DEGREES)
        # Where some places are equal the forecast is at the stations, and the others differ.
        may_be_curved = known.sum() > 1 and is_close and (find(keys) == MISSING).all()
        if (is_geographic and are_within(cells)) or (may_be_curved and _are_nearest(keys, paired)):
            return guess.reshape(shape)
    return find(cells).reshape(shape) if is_geographic else None


def _half_step(degrees: np.ndarray) -> float:
    """Half the step of the coarsest regular axis that has all these labels."""
    ticks = np.round(degrees[np.isfinite(degrees)] / _DEGREES).astype(np.int64)
    step = np.gcd.reduce(ticks - ticks[:1]) * _DEGREES
    return min(step / 2, MOST_DEGREES) + _DEGREES if step else _LONE_DEGREES


def _are_nearest(keys: Sequence[Key], paired: list[tuple[np.ndarray, np.ndarray]]) -> bool:
    """Whether no station is clearly nearer to another's point than to its own."""
    from scipy.spatial import KDTree

    sides = np.nan_to_num(np.array(paired, np.float64))  # coordinate, side, place
    if keys[0].is_longitude or keys[1].is_longitude:
        lat, lon = np.radians(sides[::-1] if keys[0].is_longitude else sides)
        sides = np.array([np.cos(lat) * np.cos(lon), np.cos(lat) * np.sin(lon), np.sin(lat)])
    stations, points = sides[:, 0].T, sides[:, 1].T
    least, _ = KDTree(points).query(stations)
    is_lost = (points == points[0]).all()  # far stations all get one corner of a map
    return not is_lost and bool((np.linalg.norm(stations - points, axis=1) <= 1.1 * least).all())
