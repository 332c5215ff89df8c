"""Every choice, and all that cells share, learnt from a sample of cells."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

import numpy as np

from xvarscale.distributions import DISTRIBUTIONS, Distribution
from xvarscale.methods.emos.climate import Cells, Training
from xvarscale.methods.emos.crps import choose_shape
from xvarscale.methods.emos.fitting import Fit, Pool
from xvarscale.methods.emos.held_out import Folds, surest
from xvarscale.methods.emos.ridge import Prior
from xvarscale.methods.emos.shrinkage import Regression, divide
from xvarscale.methods.emos.terms import is_seasonal

POWERS = (1.0, 0.5, 0.25)
STEPS, CENSORED_STEPS = 6, 9
TUNING_STEPS, SHAPING_STEPS = (0, 3), (2, 4)
FEW_STARTS, MANY_STARTS = 10, 50  # below which a shape, and a bend in the line, would be luck
A_YEAR = 0.95  # or nearly
BENDS = ("mean", "dryness", "spread", "curve")
LEVELS = (np.arange(20) + 0.5) / 20


class Options(NamedTuple):
    """What is settled before the fit. None leaves a choice to the folds."""

    kinds: dict[str, list[str]]  # from `catalogue`
    shapes: Sequence[str]  # from the simplest
    power: float | None = None
    years: float | None = None  # from the first start to the last, if harmonics are to be chosen


def learn_pool(cases: Training, options: Options, bounds: Sequence[float]) -> Pool:
    """From a sample that has some cases."""
    observed, (lower, upper) = cases.observed[cases.weight > 0], map(float, bounds)
    powers, shapes = [options.power], options.shapes
    if options.power is None:
        powers = list(POWERS[: 3 if _is_amount(cases, lower) else 1])
    if np.unique(cases.start).size < FEW_STARTS:
        shapes = shapes[:1]
    fits = []
    for power in powers:
        origin = _origin(observed, lower) if power == 0 else 0.0
        form = {"lower": lower, "upper": upper, "power": power, "origin": origin}
        fits.append(fit_sample(cases, options, [DISTRIBUTIONS[x].standard(**form) for x in shapes]))
    if len(fits) == 1:
        return pool_of(fits[0])
    losses = np.array([_held_out_crps(fit, cases) for fit in fits])
    per_cell = divide(cases.weight.sum(1), losses.sum((0, 2)))  # each in units of its own errors
    by_fold = np.add.reduceat(per_cell @ losses, fits[0].edges[:-1].astype(int), axis=1)
    return pool_of(fits[surest(by_fold)])


def pool_of(fit: Fit) -> Pool:
    """What a fit of a sample has learnt."""
    location, scale = fit.pool.location.pruned(), fit.pool.scale.pruned()
    ranges = {name: fit.pool.ranges[name] for name in location.names + scale.names}
    return Pool(fit.family, fit.pool.usual, ranges, location, scale)


def fit_sample(
    cases: Training, options: Options, families: Sequence[Distribution], *, reshape: bool = True
) -> Fit:
    """Fit on one power, with the best of some shapes, from no correction at all."""
    cells, starts, used = Cells(cases, families[0], {}), np.unique(cases.start), cases.weight > 0
    kinds = _on_offer(options, families[0], starts.size, _is_amount(cases, families[0].lower))

    @cache
    def ends(name: str) -> tuple[float, float]:
        term = cells.terms[name]
        values = term[used] if term.shape == used.shape else term
        return values.min(), values.max()

    offered = (name for names in kinds.values() for name in names)
    ranges = {x: ends(x) for x in offered if all(np.ptp(ends(y)) > 0.1 for y in x.split("*"))}
    location, scale = _regressions(kinds, list(ranges), cells, starts)
    fit = Fit(cells, Pool(families[0], cells.usual, ranges, location, scale))

    nothing = np.zeros((len(location.folds.trains), len(used), 2 + len(ranges)))
    fit.move_location(nothing)
    fit.move_scale(nothing.copy(), start=True, restart=True)
    for step in range(CENSORED_STEPS if fit.family.is_bounded else STEPS):
        tune = step in TUNING_STEPS
        fit.move_location(location.learn(fit.location_design, fit.location_step(), tune=tune))
        if step == 0:
            fit.move_scale(fit.of_scale, restart=True)
        fit.move_scale(scale.learn(fit.scale_design, fit.scale_step(), tune=tune))
        if reshape and step in SHAPING_STEPS and any(family.shape_limits for family in families):
            fold = np.repeat(np.arange(fit.lengths.size), fit.lengths)
            family, shift, stretch = choose_shape(
                families, fit.errors(), fit.scored * fit.scale, fold
            )
            fit.use(family)
            fit.move_location(fit.of_location, shift * fit.scale)
            fit.of_scale[..., 0] += np.log(stretch)
            fit.move_scale(fit.of_scale)
    if (
        fit.family.is_bounded
    ):  # a new scale moves the chance of a bound, which the location restores
        fit.move_location(location.learn(fit.location_design, fit.location_step(), tune=False))
    return fit


def _is_amount(cases: Training, lower: float) -> bool:
    """Whether the variable is never negative, and comes near enough to 0 for a power to bend it."""
    observed = cases.observed[cases.weight > 0]
    return max(observed.min(), lower) >= 0 and observed.std() > 0.3 * observed.mean()


def _on_offer(
    options: Options, family: Distribution, starts: int, is_amount: bool
) -> dict[str, list[str]]:
    """The kinds of terms that a record of this length and a variable of this sort can bear."""
    kinds = dict(options.kinds)
    if options.years is not None:
        if options.years < A_YEAR:  # no season has come round again
            kinds = {k: [x for x in xs if not is_seasonal(x)] for k, xs in kinds.items()}
        elif starts > 13 * (options.years + 1):  # more often than monthly: three harmonics will do
            kinds["months"] = kinds["months"][:2]
    left_out = set(BENDS if starts < (FEW_STARTS if family.is_bounded else MANY_STARTS) else ())
    left_out |= {"dryness"} if family.lower != 0 else set()
    left_out |= {"curve"} if is_amount else set()  # a few floods would decide it
    return {kind: names for kind, names in kinds.items() if kind not in left_out}


def _regressions(
    kinds: dict[str, list[str]], names: list[str], cells: Cells, starts: np.ndarray
) -> list[Regression]:
    """The location's and the scale's, with nothing switched on but the pooled scale."""
    count, place = 2 + len(names), {name: index for index, name in enumerate(names, 2)}
    size, counts = count + cells.traits.shape[1], cells.count[cells.count > 0]
    places = {"constant": [0], "between": [count] * int(cells.apart > 0.5), "second": [1]}
    for kind, terms in kinds.items():
        at = [place[term] for term in terms if term in place]
        places |= {"strong predictors": at * (len(at) > 1)} if kind == "predictors" else {}
        places[kind] = at
    places["climate"] = [count + 1, count + 2]  # a cell's unit, and its usual spread
    places["sites"] = list(range(count + 3, size))  # predictors that never vary

    patterns = {kind: np.bincount(at, None, size) for kind, at in places.items() if at}
    at_bounds = 1.0 * patterns.get("bounds", np.zeros(size))

    def pooled(fixed: np.ndarray, *left_out: str) -> Prior:
        return Prior(fixed, {kind: x for kind, x in patterns.items() if kind not in left_out})

    def local(least: np.ndarray, *left_out: str) -> Prior:
        own = {k: x[:count] for k, x in patterns.items() if x[:count].any() and k not in left_out}
        return Prior(np.zeros(count), *(own, least[:count]) if counts.size > 1 else ())

    # Folds need two starts for a slope within a cell, and more to tell cells' scales apart.
    slope = ["second"] * (starts.size < 3)
    of_cells = ["between", "climate", "constant", "second"] * (starts.size < FEW_STARTS)
    # A forecast at a bound always has its own location, and the scale a constant and a share.
    location = pooled(at_bounds, "bounds", "climate", *slope), local(30 * at_bounds, *slope)
    always = np.bincount([0, 1], [4, 1], size)
    scale = pooled(always, "constant", "second", *of_cells), local(np.zeros(size), *of_cells)
    return [Regression(names, Folds.of(starts), *x, counts.mean()) for x in (location, scale)]


def _origin(observed: np.ndarray, lower: float) -> float:
    """A little below 0, so that a dry day has a logarithm."""
    if max(observed.min(), lower) < 0:
        raise ValueError(
            f"power=0 is a logarithm, but an observation is {observed.min():.4g}. Choose a power "
            "above 0, or set bounds=(0, None)."
        )
    wet = observed[observed > 0]
    small = np.quantile(wet, 0.25) if wet.size else 1.0
    return -small * (0.1 if wet.size < observed.size else 0.001)


def _held_out_crps(fit: Fit, cases: Training) -> np.ndarray:
    """Each case's weighted CRPS in the variable's own units, but for a factor."""
    forecast = fit.family.at(*fit.held_out())
    errors = (cases.observed - forecast.quantile(level) for level in LEVELS)
    return cases.weight * sum(e * (p - (e < 0)) for p, e in zip(LEVELS, errors, strict=True))
