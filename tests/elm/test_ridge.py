import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from sklearn.linear_model import Ridge

from mmcl_lib.elm.autoencoder import AUTOENCODER_PENALTY, decoder, orthogonal
from mmcl_lib.elm.network import BLOCK_ROWS
from mmcl_lib.elm.ridge import Moments


def with_ones(X):
    return np.column_stack([np.ones(len(X)), X])


def moments(X, T):
    return Moments.of(with_ones, X, T, np.arange(len(X)))


@given(st.sampled_from([2, 9, 60, 2 * BLOCK_ROWS + 1]), st.integers(-5, 3), st.integers(0, 99))
def test_one_factor_gives_ridge_at_every_width(rows, power, seed):
    rng = np.random.default_rng(seed)
    X, T = rng.normal(1, 1, (rows, 20)), rng.normal(50, 1, (rows, 2))
    solutions = moments(X, T).solve(10.0**power, [2, 8, 21])
    for index, width in enumerate([1, 7, 20]):
        ridge = Ridge(alpha=10.0**-power).fit(X[:, :width], T)
        expected = np.vstack([ridge.intercept_, ridge.coef_.T, np.zeros((20 - width, 2))])
        assert_allclose(solutions[:, index], expected, atol=1e-7)


@pytest.mark.parametrize("rows", [0, 3, 50])
def test_a_fit_drawn_towards_other_weights_is_ridge_on_their_residuals(rows):
    rng = np.random.default_rng(0)
    X, T, towards = rng.normal(size=(rows, 5)), rng.normal(size=(rows, 1)), rng.normal(size=(6, 1, 1))
    expected = towards.ravel().copy()
    if rows:
        residuals = T[:, 0] - with_ones(X) @ expected
        expected += Ridge(alpha=4, fit_intercept=False).fit(with_ones(X), residuals).coef_
    assert_allclose(moments(X, T).solve(0.25, [6], towards).ravel(), expected)


def test_a_penalty_too_weak_to_solve_with_is_named():
    with pytest.raises(ValueError, match="Lower `lambdas`"):
        moments(np.ones((4, 3)), np.ones((4, 1))).solve(1e30, [4])


@given(st.integers(1, 12), st.integers(1, 12))
def test_random_weights_are_orthogonal(inputs, units):
    weights = orthogonal(inputs, units, np.random.default_rng(0))
    assert weights.shape == (inputs, units)
    assert_allclose(np.linalg.svd(weights, compute_uv=False), 1)


def test_an_autoencoder_decodes_by_ridge():
    rng = np.random.default_rng(0)
    X, layer = rng.normal(size=(80, 6)), rng.normal(size=(7, 15))
    ridge = Ridge(alpha=AUTOENCODER_PENALTY * 80).fit(np.maximum(with_ones(X) @ layer, 0), X)
    assert_allclose(decoder(X, layer), ridge.coef_.T)


@pytest.mark.parametrize("rows", [40, 400])
def test_rough_solutions_predict_as_ridge_does_however_weak_the_penalty(rows, monkeypatch):
    monkeypatch.setattr("mmcl_lib.elm.ridge.ROUGH_FROM", 0)
    rng = np.random.default_rng(0)
    X = np.maximum(rng.normal(size=(rows + 100, 3)) @ rng.normal(size=(3, 120)) + rng.normal(size=120), 0)
    y, Z = X[:, :9].sum(axis=1) + rng.normal(size=len(X)), np.column_stack([np.ones(len(X)), X])
    lambdas = 10.0 ** np.arange(-5, 5)
    moments = Moments.of(lambda block: block, Z, y[:, None], np.arange(rows))
    solutions = list(moments.solve_roughly(lambdas, [121]))
    assert (solutions[0].dtype, solutions[-1].dtype) == (np.float32, np.float64)
    for lam, solution in zip(lambdas, solutions, strict=True):
        expected = Ridge(alpha=1 / lam).fit(X[:rows], y[:rows]).predict(X[rows:])
        assert_allclose(Z[rows:] @ solution[:, 0, 0], expected, atol=1e-3 * y.std())
