"""From placed files to the variables of one Dataset."""

import itertools
from collections import defaultdict
from collections.abc import Hashable, Iterable, Mapping, Sequence

import numpy as np
import pandas as pd
import xarray as xr

from xvarscale.conventions.coordinates import OWN_SCALARS, Labels, check_same_projection, show_coord
from xvarscale.conventions.roles import TABLE, holds_dates, meaning
from xvarscale.io.archive.attributes import agreed, check_all_state_units, common_meaning, described
from xvarscale.io.archive.axes import Axis
from xvarscale.io.archive.mosaic import Disagreement, Mosaic, Tile
from xvarscale.io.archive.parts import Part, Variables, bounds_names, name_files, same_values
from xvarscale.io.decoding import RANGE_KEYS

Sources = dict[Part, xr.Variable]  # one variable, in each file that has it

GRIDS_NAMED = 5  # in an error
MOST_GROUPS = 100  # sorting files into more would be slow, and ends in an error anyway
LABELLING = "a file whose name alone says which start or member it is needs preprocess= to label it"


def join(parts: Sequence[Part], axes: Sequence[Axis], chunks: Mapping[Hashable, int]) -> xr.Dataset:
    """Build the Dataset: metadata in memory and fields in Dask."""
    metadata, field_sources = _by_name(parts, "metadata"), _by_name(parts, "fields")
    for name, sources in field_sources.items():
        common_meaning(name, sources)  # mixed quantities first: they would pass for other faults
    levels = {
        name: metadata.pop(name) for name in list(metadata) if _is_level(name, metadata, axes)
    }
    joined = _join_metadata(metadata, axes)
    _check_sizes(parts, axes)

    fields = {}
    for name, sources in field_sources.items():
        fields[name] = _join_field(name, sources, axes, chunks)
        for level, values in levels.items():
            if (value := values.get(next(iter(sources)))) is not None:
                attrs = fields[name].attrs
                attrs[level] = value.values[()]
                attrs[OWN_SCALARS] = f"{attrs.get(OWN_SCALARS, '')} {level}".strip()
            fields[name].encoding.pop("coordinates", None)

    data_names = {name for part in parts for name in part.metadata.keys() - part.coordinate_names}
    for name in data_names:
        joined[name].encoding.setdefault("coordinates", None)  # or xarray lists every scalar
    conventions = {key: value for key, value in parts[0].attrs.items() if key == "Conventions"}
    return xr.Dataset(
        {**fields, **{name: joined[name] for name in joined if name in data_names}},
        {name: joined[name] for name in joined if name not in data_names},
        {**agreed(part.attrs for part in parts), **conventions},
    )


def _by_name(parts: Iterable[Part], kind: str) -> dict[Hashable, Sources]:
    sources: dict[Hashable, Sources] = defaultdict(dict)
    for part in parts:
        for name, variable in getattr(part, kind).items():
            sources[name][part] = variable
    return dict(sources)


def _mosaic(name: Hashable, sources: Sources, axes: Sequence[Axis], masks: bool = False) -> Mosaic:
    """Lay the sources out along ``axes``. Dims that no file has come first."""
    sizes = {axis.dim: axis.labels.size for axis in axes}
    widest = max(sources.values(), key=lambda variable: variable.ndim)
    new = {dim: size for dim, size in sizes.items() if dim not in widest.dims}
    tiles = [
        Tile(part.path, variable, {axis.dim: axis.positions[part] for axis in axes}, masks)
        for part, variable in sources.items()
    ]
    return Mosaic(name, {**new, **widest.sizes, **sizes}, tiles)


def _join_field(
    name: Hashable, sources: Sources, axes: Sequence[Axis], chunks: Mapping[Hashable, int]
) -> xr.Variable:
    own = [axis for axis in axes if any(_runs_along(axis, *source) for source in sources.items())]
    own = [axis for axis in own if not _is_repeated_along(axis, sources)]
    _check_same_form(name, sources, own)
    mosaic = _mosaic(name, sources, own, masks=len(sources) > 1)
    first = next(iter(sources))
    if mosaic.copies.max() > 1 and _spans_its_file(sources[first], first):
        raise _duplicates(mosaic, own)

    dims = {axis.name: axis.dim for axis in own} | {
        name: label.dims[0]
        for name in (first.member, first.times.start)
        if (label := first.label(name)) is not None and label.dims
    }
    lazy = mosaic.lazy(dims.get(first.member), dims.get(first.times.start), chunks)
    field = described(lazy, name, sources, has_gaps=mosaic.has_gaps)
    check_all_state_units(name, sources)
    if mosaic.masks:  # each file's range has been applied
        field.attrs = {key: value for key, value in field.attrs.items() if key not in RANGE_KEYS}
    return field


def _runs_along(axis: Axis, part: Part, variable: xr.Variable) -> bool:
    """Whether a variable has the dim, or its file has a scalar in the dim's place."""
    return part in axis.positions and (axis.dim in variable.dims or axis.dim not in part.sizes)


def _is_repeated_along(axis: Axis, sources: Sources) -> bool:
    """Whether a variable does without a dim that its files have, as observations do members."""
    has_dim = any(axis.dim in variable.dims for variable in sources.values())
    return not has_dim and any(axis.dim in part.sizes for part in sources)


def _spans_its_file(variable: xr.Variable, part: Part) -> bool:
    """Whether it has every member and time dim of its file, unlike a mask or an orography."""
    roles = (part.member, part.times.start, part.times.lead, part.times.valid)
    labels = [label for name in roles if (label := part.label(name)) is not None]
    return all(set(label.dims) <= set(variable.dims) for label in labels)


def _check_same_form(name: Hashable, sources: Sources, axes: Sequence[Axis]) -> None:
    """A variable must have the same dims and kinds of time in every file."""
    forms = defaultdict(list)
    for part, variable in sources.items():
        dims = {*variable.dims, *(axis.dim for axis in axes if _runs_along(axis, part, variable))}
        unplaced = {axis.dim for axis in axes if part not in axis.positions}
        times = {part.times.start, part.times.lead, part.times.valid} - {None}
        forms[tuple(sorted(map(str, (dims - unplaced) | times)))].append(part)
    if len(forms) > 1:
        found = "; ".join(f"{list(form)} in {name_files(parts)}" for form, parts in forms.items())
        raise ValueError(
            f"{name!r} is not laid out alike in all files: it has {found}. Open forecasts and "
            f"observations separately; {LABELLING}"
        )


def _duplicates(mosaic: Mosaic, axes: Sequence[Axis]) -> ValueError:
    cell = np.unravel_index(mosaic.copies.argmax(), mosaic.copies.shape)
    place = dict(zip(mosaic.joined, cell, strict=True))
    paths = [
        tile.path
        for tile in mosaic.tiles
        if all(position in tile.positions[dim] for dim, position in place.items())
    ]
    where = ", ".join(f"{axis.name} = {axis.labels[place[axis.dim]]}" for axis in axes)
    what = f"{mosaic.name!r} for {where or 'the same times and members'}"
    if paths[0] == paths[1]:
        return ValueError(
            f"{paths[0]} holds {what} twice. Name each file once; among GRIB messages, remove the "
            "repeats or choose with grib_options={'filter_by_keys': ...}"
        )
    return ValueError(f"{paths[0]} and {paths[1]} both hold {what}. Leave one out; {LABELLING}")


def _join_metadata(metadata: Mapping[Hashable, Sources], axes: Sequence[Axis]) -> Variables:
    joined: Variables = {}
    for axis in axes:
        if sources := metadata.get(axis.name):
            labels = xr.Variable([axis.dim], axis.labels)
            joined[axis.name] = described(labels, axis.name, sources, has_gaps=False)
            if axis.is_renumbered:
                joined[axis.name].encoding = {}
                original = _follow(axis.name, sources, axes)
                original.attrs = {"long_name": "member label in the source file"}
                joined[f"source_{axis.name}"] = original
    moving = _moving_names(metadata, axes)
    for name, sources in metadata.items():
        if name in joined:
            continue
        first = next(iter(sources.values()))
        if "grid_mapping_name" in first.attrs:
            _check_projections(name, sources)
        is_placed = any(axis.dim in each.dims for axis in axes for each in sources.values())
        if not is_placed and len(groups := _grouped(sources)) == 1:
            joined[name] = described(first.copy(deep=False), name, sources, has_gaps=False)
        elif is_placed or name in moving:
            joined[name] = _follow(name, sources, axes)
        else:
            raise _different_grids(name, groups)
    for variable in joined.values():
        if not np.any(pd.isna(variable.values)):
            variable.encoding.setdefault("_FillValue", None)  # CF allows none on a coordinate
    return joined


def _check_projections(name: Hashable, sources: Sources) -> None:
    first, *others = (Labels(part.path, {}, {name: mapping}) for part, mapping in sources.items())
    for other in others:
        if other.coords[name] is not first.coords[name]:
            check_same_projection(first, other)


def _moving_names(metadata: Mapping[Hashable, Sources], axes: Sequence[Axis]) -> set[Hashable]:
    """Metadata that may differ between files on one grid: times, their bounds, bookkeeping."""
    names = {axis.name for axis in axes} | set(TABLE["scalars"]["ignored"])
    for name, sources in metadata.items():
        part, variable = next(iter(sources.items()))
        is_time = name in (part.times.start, part.times.lead, part.times.valid)
        is_time = is_time or variable.dtype.kind == "m" or holds_dates(variable)
        if is_time and name not in variable.dims:
            names.add(name)
    return names | bounds_names(
        next(iter(metadata[name].values())) for name in names & metadata.keys()
    )


def _follow(name: Hashable, sources: Sources, axes: Sequence[Axis]) -> xr.Variable:
    """Spread metadata that differs between files over the fewest axes that explain it."""
    usable = [axis for axis in axes if all(part in axis.positions for part in sources)]
    has = [axis for axis in usable if any(axis.dim in each.dims for each in sources.values())]
    lacks = [axis for axis in usable if axis not in has]
    joined = {axis.dim for axis in has}
    shapes = {
        frozenset((dim, size) for dim, size in variable.sizes.items() if dim not in joined)
        for variable in sources.values()
    }
    for count in range(len(lacks) + 1 if len(shapes) == 1 else 0):
        for extra in itertools.combinations(lacks, count):
            mosaic = _mosaic(name, sources, [axis for axis in usable if axis in (*has, *extra)])
            try:
                spread = xr.Variable(mosaic.dims, mosaic[()])
            except Disagreement:
                continue
            return described(spread, name, sources, has_gaps=mosaic.has_gaps)
    raise _different_grids(name, _grouped(sources))


def _is_level(name: Hashable, metadata: Mapping[Hashable, Sources], axes: Sequence[Axis]) -> bool:
    """Whether a scalar differs only between variables, as the heights of wind and temperature do.

    One Dataset cannot hold both values, so each variable takes its own as an attribute.
    """
    sources = metadata[name]
    first = next(iter(sources.values()))
    is_place = meaning(name, first) not in (None, "level", "height") or holds_dates(first)
    is_scalar = not any(each.dims for each in sources.values())
    if is_place or not is_scalar or any(name == axis.name for axis in axes):
        return False
    groups = [{field for part in group for field in part.fields} for group in _grouped(sources)]
    return len(groups) > 1 and sum(map(len, groups)) == len(set().union(*groups))


def _grouped(sources: Sources) -> list[Sources]:
    """Sort files by the values they give a variable."""
    groups: list[Sources] = []
    for part, variable in sources.items():
        for group in groups:
            other = next(iter(group.values()))
            if variable is other or (
                variable.dims == other.dims and same_values(variable.values, other.values)
            ):
                group[part] = variable
                break
        else:
            groups.append({part: variable})
            if len(groups) > MOST_GROUPS:
                break
    return groups


def _check_sizes(parts: Sequence[Part], axes: Sequence[Axis]) -> None:
    """Dims without coordinates can only be compared by their lengths."""
    lengths: dict[Hashable, dict[int, list[Part]]] = defaultdict(lambda: defaultdict(list))
    for part in parts:
        joined = {axis.dim for axis in axes if part in axis.positions}
        for dim, size in part.sizes.items():
            if dim not in joined:
                lengths[dim][size].append(part)
    for dim, groups in lengths.items():
        if len(groups) > 1:
            found = "; ".join(f"{size} in {name_files(group)}" for size, group in groups.items())
            raise ValueError(
                f"the files are on different grids: {dim!r} has the length {found}. "
                "Open each grid separately"
            )


def _different_grids(name: Hashable, groups: Sequence[Sources]) -> ValueError:
    found = "; ".join(
        f"{show_coord(next(iter(group.values())))} in {name_files(group)}"
        for group in groups[:GRIDS_NAMED]
    )
    variable = next(iter(groups[0].values()))
    can_stack = not variable.dims or meaning(name, variable) in ("level", "height", "station")
    other_way = f", or stack them with along={name!r}" if can_stack else ""
    return ValueError(
        f"the files are on different grids: {name!r} is {found}. "
        f"Open each grid separately{other_way}"
    )
