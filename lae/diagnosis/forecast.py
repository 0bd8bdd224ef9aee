"""Rough forecasts of a linear model's largest angle θ, to tell noise from slowness and to size a remedy.

Near the optimum, the k-th direction leans towards each later axis j. With a step of size s, that lean shrinks by
s(λₖ − λⱼ) at each step, or by at most half as much for untied weights, while each batch's noise adds to it.
"""

import numpy as np

from lae.diagnosis.evidence import Evidence

ADAMS_MEMORY = 1000  # steps, for its mean square gradient
LARGEST_STABLE = 4  # step, times the first eigenvalue


def step_sizes(run: Evidence, rates: np.ndarray) -> np.ndarray:
    """s in each epoch, if the run trained at these rates. Only SGD's is exact."""
    if run.optimizer == "sgd":
        return 2 * rates / run.features / (1 - run.number("optimizer.momentum"))
    eigenvalues = run.eigenvalues / run.eigenvalues[0]  # so that no square overflows
    # Adam divides by the gradient's size. That comes from a batch's noise, and from what it remembers of the start.
    from_noise = eigenvalues[: run.k].mean() * eigenvalues[run.k :].sum() / run.features / (run.batch_size or np.inf)
    steps = np.arange(1, len(rates) + 1) * run.steps_per_epoch
    first_steps = np.minimum(steps, 1 / np.sqrt(run.features) / rates.max())  # which it takes to move a weight
    remembered = np.exp((first_steps - steps) / ADAMS_MEMORY) * np.expm1(-first_steps / ADAMS_MEMORY)
    from_start = (eigenvalues**2).sum() / run.features * remembered / np.expm1(-steps / ADAMS_MEMORY)
    sizes = rates / np.maximum(np.sqrt(from_noise + from_start), rates / LARGEST_STABLE + np.finfo(float).tiny)
    return sizes / run.eigenvalues[0]


def fall(run: Evidence, rates: np.ndarray) -> float:
    """By how much ln tan θ would fall over epochs at these rates, were there no noise."""
    pull = run.eigenvalues[run.k - 1] - run.eigenvalues[run.k]
    if not run.is_tied:
        # A decoder whose squared length is m has an encoder of 1 / m, and the longer of the two turns slowly.
        length = (run.diagnostics["decoder"] ** 2).sum() / run.k
        imbalance = max(length if run.optimizer == "sgd" else np.sqrt(length), 1)
        pull /= imbalance + 1 / imbalance
    return float(step_sizes(run, rates).sum() * run.steps_per_epoch * pull)


def noise_angle(run: Evidence, rates: np.ndarray) -> float:
    """The angle in degrees at which the batches' noise would hold θ, at the last of these rates."""
    if run.batch_size is None:
        return 0.0
    last = run.eigenvalues[run.k - 1]
    later = run.eigenvalues[run.k :]
    variances = step_sizes(run, rates)[-1] * last * (later / (last - later)) / (2 * run.batch_size)
    return float(np.degrees(np.arctan(np.sqrt(variances.sum()))))
