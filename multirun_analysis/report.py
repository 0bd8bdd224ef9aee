"""The report: its files, and what is written back to MLflow."""

import base64
import html
import re
from collections import defaultdict
from datetime import datetime
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import jinja2
import pandas as pd

from lae.disk import write_then_rename
from lae.metrics import METRICS, TEST_ERROR, title
from lae.text import abridged
from lae.tracking import names
from lae.tracking.store import Store, StoredRun
from lae.tracking.summaries import Summary, publish
from multirun_analysis import figures, formats, gallery
from multirun_analysis.agreement import has_subspaces, missed_directions, seed_agreement
from multirun_analysis.effects import contrasts, main_metrics, variance_shares
from multirun_analysis.findings import SIGNIFICANT, findings
from multirun_analysis.formats import number
from multirun_analysis.results import Results
from multirun_analysis.statistics import curves, seed_names, summarize

PUBLISHED_STATISTICS = ("mean", "std", "ci_low", "ci_high")
FIGURE_LIST = "figures/.written"  # so that a later report removes these figures, and none of the user's files


class _Image(NamedTuple):
    """A figure as the page embeds it."""

    name: str
    caption: str
    uri: str
    width: int  # in pixels


class Report:
    """The seed-variance report: its tables, its files, and the copy that goes to MLflow.

    Parameters
    ----------
    results : Results
        From `load`.

    Attributes
    ----------
    results : Results
        As given.
    name : str
        The names of the sweeps.
    findings : list of str
        The sentences that open the report.
    summary, curves, contrasts, shares, agreement : DataFrame
        From `summarize`, `curves`, `contrasts`, `variance_shares` and `seed_agreement`.

    Examples
    --------
    >>> from multirun_analysis import load
    >>> from multirun_analysis.report import Report
    >>> Report(load("demo")).findings[0]
    '12 runs, of 4 configurations with 3 seeds: all finished.'
    """

    def __init__(self, results: Results) -> None:
        self.results = results
        self.name = abridged(list(dict.fromkeys(sweep.name for sweep in results.sweeps)), 4)
        self.summary = summarize(results)
        self.curves = curves(results)
        self.contrasts = contrasts(results)
        self.shares = variance_shares(results)
        self.agreement = seed_agreement(results)
        self.findings = findings(results, self.summary, self.contrasts, self.shares, self.agreement)

    @cached_property
    def overview(self) -> pd.DataFrame:
        """The summary table, with each metric as the text "mean ± standard deviation".

        Returns
        -------
        DataFrame of str
            A row for each configuration. Its columns are the factors, `n`, a count for each way in which runs did not
            finish, the main metrics each beside its floor, and the metrics declared with `table="summary"`.

        Examples
        --------
        >>> from multirun_analysis import load
        >>> from multirun_analysis.report import Report
        >>> list(Report(load("demo")).overview.columns)
        ['k', 'schedule', 'n', 'test error', "PCA's test error", 'mean angle (°)', 'largest angle (°)', ...]
        """
        metrics = []
        for metric in main_metrics(self.results):
            metrics.append(metric)
            if METRICS[metric].floor:
                metrics.append(METRICS[metric].floor)
        metrics += _declared_for("summary")
        return formats.overview(self.results, self.summary, list(dict.fromkeys(metrics)))

    @cached_property
    def files(self) -> dict[str, bytes]:
        """Every file of the report. The figures are drawn when this is first read, which takes seconds.

        Returns
        -------
        dict of bytes
            Each file's content by its path in the report's folder. docs/reports.md says what they hold.

        Examples
        --------
        >>> from multirun_analysis import load
        >>> from multirun_analysis.report import Report
        >>> [name for name in Report(load("demo")).files if name.startswith("summary")]
        ['summary.csv', 'summary.md', 'summary.tex']
        """
        files = {}
        sections = defaultdict(list)
        for exhibit in gallery.exhibits(self.results, self.curves, self.agreement):
            saved = figures.save(exhibit.figure)
            for extension, content in saved.items():
                files[f"figures/{exhibit.name}.{extension}"] = content
            width = round(100 * exhibit.figure.get_figwidth())
            sections[exhibit.section].append(_Image(exhibit.name, exhibit.caption, _data_uri(saved["png"]), width))
        caption = f"{self.name}: mean ± sample standard deviation over n seeds."
        texts = {
            "report.html": self._html(sections),
            "runs.csv": formats.to_csv(self.results.runs),
            "summary.csv": formats.to_csv(self.summary),
            "contrasts.csv": formats.to_csv(self.contrasts),
            "variance.csv": formats.to_csv(self.shares),
            "agreement.csv": formats.to_csv(self.agreement),
            "summary.md": f"{formats.markdown_text(caption)}\n\n{formats.to_markdown(self.overview)}",
            "summary.tex": formats.to_latex(self.overview, caption),
        }
        return files | {name: text.encode() for name, text in texts.items()}

    def write(self, folder: Path | str) -> Path:
        """Write the report's files, and remove the figures that only an earlier report in that folder had.

        Parameters
        ----------
        folder : path or str
            It is created if need be.

        Returns
        -------
        Path
            That of report.html.

        Examples
        --------
        >>> from multirun_analysis import load
        >>> from multirun_analysis.report import Report
        >>> Report(load("demo")).write("report").as_posix()
        'report/report.html'
        """
        folder = Path(folder)
        figure_list = folder / FIGURE_LIST
        earlier = figure_list.read_text().split() if figure_list.exists() else []
        drawn = [name for name in self.files if name.startswith("figures/")]
        for name, content in self.files.items():
            write_then_rename(folder / name, content)
        write_then_rename(figure_list, "\n".join(drawn).encode())
        for name in set(earlier) - set(drawn):
            # By its last part alone, so that an edited list cannot reach outside the folder.
            (folder / "figures" / Path(name).name).unlink(missing_ok=True)
        return folder / "report.html"

    def publish(self) -> None:
        """Attach the report to its sweep in MLflow, in place of any earlier one. The report must be of one sweep.

        The findings go into the sweep's description, and each configuration gets a summary run with its mean curves.
        No training run is changed.

        Examples
        --------
        >>> from multirun_analysis import load
        >>> from multirun_analysis.report import Report
        >>> Report(load("demo")).publish()
        >>> "12 runs, of 4 configurations" in load("demo").sweeps[0].tags["mlflow.note.content"]
        True
        """
        [sweep] = self.results.sweeps
        store = self.results.store
        assert store
        curves_of = dict(list(self.curves.groupby("configuration")))
        finished = self.summary[self.summary["n"] > 0]
        summaries = [
            _summary_run(name, self.results.params[name], curves_of[name], final)
            for name, final in finished.groupby("configuration", sort=False)
        ]
        # The page embeds the figures, so their files need not go along.
        files = {name: content for name, content in self.files.items() if not name.startswith("figures/")}
        paragraphs = [formats.markdown_text(sentence) for sentence in self.findings]
        publish(store, sweep, files, paragraphs, _unmarked_findings(store, sweep), summaries)

    def _html(self, sections: dict[str, list[_Image]]) -> str:
        """Fill in the page's template."""
        results = self.results
        loader = jinja2.FileSystemLoader(Path(__file__).parent)
        environment = jinja2.Environment(loader=loader, autoescape=True, undefined=jinja2.StrictUndefined)
        return environment.get_template("report.html.jinja").render(
            name=self.name,
            findings=self.findings,
            overview=self.overview,
            lost=_lost_table(results),
            sections=sections,
            statistics={title(metric): _statistics_table(self.summary, metric) for metric in main_metrics(results)},
            contrasts={
                title(metric): _contrasts_table(rows) for metric, rows in self.contrasts.groupby("metric", sort=False)
            },
            shares=_shares_table(self.shares),
            axes=formats.overview(results, self.summary, _declared_for("axes")) if has_subspaces(results) else None,
            missed=_missed_table(results),
            reconstructions={
                name: _data_uri(results.file(run_id, names.PICTURE))
                for name, run_id in gallery.examples(results).items()
            },
            sweeps=[(sweep, _started(sweep), sweep.tags[names.COMMAND]) for sweep in results.sweeps],
            versions=_versions(results),
            fixed=_shared_settings(results),
        )


def _declared_for(table: str) -> list[str]:
    """Return the metrics whose declarations put them in this table."""
    return [metric.name for metric in METRICS.values() if metric.table == table]


def _lost_table(results: Results) -> pd.DataFrame:
    """List the runs that did not finish, and why."""
    lost = results.runs.assign(seed=seed_names(results.runs)).query("status != 'finished'")
    return lost[["configuration", "seed", "status", "error"]]


def _missed_table(results: Results) -> pd.DataFrame:
    """List the runs that missed principal directions, with the first few of those as text."""
    runs = missed_directions(results)
    return runs.assign(missed=[abridged(list(map(str, directions)), 12) for directions in runs["missed"]])


def _statistics_table(summary: pd.DataFrame, metric: str) -> pd.DataFrame:
    """Format one metric's statistics, with a row for each configuration."""
    rows = summary[summary["metric"] == metric]
    digits = 6 if metric == TEST_ERROR else 3  # errors near PCA's differ only in their later digits
    text = rows.drop(columns="n").select_dtypes(float).map(number, digits=digits)
    return pd.DataFrame(
        {
            "configuration": rows["configuration"],
            "n": rows["n"],
            "mean": text["mean"],
            "std": rows["std"].map(lambda std: number(std, 2)),
            "95% interval": _spans(text["ci_low"], text["ci_high"]),
            "median": text["median"],
            "interquartile mean": text["iqm"],
            "range": _spans(text["min"], text["max"]),
            "best": text["best"],
            "its seed": rows["best_seed"],
            "expected best of n": text["expected_best"],
        }
    )


def _contrasts_table(rows: pd.DataFrame) -> pd.DataFrame:
    """Format one metric's contrasts."""
    text = rows[["difference", "ci_low", "ci_high", "p_holm", "probability_of_improvement"]].map(number, digits=3)
    columns = {
        "b − a": text["difference"],
        "95% interval": _spans(text["ci_low"], text["ci_high"]),
        "P(b better)": text["probability_of_improvement"],
        "Holm's p": text["p_holm"],
        "verdict": rows["p_holm"].map(_verdict),
    }
    return rows[["factor", "a", "b", "given", "n"]].assign(**columns)


def _verdict(p_holm: float) -> str:
    """Put a corrected p-value into words."""
    if pd.isna(p_holm):
        return ""
    return "real" if p_holm < SIGNIFICANT else "could be noise"


def _shares_table(shares: pd.DataFrame) -> pd.DataFrame:
    """Format the shares of variance, with a row for each metric and a column for each source."""
    rows = [
        {"metric": title(metric)} | {row.source: f"{row.share:.1%}" for row in sources.itertuples()}
        for metric, sources in shares.groupby("metric", sort=False)
    ]
    return pd.DataFrame(rows).fillna("")


def _started(sweep: StoredRun) -> datetime:
    """Return when the sweep started, in local time and to the second."""
    return datetime.fromtimestamp(sweep.start_time // 1000).astimezone()


def _versions(results: Results) -> dict[str, str]:
    """List the versions of each package, and the hashes of the data and the code, that occur among the runs."""
    versions = defaultdict(set)
    for run in results.stored.values():
        for tag, value in run.tags.items():
            if tag.startswith(names.VERSION) or tag in (names.DATA, names.CODE):
                versions[tag.removeprefix(names.VERSION).removeprefix("lae.")].add(value)
    return {name: ", ".join(sorted(values)) for name, values in sorted(versions.items())}


def _shared_settings(results: Results) -> dict[str, str]:
    """Return the settings that are the same in every configuration, less the folder that the data was kept in."""
    first, *others = results.params.values()
    return {
        key: value
        for key, value in first.items()
        if key != "dataset.root" and all(other.get(key) == value for other in others)
    }


def _summary_run(name: str, params: dict[str, str], by_epoch: pd.DataFrame, final: pd.DataFrame) -> Summary:
    """Turn one configuration's rows of `curves` and of `summarize` into a run for MLflow."""
    # A metric that is measured only once is logged at the last epoch.
    measured_once = final[~final["metric"].isin(by_epoch["metric"])]
    rows = pd.concat([by_epoch, measured_once.assign(epoch=by_epoch["epoch"].max())])
    points = [
        (f"seeds/{metric}/{statistic}", value, int(epoch))
        for statistic in PUBLISHED_STATISTICS
        for metric, epoch, value in zip(rows["metric"], rows["epoch"], rows[statistic], strict=True)
        if pd.notna(value)
    ]
    return Summary(name, params | {"seeds": str(final["n"].max())}, points)


def _unmarked_findings(store: Store, sweep: StoredRun) -> list[str]:
    """Recover the findings that 0.1.0 put into a sweep's description, so that they can be replaced.

    That release did not record which lines it wrote, but the report that it attached has them.
    """
    if names.WRITTEN in sweep.tags or "report.html" not in store.sizes(sweep):
        return []
    page = store.read(sweep, "report.html").decode(errors="replace")
    return [formats.markdown_text(html.unescape(item)) for item in re.findall("<li>(.*?)</li>", page)]


def _spans(lows: pd.Series, highs: pd.Series) -> list[str]:
    """Join two columns of text as "low to high", and leave empty what is empty."""
    return [f"{low} to {high}" if low else "" for low, high in zip(lows, highs, strict=True)]


def _data_uri(png: bytes) -> str:
    """Encode a picture for embedding, so that the page is one file."""
    return "data:image/png;base64," + base64.b64encode(png).decode()
