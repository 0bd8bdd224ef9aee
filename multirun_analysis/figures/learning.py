"""How single runs came to the subspace."""

from collections.abc import Mapping

import numpy as np
from matplotlib.colors import LogNorm
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from lae.diagnosis.verdicts import LIMIT
from multirun_analysis.figures import style
from multirun_analysis.outcomes import epochs_to_stay_under
from multirun_analysis.rate_law import Descent

MOST_EPOCHS = 400  # columns of a picture


@style.styled
def axis_order(runs: Mapping[str, np.ndarray], limit: float = LIMIT) -> Figure:
    """Picture each principal axis's angle to the learnt subspace over the epochs, and mark when it is learnt.

    Parameters
    ----------
    runs : mapping of str to ndarray, shape (epochs + 1, k)
        By each panel's title, the array `decoder/axis_angles_deg` of a run's history.
    limit : float
        A dot marks the epoch from which an axis stays within so many degrees.

    Returns
    -------
    Figure
        With a panel for each run, and one colour bar.

    Examples
    --------
    >>> from multirun_analysis import figures, load
    >>> results = load("demo")
    >>> history = results.arrays(results.finished["run_id"].iloc[-1], "history.npz")
    >>> figures.axis_order({"last run": history["decoder/axis_angles_deg"]}).axes[0].get_ylabel()
    'principal axis'
    """
    figure, all_axes = style.panels(len(runs))
    scale = LogNorm(limit / 10, 90, clip=True)
    for axes, (name, angles) in zip(all_axes, runs.items(), strict=True):
        epochs, k = angles.shape
        shown = np.maximum(angles[style.evenly(range(epochs), MOST_EPOCHS)], limit / 10)
        extent = (-0.5, epochs - 0.5, k + 0.5, 0.5)  # which numbers the axes from 1
        image = axes.imshow(shown.T, cmap="YlGnBu", norm=scale, aspect="auto", extent=extent, interpolation="nearest")
        learnt_at = epochs_to_stay_under(angles, limit)
        learnt = np.flatnonzero(learnt_at < epochs)
        label = f"stays under {limit:g}° from here"
        axes.plot(
            learnt_at[learnt],
            learnt + 1,
            "o",
            color="white",
            mec="#222222",
            mew=0.6,
            ms=4 if k <= 32 else 2,
            label=label,
        )
        axes.set(title=style.wrapped(name, 26), xlabel="epoch", ylabel="principal axis")
        axes.set_yticks(style.evenly(range(1, k + 1), 5 if k > 8 else 8))
        axes.xaxis.set_major_locator(MaxNLocator(4, integer=True, min_n_ticks=1))
    figure.colorbar(image, ax=all_axes, label="angle to the learnt subspace (°)", format="%g", shrink=0.8, aspect=30)
    style.legend(figure)
    return figure


@style.styled
def descents(runs: Mapping[str, Descent]) -> Figure:
    """Plot tan θ of SGD's largest angle against the steps, beside a line at the predicted rate.

    Parameters
    ----------
    runs : mapping of str to Descent
        By each panel's title, what `rate_law.descent` gives for a run.

    Returns
    -------
    Figure
        With a panel for each run. Its title also has the measured and the predicted rate.

    Examples
    --------
    >>> import numpy as np
    >>> from multirun_analysis import figures
    >>> from multirun_analysis.rate_law import Descent
    >>> steps = np.arange(100)
    >>> run = Descent(steps, np.exp(-0.11 * steps), np.exp(-0.1 * steps), measured=0.11, predicted=0.1)
    >>> figures.descents({"my run": run}).axes[0].get_title().splitlines()
    ['my run', 'measured 0.11', 'predicted 0.1']
    """
    figure, all_axes = style.panels(len(runs), 2.3)
    for axes, (name, run) in zip(all_axes, runs.items(), strict=True):
        tangents = np.maximum(run.tangents, 1e-17)  # a logarithmic axis has no 0
        axes.plot(run.steps, tangents, color=style.NEUTRAL, linewidth=2.5, label="the run")
        in_view = (run.predicted_tangents > tangents.min() / 3) & (run.predicted_tangents < 3 * tangents.max())
        axes.plot(run.steps[in_view], run.predicted_tangents[in_view], "k--", linewidth=1, label="the predicted rate")
        measured = "" if np.isnan(run.measured) else f"measured {run.measured:.4g}\n"
        heading = f"{style.wrapped(name)}\n{measured}predicted {run.predicted:.4g}"
        axes.set(title=heading, xlabel="step", ylabel="tan θ")
        axes.xaxis.set_major_locator(MaxNLocator(3, integer=True))
        style.logarithmic(axes)
    style.legend(figure)
    return figure
