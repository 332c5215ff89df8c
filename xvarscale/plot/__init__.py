"""Pictures of models, scores and forecasts. They need the ``plot`` extra.

`summary` returns a Figure. The others draw on ``ax``, or on a new figure, and return the Axes.
"""

from xvarscale.plot.calibration import pit_histogram, rank_histogram, reliability, spread_error
from xvarscale.plot.forecasts import fan
from xvarscale.plot.overview import summary
from xvarscale.plot.skill import gains, score
from xvarscale.plot.theta import theta_line, theta_map

__all__ = [
    "fan",
    "gains",
    "pit_histogram",
    "rank_histogram",
    "reliability",
    "score",
    "spread_error",
    "summary",
    "theta_line",
    "theta_map",
]
