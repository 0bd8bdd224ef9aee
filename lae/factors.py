"""Which settings tell a set of runs apart."""

from collections.abc import Iterable, Mapping, Sequence

from lae.config.spec import DIVISOR, GROUPS, SEEDS

Params = Mapping[str, str]
ORDER = ("dataset", "k", *GROUPS)
BROUGHT_BY_LBFGS = ("schedule", "batch_size", "dtype", "epochs")


def varying(runs: Sequence[Params]) -> list[str]:
    """The params that differ, less those that only follow from a group's option, as `optimizer.momentum` does
    from `optimizer`. Seeds come last, and `init_seed` or `shuffle_seed` only where it is not just `seed`."""
    keys = dict.fromkeys(key for run in runs for key in run if key not in ("dataset.root", DIVISOR))
    has_lbfgs = any(run.get("optimizer") == "lbfgs" for run in runs)

    def distinct(*names: str) -> int:
        return len({tuple(run.get(name) for name in names) for run in runs})

    def follows(key: str) -> bool:
        if key in SEEDS[1:]:
            return all(run.get(key) == run.get("seed") for run in runs)
        if has_lbfgs and key in BROUGHT_BY_LBFGS:
            owner = "optimizer"
        else:
            owner = "dataset" if key == "split" else key.partition(".")[0]
        return owner != key and distinct(owner, key) == distinct(owner)

    def place(key: str) -> tuple[bool, int, str]:
        group = key.partition(".")[0]
        return key in SEEDS, ORDER.index(group) if group in ORDER else len(ORDER), key

    return sorted((key for key in keys if distinct(key) > 1 and not follows(key)), key=place)


def label(params: Mapping[str, object], keys: Iterable[str]) -> str:
    return " ".join(f"{key}={params[key]}" for key in keys if params.get(key, "") != "")
