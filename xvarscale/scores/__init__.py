"""The measures of a forecast: a file for each family, which registers its scores."""

# isort: off
from xvarscale.scores import proper, errors, intervals, members, binned, events, gains  # noqa: F401
from xvarscale.scores.score import SCORES, Axis, Levels, Output, Score, Scored

__all__ = ["SCORES", "Axis", "Levels", "Output", "Score", "Scored"]
