"""Which runs train together, and on how many workers."""

import math
from collections import defaultdict
from collections.abc import Hashable, Iterable

from lae.checkpoint import Progress
from lae.config import options as o
from lae.data.source import IN_MEMORY_BYTES
from lae.memory import available_memory, require_memory
from lae.runner.plan import Run

Pack = list[tuple[Run, Progress]]
WIDEST_STACK = 256  # rows of weights; wider products are no faster, and fall out of the processor's cache
WORKER_BYTES = 300_000_000  # PyTorch's own
MULTIPLICATIONS_PER_THREAD = 1_500_000


def width(run: Run) -> int:
    """How many rows of weights, each as long as a row of data, the model has."""
    architecture = run.spec.architecture
    if isinstance(architecture, o.Mlp):
        return 2 * architecture.widths[0]
    return run.spec.k * (1 if isinstance(architecture, o.Linear) and architecture.tied else 2)


def epoch_cost(run: Run) -> float:
    """Roughly the multiplications, with an allowance for each step's overhead. Only the ratios matter."""
    spec, n, d = run.spec, run.recipe.train_rows, run.recipe.features
    if spec.batch_size is not None:
        steps, rows = math.ceil(n / spec.batch_size), min(n, spec.batch_size)
    else:
        steps = spec.optimizer.iterations if isinstance(spec.optimizer, o.Lbfgs) else 1
        rows = min(n, d) if isinstance(spec.architecture, o.Linear) else n
    step = 2 * width(run) * rows * d + 2 * spec.k**2 * (d + rows) + 4e6
    return steps * step * (1 if spec.closed_form else 3) + 12 * spec.k * d * min(n, d) + 1e8


def cost(pack: Pack) -> float:
    return sum(epoch_cost(run) * max(run.spec.epochs - progress.epoch, 1) for run, progress in pack)


def groups(runs: Iterable[tuple[Run, Progress]]) -> list[Pack]:
    """Runs that can share the products with their batches."""
    grouped: dict[Hashable, Pack] = defaultdict(list)
    for run, progress in runs:
        spec = run.spec
        batches = run.recipe, spec.batch_size, spec.shuffle_seed, max(progress.epoch, 0), spec.dtype, spec.device
        grouped[batches if spec.closed_form else run].append((run, progress))
    return list(grouped.values())


def pack(runs: Pack, workers: int) -> list[Pack]:
    """Cut each group into packs of even cost, enough to busy every worker. The costliest packs come first."""
    packs, total = [], cost(runs)
    for group in groups(runs):
        rows = sum(min(width(run), WIDEST_STACK) for run, _ in group)
        count = max(math.ceil(rows / WIDEST_STACK), math.ceil(workers * cost(group) / total - 0.25))
        bins: list[Pack] = [[] for _ in range(min(count, len(group)))]
        loads = [0.0] * len(bins)
        for member in sorted(group, key=lambda member: -cost([member])):
            lightest = loads.index(min(loads))
            bins[lightest].append(member)
            loads[lightest] += cost([member])
        packs += bins
    return sorted(packs, key=lambda pack: -cost(pack))


def _bytes_needed(pack: Pack) -> float:
    run = max((run for run, _ in pack), key=width)
    spec, n, d = run.spec, run.recipe.train_rows, run.recipe.features
    copies = 16 + (6 * spec.optimizer.history if isinstance(spec.optimizer, o.Lbfgs) else 0)  # with checkpoints
    weights = sum(width(run) for run, _ in pack) * d * copies * (4 if spec.dtype == "float32" else 8)
    full_batch = n if spec.is_custom else 0  # ours goes through the rows in pieces
    batch = 16 * d * min(spec.batch_size or full_batch, n)
    rows = min(2 * IN_MEMORY_BYTES, 8 * run.recipe.source.values.size)
    covariances = 32 * d * d if d <= n else 0
    return WORKER_BYTES + weights + batch + rows + covariances


def workers_that_fit(packs: list[Pack]) -> int:
    largest = max(packs, key=_bytes_needed)
    needed = _bytes_needed(largest)
    require_memory(needed, f"training {largest[0][0].planned.name}", "lower k, batch_size or the model's widths")
    return max(1, int(available_memory() // needed))


def useful_threads(packs: list[Pack], spare_cores: int) -> int:
    """For each worker. Below a few million multiplications a thread, waking it costs more than it gives."""
    run = packs[0][0][0]
    rows = min(run.spec.batch_size or run.recipe.features, run.recipe.train_rows)
    product = sum(width(run) for run, _ in packs[0]) * rows * run.recipe.features
    return max(1, min(spare_cores, product // MULTIPLICATIONS_PER_THREAD))
