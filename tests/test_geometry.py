import mpmath
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from lae import axes
from lae.geometry import DISTANCES, grassmann_distance, principal_angles

angle = st.one_of(st.floats(-10, 0).map(lambda power: 10**power), st.floats(0, 1).map(lambda gap: np.pi / 2 - gap**8))


def pair(angles, seed=None):
    k = len(angles)
    a = np.eye(2 * k + 3, k)
    b = np.vstack([np.diag(np.cos(angles)), np.diag(np.sin(angles)), np.zeros((3, k))])
    if seed is None:
        return a, b
    rng = np.random.default_rng(seed)
    turn, mix_a, mix_b = (np.linalg.qr(rng.normal(size=(size, size)))[0] for size in (len(a), k, k))
    return turn @ a @ (mix_a * rng.uniform(1, 10, k)), turn @ b @ mix_b * 10.0 ** rng.uniform(-5, 5, k)


@given(st.lists(angle, min_size=1, max_size=12), st.integers(0, 1000))
def test_small_and_large_angles_together_in_any_basis(angles, seed):
    a, b = pair(angles, seed)
    np.testing.assert_allclose(principal_angles(a, b), sorted(angles), rtol=0, atol=1e-12)
    np.testing.assert_allclose(principal_angles(b, a), sorted(angles), rtol=0, atol=1e-12)


def test_unequal_dimensions_against_sixty_digits():
    rng = np.random.default_rng(0)
    a, b = rng.normal(size=(9, 5)), rng.normal(size=(9, 3))
    with mpmath.workdps(60):
        first, second = (mpmath.qr(mpmath.matrix(m.tolist()), mode="skinny")[0] for m in (a, b))
        exact = sorted(float(mpmath.acos(value)) for value in mpmath.svd_r(first.T * second, compute_uv=False))
    np.testing.assert_allclose(principal_angles(a, b), exact, rtol=0, atol=1e-14)


@pytest.mark.parametrize("lost", [lambda a: 0 * a[:, 0], lambda a: 3 * a[:, 0] - a[:, 1], lambda a: 1e-30 * a[:, 2]])
def test_a_lost_direction_is_a_right_angle(lost):
    a = np.random.default_rng(0).normal(size=(8, 3))
    collapsed = np.column_stack([a[:, :2], lost(a)])
    np.testing.assert_allclose(principal_angles(a, collapsed), [0, 0, np.pi / 2], atol=1e-14)
    assert principal_angles(a, 0 * a).tolist() == [np.pi / 2] * 3


def test_the_eight_distances():
    expected = [1.170802455, 1, 0.866025404, 1.047197551, 1.126032501, 1.122963930, 0.901387819, 1.293822412]
    a, b = pair(np.radians([30, 60]), seed=0)
    assert [grassmann_distance(a, b, metric) for metric in DISTANCES] == pytest.approx(expected, abs=1e-9)


@pytest.mark.parametrize("metric", DISTANCES)
def test_distances_keep_tiny_and_right_angles(metric):
    assert grassmann_distance(*pair([1e-10]), metric) == pytest.approx(1e-10, rel=1e-9, abs=0)
    assert grassmann_distance(*pair([np.pi / 2]), metric) >= 1


@pytest.mark.parametrize(
    ("a", "metric", "words"),
    [(np.eye(4, 2), "chordal", "rows"), (np.full((3, 1), np.nan), "chordal", "NaN"), (np.eye(3), "x", "geodesic")],
)
def test_bad_input(a, metric, words):
    with pytest.raises(ValueError, match=words):
        grassmann_distance(a, np.eye(3, 2), metric)


def test_axis_diagnostics_on_known_units():
    reference = np.eye(5, 3)
    swapped = reference[:, [1, 0, 2]] * [2, -3, 1]
    assert axes.axis_distance(swapped, reference) == 0
    assert np.degrees(axes.unit_angles(swapped, reference)).tolist() == [90, 90, 0]
    np.testing.assert_allclose(axes.prefix_overlap(swapped, reference), [0, 1, 1], atol=1e-15)
    assert axes.non_orthogonality(swapped) == 0
    assert axes.non_orthogonality(np.ones((5, 3))) == pytest.approx(1)
    assert [axes.effective_rank(units) for units in (reference, np.ones((5, 3)))] == pytest.approx([3, 1])
    saddle = np.eye(5)[:, [0, 3, 2]]
    assert axes.captured(saddle, reference).tolist() == [1, 0, 1]
    assert axes.weight_outside(saddle, reference) == pytest.approx(1 / 3)
