"""Points in the plane, on which one can see what an autoencoder does."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
from pydantic import NonNegativeFloat, NonNegativeInt, PositiveInt

from lae.data.source import Source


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
