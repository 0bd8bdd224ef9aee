"""A user's modules, read once. Every process of a sweep imports that copy, whatever is saved over the files later."""

import ast
import functools
import hashlib
import importlib.abc
import importlib.util
import pkgutil
import sys
import sysconfig
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from importlib.machinery import ModuleSpec, SourceFileLoader
from pathlib import Path
from types import CodeType
from typing import Any

NEVER_THE_USERS = ("lae", "torch")


@dataclass(frozen=True)
class Module:
    path: str  # empty for a package with no __init__.py
    content: bytes
    folders: tuple[str, ...] | None  # where its submodules lie, if it is a package

    @property
    def is_source(self) -> bool:
        return self.path.endswith(".py")

    @functools.cached_property
    def digest(self) -> str:
        """Of what it does: comments, docstrings and layout are left out."""
        content = _without_docstrings(ast.parse(self.content)).encode() if self.is_source else self.content
        return hashlib.sha256(content).hexdigest()


Modules = dict[str, Module]  # by name


def load(target: str) -> Any:
    """Import a dotted name from the copy of its source."""
    adopt(modules_of([target]))
    return pkgutil.resolve_name(target)


def modules_of(targets: Iterable[str]) -> Modules:
    """The modules behind the dotted names and all that they import, short of other installed libraries."""
    return {name: module for target in targets for name, module in _modules_of(target).items()}


def adopt(modules: Modules) -> None:
    """From now on, this process imports these copies."""
    if any(name in sys.modules and _FINDER.modules.get(name) != module for name, module in modules.items()):
        # A worker on a cluster outlives a sweep, and still has the modules of the last one.
        for name in _FINDER.modules | modules:
            sys.modules.pop(name, None)
    _FINDER.modules |= modules
    if modules and _FINDER not in sys.meta_path:
        sys.meta_path.insert(0, _FINDER)


class _Loader(SourceFileLoader):
    """It also passes over the .pyc file, which misses an edit that keeps the size and the second."""

    def __init__(self, name: str, module: Module) -> None:
        super().__init__(name, module.path)
        self._content = module.content

    def get_code(self, fullname: str) -> CodeType:
        return compile(self._content, self.path, "exec", dont_inherit=True)


class _Finder(importlib.abc.MetaPathFinder):
    def __init__(self) -> None:
        self.modules: Modules = {}

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        module = self.modules.get(name)
        if module is None or (module.path and not module.is_source):  # compiled ones load from the disk
            return None
        spec = ModuleSpec(name, _Loader(name, module) if module.path else None, origin=module.path or None)
        spec.has_location = bool(module.path)
        spec.submodule_search_locations = None if module.folders is None else list(module.folders)
        return spec


_FINDER = _Finder()


@functools.cache
def _modules_of(target: str) -> Modules:
    modules: Modules = {}
    name = target.replace(":", ".")
    _follow(name, name.partition(".")[0], modules)
    return modules


def _follow(name: str, home: str, modules: Modules) -> None:
    """Gather without running anything. `home` is the target's own package, which counts even if it is installed."""
    parts = name.split(".")
    folders: Sequence[str] | None = None
    for count in range(1, len(parts) + 1):
        prefix = ".".join(parts[:count])
        if prefix not in modules:
            module = _FINDER.modules.get(prefix) or _read(prefix, folders, is_home=parts[0] == home)
            if module is None:  # a library, or the rest of the name is an attribute
                return
            modules[prefix] = module
            package = prefix if module.folders is not None else prefix.rpartition(".")[0]
            for imported in _imports(module, package):
                _follow(imported, home, modules)
        folders = modules[prefix].folders
        if folders is None:
            return


def _read(name: str, folders: Sequence[str] | None, is_home: bool) -> Module | None:
    if name in NEVER_THE_USERS or name == "__main__":
        return None
    spec = _find(name, folders)
    if spec is None:
        return None
    path = spec.origin if spec.has_location and spec.origin else ""
    inner = None if spec.submodule_search_locations is None else tuple(spec.submodule_search_locations)
    places = [path] if path else inner or ()
    if all(_is_library(Path(place), is_home) for place in places):
        return None
    return Module(path, Path(path).read_bytes() if path else b"", inner)


def _find(name: str, folders: Sequence[str] | None) -> ModuleSpec | None:
    """As `importlib.util.find_spec`, which would import the parent package. `folders` are the parent's."""
    if folders is None:
        specs = (finder.find_spec(name, None) for finder in sys.meta_path)
    else:
        specs = (finder.find_spec(name) for finder in map(pkgutil.get_importer, folders) if finder)
    return next(filter(None, specs), None)


def _is_library(path: Path, is_home: bool) -> bool:
    if "site-packages" in path.parts or "dist-packages" in path.parts:
        return not is_home
    return path.is_relative_to(sysconfig.get_path("stdlib"))


def _imports(module: Module, package: str) -> Iterator[str]:
    if not module.is_source:
        return
    for node in ast.walk(ast.parse(module.content, module.path)):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and (package or not node.level):
            parent = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
            yield from (f"{parent}.{alias.name}" for alias in node.names)


def _without_docstrings(tree: ast.Module) -> str:
    for node in ast.walk(tree):
        if isinstance(node, ast.Module | ast.ClassDef | ast.FunctionDef) and ast.get_docstring(node) is not None:
            del node.body[0]
    return ast.unparse(tree)
