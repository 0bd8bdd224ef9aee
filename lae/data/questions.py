"""What a file leaves open. All of it is asked in one refusal, with the settings that give the likeliest answers."""

import math
import re
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from lae.errors import LaeError
from lae.overrides import as_override_value
from lae.text import abridged, shell_word

FLAGS = ("header", "decimal", "missing", "sheet", "array")  # the settings that `lae.apply` may be asked for


@dataclass(frozen=True)
class Question:
    """A doubt in one line, and the settings of `dataset` that would answer it."""

    doubt: str
    settings: dict[str, Any]


class OpenQuestions(LaeError):
    """A file that cannot be read until the user has answered. Each way in spells the answers in its own way."""

    def __init__(self, name: str, questions: Sequence[Question]) -> None:
        super().__init__(name, questions)
        self.name = name
        self.questions = questions
        self.settings: dict[str, Any] = {}
        for question in questions:
            self.settings |= question.settings

    def __str__(self) -> str:
        return self._message("add", " ".join(self._overrides()))

    def for_train(self, command: str) -> LaeError:
        """The refusal, ending in the user's `command` with the answers."""
        answered = {f"dataset.{key}" for key in self.settings}
        words = [word for word in shlex.split(command) if word.lstrip("+").partition("=")[0] not in answered]
        return LaeError(self._message("run", " ".join([*map(shell_word, words), *self._overrides()])))

    def for_python(self) -> LaeError:
        """The refusal, ending in the keywords to add to `lae.sweep`."""
        keywords = {f"dataset.{key}": value for key, value in self.settings.items()}
        return LaeError(self._message("add to the call", f"**{keywords!r}"))

    def for_apply(self, words: Sequence[str]) -> LaeError:
        """The refusal, ending in the command of `lae.apply` that had the arguments `words`, with the answers."""
        flags = []
        for key, value in self.settings.items():
            if isinstance(value, bool):
                flags.append(f"--{key}" if value else f"--no-{key}")
            else:
                flags.append(f"--{key}={value}")
        message = self._message("run", " ".join(["python -m lae.apply", *map(shell_word, [*words, *flags])]))
        return LaeError(re.sub(rf"\(dataset\.({'|'.join(FLAGS)})\b", r"(--\1", message))

    def _overrides(self) -> list[str]:
        values = {key: as_override_value(_unquoted(value)) for key, value in self.settings.items()}
        return [shell_word(f"dataset.{key}={value}") for key, value in values.items()]

    def _message(self, verb: str, answers: str) -> str:
        doubts = [question.doubt for question in self.questions]
        if len(doubts) == 1:
            lines = [f"{self.name}: {doubts[0]}."]
        else:
            lines = [f"{self.name}: {len(doubts)} things are open.", *(f"- {doubt}" for doubt in doubts)]
        if self.settings.keys() & {"label", "exclude", "keep"}:
            lines.append("A column is a feature in dataset.keep, left out in dataset.exclude, or the dataset.label.")
        return "\n".join([*lines, f"Check these likeliest answers, and {verb}:", f"  {answers}"])


def _unquoted(value: Any) -> Any:
    """A name that is a column's position, as a number: Hydra then needs no quotes around it."""
    if isinstance(value, tuple):
        return tuple(map(_unquoted, value))
    return int(value) if isinstance(value, str) and re.fullmatch(r"0|[1-9][0-9]*", value) else value


def choose_part(
    setting: str, shapes: Mapping[str, tuple[int, ...]], given: str | None, usual: str | None
) -> tuple[str, list[Question]]:
    """The sheet or array to read: the one `given`, the `usual` one, or the only one. Else the largest, and ask."""
    listed = abridged([f"{name} ({'×'.join(map(str, shape))})" for name, shape in shapes.items()], 4)
    if given is not None:
        matches = [name for name in shapes if name.casefold() == given.casefold()]
        if not matches:
            raise LaeError(f"there is no {setting} {given!r} with rows in it. There are: {listed}")
        return given if given in shapes else matches[0], []
    if usual is not None and usual in shapes:
        return usual, []
    largest = max(shapes, key=lambda name: math.prod(shapes[name]))
    if len(shapes) == 1:
        return largest, []
    return largest, [Question(f"there are {len(shapes)} {setting}s (dataset.{setting}): {listed}", {setting: largest})]
