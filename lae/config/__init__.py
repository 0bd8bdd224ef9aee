"""The dataclasses that a composed config is checked against. They import no PyTorch, so that errors come fast."""

from pathlib import Path

_PACKAGE = Path(__file__).parents[1]
# A wheel carries the YAML files inside the package, and a checkout beside it.
CONFIG_DIR = _PACKAGE / "conf" if (_PACKAGE / "conf").is_dir() else _PACKAGE.parent / "conf"
FALSE_ALARM = 0.05  # the default share of normal rows that are flagged
