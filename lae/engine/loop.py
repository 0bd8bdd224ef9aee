"""The training loop. It advances a pack for a few seconds and hands back all its state.

So a worker holds nothing that matters: checkpoints, live progress and retries all follow from calling it again.
"""

import contextlib
import math
import time
from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache

from lae.checkpoint import Progress
from lae.config.spec import RunSpec
from lae.data.dataset import Dataset
from lae.engine.batches import Tensors
from lae.engine.learner import Learner, UnreadableStateError
from lae.engine.teams import teams
from lae.errors import located

_tensors = lru_cache(maxsize=1)(Tensors)


def advance(
    data: Dataset, runs: Sequence[tuple[RunSpec, Progress]], seconds: float, until: float = math.inf
) -> list[Progress]:
    """Train whole epochs, until `seconds` have passed, the epoch `until` has, or all end. An error fails its run.

    The runs must be at one epoch, and alike in dtype and device.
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
    """Until all have ended, they reach the epoch `until`, or an epoch ends after the monotonic clock's `deadline`."""
    while going := [learner for learner in learners if learner.status == "unfinished" and learner.epoch < until]:
        with contextlib.ExitStack() as disbanding:
            formed = [disbanding.enter_context(contextlib.closing(team)) for team in teams(going)]
            while going[0].epoch < until and all(learner.status == "unfinished" for learner in going):
                for team in formed:
                    converged = team.train_epoch([learner.begin_epoch() for learner in team.learners])
                    for learner in team.learners:
                        learner.epoch += 1
                        learner.record(converged)
                if time.monotonic() >= deadline:
                    return
