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
    """The copy of one module."""

    path: str  # empty for a package with no __init__.py
    content: bytes
    folders: tuple[str, ...] | None  # where its submodules lie, if it is a package
    meaning: str = ""  # what to hash, where the content holds more than that

    @property
    def is_served(self) -> bool:
        """Whether it is imported from the copy. A compiled module can only be loaded from its file."""
        return self.is_source or not self.path

    @property
    def is_source(self) -> bool:
        return self.path.endswith(".py")

    @functools.cached_property
    def digest(self) -> str:
        """Of what it does: comments, docstrings and layout are left out."""
        content = self.content
        if self.is_source:
            content = (self.meaning or _without_docstrings(ast.parse(content))).encode()
        return hashlib.sha256(content).hexdigest()


Modules = dict[str, Module]  # by name


class Sources:
    """The user's code as one sweep found it."""

    def __init__(self) -> None:
        self._read: Modules = {}
        self._by_target: dict[str, Modules] = {}

    def add(self, name: str, module: Module) -> None:
        """Take in a module that has no file."""
        self._read[name] = module

    def modules_of(self, targets: Iterable[str]) -> Modules:
        """The modules behind the dotted names and all that they import, short of other installed libraries."""
        modules: Modules = {}
        for target in targets:
            if target not in self._by_target:
                name = target.replace(":", ".")
                self._by_target[target] = self._follow(name, name.partition(".")[0], {})
            modules |= self._by_target[target]
        return modules

    def load(self, target: str) -> Any:
        """Import a dotted name in the launching process. What the user has imported there is left as it is."""
        modules = self.modules_of([target])
        _forget_if_stale({name: module for name, module in modules.items() if _copy_behind(name)})
        finder = _Finder(modules)
        sys.meta_path.insert(0, finder)
        try:
            return pkgutil.resolve_name(target)
        finally:
            sys.meta_path.remove(finder)
            del self._by_target[target]  # it may have added to sys.path, where more of its imports are now found

    def _follow(self, name: str, home: str, gathered: Modules) -> Modules:
        """Gather without running anything. `home` is the target's own package, which counts even if installed."""
        parts = name.split(".")
        folders: Sequence[str] | None = None
        for count in range(1, len(parts) + 1):
            prefix = ".".join(parts[:count])
            if parts[count - 1] == "*":  # which may name any of a package's modules
                for inner in pkgutil.iter_modules(folders):
                    self._follow(prefix.replace("*", inner.name), home, gathered)
                break
            if prefix not in gathered:
                module = self._read.get(prefix) or _read(prefix, folders, is_home=parts[0] == home)
                if module is None:  # a library, or the rest of the name is an attribute
                    break
                gathered[prefix] = self._read[prefix] = module
                package = prefix if module.folders is not None else prefix.rpartition(".")[0]
                for imported in _imports(module, package):
                    self._follow(imported, home, gathered)
            folders = gathered[prefix].folders
            if folders is None:
                break
        return gathered


def adopt(modules: Modules) -> None:
    """From now on, this worker imports these copies. On a cluster it may still have those of another sweep."""
    _forget_if_stale(modules)
    _WORKERS_FINDER.modules |= modules
    if modules and _WORKERS_FINDER not in sys.meta_path:
        sys.meta_path.insert(0, _WORKERS_FINDER)


def _copy_behind(name: str) -> Module | None:
    """The copy from which the module of this name was imported, if it was from one."""
    spec = getattr(sys.modules.get(name), "__spec__", None)
    return spec.loader_state if spec and isinstance(spec.loader_state, Module) else None


def _forget_if_stale(modules: Modules) -> None:
    """If one was imported from anything but its copy, all must be imported anew, since they hold on to each other."""
    imported = {name: module for name, module in modules.items() if name in sys.modules and module.is_served}
    if any(_copy_behind(name) != module for name, module in imported.items()):
        for name in imported:
            del sys.modules[name]


class _Loader(SourceFileLoader):
    """It also passes over the .pyc file, which misses an edit that keeps the size and the second."""

    def __init__(self, name: str, module: Module) -> None:
        super().__init__(name, module.path)
        self._content = module.content

    def get_code(self, fullname: str) -> CodeType:
        return compile(self._content, self.path, "exec", dont_inherit=True)


class _Finder(importlib.abc.MetaPathFinder):
    def __init__(self, modules: Modules) -> None:
        self.modules = modules

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        module = self.modules.get(name)
        if module is None or not module.is_served:
            return None
        loader = _Loader(name, module) if module.path else None
        spec = ModuleSpec(name, loader, origin=module.path or None, loader_state=module)
        spec.has_location = bool(module.path)
        spec.submodule_search_locations = None if module.folders is None else list(module.folders)
        return spec


_WORKERS_FINDER = _Finder({})


def _read(name: str, folders: Sequence[str] | None, is_home: bool) -> Module | None:
    if name in NEVER_THE_USERS or name == "__main__":
        return None
    spec = _find(name, folders)
    if spec is None:
        return None
    path = spec.origin if spec.has_location and spec.origin else ""
    inner = None if spec.submodule_search_locations is None else tuple(spec.submodule_search_locations)
    places = [path] if path else inner or ()
    if all(is_library(Path(place), is_home) for place in places):
        return None
    return Module(path, Path(path).read_bytes() if path else b"", inner)


def _find(name: str, folders: Sequence[str] | None) -> ModuleSpec | None:
    """As `importlib.util.find_spec`, which would import the parent package. `folders` are the parent's."""
    if folders is None:
        specs = (finder.find_spec(name, None) for finder in sys.meta_path)
    else:
        specs = (finder.find_spec(name) for finder in map(pkgutil.get_importer, folders) if finder)
    return next(filter(None, specs), None)


def is_library(path: Path, is_home: bool = False) -> bool:
    """Whether a file is Python's own or an installed package's, other than the package that a target lies in."""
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
