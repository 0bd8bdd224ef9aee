"""With bare defaults, a run on a table trains to its end."""

import numpy as np
import pytest
from helpers import bare, final, planned, request, table, train
from scipy.linalg import subspace_angles
from sklearn import datasets
from sklearn.decomposition import PCA

from lae.checkpoint import Progress, from_npz
from lae.engine.loop import advance
from lae.errors import LaeError

RANDOM = np.random.default_rng(0)
TABLES = {
    "iris": (datasets.load_iris().data, 2),
    "raw wine": (datasets.load_wine().data, 8),
    "raw breast cancer": (datasets.load_breast_cancer().data, 10),
    "diabetes": (datasets.load_diabetes(scaled=False).data, 4),
    "digits": (datasets.load_digits().data, 10),
    "twenty rows": (datasets.load_linnerud().data, 2),
    "wide": (table(40, 500), 5),
    "wide, with one huge column": (table(40, 500) * [1e5, *[1] * 499], 5),
    "barely wide": (table(40, 33), 5),
    "wide noise": (RANDOM.normal(size=(60, 3000)), 10),
    "tall noise": (RANDOM.normal(size=(1000, 300)), 2),
    "tiny, far from 0": (table() * 1e-6 + 1, 3),
    "heavy tails": (RANDOM.lognormal(sigma=2, size=(500, 12)), 3),
    "one huge column": (table() * [1e5, *[1] * 7], 3),
}


@pytest.mark.parametrize("name", TABLES)
def test_a_linear_model_ends_within_a_degree_of_pca(name):
    rows, k = TABLES[name]
    line = f"{bare(rows)} 'dataset.keep=[0,{rows.shape[1] - 1}]' k={k} architecture=tied,untied_bias"
    for run, result in zip(planned(line), train(line), strict=True):
        axes = PCA(k, svd_solver="full").fit(rows[run.data.train.positions]).components_.T
        decoder = from_npz(result.files["diagnostics.npz"])["decoder"]
        assert np.degrees(subspace_angles(decoder, axes).max()) < 1, run.spec.choice("architecture")


@pytest.mark.parametrize("objective", ["mse", "nested", "vae"])
def test_an_untied_decoder_does_not_run_away_on_wide_data(objective):
    rows = np.random.default_rng(1).normal(size=(60, 3000))
    [result] = train(f"{bare(rows)} k=2 architecture=untied objective={objective} epochs=20")
    numbers = final(result)
    assert numbers["decoder/angle_max_deg"] < 1
    assert numbers["loss/test"] < 1.2 * numbers["pca/loss_test"]  # the encoder keeps its first weights off the rows


def test_a_users_untied_model_ends_within_a_degree_on_wide_data():
    rows = np.random.default_rng(1).normal(size=(60, 3000))
    [result] = train(f"{bare(rows)} k=2 ~architecture +architecture={{_target_:awkward.NoDecoder}} epochs=20")
    assert final(result)["decoder/angle_max_deg"] < 1


def test_a_column_that_hides_the_others_in_rounding_is_named():
    with pytest.raises(LaeError, match=r"column '0' varies .* times as much.*preprocess=standardize"):
        planned(f"{bare(table() * [1e7, *[1] * 7])} k=3")


def test_a_named_setting_of_training_keeps_the_studys_recipe():
    for setting in ("optimizer=adam", "optimizer.lr=0.01", "schedule=constant", "batch_size=32"):
        [spec] = request(f"{bare()} {setting}").specs
        assert (spec.choice("optimizer"), spec.epochs, spec.dtype) == ("adam", 50, "float32")
    assert request(bare()).specs[0].choice("optimizer") == "lbfgs"
    assert request("k=2").specs[0].choice("optimizer") == "adam"


def test_an_mlp_follows_a_curve_and_keeps_its_best_weights():
    [linear, _] = planned("dataset=curve architecture=tied,mlp")
    [run] = planned("dataset=curve architecture=mlp")
    [result] = train("dataset=curve architecture=mlp")
    numbers = final(result)
    assert numbers["loss/test"] < numbers["pca/loss_test"] / 5
    assert result.epoch < run.spec.epochs
    assert numbers["loss/validation"] == min(result.history["loss/validation"])
    np.testing.assert_array_equal(run.data.test.positions, linear.data.test.positions)
    assert not set(run.data.validation.positions) & {*run.data.train.positions, *run.data.test.positions}


def test_a_plateau_run_that_pauses_at_every_epoch_ends_as_an_unbroken_one():
    line = f"{bare()} architecture=mlp architecture.widths=[6] schedule=plateau split.validation_fraction=0.2"
    line += " schedule.patience=1 schedule.gain=0.1 optimizer.lr=0.03 epochs=300 dtype=float64"
    [run] = planned(line)
    [unbroken] = train(line)
    progress = Progress()
    while not progress.files:
        [progress] = advance(run.data, [(run.spec, Progress.from_bytes(progress.to_bytes()))], 0)
    assert 20 <= progress.epoch < 300
    assert len(set(progress.history["lr"])) == 4
    np.testing.assert_allclose(progress.history["loss/test"], unbroken.history["loss/test"], rtol=1e-9)
