"""Which metrics and factors a report should speak of."""

import numpy as np
import pandas as pd

from lae.config import GROUPS
from lae.factors import label
from lae.metrics import (
    ACCURACY,
    AXIS_DISTANCE,
    CUSTOM,
    ELBO,
    ENCODER_MEAN_ANGLE,
    GRASSMANN,
    LARGEST_ANGLE,
    MEAN_ANGLE,
    STEPS_TO_LIMIT,
    TEST_ERROR,
    TRAIN_ERROR,
)
from multirun_analysis.results import Results


def main_error(results: Results) -> str:
    """Return the test error, unless there are finished runs and none of them has test rows."""
    return TRAIN_ERROR if results.metrics and TEST_ERROR not in results.metrics else TEST_ERROR


def main_metrics(results: Results) -> list[str]:
    """Choose the few metrics that the report compares, leaving out those that would say nothing new of these runs."""
    runs = results.finished
    wanted = [TEST_ERROR]
    if TEST_ERROR not in runs or runs[TEST_ERROR].isna().any():
        wanted.append(TRAIN_ERROR)
    wanted += [MEAN_ANGLE, LARGEST_ANGLE, GRASSMANN, STEPS_TO_LIMIT]
    if has_untied_weights(results):
        wanted.append(ENCODER_MEAN_ANGLE)
    wanted += [ACCURACY, ELBO]
    if seeks_axes(results):
        wanted.append(AXIS_DISTANCE)
    wanted += [metric for metric in results.metrics if metric.startswith(CUSTOM)]
    return [metric for metric in wanted if metric in results.metrics]


def has_untied_weights(results: Results) -> bool:
    """Tell whether any run's encoder has other angles than its decoder."""
    runs = results.finished
    return ENCODER_MEAN_ANGLE in runs and not runs[ENCODER_MEAN_ANGLE].equals(runs[MEAN_ANGLE])


def seeks_axes(results: Results) -> bool:
    """Tell whether any objective may fix the single axes. The plain error leaves them to chance."""
    return any(params["objective"] != "mse" for params in results.params.values())


def criterion(results: Results) -> str:
    """Return the metric that configurations are ranked by: the largest angle if all have one, and else the error."""
    runs = results.finished
    if LARGEST_ANGLE in runs and runs[LARGEST_ANGLE].notna().all():
        return LARGEST_ANGLE
    return TEST_ERROR if TEST_ERROR in runs and runs[TEST_ERROR].notna().all() else TRAIN_ERROR


def ranking(results: Results) -> pd.DataFrame:
    """Rank the configurations that compete: those of one k on the same data. One that lost runs ranks after the rest.

    The table is indexed by configuration, in the order of the `contest`'s name and then of the `place`, from 1.
    """
    metric = criterion(results)
    fixed = [
        factor
        for factor in results.factors
        if factor in ("k", "split") or factor.startswith("data") or (metric != LARGEST_ANGLE and "preprocess" in factor)
    ]
    runs = results.runs
    values = runs.get(metric, pd.Series(np.nan, runs.index))
    scores = np.log(values.clip(lower=1e-300)) if metric == LARGEST_ANGLE else values
    has_broken = runs["status"].isin(["diverged", "failed"])
    table = pd.DataFrame({"has_broken": has_broken, "score": scores}).groupby(runs["configuration"], sort=False).mean()
    table["contest"] = [label(results.params[name], fixed) for name in table.index]
    table["order"] = table["contest"].factorize()[0]
    table = table.sort_values(["order", "has_broken", "score"], kind="stable")
    return table[["contest"]].assign(place=table.groupby("contest").cumcount() + 1)


def separate_factors(results: Results) -> list[str]:
    """Return the factors, with one standing for any that always change together. `companions` names the others."""
    by_pattern: dict[bytes, str] = {}
    for factor in sorted(results.factors, key=lambda factor: (factor not in GROUPS, factor != "k")):
        pattern, _ = results.configurations[factor].factorize()
        by_pattern.setdefault(pattern.tobytes(), factor)
    return [factor for factor in results.factors if factor in by_pattern.values()]


def companions(results: Results, factor: str) -> list[str]:
    """Return the settings that change with the factor and with nothing else, as the batch size does with L-BFGS."""
    configurations = list(results.params.values())

    def distinct(*keys: str) -> int:
        return len({tuple(params.get(key) for key in keys) for params in configurations})

    # An option's own settings, such as a cosine's min_lr, go without saying.
    shared = [key for key in configurations[0] if all(key in params for params in configurations)]
    return [
        key
        for key in shared
        if key not in (factor, "dataset.root")
        and distinct(key) > 1
        and distinct(factor, key) == distinct(factor)
        and ("." not in key or distinct(key.partition(".")[0]) == 1)
    ]
