"""Where a sweep's workers come from, and how many it gets."""

import itertools
from collections.abc import Callable, Sequence

from joblib import cpu_count
lazy import torch

from lae.config.spec import RunSpec, Settings
from lae.errors import LaeError
from lae.runner import packing, processes
from lae.runner.workers import InlineWorker, ProcessWorker, Worker
lazy from lae.runner.cluster import Cluster

UNSEEN_CARD_BYTES = 8e9  # what a cluster's GPU is taken to have


class Pool:
    """On a Dask cluster, in processes on this machine, or `inline`. `lanes` is how many packs can train at once."""

    def __init__(self, settings: Settings, inline: bool, note: Callable[[str], None]) -> None:
        self._compute = settings.compute
        self._inline = inline
        self._workers: list[Worker] = []
        self._cluster = None
        self._cards: list[int] = []
        self.card_bytes = UNSEEN_CARD_BYTES
        self.lanes = self._compute.workers or cpu_count()
        if settings.dry_run:
            return
        if self._compute.scheduler:
            self._cluster = Cluster(self._compute.scheduler, note)
            self.lanes = self._compute.workers or max(self._cluster.size(), 1)
        elif not inline:
            processes.warm_up()

    def take_on_devices(self, specs: Sequence[RunSpec]) -> None:
        """Refuse a GPU that this machine lacks, and plan a worker for each card. A cluster's workers have their own."""
        devices = {spec.device for spec in specs}
        gpus = set() if self._compute.scheduler else devices - {"cpu"}
        if not gpus:
            return
        count = torch.cuda.device_count()
        for device in sorted(gpus):
            if (torch.device(device).index or 0) >= count:
                raise LaeError(f"device={device}: PyTorch finds {count} GPUs here, so use device=cpu")
        self._cards = list(range(count)) if "cuda" in gpus else [torch.device(device).index for device in sorted(gpus)]
        self.card_bytes = min(torch.cuda.get_device_properties(card).total_memory for card in self._cards)
        if "cpu" not in devices:
            self.lanes = self._compute.workers or len(self._cards)

    def more_workers(self, packs: list[packing.Pack]) -> list[Worker]:
        """The workers to add for these packs."""
        new: list[Worker]
        if not packs:
            return []
        if self._cluster:
            new = [self._cluster] * (self.lanes - len(self._workers))
        else:
            count = min(self.lanes - len(self._workers), len(packs), packing.workers_that_fit(packs))
            if count <= 0:
                return []
            threads = packing.useful_threads(packs, self.lanes // (len(self._workers) + count))
            cards = itertools.islice(itertools.cycle(self._cards or [None]), len(self._workers), None)
            new = [InlineWorker() if self._inline else ProcessWorker(threads, next(cards)) for _ in range(count)]
        self._workers += new
        return new

    def close(self) -> None:
        """End every worker, whatever it is doing."""
        for worker in [self._cluster] if self._cluster else self._workers:
            worker.stop()
