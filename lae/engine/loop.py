"""The training loop. It advances a pack for a few seconds and hands back all its state.

So a worker holds nothing that matters: checkpoints, live progress and retries all follow from calling it again.
"""

import math
import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import lru_cache, partial
from typing import cast

import numpy as np
import torch

from lae.checkpoint import Progress
from lae.config.spec import RunSpec
from lae.data.dataset import Dataset
from lae.engine.batches import Tensors
from lae.engine.learner import Learner, UnreadableStateError
from lae.engine.preconditioner import Variables
from lae.engine.randomness import seed_all
from lae.engine.stack import Stack
from lae.engine.stock import Stock
from lae.engine.updates import FirstOrder, Gradient, Lbfgs
from lae.errors import located

_tensors = lru_cache(maxsize=1)(Tensors)


def advance(
    data: Dataset, runs: Sequence[tuple[RunSpec, Progress]], seconds: float, until: float = math.inf
) -> list[Progress]:
    """Train whole epochs, until `seconds` have passed, the epoch `until` has, or a run ends. An error fails its run.

    Several runs must be `closed_form`, at one epoch, and alike in data, batches, dtype and device.
    """
    deadline = time.monotonic() + seconds
    spec, progress = runs[0]
    try:
        tensors = _tensors(data, spec.dtype, spec.device)
        learners = [Learner(*run, tensors) for run in runs]
        train(learners, deadline, until)
        return [learner.progress() for learner in learners]
    except Exception as error:
        if len(runs) > 1:  # apart, only the one at fault fails
            return [advance(data, [run], seconds / len(runs), until)[0] for run in runs]
        if isinstance(error, UnreadableStateError):
            return advance(data, [(spec, Progress())], seconds, until)
        return [replace(progress, status="failed", error=located(error))]


def train(learners: list[Learner], deadline: float = math.inf, until: float = math.inf) -> None:
    """Until one of them ends, they reach the epoch `until`, or one ends after the monotonic clock's `deadline`."""
    stack = Stack([learner.model for learner in learners]) if learners[0].spec.closed_form else None
    while learners[0].epoch < until and all(learner.status == "unfinished" for learner in learners):
        converged = _train_epoch(learners, stack)
        for learner in learners:
            learner.epoch += 1
            learner.record(converged)
        if time.monotonic() >= deadline:
            break


@torch.no_grad()
def _train_epoch(learners: list[Learner], stack: Stack | None) -> bool:
    """Returns whether the optimizer has converged."""
    lead = learners[0]
    spec = lead.spec
    epoch = lead.epoch + 1
    rates = [learner.begin_epoch() for learner in learners]
    if stack is None:
        lead.model.train()
        [seed] = np.random.SeedSequence([spec.shuffle_seed, epoch, 1]).generate_state(1)
        seed_all(int(seed), spec.device)  # for dropout and the like

    if isinstance(lead.optimizer, Lbfgs):
        is_ours = spec.architecture.is_linear and not spec.is_custom
        changed = Variables(lead.model, lead.tensors.data, lead.snapshot.errors["train"]) if is_ours else None
        return lead.optimizer.minimise(lead.full_gradient, changed)
    if spec.batch_size is None:
        _step(lead, lead.full_gradient)
        return False
    for x in lead.tensors.minibatches(spec.batch_size, spec.shuffle_seed, epoch):
        if stack is None:
            _step(lead, partial(lead.gradient, [(1.0, x)]))
            continue
        for learner, gradient, rate in zip(learners, stack.gradients(x), rates, strict=True):
            cast(FirstOrder, learner.optimizer).step(gradient, rate)
    return False


def _step(learner: Learner, gradient: Callable[[], Gradient]) -> None:
    if isinstance(learner.optimizer, Stock):
        learner.optimizer.step(gradient)
    else:
        cast(FirstOrder, learner.optimizer).step(gradient().tensors, learner.rate)
