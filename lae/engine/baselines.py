"""What a run is compared with, computed once for each dataset: PCA as a model, and a classifier's accuracy."""

import warnings
from collections.abc import Callable
from functools import wraps
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
lazy from sklearn.linear_model import LogisticRegression

from lae.data.dataset import Dataset
from lae.engine.codec import Codec
from lae.engine.models import pca_model

CALIBRATION_ROWS = 20_000  # held-out rows whose scores are kept, to set thresholds by
MOST_CACHED = 8  # values of k


def _per_dataset[Result](function: Callable[[Dataset, Any], Result]) -> Callable[[Dataset, Any], Result]:
    """Cache a function of a dataset and k, without keeping the dataset in memory."""
    cache = WeakKeyDictionary[Dataset, dict[Any, Result]]()

    @wraps(function)
    def cached(data: Dataset, k: Any) -> Result:
        results = cache.setdefault(data, {})
        if k not in results:
            if len(results) >= MOST_CACHED:
                results.clear()
            results[k] = function(data, k)
        return results[k]

    return cached


@_per_dataset
def pca_codec(data: Dataset, k: int) -> Codec:
    """PCA with k components."""
    model = pca_model(data.pca.axes[:, :k], data.mean)
    return Codec(model, np.zeros(k), np.diag(data.pca.eigenvalues[:k]))


@_per_dataset
def pca_scores(data: Dataset, k: int) -> np.ndarray:
    """`held_out_scores` of PCA."""
    return held_out_scores(pca_codec(data, k), data)


def held_out_scores(codec: Codec, data: Dataset) -> np.ndarray:
    """The two anomaly scores of the test rows, (n, 2)."""
    blocks = data.test.sample(CALIBRATION_ROWS).row_blocks()
    return np.concatenate([np.empty((0, 2)), *map(codec.scores, blocks)])


def accuracy(data: Dataset, encode: Callable[[np.ndarray], np.ndarray]) -> float:
    """Of the study's classifier, fitted on the training rows' codes and scored on the test rows'."""
    train, test = (np.concatenate([encode(block) for block in rows.row_blocks()]) for rows in (data.train, data.test))
    with warnings.catch_warnings(action="ignore"):  # the protocol fixes the iterations, converged or not
        classifier = LogisticRegression(max_iter=1000).fit(train, data.train.labels)
    return float(classifier.score(test, data.test.labels))


@_per_dataset
def baseline_accuracy(data: Dataset, k: int | None) -> float:
    """On PCA's codes, or with no k on the features themselves."""
    return accuracy(data, (lambda rows: rows) if k is None else pca_codec(data, k).encode)
