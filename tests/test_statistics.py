import itertools

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from multirun_analysis import Results, contrasts, describe, summarize, variance_shares
from multirun_analysis.effects import holm
from multirun_analysis.figures.lines import drawn_interval

SKEWED = [1.0, 2, 3, 4, 6, 11, 20, 73]


def results(rows, factors):
    runs = pd.DataFrame(rows)
    runs = runs.assign(**{key: runs.get(key, runs.get("seed")) for key in ("init_seed", "shuffle_seed")})
    names = runs[factors].astype(str).agg(" ".join, axis=1)
    return Results(runs.assign(configuration=names, status=runs.get("status", "finished")), factors, ["loss/test"])


def test_describe_by_hand():
    found = describe(SKEWED).iloc[0]
    std = (sum((value - 15) ** 2 for value in SKEWED) / 7) ** 0.5
    assert found[["n", "mean", "median", "iqm", "min", "max", "best"]].tolist() == [8, 15, 5, 6, 1, 73, 1]
    margin = 2.364624252 * std / 8**0.5  # from a table of Student's t
    assert found[["std", "ci_low", "ci_high"]].tolist() == pytest.approx([std, 15 - margin, 15 + margin])


@pytest.mark.parametrize(("higher", "best"), [(False, min), (True, max)])
def test_expected_best_by_enumeration(higher, best):
    values = [4.0, 1, 9, 2.5]
    draws = [best(draw) for draw in itertools.product(values, repeat=4)]
    assert describe(values, higher)["expected_best"][0] == pytest.approx(np.mean(draws))


def test_what_few_seeds_cannot_give_is_empty():
    assert describe([3.0]).iloc[0][["std", "ci_low", "ci_high", "iqm"]].isna().all()
    assert describe([0.1] * 3).iloc[0][["mean", "std"]].tolist() == [0.1, 0]


@pytest.mark.parametrize(("n", "on_skewed_data"), [(3, 0.84), (5, 0.82), (10, 0.84)])
def test_coverage(n, on_skewed_data):
    def coverage(draws, truth):
        found = describe(draws)
        return ((found["ci_low"] < truth) & (truth < found["ci_high"])).mean()

    normal = np.random.default_rng(0).normal(size=(n, 20_000))
    assert 0.93 < coverage(normal, 0) < 0.97
    assert coverage(np.exp(normal), np.exp(0.5)) == pytest.approx(on_skewed_data, abs=0.006)  # as docs/reports.md says


def test_a_drawn_interval_stays_between_zero_and_a_right_angle():
    low, high = drawn_interval(describe([0.1, 0.2, 80]), "decoder/angle_max_deg")
    assert 0 < low[0] < high[0] <= 90


def test_summary_counts_every_run_and_names_the_best_seed():
    rows = [{"k": 1, "seed": seed, "loss/test": value, "status": "finished"} for seed, value in ((5, 3.0), (7, 1.0))]
    rows += [{"k": 1, "seed": 8, "status": "diverged"}, {"k": 2, "seed": 5, "status": "missing"}]
    summary = summarize(results(rows, ["k"]))
    assert list(summary.columns[:7]) == ["k", "metric", "n", "mean", "std", "ci_low", "ci_high"]
    assert summary[["k", "n", "diverged", "missing"]].to_numpy().tolist() == [[1, 2, 1, 0], [2, 0, 0, 1]]
    assert summary["best_seed"][0] == "7"


def test_contrasts_pair_by_seed():
    a, b = np.array([10.0, 20, 30, 45]), np.array([9, 18.5, 29.2, 43])
    rows = [{"init": "a", "seed": seed, "loss/test": value} for seed, value in enumerate([*a, 999])]
    rows += [{"init": "b", "seed": seed, "loss/test": value} for seed, value in reversed(list(enumerate(b)))]
    [found] = contrasts(results(rows, ["init"]), ["loss/test"]).to_dict("records")
    error = (b - a).std(ddof=1) / 2
    assert (found["n"], found["difference"]) == pytest.approx((4, -1.325))
    assert found["ci_high"] == pytest.approx(-1.325 + 3.182446305 * error)
    assert found["p"] == pytest.approx(2 * stats.t.cdf(-1.325 / error, 3))
    assert found["probability_of_improvement"] == np.mean(b[:, None] < a)


def test_holm_by_hand():
    np.testing.assert_allclose(holm(np.array([0.04, np.nan, 0.01, 0.03, 0.005])), [0.06, np.nan, 0.03, 0.06, 0.02])


def test_a_hole_in_the_grid_makes_no_interaction_and_no_noise_makes_no_test():
    rows = [{"x": x, "y": y, "seed": seed, "loss/test": y} for x, y in ((0, 0), (0, 1), (1, 1)) for seed in (0, 1)]
    shares = variance_shares(results(rows, ["x", "y"]), ["loss/test"]).set_index("source")["share"]
    assert shares.to_dict() == pytest.approx({"x": 0.25, "y": 0.75, "interactions": 0, "seed": 0})
    assert contrasts(results(rows, ["x", "y"]), ["loss/test"])["p"].isna().tolist() == [True, True]


def test_variance_shares_recover_planted_effects():
    rows = [
        {
            "x": x,
            "y": y,
            "seed": 0,
            "init_seed": i,
            "shuffle_seed": s,
            "loss/test": 5 * x + 4 * y + 3 * x * y + 2 * i + s,
        }
        for x, y, i, s in itertools.product((-1, 1), repeat=4)
    ]
    shares = variance_shares(results(rows, ["x", "y"]), ["loss/test"]).set_index("source")["share"] * 55
    expected = {"x": 25, "y": 16, "interactions": 9, "init_seed": 4, "shuffle_seed": 1, "init_seed × shuffle_seed": 0}
    assert shares.to_dict() == pytest.approx(expected)
