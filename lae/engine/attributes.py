"""What a user's module or objective keeps outside its parameters, such as a count of steps or a generator.

A run is built anew for every slice of training. Without this, such state would start again every few seconds.
It is saved as plain arrays and a JSON tree of [kind, content] pairs, so reading it runs no code.
"""

import contextlib
import json
import operator
import sys
from collections import deque
from pathlib import Path
from types import CellType, FunctionType, MethodType, SimpleNamespace
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from lae.checkpoint import Arrays
from lae.usercode import is_library

PLAIN = (bool, int, float, str, type(None))
TORCHS_OWN = frozenset(vars(nn.Module()))
Node = list[Any]


def save(owner: Any) -> Arrays:
    """The numbers, text, arrays and random generators within `owner`, however deep in objects and containers."""
    saver = _Saver()
    tree = saver.node(owner)
    return saver.arrays | {"tree": np.array(json.dumps(tree))}


def restore(owner: Any, saved: Arrays, device: str) -> None:
    """Bring a newly built `owner` to the state that `save` found."""
    if saved:
        _Restorer(saved, device).value(json.loads(str(saved["tree"])), owner)


def _members(value: Any) -> dict[str, Any] | None:
    """What is inside a module, a function or an object of the user's. None for anything else."""
    if isinstance(value, nn.Module):
        plain = {name: member for name, member in vars(value).items() if name not in TORCHS_OWN}
        return plain | dict(value.named_buffers(recurse=False)) | dict(value.named_children())
    if isinstance(value, FunctionType):
        return vars(value) | {"__closure__": value.__closure__}
    if isinstance(value, MethodType):
        return {"__self__": value.__self__}
    if isinstance(value, CellType):
        with contextlib.suppress(ValueError):  # its variable has no value
            return {"cell_contents": value.cell_contents}
        return {}
    file = getattr(sys.modules.get(type(value).__module__), "__file__", None) or ""
    is_users = type(value).__module__ != "builtins" and not is_library(Path(file))
    if (is_users or isinstance(value, SimpleNamespace)) and not isinstance(value, type):
        return getattr(value, "__dict__", None)
    return None


class _Saver:
    def __init__(self) -> None:
        self.arrays: Arrays = {}
        self._numbers: dict[int, int] = {}  # of the objects met so far, by their ids
        self._met: list[Any] = []  # so that no id is used again

    def node(self, value: Any) -> Node:
        if type(value) in PLAIN:
            return ["plain", value]
        if id(value) in self._numbers:
            return ["same", self._numbers[id(value)]]
        number = self._numbers[id(value)] = len(self._met)
        self._met.append(value)
        return [*self._kind_and_content(value), number]

    def _kind_and_content(self, value: Any) -> Node:
        if isinstance(value, Tensor):
            # One with a gradient is a parameter, or follows from them.
            is_state = not value.requires_grad and value.layout is torch.strided and value.dtype is not torch.bfloat16
            return ["tensor", self._keep(value.cpu().numpy())] if is_state else ["other", None]
        if isinstance(value, np.ndarray | np.generic) and value.dtype.kind in "biufc":
            return ["array" if isinstance(value, np.ndarray) else "scalar", self._keep(value)]
        if isinstance(value, torch.Generator):
            return ["generator", self._keep(value.get_state().numpy())]
        if isinstance(value, np.random.Generator):
            return ["numpy generator", self.node(value.bit_generator.state)]
        if isinstance(value, dict) and all(type(key) in PLAIN for key in value):
            return ["dict", [[key, self.node(item)] for key, item in value.items()]]
        if isinstance(value, list | deque) or type(value) is tuple:
            return ["tuple" if type(value) is tuple else "list", [self.node(item) for item in value]]
        members = _members(value)
        if members is None:
            return ["other", None]
        return ["object", {name: self.node(member) for name, member in members.items()}]

    def _keep(self, array: np.ndarray | np.generic) -> str:
        name = str(len(self.arrays))
        self.arrays[name] = np.array(array)
        return name


class _Restorer:
    """It changes containers in place, and keeps what is equal already, since others may hold on to those."""

    def __init__(self, arrays: Arrays, device: str) -> None:
        self._arrays = arrays
        self._device = device
        self._restored: dict[int, Any] = {}  # by number

    def value(self, node: Node, fresh: Any) -> Any:
        """What should stand where the newly built object has `fresh`."""
        kind, content, *numbered = node
        if kind == "plain":
            return content
        if kind == "same":
            return self._restored.get(content, fresh)
        [number] = numbered
        if kind in ("dict", "list", "object"):
            return self._fill(kind, content, number, fresh)
        self._restored[number] = self._leaf(kind, content, fresh)
        return self._restored[number]

    def _fill(self, kind: str, content: Any, number: int, fresh: Any) -> Any:
        target: Any
        if kind == "dict":
            target = self._restored[number] = fresh if isinstance(fresh, dict) else {}
            items = {key: self.value(node, target.get(key)) for key, node in content}
            target.clear()
            for key, item in items.items():
                target[key] = item
        elif kind == "list":
            target = self._restored[number] = fresh if isinstance(fresh, list | deque) else []
            values = self._items(content, target)
            target.clear()
            target.extend(values)
        else:
            target = self._restored[number] = fresh
            members = _members(fresh)
            if members is None:  # it was made during training, and will be made again
                return fresh
            for name, node in content.items():
                value = self.value(node, members.get(name))
                if value is not members.get(name) or (name not in members and node[0] == "plain"):
                    setattr(target, name, value)
        return target

    def _items(self, nodes: list[Node], fresh: Any) -> list[Any]:
        before = dict(enumerate(fresh))
        return [self.value(node, before.get(index)) for index, node in enumerate(nodes)]

    def _leaf(self, kind: str, content: Any, fresh: Any) -> Any:
        if kind == "tuple":
            before = fresh if type(fresh) is tuple else ()
            items = self._items(content, before)
            unchanged = len(items) == len(before) and all(map(operator.is_, items, before, strict=True))
            return before if unchanged else tuple(items)
        if kind == "tensor":
            tensor = torch.tensor(self._arrays[content])
            if not isinstance(fresh, Tensor):
                return tensor.to(self._device) if tensor.ndim else tensor
            return fresh if torch.equal(fresh.cpu(), tensor) else tensor.to(fresh.device)
        if kind == "array":
            return self._arrays[content].copy()
        if kind == "scalar":
            return self._arrays[content][()]
        if kind == "generator":
            generator = fresh if isinstance(fresh, torch.Generator) else torch.Generator(self._device)
            return generator.set_state(torch.tensor(self._arrays[content]))
        if kind == "numpy generator":
            of_numpy = fresh if isinstance(fresh, np.random.Generator) else np.random.default_rng()
            of_numpy.bit_generator.state = self.value(content, None)
            return of_numpy
        return fresh
