"""Which runs are seeds of one configuration, and which factors tell the configurations apart."""

import re
from collections import defaultdict
from collections.abc import Sequence

from lae import factors as factor_rules
from lae.config.spec import SEEDS
from lae.tracking import names
from lae.tracking.manifest import Planned
from multirun_analysis.results import Params

# Runs from before a setting existed had this value.
ADDED_PARAMS = {"metrics": "[]", "save_epochs": "[]", "preprocess.rescale": "true", "split.validation_fraction": "0.0"}


def describe_configurations(runs: Sequence[Planned]) -> tuple[list[str], dict[str, Params]]:
    """Return the factors, and each configuration's params by its hash.

    Runs that differ in something that no param shows must not pass for seeds of one configuration. They get a factor
    `data`, `code` or `config`, whose values are the starts of those hashes.
    """
    added = {key: value for key, value in ADDED_PARAMS.items() if any(key in run.params for run in runs)}
    params_by_hash = {
        run.tags[names.CONFIGURATION]: {key: value for key, value in (added | run.params).items() if key not in SEEDS}
        for run in runs
    }
    factors = factor_rules.varying(list(params_by_hash.values()))
    for factor, tag, explaining_keys in (
        ("data", names.DATA, r"(dataset|split)(?!\.root).*"),
        ("code", names.CODE, r".*\._target_"),
    ):
        if _varies_unexplained(runs, params_by_hash, tag, explaining_keys):
            factors.append(factor)
            for run in runs:
                params = params_by_hash[run.tags[names.CONFIGURATION]]
                params[factor] = f"#{run.tags[tag][:8]}"
    labels = {factor_rules.label(params, factors) for params in params_by_hash.values()}
    if len(labels) < len(params_by_hash):
        factors.append("config")
        for configuration_hash, params in params_by_hash.items():
            params["config"] = f"#{configuration_hash[:8]}"
    return factors, params_by_hash


def _varies_unexplained(runs: Sequence[Planned], params_by_hash: dict[str, Params], tag: str, pattern: str) -> bool:
    """Tell whether two runs differ in `tag` though they agree in every param whose key matches `pattern`."""
    tag_values = defaultdict(set)
    for run in runs:
        params = params_by_hash[run.tags[names.CONFIGURATION]]
        matching = frozenset((key, value) for key, value in params.items() if re.fullmatch(pattern, key))
        tag_values[matching].add(run.tags[tag])
    return any(len(values) > 1 for values in tag_values.values())
