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

from lae.diagnosis.verdicts import LIMIT, Verdict
from lae.disk import write_then_rename
from lae.metrics import METRICS, title
from lae.text import abridged
from lae.tracking import names
from lae.tracking.store import Store, StoredRun
from lae.tracking.summaries import Summary, publish
from multirun_analysis import figures, formats, gallery, tables
from multirun_analysis.agreement import has_subspaces, seed_agreement
from multirun_analysis.cells import contrasts
from multirun_analysis.components import MOST_TOLD, datasets, joined
from multirun_analysis.effects import effects
from multirun_analysis.findings import findings
from multirun_analysis.focus import main_metrics
from multirun_analysis.outcomes import Outcomes
from multirun_analysis.results import Results
from multirun_analysis.statistics import curves, summarize
from multirun_analysis.variance import variance_shares

PUBLISHED_STATISTICS = ("mean", "std", "centre", "ci_low", "ci_high")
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
    limit : float
        The largest angle, in degrees, that counts as learnt.

    Attributes
    ----------
    results : Results
        As given.
    name : str
        The names of the sweeps.
    findings : list of str
        The sentences that open the report.
    runs, convergence : DataFrame
        From `verdicts` and `convergence`.
    summary, curves, effects, contrasts, shares, agreement : DataFrame
        From `summarize`, `curves`, `effects`, `contrasts`, `variance_shares` and `seed_agreement`.

    Examples
    --------
    >>> from multirun_analysis import load
    >>> from multirun_analysis.report import Report
    >>> Report(load("demo")).findings[0]
    '12 runs, of 4 configurations with 3 seeds: all finished.'
    """

    def __init__(self, results: Results, limit: float = LIMIT) -> None:
        self.results = results
        self._outcomes = Outcomes(results, limit)
        self.runs = self._outcomes.runs
        self.convergence = self._outcomes.configurations
        self.name = abridged(list(dict.fromkeys(sweep.name for sweep in results.sweeps)), 4)
        self.summary = summarize(results)
        self.curves = curves(results)
        compared = self._outcomes.comparable(results)
        self.effects = effects(compared)
        self._by_part = effects(compared, parts=True)
        self.contrasts = contrasts(compared)
        self.shares = variance_shares(compared)
        self.agreement = seed_agreement(results)
        self._datasets = datasets(results)
        self.findings = findings(
            compared, self._outcomes, self.summary, self._by_part, self.shares, self.agreement, self._datasets
        )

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
        for exhibit in gallery.exhibits(
            self.results, self.curves, self.agreement, self._datasets, self._outcomes.limit
        ):
            saved = figures.save(exhibit.figure)
            for extension, content in saved.items():
                files[f"figures/{exhibit.name}.{extension}"] = content
            width = round(100 * exhibit.figure.get_figwidth())
            sections[exhibit.section].append(_Image(exhibit.name, exhibit.caption, _data_uri(saved["png"]), width))
        caption = f"{self.name}: mean ± sample standard deviation over n seeds."
        texts = {
            "report.html": self._html(sections),
            "runs.csv": formats.to_csv(self.runs),
            "convergence.csv": formats.to_csv(self.convergence),
            "effects.csv": formats.to_csv(self.effects),
            "summary.csv": formats.to_csv(self.summary),
            "contrasts.csv": formats.to_csv(self.contrasts),
            "variance.csv": formats.to_csv(self.shares),
            "agreement.csv": formats.to_csv(self.agreement),
            "components.csv": formats.to_csv(joined(self._datasets, "components")),
            "loadings.csv": formats.to_csv(joined(self._datasets, "loadings")),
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
            _summary_run(name, self.results.params[name], curves_of[name], final, self._outcomes.by_name[name])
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
            limit=f"{self._outcomes.limit:g}",
            verdicts=tables.verdicts(self._outcomes),
            overview=self.overview,
            effects=tables.effects(self._by_part),
            lost=tables.lost(results),
            sections=sections,
            datasets=[(data, tables.components(data), tables.loadings(data)) for data in self._datasets[:MOST_TOLD]],
            statistics={title(metric): tables.statistics(self.summary, metric) for metric in main_metrics(results)},
            contrasts={
                title(metric): tables.contrasts(rows) for metric, rows in self.contrasts.groupby("metric", sort=False)
            },
            shares=tables.shares(self.shares),
            axes=formats.overview(results, self.summary, _declared_for("axes")) if has_subspaces(results) else None,
            missed=tables.missed(results),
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


def _summary_run(
    name: str, params: dict[str, str], by_epoch: pd.DataFrame, final: pd.DataFrame, verdict: Verdict
) -> Summary:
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
    return Summary(name, params | {"seeds": str(final["n"].max())}, points, names.verdict_tags(verdict))


def _unmarked_findings(store: Store, sweep: StoredRun) -> list[str]:
    """Recover the findings that 0.1.0 put into a sweep's description, so that they can be replaced.

    That release did not record which lines it wrote, but the report that it attached has them.
    """
    if names.WRITTEN in sweep.tags or "report.html" not in store.sizes(sweep):
        return []
    page = store.read(sweep, "report.html").decode(errors="replace")
    return [formats.markdown_text(html.unescape(item)) for item in re.findall("<li>(.*?)</li>", page)]


def _data_uri(png: bytes) -> str:
    """Encode a picture for embedding, so that the page is one file."""
    return "data:image/png;base64," + base64.b64encode(png).decode()
