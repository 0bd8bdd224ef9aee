"""Which runs train together, and on how many workers."""

import math
from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator
from typing import NamedTuple

from lae.checkpoint import Progress
from lae.config import sharing
from lae.data.source import IN_MEMORY_BYTES
from lae.memory import available_memory, require_memory
from lae.runner.plan import Run

WIDEST_STACK = 256  # rows of weights; wider products are no faster, and fall out of the processor's cache
LARGEST_BUNDLE = 32  # runs, on a CPU
LARGEST_BUNDLE_ON_A_GPU = 256
HOST_BYTES_OF_A_BUNDLE = 2e9  # its checkpoints pass through the host's memory
WORKER_BYTES = 300_000_000  # PyTorch's own
COPIES_OF_WEIGHTS = 16  # in memory at most, with those for the gradient, the optimizer and checkpoints
COPIES_OF_A_STEP = 6  # that L-BFGS remembers
MULTIPLICATIONS_PER_THREAD = 1_500_000
# What these cost beside their products, in multiplications.
STEP_OVERHEAD = 4e6
EPOCH_OVERHEAD = 1e8


class Member(NamedTuple):
    """A run, and where it stands."""

    run: Run
    progress: Progress


Pack = list[Member]  # runs that one worker trains together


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


def _teams(members: Iterable[Member]) -> Iterator[tuple[str, Pack]]:
    """Runs that can share the work of a step, and in what way."""
    abreast: dict[Hashable, Pack] = defaultdict(list)
    for member in members:
        abreast[member.run.recipe, max(member.progress.epoch, 0)].append(member)
    for group in abreast.values():
        recipe = group[0].run.recipe
        for kind, places in sharing.deal([member.run.spec for member in group], recipe.train_rows, recipe.features):
            yield kind, [group[place] for place in places]


def groups(members: Iterable[Member]) -> list[Pack]:
    """Runs that can share the work of a step."""
    return [group for _, group in _teams(members)]


def pack(members: list[Member], workers: int, card_bytes: float = math.inf) -> list[Pack]:
    """Cut each group into packs of even cost, enough to busy every worker. The costliest packs come first.

    `card_bytes` is the memory of a GPU.
    """
    total = cost(members)
    packs = []
    for kind, group in _teams(members):
        if kind == "bundle":
            to_fit = math.ceil(len(group) / _largest_bundle(group[0].run, card_bytes))
        else:
            to_fit = math.ceil(sum(min(width(member.run), WIDEST_STACK) for member in group) / WIDEST_STACK)
        to_busy_the_workers = math.ceil(workers * cost(group) / total - 0.25)
        packs += _share_out(group, min(max(to_fit, to_busy_the_workers), len(group)))
    return sorted(packs, key=lambda pack: -cost(pack))


def _largest_bundle(run: Run, card_bytes: float) -> int:
    spec = run.spec
    if spec.device == "cpu" or spec.is_custom:  # whose size is unknown here
        return LARGEST_BUNDLE
    rows = min(spec.batch_size or math.inf, run.recipe.train_rows)
    on_the_card = _weight_bytes(run) + 64 * rows * (run.recipe.features + width(run)) + 8 * run.recipe.train_rows
    room = min(card_bytes / 2 / on_the_card, HOST_BYTES_OF_A_BUNDLE / _weight_bytes(run))
    return max(1, int(min(LARGEST_BUNDLE_ON_A_GPU, room)))


def _weight_bytes(run: Run) -> int:
    spec = run.spec
    n, d = run.recipe.train_rows, run.recipe.features
    history = spec.optimizer.remembered_steps * (n if spec.trains_in_row_space(n, d) else d)
    return width(run) * (COPIES_OF_WEIGHTS * d + COPIES_OF_A_STEP * history) * (4 if spec.dtype == "float32" else 8)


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
    weights = sum(_weight_bytes(member.run) for member in pack)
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
