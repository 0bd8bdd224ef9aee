"""What the options have in common."""

import inspect
import json
import pkgutil
from annotationlib import Format
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from lae.config.spec import RunSpec


@dataclass(frozen=True)
class Option:
    """One choice in a group. Its fields are its settings, which its YAML file fills in."""

    def conflict(self, spec: RunSpec) -> str | None:
        """Why it cannot work with the rest of the run's config, if that is so."""
        return None


@dataclass(frozen=True)
class Custom(Option):
    """A user's own class or function, with its arguments."""

    target: str
    arguments_json: str  # text, so that a spec stays hashable

    @property
    def arguments(self) -> dict[str, Any]:
        return json.loads(self.arguments_json)

    def make(self, always: Mapping[str, Any], offered: Mapping[str, Any]) -> Any:
        """Call it with its arguments, with those that it `always` gets, and with what it asks for of the `offered`."""
        factory = pkgutil.resolve_name(self.target)
        return factory(**{**asked_for(factory, offered), **always, **self.arguments})


def signature_of(function: Callable[..., Any]) -> inspect.Signature:
    """Its annotations are left as text, since a user's may name what only a type checker imports."""
    return inspect.signature(function, annotation_format=Format.STRING)


def asked_for(function: Callable[..., Any], offered: Mapping[str, Any]) -> dict[str, Any]:
    """What a function names among its parameters. A `k` or `features` that has a default is a setting of its own."""
    parameters = signature_of(function).parameters
    return {
        name: value
        for name, value in offered.items()
        if name in parameters and (name not in ("k", "features") or parameters[name].default is inspect.Parameter.empty)
    }
