import itertools

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from multirun_analysis import Results, contrasts, describe, effects, summarize, variance_shares
from multirun_analysis.effects import blocked_p, holm
from multirun_analysis.outcomes import censored_median, epochs_to_stay_under

ANGLE = "decoder/angle_max_deg"
SKEWED = [1.0, 2, 3, 4, 6, 11, 20, 73]


def results(rows, factors, metric="loss/test"):
    runs = pd.DataFrame(rows)
    runs = runs.assign(**{key: runs.get(key, runs.get("seed")) for key in ("init_seed", "shuffle_seed")})
    names = runs[factors].astype(str).agg(" ".join, axis=1)
    return Results(runs.assign(configuration=names, status=runs.get("status", "finished")), factors, [metric])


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
    assert describe([3.0]).iloc[0][["std", "ci_low", "ci_high", "iqm", "expected_best"]].isna().all()
    assert describe([0.1] * 3).iloc[0][["mean", "std"]].tolist() == [0.1, 0]


@pytest.mark.parametrize(("n", "on_skewed_data"), [(3, 0.84), (5, 0.82), (10, 0.84)])
def test_coverage(n, on_skewed_data):
    def coverage(draws, truth):
        found = describe(draws)
        return ((found["ci_low"] < truth) & (truth < found["ci_high"])).mean()

    normal = np.random.default_rng(0).normal(size=(n, 20_000))
    assert 0.93 < coverage(normal, 0) < 0.97
    assert coverage(np.exp(normal), np.exp(0.5)) == pytest.approx(on_skewed_data, abs=0.006)
    logs = describe(np.exp(normal), geometric=True)
    assert 0.93 < ((logs["ci_low"] < 1) & (logs["ci_high"] > 1)).mean() < 0.97


@pytest.mark.parametrize("angles", [[0.1, 0.2, 80], [0, 0, 0], [0, 1e-15, 3], [1e-14, 89]])
def test_an_angles_interval_stays_between_zero_and_a_right_angle(angles):
    rows = [{"k": 1, "seed": seed, ANGLE: angle} for seed, angle in enumerate(angles)]
    [row] = summarize(results(rows, ["k"], ANGLE)).itertuples()
    assert 0 <= row.ci_low <= row.centre <= row.ci_high <= 90
    assert row.mean == pytest.approx(np.mean(angles))
    if min(angles) > 1e-12:
        assert row.centre == pytest.approx(stats.gmean(angles))
        assert np.log(row.ci_low) == pytest.approx(stats.ttest_1samp(np.log(angles), 0).confidence_interval().low)


def test_angles_are_contrasted_by_their_ratio():
    a, b = np.array([0.2, 9, 1.7, 30]), np.array([2e-6, 3e-6, 9e-6, 1e-6])
    rows = [{"x": x, "seed": seed, ANGLE: value} for x, own in enumerate((a, b)) for seed, value in enumerate(own)]
    [row] = contrasts(results(rows, ["x"], ANGLE), [ANGLE]).itertuples()
    oracle = stats.ttest_rel(np.log(b), np.log(a))
    assert (row.ratio, row.difference, row.p) == pytest.approx((stats.gmean(b / a), (b - a).mean(), oracle.pvalue))
    assert (row.ci_low, row.ci_high) == pytest.approx(np.exp(oracle.confidence_interval()))
    assert row.p_holm < 0.01 < stats.ttest_rel(b, a).pvalue


def test_the_blocked_test_is_that_of_two_nested_regressions():
    values = np.random.default_rng(0).normal([0, 0.5, 1], size=(5, 3))
    blocks, levels = np.repeat(np.eye(5), 3, axis=0), np.tile(np.eye(3), (5, 1))[:, 1:]
    without, whole = (np.linalg.lstsq(x, values.ravel())[1][0] for x in (blocks, np.hstack([blocks, levels])))
    assert blocked_p(values) == pytest.approx(stats.f.sf((without - whole) / 2 / (whole / 8), 2, 8))


def test_an_effect_that_cancels_over_the_grid_is_found_and_a_level_that_diverged_costs_no_other():
    rng = np.random.default_rng(0)
    rows = [
        {"x": x, "y": y, "seed": seed, "loss/test": x * y + rng.normal(0, 0.05), "status": "finished"}
        for x, y, seed in itertools.product((-1, 1), (-1, 1), range(4))
    ]
    rows += [{"x": 9, "y": 1, "seed": 0, "loss/test": 5.0, "status": "finished"}]
    table = effects(results(rows, ["x", "y"]), ["loss/test"], parts=True).query("factor == 'x'").set_index("given")
    assert table["pairs"].to_dict() == {"": 8, "y=-1": 4, "y=1": 4}
    assert table["best"].to_dict() | {"": ""} == {"": "", "y=-1": "1", "y=1": "-1"}
    assert (table.loc[["y=-1", "y=1"], "p_holm"] < 0.001).all()
    by_seed = pd.DataFrame(rows[:-1]).pivot_table("loss/test", "seed", "x")
    assert table.loc["", "p"] == pytest.approx(stats.ttest_rel(by_seed[-1], by_seed[1]).pvalue / 0.8)
    assert abs(table.loc["", "difference"]) < 0.1
    assert effects(results(rows, ["x", "y"]), ["loss/test"])["p_holm"].max() < 0.01


def test_a_seeds_luck_counts_once_however_many_cells_share_it():
    luck = {("a", 0): 0, ("a", 1): 0, ("b", 0): 1, ("b", 1): 3}
    rows = [
        {"init": init, "lr": lr, "seed": seed, "loss/test": luck[init, seed] + lr * (1 + 0.01 * seed)}
        for init, lr, seed in itertools.product("ab", range(8), (0, 1))
    ]
    [row] = effects(results(rows, ["init", "lr"]), ["loss/test"]).query("factor == 'init'").itertuples()
    assert (row.wins, row.pairs) == (16, 16)
    assert row.p_holm > 0.3


def test_one_seed_gives_no_test_and_no_shares():
    rows = [{"k": k, "x": x, "seed": 0, "loss/test": k + x + 0.01 * k * x} for k in (1, 2, 4) for x in (0, 1)]
    assert effects(results(rows, ["k", "x"]), ["loss/test"])["p_holm"].isna().all()
    assert variance_shares(results(rows, ["k", "x"]), ["loss/test"]).empty


def test_time_counts_until_the_angle_stays_under_the_limit():
    angles = np.array([[9, 9, 1], [4, 9, 1], [6, 9, 1], [4, 4, 1], [3, 6, 1]])
    assert epochs_to_stay_under(angles, 5).tolist() == [3, 5, 0]


@pytest.mark.parametrize(
    ("times", "median"), [([4, 9, 2], 4), ([4, 9, 2, 20], 6.5), ([4, None, 9], 9), ([4, None, None], np.nan)]
)
def test_a_run_that_never_gets_there_counts_as_slower(times, median):
    found = censored_median(pd.Series(times, dtype=float), pd.Series([50] * len(times)))
    assert found == pytest.approx(median, nan_ok=True)


def test_the_censored_median_is_scipys_when_budgets_differ():
    random = np.random.default_rng(0)
    for _ in range(50):
        times, budgets = random.integers(1, 40, (2, 11)).astype(float)
        share = stats.ecdf(stats.CensoredData.right_censored(np.minimum(times, budgets), times > budgets)).cdf
        found = censored_median(pd.Series(times).mask(times > budgets), pd.Series(budgets))
        if not np.isclose(share.probabilities, 0.5).any():
            assert found == pytest.approx([*share.quantiles[share.probabilities > 0.5], np.nan][0], nan_ok=True)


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
