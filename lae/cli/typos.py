"""Hydra's errors about a command line, with advice that suits this program."""

import difflib
import re
from collections import defaultdict

import yaml
from hydra.errors import HydraException, OverrideParseException

from lae.config import CONFIG_DIR, built_in_options
from lae.config.spec import GROUPS


def explain(error: HydraException) -> str:
    if isinstance(error, OverrideParseException):
        return (
            f"cannot read {error.override!r}. Write key=value, a list without spaces, as in k=4,8, "
            """and text with symbols in two pairs of quotes, as in "dataset.label='Temp (°C)'"."""
        )
    if unknown := re.match(r"Could not override '(.+?)'\.\nTo append", str(error)):
        return _unknown_setting(unknown[1])
    if several := re.match(r"Ambiguous value for argument '(.+)'", str(error)):
        return f"{several[1]} has several values: add -m to sweep over them, or write a list as [a,b]"
    if "Key 'cases' not in" in str(error):
        return "this preset pairs its settings in `cases`, which only lae's own sweeper reads: leave out hydra/sweeper"
    return str(error).partition("\nConfig search path")[0].strip()


def _unknown_setting(key: str) -> str:
    owners = _settings()
    if owners.get(key):
        return f"{key} is a setting of {' or '.join(owners[key])}, and a run here has another option"
    near = [name for name in owners if name.endswith(f".{key}")] or difflib.get_close_matches(key, list(owners), 2)
    return f"there is no setting {key}. " + (f"Did you mean {' or '.join(near)}?" if near else "--help lists them.")


def _settings() -> dict[str, list[str]]:
    """Every built-in setting, with the options that have it if it belongs to a group."""
    owners = defaultdict[str, list[str]](list, {group: [] for group in (*GROUPS, "experiment")})
    for key, value in yaml.safe_load((CONFIG_DIR / "config.yaml").read_bytes()).items():
        owners |= {f"{key}.{inner}": [] for inner in value} if isinstance(value, dict) else {key: []}
    for group in GROUPS:
        for name, option in built_in_options(group).items():
            for key in option:
                owners[f"{group}.{key}"].append(f"{group}={name}")
    return owners
