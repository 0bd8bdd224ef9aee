"""The names of what is stored. docs/storage.md says what each holds."""

import re

from lae import checkpoint
from lae.diagnosis.verdicts import Verdict

FORMAT_VERSION = 1

FORMAT = "lae.format"
KIND = "lae.kind"  # sweep, run or summary
IDENTITY = "lae.identity"
CONFIGURATION = "lae.configuration"
LINEAGE = "lae.lineage"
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
TALLY = "lae.tally"
ORDER = "lae.order"
LEVEL = "lae.level."
TRIAL = "lae.trial"
PRUNED = "lae.pruned"
FINAL = "lae.final"
BASELINE = "lae.baseline"
VERSION = "lae.version."
PARENT = "mlflow.parentRunId"
DESCRIPTION = "mlflow.note.content"
USER = "mlflow.user"
VIEW = "mlflow.sharedViewState."  # on the experiment
FOR_TRAINING = "workflowType=machine_learning"  # in an address, or else the UI opens in its GenAI view

CONFIG = "config.yaml"
HISTORY = checkpoint.HISTORY
MODEL, DIAGNOSTICS, PICTURE = checkpoint.MODEL, checkpoint.DIAGNOSTICS, checkpoint.PICTURE
RUN_FILES = (CONFIG, HISTORY, MODEL, DIAGNOSTICS, PICTURE)  # of a finished run
STATE = checkpoint.STATE
PLANS = "plans"
SEARCH = "search.json"


def verdict_tags(verdict: Verdict) -> dict[str, str]:
    """A verdict as the tags of a training run or of a summary run."""
    tags = {VERDICT: verdict.name, CAUSE: verdict.cause, REMEDY: verdict.remedy.overrides}
    return {key: value for key, value in tags.items() if value}


def member(sweep_id: str) -> str:
    """The tag on every run that a sweep trained or reused."""
    return f"lae.sweep.{sweep_id}"


def sweep_page(experiment_id: str, sweep_id: str, charts: bool = False) -> str:
    """The address, within the UI, of a sweep's view: its table of runs, or its charts."""
    mode = "CHART" if charts else "TABLE"
    return f"#/experiments/{experiment_id}/runs?{FOR_TRAINING}&viewStateShareKey={sweep_id}&compareRunsMode={mode}"


def run_page(experiment_id: str, run_id: str) -> str:
    """The address of a run's page, within the UI."""
    return f"#/experiments/{experiment_id}/runs/{run_id}?{FOR_TRAINING}"


def sort_key(name: str) -> str:
    """A run's name with its numbers rewritten so that they sort as text: by the power of ten, then by the digits."""

    def rewritten(number: re.Match[str]) -> str:
        digits, _, power = f"{float(number[0]):.6e}".partition("e")
        return f"{int(power) + 500 if float(digits) else 0:03}.{digits.replace('.', '').rstrip('0')}"

    return re.sub(r"(?<==)\d{1,99}(\.\d+)?(e[-+]?\d\d?)?", rewritten, name)
