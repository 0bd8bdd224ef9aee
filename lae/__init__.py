"""Sweeps that ask when an autoencoder learns PCA's subspace.

`sweep` trains a grid of runs into an MLflow store, and `Autoencoder` is a scikit-learn transformer that needs none.
"""

import importlib
import random
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from lae.errors import LaeError
    from lae.estimator import Autoencoder
    from lae.sweeping import Sweep, SweepError, sweep

__all__ = ["Autoencoder", "LaeError", "Sweep", "SweepError", "sweep"]
_MODULES = {
    "Autoencoder": "estimator",
    "LaeError": "errors",
    "Sweep": "sweeping",
    "SweepError": "sweeping",
    "sweep": "sweeping",
}


def __getattr__(name: str) -> Any:
    """Each name is imported when it is first used, so that `import lae` takes no time."""
    if name not in _MODULES:
        raise AttributeError(f"module 'lae' has no attribute {name!r}")
    state = random.getstate()  # Rich draws a number from the caller's generator as it is imported
    try:
        return getattr(importlib.import_module(f"lae.{_MODULES[name]}"), name)
    finally:
        random.setstate(state)


def __dir__() -> list[str]:
    return __all__
