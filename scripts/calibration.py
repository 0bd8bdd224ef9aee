"""How well the report's intervals and tests keep their promises, on many real seeds."""

import numpy as np
import pandas as pd

from lae.metrics import LARGEST_ANGLE, MEAN_ANGLE, TEST_ERROR, is_geometric
from multirun_analysis import Results, describe, effects
from multirun_analysis.effects import SIGNIFICANT
from multirun_analysis.formats import bare_title

SEED_COUNTS = (3, 5, 10)


def coverage(results: Results, draws: int = 20_000) -> pd.DataFrame:
    """Tabulate how often the interval from a few seeds holds the centre of all the seeds."""
    rng = np.random.default_rng(0)
    rows = []
    for name, runs in results.finished.groupby("configuration", sort=False):
        row = {"configuration": name}
        for metric in (LARGEST_ANGLE, MEAN_ANGLE, TEST_ERROR):
            truth = describe(runs[metric], geometric=is_geometric(metric))["centre"][0]
            shares = []
            for n in SEED_COUNTS:
                intervals = describe(rng.choice(runs[metric], (n, draws)), geometric=is_geometric(metric))
                shares.append(((intervals["ci_low"] <= truth) & (truth <= intervals["ci_high"])).mean())
            row[bare_title(metric)] = ", ".join(f"{share:.0%}" for share in shares)
        rows.append(row)
    return pd.DataFrame(rows)


def false_alarm_rate(results: Results, seeds: int, levels: int, trials: int, rng: np.random.Generator) -> float:
    """Deal real seeds at random to the levels of a made-up factor, and count how often any metric calls it real."""
    runs = results.finished
    factors = [factor for factor in results.factors if runs[factor].nunique() > 1]
    alarms = 0
    for _ in range(trials):
        chosen = rng.choice(runs["seed"].unique(), seeds * levels, replace=False)
        dealt = runs[runs["seed"].isin(chosen)]
        level, seed = np.divmod(pd.Index(chosen).get_indexer(dealt["seed"]), seeds)
        names = dealt["configuration"] + " " + level.astype(str)
        dealt = dealt.assign(made_up=level, init_seed=seed, shuffle_seed=seed, configuration=names)
        table = effects(Results(dealt, [*factors, "made_up"], results.metrics, params=results.params))
        alarms += (table.loc[table["factor"] == "made_up", "p_holm"] < SIGNIFICANT).any()
    return alarms / trials


def false_alarms(results: Results, trials: int = 400) -> pd.DataFrame:
    """Tabulate that rate for the made-up factor by itself, in each configuration in turn, and within the whole grid."""
    rng = np.random.default_rng(0)
    alone = [
        Results(runs, results.factors, results.metrics, params=results.params)
        for _, runs in results.finished.groupby("configuration")
    ]
    rows = []
    for seeds, levels in ((2, 2), (3, 2), (5, 2), (10, 2), (3, 4)):
        by_itself = np.mean([false_alarm_rate(one, seeds, levels, trials // len(alone), rng) for one in alone])
        rows.append([seeds, levels, f"{by_itself:.1%}", f"{false_alarm_rate(results, seeds, levels, trials, rng):.1%}"])
    return pd.DataFrame(rows, columns=["seeds", "levels", "as the only factor", "beside k and the schedule"])
