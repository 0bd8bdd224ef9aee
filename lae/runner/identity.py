"""A run's identity: a hash of its config, its data and the code that computes it."""

import dataclasses
import hashlib
import json
from typing import Any

from lae.config import GROUPS
from lae.config import options as o
from lae.config.spec import SEEDS, RunSpec
from lae.tracking import names

# Stands for lae's own code. Raise it when a change gives any run other results: every run then trains again.
# tests/test_golden.py fails when it is due.
RESULTS_VERSION = 3


def digest(value: Any) -> str:
    """A short hash of anything that JSON can hold."""
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:24]


def identify(spec: RunSpec, data: str) -> dict[str, str]:
    """The run's tags. Runs that differ in their seeds alone share a configuration."""
    code = digest([RESULTS_VERSION, {name: module.digest for name, module in spec.modules.items()}])[:16]
    settings = _settings_that_count(spec)
    seeds = spec.init_seed, spec.shuffle_seed
    configuration = digest([settings, data, code])
    identity = digest([configuration, *seeds])
    tags = {names.IDENTITY: identity, names.CONFIGURATION: configuration, names.DATA: data, names.CODE: code}
    if spec.can_go_on:
        tags[names.LINEAGE] = digest([settings | {"epochs": None}, data, code, *seeds])
    return tags


def _settings_that_count(spec: RunSpec) -> dict[str, Any]:
    config = {key: value for key, value in spec.as_config().items() if key not in SEEDS and value != ()}
    config["device"] = spec.device_kind
    for group in GROUPS:
        option = getattr(spec, group)
        for field in () if isinstance(option, o.Custom) else dataclasses.fields(option):
            is_a_place = not field.metadata.get("identity", True)  # the content of the data counts instead
            # A setting at its dataclass's default is left out, so that adding one changes no stored run's identity.
            if is_a_place or getattr(option, field.name) == field.default:
                del config[group][field.name]
    return config
