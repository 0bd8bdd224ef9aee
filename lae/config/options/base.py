"""What the options have in common."""

import json
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from lae.config.spec import RunSpec


@dataclass(frozen=True)
class Option:
    """One choice in a group. Its fields are its settings, which its YAML file fills in."""

    def conflict(self, spec: "RunSpec") -> str | None:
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
