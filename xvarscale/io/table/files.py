"""From a CSV or Parquet file to a DataFrame with clean headings."""

from __future__ import annotations

import codecs
import csv
import gzip
import json
import re
import statistics
import warnings
from collections.abc import Mapping
from pathlib import Path

import pandas as pd

from xvarscale.io.table.cells import NumberStyle, as_categories
from xvarscale.io.table.columns import LABELS, TIMES, role_of

PARQUET_SUFFIXES = (".parquet", ".pq")
TABLE_SUFFIXES = (".csv", ".tsv", ".txt", ".tab", *PARQUET_SUFFIXES)
HEAD_BYTES = 2**20  # the header must lie within these, and within HEAD_LINES
HEAD_LINES = 200
_SEPARATORS = ",;\t| "
# With a comma that cannot be marking thousands.
_DECIMAL_COMMA = re.compile(r"[-+]?(?![1-9]\d{0,2},\d{3}$)\d+,\d+")


def is_table(path: str | Path) -> bool:
    """Whether a file's name, or a glob, marks a table."""
    return str(path).lower().removesuffix(".gz").endswith(TABLE_SUFFIXES)


def with_headings(frame: pd.DataFrame, rename: Mapping[str, str]) -> pd.DataFrame:
    """A DataFrame whose labelled index levels are columns, and whose headings are clean text."""
    if frame.columns.nlevels > 1:
        raise ValueError("it has several levels of column names; move all but one with stack()")
    if isinstance(frame.index, pd.DatetimeIndex | pd.PeriodIndex) and frame.index.name is None:
        frame = frame.rename_axis("time")
    levels = [name for name in frame.index.names if name is not None and name not in frame]
    frame = frame.reset_index(levels) if levels else frame
    headings = _headings([str(name) for name in frame.columns], rename)
    return frame.set_axis(headings, axis="columns").reset_index(drop=True)


def read_table(
    path: Path,
    rename: Mapping[str, str],
    figures: NumberStyle,
    encoding: str | None,
) -> pd.DataFrame:
    """Read a file. Of a CSV file, columns of labels come as categories of text."""
    if path.suffix.lower() in PARQUET_SUFFIXES:
        return with_headings(pd.read_parquet(path), rename)
    lines, encoding = _head(path, encoding)
    separator, rows, at = _find_header(lines, rename)
    header, body = rows[at], rows[at + 1 :]
    if body and _are_units(body[0], _headings(header, rename)):
        units = [*body[0], *[""] * len(header)]
        header = [
            f"{a} ({b.strip('[]()')})" if b else a for a, b in zip(header, units, strict=False)
        ]
        at += 1
    named = max(place for place, cell in enumerate(header) if cell) + 1
    headings = _headings(header + [""] * (max(map(len, body), default=0) - len(header)), rename)
    has_comma = any(_DECIMAL_COMMA.fullmatch(cell) for row in body for cell in row)
    labels = [heading for heading in headings if role_of(heading) in LABELS]
    # pandas is quicker at text that it finds for itself, as it will among dates like these.
    last = zip(headings, next(filter(any, body[::-1]), []), strict=False)
    worded = [h for h, cell in last if role_of(h) in TIMES and re.search(r"\d[-/:]\d", cell)]
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", pd.errors.DtypeWarning)  # such columns are read as text
        frame = pd.read_csv(
            path,
            sep=r"\s+" if separator == " " else separator,
            encoding=encoding,
            skiprows=at + 1,
            names=headings,
            dtype={h: str for h in labels if h not in worded},
            decimal=figures.decimal or ("," if has_comma else "."),
            skipinitialspace=any(f"{separator} " in line for line in lines[at:]),
            keep_default_na=False,  # NAN is an airport, and NA a country
            na_values={h: [""] if h in labels else figures.gaps for h in headings},
        )
    if not isinstance(frame.index, pd.RangeIndex) or frame.iloc[:, named:].notna().any(axis=None):
        raise ValueError(
            f"some rows have more cells than the {named} of the header. Name every column, and "
            f"put cells that hold {separator!r} in quotes"
        )
    return frame.iloc[:, :named].assign(**{h: as_categories(frame[h]) for h in labels})


def _head(path: Path, encoding: str | None) -> tuple[list[str], str]:
    with gzip.open(path) if path.suffix.lower() == ".gz" else path.open("rb") as file:
        head = file.read(HEAD_BYTES)
    encoding = encoding or json.detect_encoding(head)  # UTF-8, or what a byte-order mark says
    text = codecs.getincrementaldecoder(encoding)().decode(head).removeprefix("\ufeff")
    return re.split(r"\r\n|\r|\n", text, maxsplit=HEAD_LINES)[:HEAD_LINES], encoding


def _find_header(lines: list[str], rename: Mapping[str, str]) -> tuple[str, list[list[str]], int]:
    """The separator, the rows that it gives, and which of them names the columns."""
    candidates = []
    for separator in _SEPARATORS:
        reader = csv.reader(
            map(str.strip, lines) if separator == " " else lines,
            delimiter=separator,
            skipinitialspace=True,
        )
        rows = [[cell.strip() for cell in row] for row in reader]
        filled = [sum(map(bool, row)) for row in rows]
        if not (widths := [count for count in filled if count]):
            raise ValueError("it is empty")
        usual = statistics.median_high(widths[len(widths) // 2 :])
        for at, row in enumerate(rows):
            if filled[at] > max(usual / 2, 1) and usual > 1:
                roles = {role_of(rename.get(cell, cell)) for cell in row} - {None}
                is_whole = filled[at] + (not row[0]) >= usual  # an index may lack its heading
                has_time = not roles.isdisjoint(TIMES)
                merit = (
                    separator != " ",
                    is_whole and bool(roles),
                    has_time,
                    len(roles),
                    is_whole,
                    -at,
                )
                candidates.append((merit, separator, rows, at))
    if not candidates:
        raise ValueError("found no header; its first row should name two columns or more")
    return max(candidates, key=lambda candidate: candidate[0])[1:]


def _are_units(row: list[str], headings: list[str]) -> bool:
    """Whether the row below the header has neither a date nor a number, as data would."""
    cells = [c for c, h in zip(row, headings, strict=False) if role_of(h) != "station"]
    return any(cells) and not any(re.match(r"[-+−.]?\d|.*\d{4}", cell) for cell in cells)


def _headings(cells: list[str], rename: Mapping[str, str]) -> list[str]:
    names = [cell.strip().removeprefix("#").strip() for cell in cells]
    names = [name or f"Unnamed: {place}" for place, name in enumerate(names)]
    names = [rename.get(name, name) for name in names]
    if (index := pd.Index(names)).has_duplicates:
        raise ValueError(f"several columns are called {index[index.duplicated()][0]!r}; rename one")
    return names
