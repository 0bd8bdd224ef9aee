"""The names of what is stored. docs/storage.md says what each holds."""

from urllib.parse import quote, urlencode

from lae import checkpoint
from lae.diagnosis.verdicts import Verdict

FORMAT_VERSION = 1

FORMAT = "lae.format"
KIND = "lae.kind"  # sweep, run or summary
IDENTITY = "lae.identity"
CONFIGURATION = "lae.configuration"
DATA = "lae.data"
CODE = "lae.code"
OWNER = "lae.owner"
FAILURE = "lae.failure"  # diverged or failed
ERROR = "lae.error"
COMMAND = "lae.command"
LAUNCH = "lae.launch"
DIGEST = "lae.digest"
RERUN = "lae.rerun"
SIZES = "lae.sizes"
VERDICT = "lae.verdict"
CAUSE = "lae.cause"
REMEDY = "lae.remedy"
WRITTEN = "lae.written"
VERSION = "lae.version."
PARENT = "mlflow.parentRunId"
DESCRIPTION = "mlflow.note.content"
USER = "mlflow.user"

CONFIG = "config.yaml"
HISTORY = checkpoint.HISTORY
MODEL, DIAGNOSTICS, PICTURE = checkpoint.MODEL, checkpoint.DIAGNOSTICS, checkpoint.PICTURE
RUN_FILES = (CONFIG, HISTORY, MODEL, DIAGNOSTICS, PICTURE)  # of a finished run
PLANS = "plans"


def verdict_tags(verdict: Verdict) -> dict[str, str]:
    """A verdict as the tags of a training run or of a summary run."""
    tags = {VERDICT: verdict.name, CAUSE: verdict.cause, REMEDY: verdict.remedy.overrides}
    return {key: value for key, value in tags.items() if value}


def member(sweep_id: str) -> str:
    """The tag on every run that a sweep trained or reused."""
    return f"lae.sweep.{sweep_id}"


def experiment_page(experiment_id: str, sweep_id: str | None = None) -> str:
    """The UI's table of runs, in its model-training view, and narrowed to one sweep's members."""
    page = f"#/experiments/{experiment_id}/runs?workflowType=machine_learning"
    if sweep_id is None:
        return page
    # In its default order, by date, the table folds the runs away under their parents.
    view = {"searchFilter": f"tags.`{member(sweep_id)}` = 'true'", "orderByKey": "tags.`mlflow.runName`"}
    return f"{page}&{urlencode(view, quote_via=quote)}&orderByAsc=true"
