"""Gains over the raw forecast and the climatology, with limits from leaving out each fold.

Errors within a fold are correlated, in time and in space, so a fold counts as one observation.
"""

from __future__ import annotations

from typing import Any, ClassVar

import numpy as np

from xvarscale.engine import Term
from xvarscale.kernels.sums import quotient
from xvarscale.scores.events import RPS, Brier
from xvarscale.scores.proper import CRPS
from xvarscale.scores.score import Arrays, Axis, Keeps, Output, Score, Scored


def margin(without_each: np.ndarray, has_cases: np.ndarray, confidence: float) -> np.ndarray:
    """Student's t times the jackknife's standard error. The first axis runs over the folds.

    Only folds that have cases in a cell count for it, and with fewer than two the margin is NaN.
    """
    from scipy.special import stdtrit

    folds = has_cases.sum(0)
    deviations = np.where(has_cases, without_each, 0.0)
    deviations -= quotient(deviations.sum(0), folds)
    deviations *= has_cases
    variance = quotient(np.einsum("i...,i...", deviations, deviations) * (folds - 1), folds)
    students_t = stdtrit(np.arange(-1, len(without_each)), (1 + confidence) / 2)
    return students_t[folds] * np.sqrt(variance)


def with_limits(name: str, output: Output) -> dict[str, Output]:
    """An estimate and its two limits."""
    limits = {
        f"{name}_{end}": output._replace(long_name=f"{end} limit of the {output.long_name}")
        for end in ("lower", "upper")
    }
    return {name: output} | limits


class CRPSGain(Score):
    """1 − CRPS ÷ raw CRPS."""

    name, needs, keeps = "crps_gain", "folds", "cells and folds"

    @property
    def axes(self) -> dict[str, Axis]:
        return {"fold": Axis("fold that was held out", self.levels.folds)}

    @property
    def outputs(self) -> dict[str, Output]:
        by_fold = ("forecast", "fold")
        return with_limits(self.name, Output("fraction of the raw CRPS that is removed")) | {
            "fold_crps": Output("continuous ranked probability score in the fold", 1, by_fold),
            "fold_weight": Output("total weight of the cases scored in the fold", 0, ("fold",)),
        }

    def terms(self, case: Scored) -> dict[str, Term]:
        return {"crps": case.crps}

    def finish(self, sums: Arrays) -> Arrays:
        crps, weights = (sums[name][:, 0].swapaxes(0, 1) for name in ("crps", "weight"))
        totals = weights.sum(0)  # the climatology may lack some cases
        results = crps_gains(
            crps * quotient(totals[0], totals), weights[:, 0], self.levels.confidence
        )
        return {**results, "fold_crps": quotient(crps, weights).swapaxes(0, 1)}


def crps_gains(crps: np.ndarray, weight: np.ndarray, confidence: float) -> Arrays:
    """From the sums of the CRPS over (fold, forecast, *cells), and of the weight by fold."""
    return gains("crps_gain", crps, 0, weight[:, None] > 0, confidence) | {
        "fold_crps": quotient(crps, weight[:, None]).swapaxes(0, 1),
        "fold_weight": weight,
    }


def gains(
    name: str, sums: np.ndarray, base: int, has_cases: np.ndarray, confidence: float
) -> dict[str, np.ndarray]:
    """1 − score ÷ that of the forecast ``base``, from sums over (fold, forecast, ...)."""
    total = sums.sum(0)
    others = total - sums
    gain = 1 - quotient(total, total[base])
    doubt = margin(quotient(others, others[:, [base]]), has_cases, confidence)
    return {name: gain, f"{name}_lower": gain - doubt, f"{name}_upper": np.minimum(gain + doubt, 1)}


class Skill(Score):
    """1 − a score ÷ the climatology's, over the cases that have a climatology."""

    needs = "folds"
    keeps: ClassVar[Keeps] = "cells and folds"
    of: ClassVar[type[Score]]

    @property
    def axes(self) -> dict[str, Axis]:
        return self.of(self.levels).axes

    @property
    def outputs(self) -> dict[str, Output]:
        return with_limits(self.name, super().outputs[self.name])

    def value(self, case: Scored) -> Term:
        value: Any = self.of(self.levels).value(case)
        if (counts := case.rivals[-1].size > 1).all():
            return value
        return [x * counts for x in value] if self.axes else value * counts

    def finish(self, sums: Arrays) -> Arrays:
        by_fold, has_cases = np.moveaxis(sums[self.name], 2, 0), sums["weight"][-1, 0] > 0
        skill = gains(self.name, by_fold, -1, has_cases[:, None, None], self.levels.confidence)
        return {name: x if self.axes else x[:, 0] for name, x in skill.items()}

    @classmethod
    def pooled(cls, result: Any, mean: Any) -> Any:
        if cls.of.name not in result or "climatology" not in result["forecast"]:
            return None
        skill, base = result[cls.name], result[cls.of.name].sel(forecast="climatology", drop=True)
        return mean(skill * base) / mean(base.where(skill.notnull()))


class CRPSSkill(Skill):
    name, long_name, of = "crps_skill", "CRPS skill against climatology", CRPS


class BrierSkill(Skill):
    name, long_name, of = "brier_skill", "Brier skill against climatology", Brier


class RPSSkill(Skill):
    name, long_name, of = "rps_skill", "RPS skill against climatology", RPS


class PooledCRPSSkill(CRPSSkill):
    name, long_name, keeps = "pooled_crps_skill", "CRPS skill over all cells", "folds"

    @classmethod
    def pooled(cls, result: Any, mean: Any) -> Any:
        return result[cls.name]
