"""Which settings tell a set of runs apart."""

from collections.abc import Iterable, Mapping, Sequence

from lae.config import GROUPS
from lae.config.spec import DIVISOR, SEEDS

Params = Mapping[str, str]
ORDER = ("dataset", "k", *GROUPS)
BROUGHT_BY_LBFGS = ("schedule", "batch_size", "dtype", "epochs")
BROUGHT_BY_A_MODEL = ("optimizer", "split.validation_fraction")  # when runs train until converged


def varying(runs: Sequence[Params]) -> list[str]:
    """The params that differ between the runs, in the order in which names and tables show them.

    Left out are those that only follow from a group's option, as `optimizer.momentum` does from `optimizer`. Seeds
    come last, and `init_seed` or `shuffle_seed` only where it is not just `seed`.
    """
    keys = dict.fromkeys(key for run in runs for key in run if key not in ("dataset.root", DIVISOR))
    return sorted((key for key in keys if _distinct(runs, key) > 1 and not _follows(runs, key)), key=_place)


def label(params: Mapping[str, object], keys: Iterable[str]) -> str:
    """Such as "k=8 schedule=cosine". A param that the run lacks is left out."""
    return " ".join(f"{key}={params[key]}" for key in keys if params.get(key, "") != "")


def _distinct(runs: Sequence[Params], *keys: str) -> int:
    """How many combinations of these params there are."""
    return len({tuple(run.get(key) for key in keys) for run in runs})


def _follows(runs: Sequence[Params], key: str) -> bool:
    """Whether the param's value follows from that of the param that usually brings it."""
    if key in ("init_seed", "shuffle_seed"):
        return all(run.get(key) == run.get("seed") for run in runs)
    owner = key.partition(".")[0]
    if key == "split":
        owner = "dataset"
    elif key in BROUGHT_BY_A_MODEL and any(run.get("schedule") == "plateau" for run in runs):
        owner = "architecture"
    elif key in BROUGHT_BY_LBFGS and any(run.get("optimizer") == "lbfgs" for run in runs):
        owner = "optimizer"
    return owner != key and _distinct(runs, owner, key) == _distinct(runs, owner)


def _place(key: str) -> tuple[bool, int, str]:
    group = key.partition(".")[0]
    return key in SEEDS, ORDER.index(group) if group in ORDER else len(ORDER), key
