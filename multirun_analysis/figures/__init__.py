"""Each function takes estimates or arrays, and returns a Matplotlib figure."""

from multirun_analysis.figures.comparisons import against_factor, agreement, eigenspectrum, encoder_against_decoder
from multirun_analysis.figures.data import biplot, loading_bars, scree
from multirun_analysis.figures.key import key
from multirun_analysis.figures.learning import axis_order, descents
from multirun_analysis.figures.lines import bands
from multirun_analysis.figures.pictures import bases, code_covariances, planes, projections
from multirun_analysis.figures.style import save

__all__ = [
    "against_factor",
    "agreement",
    "axis_order",
    "bands",
    "bases",
    "biplot",
    "code_covariances",
    "descents",
    "eigenspectrum",
    "encoder_against_decoder",
    "key",
    "loading_bars",
    "planes",
    "projections",
    "save",
    "scree",
]
