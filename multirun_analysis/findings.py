"""The few sentences that open a report, computed from its tables."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from lae import metrics
from lae.diagnosis.verdicts import GOOD
from lae.factors import label
from lae.metrics import AXIS_DISTANCE, LARGEST_ANGLE, MEAN_ANGLE, TEST_ERROR, TRAIN_ERROR, title
from lae.text import counted
from multirun_analysis import searches
from multirun_analysis.components import Data, described, warnings
from multirun_analysis.effects import SIGNIFICANT
from multirun_analysis.focus import companions, main_error, seeks_axes, separate_factors
from multirun_analysis.outcomes import Outcomes
from multirun_analysis.results import NOT_FINISHED, Results
from multirun_analysis.variance import seeds_are_crossed

NEXT_TO_NOTHING = 0.05  # of PCA's error
ROUNDING = 1e-4  # an angle in degrees, or a distance, that only the optimizer's tolerance sets
MOST_EXPLAINED = 4  # configurations with a fault; past that, one of each verdict
# What the better level of a factor does. Of the angles, a later one is told only if it says something else.
GAINS = {
    metrics.STEPS_TO_LIMIT: "reaches the subspace sooner",
    MEAN_ANGLE: "comes nearer to PCA's subspace",
    LARGEST_ANGLE: "finds the last direction better",
    AXIS_DISTANCE: "comes nearer to PCA's axes",
    TEST_ERROR: "fits the test rows better",
    TRAIN_ERROR: "fits the training rows better",
    metrics.ELBO: "reaches a higher ELBO",
    metrics.ACCURACY: "gives better codes for a classifier",
}


class Findings(NamedTuple):
    """The sentences, by their place on the page."""

    answer: list[str]  # what the sweep shows
    faults: list[str]  # the causes and remedies, which the page has in its table
    evidence: list[str]
    data: list[str]


def findings(
    results: Results,
    outcomes: Outcomes,
    summary: pd.DataFrame,
    effects: pd.DataFrame,
    shares: pd.DataFrame,
    agreement: pd.DataFrame,
    datasets: list[Data],
) -> Findings:
    """Put the tables into words. `effects` must have its parts."""
    answer = list(searches.described(results))
    if results.runs.empty:
        return Findings(answer or ["No round of the search has ended."], [], [], [])
    answer += [_count(results), *_caveats(results), *warnings(datasets)]
    if results.finished.empty:
        return Findings(answer, [], [], [])
    linear: list[str] = []
    answer += _learnt(outcomes)
    answer += _bounds(results)
    tested = summary["configuration"].isin(summary.query("metric == @TEST_ERROR and n > 0")["configuration"])
    for rows, error in ((summary[tested], TEST_ERROR), (summary[~tested], TRAIN_ERROR)):
        linear += _linear_errors(rows, error)
        answer += _nonlinear_errors(outcomes, rows, error)
    of_k: list[str] = []
    for factor in separate_factors(results):
        if results.searches:  # its settings were chosen together, and are not to be taken apart
            break
        sentences = of_k if factor == "k" else answer  # k is no setting to be tuned
        if told := list(_effects(effects[effects["factor"] == factor], factor)):
            sentences += [*told, *_companions(results, factor)]
    answer += _chosen_rates(results, outcomes)
    if seeks_axes(results):
        answer += _axes(results, outcomes)
    evidence = [
        *linear,
        *_linear_fits(results),
        *_times(results, outcomes),
        *_rate_law(outcomes),
        *_beside_pcas_own_spread(results),
        *of_k,
        *_shares(shares, MEAN_ANGLE if MEAN_ANGLE in results.metrics else main_error(results)),
        *_agreement(agreement, outcomes.limit),
    ]
    return Findings(answer, list(_faults(outcomes)), evidence, list(described(datasets)))


def _count(results: Results) -> str:
    """Say how many runs there are, and how they ended."""
    sizes = results.runs.groupby("configuration").size()
    seeds = counted(sizes.max(), "seed") if sizes.nunique() == 1 else f"{sizes.min()} to {sizes.max()} seeds"
    counts = results.runs["status"].value_counts()
    lost = ", ".join(f"{counts[status]:,} {status}" for status in NOT_FINISHED if status in counts)
    tally = f"{len(results.finished):,} finished; {lost}, and these are in no mean" if lost else "all finished"
    return f"{counted(len(results.runs), 'run')}, of {counted(len(sizes), 'configuration')} with {seeds}: {tally}."


def _caveats(results: Results) -> Iterator[str]:
    """Say what a reader must know of these runs before trusting the numbers."""
    if (results.runs["status"] == "damaged").any():
        yield "A damaged run has lost some of its files. Repeat its sweep's command to train it again."
    if results.superseded:
        yield f"{counted(results.superseded, 'other run')} of the same configurations and seeds gave way to newer ones."
    if results.runs["configuration"].is_unique:
        yield "With one seed there is no spread, and no difference can be told from noise: add seed=0,1,2."
    if seeds_are_crossed(results.finished):
        yield "Runs share an init_seed or a shuffle_seed, so the intervals leave out part of the noise between seeds."
    for factor in results.factors:
        if factor in ("code", "config", "data"):
            yield f"The runs come from different {factor}, so they are kept apart under the factor “{factor}”."


def _learnt(outcomes: Outcomes) -> Iterator[str]:
    """Say how many linear runs found the subspace, and in which configurations all did."""
    with_a_subspace = outcomes.facts.dropna(subset="epochs")
    if with_a_subspace.empty:
        return
    counts = with_a_subspace["verdict"].value_counts()
    lead = "" if len(with_a_subspace) == len(outcomes.facts) else "Of the linear runs that had one subspace to find, "
    sentence = (
        f"{lead}{counts.get('learnt', 0):,} of {counted(len(with_a_subspace), 'run')} learnt PCA's subspace, "
        f"with every angle under {outcomes.limit:g}°."
    )
    if faults := [f"{count:,} {name}" for name, count in counts.items() if name != "learnt"]:
        sentence += f" The others' verdicts: {', '.join(faults)}."
        if always := [name for name, verdict in outcomes.by_name.items() if verdict.tally == "learnt"]:
            sentence += f" Every seed learnt it for {_named(always)}."
    yield sentence


def _faults(outcomes: Outcomes) -> Iterator[str]:
    """Give the cause and the remedy for the configurations that fell short."""
    faulty = {name: verdict for name, verdict in outcomes.by_name.items() if verdict.name not in GOOD}
    explained = list(faulty)
    if len(faulty) > MOST_EXPLAINED:  # the first of each verdict
        explained = list({verdict.name: name for name, verdict in reversed(faulty.items())}.values())[::-1]
    for name in explained:
        yield f"{name}: {faulty[name].sentence}"
    if len(explained) < len(faulty):
        yield f"The table of verdicts has the cause and a remedy for {len(faulty) - len(explained):,} more."


def _times(results: Results, outcomes: Outcomes) -> Iterator[str]:
    """Name the quickest and the slowest configuration among those that mostly get there."""
    timed = outcomes.configurations.dropna(subset="median_epochs")
    timed = timed.sort_values(["median_steps", "median_epochs"], kind="stable")
    if timed.empty:
        return

    def time(row: pd.Series) -> str:
        return f"{outcomes.median_time(row)} for {row['configuration']}"

    quickest, slowest = time(timed.iloc[0]), time(timed.iloc[-1])
    span = f"runs from {quickest} to {slowest}"
    if len(timed[["median_epochs", "median_steps"]].drop_duplicates()) == 1:
        span = f"is {quickest}" + (f", and for {counted(len(timed) - 1, 'other')}" if len(timed) > 1 else "")
    median = "" if results.finished["configuration"].is_unique else "median "
    sentence = f"The {median}time until the largest angle stays under {outcomes.limit:g}° {span}."
    if untimed := outcomes.configurations["reached"].count() - len(timed):
        sentence += f" In {counted(untimed, 'other configuration')}, most seeds did not get there."
    on_a_budget = results.finished.loc[outcomes.facts["budget_sets_rate"].eq(True), "configuration"]
    if timed["configuration"].isin(on_a_budget).any():
        sentence += (
            " Where the schedule lowers the rate towards the last epoch, that time depends on the epochs allowed: "
            "to compare times, use schedule=constant."
        )
    yield sentence


def _rate_law(outcomes: Outcomes) -> Iterator[str]:
    """Compare SGD's measured rates with the predicted ones."""
    ratios = (outcomes.runs["rate_measured"] / outcomes.runs["rate_predicted"]).dropna()
    if len(ratios):
        yield (
            f"Under SGD, the largest angle's last fall was {ratios.median():.3f} times as fast as predicted"
            + (f" (the median of {len(ratios):,} runs, from {_span(ratios, '.3f')})." if len(ratios) > 1 else ".")
        )


def _beside_pcas_own_spread(results: Results) -> Iterator[str]:
    """Give the angles a scale: how far PCA lies from itself on other rows."""
    if metrics.HELD_OUT_MEAN_ANGLE not in results.metrics:
        return
    runs = results.finished.dropna(subset=metrics.HELD_OUT_MEAN_ANGLE)
    if runs.empty:
        return
    nearer = (runs[MEAN_ANGLE] < runs[metrics.HELD_OUT_MEAN_ANGLE]) & (
        runs[LARGEST_ANGLE] < runs[metrics.HELD_OUT_LARGEST_ANGLE]
    )
    yield (
        f"For scale, PCA of the test rows lies {_span(runs[metrics.HELD_OUT_MEAN_ANGLE], '.3g')}° from PCA of the "
        f"training rows in the mean angle, and {_span(runs[metrics.HELD_OUT_LARGEST_ANGLE], '.3g')}° in the largest. "
        f"{nearer.sum():,} of {counted(len(runs), 'run')} came nearer than that in both."
    )


def _beside_pca(summary: pd.DataFrame, error: str) -> pd.DataFrame:
    """Return each configuration's mean error as a `ratio` to `pca`'s, and whether its model `is_linear`."""
    means = summary[summary["n"] > 0].pivot(index="configuration", columns="metric", values="mean")
    floor = metrics.METRICS[error].floor
    means = means.reindex(columns=list(dict.fromkeys([error, floor, metrics.PCA_TRAIN_ERROR, MEAN_ANGLE])))
    means = means[(means[metrics.PCA_TRAIN_ERROR] > 0) & (means[floor] > 0)]  # at k = rank, both errors are rounding
    ratios = means[error] / means[floor]
    return pd.DataFrame({"ratio": ratios, "pca": means[floor], "is_linear": means[MEAN_ANGLE].notna()})


def _linear_errors(summary: pd.DataFrame, error: str) -> Iterator[str]:
    """Compare the linear models' errors with PCA's, all together."""
    ratios = _beside_pca(summary, error).query("is_linear")["ratio"]
    if len(ratios):
        yield f"The linear models' {title(error)} differs from PCA's by {_span(ratios - 1, '+z.2%')}."


def _nonlinear_errors(outcomes: Outcomes, summary: pd.DataFrame, error: str) -> Iterator[str]:
    """Compare the nonlinear models' errors with PCA's, one by one."""
    means = _beside_pca(summary, error)
    nonlinear = means.query("not is_linear")["ratio"].sort_values()
    if len(nonlinear) > 4:
        nonlinear = nonlinear.iloc[[0, -1]]  # the best and the worst
    intervals = summary[summary["metric"] == error].set_index("configuration")[["ci_low", "ci_high"]]
    for name, ratio in nonlinear.items():
        low, high = intervals.loc[name] / means.loc[name, "pca"]
        claim = _against_pca(outcomes.by_name[name].name, low, high) if error == TEST_ERROR else ""
        yield f"The nonlinear model ({name}) {claim}has {100 * ratio:.3g}% of PCA's {title(error)} at the same k."


def _linear_fits(results: Results) -> Iterator[str]:
    """Say how near the models without a subspace are to PCA's, and whether they were nearer on the way."""
    runs = results.finished.reindex(columns=["run_id", MEAN_ANGLE, metrics.FIT_MEAN_ANGLE, metrics.NONLINEAR_SHARE])
    runs = runs[runs[MEAN_ANGLE].isna()].dropna(subset=metrics.FIT_MEAN_ANGLE).set_index("run_id")
    if runs.empty:
        return
    final = runs[metrics.FIT_MEAN_ANGLE]
    sentence = (
        f"The nonlinear decoders' best linear fit ends {_span(final, '.3g')}° from PCA's subspace in the mean angle, "
        f"and leaves {_span(runs[metrics.NONLINEAR_SHARE], '.1%')} of their reconstructions unexplained."
    )
    nearest = results.history.groupby("run_id")[metrics.FIT_MEAN_ANGLE].min()[runs.index]
    if len(turned := nearest[(nearest < 0.8 * final) & (final > 1)]):
        sentence += (
            f" In {len(turned):,} of {counted(len(runs), 'run')} it was nearer on the way, at {_span(turned, '.3g')}°."
        )
    yield sentence


def _bounds(results: Results) -> Iterator[str]:
    """Set the VAEs' ELBO beside probabilistic PCA's likelihood, and count their active units."""
    if metrics.LIKELIHOOD not in results.metrics:
        return
    runs = results.finished.dropna(subset=metrics.LIKELIHOOD)
    gaps = runs[metrics.ELBO] - runs[metrics.LIKELIHOOD]
    collapsed = runs["k"] - runs[metrics.ACTIVE_UNITS]
    units = f"{_span(collapsed, '.0f')} of the units collapsed" if collapsed.any() else "every unit is active"
    yield f"The ELBO differs from probabilistic PCA's log-likelihood by {_span(gaps, '+.3g')} nats a row, and {units}."


def _against_pca(verdict: str, low: float, high: float) -> str:
    """Word the interval of a model's test error, as multiples of PCA's. One seed has none, and claims nothing."""
    if high < 1 - NEXT_TO_NOTHING:
        return "beats PCA: it "
    if verdict != "converged":
        return f"is {verdict}, so it may yet do better. As trained, it "
    if low > 1 + NEXT_TO_NOTHING:
        return "does worse than PCA with these settings: it "
    if low > 1 - NEXT_TO_NOTHING:
        return "gains next to nothing over PCA with these settings: it "
    return ""


def _effects(rows: pd.DataFrame, factor: str) -> Iterator[str]:
    """Say what a factor does, from its rows of `effects`, or that the seeds cannot tell."""
    # That a larger k fits better is no news, and errors on other data or in other units do not compare.
    if factor == "k" or factor.startswith(("data", "preprocess")):
        rows = rows[~rows["metric"].isin([TEST_ERROR, TRAIN_ERROR])]
    if rows["p"].isna().all():
        return
    real = rows[(rows["p_holm"] < SIGNIFICANT) & (rows["difference"].abs() > 1e-6 * rows["at_worst"].abs())]
    is_rounding = real["metric"].map(metrics.is_geometric).astype(bool) & (real["at_worst"] < ROUNDING)
    shown = real[~is_rounding]  # the other differences are real, but of no interest
    winners: dict[str, set[str]] = defaultdict(set)
    known = [*GAINS, *filter(metrics.is_users, shown["metric"].unique())]
    for metric in known if shown["metric"].isin(known).any() else shown["metric"][:1]:
        told = _telling_rows(shown[shown["metric"] == metric])
        winners[metric] = {row.best for row in told}
        is_told_already = metric == LARGEST_ANGLE and winners[metric] <= winners[MEAN_ANGLE]
        if told and not is_told_already:
            yield " But ".join(_effect(row, first=row is told[0]) for row in told)

    angles = rows[rows["metric"].isin([MEAN_ANGLE, LARGEST_ANGLE, metrics.GRASSMANN])]
    if real.empty or (len(angles) and angles.index.intersection(real.index).empty):
        sentence = f"These seeds cannot tell an effect of {factor}{' on the angles' if len(angles) else ''} from noise."
        if (angles if len(angles) else rows)["p"].min() < 2 * SIGNIFICANT:
            sentence += " It is a close call, which more seeds would settle."
        yield sentence


def _telling_rows(real: pd.DataFrame) -> list[Any]:
    """Choose the whole grid if its runs mostly agree, or else its clearest part, and then any part that reverses it."""
    rows = sorted(real.itertuples(), key=lambda row: (row.wins < 0.8 * row.pairs, row.given != "", row.p))
    return rows[:1] + [row for row in rows if row.best == rows[0].worst][:1]


def _effect(row: Any, first: bool) -> str:
    where = f"{'At' if first else 'at'} {row.given}, " if row.given else ""
    gain = GAINS.get(row.metric, f"gives a lower {_title_without_unit(row.metric)}")
    unit = "°" if title(row.metric).endswith("(°)") else ""
    digits = 3 if pd.notna(row.ratio) else 3 + int(np.log10(max(1, abs(row.at_worst / row.difference))))
    style = ",.0f" if row.metric == metrics.STEPS_TO_LIMIT else f".{digits}g"
    best, worst = (f"{value:{style}}{unit}" for value in (row.at_best, row.at_worst))
    return (
        f"{where}{row.factor}={row.best} {gain} than {row.worst}, in {row.wins} of {counted(row.pairs, 'pair')}: "
        f"the {_title_without_unit(row.metric)} is {best} against {worst}."
    )


def _companions(results: Results, factor: str) -> Iterator[str]:
    """Say what else changes with a factor, since its effect is theirs too."""
    keys = companions(results, factor)
    if not keys:
        return
    by_level = {params[factor]: label(params, keys) for params in results.params.values() if factor in params}
    if len(by_level) <= 3:
        listed = ", and ".join(f"{factor}={level} comes with {settings}" for level, settings in by_level.items())
    else:
        listed = f"{' and '.join(keys)} changed with {factor}"
    yield f"Here {listed}. Any effect of {factor} is that of all these together."


def _chosen_rates(results: Results, outcomes: Outcomes) -> Iterator[str]:
    """Say if SGD's rate differs between the configurations though no setting shows it."""
    chose = [name for name, params in results.params.items() if params.get("optimizer.lr") == "null"]
    rates = outcomes.facts.loc[results.finished["configuration"].isin(chose), "first_rate"]
    if len(rates) and rates.max() > 1.01 * rates.min():
        span = _span(rates, ".3g")
        yield f"SGD's rate was chosen for each configuration, from {span}. To compare at one rate, set optimizer.lr."


def _shares(shares: pd.DataFrame, metric: str) -> Iterator[str]:
    """Say where the metric's variance comes from, if it has more than one source."""
    sources = shares[shares["metric"] == metric]
    if len(sources) > 1:
        parts = ", ".join(f"{row.source} {row.share:.0%}" for row in sources.itertuples())
        scale = "'s logarithm" if metrics.is_geometric(metric) else ""
        yield f"The variance of the {_title_without_unit(metric)}{scale} comes from: {parts}."


def _axes(results: Results, outcomes: Outcomes) -> Iterator[str]:
    """Say which configurations find the single axes. At k = 1, the subspace is the axis."""
    runs = results.finished.join(outcomes.facts["worst_unit_deg"]).dropna(subset="worst_unit_deg").query("k > 1")
    worst = runs.groupby("configuration", sort=False)["worst_unit_deg"].max()
    found = worst[worst < outcomes.limit]
    if len(found):
        yield (
            f"Every seed of {_named(found.index)} finds PCA's axes, in order and to within {found.max():.2g}°."
            + (" No other configuration does." if len(found) < len(worst) else "")
        )


def _agreement(agreement: pd.DataFrame, limit: float) -> Iterator[str]:
    """Say in which configurations the seeds find the same subspace, and the same axes in it."""
    same_subspace = agreement["subspace_max_deg"] < limit
    same_axes = agreement["axes_max_deg"] < limit
    verdicts = np.select(
        [same_subspace & same_axes, same_subspace],
        ["agree on the subspace and the axes", "agree on the subspace but not the axes"],
        "disagree even on the subspace",
    )
    parts = [f"{verdict} for {_named(group['configuration'])}" for verdict, group in agreement.groupby(verdicts)]
    if parts:
        yield f"With {limit:g}° as the limit for the largest angle between them, seeds {'. They '.join(parts)}."


def _named(configurations: Sequence[str]) -> str:
    """List a few configurations, or count many."""
    return "; ".join(configurations) if len(configurations) <= 3 else counted(len(configurations), "configuration")


def _span(values: pd.Series, style: str) -> str:
    """Write "lowest to highest", or one number if those look the same."""
    low, high = format(values.min(), style), format(values.max(), style)
    return low if low == high else f"{low} to {high}"


def _title_without_unit(metric: str) -> str:
    """Return the metric's title as it stands in a sentence."""
    return title(metric).removesuffix(" (°)")
