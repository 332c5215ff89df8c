"""What a caller asks of `verify` or `cross_validate`, and what that means for each variable."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from numbers import Real
from typing import Any

import numpy as np
import xarray as xr

from xvarscale.align.breakdown import Breakdown, find_breakdown
from xvarscale.align.forecasts import as_names
from xvarscale.align.record import Record, find_record
from xvarscale.align.thresholds import Thresholds, by_variable, find_thresholds
from xvarscale.cases import Cases
from xvarscale.scores import SCORES, Axis, Levels, Score
from xvarscale.scores.gains import Skill
from xvarscale.scores.proper import CRPS

QUANTILES = (0.05, 0.1, 0.25, 0.5, 0.75, 0.9, 0.95)
INTERVALS = (0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 0.95)
USUAL_INTERVAL = 0.9  # the one that a summary shows
BINS = 10
REFERENCE = "climatology"
NO_CLIMATOLOGY = "A climatology needs dates, and observations of the same season in other years"
_EVENTS = ("thresholds", "edges")


@dataclass(frozen=True, eq=False)
class Plan:
    """How one variable is scored."""

    scores: list[Score]
    by: Breakdown
    events: dict[str, Thresholds]  # under "thresholds" and "edges"
    record: Record | None  # if the climatology is scored


@dataclass(frozen=True, eq=False)
class Request:
    """The arguments that the two verbs share. The accessor documents them."""

    scores: str | Sequence[str] | None
    quantiles: Any
    intervals: Any
    bins: int
    thresholds: Any
    edges: Any
    reference: str | None
    by: Any
    confidence: float

    def __post_init__(self) -> None:
        if not isinstance(level := self.confidence, Real) or not 0 < level < 1:
            raise ValueError(f"confidence must lie between 0 and 1, as 0.95 does, not {level!r}.")
        if not isinstance(self.reference, str | None) or self.reference not in (REFERENCE, None):
            raise ValueError(f"reference must be {REFERENCE!r} or None, not {self.reference!r}.")

    def plans(self, variables: Sequence[Cases], no_members: str | None) -> list[Plan]:
        """They have a climatology only if all variables can have one."""
        names = [cases.forecast.name for cases in variables]
        given = {key: x for key in _EVENTS if (x := getattr(self, key)) is not None}
        given = {key: by_variable(x, names, key) for key, x in given.items()}
        for key, each in given.items():
            if lacking := [name for name in names if name not in each]:
                raise KeyError(f"{lacking} have no {key}. Give some, or choose with variables=.")
        records = [
            cases.once("record", partial(find_record, cases)) if self.reference else None
            for cases in variables
        ]
        kinds = self._kinds(no_members, has_reference=all(records))
        levels = levels_of(self.quantiles, self.intervals, self.bins)
        plans = []
        for name, cases, record in zip(names, variables, records, strict=True):
            events = {
                key: find_thresholds(each[name], cases.forecast, key, cases.valid_time)
                for key, each in given.items()
            }
            size = cases.forecast.ensemble_size or 0
            own = replace(levels, ensemble_size=size, confidence=float(self.confidence))
            if "thresholds" in events:
                axis = _threshold_axis(given["thresholds"][name], events["thresholds"])
                own = replace(own, thresholds=axis)
            by = cases.once("breakdown", partial(find_breakdown, cases, self.by))
            scores = [kind(own) for kind in kinds]
            plans.append(Plan(scores, by, events, record if all(records) else None))
        return plans

    def _kinds(self, no_members: str | None, *, has_reference: bool) -> list[type[Score]]:
        lacking = {key: f"{key}= is not given" for key in _EVENTS if getattr(self, key) is None}
        lacking |= {"members": no_members} if no_members else {}
        kinds = chosen_scores(self.scores, lacking)
        unused = set(_EVENTS) - set(lacking) - {kind.needs for kind in kinds}
        kinds += [kind for kind in SCORES.values() if kind.needs in unused and kind.is_default]
        if has_reference:
            kinds += [CRPS] * (CRPS not in kinds)
            kinds += [skill for skill in Skill.__subclasses__() if skill.of in kinds]
        return kinds


def _threshold_axis(given: Any, thresholds: Thresholds) -> Axis:
    if thresholds.is_numbers:
        return Axis("threshold", thresholds.values.values[:, 0], 1)
    if isinstance(given, xr.DataArray) and "quantile" in given.coords:
        return Axis("quantile that is the threshold", np.atleast_1d(given["quantile"]))
    return Axis("number of the threshold field", np.arange(1, len(thresholds) + 1))


def levels_of(quantiles: Any = None, intervals: Any = None, bins: Any = BINS) -> Levels:
    """The caller's levels, checked."""
    if isinstance(bins, bool) or not isinstance(bins, int | np.integer) or bins < 1:
        raise ValueError(f"bins must be a whole number above 0, not {bins!r}.")
    quantiles = _probabilities(QUANTILES if quantiles is None else quantiles, "quantiles")
    intervals = _probabilities(INTERVALS if intervals is None else intervals, "intervals")
    return Levels(quantiles, intervals, int(bins))


def chosen_scores(
    scores: str | Sequence[str] | None, lacking: Mapping[str, str]
) -> list[type[Score]]:
    """The scores that were named. ``lacking`` says why something that scores need is not there."""
    offered = {name: kind for name, kind in SCORES.items() if kind.needs != "folds"}
    possible = {name: kind for name, kind in offered.items() if kind.needs not in lacking}
    if scores is None:
        return [kind for kind in possible.values() if kind.is_default]
    names = as_names(scores, "scores")
    if names == ["all"]:
        return list(possible.values())
    if not names or any(name not in offered for name in names):
        raise ValueError(f"scores must be 'all' or some of {list(possible)}, not {scores!r}.")
    if impossible := [name for name in names if name not in possible]:
        needs = offered[impossible[0]].needs
        raise ValueError(f"{impossible} score the {needs}, but {lacking[needs]}.")
    return [possible[name] for name in names]


def _probabilities(levels: Any, argument: str) -> np.ndarray:
    array = np.atleast_1d(levels)
    is_list = array.dtype.kind in "iuf" and array.ndim == 1 and array.size
    if not is_list or not ((array > 0) & (array < 1)).all():
        raise ValueError(
            f"{argument} must lie strictly between 0 and 1, as 0.9 does, but is {levels!r}."
        )
    return np.unique(array).astype(np.float64)
