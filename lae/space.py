"""The settings that a search may choose from: the command line's intervals and lists."""

import itertools
import math
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from hydra.core.override_parser.types import Override

from lae.config.spec import SEEDS, RunSpec
from lae.errors import LaeError

MOST_SEARCHES = 100


@dataclass(frozen=True)
class Interval:
    """All the numbers from `low` to `high`, or the whole ones if those two are ints."""

    written: str  # the key, with any + before it
    low: float
    high: float
    is_log: bool

    @classmethod
    def of(cls, override: Override) -> Interval:
        sweep: Any = override.value()
        if not -math.inf < sweep.start < sweep.end < math.inf:
            raise LaeError(f"{override.input_line}: an interval goes from a lower number to a higher one")
        if sweep.tags - {"log"}:
            raise LaeError(f"{override.input_line}: the only tag is log")
        if sweep.tags and sweep.start <= 0:
            raise LaeError(f"{override.input_line}: an interval on a log scale must lie above 0")
        return cls(override.get_key_element(), sweep.start, sweep.end, bool(sweep.tags))

    def override(self, value: float) -> str:
        """Set the key to about this value, with few enough digits to read."""
        if isinstance(self.low, float):
            narrowness = max(abs(self.low), abs(self.high)) / (self.high - self.low)
            value = min(max(float(f"{value:.{3 + round(math.log10(narrowness))}g}"), self.low), self.high)
        return f"{self.written}={value}"


Axes = dict[str, list[str] | Interval]  # by key: an override for each of its values, or an interval


@dataclass(frozen=True)
class Space:
    """That of one search."""

    label: tuple[str, ...]  # the overrides that tell it from the sweep's other searches, such as k=8
    fixed: tuple[str, ...]  # all that hold for each of its trials
    cases: list[Axes]  # of which a trial takes one
    resolve: Callable[[tuple[str, ...]], RunSpec]  # from a run's overrides


def spaces(grids: Sequence[Axes], by_an_error: bool, resolve: Callable[[tuple[str, ...]], RunSpec]) -> list[Space]:
    """Make a space for each k and each dataset, since a larger k or easier data would always win."""
    apart = ("k", "dataset", "split", "preprocess") if by_an_error else ("k", "dataset", "split")
    cases_of: dict[tuple[str, ...], list[Axes]] = defaultdict(list)
    for grid in grids:
        lists = {}
        for key, axis in grid.items():
            has_several = isinstance(axis, Interval) or len(axis) != 1
            if not isinstance(axis, Interval) and not axis:
                raise LaeError(f"the range of {key} holds no value")
            if key in SEEDS and has_several:
                raise LaeError(f"a search does not choose {key}. Its winner trains on search.final_seeds fresh seeds")
            if key.partition(".")[0] in apart:
                if isinstance(axis, Interval):
                    raise LaeError(f"results at different values of {key} do not compare: list them, for a search each")
                lists[key] = axis
        if math.prod(map(len, lists.values())) > MOST_SEARCHES:
            raise LaeError(f"that would be more than the limit of {MOST_SEARCHES} searches")
        for chosen in itertools.product(*lists.values()):
            cases_of[chosen].append({key: axis for key, axis in grid.items() if key not in lists})

    shared = set.intersection(*map(set, cases_of))
    return [
        _space(tuple(line for line in chosen if line not in shared), chosen, cases, resolve)
        for chosen, cases in cases_of.items()
    ]


def _space(
    label: tuple[str, ...], chosen: tuple[str, ...], cases: list[Axes], resolve: Callable[[tuple[str, ...]], RunSpec]
) -> Space:
    fixed = {
        key: axis[0]
        for key, axis in cases[0].items()
        if isinstance(axis, list) and len(axis) == 1 and all(case.get(key) == axis for case in cases)
    }
    open_cases = [{key: axis for key, axis in case.items() if key not in fixed} for case in cases]
    if not any(open_cases):
        raise LaeError(
            "there is nothing to search: give a list or an interval, as in 'optimizer.lr=tag(log,interval(1e-4,1e-1))'"
        )
    return Space(label, (*chosen, *fixed.values()), open_cases, resolve)
