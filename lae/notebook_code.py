"""A class or function that has no file to be imported from, as in a notebook, wrapped as a module for workers.

It travels pickled by value. A pickle differs from one session to the next, so the identity comes from a description of
its compiled code and of all that it refers to, which leaves out comments and layout.
"""

import dis
import hashlib
import inspect
import sys
from collections.abc import Iterator
from types import CodeType, FunctionType, ModuleType
from typing import Any

import cloudpickle
import joblib
import numpy as np

from lae.errors import LaeError, cause
from lae.usercode import Module, Sources

PREFIX = "notebook_"
DEFINED_AT_RUN_TIME = 1 << 9  # CPython's Py_TPFLAGS_HEAPTYPE
PLAIN = (str, bytes, bool, int, float, complex, type(None), type(...), range)
NOT_BEHAVIOUR = {"__doc__", "__module__", "__dict__", "__weakref__", "__firstlineno__", "__slotnames__", "_abc_impl"}
NOT_BEHAVIOUR |= {"__annotate_func__", "__annotations_cache__"}


def target_of(factory: Any, sources: Sources) -> str:
    """An import path for a class or function. If it has none, `sources` gets a module that holds it."""
    if not (inspect.isclass(factory) or inspect.isfunction(factory)):
        raise LaeError(f"give a class or a function, for each run to make its own from, not a {type(factory).__name__}")
    if _is_importable(factory):
        return f"{factory.__module__}.{factory.__qualname__}"
    description = _Description()
    try:
        pickled = cloudpickle.dumps(factory)
        meaning = repr(description.of(factory))
    except Exception as error:  # pickling runs the user's code
        raise LaeError(
            f"{factory.__name__} refers to something that cannot be sent to a worker: {cause(error)}"
        ) from error
    name = PREFIX + hashlib.sha256(meaning.encode()).hexdigest()[:12]
    attribute = name_of(factory)
    # The imports never run. They let `sources` follow the files that the code uses.
    lines = [f"if False: import {module}" for module in sorted(description.imports)]
    lines += ["import pickle", f"{attribute} = pickle.loads({pickled!r})"]
    sources.add(name, Module(f"{name}.py", "\n".join(lines).encode(), None, meaning))
    # Unpickling here would redefine the caller's own class.
    sys.modules[name] = ModuleType(name)
    setattr(sys.modules[name], attribute, factory)
    return f"{name}.{attribute}"


def name_of(factory: Any) -> str:
    """Its name, which for a lambda is made up."""
    return factory.__name__ if factory.__name__.isidentifier() else "function"


def find_again(target: str) -> str:
    """Where a stored run's class is now. In a later session, that is the notebook's class of the same name."""
    module, _, attribute = target.partition(".")
    return f"__main__.{attribute}" if module.startswith(PREFIX) and module not in sys.modules else target


def _is_importable(value: Any) -> bool:
    module = sys.modules.get(value.__module__)
    if module is None or value.__module__ == "__main__":
        return False
    for part in value.__qualname__.split("."):
        module = getattr(module, part, None)
    return module is value


def _is_built_in(value: Any) -> bool:
    """Whether it is one of the interpreter's own types, some of which have no name to be imported by."""
    return isinstance(value, type) and not value.__flags__ & DEFINED_AT_RUN_TIME


class _Description:
    """Turns objects into nested lists of plain values, and notes the modules that they come from."""

    def __init__(self) -> None:
        self.imports: set[str] = set()
        self._path: list[int] = []  # the objects being described, which may refer to themselves

    def of(self, value: Any) -> Any:
        if isinstance(value, PLAIN):
            return value
        if id(value) in self._path:
            return ["again", self._path.index(id(value))]
        self._path.append(id(value))
        described = self._parts(value)
        self._path.pop()
        return described

    def _parts(self, value: Any) -> Any:
        if isinstance(value, ModuleType):
            self.imports.add(value.__name__)
            return value.__name__
        if isinstance(value, type | FunctionType) and (_is_importable(value) or _is_built_in(value)):
            self.imports.add(value.__module__)
            return f"{value.__module__}.{value.__qualname__}"
        if isinstance(value, type):
            members = {name: member for name, member in vars(value).items() if name not in NOT_BEHAVIOUR}
            return [value.__name__, self.of(value.__bases__), self.of(sorted(members.items()))]
        if isinstance(value, FunctionType):
            return self._function(value)
        if isinstance(value, CodeType):
            return self._code(value)
        if isinstance(value, property):
            return self.of([value.fget, value.fset])
        if isinstance(value, staticmethod | classmethod):
            return [type(value).__name__, self.of(value.__func__)]
        return self._data(value)

    def _function(self, function: FunctionType) -> Any:
        names = sorted(_global_names(function.__code__) & function.__globals__.keys())
        used = {name: function.__globals__[name] for name in names}
        closure = [cell.cell_contents for cell in function.__closure__ or ()]
        return self.of([function.__code__, function.__defaults__, function.__kwdefaults__, used, closure])

    def _code(self, code: CodeType) -> Any:
        steps = [step for step in dis.get_instructions(code) if step.opname not in ("NOP", "EXTENDED_ARG")]
        self.imports.update(step.argval for step in steps if step.opname == "IMPORT_NAME" and step.argval)
        described = []
        for step in steps:
            if step.opcode in dis.hasjrel:  # counted in steps, since layout adds the ones that were left out
                argument = sum(other.offset < step.argval for other in steps)
            elif step.opcode in dis.hasconst:
                argument = self.of(code.co_consts[step.arg or 0])
            else:
                argument = repr(step.argval)
            described.append([step.opname, argument])
        return [code.co_varnames, code.co_argcount, described]

    def _data(self, value: Any) -> Any:
        if isinstance(value, dict):
            return [self.of(item) for item in value.items()]
        if isinstance(value, list | tuple):
            return [self.of(item) for item in value]
        if isinstance(value, set | frozenset):
            return sorted(repr(self.of(item)) for item in value)
        if hasattr(value, "detach") and hasattr(value, "numpy"):  # a tensor's pickle holds its address
            return joblib.hash(value.detach().cpu().numpy())
        if isinstance(value, np.ndarray):
            return joblib.hash(value)
        # Anything else is what pickle would build it from.
        reduce = cloudpickle.Pickler.dispatch_table.get(type(value))
        recipe = reduce(value) if reduce else value.__reduce_ex__(4)
        if isinstance(recipe, str):
            return recipe
        return self.of([list(part) if isinstance(part, Iterator) else part for part in recipe])


def _global_names(code: CodeType) -> set[str]:
    names = {step.argval for step in dis.get_instructions(code) if step.opname in ("LOAD_GLOBAL", "LOAD_NAME")}
    return names.union(*(_global_names(inner) for inner in code.co_consts if isinstance(inner, CodeType)))
