"""Which metrics and factors a report should speak of."""

from lae.config import GROUPS
from lae.metrics import (
    ACCURACY,
    AXIS_DISTANCE,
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
    # With tied weights, the encoder's angle is the decoder's.
    if ENCODER_MEAN_ANGLE in runs and not runs[ENCODER_MEAN_ANGLE].equals(runs[MEAN_ANGLE]):
        wanted.append(ENCODER_MEAN_ANGLE)
    wanted.append(ACCURACY)
    # The plain error is the same for any axes in a subspace, so under it they are left to chance.
    if any(params["objective"] != "mse" for params in results.params.values()):
        wanted.append(AXIS_DISTANCE)
    return [metric for metric in wanted if metric in results.metrics]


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
