"""The global random generators of PyTorch, NumPy and Python. A user's code may draw from any of them."""

import random
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch


def seed_all(seed: int, device: str = "cpu") -> None:
    """Seed all three, and the GPUs' generators too if `device` is one."""
    if device == "cpu":
        torch.default_generator.manual_seed(seed)
    else:
        torch.manual_seed(seed)
    np.random.seed(seed % 2**32)  # noqa: NPY002
    random.seed(seed)


@contextmanager
def seeded(seed: int) -> Iterator[None]:
    """Seed all three for a block, and then give the caller its own random numbers back."""
    of_numpy = np.random.get_state()  # noqa: NPY002
    of_python = random.getstate()
    with torch.random.fork_rng(devices=[]):
        seed_all(seed)
        try:
            yield
        finally:
            np.random.set_state(of_numpy)  # noqa: NPY002
            random.setstate(of_python)
