"""One class for each architecture, initialisation, objective and optimizer, with its settings and its behaviour.

Stored runs and users' YAML files name them as `lae.config.options.Linear`, so these names stay. A new one needs no
line here: its YAML file can name it in its own module.
"""

from lae.config.options.architectures import Architecture, CustomModel, Linear, Mlp
from lae.config.options.base import Custom, Option
from lae.config.options.inits import DefaultInit, Init, NormalInit, OrthogonalInit, PcaInit
from lae.config.options.objectives import (
    L2,
    CustomObjective,
    Formed,
    Mse,
    Nested,
    NonuniformL2,
    Objective,
    Rotation,
    Vae,
)  # fmt: skip
from lae.config.options.optimizers import Adam, AdamW, Lbfgs, Optimizer, Sgd, StockOptimizer
from lae.config.options.schedulers import StockSchedule

__all__ = [
    "L2", "Adam", "AdamW", "Architecture", "Custom", "CustomModel", "CustomObjective", "DefaultInit", "Formed", "Init",
    "Lbfgs", "Linear", "Mlp", "Mse", "Nested", "NonuniformL2", "NormalInit", "Objective", "Optimizer", "Option",
    "OrthogonalInit", "PcaInit", "Rotation", "Sgd", "StockOptimizer", "StockSchedule", "Vae",
]  # fmt: skip
