"""The three ways to take an epoch's steps: a run alone, a stack of runs, or a bundle of them."""

import itertools
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import Any, cast

import numpy as np
import torch
from torch import Tensor
from torch.nn.utils import parameters_to_vector

from lae import metrics
from lae.config import options as o
from lae.config import sharing
from lae.engine.batches import shuffled
from lae.engine.bundle import Bundle, Replayed
from lae.engine.learner import Learner
from lae.engine.preconditioner import Variables
from lae.engine.randomness import seed_all
from lae.engine.rehearsal import trains_alike_in_a_bundle
from lae.engine.row_space import RowSpaceLbfgs
from lae.engine.stack import Stack
from lae.engine.stock import Stock
from lae.engine.updates import FirstOrder, Gradient, Lbfgs, OneByOne


class Team:
    """Runs that are at the same epoch. Once it is closed, each of them holds all its own state."""

    def __init__(self, learners: list[Learner]) -> None:
        self.learners = learners
        self.lead = learners[0]

    def train_epoch(self, rates: list[float]) -> bool:
        """At a rate for each of the `learners`. Returns whether the optimizer has converged."""
        raise NotImplementedError

    def close(self) -> None:
        pass


def teams(learners: list[Learner]) -> Iterator[Team]:
    """Each run is in one."""
    rows = learners[0].tensors.data.train
    for kind, places in sharing.deal([learner.spec for learner in learners], len(rows), rows.features):
        members = [learners[place] for place in places]
        if kind == "stack":
            yield Stacked(members)
        elif kind == "bundle" and _can_be_bundled(members):
            yield Bundled(members)
        else:
            yield from (Alone([member]) for member in members)


def _can_be_bundled(learners: list[Learner]) -> bool:
    """What their specs cannot tell."""
    lead = learners[0]
    return lead.tensors.held("train") is not None and (not lead.spec.is_custom or trains_alike_in_a_bundle(learners))


class Alone(Team):
    """By autograd, with any model, objective and optimizer."""

    @torch.no_grad()
    def train_epoch(self, rates: list[float]) -> bool:
        run = self.lead
        spec = run.spec
        epoch = run.epoch + 1
        run.model.train()
        [seed] = np.random.SeedSequence([spec.shuffle_seed, epoch, 1]).generate_state(1)
        seed_all(int(seed), spec.device)  # for dropout and the like

        if isinstance(run.optimizer, Lbfgs | RowSpaceLbfgs):
            return self._minimise(run.optimizer)
        if spec.batch_size is None:
            self._step(run.full_gradient, rates[0])
            return False
        for x in run.tensors.minibatches(spec.batch_size, spec.shuffle_seed, epoch):
            self._step(partial(run.gradient, [(1.0, x)]), rates[0])
        return False

    def _minimise(self, optimizer: Lbfgs | RowSpaceLbfgs) -> bool:
        run = self.lead
        error = run.history()[metrics.TRAIN_ERROR][-1] / run.tensors.data.unit**2
        if isinstance(optimizer, RowSpaceLbfgs):
            return optimizer.minimise(error)
        changed = None
        if run.snapshot.has_subspace and not isinstance(run.spec.objective, o.Custom):
            changed = Variables(run.model, run.tensors.whole("train", quadratic=True), error)
        return optimizer.minimise(run.full_gradient, changed)

    def _step(self, gradient: Callable[[], Gradient], rate: float) -> None:
        optimizer = self.lead.optimizer
        if isinstance(optimizer, Stock):
            optimizer.step(gradient)
        else:
            cast(FirstOrder, optimizer).step(gradient().tensors, rate)


class Stacked(Team):
    """By the closed form, on batches that they share."""

    def __init__(self, learners: list[Learner]) -> None:
        super().__init__(learners)
        eigenvalues = self.lead.tensors.data.pca.eigenvalues
        specs = [learner.spec for learner in learners]
        forms = [cast(o.Formed, spec.objective).form(float(eigenvalues[spec.k - 1])) for spec in specs]
        self._stack = Stack([learner.model for learner in learners], forms)
        self._optimizers = [cast(FirstOrder, learner.optimizer) for learner in learners]

    @torch.no_grad()
    def train_epoch(self, rates: list[float]) -> bool:
        for x in self._batches():
            for optimizer, gradient, rate in zip(self._optimizers, self._stack.gradients(x), rates, strict=True):
                optimizer.step(gradient, rate)
        return False

    def _batches(self) -> Iterable[Tensor]:
        spec = self.lead.spec
        if spec.batch_size is None:
            return [self.lead.tensors.stand_ins]
        return self.lead.tensors.minibatches(spec.batch_size, spec.shuffle_seed, self.lead.epoch + 1)


class Bundled(Team):
    """By one pass of autograd. Like the weights, the optimizers' running means are tensors with a row for each run."""

    def __init__(self, learners: list[Learner]) -> None:
        # Neighbours with the same settings share a call of the optimizer.
        super().__init__(sorted(learners, key=lambda learner: repr((learner.spec.optimizer, learner.spec.schedule))))
        lead = self.lead
        self._bundle = Bundle([learner.parameters for learner in self.learners], lead.copy_of_model(), lead.loss)
        self._rows = cast(Tensor, lead.tensors.held("train"))
        # A user's code may copy to or from the host, which no graph can hold.
        can_replay = self._rows.is_cuda and not lead.spec.is_custom
        self._gradients = Replayed(self._gradients_on) if can_replay else self._gradients_on
        self._steps = float(_states(lead)[0]["steps"])
        self._means = {
            kind: torch.stack([parameters_to_vector(_running(learner, kind)) for learner in self.learners])
            for kind in ("means", "squares")
            if _running(lead, kind)
        }

    @torch.no_grad()
    def train_epoch(self, rates: list[float]) -> bool:
        optimizers = list(self._optimizers(rates))
        for which in self._orders().split(self.lead.spec.batch_size or len(self._rows), dim=1):
            gradients = self._gradients(which)
            for span, optimizer, rate in optimizers:
                optimizer.step([gradients[span]], rate)
            self._steps += 1
        return False

    def _gradients_on(self, which: Tensor) -> Tensor:
        return self._bundle.gradients(self._rows.index_select(0, which.flatten()).unflatten(0, which.shape))

    def _orders(self) -> Tensor:
        """(runs, rows), the order in which each run sees the rows in this epoch."""
        count = len(self._rows)
        if self.lead.spec.batch_size is None:
            return torch.arange(count, device=self._rows.device).expand(len(self.learners), count)
        seeds = [learner.spec.shuffle_seed for learner in self.learners]
        orders = {seed: shuffled(count, seed, self.lead.epoch + 1) for seed in set(seeds)}
        return torch.from_numpy(np.stack([orders[seed] for seed in seeds])).to(self._rows.device)

    def _optimizers(self, rates: list[float]) -> Iterator[tuple[slice, FirstOrder, float]]:
        """One for each span of runs that have the same settings and rate."""
        settings: Any = zip((learner.spec.optimizer for learner in self.learners), rates, strict=True)
        start = 0
        for (options, rate), same in itertools.groupby(settings):
            span = slice(start, start + len(list(same)))
            state: dict[str, Any] = {"steps": self._rows.new_full((), self._steps, dtype=torch.float32), "squares": []}
            state |= {kind: [rows[span]] for kind, rows in self._means.items()}
            yield span, FirstOrder(options, [self._bundle.weights[span]], state), rate
            start = span.stop

    def close(self) -> None:
        for place, learner in enumerate(self.learners):
            for state in _states(learner):
                state["steps"].fill_(self._steps)
            for kind, rows in self._means.items():
                tensors = _running(learner, kind)
                for tensor, values in zip(tensors, rows[place].split([*map(Tensor.numel, tensors)]), strict=True):
                    tensor.copy_(values.view_as(tensor))


def _states(learner: Learner) -> list[dict[str, Any]]:
    optimizer = learner.optimizer
    return optimizer.state if isinstance(optimizer, OneByOne) else [optimizer.state]


def _running(learner: Learner, kind: str) -> list[Tensor]:
    """The optimizer's "means" or "squares", in the order of the parameters."""
    return [tensor for state in _states(learner) for tensor in state[kind]]
