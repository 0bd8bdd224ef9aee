"""Each function takes estimates or arrays, and returns a Matplotlib figure."""

from multirun_analysis.figures.comparisons import against_factor, agreement, eigenspectrum, encoder_against_decoder
from multirun_analysis.figures.data import biplot, loading_bars, scree
from multirun_analysis.figures.key import key
from multirun_analysis.figures.learning import axis_order, descents
from multirun_analysis.figures.lines import bands
from multirun_analysis.figures.pictures import bases, code_covariances, planes, projections
from multirun_analysis.figures.search import against_settings, best_so_far, importance_bars
from multirun_analysis.figures.style import save

__all__ = [
    "against_factor",
    "against_settings",
    "agreement",
    "axis_order",
    "bands",
    "bases",
    "best_so_far",
    "biplot",
    "code_covariances",
    "descents",
    "eigenspectrum",
    "encoder_against_decoder",
    "importance_bars",
    "key",
    "loading_bars",
    "planes",
    "projections",
    "save",
    "scree",
]
