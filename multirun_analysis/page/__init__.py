"""The report's page: one file, with its styles, its script and its figures inside."""

import base64
import re
from collections import defaultdict
from collections.abc import Iterator
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple
from urllib.parse import urlsplit

import jinja2
import pandas as pd
from markupsafe import Markup

from lae.metrics import title
from lae.tracking import names
from lae.tracking.store import StoredRun
from multirun_analysis import formats, gallery, tables
from multirun_analysis.agreement import has_subspaces
from multirun_analysis.components import MOST_TOLD
from multirun_analysis.focus import criterion, main_metrics
from multirun_analysis.gallery import Exhibit
from multirun_analysis.results import Results
from multirun_analysis.statistics import seed_names

if TYPE_CHECKING:
    from multirun_analysis.report import Report

LOCAL_UI = "http://127.0.0.1:5000"  # where `lae.ui` serves by default


class _Configuration(NamedTuple):
    """What its row in a table has, beyond the cells."""

    mark: str  # shared with its lines and dots in the figures
    colour: str
    is_good: bool
    cause: str
    runs: list[tuple[str, str, str, str]]  # each one's seed, verdict or status, id and page


def render(report: Report, drawings: list[tuple[Exhibit, bytes]]) -> str:
    """Fill in the template. `drawings` has each figure as SVG."""
    results = report.results
    outcomes = report.outcomes
    loader = jinja2.FileSystemLoader(Path(__file__).parent)
    environment = jinja2.Environment(loader=loader, autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True)
    environment.filters["rows"] = _rows
    datasets = report.datasets[:MOST_TOLD]
    tidy = tables.without_empty_columns
    contrasts = report.contrasts.dropna(subset="p").groupby("metric", sort=False)
    return environment.get_template("report.html.jinja").render(
        name=report.name,
        findings=report.grouped_findings,
        limit=f"{outcomes.limit:g}",
        criterion=formats.bare_title(criterion(results)),
        has_seeds=not results.finished["configuration"].is_unique,
        has_subspaces=has_subspaces(results),
        is_a_table=any(data.arrays["feature_names"].size > 2 for data in datasets),
        ui=_ui(results),
        configurations=dict(_configurations(report)),
        drawings=[(exhibit, _inline(svg)) for exhibit, svg in drawings],
        searches=results.searches,
        trials=tidy(tables.trials(results)),
        winners=tables.winners(results, outcomes, report.summary, report.effects),
        verdicts=tables.verdicts(results, outcomes, report.summary),
        lost=tidy(tables.lost(results)),
        overview=report.overview,
        statistics={title(metric): tidy(tables.statistics(report.summary, metric)) for metric in main_metrics(results)},
        effects=tidy(tables.effects(report.effects_by_part.dropna(subset="p"))),
        contrasts={title(metric): tidy(tables.contrasts(rows)) for metric, rows in contrasts},
        shares=tables.shares(report.shares),
        axes=formats.overview(results, report.summary, formats.declared_for("axes")),
        missed=tables.missed(results),
        reconstructions={
            name: "data:image/png;base64," + base64.b64encode(results.file(run_id, names.PICTURE)).decode()
            for name, run_id in gallery.examples(results).items()
        },
        datasets=[(data, tables.components(data), tables.loadings(data)) for data in datasets],
        sweeps=[(sweep, _started(sweep), sweep.tags[names.COMMAND]) for sweep in results.sweeps],
        provenance={"Versions": _versions(results), "Settings that all the runs share": _shared_settings(results)},
    )


def _rows(table: pd.DataFrame) -> Iterator[tuple[object, list[tuple[str, str]]]]:
    """Give each row's index, and its cells as text beside their columns' names."""
    for name, *cells in table.itertuples():
        yield name, list(zip(table.columns, map(str, cells), strict=True))


def _inline(svg: bytes) -> Markup:
    """Make a figure part of the page. Matplotlib has escaped its text, so only its own tags can match."""
    markup = svg[svg.index(b"<svg") :].decode()
    markup = re.sub(r"(?s)<(metadata|style)\b.*?</\1>", "", markup)
    markup = re.sub(r'<g id="(c\d+)">', r'<g data-mark="\1">', markup)
    return Markup(re.sub(r'<g id="[^"]*">', "<g>", re.sub(r">\s+<", "><", markup)))


def _configurations(report: Report) -> Iterator[tuple[str, _Configuration]]:
    results = report.results
    runs = report.runs.assign(seed=seed_names(report.runs), status=report.runs["verdict"].fillna(report.runs["status"]))
    for name, seeds in runs.groupby("configuration", sort=False):
        verdict = report.outcomes.by_name.get(name)
        cause = verdict.cause if verdict else max(seeds["error"], key=len) or "no run of it has finished"
        listed = []
        for seed, status, run_id in zip(seeds["seed"], seeds["status"], seeds["run_id"], strict=True):
            page = names.run_page(results.stored[run_id].experiment_id, run_id) if run_id else ""
            listed.append((seed, status, run_id, page))
        look = report.key.looks[name]
        is_good = verdict is not None and verdict.is_all_well
        yield name, _Configuration(look["gid"], look["color"], is_good, f"{cause[0].upper()}{cause[1:]}.", listed)


def _ui(results: Results) -> str:
    """Return the address of the store's UI, without any name or password."""
    assert results.store
    location = results.store.location
    if not location.is_server:
        return LOCAL_UI
    address = urlsplit(location.uri)
    return f"{address.scheme}://{address.netloc.rpartition('@')[2]}{address.path}"


def _started(sweep: StoredRun) -> datetime:
    """Return when the sweep started, in local time and to the second."""
    return datetime.fromtimestamp(sweep.start_time // 1000).astimezone()


def _versions(results: Results) -> pd.DataFrame:
    """List the versions of each package, and the hashes of the data and the code, that occur among the runs."""
    versions = defaultdict(set)
    for run in results.stored.values():
        for tag, value in run.tags.items():
            if tag.startswith(names.VERSION) or tag in (names.DATA, names.CODE):
                versions[tag.removeprefix(names.VERSION).removeprefix("lae.")].add(value)
    rows = [(name, ", ".join(sorted(values))) for name, values in sorted(versions.items())]
    return pd.DataFrame(rows, columns=["of", "version"])


def _shared_settings(results: Results) -> pd.DataFrame:
    """List the settings that are the same in every configuration, less the folder that the data was kept in."""
    first, *others = results.params.values()
    rows = [
        (key, value)
        for key, value in first.items()
        if key != "dataset.root" and all(other.get(key) == value for other in others)
    ]
    return pd.DataFrame(rows, columns=["setting", "value"])
