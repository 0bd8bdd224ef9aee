"""From specs to runs with their data and identity. Whatever cannot work is refused here, before anything starts."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from lae.config import factors
from lae.config.spec import RunSpec
from lae.data import dataset
from lae.data.dataset import Dataset, require_memory
from lae.errors import LaeError
from lae.sweep.identity import identify
from lae.tracking.plan import Planned


@dataclass(frozen=True, eq=False)
class Run:
    spec: RunSpec
    data: Dataset
    planned: Planned


def plan(specs: Sequence[RunSpec]) -> list[Run]:
    """In the grid's order, and each distinct run once."""
    read, datasets = functools.cache(dataset.read), {}
    for key in dict.fromkeys(spec.data_key for spec in specs):
        (reader, split, preprocess), largest_k = key, max(spec.k for spec in specs if spec.data_key == key)
        datasets[key] = dataset.prepare(read(reader, split.subset), split, preprocess, largest_k)

    shown = factors.varying([spec.params for spec in specs])
    shown = list(dict.fromkeys([*(() if "k" in shown else ["k"]), *shown, "seed"]))
    runs: dict[str, Run] = {}
    for spec in specs:
        data = datasets[spec.data_key]
        _check(spec, data)
        planned = Planned(factors.label(spec.params, shown), spec.params, identify(spec, data.fingerprint))
        runs.setdefault(planned.identity, Run(spec, data, planned))
    return list(runs.values())


def _check(spec: RunSpec, data: Dataset) -> None:
    if spec.k > data.pca.rank:
        shape = f"{len(data.train):,} rows of {data.train.features:,} features"
        raise LaeError(
            f"k={spec.k}: the training data ({shape}) has rank {data.pca.rank}, so k is 1 to {data.pca.rank}"
        )
    if spec.downstream:
        _check_downstream(data)


@functools.lru_cache(maxsize=1)
def _check_downstream(data: Dataset) -> None:
    classes = 0 if data.train.labels is None else len(np.unique(data.train.labels))
    most = min(1000, len(data.train) // 2)
    if not 2 <= classes <= most:
        raise LaeError(f"downstream=true needs labels of 2 to {most:,} classes, and the training rows have {classes}")
    size = 16 * (len(data.train) + len(data.test)) * data.train.features
    require_memory(size, "the classifier on the raw features", "set downstream=false or split.train_rows")


def require_devices(specs: Sequence[RunSpec]) -> None:
    for device in sorted({spec.device for spec in specs} - {"cpu"}):
        import torch

        if (torch.device(device).index or 0) >= torch.cuda.device_count():
            raise LaeError(f"device={device}: PyTorch finds {torch.cuda.device_count()} GPUs here, so use device=cpu")
