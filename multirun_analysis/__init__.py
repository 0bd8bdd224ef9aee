"""From sweeps to tidy tables, from those to statistics, and from those to figures and a report."""

from lae.collector import paused

with paused():
    from multirun_analysis.agreement import seed_agreement
    from multirun_analysis.cells import contrasts
    from multirun_analysis.components import components, loadings
    from multirun_analysis.effects import effects
    from multirun_analysis.load import list_sweeps, load
    from multirun_analysis.outcomes import convergence, verdicts
    from multirun_analysis.results import Results
    from multirun_analysis.searches import importances
    from multirun_analysis.statistics import curves, describe, summarize
    from multirun_analysis.variance import variance_shares

__all__ = [
    "Results",
    "components",
    "contrasts",
    "convergence",
    "curves",
    "describe",
    "effects",
    "importances",
    "list_sweeps",
    "load",
    "loadings",
    "seed_agreement",
    "summarize",
    "variance_shares",
    "verdicts",
]
