"""Pictures of models, scores and forecasts. They need the ``plot`` extra.

`summary` returns a Figure. The others draw on ``ax``, or on a new figure, and return the Axes.
"""

from xvarscale.plot.calibration import pit_histogram, rank_histogram, reliability, spread_error
from xvarscale.plot.cards import scorecard
from xvarscale.plot.events import reliability_diagram, roc
from xvarscale.plot.forecasts import fan
from xvarscale.plot.lines import gains, score, skill
from xvarscale.plot.outlook import category_map
from xvarscale.plot.overview import summary
from xvarscale.plot.theta import theta_line, theta_map

__all__ = [
    "category_map",
    "fan",
    "gains",
    "pit_histogram",
    "rank_histogram",
    "reliability",
    "reliability_diagram",
    "roc",
    "score",
    "scorecard",
    "skill",
    "spread_error",
    "summary",
    "theta_line",
    "theta_map",
]
