"""The dataclasses that a composed config is checked against. They import no PyTorch, so that errors come fast."""

import functools
from pathlib import Path
from typing import Any

import yaml

_PACKAGE = Path(__file__).parents[1]
# A wheel carries the YAML files inside the package, and a checkout beside it.
CONFIG_DIR = _PACKAGE / "conf" if (_PACKAGE / "conf").is_dir() else _PACKAGE.parent / "conf"
GROUPS = ("architecture", "objective", "init", "optimizer", "schedule", "dataset", "split", "preprocess")
FALSE_ALARM = 0.05  # the default share of normal rows that are flagged


@functools.cache
def built_in_options(group: str) -> dict[str, dict[str, Any]]:
    """The settings of each of a group's options, by its name."""
    files = {path.stem: yaml.safe_load(path.read_bytes()) for path in sorted((CONFIG_DIR / group).glob("*.yaml"))}
    return {name: content.get(group, content) for name, content in files.items()}
