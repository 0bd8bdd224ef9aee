"""The learning rate that a schedule starts from. SGD's is chosen for the data unless the user gives one."""

from lae.config import options as o
from lae.config.spec import RunSpec
from lae.data.dataset import Dataset

ASSUMED_WIDTH = 256  # of a user's model


def first_rate(spec: RunSpec, data: Dataset) -> float:
    """In the model's units."""
    optimizer = spec.optimizer
    if optimizer.lr is not None:
        return optimizer.lr
    assert isinstance(optimizer, o.Sgd)
    moment = _largest_moment(spec, data)
    if not isinstance(spec.architecture, o.Linear) or spec.architecture.bias:
        moment += 1  # a bias is the weight of a feature that is always 1
    d = data.train.features
    at_optimum = 8 * moment / d  # the mean squared error's largest second derivative there
    sharpest = max(at_optimum, _first_curvature(spec, moment, d))
    if not spec.is_linear:  # it can grow sharper on the way
        at_optimum = sharpest
    # With momentum β, steps are stable below 2(1 + β) / curvature, and a batch's noise carries 1 / (1 − β) as far.
    beta = optimizer.momentum
    return min(0.8 * (1 + beta) / sharpest, 4 * (1 - beta) / at_optimum)


def _first_curvature(spec: RunSpec, moment: float, d: int) -> float:
    """Roughly the largest second derivative that PyTorch's initial weights bring."""
    architecture, k = spec.architecture, spec.k
    if isinstance(architecture, o.Linear):
        decoder_norm_squared = 1 if architecture.tied else (d**0.5 + k**0.5) ** 2 / (3 * k)
        return 2 * moment * decoder_norm_squared / d
    # A hidden layer's outputs have a squared length of about width / (6 · inputs) times that of its inputs.
    width = max(architecture.widths) if isinstance(architecture, o.Mlp) else ASSUMED_WIDTH
    return 8 * (moment * (1 + width / (6 * d)) + width / (24 * k)) / d


def _largest_moment(spec: RunSpec, data: Dataset) -> float:
    """Roughly λ, the largest eigenvalue of XᵀX / n, over the run's batches."""
    moment = float(data.pca.eigenvalues[0] + data.mean @ data.mean)
    rows = len(data.train)
    if spec.batch_size is None or spec.batch_size >= rows:
        return moment
    smallest_batch = rows % spec.batch_size or spec.batch_size
    return moment + data.longest_row / smallest_batch


def on_users_numbers(rate: float, spec: RunSpec, data: Dataset) -> float:
    """The rate that moves the weights alike on the undivided rows. Only SGD's steps grow with the data's size."""
    return rate / data.unit**2 if isinstance(spec.optimizer, o.Sgd) else rate
