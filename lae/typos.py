"""Hydra's errors about a command line, with advice that suits this program."""

import difflib
import re
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager

import yaml
from hydra.errors import HydraException, OverrideParseException
from omegaconf.errors import OmegaConfBaseException

from lae.config import CONFIG_DIR, GROUPS, built_in_options
from lae.errors import LaeError, cause
from lae.overrides import LOG_SPACING, PAIRING

NEEDS_OUR_SWEEPER = "only lae's own sweeper reads `cases` and `search`: add -m, and leave out hydra/sweeper"


@contextmanager
def explained() -> Iterator[None]:
    """Turn Hydra's errors into ours."""
    try:
        yield
    except HydraException as error:
        raise LaeError(_explain(error)) from None
    except OmegaConfBaseException as error:  # in Hydra's own part of the config
        raise LaeError(f"{error.full_key}: {cause(error)}") from None


def _explain(error: HydraException) -> str:
    text = str(error)
    if isinstance(error, OverrideParseException):
        if re.search(r"=\s*(log|lin|geom)\w*\(", error.override):
            return f"cannot read {error.override!r}. {LOG_SPACING}"
        if re.search(r"=\s*(zip)?\(|^[\w.]+,[\w.,]+=", error.override) or "cases=" in error.override:
            return f"cannot read {error.override!r}. {PAIRING}"
        return (
            f"cannot read {error.override!r}. Write key=value, a list without spaces, as in k=4,8, "
            """and text with symbols in two pairs of quotes, as in "dataset.label='Temp (°C)'"."""
        )
    if unknown := re.match(r"Could not override '(.+?)'\.\nTo append", text):
        return _unknown_setting(unknown[1])
    if several := re.match(r"Ambiguous value for argument '(.+)'", text):
        return f"{several[1]} has several values: add -m to sweep over them, or write a list as [a,b]"
    if "Key 'cases' not in" in text:
        return NEEDS_OUR_SWEEPER
    return text.partition("\nConfig search path")[0].strip()


def _unknown_setting(key: str) -> str:
    owners = _settings()
    if owners.get(key):
        advice = f"Add {owners[key][0]} if you meant that. {PAIRING}"
        return f"{key} is a setting of {' or '.join(owners[key])}, and a run here has another option. {advice}"
    near = [name for name in owners if name.endswith(f".{key}")] or difflib.get_close_matches(key, list(owners), 2)
    advice = f"Did you mean {' or '.join(near)}?" if near else "`python -m lae.train --help` lists them."
    return f"there is no setting {key}. {advice}"


def _settings() -> dict[str, list[str]]:
    """Every built-in setting, with the options that have it if it belongs to a group."""
    owners = defaultdict[str, list[str]](list, {group: [] for group in (*GROUPS, "experiment", "search")})
    for key, value in yaml.safe_load((CONFIG_DIR / "config.yaml").read_bytes()).items():
        owners |= {f"{key}.{inner}": [] for inner in value} if isinstance(value, dict) else {key: []}
    for group in (*GROUPS, "search"):
        for name, option in built_in_options(group).items():
            for key in option:
                owners[f"{group}.{key}"].append(f"{group}={name}")
    return owners
