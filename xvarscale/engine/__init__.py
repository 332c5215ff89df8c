"""Running a step over cases: on threads in memory, or as one Dask task per chunk."""

from xvarscale.engine.block import Block
from xvarscale.engine.mapping import as_moments, map_block, map_cases
from xvarscale.engine.running import side_by_side
from xvarscale.engine.summing import Totals, sum_cases
from xvarscale.engine.tally import Bins, Sums, Term, tally

__all__ = [
    "Bins",
    "Block",
    "Sums",
    "Term",
    "Totals",
    "as_moments",
    "map_block",
    "map_cases",
    "side_by_side",
    "sum_cases",
    "tally",
]
