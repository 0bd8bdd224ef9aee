"""A run's identity: a hash of its config, its data and the code that computes it."""

import ast
import dataclasses
import functools
import hashlib
import importlib.util
import json
import sysconfig
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from lae.config.spec import GROUPS, SEEDS, RunSpec
from lae.tracking import names

PACKAGE = Path(__file__).parents[1]
COMPUTES_RESULTS = (
    "axes.py",
    "config/options.py",
    "config/schedules.py",
    "config/spec.py",
    "data/*.py",
    "engine/*.py",
    "geometry.py",
    "pca.py",
)


def digest(value: Any) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:24]


def identify(spec: RunSpec, data: str) -> dict[str, str]:
    """The run's tags. Runs that differ in their seeds alone share a configuration."""
    config = {key: value for key, value in spec.as_config().items() if key not in SEEDS}
    for field in dataclasses.fields(spec.dataset):  # type: ignore[arg-type]
        if not field.metadata.get("identity", True):  # where the data lies: its content counts instead
            del config["dataset"][field.name]
    code = code_fingerprint(spec)
    configuration = digest([config, data, code])
    identity = digest([configuration, spec.init_seed, spec.shuffle_seed])
    return {names.IDENTITY: identity, names.CONFIGURATION: configuration, names.DATA: data, names.CODE: code}


def code_fingerprint(spec: RunSpec) -> str:
    options = (getattr(spec, group) for group in GROUPS)
    targets = {getattr(option, "target", f"{type(option).__module__}.") for option in options}
    return _fingerprint(frozenset(target for target in targets if not target.startswith("lae.")))


@functools.cache
def _fingerprint(targets: frozenset[str]) -> str:
    files = [path for pattern in COMPUTES_RESULTS for path in PACKAGE.glob(pattern)]
    theirs: dict[Path, None] = {}
    for target in targets:
        _follow(target.replace(":", "."), target.partition(".")[0], theirs)
    return digest(sorted(hashlib.sha256(path.read_bytes()).hexdigest() for path in [*files, *theirs]))[:16]


def _follow(name: str, home: str, seen: dict[Path, None]) -> None:
    """Gather the source behind a dotted name and all that it imports, short of other installed libraries."""
    libraries = [sysconfig.get_path(kind) for kind in ("stdlib", "purelib", "platlib")] + [str(PACKAGE)]
    parts = name.split(".")
    for module in (".".join(parts[:count]) for count in range(1, len(parts) + 1)):
        try:
            found = importlib.util.find_spec(module)
        except (ImportError, ValueError):
            return
        if found is None:  # the rest of the name is an attribute
            return
        if not found.has_location or found.origin is None:
            continue
        path = Path(found.origin)
        if parts[0] != home and ("site-packages" in path.parts or any(map(path.is_relative_to, libraries))):
            return
        if path not in seen:
            seen[path] = None
            for imported in _imports(path, found.parent or "") if path.suffix == ".py" else ():
                _follow(imported, home, seen)
        if found.submodule_search_locations is None:  # to look inside a plain module would run it
            return


def _imports(path: Path, package: str) -> Iterator[str]:
    for node in ast.walk(ast.parse(path.read_bytes())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and (package or not node.level):
            module = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
            yield from (f"{module}.{alias.name}" for alias in node.names)
