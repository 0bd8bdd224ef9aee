"""The report: its files, and what is written back to MLflow."""

import base64
import html
import re
from collections import defaultdict
from datetime import datetime
from functools import cached_property
from pathlib import Path
from typing import Any

import jinja2
import pandas as pd

from lae.disk import write_then_rename
from lae.text import abridged
from lae.tracking import names
from lae.tracking.store import Store, StoredRun
from lae.tracking.summaries import Summary, publish
from multirun_analysis import figures, gallery, tables
from multirun_analysis.agreement import missed_directions, seed_agreement
from multirun_analysis.effects import contrasts, main_metrics, variance_shares
from multirun_analysis.findings import SIGNIFICANT, findings
from multirun_analysis.load import Results
from multirun_analysis.metrics import FLOORS, title
from multirun_analysis.statistics import curves, seed_names, summarize
from multirun_analysis.tables import number

AXIS_METRICS = (
    "axes/distance",
    "axes/unit_angle_mean_deg",
    "axes/non_orthogonality",
    "axes/prefix_overlap",
    "axes/effective_rank",
    "l2/axis_distance",
    "l2/eigenvalue_error",
)
SPREAD = ("mean", "std", "ci_low", "ci_high")
FIGURE_LIST = "figures/.written"  # so that a later report removes these figures, and none of the user's files


class Report:
    def __init__(self, results: Results) -> None:
        self.results = results
        self.name = abridged(list(dict.fromkeys(sweep.name for sweep in results.sweeps)), 4)
        self.summary, self.curves = summarize(results), curves(results)
        self.contrasts, self.shares = contrasts(results), variance_shares(results)
        self.agreement = seed_agreement(results)
        self.findings = findings(results, self.summary, self.contrasts, self.shares, self.agreement)

    @cached_property
    def overview(self) -> pd.DataFrame:
        metrics = [shown for metric in main_metrics(self.results) for shown in (metric, FLOORS.get(metric, ""))]
        metrics += ["accuracy/raw", "decoder/angle_max_deg", "decoder/grassmann"]
        return tables.overview(self.results, self.summary, list(dict.fromkeys(metrics)))

    @cached_property
    def files(self) -> dict[str, bytes]:
        files, sections = dict[str, bytes](), defaultdict(list)
        for exhibit in gallery.exhibits(self.results, self.curves, self.agreement):
            saved = figures.save(exhibit.figure)
            files |= {f"figures/{exhibit.name}.{kind}": content for kind, content in saved.items()}
            width = round(100 * exhibit.figure.get_figwidth())
            sections[exhibit.section].append((exhibit.name, exhibit.caption, _data_uri(saved["png"]), width))
        caption = f"{self.name}: mean ± sample standard deviation over n seeds."
        texts = {
            "report.html": self._html(sections),
            "runs.csv": tables.to_csv(self.results.runs),
            "summary.csv": tables.to_csv(self.summary),
            "contrasts.csv": tables.to_csv(self.contrasts),
            "variance.csv": tables.to_csv(self.shares),
            "agreement.csv": tables.to_csv(self.agreement),
            "summary.md": f"{tables.markdown_text(caption)}\n\n{tables.to_markdown(self.overview)}",
            "summary.tex": tables.to_latex(self.overview, caption),
        }
        return files | {name: text.encode() for name, text in texts.items()}

    def write(self, folder: Path | str) -> Path:
        """Returns the path of report.html."""
        folder, drawn = Path(folder), [name for name in self.files if name.startswith("figures/")]
        earlier = (folder / FIGURE_LIST).read_text().split() if (folder / FIGURE_LIST).exists() else []
        for name, content in (self.files | {FIGURE_LIST: "\n".join(drawn).encode()}).items():
            write_then_rename(folder / name, content)
        for name in set(earlier) - set(drawn):
            (folder / "figures" / Path(name).name).unlink(missing_ok=True)
        return folder / "report.html"

    def publish(self) -> None:
        """Attach the report to its sweep, with the findings as its description and a run for each configuration."""
        [sweep], store = self.results.sweeps, self.results.store
        assert store
        along = dict(list(self.curves.groupby("configuration")))
        summaries = []
        for name, final in self.summary[self.summary["n"] > 0].groupby("configuration", sort=False):
            own = along[name]
            rows = pd.concat([own, final[~final["metric"].isin(own["metric"])].assign(epoch=own["epoch"].max())])
            points = [
                (f"seeds/{metric}/{statistic}", value, int(epoch))
                for statistic in SPREAD
                for metric, epoch, value in zip(rows["metric"], rows["epoch"], rows[statistic], strict=True)
                if pd.notna(value)
            ]
            summaries.append(Summary(name, self.results.params[name] | {"seeds": str(final["n"].max())}, points))
        files = {name: content for name, content in self.files.items() if not name.startswith("figures/")}
        paragraphs = list(map(tables.markdown_text, self.findings))
        publish(store, sweep, files, paragraphs, _unmarked_findings(store, sweep), summaries)

    def _html(self, sections: dict[str, list[Any]]) -> str:
        results = self.results
        loader = jinja2.FileSystemLoader(Path(__file__).parent)
        environment = jinja2.Environment(loader=loader, autoescape=True, undefined=jinja2.StrictUndefined)
        lost = results.runs.assign(seed=seed_names(results.runs)).query("status != 'finished'")
        missed = missed_directions(results)
        return environment.get_template("report.html.jinja").render(
            name=self.name,
            findings=self.findings,
            overview=self.overview,
            lost=lost[["configuration", "seed", "status", "error"]],
            sections=sections,
            statistics=self._statistics(),
            contrasts=self._contrasts(),
            shares=self._shares(),
            axes=tables.overview(results, self.summary, AXIS_METRICS) if "axes/distance" in results.metrics else None,
            missed=missed.assign(missed=[abridged(list(map(str, own)), 12) for own in missed["missed"]]),
            reconstructions={
                name: _data_uri(results.file(run_id, names.PICTURE))
                for name, run_id in gallery.examples(results).items()
            },
            **self._provenance(),
        )

    def _statistics(self) -> dict[str, pd.DataFrame]:
        found = {}
        for metric in main_metrics(self.results):
            own, digits = self.summary[self.summary["metric"] == metric], 6 if metric == "loss/test" else 3
            text = own.drop(columns="n").select_dtypes(float).map(number, digits=digits)
            found[title(metric)] = pd.DataFrame(
                {"configuration": own["configuration"], "n": own["n"], "mean": text["mean"]}
                | {
                    "std": own["std"].map(lambda std: number(std, 2)),
                    "95% interval": _span(text["ci_low"], text["ci_high"]),
                }
                | {
                    "median": text["median"],
                    "interquartile mean": text["iqm"],
                    "range": _span(text["min"], text["max"]),
                }
                | {"best": text["best"], "its seed": own["best_seed"], "expected best of n": text["expected_best"]}
            )
        return found

    def _contrasts(self) -> dict[str, pd.DataFrame]:
        found = {}
        for metric, own in self.contrasts.groupby("metric", sort=False):
            text = own[["difference", "ci_low", "ci_high", "p_holm", "probability_of_improvement"]].map(
                number, digits=3
            )
            verdict = own["p_holm"].map(lambda p: "" if pd.isna(p) else "real" if p < SIGNIFICANT else "could be noise")
            found[title(metric)] = (
                own[["factor", "a", "b", "given", "n"]]
                .assign(**{"b − a": text["difference"], "95% interval": _span(text["ci_low"], text["ci_high"])})
                .assign(
                    **{"P(b better)": text["probability_of_improvement"], "Holm's p": text["p_holm"]}, verdict=verdict
                )
            )
        return found

    def _shares(self) -> pd.DataFrame:
        rows = [
            {"metric": title(metric)} | {row.source: f"{row.share:.1%}" for row in own.itertuples()}
            for metric, own in self.shares.groupby("metric", sort=False)
        ]
        return pd.DataFrame(rows).fillna("")

    def _provenance(self) -> dict[str, Any]:
        values = defaultdict(set)
        for run in self.results.stored.values():
            for tag, value in run.tags.items():
                if tag.startswith(names.VERSION) or tag in (names.DATA, names.CODE):
                    values[tag.removeprefix(names.VERSION).removeprefix("lae.")].add(value)
        first, *others = self.results.params.values()
        return {
            "sweeps": [
                (sweep, datetime.fromtimestamp(sweep.start_time // 1000).astimezone(), sweep.tags[names.COMMAND])
                for sweep in self.results.sweeps
            ],
            "versions": {name: ", ".join(sorted(own)) for name, own in sorted(values.items())},
            "fixed": {
                key: value
                for key, value in first.items()
                if key != "dataset.root" and all(other.get(key) == value for other in others)
            },
        }


def _unmarked_findings(store: Store, sweep: StoredRun) -> list[str]:
    """0.1.0 kept no record of its lines in a description, but the report that it attached has them."""
    if names.WRITTEN in sweep.tags or "report.html" not in store.sizes(sweep):
        return []
    page = store.read(sweep, "report.html").decode(errors="replace")
    return [tables.markdown_text(html.unescape(item)) for item in re.findall("<li>(.*?)</li>", page)]


def _span(low: pd.Series, high: pd.Series) -> list[str]:
    return [f"{a} to {b}" if a else "" for a, b in zip(low, high, strict=True)]


def _data_uri(png: bytes) -> str:
    return "data:image/png;base64," + base64.b64encode(png).decode()
