"""The default for a file, `line` and `curve`: train until converged, unless the user says how to train."""

import re
from collections.abc import Collection
from dataclasses import replace

from lae.config import GROUPS, built_in_options
from lae.config import options as o
from lae.config.parse import parse_option
from lae.config.spec import RunSpec
from lae.data.files import File
from lae.data.splits import VALIDATION, Split
from lae.data.synthetic import Plane

HOW_TO_TRAIN = re.compile(r"\b(optimizer|schedule|batch_size)\b")
MOST_LBFGS_EPOCHS = 200
MOST_ADAM_EPOCHS = 10_000
HELD_FOR_STOPPING = 0.1  # of the training rows


def until_converged(spec: RunSpec, named: Collection[str]) -> RunSpec:
    """Give a run the recipe that converges, if that applies. `named` holds the keys that the user has set."""
    if not isinstance(spec.dataset, File | Plane) or any(map(HOW_TO_TRAIN.search, named)):
        return spec
    # A user's objective may be random, which a line search cannot follow.
    suits_lbfgs = spec.objective.is_a_loss and not isinstance(spec.objective, o.Custom)
    if spec.has_subspace and suits_lbfgs and (spec.dtype == "float64" or "dtype" not in named):
        spec = _with_option(spec, "optimizer", "lbfgs")
        spec = _with_option(spec, "schedule", "constant")
        epochs = spec.epochs if "epochs" in named else MOST_LBFGS_EPOCHS
        return replace(spec, batch_size=None, dtype="float64", epochs=epochs)

    spec = _with_option(spec, "schedule", "plateau")
    # The validation error picks the best weights only if it is what training minimises.
    can_validate = type(spec.split) is Split and spec.split.method != "all" and spec.objective == o.Mse()
    if can_validate and not spec.has_subspace and VALIDATION not in named:
        spec = replace(spec, split=replace(spec.split, validation_fraction=HELD_FOR_STOPPING))
    return spec if "epochs" in named else replace(spec, epochs=MOST_ADAM_EPOCHS)


def _with_option(spec: RunSpec, group: str, name: str) -> RunSpec:
    config = built_in_options(group)[name]
    place = GROUPS.index(group)
    choices = list(spec.choices)
    choices[place] = name
    targets = list(spec.targets)
    targets[place] = config["_target_"]
    return replace(spec, **{group: parse_option(group, config)}, choices=tuple(choices), targets=tuple(targets))
