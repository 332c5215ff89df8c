"""The bounded sample that trains the network, which is the same whatever the chunks."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from xvarscale.methods.emos.fitting import Fit
from xvarscale.methods.emos.layout import scatter, unravel
from xvarscale.methods.emos.shrinkage import Design
from xvarscale.methods.emos.stages import Plan, Result
from xvarscale.methods.method import Arrays
from xvarscale.methods.network.perceptron import FARTHEST, features, known_share
from xvarscale.settings import Settings

MOST_CASES, MOST_VALUES = 2**18, 2**23
MOST_EMBEDDED = 2**11  # labels along a dim; of more, the sample would hold too few cases each
KEY = "network sample"  # among the rows of a block's parameters
FAR = 1000.0  # scales


class Sample(NamedTuple):
    """Cases along the first axis, each forecast by the linear fit that did not see it."""

    cell: np.ndarray
    start: np.ndarray
    fold: np.ndarray
    features: np.ndarray
    errors: np.ndarray  # the observation and the two bounds, in scales from the location
    refits: np.ndarray  # the shift and the log stretch to the linear fit without each fold
    weight: np.ndarray  # of a loss in scales
    known: np.ndarray  # from `known_share`

    @classmethod
    def of(cls, names: Sequence[str], plan: Plan, fit: Fit, cells: np.ndarray) -> Sample:
        """A block's share."""
        layout, terms, used = plan.layout, fit.cells.terms, fit.cells.weight > 0
        most = min(MOST_CASES, MOST_VALUES // len(names))
        repeats = 1 if plan.membership is None else plan.membership.values.sum(axis=0).mean()
        share = most / (layout.cell_count * layout.case_count * repeats)
        number = cells[:, None] * layout.case_count + used.cumsum(axis=1)
        row, case = np.nonzero(used & (scatter(number) < share))

        def kept(*fields: Any) -> np.ndarray:
            return np.stack([np.broadcast_to(x, used.shape)[row, case] for x in fields], -1)

        def changes(design: Design, coefficients: np.ndarray) -> np.ndarray:
            values = design.terms[row, :, case]
            each = np.stack([np.vecdot(values, own[row]) for own in coefficients[:-1]], -1)
            return each - np.take_along_axis(each, fold[:, None], -1)

        fold = np.repeat(np.arange(fit.lengths.size), fit.lengths)[case]
        shifts = changes(fit.location_design, fit.of_location) / kept(fit.scale)
        refits = np.stack([shifts, changes(fit.scale_design, fit.of_scale).clip(-2, 2)], -1)
        z, lower, upper = fit.errors()
        return cls(
            cells[row],
            fit.cells.start[case],
            fold,
            _rounded(kept(*features(names, terms, *fit.held_out())), FARTHEST),
            _rounded(kept(z, -FAR if lower is None else lower, FAR if upper is None else upper)),
            _rounded(refits),
            *_rounded(kept(fit.scored * fit.scale, known_share(names, terms))).T,
        )

    @classmethod
    def joined(cls, plan: Plan, results: list[Result]) -> Sample | None:
        """All blocks' in order of fold and start, with cells numbered as in the model."""
        groups, count = plan.blend.argmax(axis=0), plan.layout.cell_count
        parts = [
            rows[KEY]._replace(cell=rows[KEY].cell + group * count)  # type: ignore[attr-defined]
            for result in results
            for group, rows in zip(groups, result.groups, strict=True)
            if KEY in rows
        ]
        if not parts:
            return None
        whole = cls(*map(np.concatenate, zip(*parts, strict=True)))
        order = np.lexsort((whole.cell, whole.start, whole.fold))
        whole, sizes = cls(*(field[order] for field in whole)), plan.layout.feature
        place = dict(zip(sizes, unravel(whole.cell % count, sizes), strict=True))
        cell = whole.cell // count
        for dim in plan.feature:
            cell = cell * sizes[dim] + place[dim]
        return whole._replace(cell=cell)


class Sites(NamedTuple):
    """What tells the model's cells apart, over (cell, ...)."""

    traits: np.ndarray  # its climate and its position, standardised
    places: np.ndarray  # along each dim that is short enough, the row of its embedding

    @classmethod
    def of(cls, arrays: Arrays, settings: Settings, sample: Sample) -> Sites:
        """From the linear model's parameters."""
        shape, unit = arrays["unit"].shape, np.where(arrays["unit"] > 0, arrays["unit"], np.nan)
        axes = [settings.dims.index(dim) for dim in sorted(settings.feature)]
        positions = np.indices(shape).reshape(len(shape), unit.size)[axes]
        spread = arrays["usual_stddev"] / unit * (not settings.deterministic)
        climate = arrays["centre"], np.log(unit), spread, *arrays.get("predictor_centre", ())
        traits = np.column_stack([*(values.ravel() for values in climate), *positions])
        seen = traits[np.unique(sample.cell)]
        middle, stddev = seen.mean(axis=0), seen.std(axis=0)
        stddev[stddev <= 1e-9 * (1 + abs(middle))] = np.inf
        traits = _rounded(np.nan_to_num((traits - middle) / stddev), FARTHEST)
        embedded = positions[[1 < shape[axis] <= MOST_EMBEDDED for axis in axes]]
        sizes = embedded.max(axis=1) + 1
        return cls(traits, embedded.T + sizes.cumsum() - sizes)


def _rounded(values: np.ndarray, limit: float = FAR) -> np.ndarray:
    """Half precision hides the last digits, which depend on the chunks and which training feels."""
    return values.clip(-limit, limit).astype(np.float16)
