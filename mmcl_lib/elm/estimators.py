"""ML-IELM as scikit-learn estimators."""

from collections.abc import Sequence
from functools import reduce
from operator import add
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, ClassifierMixin, MultiOutputMixin, RegressorMixin
from sklearn.utils import check_random_state
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data

from mmcl_lib.elm.autoencoder import PAPER_LAMBDAS, PAPER_WIDTHS, draw_hidden, search_grid
from mmcl_lib.elm.network import Network, mean_output
from mmcl_lib.elm.ridge import Moments

FLOATS = (np.float64, np.float32)


def validation_folds(rows: int, rng: np.random.Generator) -> tuple[list[np.ndarray], np.ndarray]:
    """Folds to hold out in turn, and the remaining rows: five fifths of a small data set, one of a large."""
    order = rng.permutation(rows)
    size = int(np.clip(rows // 5, 1, 4000))
    count = min(rows, int(np.clip(1000 // rows, 1, 5)))
    return np.split(order[: count * size], count), order[count * size :]


class _MLIELM(BaseEstimator):
    """A ridge fit on the standardised features and on the last of a stack of ELM autoencoders (Eq. 19, 20).

    Parameters
    ----------
    widths : the last layer's width L, or several to search. Capped at four units for each training row.
    lambdas : λ of Eq. 18, the inverse of `Ridge`'s alpha, or several to search.
    hidden_layers : the widths of the layers before the last.
    autoencoders : False leaves the layers random, as in the classical ELM.
    identity_link : False hides the features themselves from the output, as in ML-ELM.
    draws : how many independent stacks to average the outputs of.

    Attributes
    ----------
    width_, lambda_ : the pair with the least squared error on held-out rows. The final fit uses all rows.
    grid_errors_ : those errors, (lambdas, widths), both ascending; NaN when there is only one pair.
    networks_ : the fitted draws.
    """

    def __init__(
        self,
        widths: ArrayLike = PAPER_WIDTHS,
        lambdas: ArrayLike = PAPER_LAMBDAS,
        hidden_layers: Sequence[int] = (256,),
        autoencoders: bool = True,
        identity_link: bool = True,
        draws: int = 1,
        random_state: int | np.random.RandomState | None = 0,
    ) -> None:
        self.widths = widths
        self.lambdas = lambdas
        self.hidden_layers = hidden_layers
        self.autoencoders = autoencoders
        self.identity_link = identity_link
        self.draws = draws
        self.random_state = random_state

    def _fit(self, X: np.ndarray, targets: np.ndarray) -> Self:
        rng = np.random.default_rng(check_random_state(self.random_state).randint(2**31 - 1))
        widths, lambdas = search_grid(self.widths, self.lambdas, len(X))
        folds, rest = validation_folds(len(X), rng)
        if len(widths) * len(lambdas) == 1:
            folds, rest = [], np.arange(len(X))
        kind = {"autoencoders": self.autoencoders, "identity_link": self.identity_link}
        stacks = draw_hidden(X, self.hidden_layers, widths[-1], **kind, draws=self.draws, rng=rng)
        columns = [stacks[0].columns(width) for width in widths]

        means = targets.mean(axis=0)  # taken out, or single precision would spend its digits on them
        targets, totals = targets - means, []
        guesses = [np.zeros((len(fold), len(lambdas), len(widths), targets.shape[1])) for fold in folds]
        for hidden in stacks:
            parts = [Moments.of(hidden.design, X, targets, rows) for rows in (*folds, rest)]
            totals.append(reduce(add, parts))
            for fold, part, guess in zip(folds, parts, guesses, strict=False):
                others = reduce(add, (other for other in parts if other is not part))
                readouts = np.stack(list(others.solve_roughly(lambdas, columns)), axis=1)
                guess += np.tensordot(hidden.design(X[fold]), readouts, 1) / self.draws

        errors = np.full((len(lambdas), len(widths)), np.nan)
        if folds:
            misses = np.concatenate(guesses) - targets[np.concatenate(folds), None, None]
            errors = np.square(misses).mean(axis=(0, 3))
        row, column = np.unravel_index(errors.argmin(), errors.shape)
        self.grid_errors_, self.lambda_, self.width_ = errors, lambdas[row], widths[column]
        self.networks_ = [
            Network(hidden.narrowed(self.width_), total.solve(self.lambda_, [columns[column]])[:, 0])
            for hidden, total in zip(stacks, totals, strict=True)
        ]
        for network in self.networks_:
            network.readout[0] += means
        return self

    def _outputs(self, X: Any) -> np.ndarray:
        check_is_fitted(self)
        return mean_output(self.networks_, validate_data(self, X, dtype=FLOATS, reset=False))


class MLIELMRegressor(MultiOutputMixin, RegressorMixin, _MLIELM):
    __doc__ = _MLIELM.__doc__

    def fit(self, X: Any, y: Any) -> Self:
        X, y = validate_data(self, X, y, dtype=FLOATS, ensure_min_samples=2, multi_output=True)
        self.target_shape_ = y.shape[1:]
        return self._fit(X, np.asarray(y, dtype=np.float64).reshape(len(y), -1))

    def predict(self, X: Any) -> np.ndarray:
        return self._outputs(X).reshape(-1, *self.target_shape_)


class MLIELMClassifier(ClassifierMixin, _MLIELM):
    __doc__ = _MLIELM.__doc__

    def fit(self, X: Any, y: Any) -> Self:
        X, y = validate_data(self, X, y, dtype=FLOATS, ensure_min_samples=2)
        check_classification_targets(y)
        self.classes_ = np.unique(y)
        return self._fit(X, np.where(y[:, None] == self.classes_, 1.0, -1.0))

    def decision_function(self, X: Any) -> np.ndarray:
        """A score near +1 for the row's class and −1 for the others; with two classes, the second's alone."""
        scores = self._outputs(X)
        return scores[:, 1] if len(self.classes_) == 2 else scores

    def predict(self, X: Any) -> np.ndarray:
        best = self._outputs(X).argmax(axis=1)
        return self.classes_[best]
