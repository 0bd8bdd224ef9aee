"""From specs to runs with their data and identity. Whatever cannot work is refused here, before anything starts."""

import functools
import itertools
from collections import defaultdict
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from lae import factors
from lae.config.schedules import Cosine
from lae.config.spec import RunSpec
from lae.data.dataset import Dataset
from lae.data.files import File
from lae.data.missing import with_training_medians
from lae.data.recipe import Recipe, read
from lae.data.source import Reader, Source
from lae.data.splits import Split
from lae.data.synthetic import Spectrum
from lae.errors import LaeError
from lae.memory import require_memory
from lae.runner.identity import identify
from lae.text import abridged
from lae.tracking.manifest import Planned
lazy from lae.engine.stock import rehearse

KEPT_BYTES = 100_000_000  # of prepared datasets; past it, workers prepare each further one when its turn comes


@dataclass(frozen=True, eq=False)
class Run:
    """A spec with its data, its name and its identity."""

    spec: RunSpec
    recipe: Recipe
    planned: Planned

    @property
    def data(self) -> Dataset:
        """It is prepared anew at each call, unless the recipe keeps it."""
        return self.recipe.dataset()


class Planner:
    """It reads and prepares each dataset once, however often it is asked."""

    def __init__(self) -> None:
        self._sources: dict[tuple[Reader, bool], Source] = {}
        self._recipes: dict[Hashable, Recipe] = {}
        self._checked: set[Hashable] = set()
        self._kept_bytes = 0

    def plan(self, specs: Sequence[RunSpec], rows: Any = None, tags: Sequence[Mapping[str, str]] = ()) -> list[Run]:
        """In the grid's order, and each distinct run once. `rows` stand in for the file that the specs name."""
        users = defaultdict(list)
        for spec in specs:
            users[spec.data_key].append(spec)
        recipes = {key: self._recipe(group, rows) for key, group in users.items()}
        shown = factors.varying([spec.params for spec in specs])
        if "k" not in shown:  # every run's name has its k and its seed
            shown.insert(0, "k")
        if "seed" not in shown:
            shown.append("seed")
        runs: dict[str, Run] = {}
        for spec, more in zip(specs, tags or itertools.repeat({}), strict=False):
            recipe = recipes[spec.data_key]
            planned = Planned(_name(spec, shown), spec.params, identify(spec, recipe.fingerprint))
            runs.setdefault(planned.identity, Run(spec, recipe, planned)).planned.tags.update(more)
        return list(runs.values())

    def _recipe(self, group: Sequence[RunSpec], rows: Any) -> Recipe:
        """That of runs with one `data_key`, checked against each of them."""
        key = group[0].data_key
        reader, split, preprocess, sizes = key
        largest_k = max(spec.k for spec in group)
        recipe = self._recipes.get(key)
        if recipe is None or recipe.largest_k < largest_k:
            recipe = Recipe.of(self._source(reader, split, rows), split, preprocess, sizes, largest_k)
        # A user's split is cut here alone.
        keep = recipe.prepared is None and (self._kept_bytes < KEPT_BYTES or type(split) is not Split)
        # Another seed of a split that has passed is checked when its runs start.
        kind = reader, preprocess, recipe.train_rows, recipe.largest_k
        if keep or recipe.prepared or kind not in self._checked:
            self._checked.add(kind)
            data = recipe.dataset()
            if keep:
                recipe = recipe.keeping(data)
                self._kept_bytes += data.nbytes
            self._recipes[key] = recipe
            for spec in group:
                _check(spec, data)
        recipe.source.require_unchanged()
        return recipe

    def _source(self, reader: Reader, split: Split, rows: Any) -> Source:
        key = reader, split.subset
        if key not in self._sources and isinstance(reader, File) and not split.subset:
            source = reader.read() if rows is None else reader.take(rows)
            # No worker needs the rows' names, and no store may get them.
            self._sources[key] = replace(source, row_names=(), empty_row_names=())
        elif key not in self._sources:
            self._sources[key] = read(reader, split.subset)
        source = self._sources[key]
        if isinstance(reader, Spectrum):  # its rows depend on which of them train
            return reader.read(train=split.cut(source)[0])
        if isinstance(reader, File) and reader.missing == "median":
            return with_training_medians(source, split.cut(source)[0])
        return source


def plan(specs: Sequence[RunSpec]) -> list[Run]:
    """Plan one grid on its own."""
    return Planner().plan(specs)


def _name(spec: RunSpec, shown: list[str]) -> str:
    """What tells it from the sweep's other runs, and then whatever else tells it from the default run."""
    params = spec.params | {"experiment": spec.preset or ""}
    keys = dict.fromkeys([*shown, *spec.typed, "experiment"])
    if "dataset.path" in keys.keys() - shown:
        params["dataset"] = Path(params.pop("dataset.path")).name
    return factors.label(params, keys)


def notes(runs: Sequence[Run]) -> list[str]:
    """How the data was understood, and what was chosen for it."""
    prepared = [run for run in runs if run.recipe.prepared]
    lines = list(dict.fromkeys(note for run in prepared for note in run.data.notes + run.data.warnings))
    rates = []
    for run in prepared:
        optimizer = run.spec.optimizer
        if optimizer.chooses_its_rate:
            rates.append(optimizer.on_users_numbers(optimizer.first_rate(run.spec, run.data), run.data))
    if listed := abridged(list(dict.fromkeys(f"{rate:.3g}" for rate in rates))):
        lines.append(f"SGD's rate, chosen for the data: {listed}. optimizer.lr sets another.")
    return lines


def _check(spec: RunSpec, data: Dataset) -> None:
    data.require_rank(spec.k)
    if spec.downstream:
        _check_downstream(data)
    rate = spec.optimizer.first_rate(spec, data)
    if spec.is_stock:
        rehearse(spec, rate, spec.batches(len(data.train)))
    if isinstance(spec.schedule, Cosine) and spec.schedule.min_lr > rate:
        raise LaeError(
            f"optimizer.lr={rate:g} is below schedule.min_lr={spec.schedule.min_lr}, so the rate would rise: "
            "lower schedule.min_lr"
        )


@functools.lru_cache(maxsize=1)
def _check_downstream(data: Dataset) -> None:
    if not len(data.test):
        raise LaeError("downstream=true scores a classifier on the test rows, and this split leaves none")
    classes = 0 if data.train.labels is None else len(np.unique(data.train.labels))
    most = min(1000, len(data.train) // 2)
    if not 2 <= classes <= most:
        raise LaeError(f"downstream=true needs labels of 2 to {most:,} classes, and the training rows have {classes}")
    size = 16 * (len(data.train) + len(data.test)) * data.train.features
    require_memory(size, "the classifier on the raw features", "set downstream=false or split.train_rows")
