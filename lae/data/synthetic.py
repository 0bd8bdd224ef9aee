"""Made-up data: points in the plane, and Gaussian rows with eigenvalues of one's choice."""

from dataclasses import dataclass
from typing import Annotated, Literal

import numpy as np
from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveInt

from lae.data.source import Source
from lae.errors import LaeError
from lae.memory import require_memory


@dataclass(frozen=True)
class Plane:
    """x uniform on (−1, 1), and y = 2x or x² plus normal noise. The first three quarters train."""

    shape: Literal["line", "parabola"]
    rows: PositiveInt
    noise: NonNegativeFloat
    seed: NonNegativeInt

    def read(self) -> Source:
        rng = np.random.default_rng(self.seed)
        x = rng.uniform(-1, 1, self.rows)
        y = (2 * x if self.shape == "line" else x**2) + rng.normal(0, self.noise, self.rows)
        return Source(np.column_stack([x, y]), names=("x", "y"), official_train_rows=self.rows * 3 // 4)


@dataclass(frozen=True)
class Spectrum:
    """Gaussian rows on random axes. The training rows have exactly the eigenvalues asked for, and a mean of 0."""

    features: Annotated[int, Field(ge=1, le=16_384)]
    rows: PositiveInt
    leading: PositiveInt
    gap: Annotated[float, Field(ge=0, lt=1)]
    eigenvalues: Annotated[tuple[NonNegativeFloat, ...], Field(min_length=1, max_length=16_384)] | None
    seed: NonNegativeInt

    def __post_init__(self) -> None:
        if self.eigenvalues is None and self.leading > self.features:
            raise ValueError(f"leading={self.leading} is more than features={self.features}")

    @property
    def variances(self) -> np.ndarray:
        """The eigenvalues, descending."""
        if self.eigenvalues is not None:
            return np.sort(self.eigenvalues)[::-1]
        leading = np.linspace(1, 2, self.leading)[::-1]
        others = np.linspace(1, 1 / 5, self.features - self.leading) * (1 - self.gap)
        return np.concatenate([leading, others])

    def read(self, train: np.ndarray | None = None) -> Source:
        """Draw the rows. Those at the positions `train` are made exact, and the others stay a plain sample."""
        d = len(self.variances)
        require_memory(8 * (4 * self.rows + 3 * d) * d, f"{self.rows:,} rows of {d:,} features", "lower dataset.rows")
        rng = np.random.default_rng(self.seed)
        axes, _ = np.linalg.qr(rng.normal(size=(d, d)))
        scores = rng.normal(size=(self.rows, d))
        if train is not None:
            if len(train) <= d:
                raise LaeError(f"{d:,} exact eigenvalues take over {d:,} training rows, and there are {len(train):,}")
            # The nearest scores that are uncorrelated and of variance 1.
            left, _, right = np.linalg.svd(scores[train] - scores[train].mean(axis=0), full_matrices=False)
            scores[train] = left @ right * np.sqrt(len(train))
        made_from = repr((self.variances.tolist(), self.seed))
        return Source(scores * np.sqrt(self.variances) @ axes.T, made_from=made_from)
