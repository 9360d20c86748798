"""Hidden layers from stacked ELM autoencoders, and the grid of sizes and penalties to search on them."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from mmcl_lib.elm.network import Hidden, activate, row_blocks
from mmcl_lib.elm.ridge import Moments

PAPER_WIDTHS = tuple(range(1800, 4001, 200))
PAPER_LAMBDAS = tuple(10.0**power for power in range(-5, 4))
SAMPLE_ROWS = 2048  # the layers need only the inputs' main directions, which a sample shows
UNITS_PER_ROW = 4  # wider layers than this cost time and fit a small data set no better
AUTOENCODER_PENALTY = 1.0  # for each row


def search_grid(widths: ArrayLike, lambdas: ArrayLike, rows: int) -> tuple[list[int], list[float]]:
    """The distinct widths and λs to try, ascending, with the widths capped for a small data set."""
    sizes, weights = np.ravel(widths), np.ravel(lambdas)
    if not sizes.size or sizes.dtype.kind not in "iu" or sizes.min() < 0:
        raise ValueError(f"widths must be one or more whole numbers, none negative, not {widths!r}.")
    if not weights.size or weights.dtype.kind not in "iuf" or not np.all((weights > 0) & (weights < np.inf)):
        raise ValueError(f"lambdas must be one or more positive, finite numbers, not {lambdas!r}.")
    return np.unique(np.minimum(sizes, UNITS_PER_ROW * rows)).tolist(), np.unique(weights).tolist()


def draw_hidden(
    X: np.ndarray,
    hidden_layers: Sequence[int],
    width: int,
    *,
    autoencoders: bool,
    identity_link: bool,
    draws: int,
    rng: np.random.Generator,
) -> list[Hidden]:
    """Independent stacks of `hidden_layers` and a last layer of `width` units, fitted to X without labels."""
    if draws < 1:
        raise ValueError(f"draws must be at least 1, not {draws!r}.")
    if np.ndim(hidden_layers) != 1 or any(units < 1 for units in hidden_layers):
        raise ValueError(f"hidden_layers must list positive widths, such as (256,), not {hidden_layers!r}.")
    mean, scale = _mean_and_scale(X)
    stacks = []
    for _ in range(draws):
        sample = X[rng.permutation(len(X))[:SAMPLE_ROWS]]
        inputs = ((sample - mean) / scale).astype(np.float32)  # ample, for layers that are kept at 16 bits
        layers = []
        for units in (*hidden_layers, width):
            layer = _layer(inputs, orthogonal(inputs.shape[1], units, rng), rng)
            if autoencoders:
                layer = _layer(inputs, decoder(inputs, layer).T, rng)
            layer *= np.sqrt(X.shape[1] / max(units, 1))  # so that H weighs about as much as X in the penalty
            layers.append(layer.astype(np.float16).astype(np.float32))  # solve with what will be stored
            inputs = activate(inputs, layers[-1])
        stacks.append(Hidden(mean, scale, tuple(layers), identity_link))
    return stacks


def orthogonal(inputs: int, units: int, rng: np.random.Generator) -> np.ndarray:
    """Random (inputs, units) weights, orthonormal along the shorter side."""
    basis = np.linalg.qr(rng.standard_normal((max(inputs, units), min(inputs, units)))).Q
    return basis if inputs >= units else basis.T


def decoder(inputs: np.ndarray, layer: np.ndarray) -> np.ndarray:
    """An ELM autoencoder's output weights, (units, inputs): the ridge fit from its units to its inputs.

    It is solved as Hᵀ(HHᵀ + I/λ)⁻¹X, since the sample has fewer rows than a wide layer has units.
    """
    units, rows = activate(inputs, layer), len(inputs)
    units -= units.mean(axis=0)  # which stands for an unpenalised bias
    dual = Moments((units @ units.T).T, inputs)
    return units.T @ dual.solve(1 / (AUTOENCODER_PENALTY * rows), [rows], towards=np.zeros(1))[:, 0]


def _layer(inputs: np.ndarray, directions: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Units along `directions`, scaled to unit variance on `inputs`, each bending at a random place."""
    directions = directions / np.linalg.norm(directions, axis=0).clip(min=1e-12)
    projected = inputs @ directions.astype(inputs.dtype)
    spread = projected.std(axis=0).clip(min=0.01)  # the floor keeps the weights within float16's range
    biases = rng.uniform(-1, 1, len(spread)) - projected.mean(axis=0) / spread
    return np.vstack([biases, directions / spread])


def _mean_and_scale(X: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each feature's mean and standard deviation, with no copy of X. A constant feature gets no weight."""
    mean = X.mean(axis=0, dtype=np.float64)
    variance = sum(np.square(block - mean).sum(axis=0) for block in row_blocks(X)) / len(X)
    return mean, np.where(X.min(axis=0) < X.max(axis=0), np.sqrt(variance), np.inf)
