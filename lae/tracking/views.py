"""A sweep's view in the UI: which runs, columns and charts it opens with. MLflow keeps views in experiment tags."""

import json
from collections.abc import Sequence
from typing import Any

from lae import factors, metrics
from lae.config.spec import SEEDS
from lae.tracking import names
from lae.tracking.manifest import Planned
from lae.tracking.store import Store, StoredRun, has_tag

SECTION = "Training"


def write_view(store: Store, sweep: StoredRun, runs: Sequence[Planned]) -> None:
    """Store the view that `names.sweep_page` opens."""
    store.tag_experiment(sweep.experiment_id, names.VIEW + sweep.id, json.dumps(_view(sweep.id, runs)))


def _view(sweep_id: str, runs: Sequence[Planned]) -> dict[str, Any]:
    varied = factors.varying([run.params for run in runs])
    compared = [key for key in varied if key not in SEEDS]
    has_test_rows = all(run.params.get("split.method") != "all" for run in runs)
    error = metrics.TEST_ERROR if has_test_rows else metrics.TRAIN_ERROR
    shown = [error, metrics.GRASSMANN, metrics.LARGEST_ANGLE, metrics.MEAN_ANGLE]
    is_search = any(names.TRIAL in run.tags for run in runs)
    if is_search and any(run.params.get("split.validation_fraction") != "0.0" for run in runs):
        shown.insert(0, metrics.VALIDATION_ERROR)
    widths = {
        f"tags.`{names.VERDICT}`": 105,
        **{f"tags.`{tag}`": 90 for tag in (names.TRIAL, names.FINAL) if is_search},
        **{f"metrics.`{name}`": 35 + 7 * len(name) for name in shown[:3]},
        **{f"params.`{key}`": 60 + 7 * len(key) for key in varied},
    }
    view = {
        "searchFilter": has_tag(names.member(sweep_id), "true"),
        "orderByKey": f"tags.`{names.ORDER}`",
        "orderByAsc": True,
        "selectedColumns": list(widths),
        "columnOrder": list(widths),
        "columnWidths": widths,
        "runsHiddenMode": "SHOW_ALL",
        "isAccordionReordered": True,  # or else the sections are sorted by name
        "compareRunSections": [{"uuid": SECTION, "name": SECTION, "display": True, "isReordered": True, "columns": 2}],
        "compareRunCharts": [_chart(name) for name in shown],
    }
    if compared and len(compared) < len(varied) and not is_search:
        keys = [{"mode": "param", "groupByData": key} for key in compared]
        view["groupBy"] = {"aggregateFunction": "average", "groupByKeys": keys}
    return view


def _chart(metric: str) -> dict[str, Any]:
    return {
        "uuid": metric,
        "type": "LINE",
        "metricKey": metric,
        "displayPoints": False,
        "metricSectionId": SECTION,
        "scaleType": "log",
        "xAxisKey": "step",
        "xAxisScaleType": "linear",
        "yAxisKey": "metric",
        "lineSmoothness": 0,
        "runsCountToCompare": 1000,
    }
