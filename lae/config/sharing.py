"""Which runs can share the work of a step. It rests on shapes alone, never on timing, so results repeat bit for bit.

A stack is linear models of any k that see the same batches: see `lae.engine.stack`. A bundle is models of one shape,
each with its own batches: see `lae.engine.bundle`.
"""

from collections import defaultdict
from collections.abc import Hashable, Sequence
from typing import Literal, NamedTuple

from lae.config import options as o
from lae.config.spec import RunSpec

# On a CPU, a bundle saves only the cost of calling PyTorch. Past so many multiplications for a batch, that is nothing.
SMALL_STEP = 700_000
FEWEST_IN_A_BUNDLE = 3
FEWEST_LINEAR_IN_A_BUNDLE = 6  # their closed form needs few calls to begin with


class Team(NamedTuple):
    """Runs that take their steps together, by their places in a list."""

    kind: Literal["bundle", "stack", "alone"]
    places: list[int]


def deal(specs: Sequence[RunSpec], rows: int, features: int) -> list[Team]:
    """Put each run into a team. They are all at one epoch, on one dataset of this size."""
    alike: dict[Hashable, list[int]] = defaultdict(list)
    for place, spec in enumerate(specs):
        if _suits_a_bundle(spec, rows, features):
            shape: Hashable = spec.architecture, spec.k, spec.objective, type(spec.optimizer).__name__
            alike[shape, spec.batch_size, spec.dtype, spec.device].append(place)
    teams = [Team("bundle", places) for places in alike.values() if len(places) >= _fewest(specs[places[0]])]

    bundled = {place for team in teams for place in team.places}
    stacks: dict[Hashable, list[int]] = defaultdict(list)
    for place, spec in enumerate(specs):
        if place in bundled:
            continue
        if spec.closed_form and (spec.batch_size or features <= rows):  # a full batch needs the covariance
            batches = spec.batch_size and (spec.batch_size, spec.shuffle_seed)
            stacks[batches, spec.dtype, spec.device].append(place)
        else:
            teams.append(Team("alone", [place]))
    return teams + [Team("stack", places) for places in stacks.values()]


def _suits_a_bundle(spec: RunSpec, rows: int, features: int) -> bool:
    if not spec.takes_fused_steps or (spec.architecture.is_linear and spec.batch_size is None):
        return False
    if spec.device != "cpu":
        return isinstance(spec.objective, o.Formed)
    multiplications = spec.architecture.weight_rows(spec.k) * features * min(spec.batch_size or rows, rows)
    return spec.objective == o.Mse() and multiplications <= SMALL_STEP


def _fewest(spec: RunSpec) -> int:
    if spec.device != "cpu":  # its step is then a CUDA graph, which pays even for one run
        return 1
    return FEWEST_LINEAR_IN_A_BUNDLE if spec.closed_form else FEWEST_IN_A_BUNDLE
