"""Which runs train together, and on how many workers."""

import math
from collections import defaultdict
from collections.abc import Hashable, Iterable
from typing import NamedTuple

from lae.checkpoint import Progress
from lae.data.source import IN_MEMORY_BYTES
from lae.memory import available_memory, require_memory
from lae.runner.plan import Run

WIDEST_STACK = 256  # rows of weights; wider products are no faster, and fall out of the processor's cache
WORKER_BYTES = 300_000_000  # PyTorch's own
MULTIPLICATIONS_PER_THREAD = 1_500_000
# What these cost beside their products, in multiplications.
STEP_OVERHEAD = 4e6
EPOCH_OVERHEAD = 1e8


class Member(NamedTuple):
    """A run, and where it stands."""

    run: Run
    progress: Progress


Pack = list[Member]  # runs that one worker trains together, on the same batches


def width(run: Run) -> int:
    """How many rows of weights, each as long as a row of data, the model has."""
    return run.spec.architecture.weight_rows(run.spec.k)


def epoch_cost(run: Run) -> float:
    """Roughly the multiplications. Only the ratios matter."""
    spec = run.spec
    n, d = run.recipe.train_rows, run.recipe.features
    batches = spec.batches(n)
    rows = min(n, spec.batch_size or n)
    if spec.batch_size is None and spec.architecture.is_linear:  # it trains on the covariance
        rows = min(n, d)
    step = 2 * width(run) * rows * d + 2 * spec.k**2 * (d + rows) + STEP_OVERHEAD
    if not spec.closed_form:  # autograd
        step *= 3
    measuring = 12 * spec.k * d * min(n, d)
    return batches * spec.optimizer.steps_per_batch * step + measuring + EPOCH_OVERHEAD


def cost(pack: Pack) -> float:
    """Of the epochs that are left."""
    return sum(epoch_cost(run) * max(run.spec.epochs - progress.epoch, 1) for run, progress in pack)


def groups(members: Iterable[Member]) -> list[Pack]:
    """Runs that can share the products with their batches."""
    grouped: dict[Hashable, Pack] = defaultdict(list)
    for run, progress in members:
        spec = run.spec
        batches = run.recipe, spec.batch_size, spec.shuffle_seed, max(progress.epoch, 0), spec.dtype, spec.device
        grouped[batches if spec.closed_form else run].append(Member(run, progress))
    return list(grouped.values())


def pack(members: list[Member], workers: int) -> list[Pack]:
    """Cut each group into packs of even cost, enough to busy every worker. The costliest packs come first."""
    total = cost(members)
    packs = []
    for group in groups(members):
        rows = sum(min(width(member.run), WIDEST_STACK) for member in group)
        to_fit_the_cache = math.ceil(rows / WIDEST_STACK)
        to_busy_the_workers = math.ceil(workers * cost(group) / total - 0.25)
        packs += _share_out(group, min(max(to_fit_the_cache, to_busy_the_workers), len(group)))
    return sorted(packs, key=lambda pack: -cost(pack))


def _share_out(group: Pack, count: int) -> list[Pack]:
    """The costliest run first, each to the pack that is lightest so far."""
    packs: list[Pack] = [[] for _ in range(count)]
    loads = [0.0] * count
    for member in sorted(group, key=lambda member: -cost([member])):
        lightest = loads.index(min(loads))
        packs[lightest].append(member)
        loads[lightest] += cost([member])
    return packs


def _bytes_needed(pack: Pack) -> float:
    run = max((member.run for member in pack), key=width)
    spec = run.spec
    n, d = run.recipe.train_rows, run.recipe.features
    bytes_per_weight = spec.optimizer.copies_of_weights * (4 if spec.dtype == "float32" else 8)
    weights = sum(width(member.run) for member in pack) * d * bytes_per_weight
    full_batch = n if spec.is_custom else 0  # ours goes through the rows in pieces
    batch = 16 * d * min(spec.batch_size or full_batch, n)
    rows = min(2 * IN_MEMORY_BYTES, 8 * run.recipe.source.values.size)
    covariances = 32 * d * d if d <= n else 0
    return WORKER_BYTES + weights + batch + rows + covariances


def workers_that_fit(packs: list[Pack]) -> int:
    """In the memory that is free. It refuses a pack that would not fit alone."""
    largest = max(packs, key=_bytes_needed)
    needed = _bytes_needed(largest)
    require_memory(needed, f"training {largest[0].run.planned.name}", "lower k, batch_size or the model's widths")
    return max(1, int(available_memory() // needed))


def useful_threads(packs: list[Pack], spare_cores: int) -> int:
    """For each worker. Below a few million multiplications a thread, waking it costs more than it gives."""
    costliest = packs[0]
    run = costliest[0].run
    rows = min(run.spec.batch_size or run.recipe.features, run.recipe.train_rows)
    product = sum(width(member.run) for member in costliest) * rows * run.recipe.features
    return max(1, min(spare_cores, product // MULTIPLICATIONS_PER_THREAD))
