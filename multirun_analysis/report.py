"""The report: its files, and what is written back to MLflow."""

from functools import cached_property
from pathlib import Path

import pandas as pd

from lae.diagnosis.verdicts import LIMIT
from lae.disk import write_then_rename
from lae.metrics import METRICS, is_users
from lae.text import abridged, markdown_text
from multirun_analysis import figures, formats, gallery, page, publishing
from multirun_analysis.agreement import seed_agreement
from multirun_analysis.cells import contrasts_under
from multirun_analysis.components import datasets, joined
from multirun_analysis.drawing import drawing
from multirun_analysis.effects import effects, without_parts
from multirun_analysis.findings import findings
from multirun_analysis.focus import main_metrics
from multirun_analysis.latex import to_latex
from multirun_analysis.outcomes import Outcomes
from multirun_analysis.results import Results
from multirun_analysis.statistics import curves, summarize
from multirun_analysis.variance import variance_shares

FIGURE_LIST = "figures/.written"  # so that a later report removes these figures, and none of the user's files


class Report:
    """The seed-variance report: its tables, its files, and the copy that goes to MLflow.

    Parameters
    ----------
    results : Results
        From `load`.
    limit : float
        The largest angle, in degrees, that counts as learnt.
    processes : int
        How many draw the figures. More than one are forked, which is safe only on Linux and without threads.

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

    def __init__(self, results: Results, limit: float = LIMIT, processes: int = 1) -> None:
        self.results = results
        self._processes = processes
        self.outcomes = Outcomes(results, limit)
        self.runs = self.outcomes.runs
        self.convergence = self.outcomes.configurations
        self.name = abridged(list(dict.fromkeys(sweep.name for sweep in results.sweeps)), 4)
        self.summary = summarize(results)
        self.curves = curves(results)
        compared = self.outcomes.comparable(results)
        self.effects_by_part = effects(compared, parts=True)
        self.effects = without_parts(self.effects_by_part)
        self.contrasts = contrasts_under(self.effects, compared, main_metrics(compared))
        self.shares = variance_shares(compared)
        self.agreement = seed_agreement(results)
        self.datasets = datasets(results)
        self.key = figures.key(results)
        self.grouped_findings = findings(
            compared, self.outcomes, self.summary, self.effects_by_part, self.shares, self.agreement, self.datasets
        )
        answer, faults, evidence, data = self.grouped_findings
        self.findings = [*answer, *faults, *data, *evidence]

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
            if metric in METRICS and METRICS[metric].floor:
                metrics.append(METRICS[metric].floor)
        metrics += formats.declared_for("summary")
        metrics += filter(is_users, self.results.metrics)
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
        limit = self.outcomes.limit
        exhibits = list(gallery.exhibits(self.results, self.key, self.curves, self.agreement, self.datasets, limit))
        with drawing(exhibits, self._processes) as drawn:
            files = self._tables()
            for_page = []
            for exhibit, saved in zip(exhibits, drawn, strict=True):
                for_page.append((exhibit, saved.pop("svg")))
                files |= {f"figures/{exhibit.name}.{extension}": content for extension, content in saved.items()}
        return files | {"report.html": page.render(self, for_page).encode()}

    def _tables(self) -> dict[str, bytes]:
        caption = f"{self.name}: mean ± sample standard deviation over n seeds."
        texts = {
            "runs.csv": formats.to_csv(self.runs),
            "convergence.csv": formats.to_csv(self.convergence),
            **({"trials.csv": formats.to_csv(self.results.trials)} if self.results.searches else {}),
            "effects.csv": formats.to_csv(self.effects),
            "summary.csv": formats.to_csv(self.summary),
            "contrasts.csv": formats.to_csv(self.contrasts),
            "variance.csv": formats.to_csv(self.shares),
            "agreement.csv": formats.to_csv(self.agreement),
            "components.csv": formats.to_csv(joined(self.datasets, "components")),
            "loadings.csv": formats.to_csv(joined(self.datasets, "loadings")),
            "summary.md": f"{markdown_text(caption)}\n\n{formats.to_markdown(self.overview)}",
            "summary.tex": to_latex(self.overview, len(self.results.factors), caption),
        }
        return {name: text.encode() for name, text in texts.items()}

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

        The findings go into the sweep's description, and each configuration of several seeds gets a summary run with
        its mean curves. No training run is changed.

        Examples
        --------
        >>> from multirun_analysis import load
        >>> from multirun_analysis.report import Report
        >>> Report(load("demo")).publish()
        >>> "12 runs, of 4 configurations" in load("demo").sweeps[0].tags["mlflow.note.content"]
        True
        """
        publishing.publish(self)
