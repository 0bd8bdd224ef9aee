"""What a report writes back to MLflow."""

from typing import TYPE_CHECKING

import pandas as pd

from lae.tracking import description, names, summaries
from lae.tracking.manifest import read_plan
from multirun_analysis.focus import main_metrics

if TYPE_CHECKING:
    from multirun_analysis.report import Report

STATISTICS = ("mean", "std", "centre", "ci_low", "ci_high")


def publish(report: Report) -> None:
    """Attach a report to its one sweep, with a summary run for each configuration that has several seeds."""
    results = report.results
    [sweep] = results.sweeps
    store = results.store
    assert store
    metrics = main_metrics(results)
    curves_of = dict(list(report.curves[report.curves["metric"].isin(metrics)].groupby("configuration")))
    finals = report.summary[report.summary["metric"].isin(metrics) & (report.summary["n"] > 1)]
    runs = [
        _summary_run(report, name, curves_of[name], final)
        for name, final in finals.groupby("configuration", sort=False)
    ]
    # The page embeds the figures, so their files need not go along.
    files = {name: content for name, content in report.files.items() if not name.startswith("figures/")}
    fates = description.fates(read_plan(store, sweep), results.stored.values())
    summaries.publish(store, sweep, files, fates, report.findings, runs)


def _summary_run(report: Report, name: str, by_epoch: pd.DataFrame, final: pd.DataFrame) -> summaries.Summary:
    """Turn one configuration's rows of `curves` and of `summarize` into a run."""
    # A metric that is measured only once is logged at the last epoch.
    measured_once = final[~final["metric"].isin(by_epoch["metric"])]
    rows = pd.concat([by_epoch, measured_once.assign(epoch=by_epoch["epoch"].max())])
    points = [
        (f"seeds/{metric}/{statistic}", value, int(epoch))
        for statistic in STATISTICS
        for metric, epoch, value in zip(rows["metric"], rows["epoch"], rows[statistic], strict=True)
        if pd.notna(value)
    ]
    # As params, the levels would bring it into every filter for training runs.
    params = report.results.params[name]
    levels = {names.LEVEL + key: params[key] for key in ("k", *report.results.factors) if key in params}
    tags = levels | names.verdict_tags(report.outcomes.by_name[name])
    return summaries.Summary(name, {"seeds": str(final["n"].max())}, points, tags)
