"""Ensemble model output statistics: a regression of the location and the scale, by least CRPS.

`terms` has the formula, `fitting` the steps toward the least CRPS, `shrinkage` the regression in
which cells share coefficients, and `choosing` the choices, by the rule in `held_out`. `stages` runs
them over the cells.
"""

from __future__ import annotations

import re
from collections.abc import Iterable
from numbers import Real
from types import MappingProxyType
from typing import TYPE_CHECKING, Any

import numpy as np

from xvarscale._compat import cached_property
from xvarscale.align.predictors import Predictor, StartHour, TimeOfYear
from xvarscale.cases import Cases
from xvarscale.distributions import DISTRIBUTIONS, Distribution
from xvarscale.engine import Block
from xvarscale.methods import ratio
from xvarscale.methods.emos import terms
from xvarscale.methods.emos.terms import MOST_HARMONICS, SHAPES, Inputs, Rows
from xvarscale.methods.ensemble_size import convertible, squared_theta
from xvarscale.methods.method import Arrays, Method, Parameter
from xvarscale.settings import Settings, bounds_array

if TYPE_CHECKING:
    from xvarscale.methods.emos.stages import Plan, Pools, Result

PLAIN = {"distribution": "normal", "power": 1, "harmonics": 0}
STEADY, FAR_OFF = 6, 40  # stddevs of what the mean does not foretell of a predictor
MAIN = {
    "theta": "factor on the standard deviation",
    "intercept": "location of a forecast of 0",
    "slope": "factor on the mean",
    "floor": "squared scale of a forecast without spread",
}
CLIMATE = {
    "centre": "mean of the training forecasts",
    "unit": "standard deviation of the training members",
    "usual_stddev": "mean spread of the training forecasts",
}
EFFECTS = {
    "location_effect": "effect of each term on the location",
    "scale_effect": "effect of each term on the logarithm of the squared scale",
}
PREDICTORS = {
    "predictor_centre": "each predictor's value at the mean forecast",
    "predictor_slope": "its change with a unit of the forecast",
    "predictor_factor": "1 over the standard deviation of the rest",
}


class EMOS(Method):
    name, follows_from_sums, corrects_mean, takes_predictors = "emos", False, True, True
    options = MappingProxyType(dict.fromkeys(PLAIN, "auto"))

    def __init__(self, settings: Settings):
        super().__init__(settings)
        distribution, power, harmonics = (settings.options[name] for name in PLAIN)
        if distribution not in (names := ["auto", *DISTRIBUTIONS]):
            raise ValueError(f"distribution must be one of {names}, not {distribution!r}.")
        if power != "auto" and not (isinstance(power, Real) and 0 <= float(power) <= 1):
            raise ValueError(f"power must be 'auto' or a number from 0 to 1, not {power!r}.")
        if harmonics != "auto" and (type(harmonics) is not int or not 0 <= harmonics <= 50):
            raise ValueError(f"harmonics must be 'auto' or a count up to 50, not {harmonics!r}.")
        if harmonics == "auto":  # groups that run round the year are a seasonal cycle already
            harmonics = 0 if settings.cycle else MOST_HARMONICS
        self.is_plain = all(settings.options[name] == PLAIN[name] for name in PLAIN)
        self.shapes = SHAPES if distribution == "auto" else (distribution,)
        self.kinds = terms.catalogue(harmonics, len(settings.predictors), is_plain=self.is_plain)
        self.terms = [name for names in self.kinds.values() for name in names]

    @cached_property
    def _per_cell(self) -> dict[str, tuple[str, dict[str, list[str]]]]:
        """Each parameter's long name, and the labels along any axis of its own."""
        xs = self.kinds["predictors"]
        own: Any = [(MAIN, {})] + [(CLIMATE, {}), (EFFECTS, {"term": self.terms})] * bool(
            self.terms
        )
        own += [(PREDICTORS, {"predictor": xs})] * bool(xs)
        return {name: (text, axes) for texts, axes in own for name, text in texts.items()}

    @cached_property
    def parameters(self) -> dict[str, Parameter]:
        own = {
            name: Parameter(text, axes={axis: len(labels) for axis, labels in axes.items()})
            for name, (text, axes) in self._per_cell.items()
        }
        for name in ("term_least", "term_most") if self.terms else ():
            text = f"{name[5:]} value in training of each of: {', '.join(self.terms)}"
            own[name] = Parameter(text, per_cell=False, axes={"term": len(self.terms)})
        for name, kind in list(own.items()):
            own[f"pooled_{name}"] = kind._replace(
                long_name=f"{name} for an untrained cell", per_cell=False
            )
        if not self.is_plain:
            text = f"position of the shape among: {', '.join(self.shapes)}"
            own["distribution"] = Parameter(text, dtype=np.int64, per_cell=False)
            numbers = [key for name in self.shapes for key in DISTRIBUTIONS[name].shape_limits]
            for name in ("power", "origin", *numbers):
                own[name] = Parameter(f"{name} of the distribution", per_cell=False)
        return own

    @property
    def predictors(self) -> list[Predictor]:
        return [*super().predictors, *[TimeOfYear(), StartHour()] * (not self.is_plain)]

    def _inputs(self, mean: Any, variance: Any, get: Any, missing: Any) -> Inputs:
        dates = (get(x.name) for x in (TimeOfYear(), StartHour()))
        phase, hour = (missing if x is None else x for x in dates)
        return Inputs(mean, variance, phase, hour, [get(x.name) for x in super().predictors])

    def learn(self, cases: Cases, bounds: Any) -> Any:
        from xvarscale.engine.deferred import later
        from xvarscale.methods.emos.choosing import Options
        from xvarscale.methods.emos.stages import Plan

        moments: Any = cases.forecast
        mean, variance = moments.values.variable, moments.spread.variable
        inputs: Any = self._inputs(mean, variance, cases.predictors.get, type(mean)((), np.nan))
        power, harmonics = self.settings.options["power"], self.settings.options["harmonics"]
        if harmonics not in ("auto", 0) and np.isnan(inputs.phase.values).all():
            raise ValueError(f"{moments.name!r} has no dates, so it cannot have harmonics=.")
        years = _years(self.settings.periods) if harmonics == "auto" else None
        options = Options(self.kinds, self.shapes, None if power == "auto" else power, years)
        plan = self._plan(Plan.of(cases, options, inputs.phase, inputs.hour))
        weight = [] if cases.weight is None else [cases.weight]
        given = [mean, variance, cases.observed, *weight, *inputs.predictors]
        return plan.run(given, later(bounds_array, bounds), self._arrays)

    def _plan(self, plan: Plan) -> Plan:
        """A subclass may keep more of each block."""
        return plan

    def _arrays(self, plan: Plan, pools: Pools, results: list[Result]) -> Arrays:
        """The `parameters`, from the rows that are in use."""
        fitted = plan.blend.shape[1]
        arrays: dict[str, Any] = {
            name: np.zeros(
                (*kind.axes.values(), *(fitted, plan.layout.cell_count) * kind.per_cell), kind.dtype
            )
            for name, kind in self.parameters.items()
        }
        for name in MAIN:
            arrays[name][...] = arrays[f"pooled_{name}"][...] = np.nan
        places = {key: (name, index) for key, name, index in self._rows}
        for cells, groups in results:
            for group, rows in enumerate(groups):
                for key in rows.keys() & places.keys():
                    name, index = places[key]
                    arrays[name][*index, group, cells] = rows[key]
        for key in pools.unseen_rows.keys() & places.keys():
            name, index = places[key]
            arrays[f"pooled_{name}"][index] = pools.unseen_rows[key][0]
        if (unseen := pools.unseen) is not None:
            for prefix, some in ("", pools.groups), ("pooled_", [unseen]):
                for row, term in enumerate(self.terms):
                    if ends := [pool.ranges[term] for pool in some if pool and term in pool.ranges]:
                        arrays[f"{prefix}term_least"][row] = np.min(ends)
                        arrays[f"{prefix}term_most"][row] = np.max(ends)
            family = vars(unseen.family) | {"distribution": self.shapes.index(unseen.family.name)}
            for name in family.keys() & arrays.keys():
                arrays[name][...] = family[name]
        is_trained = ~np.isnan(arrays["theta"])
        return arrays | {name: plan.arranged(arrays[name], is_trained) for name in self._per_cell}

    @cached_property
    def _rows(self) -> list[tuple[str, str, tuple[int, ...]]]:
        """The key, the parameter and the index of each row of the cells' parameters."""
        rows: list[Any] = []
        for name, (_, axes) in self._per_cell.items():
            for labels in axes.values():
                rows += [(f"{name} {label}", name, (index,)) for index, label in enumerate(labels)]
            rows += [] if axes else [(name, name, ())]
        return rows

    def pooled(self, arrays: Arrays, sums: Arrays) -> Arrays:
        names = (name for name in self.parameters if name.startswith("pooled_"))
        return {name.removeprefix("pooled_"): arrays[name] for name in names}

    def coefficients(self, arrays: Arrays, *, for_members: bool) -> Arrays:
        whole = {name: arrays[name] for name in self.parameters if not name.startswith("pooled_")}
        own = {name: values for name, values in whole.items() if name not in self._per_cell}
        for key, name, index in self._rows:
            if name not in EFFECTS or whole[name][index].any():
                own[key] = whole[name][index]
        if (size := self.settings.ensemble_size) is None:
            return own
        trained = np.nan_to_num(ratio.trained_size(arrays), nan=size)  # where all spreads were 0
        return {**own, **convertible(arrays["theta"], trained, ratio.LOST_DEGREES)}

    def predict(self, coefficients: Arrays, block: Block) -> Distribution:
        family = self.family(coefficients)
        inputs = self._inputs(block.mean, block.variance, block.get, np.nan).on_power(family)
        ranges = {
            term: (coefficients["term_least"][index], coefficients["term_most"][index])
            for index, term in enumerate(self.terms)
            if any(f"{effect} {term}" in coefficients for effect in EFFECTS)
        }
        self._check_dates(ranges, inputs, block)
        self._check_predictors(terms.Terms(inputs, coefficients, family), ranges, block)
        rows: Rows = {**coefficients, "theta": np.sqrt(squared_theta(coefficients, block.size))}
        return family.at(*terms.location_and_scale(inputs, rows, ranges, family))

    def _check_dates(self, names: Iterable[str], inputs: Inputs, block: Block) -> None:
        if any(map(terms.is_dated, names)) and np.isnan(inputs.phase).all():
            raise ValueError(
                f"The model of {block.name!r} depends on the date, but these forecasts have none. "
                "Give them their start time as a coordinate."
            )

    def _check_predictors(self, found: terms.Terms, ranges: terms.Ranges, block: Block) -> None:
        """One that never strayed in training cannot be far off now, but in other units."""
        for term, (source, *_) in zip(
            self.kinds["predictors"], self.settings.predictors, strict=True
        ):
            is_steady = term in ranges and all(np.all(abs(end) < STEADY) for end in ranges[term])
            if is_steady and np.any(abs(found[term]) > FAR_OFF):
                raise ValueError(
                    f"The predictor {source!r} of {block.name!r} is far from the values that "
                    "trained the model. If it was converted, correct its `units` attribute."
                )

    def family(self, arrays: Arrays) -> Distribution:
        """The shape and the power that were chosen."""
        kind = DISTRIBUTIONS[self.shapes[int(arrays.get("distribution", 0)) % len(self.shapes)]]
        lower, upper = bounds_array(self.settings.bounds).tolist()
        names = (name for name in ("power", "origin", *kind.shape_limits) if name in arrays)
        return kind.standard(
            lower=lower, upper=upper, **{name: float(arrays[name]) for name in names}
        )

    def describe(self, arrays: Arrays) -> dict[str, str]:
        family = self.family(arrays)
        shape = [f"{name} {getattr(family, name):.2f}" for name in family.shape_limits]
        is_trained = ~np.isnan(arrays["theta"])
        lines = {name: _summary(arrays[name][is_trained]) for name in list(MAIN)[1:]}
        lines |= {"distribution": ", ".join([family.name, *shape]), "power": f"{family.power:g}"}
        sources = dict.fromkeys(source for source, *_ in self.settings.predictors)
        lines |= {"harmonics": "0", "predictors": ", ".join(sources)}
        rows = ((key, arrays[name][index]) for key, name, index in self._rows if name in EFFECTS)
        used = {key for key, values in rows if values.any()}
        for part in "location", "scale":
            kinds = self.kinds.items()
            found = (kind for kind, xs in kinds if any(f"{part}_effect {x}" in used for x in xs))
            lines[f"{part} by"] = ", ".join(found)
        if orders := re.findall(r"\b(?:cos|sin)(\d+)", " ".join(used)):
            lines["harmonics"] = max(orders, key=int)
        return lines


def _summary(values: np.ndarray) -> str:
    if values.size < 2:
        return "".join(f"{value:.4g}" for value in values.flat)
    return f"median {np.median(values):.4g}, from {values.min():.4g} to {values.max():.4g}"


def _years(periods: Any) -> float:
    """The length of the record, roughly; 0 without dates."""
    ends = [end for period in periods for end in period if isinstance(end, str)]
    dates = [[int(part) for part in end.split("T")[0].rsplit("-", 2)] for end in ends]
    return float(np.ptp(np.dot(dates, [1, 1 / 12, 1 / 365]))) if dates else 0.0
