"""A caller's choice among the scores."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from xvarscale.align.forecasts import as_names
from xvarscale.scores import SCORES, Levels, Score

QUANTILES = (0.05, 0.1, 0.25, 0.5, 0.75, 0.9, 0.95)
INTERVALS = (0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 0.95)
USUAL_INTERVAL = 0.9  # the one that a summary shows
BINS = 10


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
