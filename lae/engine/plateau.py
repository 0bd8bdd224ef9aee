"""Watching a run's error for `schedule=plateau`."""

import math
from collections.abc import Iterable

from lae.config.schedules import Plateau

LEAST_PATIENCE = 5  # epochs


class Watch:
    """It follows from the `errors` so far, so a resumed run decides as an unbroken one does."""

    def __init__(self, options: Plateau, steps_per_epoch: int, errors: Iterable[float]) -> None:
        self._options = options
        self._patience = max(LEAST_PATIENCE, math.ceil(options.patience / steps_per_epoch))
        self._lowest = math.inf
        self._to_beat = math.inf  # the error at the last gain that counted, less the next gain
        self._waited = 0
        self._cuts = 0
        for error in errors:
            self.observe(error)

    def observe(self, error: float) -> bool:
        """Take an epoch's error, and tell whether it is the lowest yet."""
        self._waited += 1
        if error < self._to_beat:
            self._to_beat = error * (1 - self._options.gain)
            self._waited = 0
        elif self._waited == self._patience:
            self._cuts += 1
            self._waited = 0
        is_lowest = error < self._lowest
        self._lowest = min(error, self._lowest)
        return is_lowest

    @property
    def share_of_rate(self) -> float:
        return self._options.gamma ** min(self._cuts, self._options.cuts)

    @property
    def has_converged(self) -> bool:
        return self._cuts > self._options.cuts
