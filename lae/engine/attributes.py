"""What a user's module or objective keeps outside its `state_dict`, such as a count of steps or a generator.

A run is built anew for every slice of training. Without this, such state would start again every few seconds.
"""

import ast
import functools
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

Saved = dict[str, Tensor | str]  # by "kind/path"; text is a Python literal
LITERALS = (bool, int, float, str, type(None), list, tuple, dict, set)
TORCHS_OWN = frozenset(vars(nn.Module()))


class _Slot(NamedTuple):
    path: str
    value: Any
    assign: Callable[[Any], None]


def save(owner: Any) -> Saved:
    """The plain values, arrays and random generators of a module, another object or a closure."""
    saved: Saved = {}
    for path, value, _ in _slots(owner):
        if isinstance(value, Tensor):
            # One with a gradient follows from the parameters.
            if not value.requires_grad and value.layout is torch.strided:
                saved[f"tensor/{path}"] = value.cpu().clone()
        elif isinstance(value, np.ndarray | np.generic) and value.dtype.kind in "bif":
            saved[f"array/{path}"] = torch.from_numpy(np.array(value))
        elif isinstance(value, torch.Generator):
            saved[f"generator/{path}"] = value.get_state()
        elif isinstance(value, np.random.Generator) and _is_literal(value.bit_generator.state):
            saved[f"numpy_generator/{path}"] = repr(value.bit_generator.state)
        elif _is_literal(value):
            saved[f"literal/{path}"] = repr(value)
    return saved


def restore(owner: Any, saved: Saved, device: str) -> None:
    """Bring a newly built `owner` to the state that `save` found."""
    slots = {slot.path: slot for slot in _slots(owner)}
    holders = dict(_holders(owner))
    for key, stored in saved.items():
        kind, _, path = key.partition("/")
        holder, _, name = path.rpartition(".")
        if path in slots:
            _restore_slot(slots[path], kind, stored, device)
        elif holder in holders and not kind.endswith("generator"):  # it was first set during training
            _restore_slot(_Slot(path, ..., functools.partial(setattr, holders[holder], name)), kind, stored, device)


def _restore_slot(slot: _Slot, kind: str, stored: Any, device: str) -> None:
    fresh = slot.value
    if kind == "generator":
        fresh.set_state(stored.cpu())
    elif kind == "numpy_generator":
        fresh.bit_generator.state = ast.literal_eval(stored)
    elif kind == "literal":
        if repr(fresh) != stored:
            slot.assign(ast.literal_eval(stored))
    elif kind == "array":
        slot.assign(stored.cpu().numpy()[()])
    elif not isinstance(fresh, Tensor):
        slot.assign(stored.to(device if stored.ndim else "cpu"))
    elif not torch.equal(fresh.cpu(), stored.cpu()):  # an equal one may be a view of a parameter, and must stay one
        slot.assign(stored.to(fresh.device))


def _holders(owner: Any) -> Iterator[tuple[str, Any]]:
    """The objects whose attributes count, by their paths."""
    owner = getattr(owner, "__self__", owner)  # of a bound method
    if isinstance(owner, nn.Module):
        yield from owner.named_modules()
    elif hasattr(owner, "__dict__"):
        yield "", owner


def _slots(owner: Any) -> Iterator[_Slot]:
    for path, holder in _holders(owner):
        values = {name: value for name, value in vars(holder).items() if name not in TORCHS_OWN}
        if isinstance(holder, nn.Module):
            values |= dict(holder.named_buffers(recurse=False))
        for name, value in values.items():
            yield _Slot(f"{path}.{name}", value, functools.partial(setattr, holder, name))
    for number, cell in enumerate(getattr(owner, "__closure__", None) or ()):
        yield _Slot(f"cell{number}", cell.cell_contents, functools.partial(setattr, cell, "cell_contents"))


def _is_literal(value: Any) -> bool:
    if type(value) not in LITERALS:
        return False
    try:
        ast.literal_eval(repr(value))
    except (ValueError, SyntaxError):
        return False
    return True
