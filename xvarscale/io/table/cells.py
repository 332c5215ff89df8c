"""Numbers, dates and labels from text, however it spells them. Each spelling is read once."""

from __future__ import annotations

import functools
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from xvarscale.io.table.columns import WORDS

_OFFSET = r"\d:?\d\d(?:\.\d+)? ?(?:Z|UTC|GMT|[-+]\d\d?(?::?\d\d)?)$"
_MEASURE = r"[-+(<>]?\d[\d.,]* ?\D{0,4}"  # as "12 mm" and "<0.1" are
_DAY_AND_MONTH = r"^(\d\d?)[./-](\d\d?)[./-](\d{4})\b"


def as_categories(column: pd.Series) -> pd.Series:
    """``astype("category")`` without the sorting and the look at every cell's type."""
    if isinstance(column.dtype, pd.CategoricalDtype):
        return column
    codes, cells = pd.factorize(column)
    return pd.Series(pd.Categorical.from_codes(codes, cells), column.index, name=column.name)


def each(column: pd.Series, read: Callable[[pd.Series], Any]) -> pd.Series:
    """Apply `read` to a column's distinct cells. The result has sorted categories."""
    cells = as_categories(column).cat
    codes, labels = pd.factorize(read(pd.Series(cells.categories, name=column.name)), sort=True)
    codes = np.append(codes, -1).astype(cells.codes.dtype)[cells.codes.to_numpy()]
    return pd.Series(pd.Categorical.from_codes(codes, labels, validate=False), column.index)


def as_text(cells: pd.Series) -> pd.Series:
    """Cells as trimmed text. A whole number that pandas made a float loses its ``.0``."""
    text = cells.astype(object).map(lambda x: x.decode() if isinstance(x, bytes) else str(x))
    text = text.astype(object).str.strip().str.replace(r"^(\d+)\.0$", r"\1", regex=True)
    text = text.str.replace(r"^'(?=[-=+@])", "", regex=True)  # which kept it from being a formula
    return text.where(text != "")


def joined(columns: list[pd.Series], glue: str) -> pd.Series:
    """Several columns as one of text, in which a lone digit gains a zero."""
    groups = columns[0].groupby(columns, observed=True)
    keys = groups.size().index.to_frame(index=False, allow_duplicates=True)
    parts = [as_text(keys.iloc[:, place]).str.zfill(2) for place in range(len(columns))]
    texts = functools.reduce(lambda left, right: left + glue + right, parts)
    return groups.ngroup().astype("category").map(texts).rename(columns[0].name)


def station_key(ids: pd.Series) -> pd.Series:
    """What two spellings of one station share. It sorts station numbers by value."""
    return as_text(ids).str.casefold().str.replace(r"^\d+$", lambda m: m[0].zfill(20), regex=True)


@dataclass(frozen=True)
class NumberStyle:
    """How a table writes its numbers, as far as the user has said."""

    decimal: str | None
    missing: Sequence[str | float]

    @property
    def gaps(self) -> list[str]:
        """The cells that hold no value."""
        return [*WORDS["cells"]["missing"], *map(str, self.missing)]

    def read(self, column: pd.Series) -> pd.Series | None:
        """A column as floats, or None if it holds text."""
        values = column if column.dtype.kind in "fiubmM" else self._from_text(column)
        if values is None or values.dtype.kind in "mM":
            return None
        values = values if values.dtype == np.float32 else values.astype(float)
        markers = pd.to_numeric(pd.Series(self.missing, dtype=object), errors="coerce").dropna()
        return values.mask(values.isin(markers.astype(values.dtype))) if len(markers) else values

    def _from_text(self, column: pd.Series) -> pd.Series | None:
        codes, distinct = pd.factorize(column)
        cells = pd.Series(distinct, dtype=object)
        # pandas may have read some blocks of the column as floats, with the file's decimal mark.
        is_float = cells.map(lambda cell: isinstance(cell, float)).astype(bool)
        text = as_text(cells).str.normalize("NFKC").str.replace("−", "-")
        text = text.mask(text.isin(self.gaps) | is_float)
        readings = [_with_decimal(text, mark) for mark in self.decimal or ".,"]
        best = max(readings, key=lambda reading: reading.count())
        if (unread := best.isna() & text.notna()).any():
            # Flags and names are text. A "T" for a trace of rain stands among numbers.
            rows = np.bincount(codes + 1, minlength=len(cells) + 1)[1:]
            is_number = is_float | ~unread & text.notna() | text.str.fullmatch(_MEASURE, na=False)
            if rows[is_number].sum() < rows[unread & ~is_number].sum():
                return None
            cell = cells[unread].iloc[0]
            raise ValueError(
                f"column {column.name!r} has {cell!r} among its numbers. Correct the cell, read it "
                f"as a gap with missing=[{cell!r}], or leave the column out with variables="
            )
        for other in readings:
            if other.count() == best.count() and not other.equals(best):
                raise ValueError(
                    f"{cells[(other - best).abs() > 0].iloc[0]!r} in column {column.name!r} may "
                    'have decimals or thousands; pass decimal="." or decimal=","'
                )
        values = np.where(is_float, cells, best).astype(float)
        return pd.Series(np.append(values, np.nan)[codes], column.index, name=column.name)


def _with_decimal(text: pd.Series, mark: str) -> pd.Series:
    thousands = "[ '.]" if mark == "," else "[ ',]"
    shape = rf"[-+]?(\d*|[1-9]\d{{0,2}}({thousands}\d{{3}})+)([{mark}]\d*)?([eE][-+]?\d+)?"
    plain = text.where(text.str.fullmatch(shape, na=False)).str.replace(thousands, "", regex=True)
    return pd.to_numeric(plain.str.replace(mark, "."), errors="coerce").astype(float)


@dataclass(frozen=True)
class DateStyle:
    """How a table writes its dates, as far as the user has said."""

    dayfirst: bool | None = None
    date_format: str | None = None
    timezone: str | None = None

    def _read(self, cells: pd.Series) -> pd.Series:
        if isinstance(cells.dtype, pd.PeriodDtype):
            cells = cells.dt.to_timestamp()
        text = as_text(cells).str.replace(r" ?(UTC|GMT)(?=[-+])", "", regex=True)
        times = self._parse(text := text.mask(text.isin(WORDS["cells"]["missing"])))
        if (unread := times.isna() & text.notna()).any():
            raise ValueError(
                f"cannot read {text[unread].iloc[0]!r} in column {cells.name!r} as a date. Correct "
                'the cell, or say how dates are written, as in date_format="%d/%m/%y %H:%M"'
            )
        return times.dt.tz_localize(None).dt.as_unit("us")

    def read(self, column: pd.Series, others: Mapping[str, pd.Series]) -> pd.Series:
        """Each row's naive UTC time, as a categorical.

        In the hour that clocks repeat, the first of the rows with the same `others` is the earlier.
        """
        times = each(column, self._read)
        if self.timezone is None:
            return times
        is_utc = each(column, lambda cells: as_text(cells).str.contains(_OFFSET)).eq(True)
        stamps = times.astype(times.cat.categories.dtype)
        is_first = ~pd.DataFrame({"time": times, **others}).duplicated().to_numpy()
        try:
            local = stamps.mask(is_utc).dt.tz_localize(self.timezone, ambiguous=is_first)
        except KeyError:
            raise ValueError(f"timezone={self.timezone!r} is no zone like Europe/Oslo") from None
        return stamps.where(is_utc, local.dt.tz_convert(None)).astype("category")

    def _parse(self, text: pd.Series) -> pd.Series:
        if self.date_format:
            return pd.to_datetime(text, format=self.date_format, utc=True, errors="coerce")
        orders = {True: r"\3-\2-\1", False: r"\3-\1-\2"}
        if self.dayfirst is not None or not text.str.contains(r"^\d\d?[./-]", na=False).any():
            orders = {True: orders[bool(self.dayfirst)]}
        readings = [
            _year_first(text.str.replace(_DAY_AND_MONTH, order, regex=True))
            for order in orders.values()
        ]
        best = max(readings, key=lambda reading: reading.count())
        for other in readings:
            if other.count() == text.count() and not other.equals(best):
                raise ValueError(
                    f"{text[other != best].iloc[0]!r} in column {text.name!r} may have the day or "
                    "the month first, and no other date settles it; pass dayfirst=True or False"
                )
        return best


def _year_first(text: pd.Series) -> pd.Series:
    """Dates that have the year first or the month in words, and so have one reading."""
    text = text.str.replace(r"^(\d{8})(\d\d|\d{4}|\d{6})$", r"\1T\2", regex=True)
    text = text.str.replace(r"^((?:18|19|20)\d\d)(0[1-9]|1[0-2])$", r"\1-\2", regex=True)
    ends_day = text.str.contains(midnight := r"(?<=[ T])24(?=(?::?00)*(?:$|[ Z+-]))", na=False)
    text = text.str.replace(midnight, "00", regex=True)
    times = pd.to_datetime(text, format="ISO8601", utc=True, errors="coerce").dt.as_unit("us")
    rest = text[times.isna()]
    worded = r"^\d{4}-\d\d?-\d\d? \d|[a-z]{3}.*\b\d{4}\b|\b\d{4}\W[a-z]{3}"
    rest = rest[rest.str.contains(worded, flags=re.I, na=False)]
    if len(rest):
        rest = pd.to_datetime(rest, format="mixed", utc=True, errors="coerce").dt.as_unit("us")
        times = times.fillna(rest)
    return times + ends_day.astype(int) * pd.Timedelta(days=1)
