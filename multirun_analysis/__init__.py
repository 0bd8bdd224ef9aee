"""From sweeps to tidy tables, from those to statistics, and from those to figures and a report."""

from multirun_analysis.agreement import seed_agreement
from multirun_analysis.effects import contrasts, variance_shares
from multirun_analysis.load import list_sweeps, load
from multirun_analysis.results import Results
from multirun_analysis.statistics import curves, describe, summarize

__all__ = [
    "Results",
    "contrasts",
    "curves",
    "describe",
    "list_sweeps",
    "load",
    "seed_agreement",
    "summarize",
    "variance_shares",
]
