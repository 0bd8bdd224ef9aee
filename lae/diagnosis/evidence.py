"""What a finished run left, read in one way for a run that has just ended and for a stored one."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from lae.checkpoint import DIAGNOSTICS, HISTORY, MODEL, Arrays
from lae.metrics import LARGEST_ANGLE, RATE, VALIDATION_ERROR


@dataclass(frozen=True)
class Evidence:
    """`read` gives the arrays in one of the run's files. Each file is read once, when it is first needed."""

    params: Mapping[str, str]
    metrics: Mapping[str, float]  # the last value of each
    read: Callable[[str], Arrays]

    @cached_property
    def history(self) -> Arrays:
        return self.read(HISTORY)

    @cached_property
    def diagnostics(self) -> Arrays:
        return self.read(DIAGNOSTICS)

    @property
    def has_subspace(self) -> bool:
        return LARGEST_ANGLE in self.metrics

    @property
    def k(self) -> int:
        return int(self.params["k"])

    @property
    def epochs(self) -> int:
        """How many it trained for."""
        return len(self.history[RATE]) - 1

    @property
    def rates(self) -> np.ndarray:
        """The learning rate in each epoch from 1. SGD's is on the user's numbers."""
        return self.history[RATE][1:]

    @property
    def has_trained(self) -> bool:
        """Not with no epochs, nor under a user's schedule that kept the rate at 0."""
        return bool(self.rates.sum() > 0)

    @property
    def last_share_of_rate(self) -> float:
        """The last epoch's rate, as a share of the highest."""
        return self.rates[-1] / self.rates.max() if self.has_trained else 1.0

    @property
    def has_stopped_itself(self) -> bool:
        return self.epochs < int(self.params["epochs"])

    @property
    def keeps_its_best(self) -> bool:
        """Whether it ends with the weights of its lowest validation error."""
        return "schedule.patience" in self.params and VALIDATION_ERROR in self.metrics

    @property
    def optimizer(self) -> str:
        """adam, sgd, lbfgs or stock. It goes by the settings, since a user's YAML file may give an option any name."""
        if self.is_users("optimizer"):
            return "stock"
        if "optimizer.iterations" in self.params:
            return "lbfgs"
        return "adam" if "optimizer.betas" in self.params else "sgd"

    @property
    def is_tied(self) -> bool:
        return self.params.get("architecture.tied") == "true"

    @property
    def is_standardised(self) -> bool:
        return self.params["preprocess.standardize"] == "true"

    def is_users(self, group: str) -> bool:
        """Whether the group's option is the user's own code."""
        return not self.params.get(f"{group}._target_", "lae.").startswith("lae.")

    def number(self, param: str) -> float:
        """A setting's value, or 0 if the run has no such setting."""
        return float(self.params.get(param, "0").replace("null", "0"))

    @cached_property
    def eigenvalues(self) -> np.ndarray:
        """Descending and in the data's units, with a 0 after the last one."""
        return np.append(self.diagnostics["eigenvalues"], 0)

    def gap(self, k: int) -> float:
        """The fall from the k-th eigenvalue to the next, as a share of the k-th."""
        return 1 - self.eigenvalues[k] / self.eigenvalues[k - 1]

    @cached_property
    def features(self) -> int:
        return len(self.diagnostics["decoder"] if self.has_subspace else self.read(MODEL)["pca/axes"])

    @cached_property
    def _row_counts(self) -> range:
        """The numbers of training rows that it can have had. Only a run that did not store it has several."""
        params = self.params
        if "train_rows" in self.diagnostics:
            count = int(self.diagnostics["train_rows"])
        elif params.get("split.train_rows", "null") != "null":
            count = int(params["split.train_rows"])
        elif "dataset.folder" in params:
            images = 10_000 if params.get("split.subset") == "true" else 70_000
            held_out = math.ceil(self.number("split.test_fraction") * images) or 10_000  # the official test set
            count = images - held_out
        elif params.get("split.method") == "official" and "dataset.rows" in params:
            count = int(params["dataset.rows"]) * 3 // 4
        else:
            return self._row_counts_by_test_rows()
        return range(count, count + 1)

    def _row_counts_by_test_rows(self) -> range:
        tested = len(self.read(MODEL)["pca/held_out_scores"])
        is_known = self.params.get("split.method") in ("random", "stratified") and tested < 20_000  # no more are kept
        if not is_known:
            return range(4 * tested, 2**62)
        fraction = self.number("split.test_fraction")
        return range(int((tested - 1) / fraction) + 1 - tested, int(tested / fraction) + 1 - tested)

    @property
    def batch_size(self) -> int | None:
        """None if every step took all the rows."""
        size = self.params["batch_size"]
        return None if size == "null" or int(size) >= self._row_counts[-1] else int(size)

    @property
    def steps_per_epoch(self) -> int:
        """The optimizer's steps, or the iterations of L-BFGS. See `steps_are_certain`."""
        if self.batch_size is None:
            return int(self.params.get("optimizer.iterations", 1))
        return math.ceil(self._row_counts[0] / self.batch_size)

    @property
    def steps_are_certain(self) -> bool:
        """If not, `steps_per_epoch` is only the least that it can be."""
        return self.batch_size is None or math.ceil(self._row_counts[-1] / self.batch_size) == self.steps_per_epoch

    def second_half(self, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """A curve's values in the third and in the last quarter of training.

        Training is counted in summed learning rates. In epochs, a falling schedule would flatten any curve.
        """
        progress = np.cumsum([0, *self.rates]) / self.rates.sum()
        half, three_quarters = np.searchsorted(progress, [0.5, 0.75], "right")
        return values[half - 1 : three_quarters], values[three_quarters:]
