import tracemalloc
from itertools import product

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.datasets import load_digits, make_friedman1, make_moons
from sklearn.linear_model import Ridge, RidgeClassifier
from sklearn.model_selection import GridSearchCV, cross_val_predict
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler, scale
from sklearn.utils.estimator_checks import parametrize_with_checks

from mmcl_lib import MLIELMClassifier, MLIELMRegressor

X, y = make_friedman1(400, n_features=6, noise=0.3, random_state=0)


def last_layer(model, X):
    units = scale(X)
    for layer in model.networks_[0].hidden.layers:
        units = np.maximum(units @ layer[1:] + layer[0], 0)
    return units


@parametrize_with_checks(
    [
        kind(widths=(20, 40), lambdas=(0.1, 10), hidden_layers=(16,))
        for kind in (MLIELMRegressor, MLIELMClassifier)
    ]
)
def test_scikit_learn_conventions(estimator, check):
    check(estimator)


@pytest.mark.parametrize("lam", [1e-3, 1, 1e3])
def test_without_hidden_units_it_is_ridge(lam):
    ridge = make_pipeline(StandardScaler(), Ridge(alpha=1 / lam)).fit(X[:300], y[:300])
    model = MLIELMRegressor(widths=0, lambdas=lam).fit(X[:300], y[:300])
    assert_allclose(model.predict(X[300:]), ridge.predict(X[300:]), rtol=1e-10)


@pytest.mark.parametrize(
    ("link", "autoencoders", "layers"), list(product([True, False], [True, False], [(), (9, 7)]))
)
def test_with_hidden_units_it_is_ridge_on_them_and_the_linked_features(link, autoencoders, layers):
    model = MLIELMRegressor((30, 50), (0.1, 10), layers, autoencoders, link).fit(X, y)
    H = last_layer(model, X)
    design = np.hstack([scale(X), H]) if link else H
    assert H.shape[1] == model.width_
    assert_allclose(
        model.predict(X), Ridge(alpha=1 / model.lambda_).fit(design, y).predict(design), rtol=1e-8
    )


@pytest.mark.parametrize("classes", [2, 10])
def test_the_classifier_is_a_ridge_classifier(classes):
    images, digits = load_digits(n_class=classes, return_X_y=True)
    names = np.array(list("abcdefghij"))[digits]
    model = MLIELMClassifier(widths=60, lambdas=0.5).fit(images, names)
    design = np.hstack([scale(images), last_layer(model, images)])
    ridge = RidgeClassifier(alpha=2).fit(design, names)
    assert_allclose(model.decision_function(images), ridge.decision_function(design), atol=1e-8)
    assert_array_equal(model.predict(images), ridge.predict(design))


def test_the_search_finds_what_a_ridge_fit_per_cell_finds():
    # Five rows make five folds of one row, whatever the shuffle.
    few, target, widths, lambdas = X[:5], y[:5], (4, 10, 20), (0.01, 1.0, 100.0)
    model = MLIELMRegressor(widths, lambdas).fit(few, target)
    design = np.hstack([scale(few), last_layer(MLIELMRegressor(20, lambdas).fit(few, target), few)])
    errors = {
        (lam, width): np.mean(
            (cross_val_predict(Ridge(1 / lam), design[:, : 6 + width], target) - target) ** 2
        )
        for lam, width in product(lambdas, widths)
    }
    assert_allclose(model.grid_errors_.ravel(), list(errors.values()))
    assert (model.lambda_, model.width_) == min(errors, key=errors.get)


def test_the_defaults_learn_curves_from_few_rows():
    points, moon = make_moons(500, noise=0.1, random_state=0)
    assert MLIELMClassifier().fit(points[:60], moon[:60]).score(points[60:], moon[60:]) > 0.95
    error, linear_error = (
        1 - m.fit(X[:150], y[:150]).score(X[150:], y[150:]) for m in (MLIELMRegressor(), Ridge())
    )
    assert error < linear_error / 2


@given(st.lists(st.integers(-30, 30), min_size=6, max_size=6), st.floats(-1e3, 1e3))
def test_units_offsets_and_constant_features_do_not_matter(powers, offset):
    model = MLIELMRegressor(40, 1.0, hidden_layers=(16,))
    expected = model.fit(np.column_stack([X, np.zeros(len(X))]), y).predict(np.column_stack([X, y]))
    moved = np.column_stack([(X + offset) * 10.0 ** np.array(powers), np.full(len(X), offset)])
    assert_allclose(model.fit(moved, y).predict(moved), expected, atol=0.01)


def test_draws_differ_and_are_averaged():
    model = MLIELMRegressor(30, 1.0, draws=3).fit(X, y)
    designs = [network.hidden.design(X)[:, 1:] for network in model.networks_]
    each = [Ridge().fit(design, y).predict(design) for design in designs]
    assert len(each) == 3 and not np.allclose(each[0], each[1])
    assert_allclose(model.predict(X), np.mean(each, axis=0))


def test_it_can_be_tuned_in_a_pipeline():
    pipeline = make_pipeline(StandardScaler(), MLIELMRegressor(lambdas=np.logspace(-1, 1, 3)))
    search = GridSearchCV(pipeline, {"mlielmregressor__widths": [0, range(100, 201, 100)]}, cv=2).fit(X, y)
    assert search.best_index_ == 1


def test_the_hidden_units_of_all_rows_are_never_held_at_once():
    many = np.random.default_rng(0).normal(size=(100_000, 4))
    tracemalloc.start()
    MLIELMRegressor((100, 200), 1.0, hidden_layers=()).fit(many, many[:, 0]).predict(many)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < len(many) * 200 * 8 / 4


@pytest.mark.parametrize(
    ("name", "value"),
    [("widths", v) for v in (-1, [], 2.5)]
    + [("lambdas", v) for v in (0, [1, np.nan], "many")]
    + [("hidden_layers", 3), ("hidden_layers", (0,)), ("draws", 0)],
)
def test_a_bad_setting_is_named(name, value):
    with pytest.raises(ValueError, match=name):
        MLIELMRegressor(**{name: value}).fit(X, y)


def test_a_single_precision_search_is_deaf_to_the_targets_mean(monkeypatch):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(600, 8))
    y, model = np.sin(X[:, 0]) + rng.normal(size=600), MLIELMRegressor((50, 100), (1e-3, 0.1))
    exact = model.fit(X, y).grid_errors_
    monkeypatch.setattr("mmcl_lib.elm.ridge.ROUGH_FROM", 0)
    assert_allclose(model.fit(X, y + 1e7).grid_errors_, exact, rtol=1e-4)
