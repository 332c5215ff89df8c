"""The dims along which an archive's files differ, and each file's place along them."""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
import xarray as xr

from xvarscale.conventions.roles import TABLE, is_station_id, meaning
from xvarscale.io.archive.parts import Part, bounds_names, name_files, same_values


@dataclass(frozen=True, eq=False)
class Axis:
    """A dim that the files are joined along."""

    name: Hashable  # the coordinate whose labels place a file
    dim: Hashable
    labels: np.ndarray
    positions: dict[Part, np.ndarray]  # of each part's labels; -1 for a missing label
    is_renumbered: bool = False


def find_axes(parts: Sequence[Part], along: Sequence[Hashable]) -> list[Axis]:
    """The axes to join along: starts first, then members, leads and stations."""
    members = _names(part.member for part in parts)
    starts = _names(part.times.start for part in parts)
    leads = _names(part.times.lead for part in parts)
    valid = _names(part.times.valid for part in parts)
    if set(along) & set(valid):
        starts = leads = []

    axes: dict[Hashable, Axis] = {}
    for name in along:
        dim = _dim_of(name, parts)
        axes[dim] = _axis(name, parts)
    claimed = set(axes)
    # The last names may only restate the first, as a valid time does a start and a lead.
    restating = [*TABLE["time"]["reforecast"], *valid]
    stations = _station_ids(parts[0])
    offered = (*starts, *members, *leads, *restating, *stations)
    candidates = [name for name in offered if _is_label(name, parts)]
    indexes = {name for part in parts for name, v in part.metadata.items() if v.dims == (name,)}
    for name in sorted(candidates, key=lambda name: name not in indexes):
        dim = _dim_of(name, parts)
        if dim in claimed:
            continue
        claimed.add(dim)
        is_scalar = not any(dim in part.sizes for part in parts)
        known = [axis for axis in axes.values() if axis.name not in members]
        if varies(name, parts) and not (name in restating and is_scalar and _follows(name, known)):
            axes[dim] = _axis(name, parts)

    order = [*starts, *restating, *members, *leads, *along, *stations]
    found = sorted(axes.values(), key=lambda axis: order.index(axis.name))
    cases = next((axis for axis in found if axis.name in (*starts, *valid)), None)
    return [_renumbered(axis, cases) if cases and axis.name in members else axis for axis in found]


def in_one_order(parts: Sequence[Part]) -> list[Part]:
    """Give all parts the first one's order of places, where they have the same ones in another."""
    first, ordered = parts[0], list(parts)
    joined = (first.member, first.times.start, first.times.lead, first.times.valid)
    names = [name for name, label in first.metadata.items() if label.dims == (name,)]
    for name in dict.fromkeys([*_station_ids(first), *names]):
        if name not in joined:
            ordered = [_ordered_like(first, name, part) for part in ordered]
    return ordered


def _ordered_like(first: Part, name: Hashable, part: Part) -> Part:
    usual = first.metadata[name]
    own = part.metadata.get(name, usual)
    if own is usual or own.sizes != usual.sizes or _kind_of(own.values) != _kind_of(usual.values):
        return part
    ours, theirs = own.values, usual.values
    if meaning(name, own) == "longitude" and not same_values(np.sort(ours), np.sort(theirs)):
        ours, theirs = (np.round(each.astype(np.float64), 4) % 360 for each in (ours, theirs))
    order = np.argsort(ours, kind="stable")[np.argsort(np.argsort(theirs, kind="stable"))]
    if not same_values(ours[order], theirs):
        return part
    fields, metadata = part.fields, part.metadata
    if ((steps := np.diff(order)) != 1).any():
        index = {own.dims[0]: slice(None, None, -1) if (steps == -1).all() else order}
        fields, metadata = (
            {key: variable.isel(index, missing_dims="ignore") for key, variable in each.items()}
            for each in (fields, metadata)
        )
    shared = {key: first.metadata[key] for key in bounds_names([usual]) & first.metadata.keys()}
    for key in shared.keys() & metadata.keys():  # each pair of bounds may be either way round
        if same_values(np.sort(metadata[key].values), np.sort(shared[key].values)):
            metadata = {**metadata, key: shared[key]}
    label = xr.Variable(own.dims, usual.values, own.attrs, own.encoding)
    return replace(part, fields=fields, metadata={**metadata, name: label})


def _station_ids(part: Part) -> list[Hashable]:
    """What names stations, on dims that nothing else labels. A plain count of them does not."""
    return [
        name
        for name, label in part.metadata.items()
        if label.ndim == 1
        and is_station_id(name, label)
        and (label.dims == (name,) or label.dims[0] not in part.metadata)
        and not (label.dtype.kind in "fiu" and (np.diff(label.values) == 1).all())
    ]


def varies(name: Hashable, parts: Sequence[Part]) -> bool:
    """Whether the files that have a coordinate disagree on its labels, or on its being a dim."""
    labels = list(_labels(name, parts).values())
    return any(label is not labels[0] and not label.equals(labels[0]) for label in labels)


def _names(names: Iterable[Hashable | None]) -> list[Hashable]:
    return [name for name in dict.fromkeys(names) if name is not None]


def _labels(name: Hashable, parts: Iterable[Part]) -> dict[Part, xr.Variable]:
    return {part: label for part in parts if (label := part.label(name)) is not None}


def _is_label(name: Hashable, parts: Sequence[Part]) -> bool:
    """Whether a coordinate is there, and runs along one dim at most."""
    labels = _labels(name, parts).values()
    dims = {label.dims for label in labels} - {()}
    return bool(labels) and len(dims) <= 1 and all(len(each) == 1 for each in dims)


def _dim_of(name: Hashable, parts: Sequence[Part]) -> Hashable:
    if not _is_label(name, parts):
        raise ValueError(
            f"cannot join along {name!r}: it must be a scalar or 1-D coordinate, and "
            f"{parts[0].path} has the coordinates {sorted(map(str, parts[0].coordinate_names))}"
        )
    return next((label.dims[0] for label in _labels(name, parts).values() if label.dims), name)


def _follows(name: Hashable, axes: Sequence[Axis]) -> bool:
    """Whether a scalar coordinate is the same wherever the place along ``axes`` is."""
    seen: dict[tuple[bytes, ...], object] = {}
    for part, label in _labels(name, {part for axis in axes for part in axis.positions}).items():
        place = tuple(axis.positions[part].tobytes() for axis in axes if part in axis.positions)
        if seen.setdefault(place, value := label.values.item()) != value:
            return False
    return bool(seen)


def _axis(name: Hashable, parts: Sequence[Part]) -> Axis:
    """Place every part among the sorted labels of all."""
    labels = {part: np.ravel(label.values) for part, label in _labels(name, parts).items()}
    _check_comparable(name, labels)
    stacked = np.concatenate(list(labels.values()))
    is_present = ~pd.isna(stacked)
    positions = np.full(stacked.size, -1)
    union, positions[is_present] = np.unique(stacked[is_present], return_inverse=True)
    ends = np.cumsum([values.size for values in labels.values()])
    placed = dict(zip(labels, np.split(positions, ends[:-1]), strict=True))
    for part, own in placed.items():
        kept, counts = np.unique(own[own >= 0], return_counts=True)
        if not kept.size:
            raise ValueError(f"{part.path} cannot be placed: it gives no value for {name!r}")
        if counts.max() > 1:
            raise ValueError(
                f"{part.path} holds {name} = {union[kept[counts.argmax()]]} more than once, so it "
                "cannot be joined to the other files; drop the repeats with preprocess="
            )
    return Axis(name, _dim_of(name, parts), union, placed)


def _check_comparable(name: Hashable, labels: dict[Part, np.ndarray]) -> None:
    kinds = defaultdict(list)
    for part, values in labels.items():
        kinds[_kind_of(values) if name in part.metadata else "absent"].append(part)
    if len(kinds) > 1:
        found = "; ".join(f"{kind} in {name_files(parts)}" for kind, parts in kinds.items())
        raise ValueError(
            f"the labels of {name!r} cannot be compared: {found}. "
            "Bring them to one kind with preprocess="
        )


def _kind_of(values: np.ndarray) -> str:
    if values.size and hasattr(values[0], "calendar"):
        return f"dates in the {values[0].calendar} calendar"
    kinds = {"M": "dates", "m": "durations", "S": "bytes", "U": "text", "O": "text", "T": "text"}
    return kinds.get(values.dtype.kind, "numbers")


def _renumbered(members: Axis, cases: Axis) -> Axis:
    """Number the members from 0 if their labels move on from one start to the next.

    Kept apart, such labels would pad every case and overstate the size of the ensemble.
    """
    parts = [part for part in members.positions if part in cases.positions]
    is_held = np.zeros((cases.labels.size, members.labels.size), bool)
    rows = {part: cases.positions[part][cases.positions[part] >= 0] for part in parts}
    for part in parts:
        is_held[np.ix_(rows[part], members.positions[part])] = True
    size = int(is_held.sum(axis=1).max())
    if size == members.labels.size or len(parts) < len(members.positions):
        return members
    rank = is_held.cumsum(axis=1) - 1
    ranks = {part: rank[np.ix_(rows[part], members.positions[part])] for part in parts}
    if any((table != table[0]).any() for table in ranks.values()):
        return members
    positions = {part: table[0] for part, table in ranks.items()}
    labels = np.arange(size, dtype=np.int32)
    return replace(members, labels=labels, positions=positions, is_renumbered=True)
